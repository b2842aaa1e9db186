"""Other files' tests, run again for the `portable` target on SwiftShader, which has no optional feature."""

import functools
import os
import random
import subprocess
import sys
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest

from support import node_cases
from support.drivers import swiftshader
from support.processes import run_script
from support.third_party import MODELS, fetch

SAMPLE = 40  # cases of each kind
INDEXING = {"Gather", "GatherElements", "GatherND", "OneHot", "ScatterElements", "ScatterND", "SoftmaxCrossEntropyLoss"}


def assert_pass(tests, folder):
    """Of the tests that are not listed as failing everywhere, only those of fp64 may be left out."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-m", ""]
    command += [f"--basetemp={folder / 'files'}", f"--junit-xml={folder / 'report.xml'}", *tests]
    environment = os.environ | swiftshader() | {"VKPLAN_TEST_TARGET": "portable"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=Path(__file__).parent)
    assert done.returncode == 0, done.stdout + done.stderr
    for skipped in ElementTree.parse(folder / "report.xml").iterfind(".//skipped[@type='pytest.skip']"):
        assert "the target has no fp64" in skipped.get("message")


def test_the_driver_has_no_wide_or_narrow_numbers():
    """Otherwise the tests below would show less than they claim."""
    source = "from vkplan.runtime.device import open_device; t = open_device().target; print(t.name, *t.features)"
    with mock.patch.dict(os.environ, swiftshader()):
        described = run_script(source)
    assert "SwiftShader" in described
    assert not {"shaderInt64", "shaderFloat64", "shaderFloat16", "storageBuffer16BitAccess"} & set(described.split())


def arrays_in(value):
    if isinstance(value, list | tuple):
        return [array for item in value for array in arrays_in(item)]
    return [] if value is None else [value]


def has_wide_integers(values):
    return any(array.dtype in (np.int64, np.uint64) for array in arrays_in(values))


def has_special_values(values):
    floats = (array.astype(float) for array in arrays_in(values) if "float" in array.dtype.name)
    return any(np.any(~np.isfinite(x) | (x == 0) & np.signbit(x)) for x in floats)


KINDS = {
    "any": lambda operators, inputs, outputs: True,
    "int64": lambda operators, inputs, outputs: has_wide_integers(outputs),
    "special-values": lambda operators, inputs, outputs: has_special_values([inputs, outputs]),
    "token-ids": lambda operators, inputs, outputs: operators <= INDEXING and has_wide_integers(inputs),
}


@functools.cache
def names_by_kind():
    found = {kind: [] for kind in KINDS}
    for name in node_cases.names():
        model, data_sets, *_ = node_cases.load(name)
        for kind, belongs in KINDS.items():
            if belongs({node.op_type for node in model.graph.node}, *data_sets[0]):
                found[kind].append(name)
    return found


@pytest.mark.parametrize("kind", KINDS)
def test_a_sample_of_the_node_cases(kind, tmp_path):
    names = random.Random(0).sample(names_by_kind()[kind], SAMPLE)
    assert_pass([f"test_conformance.py::test_node[{name}]" for name in names], tmp_path)


def test_minilm_takes_token_ids(tmp_path):
    fetch("minilm")
    assert_pass(["real_models/test_ocr_and_text.py::test_the_commands_match_onnxruntime[minilm-fp32]"], tmp_path)


@pytest.mark.slow
def test_every_node_case(tmp_path):
    assert_pass(["test_conformance.py"], tmp_path)


@pytest.mark.slow
def test_the_real_models(tmp_path):
    for name in MODELS:
        fetch(name)
    assert_pass(["real_models/test_ocr_and_text.py", "real_models/test_speech.py"], tmp_path)


@pytest.mark.slow
def test_the_random_graphs(tmp_path):
    assert_pass(["test_random_graphs.py", "compiler/passes/target/test_narrow_integers.py"], tmp_path)
