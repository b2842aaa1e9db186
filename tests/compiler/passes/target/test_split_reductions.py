"""Long rows: how many dispatches they take, and that cutting them loses no accuracy."""

import numpy as np
import pytest

from support import layers, oracle
from support.compiling import LARGE_GPU, checked, compiled
from support.layers import conv, ints, number
from support.marks import seeds
from support.net import Net
from vkplan.compiler.passes.target import chunks, split_reductions
from vkplan.runtime.format.target import PORTABLE

SPLIT = ["reduce", "reduce", "elementwise"]
EPSILON = 1e-5


@pytest.fixture
def short_chunks(monkeypatch):
    """Small tensors are cut as huge ones are, and their summaries are cut again."""
    monkeypatch.setattr(split_reductions, "_pays", lambda node, target: True)
    monkeypatch.setattr(split_reductions, "MOST_SUMMARIES", 24)
    monkeypatch.setattr(chunks, "SHORTEST", 16)
    monkeypatch.setattr(chunks, "LONGEST", 16)


def exported(net, x, channels, groups, rank=4):
    """GroupNorm as PyTorch writes it before opset 18."""
    rows, each = net.add("Reshape", x, ints(0, groups, -1)), [1] * (rank - 2)
    y = net.add("InstanceNormalization", rows, np.ones(groups, np.float32), np.zeros(groups, np.float32))
    y = net.add("Mul", net.add("Reshape", y, net.add("Shape", x)), net.normal(channels, *each))
    return net.add("Add", y, net.normal(channels, *each))


def native(net, x, channels, groups):
    return net.add("GroupNormalization", x, net.normal(channels), net.normal(channels), num_groups=groups)


def by_instance(net, x, channels, groups):
    return net.add("InstanceNormalization", x, net.normal(channels), net.normal(channels))


def spelled(net, x, channels, groups):
    rows = net.add("Reshape", x, ints(0, groups, -1))
    centred = net.add("Sub", rows, net.add("ReduceMean", rows, ints(-1)))
    variance = net.add("ReduceMean", net.add("Pow", centred, number(2)), ints(-1))
    y = net.add("Div", centred, net.add("Sqrt", net.add("Add", variance, number(EPSILON))))
    return net.add("Reshape", y, net.add("Shape", x))


SPELLINGS = [exported, native, by_instance, spelled]


def swish(net, x):
    return net.add("Mul", x, net.add("Sigmoid", x))


def between_convolutions(net, norm, channels, groups, *space):
    y = norm(net, conv(net, net.input(1, 8, *space), 8, channels), channels, groups)
    conv(net, swish(net, y), channels, 8)


@pytest.mark.parametrize("norm", SPELLINGS)
def test_a_large_normalisation_reads_its_input_twice(norm):
    between_convolutions(net := Net(), norm, 20, 2, 100, 99)
    result = checked(net, precision="fp16")
    assert result.kernels[1:-1] == SPLIT
    source = next(iter(result.graph)).outputs[0]
    assert len(result.graph.readers(source)) == 2
    assert all(node.outputs[0].stored.format.bits == 32 for node in list(result.graph)[1:3])


@pytest.mark.parametrize("norm", [exported, native])
def test_a_small_normalisation_is_one_dispatch_of_whole_vectors(norm):
    between_convolutions(net := Net(), norm, 80, 2, 8, 8)
    (dispatch,) = checked(net, precision="fp16").plan.dispatches[1:-1]
    assert dispatch.kernel == "reduce" and "width=1 " not in dispatch.schedule


def test_a_long_softmax_takes_its_maximum_and_its_sum_together():
    net = Net()
    net.add("Softmax", net.input(2, 50_257))
    assert checked(net).kernels == SPLIT


def test_the_parts_of_a_reduction_fit_the_bindings_that_the_whole_did():
    net, shape = Net(), (1, 16, 512, 512)
    x, residual = (net.given(np.broadcast_to(np.float32(0), shape)) for _ in range(2))
    net.add("Add", by_instance(net, x, 16, 16), residual)
    plan = compiled(net.model(), PORTABLE).plan
    assert max(len(dispatch.bindings) for dispatch in plan.dispatches) <= PORTABLE.max_storage_buffers


def with_outlier(x, place):
    x.reshape(2, 4, -1)[:, :, place] = 1e6
    return x


HARD_DATA = {
    "large mean": lambda x: x + 1e4,
    "first outlier": lambda x: with_outlier(x, 0),
    "outlier that starts a chunk": lambda x: with_outlier(x, 4096),
    "last outlier": lambda x: with_outlier(x, -1),
    "steps": lambda x: x + np.arange(x.shape[2], dtype=np.float32)[:, None] // 16 * 1e3,
    "constant": lambda x: np.full_like(x, 10_000.3),
}


@pytest.mark.parametrize("channels_innermost", [False, True])
def test_the_variance_does_not_cancel(channels_innermost):
    net = Net()
    x = net.input(2, 4, 131, 132)
    if channels_innermost:
        x = net.add("Conv", x, np.eye(4, dtype=np.float32)[:, :, None, None])
    net.add("GroupNormalization", x, np.ones(4, np.float32), np.zeros(4, np.float32), num_groups=2)
    assert compiled(net.model()).kernels[-3:-1] == SPLIT[:2]
    ((name, normal),) = net.feeds.items()
    with oracle.session(net.model()) as session:
        for case, make in HARD_DATA.items():
            data = make(normal.copy())
            rows = data.reshape(2, 2, -1).astype(np.float64)
            expected = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + EPSILON)
            (actual,) = session.run({name: data}).values()
            # A mean of 1e4 is itself rounded by up to 5e-4.
            error = 1e-3 if case == "large mean" else 2e-6
            np.testing.assert_allclose(actual.reshape(rows.shape), expected, rtol=3e-6, atol=error, err_msg=case)


@pytest.mark.usefixtures("short_chunks")
def test_special_values_stay_in_their_rows():
    net = Net()
    data = net.normal(7, 70)
    data[0, 0], data[1, 16], data[2, 69], data[3, 0] = np.inf, -np.inf, np.inf, np.nan
    data[4, :40] = data[5] = -np.inf
    x = net.given(data)
    mean = net.add("ReduceMean", x, ints(-1))
    centred = net.add("Sub", x, mean)
    variance = net.add("ReduceMean", net.add("Mul", centred, centred), ints(-1))
    shares = layers.spelled_softmax(net, x)
    with np.errstate(invalid="ignore"):
        grown = np.exp(data - data.max(1, keepdims=True))
        expected = data.mean(1, keepdims=True), data.var(1, keepdims=True), grown / grown.sum(1, keepdims=True)
    actual = oracle.run(net.model([mean, variance, shares]), net.feeds)
    oracle.assert_same(actual, dict(zip(actual, expected, strict=True)))


@pytest.mark.usefixtures("short_chunks")
@pytest.mark.parametrize("seed", seeds(6, 60))
def test_drawn_normalisations(seed):
    net = Net(seed=seed)
    groups, size, *space = (int(net.rng.integers(1, top)) for top in (5, 13, 12, 20))
    channels, norm = groups * size, SPELLINGS[seed % len(SPELLINGS)]
    x = net.input(2, channels, space[0] + 1, space[1] + 1)
    if net.rng.random() < 0.7:
        x = conv(net, x, channels, channels)
    if net.rng.random() < 0.3:
        x, channels = net.add("Concat", x, net.add("Relu", x), axis=1), 2 * channels
    y = swish(net, norm(net, x, channels, groups))
    if net.rng.random() < 0.7:
        conv(net, y, channels, 5)
    precision, storage = (str(net.rng.choice(each)) for each in (["fp32", "fp16"], ["buffer", "image"]))
    elempack = [1, 4, 8, "auto", "auto"][net.rng.integers(5)]
    net.check(atol=3e-2 if precision == "fp16" else 1e-4, precision=precision, storage=storage, elempack=elempack)


@pytest.mark.parametrize("norm", [exported, by_instance])
def test_one_plan_normalises_a_range_of_sizes(norm):
    between_convolutions(net := Net(), norm, 20, 2, "h", "w")
    assert compiled(net.model(), LARGE_GPU, dims={"h": (1, 90), "w": (2, 99)}).kernels.count("elementwise") == 1
    net.check_sizes(h=(1, 16, 90), w=(2, 16, 99), atol=1e-4)


@pytest.mark.usefixtures("short_chunks")
def test_later_stages_and_other_types_are_split_too():
    net = Net()
    x = net.input(3, 5, 90)
    net.add("LogSoftmax", x)
    net.add("ArgMax", x, axis=2)
    net.add("LayerNormalization", x, net.normal(5, 90), axis=1, outputs=3)
    net.add("ReduceMax", net.add("Cast", x, to=10), ints(0, 2))
    net.add("ReduceSum", net.add("Gather", net.given(np.arange(9) << 40), net.given(net.rng.integers(0, 9, 77))))
    net.check()
