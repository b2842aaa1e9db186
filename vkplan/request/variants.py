"""Compiling for several targets: a request for each, and what the other options mean among them."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, zip_longest
from typing import Any

from vkplan.compiler.api import Model, Observer
from vkplan.request import targets
from vkplan.request.compilation import Request
from vkplan.runtime import advice
from vkplan.runtime.device import devices
from vkplan.runtime.format.errors import DeviceError, Error, ModelError
from vkplan.runtime.format.target import Target
from vkplan.runtime.plan import Plan
from vkplan.runtime.requirements import covers

_log = logging.getLogger("vkplan")


def requests_for(target: Any = "auto", **options: Any) -> list[Request]:
    """The options are those of `vkplan.compile`, but for `sample` and `strip`."""
    first, *others = targets.listed(target)
    request = Request.checked(target=first, **options)
    chosen = list(dict.fromkeys([request.options.target, *map(targets.resolve, others)]))
    if len(chosen) == 1:
        return [request]
    for earlier, later in combinations(chosen, 2):
        if earlier.name == later.name:
            raise Error(f"two different targets are named '{later.name}'; change the name in one's description")
        if _shadows(earlier, later):
            _log.warning(
                "a device that suits '%s' will take '%s', which comes before it; put the more specific target first",
                later.name,
                earlier.name,
            )
    tuned = _tunable(chosen) if request.tune else []
    return [_for_variant(request, number, each, tuned) for number, each in enumerate(chosen)]


def compile_each(requests: Sequence[Request], model: Model, observers: Sequence[Observer] = ()) -> Iterator[Plan]:
    for request, observe in zip_longest(requests, observers):
        try:
            yield request.compile(model, observe=observe)
        except ModelError as error:
            if len(requests) == 1:
                raise
            raise ModelError(f"for the target '{request.options.target.name}': {error}") from error


def _shadows(earlier: Target, later: Target) -> bool:
    has_subgroups = earlier.subgroup_size in (0, later.subgroup_size)
    return earlier.vendor_id in (0, later.vendor_id) and has_subgroups and covers(later, earlier)


def _tunable(chosen: Sequence[Target]) -> list[Target]:
    here = set()
    with suppress(DeviceError):
        here = {(device.name, device.driver) for device in devices()}
    tunable = [each for each in chosen if (each.name, each.driver) in here]
    others = ", ".join(each.name for each in chosen if each not in tunable)
    if not tunable:
        way = f"tune there and use {advice.option('export_records')}"
        raise DeviceError(advice.advised(f"cannot tune for {others}: none is a device here", way))
    if others:
        _log.warning("not tuning for %s: only a device that is here can be timed", others)
    return tunable


def _for_variant(request: Request, number: int, target: Target, tuned: Sequence[Target]) -> Request:
    progress, seconds, folder = request.progress, request.tune_seconds, re.sub(r"[^\w-]+", "_", target.name)[:80]
    return replace(
        request.with_options(target=target),
        tune=target in tuned,
        tune_seconds=seconds and seconds / len(tuned),
        dump_ir=request.dump_ir and request.dump_ir / f"{number}-{folder}",
        progress=progress and (lambda stage, done, total: progress(f"{target.name}: {stage}", done, total)),
    )
