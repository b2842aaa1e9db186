"""Lay out the weights of a tensor-core product as matrix fragments, which a kernel loads with no staging."""

from dataclasses import replace

import numpy as np

from vkplan.compiler.codegen.kernels import tensor_cores
from vkplan.compiler.codegen.kernels.contraction import columns_of
from vkplan.compiler.codegen.kernels.shares import field_of
from vkplan.compiler.codegen.registers import VECTOR_BITS
from vkplan.compiler.codegen.selector import has_few_rows, prefers_tensor_cores
from vkplan.compiler.codegen.traversal import Traversal
from vkplan.compiler.ir.dtypes import F16, F32, I8, Array
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import FALSE, Expr
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import extents
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.ir.rewriting import find
from vkplan.compiler.ir.values import Layout, Load, Value
from vkplan.compiler.passes.fusion import is_constant
from vkplan.compiler.passes.options import Options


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
    data = Evaluator().tabulate_as(
        node.right, node.batch + node.n + node.k, I8 if node.in_bytes else F16 if node.half else F32
    )
    if not np.isfinite(data).all():  # kernels multiply spare fragments by zero
        return None
    # Each step takes the place of the last, so that at most two copies of large weights exist.
    for start, traversal, fragment in (
        (len(node.batch), columns, fragment_n),
        (len(node.batch) + 2, depth, fragment_k),
    ):
        if traversal.axes:
            data = _padded(data, start + len(traversal.axes) - 1, traversal.multiple)
        data = _flattened(data, start, traversal, fragment)
    n, k = columns.element_position(), depth.element_position()
    data, within = data.swapaxes(-2, -3), (n % fragment_n, k % fragment_k)
    if in_pieces:
        data, within = _in_shares(data, *within)
    data = np.ascontiguousarray(data)
    weights = Value.constant(f"{find(Load, [node.right])[0].tensor.name}.fragments", data)
    bits, reason = weights.dtype.bits, "prepacked as matrix fragments"
    elempack = VECTOR_BITS // bits
    weights.layout = Layout(weights.dtype, bits, data.ndim - 1, elempack, reason=reason, in_fragments=not in_pieces)
    return weights[*node.batch, n // fragment_n, k // fragment_k, *within].cast(node.right.dtype)


def _in_shares(fragments: Array, n: Expr, k: Expr) -> tuple[Array, tuple[Expr, Expr]]:
    """Order each column as the four invocations that share it hold it: two neighbours from each of its halves."""
    shares = fragments.take(np.arange(fragments.shape[-1]).reshape(2, 4, 2).swapaxes(0, 1).ravel(), axis=-1)
    return shares, (n, k % 8 // 2 * 4 + k // 8 * 2 + k % 2)


def _flattened(data: Array, start: int, traversal: Traversal, fragment: int) -> Array:
    """Replace the traversal's axes by two, the fragment and the place within it, padding with zeros."""
    end = start + len(traversal.axes)
    data = _padded(data.reshape(*data.shape[:start], -1, *data.shape[end:]), start, fragment)
    return data.reshape(*data.shape[:start], -1, fragment, *data.shape[start + 1 :])


def _padded(data: Array, axis: int, multiple: int) -> Array:
    extra = -data.shape[axis] % multiple
    return np.pad(data, [(0, extra * (each == axis)) for each in range(data.ndim)]) if extra else data
