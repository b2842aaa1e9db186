"""Comparing a whole model's outputs with onnxruntime's, by relative L2 error."""

import numpy as np
import onnxruntime

TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2}


class Reference:
    """onnxruntime with its optimisations off, loaded once for many runs. It runs as a vkplan session does."""

    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def run(self, inputs):
        names = [output.name for output in self._session.get_outputs()]
        return dict(zip(names, self._session.run(names, inputs), strict=True))


def assert_agree(actual, expected, tolerance, case=""):
    """Outputs by name have the same order, types and shapes, and each is within the relative L2 error."""
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        found, what = actual[name], f"'{name}' {case}"
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), what
        size = np.linalg.norm(wanted.astype(float))
        assert size > 1e-3, f"{what} is all but zero, which proves nothing"
        error = np.linalg.norm(found.astype(float) - wanted) / size
        assert error <= tolerance, f"{what} has a relative error of {error:.2e}"
