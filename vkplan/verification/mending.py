"""Finding the nodes that must stay in fp32 for an fp16 plan to be right."""

from collections.abc import Iterator, Mapping
from functools import cache

import numpy as np

from vkplan.compiler.frontend.ordering import nested_nodes, title_of
from vkplan.compiler.ir.dtypes import HALF_MAX
from vkplan.request import Request
from vkplan.runtime.plan import Plan
from vkplan.verification.difference import is_float, peak_of
from vkplan.verification.trial import Trial

_HALF_TINY = float(np.finfo(np.float16).smallest_normal)
_MOST_TRIMS = 16  # each costs a compilation

Nodes = frozenset[int]


def nodes_to_keep(trial: Trial, plan: Plan) -> dict[str, str]:
    """Nodes, each with its reason, that were seen to mend the plan when kept in fp32. Empty if none do."""

    def request_keeping(nodes: Nodes) -> Request:
        titles = {title_of(node) for node in nested_nodes(trial.nodes[at] for at in nodes)}
        return trial.request.with_options(keep_fp32=trial.request.options.keep_fp32 | titles)

    @cache
    def mends(nodes: Nodes) -> bool:
        return bool(nodes) and not trial.diverging(trial.errors(request_keeping(nodes).compile(trial.model)))

    reasons = _out_of_range(trial)
    kept, groups = frozenset(reasons), 1
    while not mends(kept):
        if len(kept) == len(trial.nodes):
            return {}
        request = request_keeping(kept)
        errors = trial.probed(request, request.compile(trial.model) if kept else plan)
        fresh = [group for group in _lossy_groups(trial, errors) if not group <= kept]
        kept = kept.union(*fresh[:groups]) if fresh else frozenset(range(len(trial.nodes)))
        groups *= 2

    # Try to do without large parts first, and without the later nodes first: the cause comes before its effects.
    trims, size = 0, len(kept)
    while size > 1 and trims < _MOST_TRIMS:
        size = -(-size // 2)
        ordered = sorted(kept, reverse=True)
        for start in range(0, len(ordered), size)[: _MOST_TRIMS - trims]:
            trims += 1
            if mends(fewer := kept.difference(ordered[start : start + size])):
                kept = fewer
    return {
        title_of(node): reasons.get(at, "loses precision")
        for at in sorted(kept)
        for node in nested_nodes([trial.nodes[at]])
    }


def _out_of_range(trial: Trial) -> dict[int, str]:
    """The nodes that write or read numbers which fp16 cannot hold."""
    reasons = {}
    for name, array in trial.expected.items():
        if name in trial.writers and is_float(array) and (peak := peak_of(array)) and not _HALF_TINY < peak < HALF_MAX:
            fault = "overflows" if peak > 1 else "underflows"
            reasons[trial.writers[name]] = f"{fault}: its largest result is {peak:.3g}"
            for reader in trial.flow.successors(name):
                reasons.setdefault(int(reader), f"reads a tensor that {fault}")
    return reasons


def _lossy_groups(trial: Trial, errors: Mapping[str, float]) -> Iterator[Nodes]:
    """Fused groups, by how much error they add. Each comes with those that feed it, whose rounding it may magnify."""
    ranked = []
    for name in errors.keys() & trial.writers.keys():
        group, sources = trial.group_of(name, errors)
        inherited = max((errors[source] for source in sources), default=0.0)
        if errors[name] > inherited:
            ranked.append((inherited - errors[name], group, sources))
    for _, group, sources in sorted(ranked):
        yield frozenset(group).union(*(trial.group_of(source, errors)[0] for source in sources))
