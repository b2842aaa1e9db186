"""Any kernel can be the one in a loop that counts, writes the next state and fills a stack."""

import numpy as np
import onnx
import pytest
from onnx import helper

from support import oracle
from support.layers import conv, linear
from support.net import Net

SHAPE = (1, 16, 9, 16)
BODIES = {
    "window": lambda net, x: conv(net, x, 16, 16, 3),
    "depthwise": lambda net, x: conv(net, x, 16, 16, 5, group=16),
    "product": lambda net, x: linear(net, x, 16, 16),
    "norm": lambda net, x: net.add("InstanceNormalization", x, net.normal(16), net.normal(16)),
    "softmax": lambda net, x: net.add("Softmax", x, axis=1),
    "pool": lambda net, x: net.add("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
    "transpose": lambda net, x: net.add("Transpose", x, perm=[0, 3, 2, 1]),
    "prefix": lambda net, x: net.add("CumSum", x, np.array(2)),
    "scatter": lambda net, x: net.add("ScatterND", x, np.array([[0, 3]]), net.normal(1, 9, 16)),
    "attention": lambda net, x: net.add("Attention", x, x, x),
}
OPTIONS = {
    "fp32": {},
    "fp16": {"precision": "fp16"},
    "images": {"precision": "fp16", "storage": "image"},
    "portable": {"target": "portable"},
    "winograd": {"precision": "fp16", "algorithm": "winograd"},
}
QUICK = [("window", "fp16"), ("norm", "fp32"), ("transpose", "portable")]


@pytest.mark.parametrize(
    ("layer", "options"),
    [pytest.param(a, b, marks=() if (a, b) in QUICK else pytest.mark.slow) for a in BODIES for b in OPTIONS],
)
def test_a_layer_as_the_body_of_a_scan(layer, options):
    inner = Net(opset=23)
    state, row = inner.input(*SHAPE), inner.input(*SHAPE)
    following = inner.add("Mul", BODIES[layer](inner, state), np.array(0.2, np.float32))
    results = [inner.add("Add", following, row), inner.add("Neg", following)]
    body = onnx.shape_inference.infer_shapes(inner.model(results)).graph
    feeds = {"start": inner.normal(*SHAPE), "rows": inner.normal(9, *SHAPE)}
    scan = helper.make_node("Scan", list(feeds), ["last", "all"], body=body, num_scan_inputs=1)
    error = 2e-2 if "precision" in OPTIONS[options] else 1e-4
    oracle.check(oracle.model_of([scan], feeds, opset=23), feeds, rtol=error, atol=error, **OPTIONS[options])
