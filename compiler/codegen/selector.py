"""Lists the legal kernels and schedules for a node, best guess first."""

import math
from collections.abc import Iterable, Iterator

from vkplan.compiler.codegen.kernels import (
    direct,
    elementwise,
    prefix,
    reduce_choice,
    scatter,
    sieve,
    tensor_cores,
    tiled,
    transpose,
    winograd,
)
from vkplan.compiler.codegen.kernels.attention import choice as attention
from vkplan.compiler.codegen.kernels.attention.regimes import has_few_queries
from vkplan.compiler.codegen.kernels.contraction import MIN_TILED
from vkplan.compiler.codegen.kernels.halo import choice as halo
from vkplan.compiler.codegen.kernels.matrix import choice as matrix
from vkplan.compiler.codegen.kernels.matvec import choice as matvec
from vkplan.compiler.codegen.kernels.resident import choice as resident
from vkplan.compiler.codegen.kernels.resident.blocks import Blocks
from vkplan.compiler.codegen.kernels.strips import choice as strips
from vkplan.compiler.codegen.kernels.strips.stencil import is_stencil
from vkplan.compiler.codegen.kernels.thread_tile import can_sum_halves, may_round_sums
from vkplan.compiler.codegen.schedule import Candidate, Sizes
from vkplan.compiler.codegen.traversal import texel_axis
from vkplan.compiler.ir import deconvolution
from vkplan.compiler.ir.dtypes import F32
from vkplan.compiler.ir.expr import FALSE, Expr, lift
from vkplan.compiler.ir.indexing import capacity, extents, size_of
from vkplan.compiler.ir.nodes import Attention, Contract, Map, Prefix, Primitive, Reduce, Scatter, Sieve
from vkplan.compiler.passes.options import Options

TILING = {
    "resident": resident.candidates,
    "halo": halo.candidates,
    "matrix": matrix.candidates,
    "winograd": winograd.candidates,
    "halves": tiled.candidates_in_halves,
    "direct": direct.candidates,
    "tiled": tiled.candidates,
}
_UNTILED = {"matvec": matvec.candidates, "strips": strips.candidates}
_ON_TENSOR_CORES = ("halo", "matrix")
CONTRACTION_KERNELS = {name: name for name in TILING | _UNTILED} | {"serial": "reduce"}  # by option
FUSED_ATTENTION = "attention"
ALGORITHMS = (*deconvolution.ALGORITHMS, *CONTRACTION_KERNELS, FUSED_ATTENTION)


def candidates(node: Primitive, options: Options, sizes: Sizes) -> list[Candidate]:
    return sorted(_unordered(node, options, sizes), key=lambda candidate: candidate[0])


def has_few_rows(node: Primitive, options: Options) -> Expr:
    """The sizes at which the node takes a kernel for few rows, as when one token is decoded. It holds at the least."""
    if not isinstance(node, Contract):
        return has_few_queries(node) if isinstance(node, Attention) else FALSE
    forced = [name for name in CONTRACTION_KERNELS if name in options.algorithms and not obstacle(name, node, options)]
    return lift(forced[0] == "matvec") if forced else matvec.has_few_rows(node, options)


def _unordered(node: Primitive, options: Options, sizes: Sizes) -> Iterable[Candidate]:
    match node:
        case Map():
            return [*elementwise.candidates(node, options, sizes), *transpose.candidates(node, options, sizes)]
        case Reduce():
            return _just_ahead(_in_strips(node, options, sizes), list(reduce_choice.candidates(node, options, sizes)))
        case Prefix():
            return prefix.candidates(node, options, sizes)
        case Scatter():
            return scatter.candidates(node, options, sizes)
        case Sieve():
            return sieve.candidates(node, options, sizes)
        case Attention():
            return attention.candidates(node, options, sizes)
    assert isinstance(node, Contract)
    for name in CONTRACTION_KERNELS:
        if name in options.algorithms and (forced := list(_contraction(name, node, options, sizes))):
            return forced
    thin = list(matvec.candidates(node, options, sizes)) if sizes(has_few_rows(node, options)) else []
    # No other kernel could be timed against one that does a normalisation's work too.
    return thin if thin and node.normalisation else _just_ahead(thin, _for_any_rows(node, options, sizes))


def _for_any_rows(node: Contract, options: Options, sizes: Sizes) -> list[Candidate]:
    families = _families(node, options, sizes)
    preferred = [each for name in families for each in _contraction(name, node, options, sizes)]
    if "tiled" in families and options.target.shared_is_cache and direct.fills_device(node, options.target, sizes):
        preferred = _just_ahead(list(_contraction("direct", node, options, sizes)), preferred)
    if preferred and "tiled" not in families:
        return preferred
    others = preferred or list(reduce_choice.candidates(node, options, sizes))
    return _just_ahead(_in_strips(node, options, sizes), others)


def _in_strips(node: Primitive, options: Options, sizes: Sizes) -> list[Candidate]:
    return list(strips.candidates(node, options, sizes)) if strips.is_preferred(node, options.target, sizes) else []


def _just_ahead(first: list[Candidate], others: list[Candidate]) -> list[Candidate]:
    """Two lists whose prices are in different units. The first has the best guess, and tuning tries both."""
    if not first or not others:
        return first or others
    scale = 0.99 * min(cost for cost, _ in others) / min(cost for cost, _ in first)
    return [(scale * cost, schedule) for cost, schedule in first] + others


def _families(node: Contract, options: Options, sizes: Sizes) -> list[str]:
    """Those that compete for a contraction when none is forced."""
    if prefers_tensor_cores(node, options):
        return list(_ON_TENSOR_CORES)
    if resident.is_preferred(node, options.target):
        return ["resident"]
    if any(sizes(size_of(extents(axes))) < MIN_TILED for axes in (node.m, node.n)):
        return []
    is_quick = may_round_sums(node, options) and not tensor_cores.has_tensor_cores(options.target)
    return ["tiled", "halves", "winograd"] if is_quick else ["tiled"]


def prefers_tensor_cores(node: Contract, options: Options) -> bool:
    """For `matrix` and `halo`. Not if another kernel is forced and can do it, or suits so few channels better."""
    is_forced = not options.algorithms.isdisjoint(_ON_TENSOR_CORES)
    if not is_forced and (resident.is_preferred(node, options.target) or strips.beats_tensor_cores(node)):
        return False
    others = options.algorithms.intersection(CONTRACTION_KERNELS).difference(_ON_TENSOR_CORES)
    return tensor_cores.is_preferred(node, options) and all(obstacle(name, node, options) for name in others)


def _contraction(name: str, node: Contract, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    if name == "serial":
        yield from reduce_choice.candidates(node, options, sizes)
    elif not obstacle(name, node, options):
        yield from (TILING | _UNTILED)[name](node, options, sizes)


def obstacle(name: str, node: Contract, options: Options) -> str | None:
    """Why a kernel cannot do this contraction with any schedule, if it cannot."""
    if name == "serial":
        return None
    if name == "strips":
        return None if is_stencil(node) else strips.NEEDS
    if name == "matvec":
        return None if matvec.is_legal(node, options.target) else matvec.NEEDS
    if capacity(*extents(node.k)) == 0:
        return "the sum is empty"
    if texel_axis(node) not in (None, *node.n[-1:]):
        return "its output is an image whose texels do not run along the product's columns"
    if name in (*_ON_TENSOR_CORES, "resident"):
        return _obstacle_on_tensor_cores(name, node, options)
    if not tiled.is_legal(node):
        return f"it does not multiply {node.left.dtype}"
    if name == "halves" and not node.half:
        return "the operands are not fp16"
    if name == "halves" and not can_sum_halves(options.target):
        return "the target has no fp16 arithmetic that rounds to nearest and keeps subnormals and infinities"
    return winograd.NEEDS if name == "winograd" and not winograd.is_legal(node) else None


def _obstacle_on_tensor_cores(name: str, node: Contract, options: Options) -> str | None:
    if not tensor_cores.has_tensor_cores(options.target):
        return "the target has no tensor cores"
    if node.in_bytes and not tensor_cores.is_legal(node, options.target):
        return "the target has no matrices of int8"
    if not tensor_cores.is_legal(node, options.target):
        return "the operands are not fp16" + (", and the target has no bf16 matrices" if node.left.dtype is F32 else "")
    if name == "resident" and not Blocks.of(node, options.target):
        return resident.NEEDS
    if name == "halo" and not halo.is_legal(node):
        return halo.NEEDS
    return None


def usual_sizes(node: Primitive, options: Options) -> Sizes:
    """The user's, or else a third of the way up each range."""
    symbols = [atom.symbol for atom in node.symbols]
    return Sizes({s.name: options.tune_for.get(s.name, _legal(max(s.low, s.high / 3), s.multiple)) for s in symbols})


def scaled_sizes(node: Primitive, usual: Sizes, step: float) -> Sizes:
    """Geometrically from the usual sizes towards the least (at -1) or the greatest (at 1)."""
    values = {}
    for symbol in (atom.symbol for atom in node.symbols):
        start, end = max(usual.values[symbol.name], 1), max(symbol.high if step > 0 else symbol.low, 1)
        values[symbol.name] = min(_legal(start * (end / start) ** abs(step), symbol.multiple), symbol.high)
    return Sizes(values)


def _legal(size: float, multiple: int) -> int:
    return math.ceil(round(size, 6) / multiple) * multiple
