"""The families of GPU: a preset for each, and what its drivers do not say. No other file knows a vendor."""

from dataclasses import replace
from typing import NamedTuple

from vkplan.runtime.format.target import (
    BF16_MATRICES,
    CONVERTS_TINY_HALVES,
    COOPERATIVE_MATRIX,
    DOT_PRODUCTS,
    FLOAT16,
    FLOAT64,
    IEEE_BUILT_INS,
    INT8,
    INT64,
    INT64_ATOMICS,
    KEEPS_SPECIAL_DOUBLES,
    KEEPS_SPECIAL_HALVES,
    KEEPS_SPECIAL_SINGLES,
    KEEPS_TINY_HALVES,
    PORTABLE,
    ROUNDS_HALVES_EVENLY,
    ROWS_IN_QUADS,
    STORAGE_8BIT,
    STORAGE_16BIT,
    SUBGROUP_SHUFFLE,
    UNSHARED_FRAGMENTS,
    WORKGROUP_FENCES,
    Target,
)

_AMD, _APPLE, _ARM, _INTEL, _MESA, _NVIDIA, _QUALCOMM = 0x1002, 0x106B, 0x13B5, 0x8086, 0x10005, 0x10DE, 0x5143
ONNXRUNTIME_VENDORS = {  # as its OrtDeviceVendorId lists them
    "AMD": _AMD,
    "NVIDIA": _NVIDIA,
    "ARM": _ARM,
    "MICROSOFT": 0x1414,
    "HUAWEI": 0x19E5,
    "QUALCOMM": _QUALCOMM,
    "INTEL": _INTEL,
}
# Before version 3.2, Metal's language has no fence between workgroups, and a translator drops ours.
_DRIVERS_OVER_METAL = ("MoltenVK", "KosmicKrisp")
_METAL_BUFFERS = 29  # of its 31, two hold the plan's parameters and the push constant
# Their built-in functions keep special values. SwiftShader, which makes Vulkan's promise, loses NaN in exp.
_IEEE_VENDORS = (_AMD, _INTEL, _MESA, _NVIDIA)
# What a driver cannot be asked. A device takes these from its family's preset.
_FACTS = (
    "registers",
    "core_registers",
    "factor_copies",
    "matrix_copies",
    "half_copies",
    "prefers_images",
    "shared_is_cache",
)

_SERVER_MATRIX_SPEED = 10  # measured on an H200

_KIB, _GIB = 1 << 10, 1 << 30
_NARROW = (FLOAT16, STORAGE_8BIT, STORAGE_16BIT, SUBGROUP_SHUFFLE)
_WIDE = (FLOAT64, KEEPS_SPECIAL_DOUBLES, INT64, INT64_ATOMICS)
_SPECIAL_VALUES = (KEEPS_SPECIAL_HALVES, KEEPS_SPECIAL_SINGLES)
_EXACT_HALVES = (ROUNDS_HALVES_EVENLY, CONVERTS_TINY_HALVES)
_FLOAT_CONTROLS = (*_SPECIAL_VALUES, *_EXACT_HALVES, KEEPS_TINY_HALVES)
_IEEE = (*_FLOAT_CONTROLS, IEEE_BUILT_INS)
_MATRICES = (COOPERATIVE_MATRIX, INT8, DOT_PRODUCTS)
_KNOWN_FRAGMENTS = (UNSHARED_FRAGMENTS, ROWS_IN_QUADS)


def _having(*features: str) -> tuple[str, ...]:
    return tuple(sorted(features))


_DESKTOP = Target(
    max_invocations=1024,
    max_shared_bytes=32 * _KIB,
    max_binding_bytes=_GIB,
    max_allocation_bytes=_GIB,
    max_storage_buffers=64,
    max_storage_images=16,
    max_sampled_images=128,
    max_image_extent=16384,
    core_registers=1 << 16,
)
_PHONE = Target(
    kind="integrated",
    max_invocations=256,
    max_storage_buffers=24,
    max_sampled_images=128,
    max_image_extent=8192,
    prefers_images=True,
)
_GEFORCE = replace(
    _DESKTOP,
    name="nvidia",
    kind="discrete",
    vendor_id=_NVIDIA,
    features=_having(*_NARROW, *_WIDE, *_IEEE, *_MATRICES, *_KNOWN_FRAGMENTS, WORKGROUP_FENCES),
    subgroup_size=32,
    fragments=((16, 16, 16),),
    byte_fragments=((16, 16, 32),),
    cores=128,
    registers=255,
    max_shared_bytes=48 * _KIB,
    max_binding_bytes=2 * _GIB,
    max_allocation_bytes=2 * _GIB,
)
_RADEON = replace(
    _DESKTOP,
    kind="discrete",
    vendor_id=_AMD,
    subgroup_size=32,
    cores=40,
    registers=256,
    max_binding_bytes=2 * _GIB,
    max_allocation_bytes=2 * _GIB,
)
_XE = replace(
    _DESKTOP,
    kind="integrated",
    vendor_id=_INTEL,
    subgroup_size=16,
    max_binding_bytes=_GIB - 4,  # on Windows
)

# A preset holds what every device of its family offers. Only `cores` is a guess: it steers choices and limits nothing.
_PRESETS = (
    _GEFORCE,
    replace(
        _GEFORCE,
        name="nvidia-server",
        features=_having(*_GEFORCE.features, BF16_MATRICES),
        matrix_speed=_SERVER_MATRIX_SPEED,
    ),
    replace(_RADEON, name="amd", features=_having(*_NARROW, *_WIDE, *_IEEE, DOT_PRODUCTS, WORKGROUP_FENCES)),
    replace(
        _RADEON,
        name="amd-rdna3",
        features=_having(*_NARROW, *_WIDE, *_IEEE, *_MATRICES, WORKGROUP_FENCES),
        fragments=((16, 16, 16),),
        byte_fragments=((16, 16, 16),),
        cores=60,
        factor_copies=2,
    ),
    replace(_XE, name="intel", features=_having(*_NARROW, *_IEEE, DOT_PRODUCTS, WORKGROUP_FENCES), max_invocations=512),
    replace(
        _XE,
        name="intel-xe2",
        features=_having(*_NARROW, *_IEEE, INT64, *_MATRICES, WORKGROUP_FENCES),
        fragments=((8, 16, 16),),
        byte_fragments=((8, 16, 32),),
        registers=128,
        core_registers=1 << 17,
        matrix_copies=2,
        half_copies=2,
    ),
    replace(
        _DESKTOP,
        name="apple",
        kind="integrated",
        vendor_id=_APPLE,
        features=_having(*_NARROW, *_SPECIAL_VALUES, *_EXACT_HALVES, INT64),  # MoltenVK states its rounding from 1.4
        subgroup_size=32,
        registers=128,
        core_registers=48 * _KIB,
        max_storage_buffers=_METAL_BUFFERS,
        max_storage_images=8,
    ),
    # No fp16 arithmetic: Turnip flushes its subnormals before 8xx, and Qualcomm's float controls are reported broken.
    replace(_PHONE, name="adreno", vendor_id=_QUALCOMM, features=_having(WORKGROUP_FENCES), cores=4),
    replace(
        _PHONE,
        name="mali",
        vendor_id=_ARM,
        features=_having(*_NARROW, *_FLOAT_CONTROLS, WORKGROUP_FENCES),  # in PanVK, and in Arm's driver by r32
        subgroup_size=16,
        cores=8,
        shared_is_cache=True,
    ),
    PORTABLE,
)
PRESETS = {preset.name: preset for preset in _PRESETS}


class Generation(NamedTuple):
    """What tells a vendor's generations apart."""

    narrowest_subgroup: int
    mixed_dot_products: bool  # accelerated, of signed by unsigned bytes
    resident_subgroups: int = 0  # that a core can hold


def has_sound_matrices(vendor_id: int, generation: Generation) -> bool:
    """Adreno, Intel before Xe2 and AMD before RDNA 3 advertise matrices that are slow or wrong."""
    verdicts = {_INTEL: generation.narrowest_subgroup >= 16, _AMD: generation.mixed_dot_products, _QUALCOMM: False}
    return verdicts.get(vendor_id, True)


def matrix_speed(vendor_id: int, generation: Generation) -> int:
    """Only NVIDIA's server chips hold 64 subgroups on a core. Other cards' matrices are two to four times as fast."""
    return _SERVER_MATRIX_SPEED if vendor_id == _NVIDIA and generation.resident_subgroups >= 64 else Target.matrix_speed


def keeps_its_subgroup_size(vendor_id: int) -> bool:
    """Unless a size is pinned, Intel picks one for each shader, whatever it reports."""
    return vendor_id != _INTEL


def usual_subgroup_size(vendor_id: int) -> int:
    """The size that the family's registers are counted for."""
    return next((preset.subgroup_size for preset in _PRESETS if preset.vendor_id == vendor_id), 0) or 32


def with_family_facts(device: Target) -> Target:
    """Complete what a driver said. A description that states any of the facts is taken at its word."""
    if device == PORTABLE or any(getattr(device, fact) != getattr(PORTABLE, fact) for fact in _FACTS):
        return device
    features = set(device.features)
    is_metal = device.vendor_id == _APPLE or device.driver.startswith(_DRIVERS_OVER_METAL)
    if is_metal:
        device = replace(device, max_storage_buffers=min(device.max_storage_buffers, _METAL_BUFFERS))
    else:
        features.add(WORKGROUP_FENCES)
    if is_metal or device.vendor_id == _MESA or KEEPS_TINY_HALVES in features:
        features.add(CONVERTS_TINY_HALVES)
    if not is_metal and device.vendor_id in _IEEE_VENDORS and KEEPS_SPECIAL_SINGLES in features:
        features.add(IEEE_BUILT_INS)
    if device.fragments and device.vendor_id in (_NVIDIA, _MESA):
        features.add(UNSHARED_FRAGMENTS)
    # The order of an invocation's elements is the driver's choice, and is known only of the vendor's own.
    if (16, 16, 16) in device.fragments and device.vendor_id == _NVIDIA and not device.driver.startswith("NVK"):
        features.add(ROWS_IN_QUADS)
    family = _family_of(device)
    return replace(device, features=_having(*features), **{fact: getattr(family, fact) for fact in _FACTS})


def _family_of(device: Target) -> Target:
    if kin := [preset for preset in _PRESETS if preset.vendor_id == device.vendor_id and preset is not PORTABLE]:
        return max(kin, key=lambda preset: bool(preset.fragments) == bool(device.fragments))
    # A CPU spills at little cost, and tensor cores come with registers to feed them.
    return PRESETS["nvidia"] if device.kind == "software" or device.fragments else PORTABLE
