"""State in the session, against onnxruntime with the same state fed back by hand."""

import pickle
from copy import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from onnx import helper

import vkplan
from support.decoders import HEAD, KEY_HEADS, NEW, PAST, TOTAL, VOCABULARY, FedBack, decoder, tokens
from support.marks import seeds
from support.oracle import assert_identical, assert_same, model_of, single
from support.small_models import normal
from support.text_models import constants, parse
from support.validation import validate_python
from vkplan.runtime.format.records import Rows

ROOM = 12
KEY = "past_key_values.0.key"


@cache
def plan_of(form, past=(0, ROOM), batch=1, **options):
    dims = {"batch": batch, NEW: (1, 4), PAST: past}
    return vkplan.compile(decoder(form, layers=1), state="auto", dims=dims, **options)


def fail(session, inputs, rng, driver):
    """In one of the ways that a run can."""
    before, way = session.get_state(), rng.integers(4)
    if way == 0:
        inputs = inputs | {"input_ids": inputs["input_ids"] + 0.5}
    elif way == 1:
        inputs = inputs | {"input_ids": inputs["input_ids"] + VOCABULARY}
    else:
        inputs = inputs | {"input_ids": (inputs["input_ids"] + 1) % VOCABULARY}
        name = "vkQueueSubmit" if way == 2 else "vkGetFenceStatus"
        driver.fail(name, KeyboardInterrupt())
    with pytest.raises(vkplan.InputError if way < 2 else KeyboardInterrupt):
        session.run(inputs)
    if rng.integers(2):  # or else the next run is the first to need it
        assert_identical(session.get_state(), before)


@pytest.mark.parametrize(
    ("form", "past", "options"),
    [
        ("grouped", (0, ROOM), {}),
        ("grouped", ROOM, {}),
        ("grouped", (0, ROOM), {"target": "portable", "precision": "fp16"}),
        ("concat", (0, ROOM), {"target": "portable"}),
        pytest.param("standard", (0, ROOM), {}, marks=pytest.mark.slow),
        pytest.param("concat", (0, ROOM), {"precision": "fp16"}, marks=pytest.mark.slow),
        pytest.param("grouped", ROOM, {"target": "portable", "precision": "fp16"}, marks=pytest.mark.slow),
    ],
)
def test_any_sequence_of_calls_agrees_with_onnxruntime(form, past, options, driver):
    rng, model = np.random.default_rng(0), decoder(form, layers=1)
    is_shared, error = past == ROOM, 3e-2 if "precision" in options else 1e-4
    empty = FedBack.of_decoder(model, rows=ROOM * is_shared)
    with vkplan.load(plan_of(form, past, **options)) as session:
        oracle, seen = copy(empty), 0
        saved = session.get_state(), copy(oracle), seen
        for action in rng.choice(["run", "submit", "fail", "reset", "get", "set"], 70, p=[0.3, 0.1, 0.3, *[0.1] * 3]):
            count = int(rng.integers(1, 5))
            inputs = tokens(count, seen + count, seed=int(rng.integers(99)))
            if action == "reset":
                session.reset()
                oracle, seen = copy(empty), 0
            elif action == "get":
                saved = session.get_state(), copy(oracle), seen
                assert_same(saved[0], oracle.state, atol=error)
            elif action == "set":
                session.set_state(saved[0])
                oracle, seen = copy(saved[1]), saved[2]
            elif seen + count * is_shared > ROOM:
                with pytest.raises(vkplan.InputError, match=f"from [01] to {ROOM}"):
                    session.run(inputs)
            elif action == "fail":
                fail(session, inputs, rng, driver)
            else:
                outputs = session.run(inputs) if action == "run" else session.submit(inputs).result()
                assert_same(outputs, oracle.run(inputs), atol=error)
                seen += count


def test_state_is_neither_input_nor_output():
    with vkplan.load(vkplan.Plan.from_bytes(plan_of("grouped").to_bytes())) as session:
        assert [port.name for port in session.inputs] == ["input_ids", "attention_mask"]
        assert list(session.run(tokens(2, 2))) == ["logits"]
        with pytest.raises(vkplan.InputError, match=f"keeps '{KEY}'.* as state"):
            session.run(tokens(1, 3) | session.get_state())
        with pytest.raises(vkplan.InputError, match=r"unknown output 'present\.0\.key'"):
            session.run(tokens(1, 3), on_device=["present.0.key"])


def test_a_full_cache_names_its_range_and_can_be_saved_and_restored():
    with vkplan.load(plan_of("grouped")) as session:
        for total in range(4, ROOM + 5, 4):
            session.run(tokens(4, total))
        full = session.get_state()
        assert full[KEY].shape == (1, KEY_HEADS, ROOM + 4, HEAD)
        session.reset()
        session.set_state(full)
        with pytest.raises(vkplan.InputError, match=f"cache is full: {PAST} is 16, .* from 0 to {ROOM}"):
            session.run(tokens(1, ROOM + 5))
        assert_identical(session.get_state(), full)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (tokens(1, 3), f"'attention_mask' has shape \\[1, 3\\].* is 4 \\({PAST} is 3"),
        (tokens(1, 5), "'attention_mask' has shape \\[1, 5\\]"),
        (tokens(1, 4) | {"attention_mask": [[1, 0, 1, 1]]}, "must be all ones"),
    ],
)
def test_a_mask_must_agree_with_the_cache(inputs, message):
    with vkplan.load(plan_of("grouped")) as session:
        session.run(tokens(3, 3))
        before = session.get_state()
        with pytest.raises(vkplan.InputError, match=message):
            session.run(inputs)
        assert_identical(session.get_state(), before)


def test_a_state_that_does_not_fit_is_refused_and_loses_nothing():
    with vkplan.load(plan_of("grouped", target="portable", precision="fp16")) as session:
        session.run(tokens(3, 3))
        good = session.get_state()
        for state, message in [
            ([], "as a dictionary"),
            ({KEY: good[KEY]}, "missing state 'past_key_values.0.value'"),
            (good | {"other": 0}, "unknown state 'other'"),
            (good | {KEY: good[KEY][:, :, :2]}, f"where {PAST} is 2"),
            (good | {KEY: good[KEY][0]}, "has shape \\[1, 3, 16\\]"),
            (good | {KEY: good[KEY] + 1e6}, "float16, which cannot hold"),
            (dict.fromkeys(good, np.zeros((1, KEY_HEADS, ROOM + 5, HEAD))), f"{PAST} is from 0 to {ROOM}"),
        ]:
            with pytest.raises(vkplan.InputError, match=message):
                session.set_state(state)
            assert_identical(session.get_state(), good)


def test_runs_in_flight_follow_each_other_and_a_profile_keeps_nothing():
    oracle = FedBack.of_decoder(decoder("grouped", layers=1))
    steps = [tokens(2, 2), tokens(1, 3), tokens(1, 4)]
    with vkplan.load(plan_of("grouped")) as session:
        runs = [session.submit(steps[0]), session.submit(steps[1] | {"input_ids": [[VOCABULARY]]})]
        session.profile(steps[1], runs=2, warm_up=0)
        runs += map(session.submit, steps[1:])
        with pytest.raises(vkplan.InputError, match="out of range"):
            runs.pop(1).result()
        for run, inputs in zip(runs, steps, strict=True):
            assert_same(run.result(), oracle.run(inputs), atol=1e-4)


def test_a_shared_buffer_can_be_rewound_and_a_failed_rewind_is_undone():
    oracle = FedBack.of_decoder(decoder("grouped", layers=1), rows=ROOM)
    with vkplan.load(plan_of("grouped", ROOM)) as session:
        for inputs in (tokens(4, 4), tokens(2, 6), tokens(1, 3, seed=1), tokens(1, 4, seed=1)):
            before = session.get_state()
            with pytest.raises(vkplan.InputError, match="out of range"):
                session.run(inputs | {"input_ids": inputs["input_ids"] + VOCABULARY})
            assert_identical(session.get_state(), before)
            assert_same(session.run(inputs), oracle.run(inputs), atol=1e-4)


@pytest.mark.parametrize("past", [(0, ROOM), pytest.param(ROOM, marks=pytest.mark.slow)])
def test_a_right_padded_batch(past):
    model = decoder("grouped", layers=1)
    with vkplan.load(plan_of("grouped", past, batch=(1, 3))) as session:
        for lengths in ([4, 1, 2], [2, 3]):
            oracle = FedBack.of_decoder(model, len(lengths), ROOM * (past == ROOM))
            session.reset()
            for step in range(4):
                inputs = tokens(1 if step else max(lengths), max(lengths) + step, len(lengths))
                used = np.arange(max(lengths) + step) < np.c_[lengths] + step
                inputs["attention_mask"] = used.astype(np.int64)
                assert_same(session.run(inputs), oracle.run(inputs), atol=1e-4)
            for name, array in session.get_state().items():
                rows = (slice(None), 0, slice(used.shape[1]))
                np.testing.assert_allclose(array[rows][used], oracle.state[name][rows][used], atol=1e-4)
        before = session.get_state()
        with pytest.raises(vkplan.InputError, match="seqlens_k is out of range"):
            session.run(tokens(1, 7, 2) | {"attention_mask": np.zeros((2, 7), np.int64)})
        assert_identical(session.get_state(), before)
        with pytest.raises(vkplan.InputError, match="batch is 2 as in the state, until reset"):
            session.run(tokens(1, 7, 3))


def test_an_lstm_starts_from_zeros_at_the_batch_that_it_is_given():
    inputs = {"x": normal(1, 2, 3), "h": normal(1, 2, 4), "c": normal(1, 2, 4)}
    shapes = {name: [1, "batch", array.shape[2]] for name, array in inputs.items()}
    weights = {"w": normal(1, 16, 3), "r": normal(1, 16, 4)}
    order, pairs = ["x", "w", "r", "", "", "h", "c"], {"h": "y1", "c": "y2"}
    model = single("LSTM", inputs, weights, 3, shapes=shapes, order=order, hidden_size=4)
    with vkplan.load(vkplan.compile(model, state=pairs, dims={"batch": (1, 3)})) as session:
        for batch in (3, 2):
            oracle = FedBack(model, dict.fromkeys(pairs, np.zeros((1, batch, 4), np.float32)), pairs)
            session.reset()
            for step in range(3):
                x = {"x": normal(1, batch, 3, seed=step)}
                assert_same(session.run(x), oracle.run(x))
            assert_same(session.get_state(), oracle.state)


@pytest.mark.parametrize("target", ["auto", "portable"])
def test_state_that_is_rewritten_whole_changes_only_with_a_run_that_succeeds(target, driver):
    """A window over the last five rows, and two states that take each other's place."""
    body = """row = Gather(table, input_ids) joined = Concat<axis=1>(window, row)
        next_window = Slice(joined, first, end, one) next_a = Neg(b) next_b = Add(a, half) y = ReduceSum(next_window)"""
    head = "(int64[1,n] input_ids, float[1,rows] window, float[2] a, float[2] b) => (y, next_window, next_a, next_b)"
    numbers = constants(table=normal(VOCABULARY).tolist(), first=[-5], end=[99], one=[1], half=0.5)
    model, pairs = parse(head, numbers + body), {name: f"next_{name}" for name in ("window", "a", "b")}
    rng = np.random.default_rng(1)
    with vkplan.load(vkplan.compile(model, state=pairs, dims={"n": (1, 3), "rows": (0, 5)}, target=target)) as session:
        oracle = FedBack(model, {"window": normal(1, 0), "a": np.zeros(2, "f"), "b": np.zeros(2, "f")}, pairs)
        for step in range(30):
            inputs = {"input_ids": rng.integers(VOCABULARY, size=(1, rng.integers(1, 4)))}
            if step % 3 == 1:
                before = dict(oracle.state)
                driver.fail("vkQueueSubmit", KeyboardInterrupt(), after=step % 2)
                with pytest.raises(KeyboardInterrupt):
                    session.run(inputs)
                with pytest.raises(vkplan.InputError, match="out of range"):
                    session.run({"input_ids": [[VOCABULARY]]})
                if step % 9 == 1:
                    session.set_state(before)
            assert_same(session.run(inputs), oracle.run(inputs))
        assert_same(session.get_state(), oracle.state)


@pytest.mark.parametrize("form", ["grouped", pytest.param("concat", marks=pytest.mark.slow)])
def test_feeding_the_cache_back_by_hand(form):
    model = decoder(form, layers=1)
    oracle = FedBack.of_decoder(model)
    dims = {"batch": 1, NEW: (1, 4), PAST: (0, ROOM)} | ({TOTAL: (1, 6)} if form == "grouped" else {})
    with vkplan.load(vkplan.compile(model, dims=dims)) as session:
        assert session.get_state() == {}
        fed = oracle.state
        for inputs in (tokens(3, 3), tokens(1, 4), tokens(1, 5)):
            outputs = session.run(inputs | fed, on_device=oracle.pairs.values())
            fed = {past: outputs.pop(present) for past, present in oracle.pairs.items()}
            assert_same(outputs, oracle.run(inputs), atol=1e-4)
        for total in (5, 7):
            with pytest.raises(vkplan.InputError, match="'attention_mask' has shape"):
                session.run(tokens(1, total) | fed)
        if TOTAL in dims:
            with pytest.raises(vkplan.InputError, match=f"{TOTAL}, .* must be from 1 to 6"):
                session.run(tokens(2, 7) | fed)


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: replace(state, room=(1, 1, 1 << 20, HEAD)),
        lambda state: replace(state, room=()),
        lambda state: replace(state, overwritten=Rows(4, 0, 1)),
        lambda state: replace(state, present=replace(state.present, dtype="int32")),
        lambda state: replace(state, past=replace(state.past, span=replace(state.past.span, block=0))),
    ],
)
def test_a_damaged_state_is_refused(damage):
    plan = plan_of("grouped")
    with pytest.raises(vkplan.PlanError, match="damaged"):
        vkplan.load(replace(plan, states=tuple(map(damage, plan.states))))


@pytest.mark.parametrize("seed", seeds(3, 48))
def test_any_tensor_is_appended_along_any_axis(seed):
    rng = np.random.default_rng(seed)
    dtype = np.dtype(["float32", "int8", "float16", "int64", "bool", "uint16"][seed % 6])
    shape = [int(size) for size in rng.choice([1, 3, 8, 12], rng.integers(1, 4))]
    axis, other = (int(each) for each in rng.integers(len(shape), size=2))
    declared = {name: [*shape] for name in ("x", "past")}
    for name, sizes in declared.items():
        sizes[other], sizes[axis] = "width", f"{name}_rows"
    nodes = [
        helper.make_node("Concat", ["past", "x"], ["present"], axis=axis),
        helper.make_node("Transpose", ["present"], ["y"]),
    ]
    model = model_of(nodes, {name: (dtype, sizes) for name, sizes in declared.items()}, outputs=["y", "present"])
    dims = {"x_rows": (1, 5), "past_rows": (0, 14)} | ({"width": (1, 12)} if other != axis else {})
    options = {"target": ["auto", "portable"], "precision": ["fp32", "fp16"], "storage": ["auto", "image"]}
    plan = vkplan.compile(
        model, state="auto", dims=dims, **{key: str(rng.choice(each)) for key, each in options.items()}
    )
    assert plan.states[0].room
    with vkplan.load(plan) as session:
        pieces = []
        for count in rng.integers(1, 5, 4):
            shape[axis] = count
            pieces.append(rng.integers(0, 2 if dtype.kind == "b" else 100, shape).astype(dtype))
            whole = np.concatenate(pieces, axis)
            assert_identical(session.run({"x": pieces[-1]}), {"y": whole.T})
            assert_identical(session.get_state(), {"past": whole})
            if count % 2:
                session.set_state({"past": whole})


_UNDER_VALIDATION = """
import pickle, sys, vkplan
for plan, steps in pickle.load(open(sys.argv[1], "rb")):
    with vkplan.load(plan) as session:
        for _ in range(2):
            for inputs in steps:
                session.submit(inputs)
            session.set_state(session.get_state())
            session.reset()
"""


@pytest.mark.slow
def test_state_is_clean_under_synchronisation_validation(tmp_path):
    model = parse("(float[2] x, float[2] past) => (y, present)", "present = Add(x, past) y = Neg(past)")
    steps = [tokens(3, 3), tokens(1, 4), tokens(1, 5)]
    cases = [(plan_of("grouped", ROOM), steps), (plan_of("grouped"), steps)]
    cases.append((vkplan.compile(model, state="auto"), [{"x": normal(2)}] * 3))
    (tmp_path / "cases").write_bytes(pickle.dumps(cases))
    assert validate_python("-c", _UNDER_VALIDATION, tmp_path / "cases") == []


@pytest.mark.slow
def test_a_plan_with_state_can_be_tuned():
    oracle = FedBack.of_decoder(decoder("grouped", layers=1))
    with vkplan.load(plan := plan_of("grouped", tune=True, tune_seconds=8)) as session:
        assert any(dispatch.reason.startswith("fastest") for dispatch in plan.dispatches)
        for inputs in (tokens(3, 3), tokens(1, 4)):
            assert_same(session.run(inputs), oracle.run(inputs), atol=1e-4)
