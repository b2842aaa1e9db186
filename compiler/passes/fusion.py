"""What the fusing passes share. Fusion is substitution; this says how it is done and when it has gone too far."""

from collections.abc import Iterable
from dataclasses import replace

from vkplan.compiler.ir.dtypes import INDEX
from vkplan.compiler.ir.expr import TRUE, Checked, Expr, Result, RunNumber, SymbolRef
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import capacity, ceil_div, extents, inside
from vkplan.compiler.ir.inversion import invert
from vkplan.compiler.ir.nodes import Map, Node, Primitive, Reduce
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import find, rewriting, substitution, walk
from vkplan.compiler.ir.scalar import OPERATIONS
from vkplan.compiler.ir.values import Load, Value
from vkplan.runtime.format.target import Target

MAX_PARTS = 400  # of a fused node's expressions, which bounds the time to compile it
MAX_DEPTH = 120
MAX_INPUTS = 16
MAX_OUTPUTS = 4
NEVER_SPLIT = 1 << 9  # elements of a row


def cost_of(*bodies: Expr) -> int:
    """Rough arithmetic for one element. Moving and selecting data by its coordinates is free."""
    cost = 0
    for part in walk(bodies):
        if part.op in OPERATIONS and part.args[0].dtype is not INDEX:
            cost += OPERATIONS[part.op].cost
        elif part.op is Op.CAST:
            cost += 1
    return cost


def is_constant(body: Expr) -> bool:
    """Whether it can be tabulated at compile time."""
    return all(
        part.tensor.data is not None if isinstance(part, Load) else not isinstance(part, SymbolRef | Result | RunNumber)
        for part in walk([body, *body.variables])
    )


def joint_origin(*nodes: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in nodes for name in node.origin))


def loads_of(node: Primitive, values: Iterable[Value]) -> list[Load]:
    wanted = set(values)
    return [load for load in node.loads if load.tensor in wanted]


def fits_one_kernel(node: Primitive, graph: Graph, target: Target, dropped: Iterable[Value] = ()) -> bool:
    outputs = set(node.outputs) - set(dropped)
    if len(node.inputs) > MAX_INPUTS or len(outputs) > MAX_OUTPUTS:
        return False
    parts = list(walk(node.expressions()))
    # Small tensors of one role lie in one buffer, and can share a binding; large ones may each need several.
    shared, separate = {"status"} if any(isinstance(part, Checked) for part in parts) else set(), 0
    if isinstance(node, Reduce) and capacity(*extents(node.row)) > NEVER_SPLIT:
        shared.add("arena")  # through which its parts would pass their results
    for value in [*node.inputs, *outputs]:
        if (nbytes := value.capacity * value.dtype.bits // 8) > target.max_binding_bytes // 16:
            separate += ceil_div(nbytes, target.max_binding_bytes)
        elif value.extends:
            shared.add("state")
        elif value.data is not None or graph.is_output(value):
            shared.add("output" if value.data is None else "weights")
        else:
            shared.add("arena" if graph.producer(value) else "input")
    is_small = len(parts) <= MAX_PARTS and all(part.depth <= MAX_DEPTH for part in parts)
    return is_small and len(shared) + separate <= target.max_storage_buffers


def inline(source: Map, reader: Primitive, graph: Graph, target: Target) -> Primitive:
    """Put the source's work into the reader, if that is right and fits one kernel. Returns the reader as it then is."""
    if (fused := inlined(source, reader)) is None or not fits_one_kernel(fused, graph, target):
        return reader
    graph.replace([reader], [fused])
    return fused


def inlined(source: Map, reader: Primitive) -> Primitive | None:
    """The reader, computing for itself the elements of the source's one output that it loads."""
    if source.outputs[0].extends:
        return None
    (store,) = source.stores
    has_checks = find(Checked, [store.body])
    for load in loads_of(reader, [store.target]):
        if has_checks and inside(load.args, store.target.shape) is not TRUE:
            return None  # a check on garbage could fail
        if invert(store.index, store.target.shape, load.args) is None:
            return None

    def compute(part: Expr) -> Expr | None:
        if not isinstance(part, Load) or part.tensor is not store.target:
            return None
        return substitution(invert(store.index, store.target.shape, part.args) or {})(store.body)

    return replace(reader.rewritten(rewriting(compute)), origin=joint_origin(source, reader))
