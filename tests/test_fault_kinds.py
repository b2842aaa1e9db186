"""Valid models of the kinds that GPU runtimes are known to get wrong."""

from itertools import product

import numpy as np
import pytest
from onnx import helper

from support.oracle import assert_same, check, model_of, reference, run

INT64 = np.iinfo(np.int64)
TARGETS = ["auto", "portable"]
HALF = {"precision": "fp16", "rtol": 1e-2, "atol": 1e-2}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def between(low, high, *shape):
    return np.random.default_rng(shape).uniform(low, high, shape).astype(np.float32)


def node(op, inputs, output, **attributes):
    """Input names are separated by commas."""
    return helper.make_node(op, inputs.split(","), [output], **attributes)


def agree(nodes, inputs, constants=None, outputs=None, opset=21, **options):
    """Compare with onnxruntime. By default the outputs are all the results that no node reads."""
    read = {name for each in nodes for name in each.input}
    ends = [each.output[0] for each in nodes if each.output[0] not in read]
    return check(model_of(nodes, inputs, constants, outputs or ends, opset), inputs, **options)


@pytest.mark.parametrize(("strides", "kernel"), [([3, 2], (4, 5)), ([2], (5,)), ([1, 2, 2], (2, 3, 4))])
def test_transposed_same_padding_crops_the_odd_element_on_its_own_side(strides, kernel):
    nodes = [
        node("ConvTranspose", "x,w", side, strides=strides, auto_pad=side) for side in ("SAME_UPPER", "SAME_LOWER")
    ]
    agree(nodes, {"x": normal(2, 3, *[3, 4, 2][: len(kernel)])}, {"w": normal(3, 5, *kernel)})


@pytest.mark.parametrize("auto_pad", [None, "SAME_UPPER", "SAME_LOWER"])
def test_transposed_output_shape_decides_the_crop(auto_pad):
    nodes = [
        node("ConvTranspose", "x,w", f"y{size}", strides=[3, 2], output_shape=size, auto_pad=auto_pad)
        for size in ([12, 10], [11, 11], [10, 12])  # of 13 by 12
    ]
    agree(nodes, {"x": normal(1, 3, 4, 5)}, {"w": normal(3, 2, 4, 4)})


@pytest.mark.parametrize(("groups", "reads", "writes"), [(3, 5, 2), (2, 9, 7), (5, 1, 1), (2, 4, 6)])
def test_groups_need_not_fill_their_packs(groups, reads, writes):
    nodes = [node("ConvTranspose", "x,w,b", "y", group=groups, strides=[2, 2], pads=[0, 1, 1, 0])]
    weights = {"w": normal(groups * reads, writes, 2, 3), "b": normal(groups * writes)}
    agree(nodes, {"x": normal(2, groups * reads, 4, 3)}, weights)


@pytest.mark.parametrize(("size", "kernel"), [((10, 7), (3, 4)), ((9, 12), (2, 5)), ((6, 2), (1, 3))])
def test_same_padding_with_a_stride(size, kernel):
    nodes = [node("Conv", "x,w", side, strides=[3, 2], auto_pad=side) for side in ("SAME_UPPER", "SAME_LOWER")]
    agree(nodes, {"x": normal(1, 2, *size)}, {"w": normal(3, 2, *kernel)})


@pytest.mark.parametrize(
    ("mode", "size"), [("linear", [11, 2]), ("linear", [1, 13]), ("cubic", [3, 8]), ("nearest", [13, 3])]
)
def test_resize_keeps_its_coordinate_modes_apart(mode, size):
    nodes = [
        node("Resize", "x,,,sizes", name, mode=mode, coordinate_transformation_mode=name)
        for name in ("asymmetric", "align_corners", "half_pixel", "pytorch_half_pixel")
    ]
    agree(nodes, {"x": normal(1, 2, 5, 7)}, {"sizes": np.array([1, 2, *size])})


@pytest.mark.parametrize(("size", "pads"), [((8, 9), [1, 1, 1, 1]), ((7, 6), [2, 0, 0, 1])])
def test_an_average_at_the_edge_counts_the_right_elements(size, pads):
    window = {"kernel_shape": [4, 3], "strides": [3, 2], "pads": pads}
    nodes = [
        node("AveragePool", "x", "plain", **window),
        node("AveragePool", "x", "padding counts", count_include_pad=1, **window),
        node("AveragePool", "x", "overhanging", ceil_mode=1, **window),
    ]
    agree(nodes, {"x": between(2, 3, 1, 5, *size)}, opset=22)


@pytest.mark.parametrize(
    ("opset", "modes"), [(16, ["bilinear", "bicubic", "nearest"]), (20, ["linear", "cubic", "nearest"])]
)
def test_grid_sample_knows_each_opsets_mode_names(opset, modes):
    nodes = [node("GridSample", "x,grid", mode, mode=mode) for mode in modes]
    agree(nodes, {"x": normal(2, 2, 6, 4), "grid": between(-1.4, 1.4, 2, 3, 5, 2)}, opset=opset)


@pytest.mark.parametrize("channels", [5, 8, 13])
def test_volumes_are_sampled_in_every_channel_and_image(channels):
    nodes = [node("GridSample", "x,grid", f"y{corners}", align_corners=corners) for corners in (0, 1)]
    agree(nodes, {"x": normal(3, channels, 4, 2, 3), "grid": between(-1.2, 1.2, 3, 3, 2, 2, 3)})


@pytest.mark.parametrize("elempack", ["auto", 4, 8])
@pytest.mark.parametrize("widths", [(1, 7, 5), (4, 2, 7)])
def test_concatenated_channels_straddle_packs(widths, elempack):
    nodes = [node("Conv", f"x,w{n}", f"part{n}") for n in widths]
    nodes.append(node("Concat", "part{},part{},x,part{}".format(*widths), "joined", axis=1))
    nodes.append(node("Conv", "joined,mix", "y"))
    weights = {f"w{n}": normal(n, 3, 1, 1) for n in widths} | {"mix": normal(2, 16, 1, 1)}
    agree(nodes, {"x": normal(2, 3, 4, 3)}, weights, ["joined", "y"], elempack=elempack)


@pytest.mark.parametrize(("channels", "elempack"), [(5, "auto"), (3, 4), (6, 4), (9, 8)])
def test_unused_lanes_stay_out_of_reductions(channels, elempack):
    nodes = [
        node("Conv", "x,w", "positive"),
        node("Neg", "positive", "negative"),
        node("Exp", "positive", "at least one"),
        node("Sub", "negative,far", "tiny logits"),
        node("ReduceMin", "positive,axis", "least"),
        node("ReduceProd", "positive,axis", "product"),
        node("ReduceMax", "negative,axis", "greatest"),
        node("ReduceMean", "at least one,axis", "mean"),
        node("ReduceSum", "at least one,axis", "sum"),
        node("ArgMax", "negative", "position", axis=1),
        node("Softmax", "tiny logits", "shares", axis=1),
        node("LogSoftmax", "tiny logits", "log shares", axis=1),
    ]
    constants = {"w": between(0.3, 0.7, channels, 2, 1, 1), "axis": np.array([1]), "far": np.float32(110)}
    agree(nodes, {"x": between(0.5, 2, 2, 2, 5, 3)}, constants, elempack=elempack)


@pytest.mark.parametrize(("size", "elempack"), [(4, "auto"), (8, 8), (5, 4)])
def test_broadcasts_align_from_the_last_axis(size, elempack):
    nodes = [
        node("Add", "tall,wide", "both"),
        node("Div", "last,both", "by column"),
        node("Sub", "by column,channel", "by channel"),
        node("Max", "by channel,row", "y"),
    ]
    inputs = {"tall": between(1, 2, 3, 1, size, 1), "wide": between(1, 2, 1, size, 1, size)}
    constants = {"last": normal(size), "channel": normal(size, 1, 1), "row": normal(size, 1)}
    agree(nodes, inputs, constants, elempack=elempack)


@pytest.mark.parametrize(("a", "b"), [((3, 1, 9, 5), (1, 2, 5, 7)), ((19, 3), (2, 2, 3, 7)), ((6,), (3, 6, 7))])
def test_products_broadcast_batches_of_odd_matrices(a, b):
    nodes = [node("MatMul", "a,b", "ab"), node("MatMul", "ab,w", "y")]
    agree(nodes, {"a": normal(*a), "b": normal(*b)}, {"w": normal(7, 11)})


@pytest.mark.parametrize("rank", [5, 6, 7])
def test_a_permutation_of_many_axes_is_not_its_inverse(rank):
    orders = [np.roll(range(rank), 2), np.random.default_rng(rank).permutation(rank)]
    nodes = [node("Transpose", "x", f"y{n}", perm=order.tolist()) for n, order in enumerate(orders)]
    agree(nodes, {"x": normal(*[3, 2, 5, 1, 4, 2, 3][:rank])})


@pytest.mark.parametrize("step", [-1, -4, 3, 2**31 - 1, -(2**31)])
def test_slices_take_huge_bounds_and_steps(step):
    starts, ends = (
        ([-1, 3, INT64.max], [INT64.min, -INT64.max, 0]) if step < 0 else ([2, INT64.min], [INT64.max, 2**32])
    )
    nodes = [node("Slice", f"x,{start},{end},axis,step", f"{start}:{end}") for start, end in product(starts, ends)]
    constants = {str(n): np.array([n]) for n in starts + ends} | {"axis": np.array([-2]), "step": np.array([step])}
    agree(nodes, {"x": normal(2, 9, 3)}, constants)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("fixed", [False, True])
def test_negative_indices_count_from_the_end(dtype, fixed):
    nodes = [
        node("Gather", "x,table", "rows", axis=1),
        node("Gather", "x,one", "column", axis=-1),
        node("GatherElements", "x,table", "elements", axis=1),
    ]
    indices = {"table": np.arange(-6, 6, dtype=dtype).reshape(2, 2, 3), "one": dtype(-3)}
    agree(nodes, {"x": normal(2, 6, 3)} | ({} if fixed else indices), indices if fixed else {})


@pytest.mark.parametrize("fill", [INT64.max, INT64.min])
def test_int64_keeps_its_high_bits(fill):
    values = np.array([7, 7 + 2**32, 2**31, -(2**31), -(2**45), 2**53, 2**53 + 1])
    nodes = [node(op, "a,b", op) for op in ("Add", "Sub", "Less", "Equal")]
    nodes.append(node("Where", "Equal,fill,a", "chosen"))
    agree(nodes, {"a": values[:, None], "b": values}, {"fill": np.int64(fill)}, [each.output[0] for each in nodes])


@pytest.mark.parametrize("sign", [1, -1])
def test_saturating_functions_survive_large_inputs(sign):
    nodes = [node(op, "x", op) for op in ("Tanh", "Sigmoid", "Softplus", "Mish", "Erf", "Gelu")]
    nodes.append(node("Gelu", "x", "approximate", approximate="tanh"))
    agree(nodes, {"x": sign * np.float32([0, 0.5, 5, 11, 20, 45, 89, 130, 1e3, 6e4, 1e9])})


@pytest.mark.parametrize("fixed", [False, True])
def test_a_negative_base_has_whole_powers(fixed):
    exponents = {f"to {n}": np.float32(n) for n in (-2, -1, 0, 1, 2, 3, 4, 7)}
    nodes = [node("Pow", f"x,{name}", f"x {name}") for name in exponents]
    agree(
        nodes, {"x": np.float32([-9, -1.5, -1, -0.125, 2])} | ({} if fixed else exponents), exponents if fixed else {}
    )


@pytest.mark.parametrize("offset", [256, -1024])
def test_a_variance_survives_a_large_mean(offset):
    """The data sums exactly, so a shift must not change the result."""
    nodes = [
        node("InstanceNormalization", "x,gain,bias", "instance"),
        node("GroupNormalization", "x,gain,bias", "group", num_groups=2),
        node("LayerNormalization", "x,row gain", "layer"),
    ]
    centred = np.round(between(-1, 1, 2, 4, 32) * 8) / 8
    constants = {"gain": between(1, 2, 4), "bias": normal(4), "row gain": between(1, 2, 32)}
    model = model_of(nodes, {"x": centred}, constants, ["instance", "group", "layer"])
    assert_same(run(model, {"x": centred + offset}), reference(model, {"x": centred}))


@pytest.mark.parametrize("square", [("Pow", "centred,two"), ("Mul", "centred,centred")])
@pytest.mark.parametrize(("width", "outlier"), [(40, 1200), (771, -30000)])
def test_a_spelled_out_normalisation_squares_outliers_in_half(square, width, outlier):
    x = normal(2, 3, width) * 10
    x[:, 1, 7] = outlier
    nodes = [
        node("ReduceMean", "x,axis", "mean"),
        node("Sub", "x,mean", "centred"),
        node(*square, "squares"),
        node("ReduceMean", "squares,axis", "variance"),
        node("Add", "variance,epsilon", "positive"),
        node("Sqrt", "positive", "deviation"),
        node("Div", "centred,deviation", "y"),
    ]
    constants = {"axis": np.array([-1]), "two": np.float32(2), "epsilon": np.float32(1e-6)}
    agree(nodes, {"x": x.astype(np.float16).astype(np.float32)}, constants, **HALF)


@pytest.mark.parametrize("lowest", [np.finfo(np.float32).min, -1e9, -1e5])
@pytest.mark.parametrize("whole_attention", [False, True])
def test_a_mask_constant_beyond_half_stays_finite(lowest, whole_attention):
    nodes = [
        node("Sub", "one,kept", "dropped"),
        node("Mul", "dropped,lowest", "offsets"),
        node("MatMul", "q,k", "scores") if whole_attention else node("Identity", "q", "scores"),
        node("Add", "scores,offsets", "logits"),
        node("Softmax", "logits", "weights"),
        node("MatMul", "weights,k", "y") if whole_attention else node("Identity", "weights", "y"),
    ]
    kept = (np.arange(16) < np.reshape([1, 11, 16], (3, 1, 1, 1))).astype(np.float32)
    inputs = {"q": normal(3, 2, 5, 16), "k": normal(3, 2, 16, 16) / 4, "kept": kept}
    agree(nodes, inputs, {"one": np.float32(1), "lowest": np.float32(lowest)}, **HALF)


@pytest.mark.parametrize("target", TARGETS)
def test_more_elements_than_one_row_of_workgroups_covers(target):
    agree([node("Mul", "a,b", "y")], {"a": normal(4111, 1), "b": normal(4093)}, target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_more_rows_and_batches_than_one_axis_of_the_grid(target):
    nodes = [node("Softmax", "x", "rows"), node("MatMul", "x,x", "batches")]
    agree(nodes, {"x": normal(66001, 3, 3)}, target=target)


@pytest.mark.parametrize("width", [2, 5, 8])
@pytest.mark.parametrize("axis", [2, 3])
def test_an_image_is_read_at_a_constant_less_a_coordinate(axis, width):
    """NVIDIA's driver fetches at the negative part, with the constant as an offset."""
    nodes = [
        node("Conv", "x,w", "inner"),
        node("Slice", "inner,last,first,axis,last", "flipped"),
        node("Pad", "inner,ends,,axis", "mirrored", mode="reflect"),
        node("Pad", "inner,ends,,axis", "bordered"),
    ]
    constants = {"w": normal(3, 2, 1, 1), "last": [-1], "first": [INT64.min], "axis": [axis], "ends": [1, 1]}
    agree(nodes, {"x": normal(1, 2, width, width)}, constants, storage="image")


@pytest.mark.parametrize("storage", ["auto", "image"])
@pytest.mark.parametrize("size", [(3, 40003), (40003, 1)])
def test_a_tensor_longer_than_any_image(size, storage):
    nodes = [
        node("Conv", "x,w", "inner", pads=[1, 1, 1, 1]),
        node("Relu", "inner", "kept"),
        node("Conv", "kept,v", "y"),
    ]
    agree(nodes, {"x": normal(1, 2, *size)}, {"w": normal(6, 2, 3, 3), "v": normal(3, 6, 1, 1)}, storage=storage)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("op", ["Concat", "Sum"])
def test_more_inputs_than_a_shader_can_bind(op, target):
    inputs = {f"x{n}": normal(3, 1 + n % 4 * (op == "Concat"), 2, seed=n) for n in range(45)}
    agree([node(op, ",".join(inputs), "y", axis=1 if op == "Concat" else None)], inputs, target=target)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_empty_tensors_pass_through(axis):
    x = normal(2, 3, 4)
    nodes = [
        node("Slice", "x,one,one,axis", "cut"),
        node("Exp", "cut", "empty"),
        node("Concat", "empty,x,none", "joined", axis=axis),
        node("Concat", "none,empty", "all empty", axis=axis),
        node("ReduceSum", "none,axis", "zeros"),
    ]
    constants = {"one": np.array([1]), "axis": np.array([axis])}
    agree(nodes, {"none": x.take([], axis), "x": x}, constants, ["joined", "empty", "all empty", "zeros"])


@pytest.mark.parametrize(("mode", "value"), [("constant", 0), ("constant", -2), ("edge", 0), ("reflect", 0)])
def test_a_pad_keeps_its_meaning_before_a_window(mode, value):
    readers = [("MaxPool", ""), ("AveragePool", ""), ("Conv", ",w")]
    nodes = [node("Pad", "x,pads,value", f"for {op}", mode=mode) for op, _ in readers]
    nodes += [node(op, f"for {op}{rest}", op, kernel_shape=[2, 3]) for op, rest in readers]
    constants = {"pads": np.array([0, 0, 1, 2, 0, 0, 1, 0]), "value": np.float32(value), "w": normal(3, 2, 2, 3)}
    agree(nodes, {"x": between(-5, -1, 1, 2, 4, 7)}, constants)


@pytest.mark.parametrize("op", ["Conv", "MatMul"])
@pytest.mark.parametrize("outputs", [["y", "product"], ["sum", "y"], ["y", "sum", "product"]])
def test_an_intermediate_that_is_an_output_outlives_fusion(op, outputs):
    nodes = [node(op, "x,w", "product"), node("Add", "product,skip", "sum"), node("Relu", "sum", "y")]
    weights = normal(5, 5, 1, 1) if op == "Conv" else normal(3, 3)
    agree(nodes, {"x": normal(2, 5, 4, 3), "skip": normal(2, 5, 4, 3, seed=1)}, {"w": weights}, outputs)


@pytest.mark.parametrize(
    "names",
    [
        ["a.b", "a/b", "a_b", "a:b", "a-b", "a b"],
        ["0", "void", "main", "gl_GlobalInvocationID", "__x", "float"],
        ["*/", "//", "#error\n", "\"'\\", "{0}$x", "高さ"],
    ],
)
def test_tensor_names_stay_text(names):
    first, second, weights, inner, outer, last = names
    nodes = [
        node("Sub", f"{first},{second}", inner, name=inner),
        node("MatMul", f"{inner},{weights}", outer, name=outer),
        node("Sub", f"{outer},{first}", last, name=last),
    ]
    agree(nodes, {first: normal(2, 3), second: normal(2, 3, seed=1)}, {weights: normal(3, 3)})


@pytest.mark.parametrize("order", ["xwb", "wxb", "bwx"])
def test_an_initializer_listed_as_an_input_need_not_be_fed(order):
    x, weights = normal(2, 5), {"w": normal(5, 3), "b": normal(3)}
    declared = {name: weights.get(name, x) for name in order}
    check(model_of([node("Gemm", "x,w,b", "y")], declared, weights), {"x": x})
