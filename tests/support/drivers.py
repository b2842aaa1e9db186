"""Other Vulkan drivers than the one that the tests run on. `.ci/run` installs them.

A process chooses its driver once, so each function gives the variables to add to a new one's environment:

    with mock.patch.dict(os.environ, swiftshader()):
        run_script(source)
"""

import os
from pathlib import Path

from support.environment import unavailable

RADV_FAMILIES = {"amd": "navi21", "amd-rdna3": "navi31"}  # a chip of each preset


def swiftshader():
    """Runs kernels, with no optional feature."""
    return _only(_named_by("VKPLAN_TEST_SWIFTSHADER", "SwiftShader's manifest"))


def lavapipe(subgroup_size=8):
    """Runs kernels. Its subgroup is one vector of floats."""
    manifest = _named_by("VKPLAN_TEST_LAVAPIPE", "lavapipe's manifest")
    return _only(manifest) | {"LP_NATIVE_VECTOR_WIDTH": str(32 * subgroup_size)}


def radv(family):
    """AMD's shader compiler for a chip such as "navi31", on a device that runs nothing."""
    root = _named_by("VKPLAN_TEST_RADV", "the folder that RADV is unpacked in")
    (manifest,) = root.glob("usr/share/vulkan/icd.d/radeon_icd*.json")
    (library,) = root.glob("usr/lib/*/libvulkan_radeon.so")
    libraries = os.pathsep.join(filter(None, [str(library.parent), os.environ.get("LD_LIBRARY_PATH")]))
    return _only(manifest) | {"LD_LIBRARY_PATH": libraries, "RADV_FORCE_FAMILY": family}


def spirv_cross():
    """The path of the program that translates SPIR-V to Metal's language."""
    return _named_by("VKPLAN_TEST_SPIRV_CROSS", "spirv-cross")


def _only(manifest):
    return {"VK_DRIVER_FILES": str(manifest)}


def _named_by(variable, thing):
    path = os.environ.get(variable)
    if not path or not Path(path).exists():
        unavailable(f"{variable} does not name {thing}")
    return Path(path)
