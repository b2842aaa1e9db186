"""Lay out the weights of a tensor-core product as matrix fragments, which a kernel loads with no staging."""

import math
from dataclasses import replace

import numpy as np

from vkplan.compiler.codegen.kernels import tensor_cores
from vkplan.compiler.codegen.kernels.contraction import columns_of
from vkplan.compiler.codegen.kernels.shares import field_of
from vkplan.compiler.codegen.registers import VECTOR_BITS
from vkplan.compiler.codegen.selector import has_few_rows, prefers_tensor_cores
from vkplan.compiler.codegen.traversal import Traversal, largest_load
from vkplan.compiler.ir.dtypes import F16, F32, I8
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import FALSE, Expr
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import extents
from vkplan.compiler.ir.moves import moved, moves_of_load, padding, transposing
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.ir.rewriting import find
from vkplan.compiler.ir.values import Layout, Load, Value, Why
from vkplan.compiler.passes.fusion import is_constant
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.packing import Move, Packing


def pack_weights(graph: Graph, options: Options) -> None:
    packed: dict[tuple[object, ...], Expr | None] = {}
    for node in graph:
        if isinstance(node, Contract) and should_pack(node, options):
            key = (node.right, node.half, node.batch, node.n, node.k)
            if key not in packed:
                packed[key] = _packed(node, options)
            if (right := packed[key]) is not None:
                graph.replace([node], [replace(node, right=right, packed=True)])


def should_pack(node: Contract, options: Options) -> bool:
    if node.packed or field_of(node) or not prefers_tensor_cores(node, options) or not is_constant(node.right):
        return False
    if node.in_bytes and has_few_rows(node, options) is not FALSE:  # only the driver knows a packed byte's place
        return False
    sources = [load.tensor for load in find(Load, [node.right])]
    return (
        bool(sources)
        and (node.in_bytes or all(value.dtype.bits >= 16 for value in sources))  # quantised weights stay small
        and all(isinstance(size, int) for size in extents(node.batch + node.n + node.k))
        and 4 * max(value.capacity for value in sources) <= options.target.max_binding_bytes
        and (options.storage != "image" or "halo" in options.algorithms)  # fragments cannot come from an image
    )


def _packed(node: Contract, options: Options) -> Expr | None:
    _, fragment_n, fragment_k = tensor_cores.fragment_of(tensor_cores.as_seen_by(node, options.target))
    fragment_k, in_pieces = fragment_k * tensor_cores.elements_per_half(node), tensor_cores.pieces_of(node) > 1
    columns, depth = columns_of(node), tensor_cores.depth_of(node, options.target)
    axes = node.batch + node.n + node.k
    data = Evaluator().tabulate_as(node.right, axes, I8 if node.in_bytes else F16 if node.half else F32)
    if not np.isfinite(data).all():  # kernels multiply spare fragments by zero
        return None
    moves = _into_fragments(data.shape, len(node.batch), (columns, depth), (fragment_n, fragment_k))
    n, k = columns.element_position(), depth.element_position()
    shape, within = moves[-1].result, (n % fragment_n, k % fragment_k)
    if in_pieces:  # each column as the four invocations that share it hold it: two neighbours from each of its halves
        moves.append(transposing((math.prod(shape[:-1]), 2, 4, 2), (0, 2, 1, 3)))
        within = within[0], within[1] % 8 // 2 * 4 + within[1] // 8 * 2 + within[1] % 2
    for move in moves:  # each result takes the place of the last, so that at most two copies of large weights exist
        data = np.ascontiguousarray(moved(data, move))
    data = data.reshape(shape)
    weights = Value.constant(f"{find(Load, [node.right])[0].tensor.name}.fragments", data)
    bits, why = weights.dtype.bits, Why("prepacked as matrix fragments", "a 16-byte vector, the widest load")
    elempack = VECTOR_BITS // bits
    weights.layout = Layout(weights.dtype, bits, data.ndim - 1, elempack, why=why, in_fragments=not in_pieces)
    load = largest_load([node.right])
    assert load is not None
    weights.packing = Packing(bits, (*moves_of_load(load, axes), *moves))
    return weights[*node.batch, n // fragment_n, k // fragment_k, *within].cast(node.right.dtype)


def _into_fragments(
    shape: tuple[int, ...], batch_axes: int, traversals: tuple[Traversal, Traversal], fragment: tuple[int, int]
) -> list[Move]:
    """From the axes of the batch, N and K to [batch..., N's fragment, K's fragment, column, term]."""
    multiples = [1] * batch_axes
    for traversal in traversals:
        multiples += [traversal.multiple if axis is traversal.axes[-1] else 1 for axis in traversal.axes]
    vectors, first_k = padding(shape, multiples), batch_axes + len(traversals[0].axes)
    batch, n, k = shape[:batch_axes], vectors.padded[batch_axes:first_k], vectors.padded[first_k:]
    whole = padding((math.prod(batch), math.prod(n), math.prod(k)), (1, *fragment))
    cut = whole.padded[1] // fragment[0], fragment[0], whole.padded[2] // fragment[1], fragment[1]
    order = *range(batch_axes), *(batch_axes + axis for axis in (0, 2, 1, 3))
    return [vectors, whole, transposing((*batch, *cut), order)]
