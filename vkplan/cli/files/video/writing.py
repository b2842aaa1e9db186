"""From frames to a video that has its source's timing, colours and sound."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from vkplan.cli.files.images import Rendering
from vkplan.cli.files.picture import Footage, Traits
from vkplan.cli.files.picture_files import with_alpha
from vkplan.cli.files.pixels import with_channels
from vkplan.cli.files.suffixes import CONTAINERS
from vkplan.cli.files.video.colours import ACCURATELY, OF_PICTURES, SCALER_MATRICES, matrix_tag
from vkplan.cli.files.video.reading import open_video
from vkplan.cli.files.video.tracks import Tracks
from vkplan.runtime.format.errors import Error

# At qualities where the loss is hard to see. An AVI has no times of showing, so its frames must stay in order.
_H264 = "libx264", {"crf": "17", "preset": "fast"}
_ENCODERS = {
    "avi": (_H264[0], _H264[1] | {"bf": "0"}),
    "webm": ("libvpx-vp9", {"crf": "20", "b": "0", "cpu-used": "4", "row-mt": "1"}),
}
_UNTIMED = Fraction(1, 10)  # the seconds for which browsers show a frame that has no duration


class VideoFile:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path, self._file, self._format = path, file, CONTAINERS[path.suffix.lower()]
        self._opened, self._scaler = ExitStack(), VideoReformatter()
        self._tracks: Tracks | None = None
        self._durations: dict[int, int] = {}  # of the frames within the encoder, by their times
        self._last: int | None = None
        self._end = Fraction(0)

    def add(self, rendering: Rendering, traits: Traits) -> None:
        if not traits.clip:
            raise Error(f"'{self._path}' is a video, but no input is a video or an animation")
        duration = traits.duration or _UNTIMED
        start = traits.start if traits.clip.footage else self._end
        self._end = start + duration
        with self._explained():
            if self._last is None:
                self._begin(rendering, traits.clip.footage or self._footage_of_pictures(duration))
                if traits.clip.footage:
                    source = self._opened.enter_context(open_video(traits.clip.footage.path))
                    self._tracks = Tracks(traits.clip.footage.path, source, self._output)
            frame, ticks = self._frame(rendering, traits), round(start / self._tick)
            frame.pts = self._last = ticks if self._last is None else max(ticks, self._last + 1)
            frame.time_base = self._tick
            self._durations[self._last] = max(round(duration / self._tick), 1)
            self._mux(self._stream.encode(frame))

    def finish(self) -> None:
        with self._explained():
            self._mux(self._stream.encode(None))
            if self._tracks:
                self._tracks.finish()
            self._opened.close()

    def close(self) -> None:
        with suppress(av.FFmpegError, OSError):  # the file is being given up, and the first error says why
            self._opened.close()

    def _footage_of_pictures(self, duration: Fraction) -> Footage:
        return Footage(self._path, Fraction(1, 1000), 1 / duration, Fraction(1), OF_PICTURES, "420", False)

    def _begin(self, first: Rendering, footage: Footage) -> None:
        self._footage, width, height = footage, first.width, first.height
        aspect = footage.pixel_aspect
        if self._format == "webm" and aspect != 1:  # only the container could state it, and PyAV cannot set that
            width, aspect = 2 * round(width * aspect / 2), Fraction(1)
        self._tick = 1 / footage.rate if self._format == "avi" else footage.time_base  # an AVI stores every tick
        self._output = self._opened.enter_context(av.open(self._file, "w", self._format))
        codec, options = _ENCODERS.get(self._format, _H264)
        stream = self._output.add_stream(codec, footage.rate, options, time_base=self._tick, width=width, height=height)
        assert isinstance(stream, av.VideoStream)
        self._stream, context, colours = stream, stream.codec_context, footage.colours
        chroma = "444" if width % 2 or height % 2 else footage.chroma  # halved colour needs even sizes
        is_deep = footage.is_deep and f"yuv{chroma}p10le" in [each.name for each in context.codec.video_formats or ()]
        context.pix_fmt = f"yuv{chroma}p10le" if is_deep else f"yuv{chroma}p"
        context.colorspace, context.color_range = matrix_tag(colours, width, height), colours.range
        context.color_primaries, context.color_trc = colours.primaries, colours.transfer
        context.sample_aspect_ratio, context.thread_type = aspect, "AUTO"

    def _frame(self, rendering: Rendering, traits: Traits) -> av.VideoFrame:
        if self._footage.is_deep and rendering.channels != 4 and traits.alpha is None:
            pixels = rendering.deep_pixels().repeat(3 // rendering.channels, axis=2)
        else:
            pixels = with_channels(with_alpha(rendering.image(), traits.alpha, is_held=False), 3)[0]
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.dtype == np.uint8 else "rgb48le")
        context, colours = self._stream.codec_context, self._footage.colours
        return self._scaler.reformat(
            frame,
            context.width,
            context.height,
            context.pix_fmt,
            dst_colorspace=SCALER_MATRICES[colours.matrix],
            dst_color_range=colours.range,
            interpolation=ACCURATELY,
        )

    def _mux(self, packets: Iterable[Any]) -> None:
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts, 0)
            if self._tracks:
                self._tracks.carry(until=packet.dts * self._tick)
            self._output.mux(packet)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, ValueError) as error:
            raise Error(f"cannot write '{self._path}': {getattr(error, 'strerror', error)}") from error
