"""Choosing the device to compile for, and device descriptions as JSON."""

import json
import logging
import os
from dataclasses import asdict, fields
from functools import cache
from pathlib import Path
from typing import Any

from vkplan.runtime.device import describe_device, devices, open_device
from vkplan.runtime.format.errors import DeviceError, Error
from vkplan.runtime.format.families import PRESETS, with_family_facts
from vkplan.runtime.format.target import PORTABLE, Target

_MAX_DESCRIPTION_BYTES = 1 << 20
_COUNTS = ("cores", "registers", "core_registers", "factor_copies", "matrix_copies", "half_copies")
_HOW_TO_SAVE = "save one with: vkplan devices --json > device.json"
PRESET_NAMES = ", ".join(PRESETS)


def describe(targets: list[Target]) -> list[dict[str, Any]]:
    return [asdict(target) for target in targets]


def listed(target: object) -> list[object]:
    """One target or several."""
    if not (several := list(target) if isinstance(target, list | tuple) else [target]):
        raise Error("target is an empty list; name at least one")
    return several


def resolve(target: object) -> Target:
    if isinstance(target, Target):
        return _checked(asdict(target), "the target")
    if not isinstance(target, str | os.PathLike):
        raise Error(f"target must be 'auto', a preset's name, a path or a Target, not {type(target).__name__}")
    if target == "auto":
        if (device := _default_device()).kind == "software":
            _warn_of_software(device.name)
        return device
    # A description may have been saved under a name that has since become a preset's.
    if isinstance(target, str) and target in PRESETS and (target == PORTABLE.name or not Path(target).is_file()):
        return PRESETS[target]
    return _read(Path(target))


def of_device(device: int | str | None) -> Target:
    """The target for a plan that will only be loaded here, with this choice of device."""
    return _default_device() if device is None else open_device(device).target


def _default_device() -> Target:
    try:
        best = devices()[0]
    except DeviceError:
        logging.getLogger("vkplan").warning("there is no Vulkan device here, so compiling for the portable target")
        return PORTABLE
    return describe_device() if os.environ.get("VKPLAN_DEVICE") else best


@cache
def _warn_of_software(name: str) -> None:
    """Once in a process, since a session may compile many times."""
    logging.getLogger("vkplan").warning(
        "compiling for %s, a software driver: the plan will be slow on a GPU, or not load there. "
        "To compile for a GPU, name one of these targets: %s",
        name,
        PRESET_NAMES,
    )


def _read(path: Path) -> Target:
    """Of several devices, take the first, which is the best."""
    try:
        with path.open("rb") as file:
            text = file.read(_MAX_DESCRIPTION_BYTES)
    except (OSError, ValueError) as error:
        raise Error(
            f"target '{path}' is not 'auto', a preset ({PRESET_NAMES}) or a readable description; {_HOW_TO_SAVE}"
        ) from error
    try:
        saved = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Error(f"target '{path}' is not JSON; {_HOW_TO_SAVE}") from error
    description = saved[0] if isinstance(saved, list) and saved else saved
    if not isinstance(description, dict) or not {"name", "features"} <= description.keys():
        raise Error(f"target '{path}' does not describe a device; {_HOW_TO_SAVE}")
    return _checked(description, f"target '{path}'")


def _checked(description: dict[str, Any], what: str) -> Target:
    """A missing limit is the guaranteed one. An unknown key may come from a later release, and is passed over."""
    values = {field.name: _frozen(description.get(field.name, field.default)) for field in fields(Target)}
    for name, value in values.items():
        if not _is_valid(name, value):
            raise Error(f"{what} has an impossible '{name}': {value!r:.60}")
    return with_family_facts(Target(**values))


def _frozen(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value
    return tuple(tuple(item) if isinstance(item, list) else item for item in value)


def _is_valid(name: str, value: Any) -> bool:
    guaranteed = getattr(PORTABLE, name)
    if type(value) is not type(guaranteed):
        return False
    if name == "features":
        return all(isinstance(feature, str) for feature in value)
    if name in ("fragments", "byte_fragments"):
        return all(isinstance(shape, tuple) and len(shape) == 3 and all(map(_is_width, shape)) for shape in value)
    if name == "subgroup_size":
        return value == 0 or _is_width(value)
    least = 1 if name in _COUNTS or name.startswith("max_") else 0
    return isinstance(value, str) or least <= value < 1 << 63


def _is_width(value: object) -> bool:
    return type(value) is int and 0 < value <= 256 and value.bit_count() == 1
