"""The model's results as the outputs of a plan, each of which is one tensor."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.cases import flattened
from vkplan.compiler.frontend.description import item_name
from vkplan.compiler.frontend.limits import MAX_SEQUENCE
from vkplan.compiler.frontend.ops.packing import ABSENT, of_any_rank
from vkplan.compiler.frontend.ops.stacks import row_of
from vkplan.compiler.frontend.structures import Case, Item, TensorStack, tensors_in
from vkplan.compiler.frontend.tensor import Tensor
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.enumeration import may_hold
from vkplan.compiler.ir.expr import TRUE, Dim, Expr, any_of, lift
from vkplan.runtime import advice
from vkplan.runtime.format.errors import ModelError


def finish_with(results: Mapping[str, Item]) -> None:
    """End the model's graph. Its outputs carry the model's names, in its order."""
    ports: defaultdict[str, list[tuple[Expr, Tensor]]] = defaultdict(list)
    for name, item in results.items():
        builder().stem = name
        for case in flattened(Case(TRUE, item)):
            for port, condition, tensor in _ports(name, case.condition, case.item):
                ports[port].append((condition, tensor))
    shown = list(map(_shown, ports.values()))
    builder().finish([tensor.value for tensor, _ in shown])
    for output, name, (_, rank) in zip(builder().graph.outputs, ports, shown, strict=True):
        output.name, output.shown_rank = name, None if rank == len(output.shape) else rank


def _ports(name: str, condition: Expr, item: Item) -> Iterator[tuple[str, Expr, Tensor]]:
    if isinstance(item, Tensor):
        yield name, condition, item
    elif isinstance(item, TensorStack):
        if (most := lift(item.length).high) > MAX_SEQUENCE:
            problem = (
                f"output '{name}' is a sequence of up to {most:,} tensors, and an output holds up to {MAX_SEQUENCE:,}"
            )
            join = "join them with ConcatFromSequence"
            raise ModelError(advice.advised(problem, "narrow the range of its length", join, in_session=join))
        for position in range(most):
            exists = condition & (lift(position) < item.length)
            yield item_name(name, position), exists, row_of(item, lift(position), exists)
    else:
        yield from ((item_name(name, position), condition, each) for position, each in enumerate(tensors_in(item)))


def _shown(cases: Sequence[tuple[Expr, Tensor]]) -> tuple[Tensor, Dim]:
    """A tensor, and how many of its last axes the output has."""
    tensor, rank = of_any_rank(cases)
    exists = any_of(condition for condition, _ in cases)
    return tensor, where(exists, rank, ABSENT) if may_hold(~exists) else rank
