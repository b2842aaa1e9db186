"""Fourier transforms, windows and the mel filter bank."""

import numpy as np
import pytest
from onnx import helper

import vkplan
from support.oracle import assert_same, check, graph_of, model_of, run, session, single
from vkplan.compiler.ir.indexing import capacity, extents
from vkplan.compiler.ir.nodes import Contract


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def assert_transform(y, x, length=None, axis=-2, inverse=0, onesided=0):
    """NumPy is the oracle here: onnxruntime's own error on long transforms is larger than ours may be."""
    signal = x[..., :1].astype(complex) + (1j * x[..., 1:] if x.shape[-1] == 2 else 0)
    if inverse and onesided:
        expected = np.fft.irfft(signal, length, axis)
    else:
        spectrum = (
            np.fft.rfft(signal.real, length, axis)
            if onesided
            else (np.fft.fft, np.fft.ifft)[inverse](signal, length, axis)
        )
        expected = np.concatenate([spectrum.real, spectrum.imag], -1)
    assert_same(y, {"y0": expected.astype(np.float32)}, rtol=0, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("shape", "length", "axis", "inverse", "onesided"),
    [
        ((2, 1, 1), None, 1, 0, 0),
        ((2, 12, 3, 2), None, 1, 0, 0),
        ((7, 3, 2), 10, 0, 1, 0),
        ((2, 3, 17, 1), 9, -2, 0, 1),
        ((2, 5, 2), None, 1, 1, 1),
        ((2, 7, 2), 9, 1, 1, 1),
        ((2, 1000, 1), 1024, 1, 0, 1),
        ((1, 301, 2), None, 1, 1, 1),
        ((2, 521, 2), None, 1, 1, 0),  # a prime
        ((1, 1042, 1), None, 1, 0, 0),  # twice that
        ((1, 40009, 1), None, 1, 0, 1),  # a prime whose square leaves no room in an index
    ],
)
def test_dft(shape, length, axis, inverse, onesided):
    inputs, constants = {"x": normal(*shape)}, {"length": length and np.array(length), "axis": np.array(axis)}
    model = single("DFT", inputs, constants, inverse=inverse, onesided=onesided)
    assert_transform(run(model, inputs), inputs["x"], length, axis, inverse, onesided)


@pytest.mark.parametrize("opset", [17, 20])
def test_the_default_axis_follows_the_opset(opset):
    inputs = {"x": normal(2, 4, 6, 1)}
    check(single("DFT", inputs, opset=opset), inputs)


@pytest.mark.parametrize("longest", [40, 700])
def test_one_plan_serves_any_length(longest):
    model = single("DFT", {"x": normal(2, 8, 1)}, shapes={"x": [2, "n", 1]}, onesided=1)
    with session(model, dims={"n": (1, longest)}) as opened:
        for x in (normal(2, n, 1) for n in (1, 17, longest)):
            assert_transform(opened.run({"x": x}), x, onesided=1)


@pytest.mark.parametrize("length", [2**20, 1_000_003])
def test_work_does_not_grow_with_the_square_of_the_length(length):
    graph = graph_of(single("DFT", {"x": (np.float32, [1, length, 2])}))
    work = sum(capacity(*extents(node.axes + node.k)) for node in graph if isinstance(node, Contract))
    assert 0 < work < length**2 / 100


@pytest.mark.parametrize(("size", "windowed", "onesided"), [(16, True, 1), (15, False, 0), (600, True, 1)])
def test_stft_of_any_length(size, windowed, onesided):
    runs = [{"x": normal(2, size + extra, 1)} for extra in (0, 6, 23)]
    constants = {"step": np.array(7), "window": normal(size) if windowed else None, "size": np.array(size)}
    model = single("STFT", runs[0], constants, shapes={"x": [2, "n", 1]}, onesided=onesided)
    check(model, runs, atol=1e-5 * size, dims={"n": (size, size + 23)})


def test_a_frame_longer_than_the_signal_is_refused():
    inputs = {"x": normal(1, 8, 1)}
    with pytest.raises(vkplan.Error, match="frames of 9"):
        run(single("STFT", inputs, {"step": np.array(1), "window": normal(9)}), inputs)


def test_windows():
    nodes = [
        helper.make_node(f"{name}Window", ["size"], [f"{name}{periodic}"], periodic=periodic)
        for name in ("Hann", "Hamming", "Blackman")
        for periodic in (0, 1)
    ]
    runs = [{"size": np.array(size)} for size in (2, 7, 400)]
    check(model_of(nodes, runs[0], outputs=[each.output[0] for each in nodes]), runs, dims={"size": (2, 400)})


@pytest.mark.parametrize(
    ("bands", "length", "rate", "low", "high"), [(80, 400, 16000, 0, 8000), (9, 63, 22050, 70, 7600)]
)
def test_mel_weights(bands, length, rate, low, high):
    sizes = {"bands": np.array(bands), "length": np.array(length)}
    inputs = sizes | {"rate": np.array(rate), "low": np.array(low, np.float32), "high": np.array(high, np.float32)}
    check(single("MelWeightMatrix", inputs), inputs, constants=sizes)
    check(single("MelWeightMatrix", {}, inputs), {})
