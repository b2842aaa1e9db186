"""One program is run on both packages wherever the CPU build of onnxruntime can run it."""

import gc
import pickle

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

import vkplan
from support.small_models import normal
from support.text_models import parse
from vkplan import OrtValue
from vkplan.compat.ort.errors import InvalidArgument

STEP = parse(
    "(float[2,3] x, float[2,3] past) => (float[2,3] y, float[2,3] present)", "present = Add(past, x)  y = Neg(present)"
)
X, PAST = normal(2, 3), normal(2, 3, seed=1)


@pytest.fixture(scope="module")
def session():
    return vkplan.InferenceSession(STEP)


@pytest.fixture
def downloads(monkeypatch):
    seen, numpy = [], vkplan.DeviceTensor.numpy
    monkeypatch.setattr(vkplan.DeviceTensor, "numpy", lambda self: seen.append(self) or numpy(self))
    return seen


def assert_same_on_both(program):
    ours, theirs = (program(ort, ort.InferenceSession(STEP.SerializeToString())) for ort in (vkplan, onnxruntime))
    np.testing.assert_equal(ours, theirs)


def test_a_value_on_the_host_shares_its_arrays_memory():
    def program(ort, _):
        value = ort.OrtValue.ortvalue_from_numpy(array := X.copy())
        value.update_inplace(PAST.ravel())
        shared = ort.OrtValue.from_dlpack(array)
        facts = [value.shape(), value.data_type(), value.element_type(), value.device_name(), value.has_value()]
        facts += [
            value.is_tensor(),
            value.is_tensor_sequence(),
            value.tensor_size_in_bytes(),
            value.__dlpack_device__(),
        ]
        addresses = {value.data_ptr(), shared.data_ptr(), np.from_dlpack(value).ctypes.data, array.ctypes.data}
        halves = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.ones(4, np.uint16), TensorProto.BFLOAT16)
        scalar = ort.OrtValue.ortvalue_from_numpy(np.array(3))
        return facts, len(addresses), array, np.asarray(value), halves.data_type(), scalar.shape()

    assert_same_on_both(program)


def test_a_capsule_can_be_written_through():
    array = X.copy()
    value = OrtValue(OrtValue.from_dlpack(array.__dlpack__(), False)._ortvalue)
    value.update_inplace(PAST)
    np.testing.assert_array_equal(array, PAST)


def test_bound_host_memory_is_read_and_written_at_each_run():
    def program(ort, session):
        x, state, binding = X.copy(), PAST.copy(), session.io_binding()
        after = np.zeros_like(state)
        binding.bind_cpu_input("x", x)
        binding.bind_input("past", "cpu", 0, np.float32, state.shape, state.ctypes.data)
        binding.bind_output("present", "cpu", 0, TensorProto.FLOAT, after.shape, after.ctypes.data)
        binding.bind_output("y")
        seen = [[value.has_value() for value in binding.get_outputs()]]
        for _ in range(3):
            session.run_with_iobinding(binding)
            seen.append((after.copy(), binding.copy_outputs_to_cpu()))
            state[:], x[:] = after, 2 * x
        binding.clear_binding_outputs()
        return seen, binding.get_outputs()

    assert_same_on_both(program)


def test_values_go_into_any_kind_of_run():
    def program(ort, session):
        feeds = {"x": ort.OrtValue.ortvalue_from_numpy(X), "past": ort.OrtValue.ortvalue_from_numpy(PAST)}
        values = session.run_with_ort_values(["present", "y"], feeds)
        return [(each.device_name(), each.numpy()) for each in values], session.run(None, feeds | {"x": PAST})

    assert_same_on_both(program)


@pytest.mark.parametrize("device", ["cuda", "vulkan"])
def test_a_state_stays_on_the_device(session, downloads, device):
    x, state = (OrtValue.ortvalue_from_numpy(array, device, 0) for array in (X, PAST))
    binding = vkplan.IOBinding(session)
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_input("past", state)
    binding.bind_ortvalue_output("present", state)
    binding.bind_output("y", device)
    session.run_with_iobinding(binding)
    first = binding.get_outputs()[1]
    x.update_inplace(3 * X)
    session.run_with_iobinding(binding)
    assert downloads == [] and first.device_name() == state.device_name() == device
    np.testing.assert_array_equal(state.numpy(), PAST + X + 3 * X)
    np.testing.assert_array_equal(first.numpy(), -(PAST + X))
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[1], -state.numpy())


def test_the_pointer_of_a_value_on_the_device_binds_it(session, downloads):
    x = OrtValue.ortvalue_from_numpy(X.ravel(), "cuda", 0)
    y = session.create_ortvalue_from_shape_and_type([6], np.float32, "cuda")
    binding = session.io_binding()
    binding.bind_cpu_input("past", PAST)
    binding.bind_input("x", x.device_name(), 0, np.float32, [2, 3], x.data_ptr())
    binding.bind_output("y", y.device_name(), 0, np.float32, [2, 3], y.data_ptr())
    vkplan.copy_tensors([OrtValue.ortvalue_from_numpy(2 * X, "cuda")], [x])
    session.run_with_iobinding(binding)
    assert downloads == []
    np.testing.assert_array_equal(y.numpy(), -(PAST + 2 * X).ravel())
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], -(PAST + 2 * X))


def test_what_is_only_fed_back_stops_coming_to_the_host(downloads):
    session, state, expected = vkplan.InferenceSession(STEP), OrtValue.ortvalue_from_numpy(PAST), PAST
    on_device = []
    for _ in range(4):
        y, state = session.run_with_ort_values(None, {"x": X, "past": state})
        on_device.append([isinstance(each._storage.data, vkplan.DeviceTensor) for each in (y, state)])
        np.testing.assert_array_equal(y.numpy(), -(expected := expected + X))
    assert on_device == [[False, False]] * 2 + [[False, True]] * 2 and downloads == []
    state.numpy()[:] += 1  # it says that it is on the host, so this is its own memory
    y, state = session.run_with_ort_values(None, {"x": X, "past": state})
    np.testing.assert_array_equal(y.numpy(), -(expected + 1 + X))
    assert isinstance(state._storage.data, np.ndarray)


def test_a_sequence_is_a_value_too():
    model = parse("(float[2] x) => (seq(float[2]) pair)", "n = Neg(x)  pair = SequenceConstruct(x, n)")
    (pair,) = vkplan.InferenceSession(model).run_with_ort_values(None, {"x": OrtValue.ortvalue_from_numpy(X[0, :2])})
    assert (pair.is_tensor_sequence(), pair.is_tensor(), pair.data_type()) == (True, False, "seq(tensor(float))")
    joining = vkplan.InferenceSession(
        parse("(seq(float[2]) s) => (float[4] y)", "y = ConcatFromSequence <axis = 0> (s)")
    )
    np.testing.assert_array_equal(joining.run(None, {"s": pair})[0], [*X[0, :2], *-X[0, :2]])


@pytest.mark.parametrize("dtype", [np.bool_, np.int64, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7)])
def test_values_survive_the_device_and_pickle(dtype, shape):
    array = np.asarray(normal(*shape) * 9).astype(dtype)
    value = pickle.loads(pickle.dumps(OrtValue.ortvalue_from_numpy(array, "gpu")))
    assert value.device_name() == "gpu" and value.shape() == list(shape)
    np.testing.assert_array_equal(value.numpy(), array, strict=True)


def test_memory_that_cannot_be_reached_or_does_not_fit_is_refused(session):
    binding, value = session.io_binding(), OrtValue.ortvalue_from_numpy(X, "cuda")
    stale = OrtValue.ortvalue_from_numpy(X, "cuda").data_ptr()
    gc.collect()
    for call, message in [
        (
            lambda: binding.bind_input("x", "cuda", 0, np.float32, [2, 3], X.ctypes.data),
            "cannot reach memory that CUDA",
        ),
        (lambda: binding.bind_input("x", "cuda", 0, np.float32, [2, 3], stale), "that still exists"),
        (lambda: binding.bind_input("x", "cpu", 0, np.float32, [2, 3], 0), "neither host memory"),
        (lambda: binding.bind_input("x", "cuda", 0, np.float32, [2, 4], value.data_ptr()), "the buffer holds"),
        (lambda: binding.bind_input("x", "cpu", 0, TensorProto.INT4, [2, 3], X.ctypes.data), "packed int4"),
        (lambda: binding.bind_output("z"), "unknown output 'z'"),
        (lambda: binding.bind_cpu_input("z", X), "unknown input 'z'"),
        (lambda: binding.bind_output("y", "tpu"), "unsupported device type"),
        (lambda: session.run_with_iobinding(binding), "no output is bound"),
        (lambda: value.update_inplace(X[0]), r"is float32 of shape \[3\]"),
        (lambda: value.update_inplace(X.astype(np.int32)), "is int32"),
        (lambda: OrtValue.ortvalue_from_numpy(np.array(["a"])), "give real numbers"),
    ]:
        with pytest.raises(RuntimeError, match=message) as caught:
            call()
        assert isinstance(caught.value, vkplan.InputError)
    with pytest.raises(BufferError, match="numpy"):
        np.from_dlpack(value)
    with pytest.raises(InvalidArgument, match="'x' must be float32, but is a tensor of int64 on the device"):
        session.run(None, {"x": OrtValue.ortvalue_from_numpy(X.astype(np.int64), "cuda"), "past": PAST})


def test_no_output_is_written_unless_all_fit(session):
    binding, y, present = session.io_binding(), np.zeros((2, 3), np.float32), np.zeros(6, np.float32)
    for name, array in (("x", X), ("past", PAST)):
        binding.bind_cpu_input(name, array)
    for name, array in (("y", y), ("present", present)):
        binding.bind_ortvalue_output(name, OrtValue.ortvalue_from_numpy(array))
    with pytest.raises(RuntimeError, match=r"'present' is float32 of shape \[2, 3\], but is bound to .* \[6\]"):
        session.run_with_iobinding(binding)
    assert not y.any() and not present.any()
    with pytest.raises(ValueError, match="the session that made it"):
        vkplan.InferenceSession(STEP).run_with_iobinding(binding)


@pytest.fixture(scope="module")
def growing():
    signature = "(float[n,3] x, float[p,3] past) => (float[m,3] present, float[p,3] same)"
    return vkplan.InferenceSession(parse(signature, "present = Concat <axis = 0> (past, x)  same = Identity(past)"))


@pytest.mark.parametrize("seed", range(6))
def test_a_cache_is_right_wherever_each_step_keeps_it(growing, seed):
    """Values of earlier steps must not change, though their memory is reused when they are dropped."""
    rng, places = np.random.default_rng(seed), ["cpu", "cuda"]
    expected = np.zeros((0, 3), np.float32)
    past, kept = OrtValue.ortvalue_from_numpy(expected, rng.choice(places)), []
    for _ in range(12):
        x, binding = rng.standard_normal((rng.integers(1, 4), 3), np.float32), growing.io_binding()
        binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(x, rng.choice(places)))
        if rng.random() < 0.3:
            binding.bind_input("past", past.device_name(), 0, np.float32, past.shape(), past.data_ptr())
        else:
            binding.bind_ortvalue_input("past", past)
        before, expected = expected, np.concatenate([expected, x])
        for name, like in (("present", expected), ("same", before)):
            if rng.random() < 0.3:
                room = OrtValue.ortvalue_from_shape_and_type(like.shape, np.float32, rng.choice(places))
                binding.bind_ortvalue_output(name, room)
            else:
                binding.bind_output(name, rng.choice(places))
        growing.run_with_iobinding(binding)
        past, same = binding.get_outputs()
        if rng.random() < 0.3:
            same.update_inplace(before := -before)
            past.update_inplace(expected := expected + 1)
        kept += [(same, before), (past, expected)][: rng.integers(3)]
    for value, array in [*kept, (past, expected)]:
        np.testing.assert_array_equal(value.numpy(), array, strict=True)
