"""A result keeps its picture's frames, timing, alpha and profile."""

import os
import tracemalloc

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageSequence, TiffImagePlugin

from support.media import doubled, noise, pixels, saved_plan
from vkplan.cli.files.images import ImageOptions, Rendering, tensor_of
from vkplan.samples import Slot, sizes_of

PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
FRAMES = [Image.new("RGB", (8, 6), colour) for colour in ("red", "lime", "blue")]
DURATIONS = [30, 200, 70]


def save_all(path, frames=FRAMES, **settings):
    frames[0].save(path, save_all=True, append_images=frames[1:], **settings)


def frames_of(path, mode="RGB"):
    with Image.open(path) as image:
        frames = [frame.convert(mode) for frame in ImageSequence.Iterator(image)]
    return list(map(np.asarray, frames)), [frame.info.get("duration") for frame in frames], frames[0].info.get("loop")


@pytest.mark.parametrize(
    ("source", "loop", "result", "kept"),
    [
        ("a.gif", 0, "b.gif", 0),
        ("a.gif", None, "b.gif", None),
        ("a.gif", 2, "b.gif", 2),
        ("a.gif", 2, "b.webp", 3),  # a GIF counts repeats, and the others count plays
        ("a.gif", None, "b.png", 1),
        ("a.png", 1, "b.gif", None),
        ("a.webp", 4, "b.png", 4),
    ],
)
def test_an_animation_keeps_its_frames_durations_and_looping(cli, source, loop, result, kept):
    save_all(source, duration=DURATIONS, lossless=True, **({} if loop is None else {"loop": loop}))
    assert cli("run", saved_plan("twice"), "-i", source, "-o", result, "--json").json["frames"] == 3
    frames, durations, looping = frames_of(result)
    np.testing.assert_allclose(frames, [doubled(np.asarray(frame)) for frame in FRAMES], atol=3)
    assert (durations, looping) == (DURATIONS, kept)


@pytest.mark.parametrize("suffix", ["gif", "png"])
def test_a_moving_sprite_leaves_no_trail(cli, suffix):
    frames = np.zeros((3, 4, 12, 4), np.uint8)
    for number, frame in enumerate(frames):
        frame[:, 4 * number : 4 * number + 4] = 0, 80 * number, 0, 255
    save_all("a.png", list(map(Image.fromarray, frames)), duration=50)
    cli("run", saved_plan("same"), "-i", "a.png", "-o", f"b.{suffix}")
    np.testing.assert_array_equal(frames_of(f"b.{suffix}", "RGBA")[0], frames)


def test_frames_are_never_dropped_silently(cli):
    save_all("a.gif")
    assert "'b.jpg' can hold one frame" in cli("run", saved_plan("same"), "-i", "a.gif", "-o", "b.jpg", code=1).err
    assert "'a.gif' has several frames" in cli("bench", "same.vkplan", "-i", "a.gif", code=1).err
    assert sorted(os.listdir()) == ["a.gif", "same.vkplan"]


def test_pages_are_frames_and_previews_are_not(cli):
    pages = [noise(), noise(3, 5)]
    with TiffImagePlugin.AppendingTiffWriter("a.tiff", new=True) as file:
        for page, kind in (pages[0], 0), (noise(2, 2), 1), (pages[1], 2):
            Image.fromarray(page).save(file, "TIFF", tiffinfo={254: kind})
            file.newFrame()
    cli("run", saved_plan("same"), "-i", "a.tiff", "-o", "b.tiff")
    assert [page.tolist() for page in frames_of("b.tiff")[0]] == [page.tolist() for page in pages]
    assert "differ in size" in cli("run", "same.vkplan", "-i", "a.tiff", "-o", "b.gif", code=1).err
    save_all("phone.jpg", format="MPO")
    assert cli("run", "same.vkplan", "-i", "phone.jpg", "-o", "b.jpg", "--json").json["frames"] == 1
    save_all("stand-in.png", default_image=True)
    cli("run", "same.vkplan", "-i", "stand-in.png", "-o", "b.png")
    np.testing.assert_array_equal(frames_of("b.png")[0], list(map(np.asarray, FRAMES[1:])))


def test_alpha_goes_round_a_model_that_takes_none(cli):
    Image.fromarray(rgba := noise(channels=4)).save("a.png")
    cli("run", saved_plan("twice"), "-i", "a.png", "-o", "b.png")
    np.testing.assert_array_equal(pixels("b.png")[..., :3], doubled(rgba[..., :3]))
    np.testing.assert_array_equal(pixels("b.png")[..., 3], Image.fromarray(rgba[..., 3]).resize((16, 12)))
    on_white = 255 - (255 - rgba[..., :3]) * (rgba[..., 3:] / 255)
    for others in [], ["-o", "b.png"]:
        cli("run", saved_plan("same"), "-i", "a.png", "-o", "b.bmp", *others)
        np.testing.assert_allclose(pixels("b.bmp"), on_white, atol=1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp"])
def test_a_profile_is_kept_where_it_fits(cli, suffix):
    Image.fromarray(noise()).save("a.jpg", icc_profile=PROFILE)
    for plan, profile in ("same", PROFILE), ("grey", None):
        cli("run", saved_plan(plan), "-i", "a.jpg", "-o", f"b.{suffix}")
        with Image.open(f"b.{suffix}") as result:
            assert result.info.get("icc_profile") == profile


def test_a_jpeg_loses_little(cli):
    Image.fromarray(noise(32, 32)).save("a.png")
    cli("run", saved_plan("same"), "-i", "a.png", "-o", "b.jpg")
    assert np.abs(pixels("b.jpg") - np.float32(noise(32, 32))).mean() < 4  # Pillow's own settings lose 45


def test_a_large_picture_is_converted_in_bands():
    picture, slot = noise(1100, 1000), Slot("x", "float32", tuple(map(sizes_of, (1, 3, 1100, 1000))))
    tracemalloc.start()
    try:
        tensor = tensor_of(picture, slot, ImageOptions(bgr=True))
        image = Rendering("y", tensor, ImageOptions(bgr=True), None).image()
        assert tracemalloc.get_traced_memory()[1] < 1.25 * tensor.nbytes
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(tensor[0], np.float32(picture.transpose(2, 0, 1)[::-1] * (1 / 255)))
    np.testing.assert_array_equal(image, picture)
