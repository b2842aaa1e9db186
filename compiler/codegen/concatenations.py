"""Loads a vector from whichever piece of a concatenation holds it."""

from collections.abc import Sequence

from vkplan.compiler.codegen.accessors import Function, KernelBuilder, vector_type
from vkplan.compiler.codegen.traversal import Coordinate
from vkplan.compiler.ir.expr import Expr, lift
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import find, rewriting
from vkplan.compiler.ir.values import Load


def add_branching_loader(
    builder: KernelBuilder, name: str, coordinates: Sequence[Coordinate], lanes: Sequence[Expr], in_fp32: bool
) -> None:
    """As `vector_loader`, but it reads only the chosen piece. A selection among reads would have to wait for them."""
    if (choice := _common_choice(lanes)) is None:
        builder.vector_loader(name, coordinates, lanes, in_fp32)
        return
    for suffix, holds in (("a", True), ("b", False)):
        add_branching_loader(builder, name + suffix, coordinates, _assuming(choice, holds, lanes), in_fp32)
    body, call = Function(builder, coordinates, [choice]), ", ".join(each.name for each in coordinates)
    head = f"{vector_type(in_fp32)} {name}"
    body.finish(head, f"if ({body(choice)}) return {name}a({call});", f"return {name}b({call});")


def _common_choice(lanes: Sequence[Expr]) -> Expr | None:
    """A condition on coordinates by which every lane chooses between two loads, if there is one."""
    first, *others = map(_outermost_choice, lanes)
    return first if all(other is first for other in others) else None


def _outermost_choice(lane: Expr) -> Expr | None:
    while lane.op is Op.WHERE and not find(Load, lane.args[:1]):
        condition, chosen, otherwise = lane.args
        if find(Load, [otherwise]):
            return condition if find(Load, [chosen]) else None
        lane = chosen  # of a guard
    return None


def _assuming(choice: Expr, holds: bool, lanes: Sequence[Expr]) -> list[Expr]:
    return list(map(rewriting(lambda part: lift(holds) if part is choice else None), lanes))
