"""Getting values into and out of a run."""

import gc
import pickle
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.plans import Builder, doubling
from vkplan.runtime import copying, frame, memory_types
from vkplan.runtime.format.errors import Error, InputError
from vkplan.runtime.format.records import Barrier, Constant, Copy
from vkplan.runtime.session import Session
from vkplan.runtime.tensors import DeviceTensor

LARGE = 100_003
MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)


def echo(value, shape, dtype):
    b = Builder()
    with Session(b.plan(Copy(b.port("input", "x", shape, dtype), b.port("output", "y", shape, dtype)))) as session:
        return session.run({"x": value})["y"]


def test_a_tensor_that_dies_in_a_reference_cycle_leaves_its_memory_usable():
    x = np.arange(LARGE, dtype=np.float32)
    b = Builder()
    with Session(b.plan(Copy(b.port("input", "x", x.shape), b.port("output", "y", x.shape)))) as session:
        cycle = [session.to_device(x)]
        cycle.append(cycle)
        device = cycle[0]._lease.buffer.scope.device
        gc.collect()
        objects = set(device.live_objects)
        del cycle
        gc.collect()
        assert device.live_objects == objects  # the pool keeps the buffer for the next tensor
        assert_array_equal(session.to_device(-x).numpy(), -x)


class Foreign:
    def __dlpack__(self, **options):
        return MATRIX.__dlpack__(**options)


@pytest.fixture
def doubler():
    with Session(doubling("n", n=(0, LARGE))) as session:
        yield session


@pytest.mark.parametrize(
    "value",
    [
        np.asfortranarray(MATRIX),
        np.repeat(MATRIX, 2, axis=1)[:, ::2],
        MATRIX[::-1].copy()[::-1],
        MATRIX.astype(">f4"),
        MATRIX.astype(">f8"),
        MATRIX.astype(np.int64),
        MATRIX.astype(ml_dtypes.bfloat16),
        MATRIX.tolist(),
        Foreign(),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int8", "bfloat16"])
def test_inputs_as_people_have_them(value, dtype):
    result = echo(value, [2, 3], dtype)
    assert result.dtype == dtype
    assert_array_equal(result.astype(np.float32), MATRIX, strict=True)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [(0.1, "float32"), (np.inf, "float16"), (True, "bool"), (1, "bool"), (2**63 - 1, "int64"), (np.int8(-3), "int4")],
)
def test_scalars(value, dtype):
    assert_array_equal(echo(value, [], dtype), np.array(value, dtype), strict=True)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (2**31, "int32"),
        (-1, "uint64"),
        (np.uint64(2**63), "int64"),
        (1.5, "int64"),
        (np.nan, "int32"),
        (2.0**63, "int64"),
        (2, "bool"),
        (8, "int4"),
        (2**24 + 1, "float32"),
        (2**53 + 1, "float64"),
        (1e39, "float32"),
        (1j, "float32"),
        ("1", "float32"),
        (None, "float32"),
        ([[1], [1, 2]], "float32"),
    ],
)
def test_a_cast_that_changes_a_value_is_refused(value, dtype):
    with pytest.raises(InputError, match="input 'x'"):
        echo(value, [], dtype)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"a": (4, 3)}, "missing input 'b', 'c'"),
        ({"A": (4, 3)}, "unknown input 'A'; the plan's inputs are 'a', 'b', 'c'"),
        ({"a": (4,), "b": 4, "c": 5}, r"'a' has shape \[4\], but the plan takes \[n, 3\]$"),
        ({"a": (4, 2), "b": 4, "c": 5}, r"'a' has shape \[4, 2\], but the plan takes \[n, 3\]$"),
        ({"a": (10, 3), "b": 10, "c": 11}, "n is from 2 to 8 and a multiple of 2"),
        ({"a": (3, 3), "b": 3, "c": 4}, "n is from 2 to 8 and a multiple of 2"),
        ({"a": (4, 3), "b": 6, "c": 5}, "'b' has shape .* n is 4 as in 'a'"),
        ({"a": (4, 3), "b": 4, "c": 4}, r"'c' has shape .* \(n \+ 1\) is 5"),
    ],
)
def test_wrong_names_and_shapes(shapes, message):
    b = Builder(n=(2, 8, 2))
    for name, shape in {"a": ["n", 3], "b": ["n"], "c": [("add", "n", 1)]}.items():
        b.port("input", name, shape)
    with Session(b.plan()) as session, pytest.raises(InputError, match=message):
        session.run({name: np.zeros(shape) for name, shape in shapes.items()})


def test_inputs_must_be_named(doubler):
    with pytest.raises(InputError, match="dictionary"):
        doubler.run(np.zeros(3))


def test_outputs_keep_their_order_and_may_be_inputs_or_constants():
    b = Builder()
    b.port("input", "x", [2])
    b.constants.append(Constant(b.port("output", "z", [2]), np.float32([3, 4]).tobytes()))
    b.outputs += [replace(b.inputs[0], name="m"), replace(b.inputs[0], name="a", span=b.constant(np.float32([5, 6])))]
    with Session(b.plan()) as session:
        for run in [session.submit({"x": [1, 2]}) for _ in range(2)]:
            assert [(name, y.tolist()) for name, y in run.result().items()] == [
                ("z", [3, 4]),
                ("m", [1, 2]),
                ("a", [5, 6]),
            ]


@pytest.mark.parametrize("staged", [False, True])
def test_large_outputs_belong_to_the_caller_even_after_close(monkeypatch, staged):
    monkeypatch.setattr("vkplan.runtime.tensors.MAX_LENT_OUTPUTS", 3)
    monkeypatch.setattr(copying, "COPY_THREADS", 3)
    monkeypatch.setattr(copying, "HEAD_START_BYTES", 1000)
    monkeypatch.setattr(copying, "MIN_SHARE_BYTES", 1000)
    monkeypatch.setattr(memory_types.MemoryTable, "is_unified", False)
    monkeypatch.setattr(memory_types, "UPLOAD_HEAP_SHARE", 0 if staged else 1)
    with Session(doubling("n", n=(0, LARGE))) as session:
        views = [session.run({"x": np.arange(LARGE) + k})["y"][1:] for k in range(6)]
    for k, view in enumerate(views):
        view -= 1
        assert_array_equal(view, 2 * (np.arange(1, LARGE) + k))
    assert views[-1].base.flags.owndata
    assert_array_equal(pickle.loads(pickle.dumps(views[0])), views[0])


def test_steady_runs_allocate_nothing(driver, monkeypatch):
    monkeypatch.setattr(memory_types.MemoryTable, "is_unified", False)
    monkeypatch.setattr(memory_types, "DIRECT_INPUT_BYTES", 0)
    with Session(doubling(LARGE)) as session:
        for k in range(8):
            if k == 3:
                driver.calls.clear()
            y = session.run({"x": np.full(LARGE, k)})["y"]
            assert (y == 2 * k + 1).all()
        assert "vkAllocateMemory" not in driver.calls


def test_reusable_arrays_are_not_copied_by_the_host(doubler, monkeypatch):
    monkeypatch.setattr(frame, "copy_flat", None)
    x, y = doubler.empty((2, LARGE)), doubler.empty((2, LARGE))
    x[:], y[:] = np.arange(2 * LARGE).reshape(2, -1), 0
    row = y[1]
    assert doubler.run({"x": x[1]}, out={"y": row})["y"] is row
    assert_array_equal(y, [np.zeros(LARGE), 2 * x[1] + 1])


@pytest.mark.parametrize(("shape", "dtype"), [(-1, "float32"), (2, "O"), (2, "no type"), ((1 << 20, 1 << 20), "int8")])
def test_impossible_reusable_array(doubler, shape, dtype):
    with pytest.raises(Error):
        doubler.empty(shape, dtype)


@pytest.mark.parametrize("size", [0, 3, LARGE])
@pytest.mark.parametrize("stride", [1, 2])
def test_out_takes_any_array(doubler, size, stride):
    y = np.zeros(size * stride, np.float32)[::stride]
    assert doubler.run({"x": np.arange(size)}, out={"y": y})["y"] is y
    assert_array_equal(y, 2 * np.arange(size) + 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": {"y": np.zeros(2, np.float32)}}, r"float32 array of shape \[3\]"),
        ({"out": {"y": np.zeros(3)}}, r"float32 array of shape \[3\]"),
        ({"out": {"z": np.zeros(3)}}, "unknown output 'z'"),
        ({"on_device": ["z"]}, "unknown output 'z'"),
        ({"on_device": ["y"], "out": {"y": np.zeros(3, np.float32)}}, "both"),
    ],
)
def test_wrong_output_options(doubler, options, message):
    with pytest.raises(InputError, match=message):
        doubler.run({"x": [1, 2, 3]}, **options)
    assert doubler.run({"x": [1]})["y"] == 3


def test_growing_state_stays_on_the_device(driver):
    b = Builder(n=(0, 99))
    past, new, y = b.port("input", "past", ["n"]), b.port("input", "new", []), b.port("output", "y", [("add", "n", 1)])
    keep = b.dispatch("y[i] = x[i]", "n", x=past, y=y)
    with Session(b.plan(keep, Barrier(), b.dispatch("y[n] = x[0]", 1, x=new, y=y))) as session:
        states = [session.to_device(np.zeros(0, np.float32))]
        driver.calls.clear()
        for k in range(20):
            states.append(session.run({"past": states[-1], "new": k}, on_device=["y"])["y"])
        assert driver.calls.count("vkQueueSubmit") == 20
        assert "vkMapMemory" not in driver.calls
    for k, state in enumerate(states):
        assert isinstance(state, DeviceTensor)
        assert_array_equal(state.numpy(), np.arange(k, dtype=np.float32), strict=True)


def test_device_tensors_pass_between_plans(doubler):
    with Session(doubling(3)) as first:
        tensor = first.run({"x": first.to_device(np.float32([1, 2, 3]))}, on_device=["y"])["y"]
    assert_array_equal(doubler.run({"x": tensor})["y"], [7, 11, 15])
    with pytest.raises(InputError, match="must be float32"):
        doubler.run({"x": doubler.to_device(np.int32([1]))})


def test_runs_in_flight_keep_their_own_sizes_and_answers(doubler):
    x = np.zeros(LARGE, np.float32)
    sizes = [LARGE, 5, 0, 700, 5, LARGE, 70]
    runs = []
    for k, size in enumerate(sizes):
        x[:] = k  # a plain array is free again as soon as submit returns
        runs.append(doubler.submit({"x": x[:size]}))
    assert doubler.run({"x": [4]})["y"] == 9
    assert_array_equal(runs[-1].result()["y"], np.full(sizes[-1], 2 * len(sizes) - 1))
    doubler.close()
    for k, size in enumerate(sizes):
        assert_array_equal(runs[k].result()["y"], np.full(size, 2 * k + 1))
