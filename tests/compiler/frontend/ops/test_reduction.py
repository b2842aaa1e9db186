import numpy as np
import onnx
import pytest

from support.net import Net

EXACT = ["ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceSumSquare"]
ALL = [*EXACT, "ReduceMean", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"]


@pytest.mark.parametrize(("axes", "keepdims"), [([1], 1), ([-1, 0], 0), ([], 0), ([2], 0)])
def test_every_reduction(axes, keepdims):
    net = Net()
    x = net.given(net.rng.uniform(0.5, 1.5, (2, 5, 1, 7)).astype(np.float32))
    for operator in ALL:
        net.add(operator, x, np.array(axes, np.int64), keepdims=keepdims)
    net.check()


def test_axes_were_once_an_attribute():
    net = Net(opset=11)
    x = net.given(np.abs(net.normal(2, 5, 3)))
    for operator in ALL:
        net.add(operator, x, axes=[0, -1])
    net.check()


def test_no_axes_can_mean_no_reduction():
    net = Net()
    x = net.input(3, 4)
    for operator in EXACT:
        net.add(operator, x, noop_with_empty_axes=1)
    net.add("ReduceSum", net.input())
    net.check()


def test_an_empty_set_gives_the_identity():
    net = Net()
    x = net.input(2, 0, 3)
    for operator in sorted(set(ALL) - {"ReduceMean"}):
        net.add(operator, x, np.array([1]))
    net.add("ReduceSum", x, np.array([2]))
    net.check()


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_reductions(dtype):
    net = Net()
    x = net.given(net.rng.integers(-9, 9, (6, 5)).astype(dtype))
    for operator in [*EXACT, "ReduceMean"]:
        net.add(operator, x, np.array([1]))
    net.check()


def test_half_sums_do_not_overflow():
    net = Net()
    x = net.given(net.rng.uniform(200, 400, (2, 600)).astype(np.float16))
    net.add("ReduceMean", x, np.array([1]))
    net.add("ReduceL2", x, np.array([1]))
    net.check(rtol=2e-3)


def test_log_sum_exp_is_stable():
    net = Net()
    rows = [[1000, 1001, 999], [-1000, -1001, -999], [-np.inf, 0, 1], [-np.inf] * 3]
    net.add("ReduceLogSumExp", net.given(np.float32(rows)), np.array([1]))
    net.check()


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint8])
def test_ties_go_to_the_first_or_last_position(dtype):
    net = Net()
    x = net.given(net.rng.integers(0, 3, (4, 37, 3)).astype(dtype))
    for operator in ("ArgMax", "ArgMin"):
        net.add(operator, x, axis=1, keepdims=0)
        net.add(operator, x, axis=-1, select_last_index=1)
    net.check()


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_family_keeps_its_old_meaning(opset):
    net = Net(opset=opset)
    x = net.given(np.round(net.normal(2, 7, 3, 5) * 3) - 120)
    for operator in ("Softmax", "LogSoftmax", "Hardmax"):
        net.add(operator, x)
        net.add(operator, x, axis=-2)
    net.check()


def test_masked_scores_get_no_weight():
    net = Net()
    net.add("Softmax", net.given(np.float32([[1, -np.inf, 2], [-3e38, -3e38, -3e38], [3e38, 0, -3e38]])))
    net.check()


def test_rows_of_ranged_length():
    net = Net()
    x = net.input("n", "m", 3)
    net.add("ReduceMean", x, np.array([0, 1]))
    net.add("ArgMax", x, axis=1)
    net.add("Softmax", x, axis=1)
    net.check_sizes(n=(1, 4, 3), m=(1, 300, 33))


def test_a_confident_log_softmax_keeps_its_digits():
    net = Net()
    net.add("LogSoftmax", net.given(np.float32([[0, -20, -20], [5, 5, -15]])))
    tiny, half = 2 * np.exp(-20), np.log(0.5)
    np.testing.assert_allclose(net.run()[0], [[-tiny, -20, -20], [half, half, half - 20]], rtol=1e-4)


@pytest.mark.skipif(not onnx.defs.has("LogCumSumExp"), reason="this onnx is older than the operator")
def test_running_log_sum_exp_spans_any_range():
    net = Net(opset=29)
    x = net.normal(3, 37) * 100
    x[1, :5], x[2, 20] = -np.inf, np.inf
    net.add("LogCumSumExp", net.given(x), axis=1)
    np.testing.assert_allclose(net.run()[0], np.logaddexp.accumulate(x.astype(float), 1), rtol=1e-5, atol=1e-5)
