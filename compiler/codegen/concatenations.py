"""Loads a vector from whichever piece of a concatenation holds it."""

from collections.abc import Sequence

from vkplan.compiler.codegen.accessors import Function, KernelBuilder, vector_type
from vkplan.compiler.codegen.registers import VECTOR_REGISTERS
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


def add_held_loader(
    builder: KernelBuilder, name: str, coordinates: Sequence[Coordinate], lanes: Sequence[Expr], in_fp32: bool
) -> None:
    """As `held_vector_loader`. What it holds of a concatenation is the one piece's vector."""
    if _common_choice(lanes) is None:
        builder.held_vector_loader(name, coordinates, lanes, in_fp32)
        return
    add_branching_loader(builder, f"piece_of_{name}", coordinates, lanes, in_fp32)
    vector, struct, call = vector_type(in_fp32), name.title(), ", ".join(each.name for each in coordinates)
    builder.add(f"struct {struct} {{ {vector} piece; }};")
    Function(builder, coordinates, []).finish(f"{struct} hold_{name}", f"return {struct}(piece_of_{name}({call}));")
    held = [f"{struct} held"]
    Function(builder, coordinates, []).finish(f"{vector} load_{name}", "return held.piece;", arguments=held)


def waiting_words(factor: Expr, words_read: float) -> float:
    """What `add_held_loader` holds of a vector of halves."""
    return max(words_read, VECTOR_REGISTERS) if _outermost_choice(factor) is None else VECTOR_REGISTERS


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
