"""The compiler's entry points. Nothing outside the compiler imports any other of its modules.

`load_model` reads a model, once. An `ImportedModel` is that model at some sizes, ready to `compile`.
"""

from collections.abc import Collection, Mapping

from vkplan.compiler.codegen.selector import ALGORITHMS
from vkplan.compiler.codegen.spirv import glsl_compiler
from vkplan.compiler.frontend.analysis.static_values import need_behind
from vkplan.compiler.frontend.assumptions import assumptions_in, without_unchecked
from vkplan.compiler.frontend.bindings import Bindings
from vkplan.compiler.frontend.description import Declaration, Description, item_name
from vkplan.compiler.frontend.external_data import stored_tensors
from vkplan.compiler.frontend.importer import import_model
from vkplan.compiler.frontend.loading import ModelSource, load_model
from vkplan.compiler.frontend.members import members_of
from vkplan.compiler.frontend.model import FrozenModel, Model
from vkplan.compiler.frontend.outline import NodeOutline
from vkplan.compiler.frontend.state_names import pairs_of, totals_of
from vkplan.compiler.frontend.support import check_support
from vkplan.compiler.ir.dtypes import Array
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import Dim, lift
from vkplan.compiler.ir.indexing import symbols_among
from vkplan.compiler.ir.printer import format_graph
from vkplan.compiler.passes.options import Options
from vkplan.compiler.pipeline import compile_graph
from vkplan.compiler.plan.build import Dump
from vkplan.compiler.plan.linking import link
from vkplan.compiler.snapshots import NodeView, Observer, Snapshot
from vkplan.compiler.tiling.survey import survey
from vkplan.compiler.tuning.preference import Preference
from vkplan.compiler.tuning.records import Records
from vkplan.compiler.tuning.tuner import Tuner
from vkplan.runtime.format.records import Symbol
from vkplan.runtime.format.tilings import Tiling
from vkplan.runtime.plan import Plan
from vkplan.runtime.progress import Progress

__all__ = [
    "ALGORITHMS",
    "Bindings",
    "Declaration",
    "Description",
    "FrozenModel",
    "ImportedModel",
    "Model",
    "ModelSource",
    "NodeOutline",
    "NodeView",
    "Observer",
    "Options",
    "Preference",
    "Records",
    "Snapshot",
    "Tuner",
    "check_support",
    "glsl_compiler",
    "item_name",
    "link",
    "load_model",
    "members_of",
    "need_behind",
    "stored_tensors",
]


class ImportedModel:
    """A model as a graph of the IR. Compiling rewrites the graph, so it can be done once."""

    def __init__(self, model: Model, bindings: Bindings) -> None:
        self._model, self._bindings = model, bindings
        self.graph = import_model(model, bindings)

    def __str__(self) -> str:
        return format_graph(self.graph)

    def states(self) -> list[tuple[str, str, list[int | str], bool]]:
        """Each input that a session keeps, the output that follows it, its shape, and whether it is kept in place."""
        return [
            (
                each.past.name,
                each.present.name,
                [n if isinstance(n, int) else str(n) for n in each.past.shape],
                each.is_in_place,
            )
            for each in self.graph.states
        ]

    @property
    def totals(self) -> set[str]:
        """The dimensions that were derived from a cache's, and so have no range of their own."""
        named = totals_of(self._model.description, pairs_of(self._model.description, self._bindings))
        return named.keys() - {symbol.name for symbol in self.symbols()}

    def input_symbols(self) -> dict[str, list[Symbol | None]]:
        """The range of each axis of each input, where it has one."""
        return {value.name: list(map(_symbol_of, value.shape)) for value in self.graph.inputs}

    def symbols(self) -> list[Symbol]:
        """The ranges of the inputs, and then those of the sizes that the data decides."""
        of_inputs = [symbol for axes in self.input_symbols().values() for symbol in axes if symbol]
        return [*of_inputs, *(atom.symbol for node in self.graph for atom in node.symbols)]

    def tilings(self) -> tuple[Tiling, ...]:
        """How inputs beyond these sizes can be cut. Ask before `compile`."""
        return survey(self.graph, self._model, self._bindings)

    def evaluate(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """What the model means at fixed sizes, by NumPy. Ask before `compile`, so that no pass has a part in it."""
        arrays = Evaluator().run_graph(self.graph, [inputs[value.name] for value in self.graph.inputs])
        return {value.name: array for value, array in zip(self.graph.outputs, arrays, strict=True)}

    def compile(
        self,
        options: Options,
        *,
        tuner: Tuner | None = None,
        probes: Collection[str] = (),
        observe: Observer | None = None,
        dump: Dump | None = None,
        progress: Progress | None = None,
    ) -> Plan:
        """`probes` name tensors to copy out as extra outputs. `observe` and `dump` are shown each pass's result."""
        while True:
            assumptions = assumptions_in(self.graph)
            plan = compile_graph(
                self.graph, options, tuner=tuner, probes=probes, observe=observe, dump=dump, progress=progress
            )
            if (safer := without_unchecked(assumptions, self.graph, self._bindings)) is None:
                return plan
            self._bindings, self.graph = safer, import_model(self._model, safer)


def _symbol_of(size: Dim) -> Symbol | None:
    return next((atom.symbol for atom in symbols_among([lift(size)])), None)
