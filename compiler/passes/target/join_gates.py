"""Do a gated unit's arithmetic in the product before it: a recurrent cell, or a SwiGLU.

Such a Map reads the product's columns in a few equal parts, at the same place in each. Interleaving the parts brings
all that one point of the Map needs to one thread.
"""

from dataclasses import replace

from vkplan.compiler.codegen.kernels.contraction import MIN_TILED
from vkplan.compiler.codegen.selector import has_few_rows, prefers_tensor_cores
from vkplan.compiler.ir.conditionals import minimum
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import FALSE, TRUE, Expr, Result, Var
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import Index, capacity, extent, extents, size_of
from vkplan.compiler.ir.inversion import invert
from vkplan.compiler.ir.nodes import MAX_BUNDLE, Bundled, Contract, Map, Reduce
from vkplan.compiler.ir.quantised import Quantised
from vkplan.compiler.ir.rewriting import rewriting, substitution
from vkplan.compiler.ir.values import Load, Value
from vkplan.compiler.passes.fusion import fits_one_kernel, is_constant, joint_origin, loads_of
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.weights import codes_of, is_layer


def join_gates(graph: Graph, options: Options) -> None:
    for node in graph:
        if not isinstance(node, Contract) or not _is_plain_layer(node):
            continue
        (sums,) = node.outputs
        if not isinstance(cell := graph.sole_reader(sums), Map) or not (place := graph.meeting_place(node, cell)):
            continue
        bundled = (parts := _parts(node, cell)) and _bundled(node, cell, parts)
        if not bundled or not fits_one_kernel(bundled, graph, options.target):
            continue
        if joined := _sized(bundled, node, parts, options):
            graph.replace(place, [joined])


def _is_plain_layer(node: Contract) -> bool:
    return (
        not node.is_convolution
        and len(node.n) == len(node.stores) == 1
        and isinstance(extent(node.n[0]), int)
        and node.stores[0].guard is TRUE
        and not node.bundled
        and (isinstance(node.right, Load) or (is_layer(node) and Quantised.of(node.right) is not None))
        and node.right.dtype.is_float
    )


def _parts(node: Contract, cell: Map) -> int:
    """How many of the product's results there are for each point of the cell, or 0."""
    counts = range(2, MAX_BUNDLE + 1)
    return next((n for n in counts if size_of(extents(cell.axes)) * n == size_of(extents(node.axes))), 0)


def _bundled(node: Contract, cell: Map, parts: int) -> Contract | None:
    """The two as one product whose columns are (unit, part), if the cell reads it in parts."""
    (store,), (column,) = node.stores, node.n
    loads, columns = loads_of(cell, node.outputs), int(extent(column))
    points = {load: invert(store.index, store.target.shape, load.args) for load in loads}
    if columns % parts or len(loads) < 2 or any(each.guard is not TRUE for each in cell.stores):
        return None
    units, others = columns // parts, tuple(axis for axis in node.axes if axis is not column)
    part_of: dict[Load, int] = {}
    places: set[Index] = set()
    for load, point in points.items():
        if point is None or column not in point or (found := point[column] // units).low != found.high:
            return None
        part_of[load] = found.low
        places.add((*(point.get(axis, axis) for axis in others), point[column] % units))

    size = 1 << (parts - 1).bit_length()
    interleaved = Var("column", units * size)
    unit = interleaved // size
    mapping = invert(places.pop(), (*extents(others), units), (*others, unit))
    if places or mapping is None or mapping.keys() != set(cell.axes):
        return None

    # Loads are set aside as results first, because the product's body is already in the product's axes.
    held: dict[Expr, Expr] = {load: Result(-1 - part, load.dtype) for load, part in part_of.items()}
    for load, part in part_of.items():
        total = Result(0, node.left.dtype)
        in_part = substitution({column: part * units + unit, total: Bundled(part, size, total.dtype)})
        mapping[held[load]] = in_part(store.body)
    moved = cell.rewritten(rewriting(held.get)).rewritten(substitution(mapping))
    return replace(
        node,
        axes=(*others, interleaved),
        n=(interleaved,),
        right=substitution({column: _column_at(interleaved, columns, parts)})(node.right),
        stores=tuple(replace(each, guard=interleaved % size < 1) for each in moved.stores),
        origin=joint_origin(node, cell),
    )


def _column_at(interleaved: Expr, columns: int, parts: int) -> Expr:
    """The last part is repeated to fill a bundle."""
    size = extent(interleaved) * parts // columns
    return minimum(interleaved % size, parts - 1) * (columns // parts) + interleaved // size


def _sized(node: Contract, layer: Contract, parts: int, options: Options) -> Contract | Reduce | None:
    """A tiled kernel needs the weights interleaved. A product too thin to tile takes a sum for each part instead."""
    axes, rows = node.batch + node.k + node.n, capacity(*extents(node.m))
    can_interleave = is_constant(node.right) and all(isinstance(size, int) for size in extents(axes))
    fewest_tiled = 2 if can_interleave and prefers_tensor_cores(node, options) else MIN_TILED
    if rows < fewest_tiled and not options.algorithms and has_few_rows(node, options) is FALSE:
        return node.as_reduce()
    if not can_interleave:
        return None
    if not isinstance(node.right, Load):
        order, codes = _column_at(node.n[0], int(extent(layer.n[0])), parts), codes_of(layer)
        interleaved = codes.taken(Evaluator().tabulate(order, node.n)) if codes else None
        return replace(node, right=interleaved.at(node.n[0], node.k)) if interleaved else None
    data = Evaluator().tabulate_as(node.right, axes, node.right.dtype)
    weights = Value.constant(f"{node.right.tensor.name}.interleaved", data)
    weights.fp32_reason = node.right.tensor.fp32_reason
    return replace(node, right=weights[axes])
