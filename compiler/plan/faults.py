"""The numbers by which shaders report faults."""

from collections.abc import Mapping

from vkplan.compiler.codegen.signature import faults_of
from vkplan.compiler.ir.faults import Assumption
from vkplan.compiler.plan.program import Program
from vkplan.runtime.format.records import Remedy


def number_faults(program: Program) -> dict[str, int]:
    """Of several, the highest is reported. That is a broken assumption's, since its wrong values may cause the rest."""
    messages = dict.fromkeys(message for launch in program.launches() for message in faults_of(launch.node))
    ordered = sorted(messages, key=lambda message: isinstance(message, Assumption))
    return {message: number for number, message in enumerate(ordered, 1)}


def remedies_for(faults: Mapping[str, int]) -> tuple[Remedy, ...]:
    return tuple(Remedy(n, each.dimension, each.high) for each, n in faults.items() if isinstance(each, Assumption))
