"""Every algorithm, elempack, storage and precision gives onnxruntime's answer on a drawn geometry.

The layer under test sits between two others, so that the tensors on both its sides take the forced layout.
"""

from itertools import product

import numpy as np
import pytest

import vkplan
from support.environment import unavailable
from support.net import Net

ERROR = {"fp32": 2e-5, "fp16": 6e-3}  # at any element, relative to the largest
KERNELS = [*product(["serial", "tiled"], ["fp32", "fp16"]), ("matrix", "fp16")]
QUICK_KERNELS = [
    *product(["halves", "direct", "winograd"], ["fp16"]),
    *(pytest.param(kernel, "fp32", marks=pytest.mark.slow) for kernel in ("direct", "winograd")),
]
SLIDING = ("halo", "winograd")  # they take only windows, over enough channels

every_layout = pytest.mark.parametrize(("elempack", "storage"), list(product([1, 4, 8], ["buffer", "image"])))


@pytest.fixture
def net(request, monkeypatch):
    """Seeded by the test's name. What a run reads before writing is NaN."""
    monkeypatch.setenv("VKPLAN_POISON", "1")
    return Net(seed=list(request.node.name.encode()))


def pick(net, *choices):
    return choices[net.rng.integers(len(choices))]


def weights(net, *shape):
    return net.normal(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def first_layer(net, channels, space):
    return net.add("Conv", net.input(pick(net, 1, 1, 2), 5, *space), weights(net, channels, 5, *[1] * len(space)))


def last_layer(net, y):
    _, channels, *space = net.shape_of(y)
    net.add("Conv", y, weights(net, 6, channels, *[1] * len(space)))


def draw_channels(net, sliding):
    """Groups, and the channels that each reads and writes."""
    if sliding:
        return pick(net, 1, 1, 2), pick(net, 8, 13, 16, 35), pick(net, 3, 8, 17, 32)
    if net.rng.random() < 0.2:
        return pick(net, 3, 8, 13), 1, pick(net, 1, 1, 2)
    return pick(net, 1, 1, 2, 3), pick(net, 2, 3, 7, 8, 17), pick(net, 1, 3, 5, 8, 18)


def draw_geometry(net, operator, sliding, taps):
    """The input's spatial shape, and the attributes. They keep to what onnxruntime accepts."""
    rng, rank = net.rng, 2 if taps else pick(net, 1, 2, 2, 3)
    kernel = np.full(rank, taps) if taps else rng.integers(2 if sliding else 1, 4 if rank == 3 else 5, rank)
    strides, dilations = rng.integers(1, 2 if taps else 4, rank), rng.integers(1, 2 if taps else 3, rank)
    padding = pick(net, "pads", "pads", "SAME_UPPER", "SAME_LOWER", "VALID")
    if operator == "Conv" and padding.startswith("SAME"):
        dilations[:] = 1
    reach = (kernel - 1) * dilations + 1
    space = rng.integers(1, {1: 40, 2: 14, 3: 4}[rank], rank) + (reach - 1 if operator == "Conv" else 1)
    space += bool(taps)  # an output of one row has no window to slide
    geometry = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    if padding == "pads":
        geometry["pads"] = rng.integers(0, np.tile(reach // 2 + 1, 2))
    if operator == "ConvTranspose":
        geometry["output_padding"] = extra = rng.integers(0, strides) * pick(net, 0, 1)
        if padding != "VALID" and rng.random() < 0.3:
            geometry.pop("pads", None)
            geometry["output_shape"] = (space - 1) * strides + reach + extra - rng.integers(0, reach)
        elif padding.startswith("SAME"):
            extra[:] = 0  # onnxruntime's shape inference and its kernel would disagree
    attributes = {name: values.tolist() for name, values in geometry.items()}
    return space, attributes | {"auto_pad": "NOTSET" if padding == "pads" else padding}


def add_convolution(net, operator, kernel):
    sliding = kernel in SLIDING
    groups, fan_in, fan_out = draw_channels(net, sliding)
    space, attributes = draw_geometry(net, operator, sliding, taps=3 if kernel == "winograd" else None)
    channels = (groups * fan_out, fan_in) if operator == "Conv" else (groups * fan_in, fan_out)
    w = weights(net, *channels, *attributes["kernel_shape"])
    if kernel != "halo" and net.rng.random() < 0.25:
        w = net.given(w)
    x, bias = first_layer(net, groups * fan_in, space), pick(net, None, net.normal(groups * fan_out))
    y = net.add(operator, x, w, bias, name="subject", group=groups, **attributes)
    if pick(net, False, True):
        y = net.add("Add", y, net.input(*net.shape_of(y)))
    last_layer(net, net.add(pick(net, "Identity", "Relu", "Sigmoid", "HardSwish"), y))


def check(net, elempack, storage, precision, algorithm=()):
    """Returns the dispatches that do the work of the layer under test."""
    plan = vkplan.compile(net.model(), elempack=elempack, storage=storage, precision=precision, algorithm=algorithm)
    if {"matrix", "halo"} & set(algorithm) and not plan.target.fragments:
        unavailable("the device has no cooperative matrices")
    with vkplan.load(plan) as session:
        (actual,) = session.run(net.feeds).values()
    (expected,) = net.expected()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=ERROR[precision] * np.abs(expected).max(), strict=True)

    activations = (tensor for tensor in plan.tensors if tensor.role == "arena" and "float" in tensor.format)
    internal = sorted(activations, key=lambda tensor: tensor.lifetime)
    assert {tensor.elempack for tensor in internal} == {elempack}
    assert internal[0].storage == storage  # a later one is a buffer if its kernel cannot write whole texels
    assert storage == "image" or not plan.images
    return [dispatch for dispatch in plan.dispatches if any("subject" in node for node in dispatch.nodes)]


def kernels_of(dispatches):
    return {"serial" if dispatch.kernel == "reduce" else dispatch.kernel for dispatch in dispatches}


@every_layout
@pytest.mark.parametrize(("kernel", "precision"), [*KERNELS, *QUICK_KERNELS, ("halo", "fp16")])
def test_conv(net, kernel, precision, elempack, storage):
    add_convolution(net, "Conv", kernel)
    assert kernel in kernels_of(check(net, elempack, storage, precision, [kernel]))


def transposed_forms():
    """CI takes a chequerboard: each algorithm with each kernel and elempack, and any two choices with both storages."""
    kernels = [*KERNELS, ("halves", "fp16")]
    choices = (["gather", "col2im", "phases"], kernels, [1, 4, 8], ["buffer", "image"])
    for numbered in product(*map(enumerate, choices)):
        numbers, (algorithm, kernel, *layout) = zip(*numbered, strict=True)
        is_slow = sum(numbers) % 2 or kernel not in KERNELS
        yield pytest.param(algorithm, *kernel, *layout, marks=[pytest.mark.slow] if is_slow else [])


@pytest.mark.parametrize(("algorithm", "kernel", "precision", "elempack", "storage"), list(transposed_forms()))
def test_conv_transpose(net, algorithm, kernel, precision, elempack, storage):
    add_convolution(net, "ConvTranspose", kernel)
    dispatches = check(net, elempack, storage, precision, [algorithm, kernel])
    assert kernel in kernels_of(dispatch for dispatch in dispatches if dispatch.algorithm == algorithm)


@every_layout
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_grid_sample(net, precision, elempack, storage):
    rank = pick(net, 2, 2, 3)
    x = first_layer(net, pick(net, 3, 8, 13), net.rng.integers(2, 9, rank))
    grid = net.given(net.normal(net.shape_of(x)[0], *net.rng.integers(1, 9, rank), rank))
    attributes = {
        "mode": pick(net, "nearest", "linear", "cubic" if rank == 2 else "linear"),
        "padding_mode": pick(net, "zeros", "border", "reflection"),
        "align_corners": pick(net, 0, 1),
    }
    last_layer(net, net.add("GridSample", x, grid, name="subject", **attributes))
    assert check(net, elempack, storage, precision)


@every_layout
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_transpose(net, precision, elempack, storage):
    rank = pick(net, 1, 2, 3)
    x = first_layer(net, pick(net, 3, 8, 13), net.rng.integers(2, 12, rank))
    last_layer(net, net.add("Transpose", x, perm=net.rng.permutation(rank + 2).tolist()))
    check(net, elempack, storage, precision)
