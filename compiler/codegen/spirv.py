"""Turn a GLSL compute shader into SPIR-V 1.3, with glslang from the slangpy wheel or with libshaderc."""

import functools
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from ctypes import CDLL, CFUNCTYPE, Structure, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p, sizeof, string_at
from ctypes import cast as cast_pointer
from pathlib import Path

from vkplan.runtime.format.errors import Error
from vkplan.runtime.libraries import installed

_FILE_NAME = b"shader"
_EMPTY_SHADER = "#version 450\nvoid main() {}"
_SHADERC_NAMES = {
    "darwin": ("libshaderc_shared.1.dylib", "libshaderc_shared.dylib", "libshaderc.dylib"),
    "win32": ("shaderc_shared.dll", "shaderc.dll"),
}.get(sys.platform, ("libshaderc_shared.so.1", "libshaderc.so.1", "libshaderc_shared.so", "libshaderc.so"))
_GET_SHADERC = {
    "darwin": "run 'brew install shaderc'",
    "win32": "install the Vulkan SDK",
}.get(
    sys.platform,
    "with glibc 2.34 or later and Python up to 3.14, install vkplan's extra 'glsl' (in its folder: pip install "
    "'.[glsl]'); otherwise install a recent shaderc, such as conda-forge's",
)
_UNUSABLE = (OSError, AttributeError)  # what ctypes raises for a missing library, and for a missing function
_Sink = CFUNCTYPE(None, c_void_p, c_size_t, c_void_p)


class ShaderError(Error):
    """There is no GLSL compiler, or it rejected a shader."""


def compile_glsl(source: str) -> bytes:
    """Compile for Vulkan 1.1, unoptimised: the driver optimises anyway. Threads may call this at once."""
    library, run = _compiler(os.environ.get("VKPLAN_SHADERC"))
    code, diagnostics = run(library, source.encode())
    if not code:
        raise ShaderError(_explain(diagnostics.decode(errors="replace"), source, library))
    return code


@contextmanager
def warming_up() -> Iterator[None]:
    """glslang builds its tables at its first shader, which takes 0.2 s. Another core can do that meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(compile_glsl, _EMPTY_SHADER)  # a failure is met again, and reported, at the first real one
        yield


def glsl_compiler() -> str:
    """The library that `compile_glsl` uses."""
    return _compiler(os.environ.get("VKPLAN_SHADERC"))[0]


@functools.cache
def _compiler(chosen: str | None) -> tuple[str, Callable[[str, bytes], tuple[bytes, bytes]]]:
    """The first library that opens, and the function that compiles with it."""
    if chosen:
        try:
            _shaderc(chosen)
        except _UNUSABLE as error:
            raise ShaderError(f"VKPLAN_SHADERC must name libshaderc, or be unset: {error}") from error
        return chosen, _run_shaderc
    trouble = ""
    for path in _in_slangpy():
        try:
            _glslang(path)
        except _UNUSABLE as error:
            trouble = f" (slangpy's does not load: {error})"
        else:
            return path, _run_glslang
    for path in (*installed(_SHADERC_NAMES), *_SHADERC_NAMES):
        with suppress(*_UNUSABLE):
            _shaderc(path)
            return path, _run_shaderc
    raise ShaderError(
        f"compiling needs a GLSL compiler, and none was found{trouble}; {_GET_SHADERC}, "
        "or set VKPLAN_SHADERC to the path of libshaderc. A plan that was compiled elsewhere runs without one"
    )


def _explain(diagnostics: str, source: str, library: str) -> str:
    """Quote the line that each diagnostic is about, since generated source is in no file."""
    lines = source.split("\n")
    report = [f"a shader does not compile with {library}:"]
    for diagnostic in filter(None, map(str.strip, diagnostics.splitlines())):
        report.append(diagnostic)
        place = re.search(r"shader:(\d+):", diagnostic)
        if place and 1 <= (number := int(place[1])) <= len(lines):
            report.append(f"{number:6} | {lines[number - 1]}")
    return "\n".join(report)


class _Request(Structure):
    """Slang's glslang_CompileRequest_1_2."""

    _fields_ = (
        ("size", c_size_t),
        ("file_name", c_char_p),
        ("source_begin", c_void_p),
        ("source_end", c_void_p),
        ("on_diagnostic", _Sink),
        ("diagnostic_context", c_void_p),
        ("on_output", _Sink),
        ("output_context", c_void_p),
        ("stage", c_int),
        ("action", c_uint),
        ("optimisation_level", c_uint),
        ("debug_level", c_uint),
        ("target_name", c_char_p),
        ("spirv_version", c_int * 3),
        ("entry_point", c_char_p),
    )


def _in_slangpy() -> list[str]:
    # Importing slangpy would load 200 MB of libraries that we do not use.
    package = importlib.util.find_spec("slangpy")
    folders = package.submodule_search_locations if package else None
    return [str(path) for folder in folders or () for path in sorted(Path(folder).glob("*slang-glslang*"))]


@functools.cache
def _glslang(path: str) -> Callable[[object], int]:
    return CDLL(path).glslang_compile_1_2


def _run_glslang(path: str, source: bytes) -> tuple[bytes, bytes]:
    code, diagnostics = bytearray(), bytearray()
    begin = cast_pointer(c_char_p(source), c_void_p).value or 0
    request = _Request(
        size=sizeof(_Request),
        file_name=_FILE_NAME,
        source_begin=begin,
        source_end=begin + len(source),
        on_diagnostic=_Sink(lambda data, size, _: diagnostics.extend(string_at(data, size))),
        on_output=_Sink(lambda data, size, _: code.extend(string_at(data, size))),
        stage=6,  # compute
        spirv_version=(1, 3, 0),
        entry_point=b"main",
    )
    failed = _glslang(path)(byref(request))
    return b"" if failed else bytes(code), bytes(diagnostics)


# Result and argument types of the calls we make, without their "shaderc_" prefix.
_SHADERC_CALLS: dict[str, tuple[type | None, list[type]]] = {
    "compiler_initialize": (c_void_p, []),
    "compile_options_initialize": (c_void_p, []),
    "compile_options_set_target_env": (None, [c_void_p, c_int, c_uint]),
    "compile_into_spv": (c_void_p, [c_void_p, c_char_p, c_size_t, c_int, c_char_p, c_char_p, c_void_p]),
    "result_get_bytes": (c_void_p, [c_void_p]),
    "result_get_length": (c_size_t, [c_void_p]),
    "result_get_error_message": (c_char_p, [c_void_p]),
    "result_release": (None, [c_void_p]),
}


@functools.cache
def _shaderc(path: str) -> tuple[CDLL, int, int]:
    """The library, a compiler and its options. Compiling changes neither, so threads share them."""
    library = CDLL(path)
    for name, signature in _SHADERC_CALLS.items():
        function = getattr(library, f"shaderc_{name}")
        function.restype, function.argtypes = signature
    options = library.shaderc_compile_options_initialize()
    vulkan, version_1_1 = 0, 1 << 22 | 1 << 12
    library.shaderc_compile_options_set_target_env(options, vulkan, version_1_1)
    return library, library.shaderc_compiler_initialize(), options


def _run_shaderc(path: str, source: bytes) -> tuple[bytes, bytes]:
    library, compiler, options = _shaderc(path)
    compute = 2
    result = library.shaderc_compile_into_spv(compiler, source, len(source), compute, _FILE_NAME, b"main", options)
    try:
        code = string_at(library.shaderc_result_get_bytes(result), library.shaderc_result_get_length(result))
        return code, library.shaderc_result_get_error_message(result)
    finally:
        library.shaderc_result_release(result)
