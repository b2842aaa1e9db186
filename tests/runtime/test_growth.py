"""A decoder's step records no commands, and pays nothing for the variants that it does not run."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vkplan
from support.decoders import NEW, PAST, decoder, tokens
from support.plans import Builder
from vkplan.runtime import commands, recorder
from vkplan.runtime.format.formulas import OPERATORS, Formulas, evaluate
from vkplan.runtime.format.records import Barrier, Fill, State
from vkplan.runtime.growth import forecast, pattern_of

MOST = 6000


def variants_plan(is_state):
    """Variants for one token or several, and for a short cache or a long one, each between barriers."""
    b = Builder(new=(1, 70), past=(0, MOST))
    b.port("input", "x", ["new"])
    y = b.port("output", "y", [])

    def add(amount, when, count=1):
        step = b.dispatch("if (i == 0) y[0] += float(K)", 1, y=y, fields={"constants": (amount,), "when": when})
        return replace(step, grid=(count, 1, 1)), Barrier()

    single, short = ("eq", "new", 1), ("lt", "past", 150)
    seldom, often = (("add", ("floordiv", "past", step), 1) for step in (1000, 64))
    steps = [Fill(y, 0), Barrier(), *add(1, single), *add(2, ("not", single), "new")]
    steps += [*add(10, short, seldom), *add(20, ("not", short), seldom), *add(100, 1, often)]
    b.port("input", "cache", ["past"])
    if not is_state:
        return b.plan(*steps)
    past = replace(b.inputs.pop(), span=b.span("state", 4 * (MOST + 70)))
    present = replace(past, name="present", shape=(("add", "past", "new"),))
    return b.plan(*steps, states=(State(past, present, (MOST + 70,)),))


@pytest.fixture
def contents(monkeypatch, driver):
    """The dispatches and barriers in each command buffer that a run submits."""
    recorded, submitted, record, add = {}, [], recorder.Recorder.record, commands.Batch.add

    def recording(self, buffer, *arguments):
        start = len(driver.calls)
        record(self, buffer, *arguments)
        recorded[buffer] = [call for call in driver.calls[start:] if "Dispatch" in call or "Barrier" in call]
        return buffer

    def adding(self, buffer, seconds=0.0):
        submitted.extend(recorded.get(buffer, ()))
        add(self, buffer, seconds)

    monkeypatch.setattr(recorder.Recorder, "record", recording)
    monkeypatch.setattr(commands.Batch, "add", adding)
    return submitted


@pytest.mark.parametrize("is_state", [True, False])
def test_growing_records_nothing_and_skips_false_variants(is_state, driver, contents):
    rng, past = np.random.default_rng(0), 0
    with vkplan.load(variants_plan(is_state)) as session:

        def step(new):
            nonlocal past
            contents.clear()
            y = session.run({"x": np.zeros(new)} | ({} if is_state else {"cache": np.zeros(past)}))["y"]
            assert y == (1 if new == 1 else 2) + (10 if past < 150 else 20) + 100
            past += new

        for _ in range(0 if is_state else 2):  # without state, the growth has to be seen first
            step(1)
        driver.calls.clear()
        while past < 1200:
            for _ in range(rng.integers(1 if is_state else 2, 30)):
                step(1)
                kinds = [contents.count(f"vkCmd{kind}") for kind in ("Dispatch", "DispatchIndirect", "PipelineBarrier")]
                assert kinds == [2, 1, 4]
            step(int(rng.choice([2, 5, 70])))
        assert "vkBeginCommandBuffer" not in driver.calls


def test_a_compiled_decoder_records_nothing_and_submits_once_a_token(driver):
    plan = vkplan.compile(decoder("grouped", layers=1), state="auto", dims={"batch": 1, NEW: (1, 40), PAST: (0, 280)})
    with vkplan.load(plan) as session:
        session.run(tokens(3, seen := 3))
        driver.calls.clear()
        for count in (counts := [*[1] * 20, 40, 1, 1, 7] * 4):
            session.run(tokens(count, seen := seen + count))
        assert "vkBeginCommandBuffer" not in driver.calls
        assert driver.calls.count("vkQueueSubmit") == len(counts)


def applications(operands):
    return st.one_of(st.tuples(st.just(name), *[operands] * count) for name, (count, _) in OPERATORS.items())


FORMULAS = st.recursive(st.integers(-9, 9) | st.sampled_from("mn"), applications, max_leaves=6)


@given(st.lists(FORMULAS, min_size=6, max_size=6), st.sampled_from([4, 32]))
def test_a_forecast_covers_the_whole_range(axes, most):
    plan, numbers = Builder(m=(1, 5), n=(0, 40)).plan(), Formulas(axes)
    moving, samples = forecast(plan, axes, {"m": 3, "n": 7}, ["n"], most)
    patterns = {pattern_of(numbers({"m": 3, "n": n}), moving) for n in range(41)}
    assert len(samples) <= most
    assert not samples or {pattern_of(numbers(sizes), moving) for sizes in samples} == patterns


@given(st.lists(FORMULAS, max_size=3), st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), max_size=6))
def test_formulas_follow_whichever_symbols_change(formulas, values):
    together = Formulas(formulas)
    for sizes in ({"m": m, "n": n} for m, n in values):
        assert together(sizes) == tuple(evaluate(formula, sizes) for formula in formulas)
