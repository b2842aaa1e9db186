"""Take a row of taps over a few channels, such as an image's colours, as the channels of a narrower window.

Those then fill the tensor cores' fragments, and each element is gathered once for all the rows of the window.
"""

from dataclasses import replace

from vkplan.compiler.codegen.kernels.resident import choice as resident
from vkplan.compiler.codegen.kernels.tensor_cores import HALVES, fragment_of
from vkplan.compiler.codegen.kernels.windows import slides_of
from vkplan.compiler.codegen.traversal import MIN_PADDED
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.expr import Var
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import extent, extents, round_up, unflatten
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.ir.rewriting import substitution
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.target.pack_weights import should_pack

MIN_ROWS = 5  # of a window; with fewer, a halo tile saves less than the padding costs


def fold_taps(graph: Graph, options: Options) -> None:
    for node in graph:
        if isinstance(node, Contract) and (rows := _rows_over_few_channels(node)) and should_pack(node, options):
            folded = _folded(node, fragment_of(options.target).k)
            if rows >= MIN_ROWS or resident.is_preferred(folded, options.target):
                graph.replace([node], [folded])


def _rows_over_few_channels(node: Contract) -> int:
    """Of a window whose rows slide; otherwise none."""
    if not (node.is_convolution and node.half and len(node.k) > 2) or node.batch or node.original is not None:
        return 0
    if not all(isinstance(size, int) and size > 0 for size in extents(node.k)) or extent(node.k[-1]) >= MIN_PADDED:
        return 0
    return next((slide.taps for slide in slides_of(node) if slide.tap is node.k[-3]), 0)


def _folded(node: Contract, fragment_k: int) -> Contract:
    """A row is padded as far as that adds no fragment, so that each lane of a vector keeps its place in the row."""
    taps, channels = map(int, extents(node.k[-2:]))
    lengths = (round_up(taps, multiple) for multiple in (HALVES, 4, 2, 1))
    length = next(each for each in lengths if channels * each <= round_up(channels * taps, fragment_k))
    folded = Var("folded", channels * length)
    channel, tap = unflatten(folded, (channels, length))
    place = substitution({node.k[-2]: tap, node.k[-1]: channel})
    left, right = (where(tap < taps, place(factor), 0) for factor in (node.left, node.right))
    return replace(node, k=(*node.k[:-2], folded), left=left, right=right)
