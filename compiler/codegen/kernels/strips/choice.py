"""Which windows go to strips.comp, and the schedules that are worth trying."""

import itertools
from collections.abc import Iterator

from vkplan.compiler.codegen.kernels.contraction import MIN_TILED
from vkplan.compiler.codegen.kernels.reduce_choice import MAX_STEPS
from vkplan.compiler.codegen.kernels.strips.schedule import DEPTH, THREADS, Strips
from vkplan.compiler.codegen.kernels.strips.stencil import Stencil, is_stencil, stencil_of
from vkplan.compiler.codegen.kernels.strips.work import Work
from vkplan.compiler.codegen.registers import VECTOR_BITS
from vkplan.compiler.codegen.schedule import Candidate, Sizes, even_part
from vkplan.compiler.codegen.traversal import TEXEL, texel_axis
from vkplan.compiler.ir.indexing import capacity, ceil_div, extent, extents, size_of
from vkplan.compiler.ir.nodes import Contract, Primitive
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import SUBGROUP_SHUFFLE, Target

NEEDS = "it needs a window of a fixed size that slides"
TERMS_PER_CORE = 50_000  # with fewer, the time goes on starting, and a strip's longer code only adds to that
OUTPUTS_PER_CORE = 1000  # with fewer, many threads must share each sum
NARROW_GROUP, MODEST_GROUP = 8, 16  # channels, up to which strips beat tensor cores under fp16, and any other tile
WIDTHS, SPANS = (1, 2, 4, 8), (1, 2, 4, 7, 8, 14, 16)
ROWS = (16, 8, 4)  # the most taps that a step takes
WORD_BITS = 32
MAX_SHARE = 8
MAX_SUMS, MAX_CODE = 64, 1600  # of a thread
SOFTWARE_CODE = 400  # a software driver takes long over more


def beats_tensor_cores(node: Contract) -> bool:
    return _has_narrow_groups(node, NARROW_GROUP if node.half else MODEST_GROUP)


def _has_narrow_groups(node: Contract, widest: int) -> bool:
    """Whether a tile of one group would be mostly padding, and would use little of each cache line."""
    is_narrow = all(capacity(*extents(channels)) <= widest for channels in (node.n, node.k[-1:]))
    return bool(node.batch) and is_narrow and is_stencil(node)


def is_preferred(node: Primitive, target: Target, sizes: Sizes) -> bool:
    """To `reduce`, where there is enough to do and neighbours share some of it; or to tiles of narrow groups."""
    outputs = sizes(size_of(extents(node.axes))) / target.cores
    is_large = outputs >= OUTPUTS_PER_CORE and outputs * sizes(size_of(extents(node.inner_axes))) >= TERMS_PER_CORE
    if isinstance(node, Contract):
        is_thin = capacity(*extents(node.n)) < MIN_TILED
        return is_large and is_stencil(node) if is_thin else _has_narrow_groups(node, MODEST_GROUP)
    return is_large and is_stencil(node) and stencil_of(node).overlaps


def candidates(node: Primitive, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    stencil, target = stencil_of(node), options.target
    most_code = SOFTWARE_CODE if target.kind == "software" else MAX_CODE
    for schedule in _schedules(stencil, target):
        work = Work.of(schedule, stencil, sizes)
        is_modest = work.sums <= MAX_SUMS and work.code <= (most_code if schedule.span > 2 else MAX_CODE)
        if is_modest and work.steps <= MAX_STEPS and work.registers(target) <= target.registers_each(THREADS):
            yield work.microseconds(target), schedule


def _schedules(stencil: Stencil, target: Target) -> Iterator[Strips]:
    channels, taps = capacity(*extents(stencil.groups + stencil.columns)), capacity(extent(stencil.tap))
    # Where windows barely overlap, memory is the limit, and only the widest reads keep it busy.
    bits = VECTOR_BITS if 2 * stencil.stride > taps else WORD_BITS
    lanes = 1 if stencil.is_along_memory else min(bits // stencil.source.tensor.stored.bits, channels, max(WIDTHS))
    narrowest = max(lanes, 1 if texel_axis(stencil.node) is None else TEXEL)
    widths = [width for width in WIDTHS if narrowest <= width < 2 * max(channels, narrowest)]
    spans = [span for span in SPANS if span < 2 * ceil_div(capacity(extent(stencil.x)), stencil.gap)]
    rows = sorted({even_part(taps, most) for most in ROWS})
    for width, span, row in itertools.product(widths, spans, rows):
        yield Strips(width, span, row, _share(stencil, target))


def _share(stencil: Stencil, target: Target) -> int:
    """With no groups to lie side by side, threads read whole cache lines by sharing out the summed channels."""
    can_shuffle = SUBGROUP_SHUFFLE in target.features and stencil.node.stages[0].body.dtype.bits <= 32
    if stencil.groups or not can_shuffle:
        return 1
    parts = ceil_div(capacity(*extents(stencil.depth)), DEPTH)
    return min(parts & -parts, MAX_SHARE, max(target.subgroup_size, 1))
