"""Choosing among a plan's variants."""

import logging
from collections.abc import Callable, Sequence

from vkplan.runtime.adapter import Adapter
from vkplan.runtime.device import Device, open_device
from vkplan.runtime.format.errors import DeviceError
from vkplan.runtime.plan import Plan
from vkplan.runtime.requirements import check_requirements, lacks_of


def load_first_fit(variants: Sequence[Plan], choice: int | str | None, load: Callable[[Plan, Device], None]) -> None:
    """Give `load` each variant that suits the chosen device, until it takes one without a DeviceError."""
    if len(variants) == 1:
        check_requirements(variants[0], (device := open_device(choice)).adapter)
        return load(variants[0], device)
    refusals = []
    for variant in variants:
        device, name = open_device(choice), variant.target.name  # anew, since the last variant may have lost it
        if not (why := _misfit(variant, device.adapter)):
            try:
                return load(variant, device)
            except DeviceError as error:
                why = str(error)
            if variant is not variants[-1]:
                logging.getLogger("vkplan").warning("passing over the variant '%s': %s", name, why)
        refusals.append(f"\n  {name}: {why}")
    has_fallback = any(not variant.target.vendor_id and not variant.features for variant in variants)
    advice = "" if has_fallback else "\nCompile the model for this device too, or with --target portable last"
    raise DeviceError(f"no variant of the plan suits {device.target.name}:{''.join(refusals)}{advice}")


def _misfit(variant: Plan, adapter: Adapter) -> str:
    """Another vendor's variant might load, but its schedules are made for other hardware."""
    reasons, vendor, own = [], variant.target.vendor_id, adapter.target.vendor_id
    if vendor not in (0, own):
        reasons.append(f"it is for vendor {vendor:#x}, and the device's is {own:#x}")
    if lacks := lacks_of(variant, adapter):
        reasons.append(f"the device lacks {'; '.join(lacks)}")
    return "; ".join(reasons)
