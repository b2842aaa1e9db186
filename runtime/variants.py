"""Choosing among a plan's variants."""

import logging
from collections.abc import Callable

from vkplan.runtime import advice
from vkplan.runtime.adapter import Adapter
from vkplan.runtime.device import Device, open_device
from vkplan.runtime.format.errors import DeviceError
from vkplan.runtime.format.file import PlanFile
from vkplan.runtime.format.target import Target
from vkplan.runtime.plan import Plan, number_of_variant
from vkplan.runtime.requirements import check_requirements, lacks_of


def load_first_fit(
    plan: Plan | PlanFile[Plan], name: str | None, choice: int | str | None, load: Callable[[Plan, Device], None]
) -> None:
    """Give `load` the named variant, or each that suits the chosen device until it takes one without a DeviceError."""
    targets = plan.targets
    if name is not None or len(targets) == 1:
        variant = plan.variant_at(0 if name is None else number_of_variant(targets, name))
        check_requirements(variant, (device := open_device(choice)).adapter)
        return load(variant, device)
    failures: dict[int, str] = {}
    for number, target in enumerate(targets):
        device = open_device(choice)  # anew, since the last variant may have lost it
        if _is_foreign(target, device.adapter) or _misfit(variant := plan.variant_at(number), device.adapter):
            continue
        try:
            return load(variant, device)
        except DeviceError as error:
            failures[number] = str(error)
        if number + 1 < len(targets):
            logging.getLogger("vkplan").warning("passing over the variant '%s': %s", target.name, failures[number])
    variants = list(map(plan.variant_at, range(len(targets))))
    refusals = (
        f"\n  {each.target.name}: {failures.get(number) or _misfit(each, device.adapter)}"
        for number, each in enumerate(variants)
    )
    has_fallback = any(not variant.target.vendor_id and not variant.features for variant in variants)
    portable = advice.spelt(command="--target portable last", python="'portable' as its last target")
    way = "" if has_fallback else f"\nCompile the model for this device too, or with {portable}"
    raise DeviceError(f"no variant of the plan suits {device.target.name}:{''.join(refusals)}{way}")


def _is_foreign(target: Target, adapter: Adapter) -> bool:
    """Another vendor's variant might load, but its schedules are made for other hardware. It is not even unpacked."""
    return target.vendor_id not in (0, adapter.target.vendor_id)


def _misfit(variant: Plan, adapter: Adapter) -> str:
    reasons = []
    if _is_foreign(variant.target, adapter):
        reasons.append(
            f"it is for vendor {variant.target.vendor_id:#x}, and the device's is {adapter.target.vendor_id:#x}"
        )
    if lacks := lacks_of(variant, adapter):
        reasons.append(f"the device lacks {'; '.join(lacks)}")
    return "; ".join(reasons)
