"""Which attention kernel a target gets, and whether fusing and skipping pay."""

from vkplan.compiler.codegen.kernels.attention import in_quads, plain, split_plain, split_quads, staged
from vkplan.compiler.codegen.kernels.attention.problem import Head, Lengths
from vkplan.compiler.codegen.kernels.attention.regimes import has_few_queries, with_fewest_queries
from vkplan.compiler.codegen.kernels.attention.split import Demand
from vkplan.compiler.codegen.kernels.attention.timing import measuring_cycles, unfused_cycles
from vkplan.compiler.codegen.kernels.quads import has_rows_in_quads
from vkplan.compiler.codegen.kernels.tensor_cores import HALVES, has_quick_pieces, has_tensor_cores
from vkplan.compiler.codegen.kernels.thread_tile import can_sum_halves
from vkplan.compiler.codegen.schedule import Candidate, Sizes
from vkplan.compiler.ir.dtypes import F32
from vkplan.compiler.ir.expr import FALSE, lift
from vkplan.compiler.ir.indexing import capacity, extent
from vkplan.compiler.ir.nodes import Attention
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import SUBGROUP_SHUFFLE, Target

# The multiply-adds that a core does in a cycle of a product as shallow as attention's.
ON_TENSOR_CORES, IN_PIECES, IN_HALVES, IN_FP32 = 700, 110, 130, 82
FEW_KEYS = 16  # which leave most of a workgroup idle, so that many heads are quicker unfused
DIAGONAL_KEYS = 256  # that a tile takes though they are hidden, or that skipping costs it


def candidates(node: Attention, options: Options, sizes: Sizes) -> list[Candidate]:
    lengths, target = Lengths.of(node, sizes), options.target
    if lift(extent(node.key)).low < 1:
        return []
    if sizes(few := has_few_queries(node)):
        return _split(node, sizes, target) or _in_tiles(node, lengths, target)
    # A decoder is fused for its steps, even if its heads are too wide for any tile.
    return _in_tiles(node, lengths, target) or ([] if few is FALSE else _split(node, sizes, target))


def _split(node: Attention, sizes: Sizes, target: Target) -> list[Candidate]:
    demand = Demand.of(node, sizes)
    on_tensor_cores = node.half and _suits_quads(node, target) and list(split_quads.candidates(node, demand, target))
    return on_tensor_cores or list(split_plain.candidates(node, demand, target))


def _in_tiles(node: Attention, lengths: Lengths, target: Target) -> list[Candidate]:
    in_registers = list(in_quads.candidates(node, lengths, target)) if _suits_quads(node, target) else []
    if not _suits_tensor_cores(node, target):
        return [*in_registers, *plain.candidates(node, lengths, target)]
    # Its prices are in other units. It is never the quicker of the two, but a tuning record may name it.
    behind = max((cost for cost, _ in in_registers), default=0)
    return in_registers + [(behind + cost, schedule) for cost, schedule in staged.candidates(node, lengths, target)]


def _suits_tensor_cores(node: Attention, target: Target) -> bool:
    return node.half and has_tensor_cores(target) and SUBGROUP_SHUFFLE in target.features


def _suits_quads(node: Attention, target: Target) -> bool:
    if not has_rows_in_quads(target) or SUBGROUP_SHUFFLE not in target.features:
        return False
    return node.half or (has_quick_pieces(target) and node.queries.dtype is node.values.dtype is F32)


def is_worth_fusing(node: Attention, options: Options, sizes: Sizes) -> bool:
    target = options.target
    if has_few_queries(node) is not FALSE:
        sizes = with_fewest_queries(node, sizes)
        return _beats_products(node, options, sizes, is_certain=capacity(extent(node.key)) > FEW_KEYS)
    if _suits_tensor_cores(node, target) and not _suits_quads(node, target):
        return _beats_products(node, options, sizes, is_certain=True)
    # A CPU's cache holds the scores anyway, and where shared memory is only cache, staging gains nothing.
    return target.kind != "software" and not target.shared_is_cache and _beats_products(node, options, sizes)


def _beats_products(node: Attention, options: Options, sizes: Sizes, is_certain: bool = False) -> bool:
    if not (offered := candidates(node, options, sizes)) or is_certain:
        return bool(offered)
    target = options.target
    unfused = unfused_cycles(Lengths.of(node, sizes), Head.of(node, HALVES), _unfused_speed(node, target), target)
    return min(cost for cost, _ in offered) < unfused


def _unfused_speed(node: Attention, target: Target) -> int:
    if node.half and has_tensor_cores(target):
        return ON_TENSOR_CORES
    if node.half and can_sum_halves(target):
        return IN_HALVES
    return IN_PIECES if _suits_quads(node, target) else IN_FP32


def is_worth_skipping(node: Attention, hidden_share: float, options: Options, sizes: Sizes) -> bool:
    """Of a node that has its visibility."""
    lengths = Lengths.of(node, sizes)
    saved_share = hidden_share * (1 - DIAGONAL_KEYS / lengths.keys)
    cycles = min((cost for cost, _ in _in_tiles(node, lengths, options.target)), default=0)
    return saved_share * cycles > measuring_cycles(lengths, Head.of(node, HALVES), options.target)
