"""What costs a dispatch and what does not. Each fused graph is also evaluated against onnxruntime."""

import re

import numpy as np
import pytest

from support import layers
from support.compiling import LARGE_GPU, checked, compiled
from support.layers import conv, ints, linear, number, weights
from support.net import Net
from vkplan.runtime.format.target import PORTABLE

both_precisions = pytest.mark.parametrize("precision", ["fp32", "fp16"])


@pytest.fixture
def net():
    return Net()


def deconvolution(net, auto_pad):
    """The uncropped result is 12 × 13, so that SAME takes 2 rows and an odd 1 column."""
    x, kernel = net.input(1, 6, 5, 6), weights(net, 6, 5, 4, 3)
    y = net.add("ConvTranspose", x, kernel, net.normal(5), strides=[2, 2], auto_pad=auto_pad)
    net.add("LeakyRelu", net.add("Add", y, net.input(1, 5, 10, 12)))


@both_precisions
@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_a_direct_deconvolution_is_one_dispatch_with_all_that_follows_it(net, auto_pad, precision):
    deconvolution(net, auto_pad)
    plan = checked(net, algorithm="gather", precision=precision).plan
    (dispatch,) = plan.dispatches
    assert dispatch.algorithm == "gather"
    assert [re.sub(r"\W.*", "", name) for name in dispatch.nodes] == ["ConvTranspose", "Add", "LeakyRelu"]
    assert plan.arena_bytes == 0


@pytest.mark.parametrize(("auto_pad", "crop", "column"), [("SAME_UPPER", "1, 0", ""), ("SAME_LOWER", "1, 1", " + 1")])
def test_the_dumps_show_padding_become_a_crop_and_then_an_offset(net, tmp_path, auto_pad, crop, column):
    deconvolution(net, auto_pad)
    compiled(net.model(), algorithm="gather", dump_ir=tmp_path)
    dumps = {path.stem[3:]: path.read_text() for path in tmp_path.iterdir()}
    assert f"padding: {auto_pad}" in dumps["import"] and "crop:" not in dumps["import"]
    assert f"crop: {crop}\n" in dumps["fold_padding"] and "padding:" not in dumps["fold_padding"]
    assert "crop:" not in dumps["choose_algorithms"]
    offsets = re.findall(r"let e\d+ = (?:y\d - t\d|-t\d \+ y\d)(.*)", dumps["choose_algorithms"])
    assert offsets == [" + 1", column]
    assert not any("12, 13]" in text for text in dumps.values())


def test_a_direct_deconvolution_runs_right(net):
    deconvolution(net, "SAME_LOWER")
    net.check(algorithm="gather")


@pytest.mark.parametrize(("target", "precision"), [(LARGE_GPU, "fp16"), (PORTABLE, "fp32")], ids=["large", "portable"])
def test_resnet50_takes_little_more_than_a_dispatch_for_each_convolution(net, target, precision):
    layers.resnet(net)
    assert 53 < len(checked(net, target=target, precision=precision).kernels) <= 60


@both_precisions
@pytest.mark.parametrize(("shape", "axis"), [((3, 5, 40), -1), ((2, 19, 6, 7), 1), ((1000,), 0)])
def test_a_spelled_out_softmax_is_one_dispatch(net, shape, axis, precision):
    layers.spelled_softmax(net, net.input(*shape), axis)
    assert checked(net, precision=precision).kernels == ["reduce"]


@both_precisions
@pytest.mark.parametrize("residual", [False, True])
def test_a_spelled_out_layer_norm_is_one_dispatch(net, residual, precision):
    x = net.input(2, 7, 96)
    layers.spelled_layer_norm(net, net.add("Add", x, net.input(2, 7, 96)) if residual else x, 96)
    assert checked(net, precision=precision).kernels == ["reduce"]


def test_the_square_of_an_rms_norm_never_reaches_memory(net):
    x = net.add("MatMul", net.input(7, 32), net.normal(32, 96))
    mean = net.add("ReduceMean", net.add("Pow", x, np.array(2, np.float32)), ints(-1))
    net.add("Mul", net.add("Div", x, net.add("Sqrt", mean)), net.normal(96))
    result = checked(net, precision="fp16")
    assert result.kernels == ["matrix", "reduce"]
    assert [tensor.name for tensor in result.plan.tensors if tensor.role == "arena"] == [x]


def test_reductions_over_different_rows_stay_apart(net):
    layers.spelled_softmax(net, layers.spelled_softmax(net, net.input(12, 12), 0), 1)
    assert checked(net).kernels == ["reduce", "reduce"]


def pixel_shuffle(net, x):
    spread = net.add("Transpose", net.add("Reshape", x, ints(1, 4, 2, 2, 6, 6)), perm=[0, 1, 4, 2, 5, 3])
    return net.add("Reshape", spread, ints(1, 4, 12, 12))


def channel_shuffle(net, x):
    mixed = net.add("Transpose", net.add("Reshape", x, ints(1, 2, 8, 6, 6)), perm=[0, 2, 1, 3, 4])
    return net.add("Reshape", mixed, ints(1, 16, 6, 6))


def swapped_halves(net, x):
    return net.add("Concat", *net.add("Split", x, ints(5, 11), axis=1, outputs=2)[::-1], axis=1)


PERMUTATIONS = {
    "reshape": lambda net, x: net.add("Reshape", x, ints(1, 16, 4, 9)),
    "transpose": lambda net, x: net.add("Transpose", x, perm=[0, 3, 1, 2]),
    "depth to space": lambda net, x: net.add("DepthToSpace", x, blocksize=2),
    "depth to space by channel": lambda net, x: net.add("DepthToSpace", x, blocksize=2, mode="CRD"),
    "space to depth": lambda net, x: net.add("SpaceToDepth", x, blocksize=2),
    "spelled pixel shuffle": pixel_shuffle,
    "channel shuffle": channel_shuffle,
}
VIEWS = PERMUTATIONS | {
    "slice": lambda net, x: net.add("Slice", x, ints(1, 5), ints(14, -9), ints(1, 3), ints(1, -2)),
    "split and concat": swapped_halves,
    "concat with an input": lambda net, x: net.add("Concat", x, net.input(1, 3, 6, 6), x, axis=1),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_between_two_layers_costs_no_dispatch(net, view):
    y = VIEWS[view](net, conv(net, net.input(1, 8, 6, 6), 8, 16, 3))
    conv(net, y, net.shape_of(y)[1], 8, 3)
    assert len(checked(net).kernels) == 2


@pytest.mark.parametrize("view", PERMUTATIONS)
def test_a_permutation_of_the_last_layer_is_done_by_its_stores(net, view):
    net.add("Tanh", PERMUTATIONS[view](net, conv(net, net.input(1, 8, 6, 6), 8, 16, 3)))
    assert len(checked(net).kernels) == 1


def test_each_part_of_a_split_is_read_in_place(net):
    for part in net.add("Split", conv(net, net.input(1, 8, 6, 6), 8, 24), axis=1, num_outputs=3, outputs=3):
        conv(net, part, 8, 4, 3)
    assert len(checked(net).kernels) == 4


def test_the_skips_and_deconvolutions_of_a_unet_add_no_copies(net):
    layers.unet(net, side=16, levels=2)
    layer_count = sum(node.op_type in ("Conv", "ConvTranspose", "MaxPool") for node in net.nodes)
    assert len(checked(net).kernels) == layer_count


def test_transposes_that_cancel_leave_nothing_to_tile(net):
    there = net.add("Transpose", net.input(40, 50, 60), perm=[2, 0, 1])
    assert compiled(net.model()).kernels == ["transpose"]
    net.add("Transpose", net.add("Relu", there), perm=[1, 2, 0])
    assert checked(net).kernels == ["elementwise"]


@both_precisions
@pytest.mark.parametrize("widths", [(32, 32, 32), (64, 16, 16)])
def test_query_key_and_value_are_one_product(net, widths, precision):
    x = net.input(2, 9, 32)
    for width, order in zip(widths, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True):
        layers.heads_of(net, linear(net, x, 32, width), 2, order)
    assert len(checked(net, precision=precision).kernels) == 1


def test_a_sibling_that_needs_the_others_result_is_not_merged(net):
    x = net.input(9, 32)
    first = net.add("Softmax", linear(net, x, 32, 32), axis=0)
    net.add("Mul", linear(net, x, 32, 32), first)
    checked(net)


def test_an_encoder_layer_is_seven_dispatches(net):
    layers.encoder(net, layers=2)
    layer = ["matrix", "attention", "matrix", "reduce", "matrix", "matrix", "reduce"]
    assert checked(net, precision="fp16").kernels == 2 * layer


def test_a_costly_prologue_is_computed_once_and_not_for_each_tap(net):
    conv(net, net.add("Erf", net.add("Exp", net.input(1, 16, 12, 12))), 16, 16, 3)
    assert len(checked(net).kernels) == 2


def test_padding_does_not_pass_through_a_fused_prologue(net):
    conv(net, net.add("Add", net.input(1, 16, 12, 12), number(3)), 16, 16, 3)
    assert len(checked(net).kernels) == 1


def test_a_long_chain_is_cut_into_kernels_of_bounded_size(net):
    x = net.input(5, 8)
    for step in range(400):
        x = net.add("Sin", net.add("Add", x, number(step)))
    assert 1 < len(checked(net).kernels) < 20


@pytest.mark.parametrize("operator", ["Sum", "Mean", "Max", "Concat"])
def test_one_node_may_have_hundreds_of_operands(net, operator):
    net.add(operator, *(net.input(2, 4) for _ in range(520)), **({"axis": 0} if operator == "Concat" else {}))
    assert len(checked(net, target=PORTABLE).kernels) < 100


def test_one_long_reduction_is_spread_over_the_device(net):
    net.add("ReduceMean", net.given(np.abs(net.normal(2, 100_003))), ints(1))
    partial, _ = checked(net).plan.dispatches
    assert partial.grid[0] >= LARGE_GPU.cores // 2
