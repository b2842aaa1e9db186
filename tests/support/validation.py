"""Running code under the Khronos validation layer, with synchronisation validation on.

The layer is chosen when a process first uses Vulkan, so each of these starts a new one.
"""

import os
import pickle
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from support.environment import unavailable
from vkplan.runtime import vk

LAYER = "VK_LAYER_KHRONOS_validation"

_RUN_PLANS = """
import pickle, sys
from pathlib import Path
from vkplan.runtime.session import Session

path, results = Path(sys.argv[1]), []
for plan, inputs in pickle.loads(path.read_bytes()):
    with Session(plan) as session:
        results.append([session.run(inputs) for _ in range(2)][-1])  # a ranged plan's second run is direct
path.write_bytes(pickle.dumps(results))
"""


def has_layer():
    return LAYER in {layer.layerName for layer in vk.vkEnumerateInstanceLayerProperties()}


def layer_settings():
    """The variables that turn it on."""
    if not has_layer():
        unavailable("the Khronos validation layer is not installed")
    return {
        "VK_INSTANCE_LAYERS": LAYER,
        "VK_KHRONOS_VALIDATION_VALIDATE_SYNC": "true",
        "VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC": "true",  # or it ignores what shaders touch
        "VK_KHRONOS_VALIDATION_REPORT_FLAGS": "error",
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *_layer_libraries()])),
    }


def validate_python(*arguments, timeout=600):
    """Run `python ARGUMENTS`, which must succeed, and return the layer's error messages."""
    settings = layer_settings()
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=os.environ | settings, capture_output=True, timeout=timeout
    )
    output = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0, output
    return re.findall(r"Validation Error:.*?(?=\n\n|\Z)", output, re.DOTALL)


def validate_plans(*cases):
    """Run each (plan, inputs), and return the outputs of each and the layer's error messages."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "cases.pickle")
        path.write_bytes(pickle.dumps(cases))
        errors = validate_python("-c", _RUN_PLANS, path)
        return pickle.loads(path.read_bytes()), errors


def _layer_libraries():
    """A layer in a conda prefix names its library without a folder, so the loader needs to be told where it is."""
    manifests = filter(None, os.environ.get("VK_ADD_LAYER_PATH", "").split(os.pathsep))
    return [os.path.normpath(Path(folder, "../../../lib")) for folder in manifests]
