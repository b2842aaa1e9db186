"""The loader of weights that `pack_weights` has laid out as fragments."""

from vkplan.compiler.codegen.accessors import Function, KernelBuilder
from vkplan.compiler.codegen.kernel import Access
from vkplan.compiler.codegen.kernels.swizzle import can_swizzle
from vkplan.compiler.codegen.kernels.tensor_cores import elements_per_half, fragment_of, pieces_of
from vkplan.compiler.codegen.registers import VECTOR_BITS
from vkplan.compiler.codegen.traversal import Coordinate, Traversal, largest_load
from vkplan.compiler.ir.expr import Var
from vkplan.compiler.ir.indexing import flatten
from vkplan.compiler.ir.nodes import Contract


def add_weights(builder: KernelBuilder, node: Contract) -> None:
    """Beyond the last fragment this repeats it: the left factor is zero there, or the sums are never stored."""
    load = largest_load([node.right])
    assert load is not None
    _, fragment_n, fragment_k = fragment_of(builder.target)
    grid = load.tensor.shape[: len(node.batch) + 2]
    columns, depth = grid[-2:]
    batch = Coordinate("batch", Traversal(node.batch))
    (lane,) = batch.lanes()
    index = [*(lane.places[axis] for axis in node.batch), Var("column", columns), Var("depth", depth)]

    body = Function(builder, [batch], [])
    body.emitter.lines.append(f"column = min(column, {columns - 1}); depth = min(depth, {depth - 1});")
    vectors = fragment_n * fragment_k * elements_per_half(node) * load.tensor.stored.bits // VECTOR_BITS
    start = body(flatten(index, grid) * vectors)
    if pieces_of(node) > 1:
        builder.define(SWIZZLED=1, WEIGHTS="mat2x4")
        get, mine = builder.access(load.tensor, Access.GET4), f"{start} + int(gl_SubgroupInvocationID)"
        read = f"mat2x4(uintBitsToFloat({get}({mine})), uintBitsToFloat({get}({mine} + {vectors // 2})))"
    elif can_swizzle(builder.target):
        builder.define(SWIZZLED=1, WEIGHTS="uvec4")
        read = f"{builder.access(load.tensor, Access.SHARE)}({start} + int(gl_SubgroupInvocationID))"
    else:
        builder.define(SWIZZLED=0, WEIGHTS="RIGHT")
        read = f"{builder.access(load.tensor, Access.FRAGMENT)}({start})"
    body.finish("WEIGHTS load_weights", f"return {read};", arguments=["int column", "int depth"])
