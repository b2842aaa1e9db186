"""What a user asks of a compilation: checked once, and then carried out as often as needed."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vkplan import checks, targets
from vkplan.api import ModelSource, Progress
from vkplan.compiler.codegen.selector import ALGORITHMS
from vkplan.compiler.frontend.importer import import_model
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.options import Bindings, Options
from vkplan.compiler.pipeline import compile_graph
from vkplan.compiler.records import Records
from vkplan.compiler.tuning import Tuner
from vkplan.dumps import Dumper
from vkplan.runtime.errors import Error
from vkplan.runtime.plan import Plan

Observer = Callable[[str, Graph], None]


@dataclass(frozen=True)
class Request:
    bindings: Bindings
    options: Options
    tune: bool
    tune_seconds: float | None
    records: Path | None
    export_records: Path | None
    dump_ir: Path | None
    progress: Progress | None

    @staticmethod
    def checked(
        *,
        shapes: Any = None,
        dims: Any = None,
        constants: Any = None,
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
        """The options are those of `vkplan.compile`."""
        if unknown:
            raise Error(f"compile has no option {checks.listing(unknown)}")
        if tune_seconds is not None and not tune:
            raise Error("a time for tuning was given without tuning; add --tune (tune=True)")
        if progress is not None and not callable(progress):
            raise Error(f"progress must be a function of a stage, the steps done and all steps, not {progress!r:.60}")
        algorithms = checks.names(algorithm, "algorithm")
        checks.among(algorithms, sorted(ALGORITHMS), "algorithm")
        bindings = Bindings(
            shapes=checks.by_name(shapes, "shapes", checks.shape),
            dims=checks.by_name(dims, "dims", checks.extent),
            constants=checks.by_name(constants, "constants", lambda value, _: value),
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
        return Request(
            bindings,
            options,
            checks.choice(tune, "tune", (False, True)),
            None if tune_seconds is None else checks.positive(tune_seconds, "tune_seconds"),
            checks.path(records, "records"),
            checks.path(export_records, "export_records"),
            checks.path(dump_ir, "dump_ir"),
            progress,
        )

    def compile(self, model: ModelSource, *, observe: Observer | None = None, probes: Collection[str] = ()) -> Plan:
        observers = [each for each in (observe, self.dump_ir and Dumper(self.dump_ir)) if each]

        def notify(stage: str, graph: Graph) -> None:
            for observer in observers:
                observer(stage, graph)

        records = self._records()
        tuner = None if records is None else Tuner(records, self.tune, self.tune_seconds, self.progress)
        if self.progress:
            self.progress("import", 0, 1)
        graph = import_model(model, self.bindings)
        plan = compile_graph(graph, self.options, observe=notify, progress=self.progress, tuner=tuner, probes=probes)
        if records is not None and self.export_records:
            records.write(self.export_records)
        return plan

    def _records(self) -> Records | None:
        """The user's cache counts only when asked for, so that otherwise the same options give the same plan."""
        given = None if self.records is None else Records.read(self.records)
        if not (self.tune or self.export_records):
            return given
        records = Records.cached()
        if given is not None:
            records.update(given)
        return records
