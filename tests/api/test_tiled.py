"""`run_tiled` and `run --tile`, against onnxruntime's results for the whole."""

import gc
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import vkplan
from support.local_networks import LocalNetwork
from support.marks import seeds
from support.oracle import reference
from support.sketch import Sketch
from vkplan.runtime import copying, memory_types
from vkplan.runtime.device import open_device
from vkplan.runtime.format.errors import DeviceError
from vkplan.runtime.tensors import Pool
from vkplan.runtime.tiling import placing, tiled_run

UPSCALER = Path(__file__).parents[2] / "models" / "upscaler.onnx"


def picture(height, width):
    return np.random.default_rng(0).random((1, 3, height, width), np.float32)


def upscaled(x):
    return reference(str(UPSCALER), {"image": x})["upscaled"]


@pytest.fixture(scope="module")
def upscaler():
    return vkplan.Plan.from_bytes(vkplan.compile(UPSCALER, dims={"height": (1, 24), "width": 24}).to_bytes())


@pytest.fixture
def placed(monkeypatch):
    """Have the device join even small tiles, as over a bus. Lists the copies that it is given."""
    copies, start = [], placing.Placer.start
    monkeypatch.setattr(memory_types.MemoryTable, "is_unified", False)
    monkeypatch.setattr(tiled_run, "PLACED_BYTES", 0)
    monkeypatch.setattr(placing.Placer, "start", lambda self, given: (copies.append(len(given)), start(self, given)))
    return copies


@pytest.mark.parametrize("seed", seeds(4, 200))
def test_tiled_equals_whole_for_local_networks(seed, request):
    net, copies = LocalNetwork(seed), request.getfixturevalue("placed") if seed % 2 else None
    is_fixed, tile = seed % 4 == 3, 120
    plan = vkplan.compile(net.model(), dims=dict.fromkeys(net.names, tile if is_fixed else (4, tile, net.multiple)))
    sizes = {}
    for name, tiling in zip(net.names, plan.tilings, strict=True):
        step = tiling.alignment if is_fixed else net.multiple
        sizes[name] = tile + step * int(net.generator.integers(1, (tile - 1) // step + 1))
    feed = net.feed(**sizes)
    with vkplan.load(plan) as session:
        tiled = session.run_tiled(feed)
    assert copies != []
    whole = vkplan.load(vkplan.compile(net.model(), dims=sizes)).run(feed)
    assert list(tiled) == list(whole)
    for name, expected in reference(net.model(), feed).items():
        assert tiled[name].shape == expected.shape
        assert np.linalg.norm(tiled[name] - expected) <= 1e-4 * np.linalg.norm(expected)
        assert np.abs(tiled[name] - whole[name]).max() <= 1e-5 * max(np.abs(expected).max(), 1)


def test_any_array_is_cut_on_any_number_of_threads_with_progress(upscaler, monkeypatch):
    monkeypatch.setattr(copying, "JOB_THREADS", 3)
    monkeypatch.setattr(copying, "JOB_SHARE_BYTES", 100)
    x, steps = picture(31, 40), []
    channels_last = np.moveaxis(np.moveaxis(x, 1, -1).astype(np.float64, order="C"), -1, 1)
    with vkplan.load(upscaler) as session:
        y = session.run_tiled({"image": channels_last}, progress=lambda *step: steps.append(step))["upscaled"]
        np.testing.assert_allclose(y, upscaled(x), atol=1e-5)
        assert steps == [("tiles", done, 6) for done in range(7)]
        small = {"image": picture(5, 24).tolist()}
        np.testing.assert_array_equal(session.run_tiled(small)["upscaled"], session.run(small)["upscaled"])


@pytest.mark.parametrize("is_reachable", [False, True])
def test_the_whole_is_written_to_out(upscaler, placed, is_reachable):
    x = picture(30, 30)
    with vkplan.load(upscaler) as session:
        out = (session.empty if is_reachable else np.empty)((1, 3, 60, 60), np.float32)
        assert session.run_tiled({"image": x}, out={"upscaled": out})["upscaled"] is out
    assert bool(placed) == is_reachable
    np.testing.assert_allclose(out, upscaled(x), atol=1e-5)


def test_the_host_joins_what_is_too_large_to_pin(upscaler, placed, monkeypatch):
    def lease(pool, nbytes, lease=Pool.lease):
        if nbytes == 3 * 60 * 100 * 4:
            raise DeviceError("too large")
        return lease(pool, nbytes)

    monkeypatch.setattr(Pool, "lease", lease)
    x = picture(30, 50)
    np.testing.assert_allclose(vkplan.load(upscaler).run_tiled({"image": x})["upscaled"], upscaled(x), atol=1e-5)
    assert placed == []


def test_an_interrupt_leaves_the_session_usable_and_leaks_nothing(upscaler, placed):
    def interrupt(stage, done, total):
        if done == 2:
            raise KeyboardInterrupt

    gc.collect()
    x, before = picture(30, 50), len(open_device().live_objects)
    with vkplan.load(upscaler) as session:
        with pytest.raises(KeyboardInterrupt):
            session.run_tiled({"image": x}, progress=interrupt)
        np.testing.assert_allclose(session.run_tiled({"image": x})["upscaled"], upscaled(x), atol=1e-5)
    del session
    gc.collect()
    assert len(open_device().live_objects) == before


def test_bad_arguments_are_refused(upscaler):
    x, memory = picture(30, 30), np.zeros((1, 3, 60, 60), np.float32)
    with vkplan.load(upscaler) as session:
        for inputs, options, message in [
            ({"image": picture(30, 20)}, {}, r"axis 3 of input 'image' is 20, .* such as \(1, 24\)"),
            ({"image": x[0]}, {}, "has shape"),
            ({"other": x}, {}, "unknown input"),
            ({"image": x}, {"overlap": -1}, "0 or more"),
            ({"image": x}, {"out": {"upscaled": memory[..., 1:]}}, r"of shape \[1, 3, 60, 60\]"),
            ({"image": memory[..., :30, :30]}, {"out": {"upscaled": memory}}, "overlaps input"),
            ({"image": session.to_device(x)}, {}, "must be in host memory"),
        ]:
            with pytest.raises(vkplan.InputError, match=message):
                session.run_tiled(inputs, **options)
        with pytest.raises(vkplan.InputError, match="run_tiled takes it in pieces"):
            session.run({"image": x})


def test_inputs_are_cut_together_and_the_others_pass_whole():
    net = Sketch()
    signal, mask, gain = net.input("b", 2, "n"), net.input("b", 1, "n"), net.input(2, 1)
    smooth = net.add("AveragePool", net.add("Mul", signal, mask), kernel_shape=[5], strides=[2], pads=[2, 2])
    net.output("Mul", smooth, gain)
    net.output("ReduceSum", gain, keepdims=0)
    feed = net.feed(b=5, n=77)
    with vkplan.load(vkplan.compile(net.model(), dims={"b": (1, 2), "n": (1, 20)})) as session:
        outputs = session.run_tiled(feed)
        with pytest.raises(vkplan.InputError, match="need one length, not 77 in 'x0', 70 in 'x1'"):
            session.run_tiled(feed | {mask: feed[mask][..., :70]})
    for name, expected in reference(net.model(), feed).items():
        np.testing.assert_allclose(outputs[name], expected, atol=1e-5, strict=True)


def styled(net):
    return net.output("Mul", net.input(1, 2, "a", "b"), net.add("GlobalAveragePool", net.input(1, 2, "c", "d")))


def conditioned(net):
    return net.output("Add", net.input(1, 2, "a", "b"), net.add("ReduceSum", net.input(1, "c")))


def paired(net):
    return net.output("Gemm", net.input("a", 2), net.input("b", 2), transB=1)


def square(net):
    return net.output("AveragePool", net.input(1, 2, "a", "a"), kernel_shape=[3, 3])


def with_spelt_rows(net):
    return net.output("Reshape", net.input(1, 8, "a"), np.array([1, 2, 4, -1]))


@pytest.mark.parametrize(
    ("make", "size"),
    [(styled, (1, 16)), (conditioned, 16), (paired, (1, 16)), (square, (1, 16)), (with_spelt_rows, (1, 16))],
)
def test_axes_of_one_range_that_never_meet_are_cut_apart(make, size):
    name = make(net := Sketch())
    feed, named = (
        net.feed(a=37, b=21, c=16, d=9),
        {d.dim_param for x in net.inputs for d in x.type.tensor_type.shape.dim},
    )
    with vkplan.load(vkplan.compile(net.model(), dims=dict.fromkeys(named - {""}, size))) as session:
        np.testing.assert_allclose(session.run_tiled(feed)[name], reference(net.model(), feed)[name], atol=1e-5)


@pytest.mark.parametrize("size", [16, (1, 16)])
def test_an_output_that_has_the_axis_twice_is_not_blended(size):
    net = Sketch()
    net.output("Gemm", x := net.input("n", 8), x, transB=1)
    plan = vkplan.compile(net.model(), dims={"n": size})
    with vkplan.load(plan) as session, pytest.raises(vkplan.InputError, match="cannot be joined"):
        session.run_tiled(net.feed(n=40), overlap=4)


def test_an_error_quotes_the_whole_and_not_a_tile():
    square(net := Sketch())
    with vkplan.load(vkplan.compile(net.model(), dims={"a": (1, 16)})) as session:
        for shape, text in (((1, 3, 40, 40), "only 2 along axis 1"), ((1, 2, 40, 9), "one length along axes 2 and 3")):
            with pytest.raises(vkplan.InputError, match=f"{re.escape(str(list(shape)))}, .*{text}"):
                session.run_tiled({"x0": np.zeros(shape, np.float32)})


def normalising():
    """Its statistics are of the whole picture, but a tile's are near them."""
    net, ones = Sketch(), np.ones(3, np.float32)
    smooth = net.add("AveragePool", net.input(1, 3, "h", "w"), kernel_shape=[3, 3], pads=[1] * 4)
    net.output("Sigmoid", net.add("InstanceNormalization", smooth, ones, 0 * ones))
    return net


@pytest.mark.parametrize("size", [64, (16, 64, 16)])
def test_a_node_that_sees_all_is_named_and_tiles_are_blended_only_on_request(size, caplog):
    net = normalising()
    feed = net.feed(h=101, w=150)
    with vkplan.load(vkplan.compile(net.model(), dims={"h": size, "w": size})) as session:
        with pytest.raises(vkplan.InputError, match=r"node 'InstanceNormalization1_0' sees the whole .* overlap=N"):
            session.run_tiled(feed)
        (y,), (again,) = (session.run_tiled(feed, overlap=8).values() for _ in range(2))
    (expected,) = reference(net.model(), feed).values()
    assert 1e-4 < np.abs(y - expected).max() < 0.05 and np.array_equal(y, again)
    assert ["InstanceNormalization1_0" in line for line in caplog.messages if "blended" in line] == [True, True]


def test_the_command_tiles_a_folder(upscaler, cli):
    upscaler.save("m.vkplan")
    Path("small").mkdir()
    pixels = {name: np.uint8(picture(*size)[0] * 255) for name, size in {"a": (37, 50), "b": (9, 24)}.items()}
    for name, planes in pixels.items():
        Image.fromarray(np.moveaxis(planes, 0, -1)).save(f"small/{name}.png")
    assert "tiles of image.2: exact, with margins of 6 and 5, at multiples of 1" in cli("inspect", "m.vkplan").out
    assert "--tile" in cli("run", "m.vkplan", "-i", "small/a.png", code=1).errors[0]
    cli("run", "m.vkplan", "-i", "small/", "-o", "large/", "--tile")
    for name, planes in pixels.items():
        expected = np.moveaxis(upscaled(np.float32(planes[None] / 255))[0], 0, -1).clip(0, 1) * 255
        np.testing.assert_allclose(np.asarray(Image.open(f"large/{name}.png")), expected, atol=0.51)


def test_the_command_offers_an_overlap(cli):
    net = normalising()
    onnx.save(net.model(), "m.onnx")
    np.save("x.npy", net.feed(h=40, w=20)["x0"])
    cli("compile", "m.onnx", "--dim", "h=24", "--dim", "w=20")
    assert "x0.2: only blended, since InstanceNormalization1_0 sees the whole" in cli("inspect", "m.vkplan").out
    assert "--tile-overlap N" in cli("run", "m.vkplan", "-i", "x.npy", "--tile", code=1).errors[0]
    assert "blended" in cli("run", "m.vkplan", "-i", "x.npy", "-o", "y.npy", "--tile-overlap", "6").err
    assert np.load("y.npy").shape == (1, 3, 40, 20)
