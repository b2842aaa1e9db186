"""From a video to its frames, upright, each with its time."""

from collections.abc import Generator, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter
from PIL import Image

from vkplan.cli.files.picture import Clip, Footage, Picture, Traits
from vkplan.cli.files.pixels import check_size, with_channels
from vkplan.cli.files.video.colours import ACCURATELY, SCALER_MATRICES, colours_of
from vkplan.runtime.format.errors import InputError
from vkplan.runtime.memory import Array

_USUAL_RATE = Fraction(25)
_KNOW_THEIR_LENGTH = {"avi", "matroska", "mov"}  # the others are streams, which may start and end anywhere
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # as Pillow makes grey


def open_video(path: Path) -> InputContainer:
    return av.open(str(path.absolute()), metadata_errors="replace")  # FFmpeg takes "a:b.mp4" for a URL


def decode_video(path: Path, channels: int, keep_alpha: bool) -> Generator[Picture]:
    try:
        with open_video(path) as container:
            yield from _pictures(path, container, channels, keep_alpha)
    except (av.FFmpegError, ValueError) as error:
        raise InputError(f"cannot read the video '{path}': {getattr(error, 'strerror', error)}") from error


def _pictures(path: Path, container: InputContainer, channels: int, keep_alpha: bool) -> Iterator[Picture]:
    streams = [each for each in container.streams.video if not each.disposition & Disposition.attached_pic]
    if not streams or streams[0].codec_context is None:
        raise ValueError("it has no pictures that FFmpeg can decode")
    stream, scaler, clip = streams[0], VideoReformatter(), None
    stream.thread_type = "AUTO"
    for frame, start, duration in _timed(container, stream):
        check_size(frame.width, frame.height)
        clip = clip or _clip(path, container, stream, frame)
        pixels, alpha = _pixels(frame, scaler, channels, keep_alpha)
        yield Picture(pixels, Traits(alpha, None, clip, start, duration))
    if clip is None:
        raise ValueError("it has no frames")


def _timed(container: InputContainer, stream: av.VideoStream) -> Iterator[tuple[av.VideoFrame, Fraction, Fraction]]:
    """Each frame with its start and its duration. One without a time follows the one before."""
    tick, end = stream.time_base or 1 / _rate(stream), Fraction(0)
    in_decoding_order = container.format.name == "avi"  # it has no times of showing, so FFmpeg's are guesses
    delay = None
    for frame in _decoded(container, stream):
        time = frame.dts if in_decoding_order else frame.pts
        if delay is None:
            delay = (time or 0) - (stream.start_time or 0) if in_decoding_order else 0
        start = end if time is None else (time - delay) * tick
        duration = frame.duration * tick if frame.duration else 1 / _rate(stream)
        yield frame, start, duration
        end = start + duration


def _decoded(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """FFmpeg ends quietly where a file was cut, so the length that it promised is checked."""
    is_strict = not _KNOW_THEIR_LENGTH.isdisjoint(container.format.name.split(","))
    reached = Fraction(0)
    for packet in container.demux():
        if packet.is_corrupt and is_strict:
            raise ValueError("it is damaged or cut short")
        if packet.pts is not None and packet.time_base:
            reached = max(reached, (packet.pts + (packet.duration or 0)) * packet.time_base)
        if packet.stream.index == stream.index:
            yield from stream.decode(packet)
    promised = Fraction(container.duration or 0, av.time_base)
    slack = max(2 / _rate(stream), promised / 100, Fraction(1, 10))  # the last frame's duration may be unknown
    if is_strict and reached + slack < promised:
        raise ValueError(f"it is cut short, at {float(reached):.2f} s of {float(promised):.2f}")


def _rate(stream: av.VideoStream) -> Fraction:
    return stream.average_rate or stream.guessed_rate or _USUAL_RATE


def _clip(path: Path, container: InputContainer, stream: av.VideoStream, first: av.VideoFrame) -> Clip:
    rate, format, aspect = _rate(stream), first.format, stream.sample_aspect_ratio or Fraction(1)
    is_grey = len(format.components) < 3 and not format.has_palette
    chroma = "420" if is_grey or format.chroma_height(2) == 1 else "444" if format.chroma_width(2) == 2 else "422"
    aspect = 1 / aspect if _orientation(first)[0] else aspect
    footage = Footage(path, stream.time_base or 1 / rate, rate, aspect, colours_of(first), chroma, _is_deep(first))
    return Clip(stream.frames or round(Fraction(container.duration or 0, av.time_base) * rate), footage=footage)


def _is_deep(frame: av.VideoFrame) -> bool:
    return frame.format.components[0].bits > 8


def _pixels(
    frame: av.VideoFrame, scaler: VideoReformatter, channels: int, keep_alpha: bool
) -> tuple[Array, Image.Image | None]:
    has_alpha = any(component.is_alpha for component in frame.format.components)
    format = "rgba" if has_alpha else "rgb48le" if _is_deep(frame) else "rgb24"
    matrix = SCALER_MATRICES[colours_of(frame).matrix]
    converted = scaler.reformat(frame, format=format, src_colorspace=matrix, interpolation=ACCURATELY)
    is_turned, down, across = _orientation(frame)
    samples: Array = converted.to_ndarray()
    samples = (samples.swapaxes(0, 1) if is_turned else samples)[::down, ::across]
    if format == "rgb24" and channels == 3:
        return samples, None
    if samples.dtype == np.uint8:
        return with_channels(Image.fromarray(samples), channels, keep_alpha)
    pixels = samples / np.float32(257)
    if channels == 1:
        return (pixels @ _LUMA)[..., None], None
    return np.pad(pixels, [(0, 0), (0, 0), (0, channels - 3)], constant_values=255), None


def _orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Whether rows are shown as columns, and then the direction of each axis."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, 1, 1
    a, b, _, c, d = map(int, np.frombuffer(bytes(matrix), np.int32)[:5])  # (x, y) is shown at (ax + cy, bx + dy)
    is_turned = abs(b) > abs(a)
    down, across = (b, c) if is_turned else (d, a)
    return is_turned, -1 if down < 0 else 1, -1 if across < 0 else 1
