"""What onnxruntime's own quantisers make of a model runs, and gives onnxruntime's answer."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnxruntime import quantization

import vkplan
from support.net import Net
from support.oracle import ON_EVALUATOR, check, single

MICROSOFT = "com.microsoft"


def quantised(net, folder, operator, **options):
    """With weights of seven bits: without VNNI, onnxruntime saturates sums of pairs of full ones."""
    model = net.model()
    for output in model.graph.output:
        output.type.tensor_type.elem_type = TensorProto.FLOAT
    extras = {"DefaultTensorType": TensorProto.FLOAT}
    quantization.quantize_dynamic(model, folder / "q.onnx", reduce_range=True, extra_options=extras, **options)
    model = onnx.load(folder / "q.onnx")
    assert operator in {node.op_type for node in model.graph.node}
    return model


def lstm(direction, steps, batch, features=6, hidden=5, bare=False):
    net, count = Net(opset=21), 1 + (direction == "bidirectional")
    weights = net.normal(count, 4 * hidden, features) / 2, net.normal(count, 4 * hidden, hidden) / 2
    operands = [net.input(steps, batch, features), *weights]
    if not bare:
        states = net.input(count, batch, hidden), net.input(count, batch, hidden)
        operands += [net.normal(count, 8 * hidden), None, *states, net.normal(count, 3 * hidden)]
    net.add("LSTM", *operands, outputs=3, hidden_size=hidden, direction=direction)
    return net


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("direction", "steps", "batch", "weight_type"),
    [("forward", 1, 1, "QInt8"), ("reverse", 4, 3, "QUInt8"), ("bidirectional", 5, 2, "QInt8")],
)
def test_lstm(tmp_path, direction, steps, batch, weight_type, per_channel):
    net, weight_type = lstm(direction, steps, batch), quantization.QuantType[weight_type]
    check(quantised(net, tmp_path, "DynamicQuantizeLSTM", weight_type=weight_type, per_channel=per_channel), net.feeds)


def test_lstm_from_a_zero_state_at_ranged_sizes(tmp_path):
    net = lstm("bidirectional", "steps", "batch", bare=True)
    feeds = [{"x0": net.normal(steps, batch, 6)} for steps, batch in ((1, 3), (7, 1), (4, 2))]
    check(quantised(net, tmp_path, "DynamicQuantizeLSTM"), feeds, dims={"steps": (1, 7), "batch": (1, 3)})


@pytest.mark.skipif(ON_EVALUATOR, reason="the evaluator makes no plan")
def test_lstm_weights_stay_small(tmp_path):
    net = lstm("forward", 3, 1, features=256, hidden=256, bare=True)
    plan, codes = vkplan.compile(quantised(net, tmp_path, "DynamicQuantizeLSTM")), 2 * 4 * 256 * 256
    assert sum(len(constant.data) for constant in plan.constants) + plan.arena_bytes < 1.2 * codes


@pytest.mark.parametrize(("per_channel", "unidirectional"), [(False, 1), (True, 0)])
def test_attention(tmp_path, per_channel, unidirectional):
    net = Net(opset=21)
    operands = net.input(2, 5, 12), net.normal(12, 36) / 3, net.normal(36), net.given(np.int32([5, 3]))
    net.add("Attention", *operands, domain=MICROSOFT, num_heads=3, unidirectional=unidirectional)
    check(quantised(net, tmp_path, "QAttention", per_channel=per_channel), net.feeds)


@pytest.mark.parametrize("segmented", [False, True])
def test_embeddings(segmented):
    rng = np.random.default_rng(0)
    shapes = {"token": (11, 8), "position": (6, 8), "segment": (2, 8), "gain": (8,), "shift": (8,)}

    def for_each(kind, make):
        return {f"{name} {kind}": make(name) if segmented or name != "segment" else None for name in shapes}

    inputs = {
        "tokens": rng.integers(0, 11, (2, 5), np.int32),
        "segments": rng.integers(0, 2, (2, 5), np.int32) if segmented else None,
    }
    constants = (
        for_each("codes", lambda name: rng.integers(0, 256, shapes[name], np.uint8))
        | {"mask": np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])}
        | for_each("scale", lambda _: np.float32(rng.uniform(0.01, 0.03)))
        | for_each("zero", lambda _: rng.integers(100, 150, dtype=np.uint8))
    )
    check(single("QEmbedLayerNormalization", inputs, constants, outputs=2, domain=MICROSOFT), inputs)
