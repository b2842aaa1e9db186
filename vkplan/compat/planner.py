"""Compiling one model for whatever a coverage asks."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from vkplan.compat.cards import Card
from vkplan.compat.coverage import Coverage, Feeds, measured, on_host
from vkplan.compat.lessons import Lessons
from vkplan.compat.loaded import Loaded
from vkplan.compiler.api import FrozenModel, ImportedModel, item_name
from vkplan.request import targets
from vkplan.request.compilation import Request, check_nodes
from vkplan.request.types import Progress
from vkplan.runtime.device import open_device
from vkplan.runtime.loader import load
from vkplan.runtime.plan import Plan
from vkplan.runtime.segments import Detached
from vkplan.runtime.sharing import Fetch, Loan


class Planner:
    """Makes the plans and the sessions of one model, with one set of options."""

    def __init__(self, model: FrozenModel, device: int | str | None, **options: Any) -> None:
        self.model, self.device = model, device
        self._checked = Request.checked(target="portable" if device is None else targets.of_device(device), **options)
        check_nodes(self._checked.options.keep_fp32, model)

    @cached_property
    def request(self) -> Request:
        """The default device is left alone until the first run, since servers make a session and then fork."""
        return self._checked.with_options(target=targets.of_device(self.device)).with_bindings(lenient_caches=True)

    @property
    def title(self) -> str:
        return f"'{self.model.path.name}'" if self.model.path else "a model"

    def imported(self, feeds: Feeds, coverage: Coverage, lessons: Lessons) -> ImportedModel:
        """This is where most refusals come, in a fraction of the time of a compilation."""
        return self._request_for(feeds, coverage, lessons).imported(self.model)

    def compile(self, feeds: Feeds, coverage: Coverage, lessons: Lessons, progress: Progress | None) -> Plan:
        if progress:
            progress("import", 0, 1)
        request = replace(self._request_for(feeds, coverage, lessons), progress=progress)
        imported, (_, sizes) = request.imported(self.model), measured(feeds, coverage.pinned)
        usual = {
            symbol.name: size
            for name, axes in imported.input_symbols().items()
            for symbol, size in zip(axes, sizes[name], strict=False)
            if symbol
        }
        plan = request.with_options(tune_for=usual).compile_imported(imported)
        return replace(plan, shaders=tuple(replace(shader, glsl="") for shader in plan.shaders))

    def load(self, card: Card, detached: Detached, fetch: Fetch) -> Loaded:
        loan = Loan(detached, fetch, device := open_device(self.device))
        session = load(loan.plan(), self.device)
        loan.offer()
        return Loaded(card, session, detached.plan.remedies, device)

    def _request_for(self, feeds: Feeds, coverage: Coverage, lessons: Lessons) -> Request:
        sequences = (each.name for each in self.model.description.inputs if each.kind == "sequence")
        constants: dict[str, Any] = {name: () for name in sequences if not {name, item_name(name, 0)} & feeds.keys()}
        for name, value in feeds.items():
            if value is None or name in coverage.pinned:
                constants[name] = None if value is None else on_host(value).copy()
        return self.request.with_bindings(
            shapes={name: axes for name, axes in coverage.extents.items() if name not in constants},
            dims=dict(lessons.bounds),
            constants=constants,
            varying={name: coverage.extents[name] for name, _ in coverage.ranged if name in constants},
            apart=frozenset(lessons.apart),
        )
