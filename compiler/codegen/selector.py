"""Lists the legal kernels and schedules for a node, best guess first."""

import math
from collections.abc import Iterable, Iterator

from vkplan.compiler.codegen.kernels import (
    attention,
    elementwise,
    halo,
    prefix,
    reduce,
    scatter,
    tensor_cores,
    tiled,
    transpose,
)
from vkplan.compiler.codegen.kernels.matrix import choice as matrix
from vkplan.compiler.codegen.schedule import Candidate, Sizes
from vkplan.compiler.codegen.traversal import texel_axis
from vkplan.compiler.ir import deconvolution
from vkplan.compiler.ir.indexing import capacity, extents, size_of
from vkplan.compiler.ir.nodes import Attention, Contract, Map, Prefix, Primitive, Reduce, Scatter
from vkplan.compiler.passes.options import Options

CONTRACTION_KERNELS = {"halo": "halo", "matrix": "matrix", "tiled": "tiled", "serial": "reduce"}  # by option
ALGORITHMS = (*deconvolution.ALGORITHMS, *CONTRACTION_KERNELS)
_TILING = {"halo": halo.candidates, "matrix": matrix.candidates, "tiled": tiled.candidates}
MIN_TILED = 4  # rows and columns; with fewer there is little for a tile to reuse


def candidates(node: Primitive, options: Options, sizes: Sizes) -> list[Candidate]:
    return sorted(_unordered(node, options, sizes), key=lambda candidate: candidate[0])


def _unordered(node: Primitive, options: Options, sizes: Sizes) -> Iterable[Candidate]:
    match node:
        case Map():
            return [*elementwise.candidates(node, options, sizes), *transpose.candidates(node, options, sizes)]
        case Reduce():
            return reduce.candidates(node, options, sizes)
        case Prefix():
            return prefix.candidates(node, options, sizes)
        case Scatter():
            return scatter.candidates(node, options, sizes)
        case Attention():
            return attention.candidates(node, options, sizes)
    assert isinstance(node, Contract)
    for name in CONTRACTION_KERNELS:
        if name in options.algorithms and (forced := list(_contraction(name, node, options, sizes))):
            return forced
    if tensor_cores.is_preferred(node, options):
        names = ["halo", "matrix"]
    else:
        is_thin = any(sizes(size_of(extents(axes))) < MIN_TILED for axes in (node.m, node.n))
        names = [] if is_thin else ["tiled"]
    preferred = [each for name in names for each in _contraction(name, node, options, sizes)]
    return preferred or reduce.candidates(node, options, sizes)


def _contraction(name: str, node: Contract, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    if name == "serial":
        yield from reduce.candidates(node, options, sizes)
    elif not obstacle(name, node, options):
        yield from _TILING[name](node, options, sizes)


def obstacle(name: str, node: Contract, options: Options) -> str | None:
    """Why a tiling kernel cannot do this contraction with any schedule, if it cannot."""
    if capacity(*extents(node.k)) == 0:
        return "the sum is empty"
    if texel_axis(node) not in (None, *node.n[-1:]):
        return "its output is an image whose texels do not run along the product's columns"
    if name == "tiled":
        return None if tiled.is_legal(node) else f"it does not multiply {node.left.dtype}"
    if not tensor_cores.has_tensor_cores(options.target):
        return "the target has no tensor cores"
    if not tensor_cores.is_legal(node, options.target):
        return "the operands are not fp16"
    if name == "halo" and halo.find_window(node, options.target) is None:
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
