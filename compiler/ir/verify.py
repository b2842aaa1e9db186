"""The rules that every graph keeps. Breaking one is a fault in the compiler, not in the model."""

from collections.abc import Iterable, Set

from vkplan.compiler.ir.control import If, Loop
from vkplan.compiler.ir.dtypes import BOOL
from vkplan.compiler.ir.expr import Expr, Var
from vkplan.compiler.ir.graph import Graph, regions_of
from vkplan.compiler.ir.indexing import extent
from vkplan.compiler.ir.nodes import MAX_BUNDLE, MAX_SIEVED, Contract, Node, Primitive, Reduce, Scatter, Sieve
from vkplan.compiler.ir.printer import format_node
from vkplan.compiler.ir.values import Value


class InvalidGraph(AssertionError):
    pass


def verify(graph: Graph, outside: Set[Value] = frozenset()) -> None:
    defined = {*outside, *graph.inputs}
    for node in graph:
        _expect(node, all(value in defined or value.data is not None for value in node.inputs), "reads too early")
        _expect(node, defined.isdisjoint(node.outputs), "writes a tensor that already has a writer")
        for region in regions_of(node):
            verify(region, defined)
        defined.update(node.outputs)
        if isinstance(node, Primitive):
            _verify_primitive(node)
        elif isinstance(node, If):
            _expect(node, all(_types(side.outputs) == _types(node.results) for side in node.regions), "branches differ")
        elif isinstance(node, Loop):
            state = _types(node.initial)
            ends = node.body.inputs[1:], node.body.outputs[: len(state)], node.results[: len(state)]
            _expect(node, all(_types(end) == state for end in ends), "changes the type or shape of its state")
    for value in graph.outputs:
        if graph.producer(value) is None:
            raise InvalidGraph(f"no node computes the output {value}")


def _verify_primitive(node: Primitive) -> None:
    every = node.axes + node.inner_axes
    _expect(node, len(set(every)) == len(every) and all(isinstance(axis, Var) for axis in every), "has bad axes")
    if isinstance(node, Scatter):
        _verify_primitive(node.initialiser())
    else:
        _expect(node, _within(node.operands(), every), "uses a coordinate that is not one of its axes")
    for store in node.all_stores:
        scope = every if isinstance(node, Reduce) and store in node.row_stores else node.axes
        _expect(node, _within([*store.index, store.body, store.guard], scope), "stores from outside its axes")
        _expect(node, len(store.index) == len(store.target.shape), "stores with the wrong rank")
        _expect(node, store.body.dtype is store.target.dtype and store.guard.dtype is BOOL, "stores the wrong type")
    if isinstance(node, Contract):
        separate = node.left.variables.isdisjoint(node.n) and node.right.variables.isdisjoint(node.m)
        _expect(node, separate and node.left.dtype is node.right.dtype, "is not a matrix product")
        whole = all(extent(node.n[-1]) % each.size == 0 and each.size <= MAX_BUNDLE for each in node.bundled)
        _expect(node, whole, "has columns that are not whole bundles")
    if isinstance(node, Sieve):
        length = extent(node.along)
        is_short = isinstance(length, int) and extent(node.earlier) == length <= MAX_SIEVED
        _expect(node, is_short and node.along in node.axes, "has no axis that it can sieve")
        apart = not any({node.earlier, node.along} <= load.variables for load in node.loads)
        _expect(node, apart and node.earlier not in node.admits.variables, "does not compare two positions")


def _within(expressions: Iterable[Expr], axes: tuple[Expr, ...]) -> bool:
    return all(not isinstance(each, Var) or each in axes for expr in expressions for each in expr.variables)


def _types(values: Iterable[Value]) -> list[object]:
    return [(value.dtype, value.shape) for value in values]


def _expect(node: Node, holds: bool, problem: str) -> None:
    if not holds:
        raise InvalidGraph(f"this node {problem}:\n{format_node(node)}")
