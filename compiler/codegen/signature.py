"""What identifies a kernel, whatever its tensors are called. Equal layers are scheduled, tuned and compiled once."""

import hashlib

from vkplan.compiler.ir.expr import Apply, Checked, Const, Expr, RunNumber
from vkplan.compiler.ir.nodes import Attention, Contract, Prefix, Primitive, Reduce, Scatter, Sieve
from vkplan.compiler.ir.rewriting import find, walk
from vkplan.compiler.ir.values import Load


def faults_of(node: Primitive) -> list[str]:
    return list(dict.fromkeys(check.message for check in find(Checked, node.expressions())))


def signature_of(node: Primitive, exact: bool = True) -> str:
    """Unless `exact`, float literals are left out: they change the code but not its speed.

    Released tuning records are keyed by the inexact signature, so the text that is hashed must not change.
    """
    operands = {value: number for number, value in enumerate(node.inputs + node.outputs)}
    faults = faults_of(node)
    numbers: dict[Expr, int] = {}
    lines: list[object] = [type(node).__name__, [atom.symbol for atom in node.symbols]]
    for value in operands:
        layout = value.stored
        held = layout.format, layout.bits, layout.inner, layout.elempack, layout.storage, *layout.room
        lines.append((value.shape, value.dtype, *held))

    def detail_of(part: Expr) -> object:
        match part:
            case Load():
                return operands[part.tensor]
            case Checked():
                return faults.index(part.message)
            case Const(value=float()) if not exact:
                return None
            case Apply() | RunNumber():
                return None
        return part.payload[0] if len(part.payload) == 1 else part.payload

    for part in walk(node.expressions()):
        numbers[part] = len(numbers)
        lines.append((part.mnemonic, part.dtype, detail_of(part), [numbers[arg] for arg in part.args]))
    lines += [[numbers[root] for root in node.expressions()], [operands[store.target] for store in node.all_stores]]
    lines += [len(node.axes), len(node.stores), _structure(node)]
    return hashlib.sha256(repr(lines).encode()).hexdigest()[:32]


def _structure(node: Primitive) -> object:
    match node:
        case Contract():
            stages = [stage.combiner.text for stage in node.normalisation.stages] if node.normalisation else []
            return node.m, node.n, "bytes" if node.in_bytes else node.half, node.packed, *stages
        case Reduce():
            return [stage.combiner.text for stage in node.stages]
        case Prefix():
            return node.along, node.stage.combiner.text
        case Sieve():
            return node.along
        case Scatter():
            return node.combiner and node.combiner.text
        case Attention():
            return (node.query, node.column) if node.half else (node.query, node.column, "fp32")
    return None
