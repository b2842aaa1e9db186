"""`out`, `on_device` and the other arguments of a session: right, or refused before anything changes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal

import vkplan
from support.plans import Builder, doubling, every_step, every_step_answer
from vkplan.runtime.session import Session

LARGE = 40_000  # the device fetches a reusable array of this size itself
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def two_outputs(*shape):
    """y is x reversed, and z is -x."""
    b, size = Builder(), int(np.prod(shape))
    x, y, z = b.port("input", "x", shape), b.port("output", "y", shape), b.port("output", "z", shape)
    return b.plan(b.dispatch(f"y[i] = x[{size - 1} - i]; z[i] = -x[i]", size, x=x, y=y, z=z))


@pytest.fixture(scope="module")
def session():
    with Session(two_outputs(2, 3)) as session:
        yield session


@pytest.mark.parametrize("reusable", [False, True])
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(views=st.lists(st.tuples(st.integers(20, 32), st.integers(-7, 7), st.integers(-4, 4)), min_size=2, max_size=2))
def test_views_are_refused_just_when_they_overlap(session, reusable, views):
    memory = session.empty(64) if reusable else np.empty(64, np.float32)
    memory[:] = np.arange(64)
    y, z = (as_strided(memory[start:], (2, 3), (4 * down, 4 * across)) for start, down, across in views)
    if len(np.unique([y, z])) == 12:
        session.run({"x": X}, out={"y": y, "z": z})
        assert_array_equal([y, z], [X[::-1, ::-1], -X])
    else:
        with pytest.raises(vkplan.InputError, match="overlap"):
            session.run({"x": X}, out={"y": y, "z": z})
        assert_array_equal(memory, np.arange(64))


@pytest.mark.parametrize("method", ["run", "submit"])
def test_one_destination_for_two_outputs(session, method):
    for both, message in [(np.zeros_like(X), "'y'.* and .*'z'.* overlap"), (session.to_device(X), "on_device")]:
        with pytest.raises(vkplan.InputError, match=message):
            getattr(session, method)({"x": X}, out={"y": both, "z": both})


@pytest.mark.parametrize("size", [6, LARGE])
@pytest.mark.parametrize("reusable", [False, True])
@pytest.mark.parametrize("shift", [0, 1])
def test_an_output_may_overwrite_an_input(size, reusable, shift):
    with Session(two_outputs(size)) as session:
        memory = session.empty(size + 1) if reusable else np.empty(size + 1, np.float32)
        memory[:] = before = np.arange(size + 1)
        outputs = session.run({"x": memory[:size]}, out={"y": memory[shift:][:size]})
    assert_array_equal([outputs["y"], outputs["z"]], [before[:size][::-1], -before[:size]])


WRONG = [5, 0, True, False, 1.5, b"y", object(), X, np.array(1), [X], [["y"]], [None], [0], {0: X}, {None: X}]
WRONG_VALUES = [None, 1, "y", X.tolist(), memoryview(X), X.astype(">f4"), X.T, X.view(np.recarray), X[0, 0]]


@pytest.mark.parametrize(
    "options",
    [
        *({"on_device": wrong} for wrong in WRONG),
        *({"out": wrong} for wrong in [*WRONG, "y", "", [], ["y"], {"y"}, [("y", X)]]),
        *({"out": {"z": np.zeros_like(X), "y": wrong}} for wrong in WRONG_VALUES),
        {"out": {"y": np.frombuffer(X.tobytes(), np.float32).reshape(2, 3)}},
    ],
)
def test_a_wrong_type_is_named_before_any_work(session, driver, options):
    for method in (session.run, session.submit):
        with pytest.raises(vkplan.InputError, match=f"^{next(iter(options))}.* must "):
            method({"x": X}, **options)
    assert not driver.calls


@pytest.mark.parametrize("names", ["y", ["y", "y"], {"y"}, {"y": 1}.keys(), iter("y"), np.array(["y"])])
def test_names_as_people_have_them(session, names):
    outputs = session.run({"x": X}, on_device=names, out={})
    assert [type(each) for each in outputs.values()] == [vkplan.DeviceTensor, np.ndarray]
    assert_array_equal(session.run({"x": X}, on_device=None, out={"z": np.zeros_like(X)})["z"], -X)


def test_a_refused_call_does_not_count_as_a_run():
    b = Builder(n=(1, 1))
    b.port("input", "x", ["n"])
    plan = b.plan(b.dispatch("y[i] = float(sizes[0][1])", 1, y=b.port("output", "y", [1])), counts_runs=True)
    with Session(plan) as session:
        with pytest.raises(vkplan.InputError, match="shape"):
            session.run({"x": [0]}, out={"y": np.zeros(2, np.float32)})
        assert [session.run({"x": [0]})["y"].item() for _ in range(2)] == [0, 1]


def test_a_shape_that_the_data_decides():
    x, y = [0, 1, 2], np.zeros(3, np.float32)
    with Session(every_step()) as session:
        with pytest.raises(vkplan.InputError, match=r"shape \[2\]"):
            session.run({"x": x}, out={"y": y})
        assert not y.any()
        assert_array_equal(session.run({"x": x}, out={"y": y[:2]})["y"], every_step_answer(x))


def test_the_other_arguments(session):
    x, tensor = {"x": X}, session.to_device(X)
    calls = [
        *((session.empty, wrong) for wrong in (None, "2", 2.5, [2, None], {}.get, 1 << 70, (0, 1 << 62, 4))),
        *((session.empty, 2, wrong) for wrong in (5, "U", "S3", "f4,(", ("f4", 2), [1])),
        *((session.to_device, wrong) for wrong in (None, "x", x, [[1], [1, 2]], 1 << 70, tensor)),
        *((session.profile, x, wrong) for wrong in (None, "3", 2.5, 0, [1])),
        *((session.profile, x, 1, wrong) for wrong in (None, "1", [1], np.inf, np.nan)),
        *(
            (method, wrong)
            for method in (session.run, session.submit, session.profile)
            for wrong in (None, [X], {0: X})
        ),
        *((Session, wrong) for wrong in (None, "a.vkplan", b"")),
        *((Session, doubling(), wrong) for wrong in ([0], 0.5, b"0")),
    ]
    for function, *arguments in calls:
        with pytest.raises(vkplan.Error):
            function(*arguments)
    assert_array_equal(session.run(x)["z"], -X)
