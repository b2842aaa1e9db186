"""The passes, in order."""

import os
from collections.abc import Callable, Collection

from vkplan.compiler.codegen.spirv import warming_up
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Map
from vkplan.compiler.ir.printer import Notes, format_graph
from vkplan.compiler.ir.values import Value
from vkplan.compiler.ir.verify import verify
from vkplan.compiler.passes.attach_epilogues import attach_epilogues
from vkplan.compiler.passes.choose_algorithms import choose_algorithms
from vkplan.compiler.passes.fold_batch_norm import fold_batch_norm
from vkplan.compiler.passes.fold_constants import fold_constants
from vkplan.compiler.passes.fold_padding import fold_padding
from vkplan.compiler.passes.hoist_scales import hoist_scales
from vkplan.compiler.passes.inline_prologues import inline_prologues
from vkplan.compiler.passes.inline_views import inline_views
from vkplan.compiler.passes.join_cases import join_cases
from vkplan.compiler.passes.join_pairs import join_pairs
from vkplan.compiler.passes.keep_bytes import keep_bytes
from vkplan.compiler.passes.merge_siblings import merge_siblings
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.order_by_depth import order_by_depth
from vkplan.compiler.passes.orient_contractions import orient_contractions
from vkplan.compiler.passes.refine_rows import refine_rows
from vkplan.compiler.passes.specialise_constants import specialise_constants
from vkplan.compiler.passes.split_layers import split_layers
from vkplan.compiler.passes.target.absorb_norms import absorb_norms
from vkplan.compiler.passes.target.bound_hidden_keys import bound_hidden_keys
from vkplan.compiler.passes.target.choose_layouts import choose_layouts, dense_layout
from vkplan.compiler.passes.target.choose_precision import choose_precision
from vkplan.compiler.passes.target.choose_schedules import choose_schedules
from vkplan.compiler.passes.target.fold_phases import fold_phases
from vkplan.compiler.passes.target.fold_taps import fold_taps
from vkplan.compiler.passes.target.fuse_attention import fuse_attention
from vkplan.compiler.passes.target.join_gates import join_gates
from vkplan.compiler.passes.target.multiply_bytes import multiply_bytes
from vkplan.compiler.passes.target.narrow_integers import narrow_integers
from vkplan.compiler.passes.target.pack_layers import pack_layers
from vkplan.compiler.passes.target.pack_weights import pack_weights
from vkplan.compiler.passes.target.split_reductions import split_reductions
from vkplan.compiler.passes.target.stage_prologues import stage_prologues
from vkplan.compiler.passes.target.track_peaks import track_peaks
from vkplan.compiler.plan.build import Dump, build_plan
from vkplan.compiler.plan.program import linearise
from vkplan.compiler.plan.unread import skip_unread
from vkplan.compiler.snapshots import Observer, Snapshots
from vkplan.compiler.tuning.tuner import Tuner
from vkplan.runtime.plan import Plan
from vkplan.runtime.progress import Progress

Pass = Callable[[Graph, Options], None]

PASSES: tuple[Pass, ...] = (
    join_cases,
    fold_constants,
    fold_batch_norm,
    fold_padding,
    choose_algorithms,
    specialise_constants,
    inline_views,
    hoist_scales,
    keep_bytes,
    order_by_depth,
    attach_epilogues,
    inline_prologues,
    orient_contractions,
    choose_precision,
    fuse_attention,
    bound_hidden_keys,
    multiply_bytes,
    split_layers,
    join_pairs,
    merge_siblings,
    join_gates,
    order_by_depth,
    stage_prologues,
    fold_phases,
    fold_taps,
    pack_layers,
    pack_weights,
    refine_rows,
    choose_layouts,
    track_peaks,
    split_reductions,
    narrow_integers,
    absorb_norms,
)
# The others take one region at a time, innermost first.
WHOLE_MODEL_PASSES = (choose_precision, choose_layouts, narrow_integers)


@warming_up()
def compile_graph(
    graph: Graph,
    options: Options,
    *,
    observe: Observer | None = None,
    dump: Dump | None = None,
    progress: Progress | None = None,
    tuner: Tuner | None = None,
    probes: Collection[str] = (),
) -> Plan:
    """Compile a graph, changing it as it goes. `probes` name tensors to copy out as extra outputs."""
    snapshots = Snapshots(graph)

    def passed(name: str, notes: Notes | None = None) -> None:
        if os.environ.get("VKPLAN_VERIFY_IR") == "1":
            verify(graph)
        if observe:
            observe.passed(snapshots.after(name, notes or {}))
        if dump:
            dump(name, format_graph(graph, notes))

    passed("import")
    for number, rewrite in enumerate(PASSES):
        if progress:
            progress("optimise", number, len(PASSES))
        for region in [graph] if rewrite in WHOLE_MODEL_PASSES else list(graph.nested()):
            rewrite(region, options)
        for region in graph.nested():
            region.prune()
        passed(rewrite.__name__)
    schedules = choose_schedules(graph, options, tuner.choose(graph, options) if tuner else {})
    passed("choose_schedules", {node: f"variants: {'; '.join(map(str, each))}" for node, each in schedules.items()})
    _add_probes(graph, probes)
    program = linearise(graph, schedules, options)
    skip_unread(program)
    if observe:
        observe.dispatched(snapshots.places_of([launch.source for launch in program.dispatched()]))
    return build_plan(program, options, dump, progress)


def _add_probes(graph: Graph, names: Collection[str]) -> None:
    wanted, copies = set(names) - {value.name for value in graph.outputs}, []
    for node in graph:
        for value in node.outputs:
            if value.name in wanted:
                wanted.remove(value.name)
                copies.append(copy := Value(value.name, value.shape, value.dtype))
                copy.layout = dense_layout(copy, "the host reads this probe")
                graph.append(Map.filling(copy, value.__getitem__))
    graph.outputs += copies
