import numpy as np
import pytest

from support.net import Net


def batch_parameters(net, *shape):
    return net.normal(*shape), net.normal(*shape), net.normal(*shape), np.abs(net.normal(*shape)) + 0.1


def test_batch_normalization_of_any_rank():
    net = Net()
    for shape in [(4, 5), (2, 5, 3), (2, 5, 3, 1, 2)]:
        net.add("BatchNormalization", net.input(*shape), *batch_parameters(net, 5), epsilon=0.01)
    net.check()


def test_batch_normalization_once_had_statistics_for_each_position():
    net = Net(opset=7)
    net.add("BatchNormalization", net.input(2, 3, 4), *batch_parameters(net, 3, 4), spatial=0)
    net.check()


def test_batch_normalization_in_training():
    net = Net()
    parameters = map(net.given, batch_parameters(net, 5))
    net.add("BatchNormalization", net.input(3, 5, 4), *parameters, outputs=3, training_mode=1, momentum=0.7)
    net.check()


def test_a_large_mean_does_not_cancel_the_variance():
    net = Net()
    x = net.given((512 + net.rng.integers(-16, 17, (1, 4, 8, 8)) / 16).astype(np.float32))  # its sums are exact
    net.add("InstanceNormalization", x, net.normal(4), net.normal(4))
    net.add("LayerNormalization", x, net.normal(8, 8), axis=2)
    net.check(atol=1e-3)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_layer_and_rms_normalization(axis):
    net, shape = Net(opset=23), (2, 5, 7)
    x = net.input(*shape)
    net.add("LayerNormalization", x, net.normal(*shape[axis:]), net.normal(*shape[axis:]), outputs=3, axis=axis)
    net.add("RMSNormalization", x, net.normal(*shape[axis:]), axis=axis, epsilon=0.1)
    net.check()


def test_half_squares_do_not_overflow():
    net = Net(opset=23)
    x, scale = net.given((net.normal(3, 48) * 900).astype(np.float16)), net.normal(48).astype(np.float16)
    net.add("LayerNormalization", x, scale)
    net.add("RMSNormalization", x, scale)
    net.check(rtol=4e-3, atol=4e-3)


@pytest.mark.parametrize("groups", [1, 3, 6])
def test_group_normalization(groups):
    net = Net(opset=21)
    net.add("GroupNormalization", net.input(2, 6, 3, 5), net.normal(6), net.normal(6), num_groups=groups)
    net.check()


def test_lp_normalization_leaves_zero_rows_alone():
    net = Net()
    x = net.given(net.normal(3, 5, 4) * np.float32([1, 0, 1]).reshape(3, 1, 1))
    net.add("LpNormalization", x, axis=1, p=1)
    net.add("LpNormalization", x)
    net.check()


def test_local_and_mean_variance_normalization():
    net = Net()
    x = net.input(2, 7, 3, 4)
    net.add("LRN", x, size=5, alpha=0.3, beta=0.6, bias=2.0)
    net.add("MeanVarianceNormalization", x)
    net.add("MeanVarianceNormalization", x, axes=[1, 2])
    net.check()


def test_normalisations_of_ranged_sizes():
    net = Net()
    x = net.input("n", 6, "m", 4)
    net.add("BatchNormalization", x, *batch_parameters(net, 6))
    net.add("InstanceNormalization", x, net.normal(6), net.normal(6))
    net.add("GroupNormalization", x, net.normal(6), net.normal(6), num_groups=2)
    net.add("LayerNormalization", x, net.normal(4), net.normal(4))
    net.check_sizes(n=(1, 3, 2), m=(1, 50, 7))


def test_a_scale_of_the_wrong_size_is_refused():
    net = Net()
    net.add("LayerNormalization", net.input(2, 6), net.normal(5))
    net.check_refused("does not broadcast")
