"""What identifies a kernel, whatever its tensors are called. Equal layers are scheduled, tuned and compiled once."""

import hashlib

from vkplan.compiler.ir.expr import Expr, walk
from vkplan.compiler.ir.nodes import Attention, Contract, Prefix, Primitive, Reduce, Scatter


def faults_of(node: Primitive) -> list[str]:
    return list(dict.fromkeys(part.value for part in walk(node.expressions()) if part.op == "checked"))


def signature_of(node: Primitive, exact: bool = True) -> str:
    """Unless `exact`, float literals are left out: they change the code but not its speed."""
    operands = {value: number for number, value in enumerate(node.inputs + node.outputs)}
    faults = faults_of(node)
    numbers: dict[Expr, int] = {}
    lines: list[object] = [type(node).__name__, [symbol.value for symbol in node.symbols]]
    for value in operands:
        layout = value.stored
        lines.append(
            (value.shape, value.dtype, layout.format, layout.bits, layout.inner, layout.elempack, layout.storage)
        )
    for part in walk(node.expressions()):
        detail = (
            operands[part.value]
            if part.op == "load"
            else faults.index(part.value)
            if part.op == "checked"
            else part.value
        )
        numbers[part] = len(numbers)
        lines.append(
            (
                part.op,
                part.dtype,
                None if isinstance(detail, float) and not exact else detail,
                [numbers[arg] for arg in part.args],
            )
        )
    lines += [[numbers[root] for root in node.expressions()], [operands[store.target] for store in node.all_stores]]
    lines += [len(node.axes), len(node.stores), _structure(node)]
    return hashlib.sha256(repr(lines).encode()).hexdigest()[:32]


def _structure(node: Primitive) -> object:
    match node:
        case Contract():
            return node.m, node.n, node.half, node.packed
        case Reduce():
            return [stage.combiner for stage in node.stages]
        case Prefix():
            return node.along, node.stage.combiner
        case Scatter():
            return node.combiner
        case Attention():
            return node.query, node.column
    return None
