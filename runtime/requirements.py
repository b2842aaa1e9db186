"""Refusing a plan that needs more than a device has."""

from collections.abc import Iterator
from dataclasses import fields

from vkplan.runtime import advice
from vkplan.runtime.adapter import Adapter
from vkplan.runtime.format import needs
from vkplan.runtime.format.errors import DeviceError
from vkplan.runtime.format.families import PRESETS
from vkplan.runtime.format.target import COOPERATIVE_MATRIX, INT8, Target
from vkplan.runtime.plan import Plan

_NEWEST_SPIRV = {(1, 1): (1, 3), (1, 2): (1, 5), (1, 3): (1, 6)}  # by Vulkan version


def check_requirements(plan: Plan, adapter: Adapter) -> None:
    if lacks := lacks_of(plan, adapter):
        raise DeviceError(
            f"the plan needs what {adapter.target.name} lacks: {'; '.join(lacks)}. "
            f"Compile the model for this device, or with {advice.option('target', 'portable')}"
        )


def lacks_of(plan: Plan, adapter: Adapter) -> list[str]:
    return list(dict.fromkeys([*_missing_abilities(plan, adapter), *_exceeded_limits(plan, adapter)]))


def failed_probes(features: list[str], device: Target) -> DeviceError:
    problem = f"the plan relies on {' and '.join(features)}, and a trial shows that {device.name} lacks it"
    way = (
        "save the device's description with `vkplan devices --json > device.json`, take that out of its features, "
        f"and compile the model with {advice.option('target', 'device.json')}"
    )
    return DeviceError(advice.advised(f"{problem} under this driver", way, in_session="try another driver"))


def loadable_presets(adapter: Adapter) -> list[str]:
    """The presets of which the device can load any plan, its own family's first."""
    fitting = [preset for preset in PRESETS.values() if _offers_all_of(preset, adapter)]
    fitting.sort(key=lambda preset: (preset.vendor_id != adapter.target.vendor_id, not preset.fragments))
    return [preset.name for preset in fitting]


def covers(device: Target, other: Target) -> bool:
    """Whether a device has all of another's features, matrices and limits."""
    limits = [field.name for field in fields(Target) if field.name.startswith("max_")]
    return (
        {*other.features, *other.fragments} <= {*device.features, *device.fragments}
        and set(other.byte_fragments) <= set(device.byte_fragments)
        and all(getattr(other, limit) <= getattr(device, limit) for limit in limits)
    )


def _offers_all_of(preset: Target, adapter: Adapter) -> bool:
    has_subgroups = preset.subgroup_size in adapter.subgroup_sizes and not (
        0 < adapter.max_pinned_subgroups * preset.subgroup_size < preset.max_invocations
    )
    return (has_subgroups or not preset.subgroup_size) and covers(adapter.target, preset)


def _missing_abilities(plan: Plan, adapter: Adapter) -> Iterator[str]:
    target = adapter.target
    yield from (feature for feature in plan.features if feature not in target.features)
    if (version := needs.spirv_version(plan)) > _NEWEST_SPIRV[adapter.version]:
        yield "SPIR-V {}.{}".format(*version)
    for shader in plan.shaders:
        if size := shader.subgroup_size:
            if size not in adapter.subgroup_sizes:
                yield f"subgroups of {size}"
            elif 0 < adapter.max_pinned_subgroups * size < shader.invocations:
                yield f"{shader.invocations // size} subgroups in a workgroup"
    # Shaders are searched only if the answer could matter.
    if COOPERATIVE_MATRIX in target.features and not set(plan.target.fragments) <= set(target.fragments):
        offered = {matrix for fragment in target.fragments for matrix in needs.operands(fragment)}
        unknown = [shape for shape in needs.fragments(plan) if not needs.operands(shape) <= offered]
        yield from ("{}×{}×{} cooperative matrices".format(*shape) for shape in unknown)
    if INT8 in target.features:
        unknown = [shape for shape in needs.byte_fragments(plan) if shape not in target.byte_fragments]
        yield from ("{}×{}×{} cooperative matrices of int8".format(*shape) for shape in unknown)


def _exceeded_limits(plan: Plan, adapter: Adapter) -> Iterator[str]:
    for name, need in needs.limits(plan).items():
        if need > (limit := getattr(adapter.target, name)):
            yield f"{name} of {need}, where it has {limit}"
