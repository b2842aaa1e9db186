"""vkplan.backend, beyond what ONNX's node cases ask of it."""

import numpy as np
import pytest
from onnx.helper import make_node

import vkplan
from support.oracle import single
from support.text_models import parse, ramp
from vkplan import backend


@pytest.fixture
def compilations(monkeypatch):
    """The names that each finished compilation pinned."""
    pinned, original = [], vkplan.compile

    def recording(model, **options):
        plan = original(model, **options)
        pinned.append(sorted(options["constants"]))
        return plan

    monkeypatch.setattr(vkplan, "compile", recording)
    return pinned


def test_only_what_decides_a_shape_is_compiled_in(compilations):
    prepared = backend.prepare(parse("(float[n] x, int64[2] s) => (y)", "y = Reshape (x, s)"))
    for x, shape in ((ramp(6), [2, 3]), (-ramp(6), [2, 3]), (ramp(6), [3, 2]), (ramp(4), [2, 2])):
        np.testing.assert_array_equal(prepared.run([x, np.int64(shape)])["y"], x.reshape(shape))
    assert compilations == [["s"]] * 3


def test_run_node_and_run_model(compilations):
    x = ramp(2, 3)
    (y,) = backend.run_node(make_node("Clip", ["x", "", "top"], ["y"]), [x, np.float32(2)], opset_version=13)
    np.testing.assert_array_equal(y, np.minimum(x, 2))
    np.testing.assert_array_equal(backend.run_model(single("Neg", {"x": x}), {"x": x})[0], -x)
    assert compilations == [[], []]


def test_sequences_and_optionals():
    body = "ys = SequenceInsert (xs, x) has = OptionalHasElement (maybe)"
    prepared = backend.prepare(parse("(seq(float[n]) xs, float[2] x, optional(float[2]) maybe) => (ys, has)", body))
    for xs, maybe in (([], None), ([ramp(1), ramp(3)], ramp(2))):
        ys, has = prepared.run([xs, ramp(2), maybe])
        assert [y.tolist() for y in ys] == [x.tolist() for x in [*xs, ramp(2)]]
        assert has == (maybe is not None)


def test_refusals():
    model = single("Neg", {"x": ramp(2)})
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
    assert backend.is_compatible(model) and not backend.is_compatible(single("Unheard", {"x": ramp(2)}))
    with pytest.raises(vkplan.Error, match="CUDA"):
        backend.prepare(model, "CUDA")
    for inputs in ([], {"z": ramp(2)}):
        with pytest.raises(vkplan.InputError, match="the model's are 'x'"):
            backend.run_model(model, inputs)
