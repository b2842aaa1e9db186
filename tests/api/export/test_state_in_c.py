"""State in the C library, against a Python session that is given the same calls."""

import numpy as np
import pytest

import vkplan
from support.application import Application, Failure
from support.decoders import NEW, PAST, VOCABULARY, decoder, tokens
from support.marks import slow
from support.oracle import assert_identical
from support.small_models import normal
from support.text_models import constants, parse

ROOM = 12
HALVES = {"target": "portable", "precision": "fp16"}


def decoder_plan(form, past, batch=1, **options):
    dims = {"batch": batch, NEW: (1, 4), PAST: past}
    return vkplan.compile(decoder(form, layers=1), state="auto", dims=dims, **options)


def follow(app, session, inputs_after, seed):
    """Make random calls of both. `inputs_after` gives inputs that follow so many rows, and the rows after them."""
    rng, seen = np.random.default_rng(seed), 0
    saved, done = (session.get_state(), seen), set()
    for action in rng.choice(["run", "record", "fail", "reset", "get", "set"], 70, p=[0.3, 0.15, 0.25, *[0.1] * 3]):
        inputs, after = inputs_after(seen, rng)
        if action == "reset":
            app.reset(), session.reset()
            seen = 0
        elif action == "get":
            assert_identical(app.get_state(), session.get_state())
            saved = app.get_state(), seen
        elif action == "set":
            app.set_state(saved[0]), session.set_state(saved[0])
            seen = saved[1]
        else:
            inputs["input_ids"] += VOCABULARY * (action == "fail")
            try:
                expected = session.run(inputs)
            except vkplan.InputError:
                with pytest.raises(Failure, match=r"^input"):
                    app.run(inputs)
                continue
            if action == "record":
                app.record(inputs)
            assert_identical(app.submit()[0] if action == "record" else app.run(inputs), expected)
            seen = after
        done.add(action)
    assert len(done) == 5


CASES = {
    "growing halves": ("grouped", (0, ROOM), HALVES),
    "one size": ("grouped", ROOM, {}),
    "spelt out": ("concat", (0, ROOM), {}),
    "one size of halves": ("grouped", ROOM, HALVES),
    "standard": ("standard", (0, ROOM), {}),
}


@pytest.mark.parametrize("case", [*list(CASES)[:2], *slow(*list(CASES)[2:])])
def test_any_calls_of_a_decoder(case, tmp_path):
    form, past, options = CASES[case]

    def inputs_after(seen, rng):
        count = int(rng.integers(1, 5))
        seen = int(rng.integers(seen + 1)) if past == ROOM and rng.random() < 0.3 else seen  # such a buffer can go back
        return tokens(count, seen + count, seed=int(rng.integers(99))), seen + count

    plan = decoder_plan(form, past, **options)
    with Application(plan, tmp_path, memory="card") as app, vkplan.load(plan) as session:
        app.load()
        follow(app, session, inputs_after, seed=0)


def test_any_calls_of_state_that_is_rewritten_whole(tmp_path):
    body = """row = Gather(table, input_ids) joined = Concat<axis=1>(window, row)
        next_window = Slice(joined, first, end, one) next_a = Neg(b) next_b = Add(a, half) y = ReduceSum(next_window)"""
    head = "(int64[1,n] input_ids, float[1,rows] window, float[2] a, float[2] b) => (y, next_window, next_a, next_b)"
    numbers = constants(table=normal(VOCABULARY).tolist(), first=[-5], end=[99], one=[1], half=0.5)
    pairs = {name: f"next_{name}" for name in ("window", "a", "b")}
    plan = vkplan.compile(parse(head, numbers + body), state=pairs, dims={"n": (1, 3), "rows": (0, 5)})
    with Application(plan, tmp_path) as app, vkplan.load(plan) as session:
        app.load()
        follow(
            app, session, lambda _, rng: ({"input_ids": rng.integers(VOCABULARY, size=(1, rng.integers(1, 4)))}, 0), 1
        )


def test_a_state_that_does_not_fit_is_refused_and_a_full_one_is_kept(tmp_path):
    with Application(decoder_plan("grouped", (0, ROOM), (1, 2), **HALVES), tmp_path) as app:
        app.load()
        for total in range(4, ROOM + 5, 4):
            app.run(tokens(4, total))
        full = app.get_state()
        key, value = full
        for change, message in [
            ({key: full[key][0]}, "cannot have the shape"),
            ({value: full[value][:, :, 1:]}, "cannot have the shape"),
            ({name: np.tile(array, (1, 1, 2, 1)) for name, array in full.items()}, "beyond its range"),
            ({key: full[key] + 1e6}, "float16, which cannot hold"),
        ]:
            with pytest.raises(Failure, match=message):
                app.set_state(full | change)
        assert_identical(app.get_state(), full)
        app.reset()
        app.ask("size", PAST, 1)
        with pytest.raises(Failure, match=f"{PAST} is set to 1, but is 0 in the state"):
            app.run(tokens(1, 2))
        app.load()
        app.set_state(full)
        with pytest.raises(Failure, match=f"the cache is full: {PAST} is 16, .* from 0 to {ROOM}"):
            app.run(tokens(1, ROOM + 5))
        app.set_state({name: array[:, :, :2] for name, array in full.items()})
        with pytest.raises(Failure, match="batch is set to 2, but is 1 in the state until a reset"):
            app.run(tokens(1, 3, batch=2))
