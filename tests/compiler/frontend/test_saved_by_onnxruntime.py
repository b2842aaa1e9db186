"""Files that onnxruntime has optimised and saved."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_node as node

import vkplan
from support.oracle import assert_same, graph_of, model_of, reference, run, single
from support.small_models import normal

LEVELS = onnxruntime.GraphOptimizationLevel


def real():
    nodes = [
        node("Conv", ["x", "w"], ["c"]),
        node("Relu", ["c"], ["r"]),
        node("MaxPool", ["r"], ["y"], kernel_shape=[2, 2]),
    ]
    inputs = {"x": normal(1, 16, 6, 6)}
    return model_of(nodes, inputs, {"w": normal(16, 16, 3, 3)}), inputs


def quantised():
    nodes = [
        node("QLinearConv", ["x", "s", "z", "w", "s", "z", "s", "z"], ["c"]),
        node("MaxPool", ["c"], ["y"], kernel_shape=[2, 2]),
    ]
    x, w = (np.random.default_rng(0).integers(0, 9, shape, np.uint8) for shape in [(1, 16, 6, 6), (16, 16, 3, 3)])
    return model_of(nodes, {"x": x}, {"w": w, "s": np.float32(0.25), "z": np.uint8(4)}), {"x": x}


def saved(model, path, level=LEVELS.ORT_ENABLE_ALL):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.graph_optimization_level, options.log_severity_level = str(path), level, 4
    onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return path


@pytest.mark.parametrize("make", [real, quantised])
def test_cpu_layouts_are_refused_with_advice_that_works(make, tmp_path):
    model, inputs = make()
    path = saved(model, tmp_path / "m.onnx")
    if not any("hwc" in each.domain + each.op_type for each in onnx.load(path).graph.node):
        pytest.skip("onnxruntime has no layout of its own for this CPU")
    for use in (graph_of, lambda path: vkplan.InferenceSession(path).run(None, inputs)):
        with pytest.raises(vkplan.ModelError, match=r"(?s)node '.*onnxruntime saved.*ORT_ENABLE_EXTENDED") as caught:
            use(path)
        assert str(caught.value).count("onnxruntime saved") == 1
    assert_same(run(saved(model, path, LEVELS.ORT_ENABLE_EXTENDED), inputs), reference(model, inputs), atol=1e-4)


@pytest.mark.parametrize(
    ("domain", "operator", "advised"),
    [
        ("com.ms.internal.nhwc", "MaxPool", True),
        ("com.microsoft", "NhwcFusedConv", True),
        ("com.microsoft", "CDist", False),
    ],
)
def test_only_layouts_get_that_advice(domain, operator, advised):
    with pytest.raises(vkplan.ModelError, match=operator) as caught:
        graph_of(single(operator, {"x": normal(1, 2, 2, 4)}, domain=domain))
    assert ("ORT_ENABLE_EXTENDED" in str(caught.value)) == advised


def test_an_ort_file_is_named_for_what_it_is(tmp_path):
    path = saved(real()[0], tmp_path / "m.ort")
    for source in (path, path.read_bytes()):
        for use in (vkplan.compile, vkplan.InferenceSession):
            with pytest.raises(vkplan.ModelError, match=r"own \.ort format.*give the \.onnx file"):
                use(source)
