"""Joins declarations, accessors, maths helpers and a template into one GLSL source."""

from collections.abc import Set

from vkplan.compiler.codegen.capabilities import Capability
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.maths_library import helpers_for
from vkplan.compiler.codegen.templates import text_of
from vkplan.runtime.format.target import SUBGROUP_SHUFFLE, Target


def _matrix_types(m: int, n: int, k: int) -> list[str]:
    return [
        f"#define FRAGMENT_M {m}\n#define FRAGMENT_N {n}\n#define FRAGMENT_K {k}",
        "#define LEFT coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>",
        "#define RIGHT coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>",
        "#define SUMS coopmat<float, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>",
        "#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor",
        "#define COLUMN_MAJOR gl_CooperativeMatrixLayoutColumnMajor",
    ]


def source_of(kernel: Kernel, declarations: str, declared: Set[Capability], target: Target) -> tuple[str, list[str]]:
    """The GLSL, and the features that it needs. `declared` is what the declarations use."""
    used, preamble = {*kernel.capabilities, *declared}, []
    if kernel.fragment:
        used |= {Capability.MATRICES, Capability.FLOAT16}
        preamble = ["#pragma use_vulkan_memory_model", *_matrix_types(*kernel.fragment)]
    if kernel.subgroup_size:
        used.add(Capability.SUBGROUPS)
        if SUBGROUP_SHUFFLE in target.features:
            used.add(Capability.SHUFFLES)
    capabilities = [each for each in Capability if each in used]
    extensions = ["GL_EXT_control_flow_attributes", *(name for each in capabilities for name in each.extensions)]
    parts = [
        "#version 450",
        *(f"#extension {name} : require" for name in extensions),
        *preamble,
        declarations,
        *helpers_for(kernel),
        kernel.code,
        "",
        text_of(f"{kernel.template}.comp"),
    ]
    return "\n".join(parts), [each.feature for each in capabilities if each.feature]
