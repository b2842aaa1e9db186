"""A video keeps its timing, sound, orientation and colours."""

import os
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.environment import unavailable
from support.media import doubled, pixels, saved_plan

TIMES = [0, 40, 80, 200, 240, 500, 540]  # in milliseconds
COLOURS = np.uint8([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [128, 128, 128]]])
MILLISECOND = Fraction(1, 1000)


@pytest.fixture
def av():
    try:
        import av
    except ModuleNotFoundError:
        unavailable("PyAV is not installed")
    return av


def film(av, path, size=(48, 32), times=TIMES, sound=None, turn=None, format="yuv420p", matrix=(1, "ITU709"), range=1):
    """Four colours, which grow brighter by three levels a frame."""
    with av.open(os.path.abspath(path), "w", options={"movflags": "faststart"} if path.endswith("mp4") else {}) as file:
        tick = Fraction(1, 25) if path.endswith("avi") else MILLISECOND
        video = file.add_stream("libx264", 25, {"crf": "1"}, time_base=tick, width=size[0], height=size[1])
        video.pix_fmt, video.colorspace, video.color_range = format, matrix[0], range
        if turn:
            video.set_display_rotation(*turn)
        if sound:
            audio = file.add_stream(sound, 44100, layout="mono")
            audio.metadata["language"] = "fin"
            tone = av.AudioFrame.from_ndarray(np.float32([np.sin(np.arange(26000) / 10) / 2]), "flt", "mono")
            tone.sample_rate, tone.pts = 44100, 0
            file.mux([*audio.encode(tone), *audio.encode(None)])
        for number, time in enumerate(times):
            picture = Image.fromarray(COLOURS + 3 * number).resize(size, Image.Resampling.NEAREST)
            frame = av.VideoFrame.from_image(picture)
            frame = frame.reformat(format=format, dst_colorspace=matrix[1], dst_color_range=range)
            frame.pts, frame.time_base = time, MILLISECOND
            file.mux(video.encode(frame))
        file.mux(video.encode(None))


def frames_of(av, path):
    with av.open(os.path.abspath(path)) as file:
        return list(file.decode(video=0))


def corners(frame):
    from av.video.reformatter import Interpolation

    array = frame.to_ndarray(format="rgb24", interpolation=Interpolation.BICUBIC | Interpolation.ACCURATE_RND)
    return array[[4, -5]][:, [4, -5]].astype(int)


def sound_of(av, path):
    with av.open(path) as file:
        return [(packet.pts * packet.time_base, bytes(packet)) for packet in file.demux(audio=0) if packet.size]


def duration_of(av, path):
    with av.open(path) as file:
        return file.duration / av.time_base


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "mov"])
def test_frames_keep_their_times_and_sound_is_copied(cli, av, suffix):
    film(av, source := f"a.{suffix}", sound="aac")
    cli("run", saved_plan("twice"), "-i", source, "-o", result := f"b.{suffix}")
    before, after = frames_of(av, source), frames_of(av, result)
    assert [frame.time for frame in after] == [frame.time for frame in before] and len(after) == len(TIMES)
    assert (after[0].width, after[0].height) == (96, 64)
    np.testing.assert_allclose(list(map(corners, after)), [COLOURS + 3 * n for n in range(len(TIMES))], atol=5)
    assert sound_of(av, result) == sound_of(av, source)
    assert duration_of(av, result) == pytest.approx(duration_of(av, source), abs=1024 / 44100)  # a packet of sound
    with av.open(result) as file:
        assert file.streams.audio[0].language == "fin"


@pytest.mark.parametrize(("sound", "result", "codec"), [("aac", "b.webm", "opus"), ("pcm_u8", "b.mp4", "aac")])
def test_sound_that_the_container_cannot_hold_is_encoded_again(cli, av, sound, result, codec):
    film(av, "a.mov", sound=sound)
    cli("run", saved_plan("same"), "-i", "a.mov", "-o", result)
    with av.open(result) as file:
        assert file.streams.audio[0].codec_context.name == codec
        rate, samples = file.streams.audio[0].rate, np.hstack([each.to_ndarray()[0] for each in file.decode(audio=0)])
    assert len(samples) / rate == pytest.approx(26000 / 44100, abs=0.05)
    assert np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples) == pytest.approx(4410 / (2 * np.pi), abs=3)


def test_sound_whose_channels_have_no_places_is_copied(cli, av):
    film(av, "a.avi", times=range(0, 400, 40), sound="pcm_s16le")
    cli("run", saved_plan("same"), "-i", "a.avi", "-o", "b.mp4")
    before, after = (b"".join(data for _, data in sound_of(av, path)) for path in ("a.avi", "b.mp4"))
    assert after == before


def test_an_avi_with_reordered_frames_keeps_its_rate(cli, av):
    film(av, "a.avi", times=range(0, 400, 40))
    for result in ("b.avi", "b.mp4"):
        cli("run", saved_plan("same"), "-i", "a.avi", "-o", result)
        np.testing.assert_allclose(np.diff([frame.time for frame in frames_of(av, result)]), [0.04] * 9)
        assert duration_of(av, result) == pytest.approx(0.4)


@pytest.mark.parametrize("turn", [(90,), (180,), (-90,), (0, True), (90, True), (90, False, True)])
def test_a_video_is_turned_upright(cli, av, turn):
    film(av, "a.mp4", times=[0], turn=turn)
    cli("run", saved_plan("same"), "-i", "a.mp4", "-o", "b.mp4")
    (frame,), (degrees, across, down) = frames_of(av, "b.mp4"), (*turn, False, False)[:3]
    assert (frame.rotation, frame.width) == (0, 32 if degrees % 180 else 48)
    shown = np.rot90(COLOURS, degrees // 90)[:: -1 if down else 1, :: -1 if across else 1]
    np.testing.assert_allclose(corners(frame), shown, atol=5)


@pytest.mark.parametrize(
    ("format", "matrix", "range", "size"),
    [
        ("yuv420p", (6, "ITU601"), 1, (48, 32)),
        ("yuv420p", (1, "ITU709"), 2, (48, 32)),
        ("yuv420p", (2, "ITU601"), 0, (48, 32)),
        ("yuv422p10le", (9, "BT2020"), 1, (48, 32)),
        ("yuv444p", (1, "ITU709"), 1, (47, 31)),
    ],
)
def test_the_model_sees_true_colours_and_the_result_is_coded_as_its_source(cli, av, format, matrix, range, size):
    film(av, "a.mp4", size, [0], format=format, matrix=matrix, range=range)
    cli("run", saved_plan("same"), "-i", "a.mp4", "-o", "b.mp4", "-o", "b.npy")
    np.testing.assert_allclose(np.load("b.npy")[0, 0, :, 4, 4] * 255, COLOURS[0, 0], atol=2.5)
    (before,), (after,) = frames_of(av, "a.mp4"), frames_of(av, "b.mp4")
    for fact in ("colorspace", "color_range", "width", "height"):
        assert getattr(after, fact) == getattr(before, fact)
    assert after.format.name == before.format.name
    np.testing.assert_allclose(corners(after), corners(before), atol=3)
    cli("run", "same.vkplan", "-i", "a.mp4", "-o", "b.webm")
    np.testing.assert_allclose(corners(*frames_of(av, "b.webm")), corners(before), atol=8)


def test_animations_and_videos_become_each_other(cli, av):
    frames = [Image.new("RGB", (15, 11), colour) for colour in ("red", "lime", "blue")]
    frames[0].save("a.gif", save_all=True, append_images=frames[1:], duration=[30, 200, 70])
    cli("run", saved_plan("same"), "-i", "a.gif", "-o", "b.mp4")
    assert [frame.time for frame in frames_of(av, "b.mp4")] == [0, 0.03, 0.23] and duration_of(av, "b.mp4") == 0.3
    cli("run", saved_plan("twice"), "-i", "b.mp4", "-o", "c.gif")
    assert [frame.time for frame in frames_of(av, "c.gif")] == [0, 0.03, 0.23]
    np.testing.assert_allclose(pixels("c.gif", "RGB"), doubled(np.asarray(frames[0])), atol=3)


def test_damaged_videos_in_a_folder_are_named_and_leave_nothing(cli, av):
    os.mkdir("in")
    for name in ("in/cut.mp4", "in/cut.mkv", "in/12:30.MOV", "in/stream.ts"):
        film(av, name, times=range(0, 680, 40), sound="aac")
    for path in Path("in").glob("cut.*"):
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    Path("in/text.mp4").write_text("no video")
    outcome = cli("run", saved_plan("same"), "-i", "in", "-o", "out", code=1)
    assert [line.split("'")[1] for line in outcome.errors] == ["in/cut.mkv", "in/cut.mp4", "in/text.mp4"]
    assert {name: len(frames_of(av, f"out/{name}")) for name in os.listdir("out")} == {
        "12:30.MOV": 17,
        "stream.mp4": 17,
    }


def test_without_the_extra_the_error_says_what_to_install(cli, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("vkplan.cli.files.video.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "av", None)
    Path("a.mp4").write_bytes(b"")
    assert "pip install av" in cli("run", saved_plan("same"), "-i", "a.mp4", "-o", "b.mp4", code=1).err
