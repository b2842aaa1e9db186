"""ONNX's node test cases. Generating them is slow, so they are kept on disk, a file each."""

import pickle
import shutil
import tempfile
import tomllib
import warnings
from fnmatch import fnmatchcase
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx

# The expected values are computed, so they depend on all three.
VERSIONS = "-".join(f"{module.__name__}{module.__version__}" for module in (onnx, np, ml_dtypes))
FOLDER = Path(__file__).parents[2] / "build" / f"node-cases-{VERSIONS}"
RELEASE = ".".join(onnx.__version__.split(".")[:2])
GROUPS = tomllib.loads((Path(__file__).parents[1] / "conformance_failures.toml").read_text(encoding="utf-8"))


def names():
    if not FOLDER.exists():
        _generate()
    return sorted(path.name for path in FOLDER.iterdir())


def failures():
    """The cases that are known to fail or to be refused, and the group of each."""
    groups, every = [group for group in GROUPS.values() if group.get("onnx", RELEASE) == RELEASE], names()
    return {
        name: group for group in groups for name in every if any(fnmatchcase(name, each) for each in group["cases"])
    }


def load(name):
    """The model, its (inputs, outputs) pairs, and the relative and absolute tolerances."""
    return pickle.loads((FOLDER / name).read_bytes())


def _generate():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    FOLDER.parent.mkdir(exist_ok=True)
    draft = Path(tempfile.mkdtemp(dir=FOLDER.parent))
    for case in cases:
        data = [(_plain(inputs), _plain(outputs)) for inputs, outputs in case.data_sets]
        (draft / case.name).write_bytes(pickle.dumps((case.model, data, case.rtol, case.atol)))
    try:
        draft.rename(FOLDER)
    except OSError:  # another process finished first
        shutil.rmtree(draft)


def _plain(value):
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)
