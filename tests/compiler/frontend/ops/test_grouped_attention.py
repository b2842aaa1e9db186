"""GroupQueryAttention over another layer's cache, and with norms of its queries and keys."""

import numpy as np
import pytest

import vkplan
from support.oracle import assert_same, check, graph_of, reference, run, single
from support.small_models import normal

WIDTH = 16


def step(queries, keys, room, totals):
    batch = len(totals)
    return {
        "q": normal(batch, queries, 4 * WIDTH),
        "k": normal(batch, keys, 2 * WIDTH),
        "v": normal(batch, keys, 2 * WIDTH, seed=1),
        "past_k": normal(batch, 2, room, WIDTH),
        "past_v": normal(batch, 2, room, WIDTH, seed=1),
        "last": np.int32(totals) - 1,
        "total": np.array(max(totals), np.int32),
        "cos": np.cos(normal(20, 8)),
        "sin": np.sin(normal(20, 8)),
    }


def attention(inputs, **options):
    return single(
        "GroupQueryAttention", inputs, outputs=3, domain="com.microsoft", num_heads=4, kv_num_heads=2, **options
    )


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        pytest.param(step(1, 0, 7, [5, 2]), {"do_rotary": 1}, id="tokens"),
        pytest.param(step(4, 0, 4, [4, 2]), {"do_rotary": 1, "local_window_size": 2}, id="padded prompt"),
        pytest.param(step(3, 0, 5, [5]), {"causal": 0, "softcap": 2.0}, id="chunk"),
        pytest.param(
            step(2, 0, 6, [5]) | {"at": np.array([[9, 2]]), "added": normal(1, 4, 2, 5), "sink": normal(4)},
            {"do_rotary": 1},
            id="every input",
        ),
    ],
)
def test_no_new_keys(inputs, attributes):
    check(attention(inputs, **attributes), inputs)


def ranged():
    shapes = {"q": [1, "queries", 4 * WIDTH]} | {name: [1, "keys", 2 * WIDTH] for name in "kv"}
    shapes |= {name: [1, 2, "room", WIDTH] for name in ("past_k", "past_v")}
    return attention(step(1, 1, 1, [2]), shapes=shapes, do_rotary=1)


def random_steps():
    rng = np.random.default_rng(0)
    for number in range(12):
        queries, before, spare = (int(each) for each in rng.integers([1, 0, 0], [4, 4, 2]))
        keys = queries * (number % 2)
        yield step(queries, keys, before + queries - keys + spare * 3, [before + queries])


def test_one_plan_serves_runs_with_and_without_new_keys():
    dims = {"queries": (1, 3), "keys": (0, 3), "room": (0, 9)}
    check(ranged(), list(random_steps()), dims=dims)


def test_an_inference_session_serves_them_too():
    model = ranged()
    session = vkplan.InferenceSession(model)
    for inputs in (step(2, 2, 3, [5]), step(1, 0, 5, [5]), step(2, 0, 5, [4])):
        expected = reference(model, inputs)
        assert_same(dict(zip(expected, session.run(None, inputs), strict=True)), expected)


def test_a_shared_cache_must_hold_every_key():
    inputs = step(1, 0, 3, [4])
    with pytest.raises(vkplan.Error, match="seqlens_k is out of range"):
        run(attention(inputs), inputs)


def with_norms(inputs, q_gain, k_gain):
    skipped = dict.fromkeys(["at", "added", "sink", "k_scale", "v_scale"])
    return inputs | skipped | {"q_gain": q_gain, "k_gain": k_gain}


@pytest.mark.parametrize(
    ("keys", "packed", "attributes", "epsilons"),
    [
        (3, False, {}, (1e-6, 1e-6)),
        (3, True, {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 2.0}, (0.5, 2.0)),
        (0, False, {"q_norm_epsilon": 0.25}, (0.25, 1e-6)),
    ],
)
def test_norms_come_before_the_rotation(keys, packed, attributes, epsilons):
    """onnxruntime's CPU kernel has no norms, so it is given queries and keys that have had theirs."""
    inputs, gains = step(3, keys, 6, [5]), (normal(WIDTH), normal(WIDTH, seed=1))
    normalised = dict(inputs)
    for name, gain, epsilon in zip("qk", gains, epsilons, strict=True):
        heads = inputs[name].reshape(-1, WIDTH)
        heads = heads / np.sqrt((heads**2).mean(1, keepdims=True) + epsilon) * gain
        normalised[name] = heads.reshape(inputs[name].shape)
    expected = reference(attention(normalised, do_rotary=1), normalised)
    if packed:
        inputs |= {"q": np.concatenate([inputs[name] for name in "qkv"], 2), "k": None, "v": None}
    inputs = with_norms(inputs, *gains)
    assert_same(run(attention(inputs, do_rotary=1, **attributes), inputs), expected)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (step(2, 1, 4, [4]), "as many positions as the query"),
        (step(2, 0, 0, [2]) | {"past_k": None, "past_v": None}, "or none and a past"),
        (step(2, 2, 4, [4]) | {"v": normal(1, 0, 2 * WIDTH)}, "the value has shape"),
        (with_norms(step(1, 1, 4, [4]), normal(WIDTH), None), "must be given together"),
        (with_norms(step(1, 1, 4, [4]), normal(WIDTH), normal(1)), "k_norm_weight has shape"),
    ],
)
def test_an_invalid_node_is_named(inputs, message):
    with pytest.raises(vkplan.ModelError, match=f"node 'GroupQueryAttention.*{message}"):
        graph_of(attention(inputs))
