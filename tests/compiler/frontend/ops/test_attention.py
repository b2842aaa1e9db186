"""Attention and RotaryEmbedding."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import vkplan
from support.oracle import assert_same, check, run, single


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def qkv(batch=2, queries=3, keys=5):
    return {"q": normal(batch, 4, queries, 8), "k": normal(batch, 2, keys, 8), "v": normal(batch, 2, keys, 6)}


@pytest.mark.parametrize("seed", range(12))
def test_random_features(seed):
    rng = np.random.default_rng(seed)
    batch, queries, keys, kv_heads, group, width, past = (int(n) for n in rng.choice([1, 2, 3, 5], 7))
    heads, has_past = kv_heads * group, seed % 2
    inputs = {
        "q": normal(batch, heads, queries, width),
        "k": normal(batch, kv_heads, keys, width) + 1,
        "v": normal(batch, kv_heads, keys, 7),
    }
    attributes = {"is_causal": int(rng.integers(2)), "softcap": float(rng.choice([0, 1.5])), "scale": 0.4}
    if seed % 4 < 2:
        inputs = {name: x.swapaxes(1, 2).reshape(batch, x.shape[2], -1) for name, x in inputs.items()}
        attributes |= {"q_num_heads": heads, "kv_num_heads": kv_heads}
    mask = normal(*[batch, rng.choice([1, heads]), queries, keys + past * has_past][rng.integers(3) :])
    inputs["mask"] = [None, mask, (mask > 0) | (np.arange(mask.shape[-1]) == 0)][seed % 3]
    if has_past:
        inputs |= {"past_k": normal(batch, kv_heads, past, width), "past_v": normal(batch, kv_heads, past, 7)}
    check(single("Attention", inputs, outputs=1 + 2 * has_past, opset=23, **attributes), inputs)


@pytest.mark.parametrize("mode", range(4))
def test_scores_as_an_output(mode):
    inputs = qkv() | {"mask": normal(3, 7), "past_k": normal(2, 2, 2, 8), "past_v": normal(2, 2, 2, 6)}
    check(single("Attention", inputs, outputs=4, opset=23, qk_matmul_output_mode=mode, softcap=1.5), inputs)


HIDDEN_ROW = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 0, 0, 0, 1]], bool)


@pytest.mark.parametrize(
    ("extra", "attributes"),
    [
        ({"mask": HIDDEN_ROW}, {}),
        ({"mask": np.where(HIDDEN_ROW, 0, -np.inf).astype(np.float32)}, {"is_causal": 1}),
        ({"mask": HIDDEN_ROW[:, :3]}, {}),
        ({"mask": None, "past_k": None, "past_v": None, "counts": np.array([2, 5])}, {"is_causal": 1}),
        ({"mask": np.tril(HIDDEN_ROW)}, {"left_window_size": 1, "right_window_size": 2}),
    ],
)
def test_a_query_with_no_key_gives_zeros(extra, attributes):
    inputs = qkv() | extra
    model = single("Attention", inputs, opset=25, **attributes)
    (expected,) = ReferenceEvaluator(model).run(None, {name: x for name, x in inputs.items() if x is not None})
    assert (expected == 0).all(axis=-1).any()
    assert_same(run(model, inputs), {"y0": expected})


def test_one_plan_serves_a_growing_cache():
    runs = [
        qkv(1, new, new) | {"mask": None, "past_k": normal(1, 2, old, 8), "past_v": normal(1, 2, old, 6)}
        for new, old in [(9, 0), (1, 9), (3, 20)]
    ]
    shapes = {
        name: [*x.shape[:2], "old" if "past" in name else "new", x.shape[3]]
        for name, x in runs[0].items()
        if x is not None
    }
    model = single("Attention", runs[0], outputs=3, opset=23, shapes=shapes, is_causal=1)
    check(model, runs, dims={"new": (1, 9), "old": (0, 20)})


def test_half_products_are_scaled_before_they_overflow():
    inputs = {name: (np.abs(x) + 100).astype(np.float16) for name, x in qkv().items()}
    assert np.isfinite(run(single("Attention", inputs, opset=23), inputs)["y0"]).all()


def test_heads_that_cannot_be_shared_are_refused():
    inputs = qkv() | {"q": normal(2, 3, 3, 8)}
    with pytest.raises(vkplan.Error, match="3 query heads cannot share 2"):
        run(single("Attention", inputs, opset=23), inputs)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(("shape", "span", "by_position"), [((2, 3, 5, 8), 8, True), ((2, 5, 30), 6, False)])
def test_rotary_embedding(shape, span, by_position, interleaved):
    angles = normal(9, span // 2) if by_position else normal(2, 5, span // 2)
    inputs = {"x": normal(*shape), "cos": np.cos(angles), "sin": np.sin(angles)}
    inputs["positions"] = np.array([[0, 8, 3, 3, 1], [4, 5, 6, 7, 8]]) if by_position else None
    attributes = {"interleaved": interleaved, "rotary_embedding_dim": span, "num_heads": 3}
    check(single("RotaryEmbedding", inputs, opset=23, **attributes), inputs)


@pytest.mark.parametrize("position", [-1, 9, 2**32])
def test_a_position_outside_the_table_fails_the_run(position):
    inputs = {"x": normal(1, 2, 1, 4), "cos": normal(9, 2), "sin": normal(9, 2), "positions": np.array([[position]])}
    with pytest.raises(vkplan.Error, match="position is out of range"):
        run(single("RotaryEmbedding", inputs, opset=23), inputs)
