"""What a user asks of a compilation: checked once, and then carried out as often as needed."""

from __future__ import annotations

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vkplan.compiler.api import (
    ALGORITHMS,
    Bindings,
    ImportedModel,
    Model,
    ModelSource,
    Observer,
    Options,
    Records,
    Tuner,
    load_model,
)
from vkplan.request import checks, targets
from vkplan.request.dumps import Dumper
from vkplan.request.types import Progress
from vkplan.runtime import advice
from vkplan.runtime.format.errors import Error
from vkplan.runtime.plan import Plan


@dataclass(frozen=True)
class Request:
    bindings: Bindings
    options: Options
    tune: bool = False
    tune_seconds: float | None = None
    records: Records | None = None
    export_records: Path | None = None
    dump_ir: Path | None = None
    progress: Progress | None = None

    @staticmethod
    def checked(
        *,
        shapes: Any = None,
        dims: Any = None,
        constants: Any = None,
        state: Any = None,
        precision: Any = "fp32",
        keep_fp32: Any = (),
        target: Any = "auto",
        storage: Any = "auto",
        elempack: Any = "auto",
        algorithm: Any = (),
        tune: Any = False,
        tune_for: Any = None,
        tune_seconds: Any = None,
        records: Any = None,
        export_records: Any = None,
        dump_ir: Any = None,
        seed: Any = 0,
        progress: Any = None,
        **unknown: Any,
    ) -> Request:
        """The options are those of `vkplan.compile` that make one variant."""
        if unknown:
            raise Error(f"compile has no option {checks.listing(unknown)}")
        if tune_seconds is not None and not tune:
            raise Error(f"a time for tuning was given without tuning; add {advice.option('tune', True)}")
        if progress is not None and not callable(progress):
            raise Error(f"progress must be a function of a stage, the steps done and all steps, not {progress!r:.60}")
        algorithms = checks.names(algorithm, "algorithm")
        checks.among(algorithms, sorted(ALGORITHMS), "algorithm")
        bindings = Bindings(
            shapes=checks.by_name(shapes, "shapes", checks.shape),
            dims=checks.by_name(dims, "dims", checks.extent),
            constants=checks.by_name(constants, "constants", lambda value, _: value),
            state=checks.state(state),
            seed=checks.integer(seed, "seed", high=(1 << 32) - 1),
        )
        options = Options(
            precision=checks.choice(precision, "precision", ("fp32", "fp16")),
            storage=checks.choice(storage, "storage", ("auto", "buffer", "image")),
            elempack=checks.choice(elempack, "elempack", ("auto", 1, 4, 8)),
            algorithms=algorithms,
            keep_fp32=checks.names(keep_fp32, "keep_fp32"),
            tune_for=checks.by_name(tune_for, "tune_for", checks.integer),
            target=targets.resolve(target),
        )
        tune = checks.choice(tune, "tune", (False, True))
        seconds = None if tune_seconds is None else checks.positive(tune_seconds, "tune_seconds")
        if export := checks.path(export_records, "export_records"):
            checks.destination(export)
        known = _records(checks.path(records, "records"), cached=tune or export is not None)
        return Request(bindings, options, tune, seconds, known, export, checks.path(dump_ir, "dump_ir"), progress)

    def with_bindings(self, **changes: Any) -> Request:
        return replace(self, bindings=replace(self.bindings, **changes))

    def with_options(self, **changes: Any) -> Request:
        return replace(self, options=replace(self.options, **changes))

    def compile(self, source: ModelSource, *, observe: Observer | None = None, probes: Collection[str] = ()) -> Plan:
        if self.progress:
            self.progress("import", 0, 1)
        model = load_model(source)
        imported = self.imported(model)
        if self.options.keep_fp32:
            check_nodes(self.options.keep_fp32, model)
        if self.options.tune_for:
            usual = self.options.tune_for
            checks.within({name: usual[name] for name in usual.keys() - imported.totals}, imported.symbols())
        tilings = () if probes else imported.tilings()
        return replace(self.compile_imported(imported, observe=observe, probes=probes), tilings=tilings)

    def imported(self, model: Model) -> ImportedModel:
        return ImportedModel(model, self.bindings)

    def compile_imported(
        self, imported: ImportedModel, *, observe: Observer | None = None, probes: Collection[str] = ()
    ) -> Plan:
        if pairs := [f"{past} from {present}" for past, present, *_ in imported.states()]:
            logging.getLogger("vkplan").info("the session keeps %s", ", ".join(pairs))
        dump = Dumper(self.dump_ir).write if self.dump_ir else None
        tuner = None if self.records is None else Tuner(self.records, self.tune, self.tune_seconds, self.progress)
        plan = imported.compile(
            self.options, observe=observe, dump=dump, progress=self.progress, tuner=tuner, probes=probes
        )
        if self.records is not None and self.export_records:
            self.records.write(self.export_records)
        return plan


def _records(path: Path | None, cached: bool) -> Records | None:
    """The user's cache counts only when asked for, so that otherwise the same options give the same plan."""
    given = None if path is None else Records.read(path)
    if not cached:
        return given
    records = Records.cached()
    if given is not None:
        records.update(given)
    return records


def check_nodes(names: Collection[str], model: Model) -> None:
    """A node within a function is known by the calls that lead to it, and then its own name."""
    inner = tuple(f"/{title}" for title in model.outline.titles_in_functions())
    nodes = dict.fromkeys(model.outline.titles())
    checks.among([name for name in names if not name.endswith(inner)], nodes, "node to keep in fp32 named")
