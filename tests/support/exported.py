"""Building and running exported plans, with warnings as errors, both sanitisers and the validation layer."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import vkplan
from support.environment import unavailable
from support.validation import has_layer, layer_settings
from vkplan.export.folder import GENERATED, export

WARNINGS = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
SANITISERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g"]
OBJECTS = Path(__file__).parents[2] / "build" / "c-objects"
C_SOURCES = Path(__file__).with_name("c")


def tool(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


def vulkan_headers():
    """The folder that holds vulkan/."""
    folders = (Path(prefix, "include") for prefix in filter(None, [os.environ.get("VULKAN_SDK"), "/usr", "/usr/local"]))
    found = next((folder for folder in folders if (folder / "vulkan/vulkan_core.h").exists()), None)
    return found or unavailable("Vulkan's headers are not installed")


def call(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, errors="replace", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def checking_environment():
    """A machine without the layer runs the tests all the same, except in CI."""
    sanitisers = {
        "ASAN_OPTIONS": "protect_shadow_gap=0",  # NVIDIA's driver maps memory there
        "LSAN_OPTIONS": "exitcode=0:symbolize=0",  # drivers leak, so `assert_clean` looks at who allocated
    }
    return os.environ | sanitisers | (layer_settings() if has_layer() or os.environ.get("CI") == "true" else {})


class Project:
    """A plan, exported under the name "model". What is the same for every plan is compiled once, and kept."""

    def __init__(self, plan, folder):
        self.plan, self.folder = plan, Path(folder)
        self.weights = self.folder / "model.weights"
        export(plan, self.folder, "model")
        (self.folder / "weights_path.h").write_text('#define WEIGHTS_PATH "model.weights"\n')
        self._compiler = [tool("cc"), *WARNINGS, *SANITISERS, f"-I{self.folder / 'include'}", f"-I{self.folder}"]
        self._compiler += [f"-I{self.folder / 'src'}", "-idirafter", vulkan_headers()]

    def program(self, main, *others):
        if not (program := self.folder / f"{Path(main).stem}.out").exists():
            objects = [self._object(self.folder / source) for source in (main, *others)]
            call(*self._compiler, self.folder / GENERATED, *objects, "-pthread", "-ldl", "-o", program)
        return program

    def _object(self, source):
        fixed = [path for path in sorted(self.folder.rglob("*.[ch]")) if path != self.folder / GENERATED]
        contents = [path.read_bytes() for path in (source, *fixed, *sorted(C_SOURCES.iterdir()))]
        kept = OBJECTS / f"{hashlib.sha256(repr((WARNINGS, SANITISERS, contents)).encode()).hexdigest()[:16]}.o"
        if not kept.exists():
            OBJECTS.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=OBJECTS) as drafts:
                call(*self._compiler, "-c", source, "-o", draft := Path(drafts, kept.name))
                draft.replace(kept)
        return kept

    def start(self, *arguments, **environment):
        """Call the `run` program."""
        return run_checked(self.program("run.c", "src/runtime.c"), *arguments, cwd=self.folder, **environment)

    def ask_inside(self, question, lines="", **environment):
        """The lines that c/inside.c answers."""
        done = run_checked(self.program(C_SOURCES / "inside.c"), question, given=lines, **environment)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    def run(self, *runs, options=(), **environment):
        """The process, and the bytes of each output of each run that ended."""
        arguments, outputs = list(options), []
        for number, inputs in enumerate(runs):
            arguments += [
                word for name, size in sizes_of(self.plan, inputs).items() for word in ("--dim", f"{name}={size}")
            ]
            for place, port in enumerate(self.plan.inputs):
                arguments.append(file := self.folder / f"in{number}-{place}.bin")
                file.write_bytes(np.asarray(inputs[port.name], port.dtype).tobytes())
            outputs.append([self.folder / f"out{number}-{place}.bin" for place in range(len(self.plan.outputs))])
            arguments += outputs[-1]
            for file in outputs[-1]:
                file.unlink(missing_ok=True)
        done = self.start(*arguments, **environment)
        return done, [[file.read_bytes() for file in files] for files in outputs if all(map(Path.exists, files))]


def run_checked(*command, cwd=None, given="", **environment):
    """Nothing may come from the sanitisers or the layer."""
    variables = checking_environment() | environment
    done = subprocess.run(
        command, cwd=cwd, env=variables, input=given, capture_output=True, text=True, errors="replace"
    )
    assert_clean(done.stdout + done.stderr)
    done.stderr = done.stderr.partition("\n=========")[0]  # the driver's leaks
    return done


def assert_clean(output):
    own_leak = r"leak of .*\n.*#0 .*\n.*#1 .*\.out\+"
    assert not re.search(f"Validation Error|ERROR: AddressSanitizer|runtime error|{own_leak}", output), output


def sizes_of(plan, inputs):
    axes = (pair for port in plan.inputs for pair in zip(port.shape, np.shape(inputs[port.name]), strict=True))
    return {axis: size for axis, size in axes if isinstance(axis, str)}


def assert_same_bytes_from_c(plan, *runs):
    """The `run` program gives what one session gives for these inputs, in turn. Returns the session's outputs."""
    with vkplan.load(plan) as session:
        results = [session.run(inputs) for inputs in runs]
    with tempfile.TemporaryDirectory() as folder:
        done, found = Project(plan, folder).run(*runs)
    assert done.returncode == 0, done.stderr
    for number, (outputs, files) in enumerate(zip(results, found, strict=True)):
        for port, data in zip(plan.outputs, files, strict=True):
            is_same = data == (outputs[port.name].tobytes() if port.name in outputs else b"")
            assert is_same, f"output '{port.name}' differs in run {number}"
    return results
