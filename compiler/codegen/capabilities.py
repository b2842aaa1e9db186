"""What a shader may use beyond Vulkan 1.1 and GLSL 4.50."""

from enum import Enum

from vkplan.runtime.format import target as vulkan


class Capability(Enum):
    """The feature that a device needs, if any, and the GLSL extensions. A shader lists them in this order."""

    INT64 = vulkan.INT64, ("GL_EXT_shader_explicit_arithmetic_types_int64",)
    FLOAT64 = vulkan.FLOAT64, ()
    STORAGE_8BIT = vulkan.STORAGE_8BIT, ("GL_EXT_shader_8bit_storage",)
    STORAGE_16BIT = vulkan.STORAGE_16BIT, ("GL_EXT_shader_16bit_storage",)
    INT64_ATOMICS = vulkan.INT64_ATOMICS, ("GL_EXT_shader_atomic_int64",)
    MATRICES = vulkan.COOPERATIVE_MATRIX, ("GL_KHR_cooperative_matrix", "GL_KHR_memory_scope_semantics")
    BF16_MATRICES = vulkan.BF16_MATRICES, ("GL_EXT_spirv_intrinsics",)
    UNSHARED_FRAGMENTS = vulkan.UNSHARED_FRAGMENTS, ()
    ROWS_IN_QUADS = vulkan.ROWS_IN_QUADS, ()
    WORKGROUP_FENCES = vulkan.WORKGROUP_FENCES, ()
    FLOAT16 = vulkan.FLOAT16, ("GL_EXT_shader_explicit_arithmetic_types_float16",)
    INT8 = vulkan.INT8, ("GL_EXT_shader_explicit_arithmetic_types_int8",)
    DOT_PRODUCTS = vulkan.DOT_PRODUCTS, ("GL_EXT_spirv_intrinsics",)
    TEXTURES = None, ("GL_EXT_samplerless_texture_functions",)
    SUBGROUPS = None, ("GL_KHR_shader_subgroup_basic",)
    SHUFFLES = vulkan.SUBGROUP_SHUFFLE, ("GL_KHR_shader_subgroup_shuffle",)

    def __init__(self, feature: str | None, extensions: tuple[str, ...]) -> None:
        self.feature, self.extensions = feature, extensions
