"""The steps from a program to its plan."""

from collections.abc import Callable
from typing import TypeAlias

from vkplan.compiler.passes.options import Options
from vkplan.compiler.plan.assembly import assemble
from vkplan.compiler.plan.barriers import place_barriers
from vkplan.compiler.plan.memory import Memory
from vkplan.compiler.plan.program import Program
from vkplan.runtime.plan import Plan
from vkplan.runtime.progress import Progress

Dump: TypeAlias = Callable[[str, str], None]  # a stage's name and its text


def build_plan(program: Program, options: Options, dump: Dump | None = None, progress: Progress | None = None) -> Plan:
    place_barriers(program)
    memory = Memory(program, options.target, options.precision)
    if dump:
        dump("place_barriers", str(program))
        dump("plan_memory", str(memory))
    return assemble(
        program, memory, options, lambda done, total: progress("shaders", done, total) if progress else None
    )
