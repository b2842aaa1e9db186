"""What a tensor depends on, and the value of one that depends on constants alone."""

from collections.abc import Callable, Iterator
from enum import IntEnum

from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.limits import MAX_FOLDED_BYTES, MAX_FOLDED_STEPS
from vkplan.compiler.ir.dtypes import Array
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import RUN_NUMBER
from vkplan.compiler.ir.indexing import capacity, extents
from vkplan.compiler.ir.nodes import Composite, Node, Primitive
from vkplan.compiler.ir.rewriting import walk
from vkplan.compiler.ir.values import Value


class Dependence(IntEnum):
    CONSTANTS = 0
    SIZES = 1  # or on more work than is done at import
    DATA = 2


def ancestry(value: Value, settled: Callable[[Value], bool]) -> Iterator[Value]:
    """The unsettled values that this one is computed from, each after its own sources, and then itself."""
    seen: set[Value] = set()
    stack = [(value, False)]
    while stack:
        current, expanded = stack.pop()
        if expanded:
            yield current
        elif current not in seen and not settled(current):
            seen.add(current)
            stack.append((current, True))
            if (node := builder().producers.get(current)) is not None:
                stack.extend((source, False) for source in reversed(node.inputs))


def dependence(value: Value) -> Dependence:
    table = builder().facts.dependence

    def level(each: Value) -> int:
        return Dependence.CONSTANTS if each.data is not None else table[each]

    for current in ancestry(value, lambda each: each.data is not None or each in table):
        node = builder().producers.get(current)
        if isinstance(node, Primitive | Composite):
            table[current] = max([_own_dependence(node), *map(level, node.inputs)])
        else:  # an input, or control flow that was too long to unroll
            table[current] = Dependence.DATA
    return Dependence(level(value))


def _own_dependence(node: Node) -> Dependence:
    if any(part is RUN_NUMBER for part in walk(node.expressions())):  # random numbers
        return Dependence.DATA
    return Dependence.SIZES if node.symbols or _steps(node) > MAX_FOLDED_STEPS else Dependence.CONSTANTS


def _steps(node: Node) -> int:
    largest = max(value.capacity for value in node.outputs)
    if isinstance(node, Primitive):
        return max(largest, capacity(*extents(node.axes + node.inner_axes)))
    return largest * capacity(*node.weights.shape[1:]) if isinstance(node, Composite) else largest


def fold(value: Value) -> Array | None:
    """Evaluate a tensor, if it needs only constants. It keeps the result as its `data`, and so do its sources."""
    if dependence(value) is not Dependence.CONSTANTS:
        return None
    facts, pending = builder().facts, list(ancestry(value, lambda each: each.data is not None))
    facts.folded_bytes += sum(each.capacity * each.dtype.numpy.itemsize for each in pending)
    if facts.folded_bytes > MAX_FOLDED_BYTES:
        raise ValueError(f"the constants to be evaluated at import pass the limit of {MAX_FOLDED_BYTES:,} bytes")
    for current in pending:
        evaluator = Evaluator()
        evaluator.run(builder().producers[current])
        current.data = evaluator.arrays[current]
    return value.data
