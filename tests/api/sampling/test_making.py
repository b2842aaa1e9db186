"""A sample lets a right driver pass, and is small."""

import sys
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import pytest

import vkplan
from support import oracle
from support.decoders import NEW, PAST, FedBack, decoder, tokens
from support.net import Net
from support.random_graphs import RandomGraph
from support.small_models import convolutions, doubling, normal, perceptron
from support.third_party import fetch, sample_inputs
from vkplan.runtime.driver_check import disagreement, filled
from vkplan.sampling import excerpts
from vkplan.sampling.allowances import can_show_a_fault


def passed(model, sample, **options):
    """The sample's outputs by name, once the driver here has passed it."""
    plan = vkplan.compile(model, sample=sample, **options)
    vkplan.load(plan).close()
    return {each.name: each for each in plan.sample.outputs}


@pytest.mark.parametrize(("precision", "caught"), [("fp32", 0.003), ("fp16", 0.06)])
def test_the_allowance_follows_the_precision(precision, caught):
    feeds = {"x": normal(4, 16)}
    (expected,) = passed(perceptron(), feeds, precision=precision).values()
    right = oracle.reference(perceptron(), feeds)["squash"]
    assert not disagreement(right * (1 + caught / 6), expected)
    assert "away from the right answer" in disagreement(right * (1 + caught), expected)


def test_an_argmax_may_differ_just_where_it_is_a_near_tie():
    x = normal(200, 10)
    x[7, [2, 5]] = 9, 9.000001
    (expected,) = passed(oracle.single("ArgMax", {"x": x}, axis=1, keepdims=0), {"x": x}).values()
    labels = x.argmax(1)
    assert not disagreement(np.where(np.arange(200) == 7, 2, labels), expected)
    assert disagreement(np.where(np.arange(200) == 7, 0, labels), expected)


def test_integers_that_no_rounding_moves_are_exact():
    x = np.arange(100_000, 100_012).reshape(2, 6)
    assert passed(doubling((2, 6), dtype=np.int64), x)["y"].allowance == 0


def test_a_quantised_network_in_fp16():
    net, step, zero = Net(), np.array(0.05, np.float32), np.array(0, np.int8)
    x = net.input(8, 32)
    for _ in range(3):
        codes = net.add("QuantizeLinear", x, step, zero)
        x = net.add("MatMul", net.add("DequantizeLinear", codes, step, zero), net.normal(32, 32) / np.float32(6))
    assert all(map(can_show_a_fault, passed(net.model(), net.feeds, precision="fp16").values()))


def test_nan_and_infinity_are_expected_where_they_are_right():
    x = np.float32([-1, 0, 2, 30, np.inf])
    (expected,) = passed(oracle.single("Log", {"x": x}), x).values()
    np.testing.assert_allclose(np.frombuffer(expected.data), [np.nan, -np.inf, np.log(2), np.log(30), np.inf], 1e-6)


def test_random_operators_are_checked_and_start_afresh():
    model = oracle.single("RandomNormalLike", {"x": normal(64)})
    assert can_show_a_fault(passed(model, normal(64))["y0"])
    with vkplan.load(vkplan.compile(model, sample=normal(64, seed=1))) as ours, oracle.session(model) as plain:
        oracle.assert_same(ours.run({"x": normal(64)}), plain.run({"x": normal(64)}))


def test_a_decoder_is_checked_and_its_cache_is_left_empty():
    model, dims = decoder("grouped", 1), {"batch": 1, NEW: (1, 8), PAST: (0, 24)}
    plan = vkplan.compile(model, dims=dims, state="auto", sample=tokens(5, 5))
    assert can_show_a_fault(*plan.sample.outputs)
    with vkplan.load(plan) as session:
        assert not any(array.size for array in session.get_state().values())
        oracle.assert_same(session.run(tokens(3, 3)), FedBack.of_decoder(model).run(tokens(3, 3)), atol=1e-4)


def test_a_size_from_the_data_is_checked_unless_a_rounding_could_change_it():
    net = Net()
    x = net.given(np.linspace(0, 1, 11, dtype=np.float32))
    sure, unsure = (net.add("NonZero", net.add("Greater", x, np.array(at, np.float32))) for at in (0.55, 0.5))
    outputs = passed(net.model(), net.feeds)
    assert outputs[sure].shape == (1, 5) and unsure not in outputs
    with pytest.raises(vkplan.InputError, match=r"has shape \[1, 5\], which is outside the plan's ranges"):
        vkplan.compile(net.model(), sample=net.feeds, dims={sure: (0, 3)})


def test_pinned_inputs_and_sequences():
    net = Net()
    x = net.add("Mul", net.input(3, 4), net.input(1))
    net.add("SplitToSequence", x)
    assert len(passed(net.model(), {"x0": net.feeds["x0"]}, constants={"x1": 2.5})) == 3
    joining = oracle.single("ConcatFromSequence", {"xs": normal(2)}, axis=0)
    joining.graph.input[0].CopyFrom(onnx.helper.make_tensor_sequence_value_info("xs", onnx.TensorProto.FLOAT, None))
    outputs = passed(joining, {"xs": [normal(2), normal(3)]}, shapes={"xs[0]": (2,), "xs[1]": (3,)})
    assert outputs["y0"].shape == (5,)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float64])
def test_without_onnxruntime_the_portable_variant_gives_the_answer(dtype, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    (expected,) = passed(doubling([3], dtype=dtype), [1.0, -2.5, 7.0]).values()
    assert np.frombuffer(expected.data).tolist() == [2, -5, 14]


def test_with_neither_the_error_names_both(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setenv("VKPLAN_DEVICE", "absent")
    with pytest.raises(vkplan.Error, match=r"no Vulkan device(.|\n)*pip install onnxruntime"):
        vkplan.compile(doubling(), target="portable", sample=normal(2, 3))


def test_a_type_that_cannot_be_compared_has_its_shape_checked():
    model = oracle.single("Cast", {"x": normal(4)}, to=onnx.TensorProto.FLOAT8E4M3FN)
    assert [(each.shape, each.data) for each in passed(model, normal(4)).values()] == [((4,), b"")]


def test_of_a_large_picture_the_plan_holds_the_part_that_is_not_blank():
    x = np.zeros((1, 3, 256, 256), np.float32)
    x[0, 1, 100:180] = normal(80, 256)
    plan, plain = (vkplan.compile(convolutions(x.shape), target="portable", sample=each) for each in (x, None))
    assert len(plan.to_bytes()) - len(plain.to_bytes()) < 112 << 10
    channels = filled(*plan.sample.inputs, x.dtype)[0]
    assert len({each.tobytes() for each in channels}) == 3 and np.count_nonzero(channels) > x.size / 2
    vkplan.load(plan).close()


def test_an_input_is_held_whole_if_its_repeated_part_might_pass_a_bound():
    x = np.zeros(40_000, np.float32)
    x[[3, 50, 700]] = 1
    model = oracle.single("NonZero", {"x": x}, shapes={"x": ["n"]})
    assert passed(model, x, dims={"n": x.size})["y0"].shape == (1, 9)
    assert passed(model, x, dims={"n": x.size, "y0": (0, 4)})["y0"].shape == (1, 3)


def test_if_a_part_shows_nothing_the_plan_holds_the_whole(caplog):
    x = np.zeros(40_000, np.float32)
    x[-10:] = normal(10)
    model = oracle.single("Slice", {"x": x}, {"starts": np.int64([-10]), "ends": np.int64([x.size])})
    assert vkplan.compile(model, target="portable", sample=x).sample.inputs[0].data == x.tobytes()
    assert "holds all of the sample's inputs" in caplog.text


@pytest.mark.parametrize("shape", [(0,), (), (64, 64, 64), (3, 1000, 1000), (21, 30, 77, 2)])
def test_the_compared_elements_are_few_and_visit_every_column(shape):
    size = int(np.prod(shape))
    places = np.arange(0, size, excerpts.stride_for(size, outputs=1))
    assert min(size, excerpts.OUTPUT_ELEMENTS // 2) <= len(places) <= excerpts.OUTPUT_ELEMENTS
    assert not size or not shape or len(set(places % shape[-1])) == shape[-1]


@pytest.mark.parametrize("level", [-1, 1], ids=["zeros", "all-alike"])
def test_a_sample_that_can_show_nothing_is_warned_of(level, caplog):
    x = np.full(12, level, np.float32)
    passed(oracle.single("Relu", {"x": x}), x)
    assert "the sample can show little" in caplog.text


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({}, "does not fit the plan: missing input"),
        ({"x": normal(5), "at": [1], "z": 1}, "unknown input 'z'"),
        ({"x": normal(6), "at": [1]}, r"has shape \[6\], but the plan takes \[5\]"),
        ({"x": normal(5), "at": [1.5]}, "must be int64"),
        ({"x": "x.npy", "at": [1]}, "give real numbers"),
        (normal(5), "say which input"),
        ({"x": normal(5), "at": [9]}, "the model cannot run the sample: .*Gather"),
    ],
)
def test_a_sample_that_does_not_fit_is_refused(sample, message):
    with pytest.raises(vkplan.InputError, match=message):
        vkplan.compile(oracle.single("Gather", {"x": normal(5), "at": np.int64([1])}), sample=sample)


def test_the_files_of_a_sample(cli):
    onnx.save(doubling(source="a=b"), "m.onnx")
    np.save("x.npy", normal(2, 3))
    np.savez("x.npz", **{"a=b": normal(2, 3)})
    compiling = ["compile", "m.onnx", "--json", "--sample"]
    for text in ("x.npy", "x.npz", "a=b=x.npy", "a=b=x.npz"):
        assert cli(*compiling, text).json["sample"]["inputs"][0]["name"] == "a=b"
    assert "given twice" in cli(*compiling, "x.npz", "--sample", "a=b=x.npy", code=1).err
    assert "--sample NAME=x.npy" in cli(*compiling, "x.npz", "--sample", "x.npy", code=1).err
    assert "absent.npy" in cli(*compiling, "a=absent.npy", code=1).err
    assert "write it like x=x.npy" in cli(*compiling, "photo.png", code=2).err


@pytest.mark.parametrize("seed", [pytest.param(n, marks=() if n < 8 else pytest.mark.slow) for n in range(200)])
def test_a_right_driver_passes_the_sample_of_a_random_graph(seed):
    sketch = (graph := RandomGraph(seed)).grow()
    dims = {name: (min(sizes), max(sizes)) for name, sizes in graph.ranged.items()}
    assert passed(sketch.model(), sketch.feeds(graph.ranged)[0], dims=dims, precision=["fp32", "fp16"][seed % 2])


def with_holes(constant):
    data = np.frombuffer(constant.data, np.uint8).copy()
    data[4096:][np.arange(data[4096:].size) % 128 < 16] = 0
    return replace(constant, data=data.tobytes())


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", ["ocr-detector", "ocr-recogniser", "ocr-direction", "minilm", "minilm-int8", "magika"])
def test_a_real_model_passes_and_fails_if_an_eighth_of_its_weights_is_lost(name, precision):
    inputs = sample_inputs(name)
    shapes = {key: value.shape for key, value in inputs.items()}
    plan = vkplan.compile(fetch(name), shapes=shapes, precision=precision, sample=inputs)
    vkplan.load(plan).close()
    with pytest.raises(vkplan.DeviceError, match="fails the plan's sample"):
        vkplan.load(replace(plan, constants=tuple(map(with_holes, plan.constants))))
