"""ONNX's own node cases, through vkplan.backend, at the suite's tolerances."""

from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

from support import node_cases, oracle
from support.element_types import element_types
from vkplan import ModelError, backend
from vkplan.runtime.format.target import FLOAT64

NAMES = node_cases.names()
PASSING = {"1.23": 1816, "1.24": 2139}  # by release of onnx
FAILURES = node_cases.failures()


class Prepared(backend.BackendRep):
    def _open(self, shapes, constants):
        if oracle.ON_EVALUATOR:
            return oracle.EvaluatorSession(self._model, shapes=shapes, constants=constants)
        return super()._open(shapes, constants)


def assert_similar(actual, expected, rtol, atol):
    """The rules of onnx.backend.test's runner, which also checks the length of a sequence here."""
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert len(actual) == len(expected)
        for found, wanted in zip(actual, expected, strict=True):
            assert_similar(found, wanted, rtol, atol)
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.name == "bfloat16":
            actual, expected, rtol = actual.astype(np.float32), expected.astype(np.float32), max(rtol, 2**-6)
        np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol)


def parameter(name):
    if name not in FAILURES:
        return name
    raises = ModelError if FAILURES[name].get("refused") else AssertionError
    return pytest.param(name, marks=pytest.mark.xfail(reason=FAILURES[name]["reason"], raises=raises, strict=True))


@pytest.mark.parametrize("name", [parameter(name) for name in NAMES])
def test_node(name):
    model, data_sets, rtol, atol = node_cases.load(name)
    prepared = Prepared(model, target=oracle.TARGET)
    for inputs, expected in data_sets:
        try:
            actual = prepared.run(inputs)
        except ModelError as error:
            if f"needs {FLOAT64}" in str(error) and TensorProto.DOUBLE in element_types(model):
                pytest.skip("refused: the model has an fp64 tensor, and the target has no fp64")
            raise
        assert_similar(actual, expected, rtol, atol)


def test_no_fewer_cases_pass_than_the_readme_says():
    """Every case that is not listed has to pass, so this holds the count. A later onnx only adds cases."""
    assert len(NAMES) - len(FAILURES) >= PASSING.get(node_cases.RELEASE, max(PASSING.values()))
    assert f"{PASSING['1.24']:,} of ONNX 1.24's" in Path(__file__).parents[1].joinpath("README.md").read_text("utf-8")
