"""The passes, in order."""

import os
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Map
from vkplan.compiler.ir.printer import format_graph
from vkplan.compiler.ir.values import Value
from vkplan.compiler.ir.verify import verify
from vkplan.compiler.passes.attach_epilogues import attach_epilogues
from vkplan.compiler.passes.choose_algorithms import choose_algorithms
from vkplan.compiler.passes.fold_batch_norm import fold_batch_norm
from vkplan.compiler.passes.fold_constants import fold_constants
from vkplan.compiler.passes.fold_padding import fold_padding
from vkplan.compiler.passes.inline_prologues import inline_prologues
from vkplan.compiler.passes.inline_views import inline_views
from vkplan.compiler.passes.merge_siblings import merge_siblings
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.order_by_depth import order_by_depth
from vkplan.compiler.passes.orient_contractions import orient_contractions
from vkplan.compiler.passes.specialise_constants import specialise_constants
from vkplan.compiler.passes.target.choose_layouts import choose_layouts, dense_layout
from vkplan.compiler.passes.target.choose_precision import choose_precision
from vkplan.compiler.passes.target.choose_schedules import choose_schedules
from vkplan.compiler.passes.target.fuse_attention import fuse_attention
from vkplan.compiler.passes.target.pack_weights import pack_weights
from vkplan.compiler.passes.target.split_reductions import split_reductions
from vkplan.compiler.plan.assembly import assemble
from vkplan.compiler.plan.barriers import place_barriers
from vkplan.compiler.plan.memory import Memory
from vkplan.compiler.plan.program import linearise
from vkplan.runtime.plan import Plan

if TYPE_CHECKING:
    from vkplan.compiler.tuning.tuner import Tuner

Pass = Callable[[Graph, Options], None]

PASSES: tuple[Pass, ...] = (
    fold_constants,
    fold_batch_norm,
    fold_padding,
    choose_algorithms,
    specialise_constants,
    split_reductions,
    inline_views,
    order_by_depth,
    attach_epilogues,
    inline_prologues,
    orient_contractions,
    choose_precision,
    fuse_attention,
    merge_siblings,
    order_by_depth,
    pack_weights,
    choose_layouts,
)
WHOLE_MODEL_PASSES = (choose_precision, choose_layouts)  # the others take one region at a time, innermost first


def compile_graph(
    graph: Graph,
    options: Options,
    *,
    observe: Callable[[str, Graph], None] | None = None,
    dump: Callable[[str, str], None] | None = None,
    progress: Callable[[str, int, int], None] | None = None,
    tuner: "Tuner | None" = None,
    probes: Collection[str] = (),
) -> Plan:
    """Compile a graph, changing it as it goes. `probes` name tensors to copy out as extra outputs."""

    def passed(name: str) -> None:
        if os.environ.get("VKPLAN_VERIFY_IR") == "1":
            verify(graph)
        if observe:
            observe(name, graph)
        if dump:
            dump(name, format_graph(graph))

    passed("import")
    for number, rewrite in enumerate(PASSES):
        if progress:
            progress("optimise", number, len(PASSES))
        for region in [graph] if rewrite in WHOLE_MODEL_PASSES else list(graph.nested()):
            rewrite(region, options)
        for region in graph.nested():
            region.prune()
        passed(rewrite.__name__)
    choose_schedules(graph, options, tuner.choose(graph, options) if tuner else None)
    passed("choose_schedules")
    _add_probes(graph, probes)
    return emit(graph, options, dump, progress)


def emit(
    graph: Graph,
    options: Options,
    dump: Callable[[str, str], None] | None = None,
    progress: Callable[[str, int, int], None] | None = None,
) -> Plan:
    """The plan of a graph whose tensors have layouts."""
    program = linearise(graph, options)
    place_barriers(program)
    memory = Memory(program, options.target)
    if dump:
        dump("place_barriers", str(program))
        dump("plan_memory", str(memory))
    return assemble(
        program, memory, options, lambda done, total: progress("shaders", done, total) if progress else None
    )


def _add_probes(graph: Graph, names: Collection[str]) -> None:
    wanted, copies = set(names) - {value.name for value in graph.outputs}, []
    for node in graph:
        for value in node.outputs:
            if value.name in wanted:
                wanted.remove(value.name)
                copies.append(copy := Value(value.name, value.shape, value.dtype))
                copy.layout = dense_layout(copy, "a probe")
                graph.append(Map.filling(copy, value.__getitem__))
    graph.outputs += copies
