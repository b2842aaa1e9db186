"""Finding the first node whose result is wrong."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import networkx as nx

from vkplan.runtime.format.errors import ModelError
from vkplan.verification.difference import HALF_MAX, is_float, peak_of
from vkplan.verification.experiment import Experiment
from vkplan.verification.reference import with_outputs


@dataclass(frozen=True)
class Divergence:
    node: str
    operator: str
    tensor: str  # the first wrong one that reaches memory
    error: float  # that tensor's
    group: tuple[str, ...]  # the nodes that compute it from tensors that are right
    narrowed: bool  # False: all that is known is that `node` ends the group


def first_divergence(experiment: Experiment, errors: Mapping[str, float]) -> Divergence | None:
    """From a probed run's errors. Only a tensor that a wrong output depends on counts."""
    wrong_outputs = experiment.diverging(errors, experiment.expected_outputs)
    # A sequence's tensors are outputs under names of their own.
    ends = {
        name if name in experiment.writers else name.rpartition("[")[0] for name in wrong_outputs
    } & experiment.writers.keys()
    relevant = ends.union(*(nx.ancestors(experiment.flow, name) for name in ends))
    wrong = ends.union(name for name in experiment.diverging(errors) if name in relevant)
    if not wrong:
        return None
    tensor = min(sorted(wrong), key=experiment.writers.__getitem__)
    group, _ = experiment.group_of(tensor, errors)
    culprit = _narrow(experiment, group, tensor)
    if culprit is None and experiment.request.options.precision == "fp16" and errors.get(tensor) == math.inf:
        culprit = _first_overflow(experiment, group, tensor)
    node = experiment.nodes[group[-1] if culprit is None else culprit]
    titles = tuple(experiment.nodes[at].title for at in group if experiment.nodes[at].operator != "Constant")
    error = errors.get(tensor, max(errors[name] for name in wrong_outputs))
    return Divergence(node.title, node.operator, tensor, error, titles, culprit is not None)


def _first_overflow(experiment: Experiment, group: list[int], tensor: str) -> int | None:
    """No cut shows an overflow at the store, since a cut's results are outputs, which keep their own type."""

    def overflows(name: str) -> bool:
        return (
            name in experiment.expected
            and is_float(experiment.expected[name])
            and peak_of(experiment.expected[name]) > HALF_MAX
        )

    return next(at for at in group if any(map(overflows, experiment.nodes[at].writes))) if overflows(tensor) else None


def _narrow(experiment: Experiment, group: list[int], tensor: str) -> int | None:
    """The node such that the model is right when cut short before it, and wrong when cut short after it.

    What a kernel keeps in registers cannot be seen, and cutting changes the kernel. So this claims nothing unless a
    cut reproduces the fault.
    """
    if len(group) == 1:
        return group[0]

    @cache
    def is_wrong_after(cut: int) -> bool:
        done, later = [at for at in group if at <= cut], {at for at in group if at > cut}
        written = [str(name) for at in done for name in experiment.flow.successors(at)]
        ends = [name for name in written if name == tensor or later.intersection(experiment.flow.successors(name))]
        plan = experiment.request.compile(with_outputs(experiment.model, ends))
        return bool(experiment.diverging(experiment.errors(plan)))

    try:
        place = bisect_left(group, True, key=is_wrong_after)
    except ModelError:  # the options may name what the cut has removed
        return None
    return group[place] if place < len(group) else None
