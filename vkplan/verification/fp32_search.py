"""Finding the nodes that must stay in fp32 for an fp16 plan to be right."""

from collections.abc import Iterator, Mapping
from functools import cache

from vkplan.request.compilation import Request
from vkplan.runtime.plan import Plan
from vkplan.runtime.rounding import ceil_div
from vkplan.verification.difference import HALF_MAX, HALF_TINY, is_float, peak_of
from vkplan.verification.experiment import Experiment

_MOST_TRIMS = 16  # each costs a compilation

Nodes = frozenset[int]


def nodes_to_keep(experiment: Experiment, plan: Plan) -> dict[str, str]:
    """Nodes, each with its reason, that were seen to make the plan right when kept in fp32. Empty if none do."""

    def request_keeping(nodes: Nodes) -> Request:
        titles = {title for at in nodes for title in experiment.nodes[at].titles}
        return experiment.request.with_options(keep_fp32=experiment.request.options.keep_fp32 | titles)

    @cache
    def is_enough(nodes: Nodes) -> bool:
        return bool(nodes) and not experiment.diverging(
            experiment.errors(request_keeping(nodes).compile(experiment.model))
        )

    reasons = _out_of_range(experiment)
    kept, groups = frozenset(reasons), 1
    while not is_enough(kept):
        if len(kept) == len(experiment.nodes):
            return {}
        request = request_keeping(kept)
        errors = experiment.probed(request, request.compile(experiment.model) if kept else plan)
        fresh = [group for group in _lossy_groups(experiment, errors) if not group <= kept]
        kept = kept.union(*fresh[:groups]) if fresh else frozenset(range(len(experiment.nodes)))
        groups *= 2

    # Try to do without large parts first, and without the later nodes first: the cause comes before its effects.
    trims, size = 0, len(kept)
    while size > 1 and trims < _MOST_TRIMS:
        size = ceil_div(size, 2)
        ordered = sorted(kept, reverse=True)
        for start in range(0, len(ordered), size)[: _MOST_TRIMS - trims]:
            trims += 1
            if is_enough(fewer := kept.difference(ordered[start : start + size])):
                kept = fewer
    return {title: reasons.get(at, "loses precision") for at in sorted(kept) for title in experiment.nodes[at].titles}


def _out_of_range(experiment: Experiment) -> dict[int, str]:
    """The nodes that write or read numbers which fp16 cannot hold."""
    reasons = {}
    for name, array in experiment.expected.items():
        if (
            name in experiment.writers
            and is_float(array)
            and (peak := peak_of(array))
            and not HALF_TINY < peak < HALF_MAX
        ):
            fault = "overflows" if peak > 1 else "underflows"
            reasons[experiment.writers[name]] = f"{fault}: its largest result is {peak:.3g}"
            for reader in experiment.flow.successors(name):
                reasons.setdefault(int(reader), f"reads a tensor that {fault}")
    return reasons


def _lossy_groups(experiment: Experiment, errors: Mapping[str, float]) -> Iterator[Nodes]:
    """Fused groups, by how much error they add. Each comes with those that feed it, whose rounding it may magnify."""
    ranked = []
    for name in errors.keys() & experiment.writers.keys():
        group, sources = experiment.group_of(name, errors)
        inherited = max((errors[source] for source in sources), default=0.0)
        if errors[name] > inherited:
            ranked.append((inherited - errors[name], group, sources))
    for _, group, sources in sorted(ranked):
        yield frozenset(group).union(*(experiment.group_of(source, errors)[0] for source in sources))
