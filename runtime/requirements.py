"""Refusing a plan that needs more than a device has."""

from collections.abc import Iterator
from dataclasses import fields

from vkplan.runtime.adapter import Adapter
from vkplan.runtime.format.errors import DeviceError
from vkplan.runtime.format.families import PRESETS
from vkplan.runtime.format.formulas import evaluate, symbols_in
from vkplan.runtime.format.records import Shader, Span
from vkplan.runtime.format.target import COOPERATIVE_MATRIX, INT8, Target
from vkplan.runtime.plan import Plan

_NEWEST_SPIRV = {(1, 1): (1, 3), (1, 2): (1, 5), (1, 3): (1, 6)}  # by Vulkan version
_OP_CONSTANT, _OP_FUNCTION, _OP_TYPE_COOPERATIVE_MATRIX = 43, 54, 4456


def check_requirements(plan: Plan, adapter: Adapter) -> None:
    if lacks := lacks_of(plan, adapter):
        raise DeviceError(
            f"the plan needs what {adapter.target.name} lacks: {'; '.join(lacks)}. "
            "Compile the model for this device, or with --target portable"
        )


def lacks_of(plan: Plan, adapter: Adapter) -> list[str]:
    return list(dict.fromkeys([*_missing_abilities(plan, adapter), *_exceeded_limits(plan, adapter)]))


def failed_probes(features: list[str], device: Target) -> DeviceError:
    return DeviceError(
        f"the plan relies on {' and '.join(features)}, and a trial shows that {device.name} lacks it under this "
        "driver. Save the device's description with: vkplan devices --json > device.json; take that out of its "
        "features, and compile the model with --target device.json"
    )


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
    for shader in plan.shaders:
        version = (shader.spirv[6], shader.spirv[5])
        if version > _NEWEST_SPIRV[adapter.version]:
            yield "SPIR-V {}.{}".format(*version)
        if size := shader.subgroup_size:
            if size not in adapter.subgroup_sizes:
                yield f"subgroups of {size}"
            elif 0 < adapter.max_pinned_subgroups * size < shader.invocations:
                yield f"{shader.invocations // size} subgroups in a workgroup"
    foreign = [fragment for fragment in plan.target.fragments if fragment not in target.fragments]
    if foreign and COOPERATIVE_MATRIX in plan.features and COOPERATIVE_MATRIX in target.features:
        used = {matrix for shader in plan.shaders for matrix in _matrices(shader)}
        offered = {matrix for fragment in target.fragments for matrix in _operands(fragment)}
        for fragment in foreign:
            if None in used or (_operands(fragment) <= used and not _operands(fragment) <= offered):
                yield "{}×{}×{} cooperative matrices".format(*fragment)
    if INT8 in plan.features and INT8 in target.features:  # which only matrices of bytes ask for
        unknown = [shape for shape in plan.target.byte_fragments[:1] if shape not in target.byte_fragments]
        yield from ("{}×{}×{} cooperative matrices of int8".format(*shape) for shape in unknown)


def _operands(fragment: tuple[int, int, int]) -> set[tuple[int, ...]]:
    m, n, k = fragment
    return {(m, k, 0), (k, n, 1), (m, n, 2)}


def _matrices(shader: Shader) -> Iterator[tuple[int, ...] | None]:
    """Yield the rows, columns and use of each matrix type that a shader declares, or None if they are specialised."""
    words = memoryview(shader.spirv).cast("I")
    constants: dict[int, int] = {}
    at = 5
    while at < len(words) and words[at] & 0xFFFF != _OP_FUNCTION:
        length, opcode = divmod(words[at], 1 << 16)
        operands = words[at + 1 : at + length].tolist()
        if opcode == _OP_CONSTANT and len(operands) == 3:
            constants[operands[1]] = operands[2]
        elif opcode == _OP_TYPE_COOPERATIVE_MATRIX:
            yield tuple(constants[n] for n in operands[3:]) if constants.keys() >= set(operands[3:]) else None
        at += max(length, 1)


def _exceeded_limits(plan: Plan, adapter: Adapter) -> Iterator[str]:
    dispatches = plan.dispatches_and_setup + plan.repacking_dispatches
    resources = [[binding.resource for binding in dispatch.bindings] for dispatch in dispatches]
    images = [[b.written for b in dispatch.bindings if isinstance(b.resource, int)] for dispatch in dispatches]
    needs = {
        "max_invocations": [shader.invocations for shader in plan.shaders],
        "max_shared_bytes": [shader.shared_bytes for shader in plan.shaders],
        "max_workgroups": [evaluate(axis, {}) for d in dispatches for axis in d.grid if not symbols_in(axis)],
        "max_allocation_bytes": [block.nbytes for block in plan.blocks],
        "max_binding_bytes": [r.nbytes for bound in resources for r in bound if isinstance(r, Span)],
        "max_storage_buffers": [sum(isinstance(r, Span) for r in bound) for bound in resources],
        "max_storage_images": [written.count(True) for written in images],
        "max_sampled_images": [written.count(False) for written in images],
        "max_image_extent": [max(image.width, image.height) for image in plan.images],
    }
    for name, values in needs.items():
        need, limit = max(values, default=0), getattr(adapter.target, name)
        if need > limit:
            yield f"{name} of {need}, where it has {limit}"
