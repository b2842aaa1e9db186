"""Running a preset's plans on a device of another family, with its subgroups and matrices emulated in GLSL."""

from dataclasses import fields, replace
from pathlib import Path

from support.environment import unavailable
from vkplan.compiler.codegen.spirv import compile_glsl
from vkplan.runtime.device import open_device
from vkplan.runtime.format.families import PRESETS
from vkplan.runtime.format.target import (
    BF16_MATRICES,
    COOPERATIVE_MATRIX,
    INT8,
    ROWS_IN_QUADS,
    SUBGROUP_SHUFFLE,
    UNSHARED_FRAGMENTS,
    Target,
)
from vkplan.runtime.requirements import loadable_presets

_EMULATOR, _COLUMNS, _HALVES, _BYTES, _QUADS = (
    Path(__file__).with_name(f"emulated_{name}.glsl").read_text("utf-8")
    for name in ("subgroups", "columns", "halves", "bytes", "quads")
)
_EMULATED = (SUBGROUP_SHUFFLE, UNSHARED_FRAGMENTS, ROWS_IN_QUADS, BF16_MATRICES, INT8)
_LOCAL_SIZE = "layout(local_size_x = THREADS) in;"
_PASSED_BYTES, _MOST_THREADS = {"uint": 4, "uvec4": 16}, 512
_RENAMED = {
    "gl_SubgroupID": "SUBGROUP_ID",
    "gl_SubgroupInvocationID": "LANE",
    "subgroupShuffleXor": "shuffle_xor",
    "outputs[i] * factor": "times(outputs[i], factor)",
    "SUMS(": "sums_of(",
}


def is_native(preset):
    return preset in loadable_presets(open_device().adapter)


def nearest_target(name):
    """The preset, less what this device lacks and no emulation gives. Only less shared memory changes a schedule."""
    preset, device = PRESETS[name], open_device().target
    if preset.fragments and COOPERATIVE_MATRIX not in device.features:
        unavailable("the device has no cooperative matrices, and so may lack their memory model")
    kept = {*device.features, *_EMULATED}
    limits = {each.name: getattr(device, each.name) for each in fields(Target) if each.name.startswith("max_")}
    lower = {name: limit for name, limit in limits.items() if limit < getattr(preset, name)}
    if "max_shared_bytes" in lower:
        lower["max_shared_bytes"] -= _PASSED_BYTES[_passed(preset)] * _MOST_THREADS
    return replace(preset, features=tuple(each for each in preset.features if each in kept), **lower)


def emulated(plan):
    shaders = tuple(_emulated(shader, plan.target) if shader.subgroup_size else shader for shader in plan.shaders)
    features = tuple(each for each in plan.features if each not in _EMULATED)
    return replace(plan, shaders=shaders, features=features)


def runnable(plan, preset):
    """A plan for the preset's `nearest_target`, as this device can load it."""
    return plan if is_native(preset) else emulated(plan)


def _passed(target):
    """What an invocation hands to others at a time, through shared memory."""
    return "uvec4" if ROWS_IN_QUADS in target.features else "uint"


def _emulated(shader, target):
    glsl, in_quads = shader.glsl, ROWS_IN_QUADS in target.features
    passes = "subgroupShuffleXor" in glsl or "#define SWIZZLED 1" in glsl or (in_quads and "coopMatMulAdd" in glsl)
    if "coopMatMulAdd" in glsl:  # an emulated product is long, and a driver would take minutes over many copies of it
        head, template = glsl.split(_LOCAL_SIZE)
        glsl = head + _LOCAL_SIZE + template.replace("[[unroll]]", "[[dont_unroll]]")
    for name, stand_in in _RENAMED.items():
        glsl = glsl.replace(name, stand_in)
    # The emulator comes before the generated functions, which use it, and so before the constants that follow them.
    constants = {"THREADS": shader.invocations, "SUBGROUP": shader.subgroup_size, "FACTOR_COPIES": target.factor_copies}
    constants |= {"PASSED": _passed(target), "IN_BF16": int("#define PIECES 3" in glsl)}
    layout = _BYTES if "#define IN_BYTES" in glsl else _QUADS if in_quads else _HALVES
    layout = layout.replace("#include COLUMNS", _COLUMNS)
    emulator = _EMULATOR.replace("#include LAYOUT", layout)
    start = glsl.index("\nlayout(")
    definitions = "".join(f"\n#define {name} {value}" for name, value in constants.items())
    glsl = f"{glsl[:start]}{definitions}\n{emulator}{glsl[start:]}"
    shared_bytes = shader.shared_bytes + passes * _PASSED_BYTES[_passed(target)] * shader.invocations
    return replace(shader, glsl=glsl, spirv=compile_glsl(glsl), subgroup_size=0, shared_bytes=shared_bytes)
