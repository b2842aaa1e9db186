"""Joins declarations, accessors, maths helpers and a template into one GLSL source."""

import re
from collections.abc import Set
from dataclasses import replace
from functools import cache

from vkplan.compiler.codegen.capabilities import Capability
from vkplan.compiler.codegen.float_controls import declarations_of, packs_halves_exactly, promises_for
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.maths_library import helpers_for
from vkplan.compiler.codegen.templates import text_of
from vkplan.runtime.format.target import SUBGROUP_SHUFFLE, Target


def _matrix_types(m: int, n: int, k: int, in_bytes: bool) -> list[str]:
    factor, total, depth = ("int8_t", "int", str(2 * k)) if in_bytes else ("float16_t", "float", "FRAGMENT_K")
    return [
        f"#define FRAGMENT_M {m}\n#define FRAGMENT_N {n}\n#define FRAGMENT_K {k}",
        *["#define IN_BYTES"] * in_bytes,
        f"#define LEFT coopmat<{factor}, gl_ScopeSubgroup, FRAGMENT_M, {depth}, gl_MatrixUseA>",
        f"#define RIGHT coopmat<{factor}, gl_ScopeSubgroup, {depth}, FRAGMENT_N, gl_MatrixUseB>",
        f"#define SUMS coopmat<{total}, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>",
        "#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor",
        "#define COLUMN_MAJOR gl_CooperativeMatrixLayoutColumnMajor",
    ]


@cache
def _helpers_of(template: str) -> frozenset[str]:
    """A template is written by hand, so what it calls from maths.glsl has to be read from it."""
    return frozenset(re.findall(r"\bvk_\w+(?=\()", text_of(f"{template}.comp")))


def _main_of(kernel: Kernel) -> list[str]:
    template = text_of(f"{kernel.template}.comp")
    if not kernel.ending:
        return [template]
    return ["#define main run_template", template, "#undef main", f"void main() {{ run_template(); {kernel.ending} }}"]


def source_of(kernel: Kernel, declarations: str, declared: Set[Capability], target: Target) -> tuple[str, list[str]]:
    """The GLSL, and the features that it needs. `declared` is what the declarations use."""
    kernel = replace(kernel, helpers=kernel.helpers | _helpers_of(kernel.template))
    used, preamble = {*kernel.capabilities, *declared}, []
    if "vk_pack_halves" in kernel.helpers and packs_halves_exactly(target):
        used.add(Capability.FLOAT16)
    if kernel.fragment:
        used |= {Capability.MATRICES, Capability.INT8 if kernel.in_bytes else Capability.FLOAT16}
        preamble = ["#pragma use_vulkan_memory_model", *_matrix_types(*kernel.fragment, kernel.in_bytes)]
    if kernel.subgroup_size:
        used.add(Capability.SUBGROUPS)
        if SUBGROUP_SHUFFLE in target.features:
            used.add(Capability.SHUFFLES)
    capabilities = [each for each in Capability if each in used]
    extensions = ["GL_EXT_control_flow_attributes", *(name for each in capabilities for name in each.extensions)]
    if promises := promises_for(kernel, used, target):
        extensions.append("GL_EXT_spirv_intrinsics")
    parts = [
        "#version 450",
        *(f"#extension {name} : require" for name in dict.fromkeys(extensions)),
        *preamble,
        *declarations_of(promises),
        declarations,
        *helpers_for(kernel),
        kernel.code,
        "",
        *_main_of(kernel),
    ]
    return "\n".join(parts), [*(each.feature for each in capabilities if each.feature), *promises]
