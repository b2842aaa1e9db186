"""Inputs as people have them, and outputs as they want them."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

import vkplan
from support.oracle import model_of, single
from support.small_models import doubling, normal
from vkplan.cli.files.images import ImageOptions, Rendering
from vkplan.cli.inputs import read_inputs
from vkplan.samples import Slot, sizes_of

X = normal(2, 3)
RGB = np.random.default_rng(0).integers(0, 256, (2, 6, 3), np.uint8)
GREY = RGB[..., 0]


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    path = tmp_path_factory.mktemp("plan") / "doubling.vkplan"
    vkplan.compile(doubling()).save(path)
    return path


SAVERS = {
    "plain.npy": lambda path: np.save(path, X),
    "fortran.npy": lambda path: np.save(path, np.asfortranarray(X)),
    "big endian doubles.npy": lambda path: np.save(path, X.astype(">f8")),
    "a=b.npy": lambda path: np.save(path, X),
    "named.npz": lambda path: np.savez_compressed(path, label=[1], x=X),
    "unnamed.npz": lambda path: np.savez(path, X),
    "input_0.PB": lambda path: onnx.save_tensor(numpy_helper.from_array(X, "other"), path),
}


@pytest.mark.parametrize("name", SAVERS)
def test_array_files(cli, plan, name):
    SAVERS[name](name)
    for argument in (name, f"x={name}"):
        cli("run", plan, "-i", argument, "-o", "y.npy")
        np.testing.assert_array_equal(np.load("y.npy"), 2 * X)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.npy", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("x.npy", b"1, 2, 3", "not a NumPy array"),
        ("x.npy", b"\x93NUMPY\x01\x00\x10", "cannot read 'x.npy'"),
        ("x.npz", b"PK\x03\x04", "cannot read 'x.npz'"),
        ("x.pb", b"\xff\xff", "cannot read 'x.pb'"),
        ("x.pb", b"", "not an ONNX tensor"),
        ("x.csv", b"1, 2, 3", "not an image"),
    ],
)
def test_a_bad_file_is_named_and_the_earlier_output_stays(cli, plan, name, content, message):
    Path(name).write_bytes(content)
    Path("out.npz").write_bytes(b"earlier")
    assert message in cli("run", plan, "-i", name, "-o", "out.npz", code=1).err
    assert Path("out.npz").read_bytes() == b"earlier"


def test_awkward_tensor_names(cli):
    sources, results = ["/a/b:0", "k=v", "'\"é"], ["file", "/out/../y:0", "allow_pickle=1"]
    nodes = [helper.make_node("Neg", [source], [result]) for source, result in zip(sources, results, strict=True)]
    onnx.save(model_of(nodes, dict.fromkeys(sources, (np.float32, [None])), outputs=results), "m.onnx")
    for at in range(3):
        np.save(f"{at}.npy", [at])
    cli("compile", "m.onnx", *(f"--shape={name}=1" for name in sources))
    inputs = [f"--input={name}={at}.npy" for at, name in enumerate(sources)]
    cli("run", "m.vkplan", *inputs, "-o", "all.npz", "-o", "allow_pickle=1=last.npy")
    assert {name: array.item() for name, array in np.load("all.npz").items()} == dict(
        zip(results, [0, -1, -2], strict=True)
    )
    assert np.load("last.npy") == -2
    assert "choose it with -o NAME=FILE" in cli("run", "m.vkplan", *inputs, "-o", "one.npy", code=1).err


def test_a_cast_that_changes_integers_is_refused(cli):
    vkplan.compile(doubling([1], dtype=np.int32)).save("p.vkplan")
    np.save("x.npy", [1 << 40])
    assert "cannot hold its value 1099511627776" in cli("run", "p.vkplan", "-i", "x.npy", code=1).err


def test_bfloat16_is_saved_as_float32(cli):
    vkplan.compile(doubling([2], dtype=ml_dtypes.bfloat16)).save("p.vkplan")
    np.save("x.npy", [1.5, -3])
    cli("run", "p.vkplan", "-i", "x.npy", "-o", "y.npz")
    assert np.load("y.npz")["y"].tolist() == [3, -6]


def slot(*shape, dtype="float32"):
    return Slot("x", dtype, tuple(map(sizes_of, shape)))


def read_image(path, slot, options):
    return read_inputs([str(path)], [slot], options)["x"]


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(path, exif=exif)


def palette(path):
    image = Image.fromarray(np.arange(12, dtype=np.uint8).reshape(2, 6))
    image.putpalette(RGB.tobytes())
    image.save(path)


def with_alpha(alpha):
    return lambda path: Image.fromarray(np.dstack([RGB, np.full_like(GREY, alpha)])).save(path)


IMAGES = {
    "rgb": (Image.fromarray(RGB).save, RGB),
    "grey": (Image.fromarray(GREY).save, np.dstack([GREY] * 3)),
    "16-bit": (Image.fromarray(GREY.astype(np.uint16) * 257).save, np.dstack([GREY] * 3)),
    "palette": (palette, RGB),
    "opaque": (with_alpha(255), RGB),
    "transparent": (with_alpha(0), np.full_like(RGB, 255)),
    "rotated": (rotated, RGB),
}


@pytest.mark.parametrize("kind", IMAGES)
def test_an_image_reads_as_it_looks(kind, tmp_path):
    save, pixels = IMAGES[kind]
    save(path := tmp_path / "image.png")
    tensor = read_image(path, slot(1, 3, 2, 6), ImageOptions())
    np.testing.assert_allclose(tensor, pixels.transpose(2, 0, 1)[None] / 255, atol=1e-6)


def test_image_options(tmp_path):
    Image.fromarray(RGB).save(path := tmp_path / "image.png")
    np.testing.assert_array_equal(read_image(path, slot(1, 2, 6, 3, dtype="uint8"), ImageOptions()), RGB[None])
    options = ImageOptions(mean=(1, 2, 3), scale=(0.5,), bgr=True)
    np.testing.assert_allclose(read_image(path, slot(2, 6, 3), options), (RGB[..., ::-1] - np.float32([1, 2, 3])) / 2)
    grey = read_image(path, slot(2, 6), ImageOptions(scale=(1,)))
    np.testing.assert_allclose(grey, RGB @ [0.299, 0.587, 0.114], atol=0.51)
    ranged = slot(1, 3, (8, 64, 8), (5, 65, 5))
    assert read_image(path, ranged, ImageOptions(resize="fit")).shape == (1, 3, 8, 5)
    assert read_image(path, ranged, ImageOptions(resize=(10, 16))).shape == (1, 3, 16, 10)
    assert read_image(path, slot(1, 3, 3, 3), ImageOptions("nhwc", "fit")).shape == (1, 3, 3, 3)
    for wanted, options, message in [
        (ranged, ImageOptions(), "add --resize 5x8"),
        (ranged, ImageOptions(resize=(1 << 20, 1 << 20)), "over the limit"),
        (slot(1, 3, 3, 3), ImageOptions(), "say which with --layout"),
        (slot(1, 7, 2, 6), ImageOptions(), "not an image of 1, 3 or 4 channels"),
        (slot(1, 3, 2, 6), ImageOptions(mean=(1, 2)), "--mean has 2 numbers"),
    ]:
        with pytest.raises(vkplan.InputError, match=message):
            read_image(path, wanted, options)


def test_an_image_goes_through_a_plan_and_comes_out_the_same(cli):
    vkplan.compile(single("Identity", {"x": normal(1, 3, 2, 6)})).save("p.vkplan")
    Image.fromarray(RGB).save("in.png")
    for options in ("", "--mean 127.5 --scale 1/127.5 --output-range -1,1 --bgr"):
        cli("run", "p.vkplan", "-i", "in.png", "-o", "out.png", *options.split())
        np.testing.assert_array_equal(Image.open("out.png"), RGB)


def test_what_is_not_one_image_is_not_written():
    for array, message in [(np.zeros((2, 3, 5, 5)), "not one image"), (np.full((5, 5), np.nan), "25 NaNs")]:
        with pytest.raises(vkplan.Error, match=message):
            Rendering("y", array, ImageOptions(), None).image()
