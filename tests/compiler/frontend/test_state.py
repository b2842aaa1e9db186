"""Pairing a model's state, and appending to it in place."""

import logging

import numpy as np
import pytest
from onnx import helper

import vkplan
from support.compiling import compiled
from support.decoders import NEW, PAST, TOTAL, FedBack, decoder, tokens
from support.oracle import assert_same, graph_of, reference, single
from support.small_models import normal
from support.text_models import constants, parse
from vkplan.compiler.ir.nodes import Contract
from vkplan.runtime.format.records import Bind, Branch, Span, walk

DIMS = {"batch": 1, NEW: (1, 8), PAST: (0, 56)}


def appending(past="past", present="present"):
    head = f'(float[n,2] x, float[rows,2] "{past}") => (y, "{present}")'
    return parse(head, f'"{present}" = Concat<axis=0>("{past}", x) y = ReduceSum("{present}")')


@pytest.mark.parametrize(
    ("past", "present"),
    [
        ("past_key_values.3.key", "present.3.key"),
        ("past_key_values.0.decoder.value", "present.0.decoder.value"),
        ("past_key_self_1", "present_key_self_1"),
        ("past_0", "present_0"),
    ],
)
def test_auto_pairs_the_usual_names_and_says_so(past, present, caplog):
    with caplog.at_level(logging.INFO, "vkplan"):
        plan = compiled(appending(past, present), state="auto", dims={"n": 1, "rows": (0, 4)}).plan
    assert [(state.past.name, state.present.name) for state in plan.states] == [(past, present)]
    assert f"keeps {past} from {present}" in caplog.text


@pytest.mark.parametrize(
    ("state", "rows", "message"),
    [
        ("auto", (0, 4), "no input named past"),
        ("all", (0, 4), "state must be 'auto' or a dictionary"),
        ({"old": 1}, (0, 4), "state must be 'auto' or a dictionary"),
        ({"older": "new"}, (0, 4), "'older', but the model has no such input"),
        ({"old": "newer"}, (0, 4), "'newer', but the model has no such output"),
        ({"old": "new", "x": "new"}, (0, 4), "several inputs"),
        ({"x": "y"}, (0, 4), "cannot be kept as input 'x'"),
        ({"old": "new"}, 4, r"give its range with dims=\{'rows': \(0, N\)\}"),
    ],
)
def test_state_that_cannot_be_kept_is_refused(state, rows, message):
    with pytest.raises(vkplan.Error, match=message):
        vkplan.compile(appending("old", "new"), state=state, dims={"n": 1, "rows": rows}, target="portable")


@pytest.mark.parametrize("form", ["grouped", "concat", "standard"])
def test_a_cache_is_appended_by_the_node_that_makes_its_rows(form):
    result = compiled(model := decoder(form), state="auto", dims=DIMS, precision="fp16")
    assert all(state.as_halves and state.past.span == state.present.span for state in result.plan.states)
    assert {state.room[2] for state in result.plan.states} == {64}
    assert not any(result.graph.readers(state.past) for state in result.graph.states)
    assert all(isinstance(result.graph.producer(state.present), Contract) for state in result.graph.states[1::2])
    assert not any(isinstance(step, Bind) for step in walk(result.plan.steps))
    oracle = FedBack.of_decoder(model)
    oracle.run(tokens(3, 3))
    inputs = tokens(2, 5) | oracle.state
    assert_same(result.evaluate(inputs, **{NEW: 2, PAST: 3}), reference(model, inputs), atol=3e-2)


@pytest.mark.parametrize("batch", [1, (1, 4)])
def test_the_layers_share_their_bookkeeping(batch):
    graph = compiled(decoder("grouped", 3), state="auto", dims=DIMS | {"batch": batch}).graph
    assert sum(any(not value.dtype.is_float for value in node.outputs) for node in graph) == 1


def test_a_past_that_is_also_read_elsewhere_is_copied():
    model = parse("(float[1] x, float[n] past) => (y, present)", "present = Concat<axis=0>(past, x) y = Neg(past)")
    with vkplan.load(vkplan.compile(model, state="auto", dims={"n": (0, 3)})) as session:
        assert [session.run({"x": [x]})["y"].tolist() for x in (1, 2, 3)] == [[], [-1], [-1, -2]]


@pytest.mark.parametrize("total", [TOTAL, f"{PAST} + 1", f"{PAST} + {NEW}"])
@pytest.mark.parametrize("state", ["auto", {}])
def test_the_total_length_is_derived(total, state):
    graph = graph_of(decoder("concat", 1, total), dims=DIMS, state=state)
    ids, mask, past, _ = graph.inputs
    assert mask.shape[1] == past.shape[2] + ids.shape[1]


def test_a_range_and_a_usual_size_can_still_be_given_for_the_total():
    plan = compiled(decoder("grouped", 1), state="auto", dims=DIMS | {TOTAL: (1, 64)}, tune_for={TOTAL: 9}).plan
    assert {symbol.name for symbol in plan.symbols} == {NEW, PAST}


def test_the_total_of_a_sliding_window_is_not_derived():
    head = f"(float[1,n] x, float[1,{TOTAL}] mask, float[1,{PAST}] past) => (y, present)"
    body = "all = Concat<axis=1>(past, x) present = Slice(all, first, end, one) y = Neg(mask)"
    model, dims = parse(head, constants(first=[-4], end=[99], one=[1]) + body), {"n": (1, 2), PAST: (0, 4)}
    assert str(graph_of(model, dims=dims | {TOTAL: (1, 50)}, state="auto").inputs[1].shape[1]) == TOTAL
    with pytest.raises(vkplan.ModelError, match="input 'mask' has shape"):
        graph_of(model, dims=dims, state="auto")


def test_an_inference_session_takes_spare_rows_as_onnxruntime_does():
    model = decoder("grouped", 1)
    session = vkplan.InferenceSession(model)
    for rows, total in ((4, 2), (6, 3)):
        inputs = tokens(1, total) | FedBack.of_decoder(model, rows=rows).state
        np.testing.assert_allclose(session.run(["logits"], inputs)[0], reference(model, inputs)["logits"], atol=1e-4)


def merged(passes_through):
    """As optimum merges an encoder-decoder's first step with its later ones."""
    own, cross = "past_key_values.0.decoder.key", "past_key_values.0.encoder.key"
    results = '(y, "present.0.decoder.key", "present.0.encoder.key")'
    kept = f'Identity("{cross}")' if passes_through else "Constant<value=float[0,1] {}>()"
    body = f"""{results[1:-1]} = If(use_cache_branch) <
        then_branch = later () => (y1, own1, cross1) {{
            new = Neg(x) own1 = Concat<axis=1>("{own}", new) cross1 = {kept}
            a = ReduceSum(own1) b = ReduceMax("{cross}") y1 = Mul(a, b) }},
        else_branch = first () => (y0, own0, cross0) {{
            own0 = Neg(x) cross0 = Abs(encoded) c = ReduceSum(own0) d = ReduceMax(cross0) y0 = Mul(c, d) }}>"""
    inputs = f'float[1,n] x, float[1,frames] encoded, float[1,rows] "{own}", float[1,frames] "{cross}"'
    return parse(f"({inputs}, bool[1] use_cache_branch) => {results}", body)


@pytest.mark.parametrize("passes_through", [False, True])
def test_a_merged_decoder_keeps_its_encoders_cache_and_never_waits(passes_through):
    plan = vkplan.compile(merged(passes_through), state="auto", dims={"n": (1, 3), "rows": (0, 9), "frames": (1, 5)})
    assert [bool(state.room) for state in plan.states] == [True, False]
    steps = list(walk(plan.steps))
    assert not any(isinstance(s, Bind) or (isinstance(s, Branch) and isinstance(s.condition, Span)) for s in steps)
    with vkplan.load(plan) as session:
        for frames in (4, 2):
            session.reset()
            encoded, seen = normal(1, frames), np.zeros((1, 0), np.float32)
            for step, count in enumerate((3, 1, 1, 2)):
                x = normal(1, count, seed=step)
                inputs = {"x": x, "encoded": encoded * (step + 1), "use_cache_branch": [step > 0]}
                with pytest.raises(vkplan.InputError, match="'use_cache_branch' must be false while"):
                    session.run(inputs | {"use_cache_branch": [step == 0]})
                seen = np.concatenate([seen, -x], 1)
                np.testing.assert_allclose(session.run(inputs)["y"], seen.sum() * abs(encoded).max(), rtol=1e-5)
            assert [array.tolist() for array in session.get_state().values()] == [seen.tolist(), abs(encoded).tolist()]


def contrib(op, shared):
    """With or without a shared buffer, which onnxruntime has only on CUDA."""
    like = {"x": normal(2, 1, 8), "mask": np.ones((2, 1), np.int32)}
    shapes = {"x": [2, "n", 8], "mask": [2, "all"]}
    if op == "Attention":
        pasts, weights = {"past": [2, 2, 2, "rows", 4]}, {"w": normal(8, 24), "bias": normal(24)}
        order, attributes = ["x", "w", "bias", "mask", "past"], {"past_present_share_buffer": int(shared)}
        order += ["", "used"] * shared
    else:
        pasts, weights = {name: [2, 2, "rows", 4] for name in ("past_k", "past_v")}, {"bias": normal(24)}
        order, attributes = ["x", "x", "x", "bias", "mask", "", *pasts] + ["used"] * shared, {}
    like |= dict.fromkeys(pasts, normal(1)) | ({"used": np.zeros(1, np.int32)} if shared else {})
    outputs = ["y", *(name.replace("past", "present") for name in pasts)]
    model = single(op, like, weights, outputs, domain="com.microsoft", shapes=shapes | pasts, order=order, **attributes)
    model.graph.node[0].attribute.extend(
        helper.make_attribute(*each) for each in [("num_heads", 2), ("unidirectional", 1)]
    )
    return model, {name: np.zeros([0 if n == "rows" else n for n in shape], "f") for name, shape in pasts.items()}


@pytest.mark.parametrize(("op", "shared"), [("Attention", False), ("Attention", True), ("MultiHeadAttention", True)])
def test_onnxruntimes_other_attentions_append_in_place(op, shared):
    plain, empty = contrib(op, shared=False)
    oracle = FedBack(plain, empty, {name: name.replace("past", "present") for name in empty})
    dims = {"n": (1, 3), "all": (1, 6), "rows": 6 if shared else (0, 5)}
    plan = vkplan.compile(contrib(op, shared)[0], state="auto", dims=dims)
    assert all(state.room for state in plan.states)
    with vkplan.load(plan) as session:
        for seen, count in ((0, 3), (3, 1), (4, 2)):
            inputs = {"x": normal(2, count, 8, seed=seen), "mask": np.ones((2, seen + count), np.int32)}
            inputs["mask"][1, 1] = 0
            if shared:
                with pytest.raises(vkplan.InputError, match="the cache is full"):
                    session.run(inputs | {"used": [seen + 1]})
            assert_same(session.run(inputs | ({"used": [seen]} if shared else {})), oracle.run(inputs), atol=1e-4)
        assert_same(session.get_state(), oracle.state, atol=1e-4)
