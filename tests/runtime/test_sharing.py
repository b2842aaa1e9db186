"""Sessions bind the same memory for weights that are equal, and stay equal."""

import gc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import vkplan
from support.memory_tables import MIB, TABLES, Simulation
from support.plans import Builder, every_step, every_step_answer
from support.small_models import normal, perceptron
from vkplan.runtime.device import open_device
from vkplan.runtime.format.records import Barrier
from vkplan.runtime.format.target import PORTABLE
from vkplan.runtime.segments import Detached, Segments
from vkplan.runtime.session import Session
from vkplan.runtime.sharing import Loan

ONES = {"x": np.ones(4, np.float32)}


@pytest.fixture(autouse=True)
def without_earlier_sessions():
    gc.collect()


def borrowing(plan):
    """The session, and the bytes of weights that it had to read."""
    (detached, weights), read = Detached.of(plan), []
    loan = Loan(detached, lambda digest: read.append(len(weights[digest])) or weights[digest], open_device())
    session = Session(loan.plan())
    loan.offer()
    return session, sum(read)


def summing(*weights, setup=None, each_run=None):
    """y = x + the first four of each of the weights. `setup` and `each_run` change them in place."""
    b = Builder()
    x, y, spans = b.port("input", "x", [4]), b.port("output", "y", [4]), [b.constant(each) for each in weights]
    steps = [b.dispatch("y[i] = x[i]", 4, x=x, y=y)]
    for span in spans:
        steps += [b.dispatch(each_run, 4, y=span)] if each_run else []
        steps += [Barrier(), b.dispatch("y[i] += w[i]", 4, w=span, y=y)]
    return b.plan(*steps, setup=tuple(b.dispatch(setup, 4, y=span) for span in spans if setup))


def filled(value, nbytes=16):
    return np.full(nbytes // 4, value, np.float32)


@pytest.mark.parametrize("memory", [None, "nvidia"])
def test_every_kind_of_step_finds_its_weights_after_their_first_session_has_gone(memory, monkeypatch):
    if memory:
        Simulation(monkeypatch, open_device(), TABLES[memory])
    (first, read), (second, read_again) = borrowing(every_step()), borrowing(every_step())
    assert (read, read_again) == (8, 0)
    del first
    gc.collect()
    assert_array_equal(second.run({"x": [1, 2, 3]})["y"], every_step_answer([1, 2, 3]))


def test_a_setup_in_place_is_done_once_and_tells_weights_apart():
    setups = ["y[i] *= 2.0", "y[i] *= 2.0", "y[i] *= 3.0", None]
    loaded = [borrowing(summing(filled(5), filled(5), setup=setup)) for setup in setups]
    assert [read for _, read in loaded] == [16, 0, 16, 16]
    assert [session.run(ONES)["y"][0] for session, _ in loaded] == [21, 21, 31, 11]


def test_weights_that_a_run_changes_are_its_own():
    (first, _), (second, _), (plain, _) = (
        borrowing(summing(filled(5), each_run=e)) for e in ("y[i]++", "y[i]++", None)
    )
    assert [session.run(ONES)["y"][0] for session in (first, first, second, plain)] == [7, 8, 7, 6]


def test_a_buffer_that_would_be_mostly_idle_is_not_kept():
    tensors = [filled(value, MIB) for value in range(4)]
    first, _ = borrowing(summing(*tensors))
    (half, read_for_half), (quarter, read_for_quarter) = (
        borrowing(summing(*tensors[1:3])),
        borrowing(summing(tensors[3])),
    )
    assert (read_for_half, read_for_quarter) == (0, MIB)
    assert [session.run(ONES)["y"][0] for session in (first, half, quarter)] == [7, 4, 4]


def test_tensors_that_share_a_binding_move_together():
    plan = vkplan.compile(perceptron(), target=replace(PORTABLE, max_storage_buffers=3))
    assert any(len(each.data) > 1 for each in Segments(Detached.of(plan)[0]).all)
    (first, _), (second, read), feeds = borrowing(plan), borrowing(plan), {"x": normal(4, 16)}
    assert read == 0
    np.testing.assert_equal([first.run(feeds), second.run(feeds)], [vkplan.load(plan).run(feeds)] * 2)
