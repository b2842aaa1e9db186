"""Virtual environments for other people's packages, whose pins suit neither each other nor the tests' own.

Each is made once, in the cache of models. onnxruntime is kept out of it, in a folder that only the reference run has on
its path, so a patched run that works cannot have used it.
"""

import hashlib
import importlib.metadata
import os
import pickle
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from support.environment import unavailable
from support.third_party import CACHE

CHECKOUT = Path(__file__).parents[2]
REQUIREMENTS = {
    "numpy": "fastembed==0.10.0 onnx-asr==0.12.0 insightface==2.1 rembg==2.0.86 magika==1.0.3 piper-tts==1.8.0 "
    "rapidocr==3.10.0 faster-whisper==1.2.1",
    "torch": "torch==2.13.0 optimum-onnx==0.1.0 sentence-transformers==5.7.0 silero-vad==6.3",
}


def environment(name):
    ours = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    real = f"onnxruntime=={importlib.metadata.version('onnxruntime')}"
    wanted = [*REQUIREMENTS[name].split(), *ours, real]
    folder = CACHE / "environments" / f"{name}-{hashlib.sha256(repr((wanted, sys.version)).encode()).hexdigest()[:8]}"
    if not (folder / "complete").exists():
        shutil.rmtree(folder, ignore_errors=True)
        _uv("venv", folder, "--python", sys.executable)
        _uv("pip", "install", "--python", folder, *wanted)
        _uv("pip", "uninstall", "--python", folder, "onnxruntime")
        _uv("pip", "install", "--python", folder, "--target", folder / "real", "--no-deps", real)
        (folder / "complete").touch()
    return folder


def _uv(*arguments):
    result = subprocess.run([sys.executable, "-m", "uv", "-q", *arguments], capture_output=True, text=True)
    if result.returncode:
        unavailable(f"cannot install the packages: {result.stderr.strip()[-300:]}")


def run_program(name, program, arguments, folder, *, precision, with_real):
    """Call a function of `package_programs.py` in a process of this environment, and return what it does.

    It is patched if there is a `precision`.
    """
    root, result = environment(name), folder / "result.pickle"
    paths = [CHECKOUT] * bool(precision) + [root / "real"] * with_real
    script = Path(__file__).with_name("package_programs.py")
    command = [root / "bin/python", "-P", script, result, precision or "", program, *arguments]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    process = subprocess.run(command, capture_output=True, text=True, env=variables, cwd=folder)
    assert process.returncode == 0, process.stdout + process.stderr
    return pickle.loads(result.read_bytes())
