"""Joins declarations, accessors, maths helpers and a template into one GLSL source."""

import re
from functools import cache
from importlib.resources import files

from vkplan.compiler.codegen.accessors import Kernel
from vkplan.compiler.codegen.kernels.matrix import fragment_of
from vkplan.runtime.format import target as vulkan
from vkplan.runtime.format.target import Target

# What a source mentions, the feature that a device needs for it, and the GLSL extensions.
_NEEDS: tuple[tuple[str, str, list[str]], ...] = (
    (r"\bu?int64_t\b|\b(\d+|0x[\da-f]+)u?l\b", vulkan.INT64, ["GL_EXT_shader_explicit_arithmetic_types_int64"]),
    (r"\bdouble\b|\dlf\b", vulkan.FLOAT64, []),
    (r"\buint8_t\b", vulkan.STORAGE_8BIT, ["GL_EXT_shader_8bit_storage"]),
    (r"\buint16_t\b", vulkan.STORAGE_16BIT, ["GL_EXT_shader_16bit_storage"]),
    (r"\bswap64_", vulkan.INT64_ATOMICS, ["GL_EXT_shader_atomic_int64"]),
    (r"\bcoopmat<", vulkan.COOPERATIVE_MATRIX, ["GL_KHR_cooperative_matrix", "GL_KHR_memory_scope_semantics"]),
    (r"\bshare_\d", vulkan.UNSHARED_FRAGMENTS, []),
    (r"\bfloat16_t\b", vulkan.FLOAT16, ["GL_EXT_shader_explicit_arithmetic_types_float16"]),
    (r"\btexture2D\b", "", ["GL_EXT_samplerless_texture_functions"]),
)
_WIDE_TYPES = (re.compile(r"\bu?int64_t\b"), re.compile(r"\bdouble\b|\bdvec\d\b"))
_HELPER_CALL = re.compile(r"\bvk_\w+(?=\()")
_TENSOR_CORE_TEMPLATES = ("matrix", "halo", "attention", "swizzle")


@cache
def _text_of(name: str) -> str:
    text = files("vkplan.shaders").joinpath(name).read_text("utf-8")
    return re.sub(r'^#include "(.+)"$', lambda found: _text_of(found[1]), text, flags=re.MULTILINE)


@cache
def _helpers() -> list[tuple[str, str]]:
    """Each paragraph of maths.glsl, without its comments, with the function that it defines."""
    paragraphs = (re.sub(r"^\s*//.*\n", "", text, flags=re.MULTILINE) for text in _text_of("maths.glsl").split("\n\n"))
    return [(_HELPER_CALL.findall(text)[0], text) for text in paragraphs]


def _helpers_for(code: str) -> list[str]:
    """Those that the code calls, directly or not. Overloads for 64-bit types come only if it has such types."""
    absent = [pattern for pattern in _WIDE_TYPES if not pattern.search(code)]
    wanted, chosen = set(_HELPER_CALL.findall(code)), []
    for name, text in reversed(_helpers()):  # a function is defined before its callers
        if name in wanted and not any(pattern.search(text.partition("{")[0]) for pattern in absent):
            wanted.update(_HELPER_CALL.findall(text))
            chosen.append(text)
    return chosen[::-1]


def _matrix_types(target: Target) -> list[str]:
    m, n, k = fragment_of(target)
    return [
        f"#define FRAGMENT_M {m}\n#define FRAGMENT_N {n}\n#define FRAGMENT_K {k}",
        "#define LEFT coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>",
        "#define RIGHT coopmat<float16_t, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>",
        "#define SUMS coopmat<float, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>",
        "#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor",
        "#define COLUMN_MAJOR gl_CooperativeMatrixLayoutColumnMajor",
    ]


def source_of(kernel: Kernel, declarations: str, target: Target) -> tuple[str, list[str]]:
    """The GLSL, and the features that it needs."""
    on_tensor_cores = kernel.template in _TENSOR_CORE_TEMPLATES
    parts = [*(_matrix_types(target) if on_tensor_cores else []), declarations, *_helpers_for(kernel.code), kernel.code]
    generated = "\n".join(parts)
    features, extensions = [], ["GL_EXT_control_flow_attributes"]
    for pattern, feature, needed in _NEEDS:
        if re.search(pattern, generated):
            features += [feature] * bool(feature)
            extensions += needed
    if kernel.subgroup_size:
        extensions.append("GL_KHR_shader_subgroup_basic")
        if vulkan.SUBGROUP_SHUFFLE in target.features:
            features.append(vulkan.SUBGROUP_SHUFFLE)
            extensions.append("GL_KHR_shader_subgroup_shuffle")
    head = ["#version 450", *(f"#extension {name} : require" for name in extensions)]
    head += ["#pragma use_vulkan_memory_model"] * on_tensor_cores
    return "\n".join([*head, generated, "", _text_of(f"{kernel.template}.comp")]), features
