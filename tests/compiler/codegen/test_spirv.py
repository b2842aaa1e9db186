"""Both GLSL compilers give valid SPIR-V 1.3 for every extension that the kernels use."""

import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.environment import unavailable
from vkplan.compiler.codegen.spirv import ShaderError, compile_glsl


def shader(body, *extensions, declarations=""):
    return "\n".join(
        [
            "#version 450",
            *(f"#extension {name} : require" for name in extensions),
            "layout(local_size_x = 32) in;",
            "layout(binding = 0) buffer Data { float data[]; };",
            declarations,
            "void main() {",
            body,
            "}",
        ]
    )


FP16 = "GL_EXT_shader_explicit_arithmetic_types_float16"
SHADERS = {
    "plain": shader("data[gl_GlobalInvocationID.x] *= 2.0;"),
    "cooperative matrix": shader(
        """
        coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA> a;
        coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB> b;
        coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator> sum;
        coopMatLoad(a, halves, 0, 16, gl_CooperativeMatrixLayoutRowMajor);
        coopMatLoad(b, tile, 0, 2, gl_CooperativeMatrixLayoutColumnMajor);
        coopMatLoad(sum, data, 0, 16, gl_CooperativeMatrixLayoutRowMajor);
        coopMatStore(coopMatMulAdd(a, b, sum), data, 0, 16, gl_CooperativeMatrixLayoutRowMajor);
        """,
        "GL_KHR_cooperative_matrix",
        "GL_KHR_memory_scope_semantics",
        FP16,
        declarations="""
        #pragma use_vulkan_memory_model
        layout(binding = 1) buffer Halves { float16_t halves[]; };
        shared uvec4 tile[32];
        """,
    ),
    "fp16": shader("data[0] = float(float16_t(data[1]) * 2.0hf);", FP16),
    "int64": shader("data[0] = float(int64_t(data[1]) << 40);", "GL_EXT_shader_explicit_arithmetic_types_int64"),
    "clustered": shader("data[0] = subgroupClusteredAdd(data[1], 4);", "GL_KHR_shader_subgroup_clustered"),
    "unroll": shader("[[unroll]] for (int i = 0; i < 4; i++) data[i] = 0.0;", "GL_EXT_control_flow_attributes"),
    "samplerless": shader(
        "data[0] = texelFetch(picture, ivec2(0), 0).x;",
        "GL_EXT_samplerless_texture_functions",
        declarations="layout(binding = 1) uniform texture2D picture;",
    ),
}


@pytest.fixture(params=["glslang", "shaderc"])
def toolchain(request, monkeypatch):
    monkeypatch.delenv("VKPLAN_SHADERC", raising=False)
    if request.param == "shaderc":
        library = os.environ.get("VKPLAN_TEST_SHADERC") or unavailable("VKPLAN_TEST_SHADERC does not name libshaderc")
        monkeypatch.setenv("VKPLAN_SHADERC", library)


@pytest.fixture(scope="module")
def validate():
    tool = os.environ.get("VKPLAN_TEST_SPIRV_VAL") or unavailable("VKPLAN_TEST_SPIRV_VAL does not name spirv-val")
    return lambda code: subprocess.run([tool, "--target-env", "vulkan1.1", "-"], input=code, capture_output=True)


@pytest.mark.parametrize("name", SHADERS)
def test_output_is_spirv_1_3_without_the_source(toolchain, name):
    code = compile_glsl(SHADERS[name])
    assert struct.unpack_from("<2I", code) == (0x07230203, 0x00010300)
    assert b"void main" not in code


@pytest.mark.parametrize("name", SHADERS)
def test_output_is_valid_for_vulkan_1_1(toolchain, validate, name):
    result = validate(compile_glsl(SHADERS[name]))
    assert result.returncode == 0, result.stderr.decode()


def test_failure_quotes_the_offending_line(toolchain):
    with pytest.raises(ShaderError, match=r"'missing' : undeclared identifier\n +7 \| data\[1\] = missing;"):
        compile_glsl(shader("data[0] = 1.0;  // ×\ndata[1] = missing;"))


def test_threads_get_their_own_results(toolchain):
    sources = [shader(f"data[{index}] = 1.0;") for index in range(64)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(compile_glsl, sources))
    assert together == [compile_glsl(source) for source in sources]
    assert len(set(together)) == len(sources)


def test_slangpy_is_not_imported(monkeypatch):
    monkeypatch.delenv("VKPLAN_SHADERC", raising=False)
    compile_glsl(SHADERS["plain"])
    assert "slangpy" not in sys.modules


def test_wrong_library_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("VKPLAN_SHADERC", str(tmp_path / "absent.so"))
    with pytest.raises(ShaderError, match=r"VKPLAN_SHADERC.*absent\.so"):
        compile_glsl(SHADERS["plain"])
