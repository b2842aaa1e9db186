"""What the compiler knows about a device."""

import json
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from vkplan.runtime.errors import ModelError
from vkplan.runtime.records import decode, encode

# Optional abilities, under Vulkan's own names so that an error can be looked up in the specification.
FLOAT16 = "shaderFloat16"
FLOAT64 = "shaderFloat64"
INT64 = "shaderInt64"
STORAGE_16BIT = "storageBuffer16BitAccess"
STORAGE_8BIT = "storageBuffer8BitAccess"
COOPERATIVE_MATRIX = "cooperativeMatrix"  # implies vulkanMemoryModel
SUBGROUP_CLUSTERED = "subgroupClustered"  # basic, arithmetic and clustered operations in compute shaders

VENDOR_ARM = 0x13B5
VENDOR_QUALCOMM = 0x5143

_SAVE_ONE = "save one with `vkplan devices --json`"


@dataclass(frozen=True)
class Target:
    """A device description. The defaults are the limits that Vulkan 1.1 guarantees."""

    name: str = "portable"
    kind: str = "unknown"  # "discrete", "integrated", "virtual", "software" or "unknown"
    vendor_id: int = 0
    device_id: int = 0
    driver: str = ""
    features: tuple[str, ...] = ()
    subgroup_size: int = 0  # a size that is fixed or can be pinned; 0 if there is none
    fragments: tuple[tuple[int, int, int], ...] = ()  # M, N, K of subgroup matrices: fp16 factors, fp32 sums
    cores: int = 16  # multiprocessors or compute units; a guess where the driver does not say
    max_invocations: int = 128
    max_workgroups: int = 65535  # along any one axis
    max_shared_bytes: int = 16384
    max_binding_bytes: int = 1 << 27
    max_allocation_bytes: int = 1 << 30
    max_storage_buffers: int = 4
    max_storage_images: int = 4
    max_sampled_images: int = 16
    max_image_extent: int = 4096

    def to_json(self) -> dict[str, Any]:
        """The description as a value for `json.dump`."""
        return dict(encode(self))

    @staticmethod
    def from_json(value: object, what: str = "the target") -> "Target":
        """The inverse of `to_json`. A field that is left out takes its default."""
        try:
            target: Target = decode(Target, value)
            _check_numbers(target)
        except ValueError as error:
            raise ModelError(f"{what} is not a valid device description: {error}; {_SAVE_ONE}") from error
        return target


PORTABLE = Target()


def read_target(path: str | os.PathLike[str]) -> Target:
    """Read a saved description. Of a list of devices, take the first, which is the best."""
    what = f"'{os.fspath(path)}'"
    try:
        value = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise ModelError(f"cannot read the target {what}: {error.strerror}; {_SAVE_ONE}") from error
    except (ValueError, RecursionError) as error:
        raise ModelError(f"the target {what} is not JSON: {error}; {_SAVE_ONE}") from error
    return Target.from_json(value[0] if isinstance(value, list) and value else value, what)


def _check_numbers(target: Target) -> None:
    for name in (field.name for field in fields(target) if field.name.startswith("max_")):
        if not getattr(PORTABLE, name) <= getattr(target, name) < 1 << 63:
            raise ValueError(f"'{name}' is out of range: Vulkan guarantees {getattr(PORTABLE, name)}")
    if not 0 < target.cores < 1 << 20:
        raise ValueError("'cores' is out of range")
    if target.subgroup_size not in (0, 1, 2, 4, 8, 16, 32, 64, 128):
        raise ValueError("'subgroup_size' must be 0 or a power of two up to 128")
    if not all(0 < side <= 256 for fragment in target.fragments for side in fragment):
        raise ValueError("the sides of 'fragments' must be from 1 to 256")
    if COOPERATIVE_MATRIX in target.features and not (target.fragments and target.subgroup_size):
        raise ValueError(f"{COOPERATIVE_MATRIX} needs 'fragments' and a 'subgroup_size'")
