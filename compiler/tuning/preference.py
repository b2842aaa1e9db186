"""Choosing schedules by their form, to reach a part of a kernel that the best guess would not use."""

from collections.abc import Callable
from dataclasses import dataclass, field

from vkplan.compiler.codegen.schedule import Schedule, Variant
from vkplan.compiler.codegen.selector import candidates, usual_sizes
from vkplan.compiler.codegen.signature import signature_of
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.passes.options import Options
from vkplan.compiler.tuning.records import Records
from vkplan.compiler.tuning.tuner import Tuner


@dataclass(frozen=True, kw_only=True)
class Preference(Tuner):
    """Times nothing: each node takes the best guess among its schedules that are wanted, if it has any."""

    is_wanted: Callable[[Schedule], bool]
    records: Records = field(default_factory=Records)
    measure: bool = False

    def choose(self, graph: Graph, options: Options) -> dict[str, Variant]:
        chosen = {}
        for node in graph.primitives():
            ranked = (schedule for _, schedule in candidates(node, options, usual_sizes(node, options)))
            if schedule := next(filter(self.is_wanted, ranked), None):
                chosen[signature_of(node, exact=False)] = Variant(schedule, "schedule by request")
        return chosen
