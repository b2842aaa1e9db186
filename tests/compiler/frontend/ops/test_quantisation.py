import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_attribute, make_node

import vkplan
from support.oracle import ON_EVALUATOR, assert_same, check, model_of, reference, run, single
from vkplan.runtime.rounding import ceil_div

MICROSOFT = "com.microsoft"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def codes(rng, dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(rng.integers(limits.min, limits.max + 1, shape)).astype(dtype)


def weights(rng, dtype, *shape):
    """Of seven bits: without VNNI, onnxruntime saturates sums of pairs of full ones."""
    return codes(rng, dtype, *shape) // dtype(2)


def scales(rng, *shape):
    return np.asarray(rng.uniform(0.01, 0.03, shape), np.float32)


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def check_within_a_step(model, inputs):
    """Where floats are rounded on the way, an engine may fall on the other side of a rare tie."""
    (actual,), (expected,) = run(model, inputs).values(), reference(model, inputs).values()
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert len(np.unique(expected)) > 3
    error = np.abs(actual.astype(int) - expected)
    assert error.max() <= 1
    assert error.mean() < 0.02


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16, ml_dtypes.int4, ml_dtypes.uint4])
def test_round_trip_by_tensor_axis_and_block(rng, dtype):
    forms = {"tensor": ((), {}), "axis": ((7,), {"axis": -2}), "block": ((2, 3, 5), {"axis": 1, "block_size": 3})}
    inputs, constants, nodes = {"x": normal(rng, 2, 7, 5) * 0.4 * ml_dtypes.iinfo(dtype).max * 0.02}, {}, []
    for name, (shape, attributes) in forms.items():
        parameters = {f"{name} scale": scales(rng, *shape), f"{name} zero": codes(rng, dtype, *shape)}
        constants |= parameters
        nodes.append(make_node("QuantizeLinear", ["x", *parameters], [f"{name} codes"], **attributes))
        nodes.append(make_node("DequantizeLinear", [f"{name} codes", *parameters], [name], **attributes))
    check(model_of(nodes, inputs, constants, list(forms)), inputs, 1e-6, 0)


def test_ties_go_to_even_before_the_zero_point_is_added():
    scale = np.arange(1, 200, dtype=np.float32)
    inputs = {"x": np.float32([[-1.5], [-0.5], [0.5], [1.5], [2.5], [41.5], [1e20], [-1e20]]) * scale, "scale": scale}
    y = run(single("QuantizeLinear", inputs, {"zero": np.full(199, 3, np.int8)}), inputs)["y0"]
    np.testing.assert_array_equal(y.T, np.tile([1, 3, 3, 5, 5, 45, 127, -128], (199, 1)))


def test_a_scale_of_the_wrong_length_is_refused(rng):
    inputs = {"x": codes(rng, np.int8, 2, 3)}
    with pytest.raises(vkplan.Error, match=r"shape \[3\], not \[2\]"):
        run(single("DequantizeLinear", inputs, {"scale": scales(rng, 2)}), inputs)


def test_dynamic_quantisation_at_ranged_sizes(rng):
    feeds = [
        {"x": x} for x in (normal(rng, 9, 3), normal(rng, 1, 3) + 9, normal(rng, 33, 3) - 9, 0 * normal(rng, 2, 3))
    ]
    model = single("DynamicQuantizeLinear", feeds[0], outputs=3, shapes={"x": ["n", 3]})
    check(model, feeds, 1e-7, 0, dims={"n": (1, 40)})


def test_integer_sums_are_exact_beyond_float32(rng):
    a, b = rng.integers(200, 256, (2, 3, 2000), np.uint8), rng.integers(200, 256, (2000, 5), np.uint8)
    rows, columns = np.uint8([1, 2, 3]), np.uint8([0, 1, 2, 3, 4])
    model = single("MatMulInteger", {"a": a}, {"b": b, "rows": rows, "columns": columns})
    assert_same(run(model, {"a": a}), {"y0": (a.astype(np.int32) - rows[:, None]) @ (b.astype(np.int32) - columns)})


def test_integer_convolution_pads_with_the_zero_point(rng):
    inputs = {"x": codes(rng, np.uint8, 2, 4, 7, 6)}
    constants = {"w": weights(rng, np.uint8, 6, 2, 3, 2), "x_zero": np.uint8(131), "w_zero": np.uint8(60)}
    check(single("ConvInteger", inputs, constants, group=2, pads=[1, 0, 2, 1], strides=[2, 1]), inputs)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantised_products_with_a_scale_for_each_output_channel(rng, dtype):
    def operands(*shape):
        return {
            "x_scale": scales(rng),
            "x_zero": codes(rng, dtype),
            "w": weights(rng, np.int8, *shape),
            "w_scale": scales(rng, 5),
            "w_zero": np.zeros(5, np.int8),
        }

    result, bias = {"y_scale": np.float32(0.2), "y_zero": dtype(9)}, {"bias": rng.integers(-999, 999, 5, np.int32)}
    inputs = {"x": codes(rng, dtype, 2, 3, 6, 17)}
    check(single("QLinearMatMul", inputs, operands(17, 5) | result), inputs)
    check(single("QLinearConv", inputs, operands(5, 3, 3, 3) | result | bias, auto_pad="SAME_UPPER"), inputs)
    inputs = {"x": codes(rng, dtype, 17, 6)}
    for rest in (bias, bias | result):
        check(single("QGemm", inputs, operands(5, 17) | rest, domain=MICROSOFT, transA=1, transB=1, alpha=0.5), inputs)


def test_products_with_real_results(rng):
    b, b_scale, b_zero, bias = weights(rng, np.uint8, 19, 5), scales(rng, 5), codes(rng, np.uint8, 5), normal(rng, 5)
    inputs, constants = {"a": normal(rng, 2, 3, 19)}, {"b": b, "b_scale": b_scale, "b_zero": b_zero, "bias": bias}
    check(single("DynamicQuantizeMatMul", inputs, constants, domain=MICROSOFT), inputs)
    inputs = {"a": codes(rng, np.uint8, 2, 3, 19)}
    constants = {"b": b, "a_scale": scales(rng), "b_scale": b_scale, "a_zero": np.uint8(7), "b_zero": b_zero}
    check(single("MatMulIntegerToFloat", inputs, constants | {"bias": bias}, domain=MICROSOFT), inputs)


@pytest.mark.parametrize(
    ("bits", "zeros", "reordered"),
    [
        (4, None, False),
        (4, "packed", False),
        (4, "real", False),
        (4, None, True),  # given g_idx, onnxruntime ignores packed zero points
        (8, "packed", False),
        (2, None, False),
    ],
)
def test_matmul_n_bits_with_a_partial_last_block(rng, bits, zeros, reordered):
    depth, columns, blocks = 96 if reordered else 75, 7, 3
    zero_points = {
        "packed": codes(rng, np.uint8, columns * ceil_div(blocks * bits, 8)),
        "real": normal(rng, columns * blocks),
    }
    inputs = {"a": normal(rng, 2, 3, depth)}
    constants = {
        "b": codes(rng, np.uint8, columns, blocks, 32 * bits // 8),
        "scales": scales(rng, columns * blocks),
        "zeros": zero_points.get(zeros),
        "g_idx": rng.permutation(np.arange(depth, dtype=np.int32) // 32) if reordered else None,
        "bias": normal(rng, columns),
    }
    model = single("MatMulNBits", inputs, constants, domain=MICROSOFT, K=depth, N=columns, bits=bits, block_size=32)
    check(model, inputs, atol=1e-4)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("op", "order", "attributes"),
    [
        ("Add", "a sa za b sb zb sy zy", {}),
        ("Mul", "a sa za b sb zb sy zy", {}),
        ("Sigmoid", "a sa za sy zy", {}),
        ("LeakyRelu", "a sa za sy zy", {"alpha": 0.2}),
        ("GlobalAveragePool", "a sa za sy zy", {"channels_last": 1}),
        ("AveragePool", "a sa za sy zy", {"kernel_shape": [3, 2], "pads": [1, 0, 1, 0]}),
        ("Concat", "sy zy a sa za b sb zb", {"axis": 1}),
        ("Where", "mask a sa za b sb zb sy zy", {}),
    ],
)
def test_quantised_layers(rng, dtype, op, order, attributes):
    inputs = {name: codes(rng, dtype, 2, 3, 5, 7) for name in "ab"} | {"mask": normal(rng, 2, 3, 5, 7) > 0}
    inputs = {name: value for name, value in inputs.items() if name in order.split()}
    middle = 128 if dtype is np.uint8 else 0
    constants = {f"s{name}": scales(rng) for name in "aby"} | {
        f"z{name}": dtype(middle + n) for n, name in enumerate("aby")
    }
    model = single(f"QLinear{op}", inputs, constants, domain=MICROSOFT, order=order.split(), **attributes)
    check_within_a_step(model, inputs)


@pytest.mark.skipif(ON_EVALUATOR, reason="the evaluator makes no plan")
@pytest.mark.parametrize(
    "form", ["DequantizeLinear", "MatMulInteger", "MatMulNBits", "MatMulBnb4", "GatherBlockQuantized"]
)
def test_quantised_weights_stay_small_in_the_plan(rng, form):
    w = codes(rng, np.uint8, 256, 256)
    if form == "DequantizeLinear":
        nodes = [make_node(form, ["w", "scale"], ["real"]), make_node("MatMul", ["x", "real"], ["y"])]
        model = model_of(nodes, {"x": normal(rng, 4, 256)}, {"w": w, "scale": scales(rng, 256)})
    elif form == "MatMulInteger":
        model = single(form, {"x": codes(rng, np.uint8, 4, 256)}, {"w": w})
    elif form == "MatMulBnb4":
        constants, sizes = {"w": w.ravel(), "peaks": scales(rng, 1024)}, {"K": 512, "N": 256, "block_size": 128}
        model = single(form, {"x": normal(rng, 4, 512)}, constants, domain=MICROSOFT, quant_type=1, **sizes)
    elif form == "GatherBlockQuantized":
        constants = {"w": w, "scales": scales(rng, 256, 4), "zeros": codes(rng, np.uint8, 256, 2)}
        model = single(form, {"x": np.arange(4)}, constants, domain=MICROSOFT, order=["w", "x", "scales", "zeros"])
    else:
        constants = {"w": w.reshape(256, 4, 64), "scales": scales(rng, 1024)}
        model = single(form, {"x": normal(rng, 4, 512)}, constants, domain=MICROSOFT, K=512, N=256, block_size=128)
    plan = vkplan.compile(model)
    assert sum(len(constant.data) for constant in plan.constants) < 1.2 * w.nbytes
    assert all(tensor.nbytes < w.nbytes for tensor in plan.tensors if tensor.role == "arena" and len(tensor.shape) > 1)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("opset", "axis"), [(13, -1), (13, 1), (11, 1)])
def test_quantised_softmax_keeps_the_meaning_of_its_opset(rng, dtype, opset, axis):
    inputs = {"x": codes(rng, dtype, 4, 3, 5)}
    constants = {"sx": scales(rng), "zx": dtype(3), "sy": np.float32(1 / 256), "zy": dtype(np.iinfo(dtype).min)}
    model = single("QLinearSoftmax", inputs, constants, domain=MICROSOFT, axis=axis)
    model.graph.node[0].attribute.append(make_attribute("opset", opset))
    check_within_a_step(model, inputs)


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize("depth", [64, 37])
def test_matmul_bitsandbytes_with_blocks_across_rows(rng, quant_type, depth):
    columns = 7
    inputs = {"a": normal(rng, 2, 3, depth)}
    constants = {
        "b": codes(rng, np.uint8, ceil_div(depth * columns, 2)),
        "peaks": scales(rng, ceil_div(depth * columns, 16)),
    }
    form = {"K": depth, "N": columns, "block_size": 16, "quant_type": quant_type}
    check(single("MatMulBnb4", inputs, constants, domain=MICROSOFT, **form), inputs, 1e-5, 1e-7)
    # onnxruntime's CPU kernel ignores transB, so the other way round is checked through the weights themselves.
    eye = {"a": np.eye(depth, dtype=np.float32)}
    weights = reference(single("MatMulBnb4", eye, constants, domain=MICROSOFT, **form), eye)["y0"].T
    inputs = {"a": normal(rng, 3, columns)}
    backwards = run(single("MatMulBnb4", inputs, constants, domain=MICROSOFT, transB=0, **form), inputs)
    assert_same(backwards, {"y0": inputs["a"] @ weights}, 1e-5, 1e-7)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize(
    ("dtype", "bits", "gather_axis"),
    [(np.uint8, 2, 0), (np.uint8, 4, 0), (np.uint8, 8, 0), (ml_dtypes.int4, 4, 0), (ml_dtypes.uint4, 4, 1)],
)
def test_gather_block_quantised_with_a_partial_last_block(rng, dtype, bits, gather_axis, zeros):
    def table(width):
        return codes(rng, dtype, 9, ceil_div(width * bits, 8) if dtype is np.uint8 else width)

    inputs = {"rows": np.int64([[0, 8, -1], [3, 3, -9]])}
    constants = {"table": table(40), "scales": scales(rng, 9, 3)} | ({"zeros": table(3)} if zeros else {})
    order = ["table", "rows", *list(constants)[1:]]
    form = {"bits": bits, "block_size": 16, "gather_axis": gather_axis}
    check(single("GatherBlockQuantized", inputs, constants, domain=MICROSOFT, order=order, **form), inputs)


@pytest.mark.parametrize(("block_size", "blocks"), [(16, (9, 2)), (0, (9, 1)), (0, (1, 1))])
def test_gather_from_float8_with_shared_scales(rng, block_size, blocks):
    inputs = {"rows": np.int64([8, 0, 3])}
    constants = {"table": normal(rng, 9, 32).astype(ml_dtypes.float8_e4m3fn), "scales": scales(rng, *blocks)}
    order = ["table", "rows", "scales"]
    model = single("GatherBlockQuantized", inputs, constants, domain=MICROSOFT, order=order, block_size=block_size)
    # onnxruntime 1.30 refuses such a table.
    table = constants["table"].astype(np.float32) * constants["scales"].repeat(32 // blocks[1], axis=1)
    assert_same(run(model, inputs), {"y0": table[inputs["rows"]]})
