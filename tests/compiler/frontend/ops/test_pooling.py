import numpy as np
import pytest

from support.net import Net


def draw_window(rng, rank):
    kernel = rng.integers(1, 4, rank)
    window = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 4, rank).tolist()}
    if rng.random() < 0.3:
        strides = np.minimum(window["strides"], kernel).tolist()  # onnxruntime would pad by a negative amount
        return window | {"strides": strides, "auto_pad": str(rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))}
    return window | {
        "pads": rng.integers(0, np.tile(kernel, 2)).tolist(),
        "dilations": rng.integers(1, 3, rank).tolist(),
        "ceil_mode": int(rng.integers(2)),
    }


@pytest.mark.parametrize("seed", range(12))
def test_drawn_windows(seed):
    net, rank = Net(seed=seed), 1 + seed % 3
    x = net.given(net.normal(2, 3, *net.rng.integers(5, 9, rank)) - 2)  # a padded zero would win
    net.add("MaxPool", x, **draw_window(net.rng, rank))
    net.add("MaxPool", x, outputs=2, storage_order=seed % 2, **draw_window(net.rng, rank))
    net.add("AveragePool", x, **draw_window(net.rng, rank))
    net.add("AveragePool", x, count_include_pad=1, **draw_window(net.rng, rank))
    net.add("LpPool", x, p=1 + seed // 4, **draw_window(net.rng, rank))
    net.check()


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.uint8])
def test_the_first_of_equal_maxima_is_the_index(dtype):
    net = Net()
    x = net.given(net.rng.integers(-1, 2, (2, 2, 5, 6)).astype(dtype))
    net.add("MaxPool", x, outputs=2, kernel_shape=[3, 2], pads=[1, 1, 1, 0])
    net.check()


def test_global_pools():
    net = Net(opset=21)
    for x in (net.input(2, 5, 7), net.input(1, 3, 1, 1), net.input(2, 3, 4, 3, 5)):
        net.add("GlobalMaxPool", x)
        net.add("GlobalAveragePool", x)
        net.add("GlobalLpPool", x, p=3)
    net.check()


def test_pools_of_ranged_sizes():
    net = Net()
    x = net.input("n", 3, "h", "w")
    window = {"kernel_shape": [3, 2], "strides": [2, 2]}
    net.add("MaxPool", x, outputs=2, pads=[1, 0, 1, 1], ceil_mode=1, **window)
    net.add("AveragePool", x, auto_pad="SAME_LOWER", **window)
    net.add("AveragePool", x, pads=[1, 1, 1, 0], ceil_mode=1, count_include_pad=1, **window)
    net.add("GlobalAveragePool", x)
    net.check_sizes(n=(1, 3, 2), h=(1, 12, 7), w=(1, 9, 8))


def test_unpooling_puts_maxima_back():
    net = Net()
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    net.add("MaxUnpool", *net.add("MaxPool", net.input(2, 3, 4, 6), outputs=2, **window), **window)
    net.add(
        "MaxUnpool", *net.add("MaxPool", net.input(2, 3, 5, 7), outputs=2, **window), np.array([2, 3, 5, 7]), **window
    )
    net.check()


def test_a_window_may_be_larger_than_the_input():
    net = Net()
    x = net.input(1, 2, "h", 4)
    for operator, attributes in [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]:
        net.add(operator, x, kernel_shape=[3, 2], strides=[3, 2], **attributes)
    net.check_sizes(h=(1, 2, 3, 7))
