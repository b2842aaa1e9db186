"""The stated limits on a model. Past one, it is refused before time or memory is spent on it."""

from collections.abc import Sequence

from vkplan.compiler.ir.expr import Dim, lift
from vkplan.compiler.ir.indexing import capacity
from vkplan.compiler.ir.narrowing import way_to_shrink
from vkplan.compiler.ir.values import Value
from vkplan.runtime import advice

MAX_NODES = 200_000  # with functions inlined and loops unrolled
MAX_NESTING = 32  # subgraphs and function calls within one another
MAX_RANK = 16
MAX_ELEMENTS = 2**31 - 1  # positions are 32 bits on the device
MAX_SEQUENCE = 4096  # tensors in a sequence, and iterations of a loop that has to be unrolled
MAX_FOLDED_STEPS = 2**24  # scalar steps in one node that is evaluated at import
MAX_FOLDED_BYTES = 2**30  # of all that is evaluated at import


def check_shape(shape: Sequence[Dim], what: str, inputs: Sequence[Value] = ()) -> None:
    """`inputs` are those of the graph, if the shape follows from theirs."""
    if len(shape) > MAX_RANK:
        raise ValueError(f"{what} has rank {len(shape)}; the limit is {MAX_RANK}")
    if any(lift(size).high < 0 for size in shape):
        raise ValueError(f"{what} has a negative size in its shape {list(shape)}")
    if (most := max([capacity(*shape), *(lift(size).high for size in shape)])) > MAX_ELEMENTS:
        problem = f"{what} has shape {list(shape)}, or up to {most:,} elements; the limit is {MAX_ELEMENTS:,}"
        way = way_to_shrink(shape, MAX_ELEMENTS, inputs)
        raise ValueError(advice.advised(problem, way, in_session="use smaller inputs" * bool(inputs)))
