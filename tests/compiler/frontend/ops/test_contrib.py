"""The operators that onnxruntime's optimiser writes."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import vkplan
from support.oracle import assert_same, check, model_of, reference, run, single


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int32)


def contrib(op, inputs, constants=None, **options):
    return single(op, inputs, constants, domain="com.microsoft", **options)


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), [output], domain="com.microsoft", **attributes)


def test_gelu_family():
    nodes = [
        node("Gelu", "x", "exact"),
        node("BiasGelu", "x b", "biased"),
        node("FastGelu", "x", "fast"),
        node("FastGelu", "x b", "fast_biased"),
        node("QuickGelu", "x", "quick"),
        node("QuickGelu", "x", "silu", alpha=1.0),
    ]
    inputs = {"x": normal(2, 3, 6) * 4, "b": normal(6)}
    check(model_of(nodes, inputs, outputs=[each.output[0] for each in nodes]), inputs)


def test_split_gelu_and_bias_add_match_their_definitions():
    inputs = {"x": normal(2, 3, 6), "b": normal(6), "skip": normal(2, 3, 6, seed=1)}
    fused = [node("BiasSplitGelu", "x b", "gated"), node("BiasAdd", "x b skip", "sum")]
    plain = [
        helper.make_node("Add", ["x", "b"], ["biased"]),
        helper.make_node("Split", ["biased"], ["left", "right"], axis=2, num_outputs=2),
        helper.make_node("Gelu", ["right"], ["gate"]),
        helper.make_node("Mul", ["left", "gate"], ["gated"]),
        helper.make_node("Add", ["biased", "skip"], ["sum"]),
    ]
    ours, theirs = (model_of(nodes, inputs, outputs=["gated", "sum"]) for nodes in (fused, plain))
    assert_same(run(ours, inputs), reference(theirs, inputs))


@pytest.mark.parametrize("skip", [(2, 3, 7), (1, 3, 7), (3, 7)])
@pytest.mark.parametrize("op", ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"])
def test_skip_normalisation(op, skip):
    inputs = {"x": normal(2, 3, 7), "skip": normal(*skip, seed=1), "gain": normal(7)}
    if len(skip) == 3:
        inputs |= {"first": normal(7, seed=1)} | ({} if "Simplified" in op else {"second": normal(7, seed=2)})
    check(contrib(op, inputs, outputs=4, epsilon=1e-3), inputs)


@pytest.mark.parametrize("op", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_normalisations_added_to_the_default_domain(op):
    inputs = {"x": normal(2, 3, 7), "gain": normal(3, 7)}
    check(single(op, inputs, opset=13, axis=1, epsilon=1e-3), inputs)


def embedding_inputs(full):
    return {
        "tokens": ints([3, 0, 9], [1, 1, 4]),
        "segments": ints([0, 0, 1], [0, 1, 1]) if full else None,
        "words": normal(10, 6),
        "places": normal(5, 6),
        "kinds": normal(2, 6) if full else None,
        "gain": normal(6),
        "shift": normal(6, seed=1),
        "mask": ints([1, 1, 0], [1, 0, 0]) if full else None,
        "positions": ints([4, 2, 0]).reshape(1, 3) if full else None,
    }


@pytest.mark.parametrize("full", [False, True])
def test_embedding(full):
    inputs = embedding_inputs(full)
    check(contrib("EmbedLayerNormalization", inputs, outputs=3), inputs)


def test_a_token_outside_the_vocabulary_fails_the_run():
    inputs = embedding_inputs(False) | {"tokens": ints([3, 0, 10], [1, 1, 4])}
    with pytest.raises(vkplan.Error, match="token is out of range"):
        run(contrib("EmbedLayerNormalization", inputs, outputs=2), inputs)


def test_fused_convolutions():
    choices = {
        "Relu": [],
        "Tanh": [],
        "Sigmoid": [],
        "LeakyRelu": [0.2],
        "Clip": [-1.0, 2.0],
        "HardSigmoid": [0.3, 0.4],
    }
    nodes = [
        node(
            "FusedConv",
            "x w b z" if values else "x w",
            name,
            activation=name,
            activation_params=values or None,
            pads=[1, 0, 1, 0],
        )
        for name, values in choices.items()
    ]
    inputs = {"x": normal(1, 3, 5, 6), "z": normal(1, 4, 5, 4)}
    check(model_of(nodes, inputs, {"w": normal(4, 3, 3, 3), "b": normal(4)}, list(choices)), inputs)


def test_fused_products():
    nodes = [
        node("FusedGemm", "m m c", "leaky", transB=1, alpha=0.5, activation="LeakyRelu", activation_alpha=0.3),
        node("FusedGemm", "m m", "selu", transA=1, activation="Selu", activation_alpha=1.2, activation_gamma=0.7),
        node("FusedMatMul", "a a", "scaled", transB=1, alpha=0.25),
        node("FusedMatMul", "a m", "left", transA=1),
        node("FusedMatMul", "a a", "batched", transBatchA=1, transBatchB=1, transA=1),
    ]
    inputs = {"m": normal(3, 5), "c": normal(3), "a": normal(2, 4, 3, 6)}
    check(model_of(nodes, inputs, outputs=[each.output[0] for each in nodes]), inputs)


PADDING = {
    "none": None,
    "ends": ints(4, 2),
    "ends and starts": ints(4, 3, 1, 0),
    "keys": ints([1, 1, 0, 1], [0, 1, 0, 0]),
    "pairs": (normal(2, 4, 4) > 0).astype(np.int32) | np.eye(4, dtype=np.int32),
}


@pytest.mark.parametrize("mask", PADDING)
def test_attention_with_its_projection(mask):
    inputs = {"x": normal(2, 4, 5), "w": normal(5, 22), "b": normal(22), "mask": PADDING[mask], "past": None}
    inputs["added"] = normal(1, 2, 4, 4)
    check(contrib("Attention", inputs, num_heads=2, qkv_hidden_sizes=[6, 6, 10], mask_filter_value=-3.0), inputs)


@pytest.mark.parametrize("new", [1, 3])
def test_causal_attention_with_a_past(new):
    mask = (np.arange(new + 2) != ints([1], [9])).astype(np.int32)
    inputs = {"x": normal(2, new, 5), "w": normal(5, 18), "b": normal(18), "mask": mask, "past": normal(2, 2, 2, 2, 3)}
    check(contrib("Attention", inputs, outputs=2, num_heads=2, unidirectional=1, scale=0.3), inputs)


def test_one_attention_plan_serves_any_batch_and_length():
    weights = {"w": normal(5, 18), "b": normal(18)}
    runs = [{"x": normal(len(ends), max(ends), 5), "mask": ints(*ends)} for ends in [(1,), (9, 4), (2, 5, 3)]]
    shapes = {"x": ["n", "t", 5], "mask": ["n"]}
    model = contrib("Attention", runs[0], weights, order=["x", "w", "b", "mask"], shapes=shapes, num_heads=2)
    check(model, runs, dims={"n": (1, 3), "t": (1, 9)})


def separate(queries=4, keys=4):
    return {
        "q": normal(2, queries, 6),
        "k": normal(2, keys, 6, seed=1),
        "v": normal(2, keys, 6, seed=2),
        "b": normal(18),
    }


@pytest.mark.parametrize("mask", ["none", "ends", "keys"])
def test_multi_head_cross_attention(mask):
    inputs = separate(queries=3) | {"mask": PADDING[mask], "added": normal(2, 1, 3, 4)}
    check(contrib("MultiHeadAttention", inputs, num_heads=2), inputs)


def test_multi_head_attention_with_a_past():
    past = {"past_k": normal(2, 2, 5, 3), "past_v": normal(2, 2, 5, 3, seed=1)}
    inputs = separate() | {"mask": None, "added": None} | past
    check(contrib("MultiHeadAttention", inputs, outputs=3, num_heads=2, unidirectional=1), inputs)


def test_causal_attention_over_more_keys_than_queries():
    inputs = separate(queries=3, keys=5)
    check(contrib("MultiHeadAttention", inputs, num_heads=2, unidirectional=1), inputs)


def test_multi_head_scores_as_an_output():
    past = {"past_k": normal(2, 2, 1, 3), "past_v": normal(2, 2, 1, 3, seed=1)}
    inputs = separate() | {"mask": None, "added": normal(2, 1, 4, 5)} | past
    model = contrib("MultiHeadAttention", inputs, outputs=4, num_heads=2)
    model.graph.output[3].type.tensor_type.elem_type = TensorProto.FLOAT  # onnxruntime cannot infer it
    check(model, inputs)


def test_multi_head_attention_over_a_ready_cache():
    inputs = separate() | {"k": normal(2, 2, 5, 3), "v": normal(2, 2, 5, 3, seed=1)}
    check(contrib("MultiHeadAttention", inputs, num_heads=2), inputs)


@pytest.mark.parametrize("names", ["qkv", "kv"])
def test_packed_inputs_equal_separate_ones(names):
    inputs = separate()
    packed = inputs | dict.fromkeys(names) | {names[0]: np.stack([inputs[n].reshape(2, 4, 2, 3) for n in names], 3)}
    expected = reference(contrib("MultiHeadAttention", inputs, num_heads=2), inputs)
    assert_same(run(contrib("MultiHeadAttention", packed, num_heads=2), packed), expected)


@pytest.mark.parametrize(
    ("shape", "positions", "attributes"),
    [
        ((2, 3, 16), [2], {}),
        ((2, 2, 3, 8), [[0, 5, 1], [3, 3, 8]], {"interleaved": 1}),
        ((2, 3, 24), [[0, 5, 1], [3, 3, 8]], {"num_heads": 2, "rotary_embedding_dim": 8}),
    ],
)
def test_rotary_embedding(shape, positions, attributes):
    inputs = {"x": normal(*shape), "at": np.array(positions), "cos": np.cos(normal(9, 4)), "sin": np.sin(normal(9, 4))}
    check(contrib("RotaryEmbedding", inputs, **attributes), inputs)


def grouped(new, room, totals):
    batch = len(totals)
    return {
        "q": normal(batch, new, 64),
        "k": normal(batch, new, 32),
        "v": normal(batch, new, 32, seed=1),
        "past_k": normal(batch, 2, room, 16),
        "past_v": normal(batch, 2, room, 16, seed=1),
        "last": ints(*totals) - 1,
        "total": np.array(max(totals), np.int32),
        "cos": np.cos(normal(20, 8)),
        "sin": np.sin(normal(20, 8)),
    }


def grouped_model(inputs, constants=None, **options):
    return contrib(
        "GroupQueryAttention", inputs, constants, outputs=3, num_heads=4, kv_num_heads=2, do_rotary=1, **options
    )


def test_one_grouped_plan_serves_the_prompt_and_each_token():
    runs = [grouped(5, 0, [5, 5]), grouped(1, 5, [6, 4]), grouped(1, 9, [4, 7])]
    shapes = {name: [2, "new", runs[0][name].shape[2]] for name in "qkv"}
    shapes |= {name: [2, 2, "room", 16] for name in ("past_k", "past_v")}
    check(grouped_model(runs[0], shapes=shapes), runs, dims={"new": (1, 5), "room": (0, 9)})


@pytest.mark.parametrize(
    ("extra", "attributes"),
    [
        ({}, {"local_window_size": 2, "rotary_interleaved": 1}),
        ({}, {"softcap": 1.5, "scale": 0.5, "smooth_softmax": 1}),
        ({"at": np.array([[9, 2, 11]]), "added": normal(1, 4, 3, 7), "sink": normal(4)}, {}),
        ({"q": normal(1, 3, 128), "k": None, "v": None}, {}),
    ],
)
def test_grouped_attention_features(extra, attributes):
    inputs = grouped(3, 4, [7]) | extra
    check(grouped_model(inputs, **attributes), inputs, constants={"total": inputs["total"]})


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        pytest.param(grouped(5, 0, [5, 2]), {"local_window_size": 2}, id="padded prompt"),
        pytest.param(grouped(3, 12, [7]), {}, id="cache with room to spare"),
        pytest.param(grouped(3, 0, [3]) | {"past_k": None, "past_v": None}, {}, id="no cache"),
        pytest.param(grouped(3, 0, [3, 3]) | {"at": np.array([[4, 9, 1], [2, 2, 7]])}, {}, id="prompt with positions"),
    ],
)
def test_grouped_attention_with_its_length_on_the_device(inputs, attributes):
    check(grouped_model(inputs, **attributes), inputs)


def test_a_length_past_the_cache_fails_the_run():
    inputs = grouped(1, 4, [5]) | {"last": ints(8)}
    with pytest.raises(vkplan.Error, match="seqlens_k is out of range"):
        run(grouped_model(inputs), inputs)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("Attention", {"x": normal(1, 2, 4), "w": normal(4, 12)}, {"num_heads": 2, "do_rotary": 1}, "do_rotary"),
        ("FusedConv", {"x": normal(1, 1, 3), "w": normal(1, 1, 1)}, {"activation": "Cube"}, "Cube"),
        ("Gelu", {"x": normal(3)}, {"sharpness": 2}, "sharpness"),
        (
            "GroupQueryAttention",
            grouped(1, 4, [5]),
            {"num_heads": 4, "kv_num_heads": 2, "sliding_window_cache": 1},
            "sliding_window_cache",
        ),
    ],
)
def test_an_unsupported_variant_is_refused(op, inputs, attributes, message):
    with pytest.raises(vkplan.Error, match=message):
        run(contrib(op, inputs, **attributes), inputs)
