"""Which dispatches use each of a plan's tensors, and how much is alive at each."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from vkplan.reports.control import Region, regions_around
from vkplan.runtime.format.records import Dispatch, TensorInfo
from vkplan.runtime.plan import Plan


class Use(NamedTuple):
    """Each number is a dispatch's."""

    tensor: TensorInfo
    readers: list[int]
    writers: list[int]
    life: range  # empty if no dispatch uses it


def uses_of(plan: Plan) -> list[Use]:
    dispatches, around, uses = plan.dispatches, regions_around(plan.steps), []
    is_recorded = any(tensor.writers for tensor in plan.tensors)
    for tensor in plan.tensors:
        life = range(len(dispatches))[tensor.lifetime[0] : tensor.lifetime[1] + 1]
        if is_recorded:
            readers, writers = ([at for at in users if at in life] for users in (tensor.readers, tensor.writers))
            life = life if readers or writers else range(0)
        else:
            readers, writers = (_binding(tensor, dispatches, life, written) for written in (False, True))
        uses.append(Use(tensor, readers, writers, _through_loops(life, around)))
    return uses


def alive_bytes(uses: Sequence[Use], dispatch_count: int) -> list[int]:
    """Of the activations, at each dispatch."""
    changes = [0] * (dispatch_count + 1)
    for use in uses:
        if use.tensor.role == "arena":
            changes[use.life.start] += use.tensor.nbytes
            changes[use.life.stop] -= use.tensor.nbytes
    return list(accumulate(changes[:-1]))


def _binding(tensor: TensorInfo, dispatches: Sequence[Dispatch], life: range, written: bool) -> list[int]:
    """Version 1 records no uses, but a tensor with a binding of its own is known by its place."""
    bound = tensor.span, written
    return [at for at in life if any((each.resource, each.written) == bound for each in dispatches[at].bindings)]


def _through_loops(life: range, around: Sequence[tuple[Region, ...]]) -> range:
    """What is used both within a loop and outside it lives through every iteration."""
    if not life:
        return life
    crossed = set(around[life[0]]) ^ set(around[life[-1]])
    spans = [life, *(region.dispatches for region in crossed if region.is_loop)]
    return range(min(span.start for span in spans), max(span.stop for span in spans))
