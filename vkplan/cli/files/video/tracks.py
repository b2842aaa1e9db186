"""Carrying a video's sound, subtitles and titles over to its result."""

import logging
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer, OutputContainer
from av.stream import Stream

_log = logging.getLogger("vkplan")

_BITS_A_CHANNEL = 96_000  # each second, for sound that must be encoded again
_OF_THE_OLD_FILE = ("compatible_brands", "duration", "encoder", "major_brand", "minor_version")


def tags_of(metadata: dict[str, str]) -> dict[str, str]:
    return {key: text for key, text in metadata.items() if key.lower() not in _OF_THE_OLD_FILE}


class Tracks:
    """Packets are copied as they are. Only sound that the new container cannot hold is encoded again."""

    def __init__(self, path: Path, source: InputContainer, output: OutputContainer) -> None:
        self._output = output
        self._copies: dict[int, Stream] = {}
        self._encoders: dict[int, av.AudioStream] = {}
        output.metadata.update(tags_of(source.metadata))
        output.set_chapters(source.chapters())
        held = output.supported_codecs
        for stream in (*source.streams.audio, *source.streams.subtitles):
            added: Stream
            if stream.codec_context is not None and stream.codec_context.codec.name in held:
                added = self._copies[stream.index] = output.add_stream_from_template(stream)
                if isinstance(added, av.AudioStream) and added.layout.name.endswith(" channels"):
                    added.layout = _usual_layout(added)  # an MP4 must say where each channel goes
            elif stream.codec_context is not None and isinstance(stream, av.AudioStream):
                added = self._encoders[stream.index] = _encoder_for(stream, output)
            else:
                _log.warning(f"{stream.type} track {stream.index} of '{path}' cannot be carried over, and is left out")
                continue
            added.metadata.update(tags_of(stream.metadata))
            added.disposition = stream.disposition
        kept = [source.streams[index] for index in (*self._copies, *self._encoders)]
        self._packets: Iterator[Any] = source.demux(kept) if kept else iter(())
        self._next = next(self._packets, None)

    def carry(self, until: Fraction | None) -> None:
        """Write what comes before that time, so that the muxer need not hold much back; or else all the rest."""
        while self._next is not None:
            packet: Any = self._next
            time = packet.pts if packet.dts is None else packet.dts
            if until is not None and time is not None and time * packet.time_base > until:
                return
            if encoder := self._encoders.get(packet.stream.index):
                for frame in packet.stream.decode(packet):
                    self._output.mux(encoder.encode(frame))
            elif packet.size:
                packet.stream = self._copies[packet.stream.index]
                self._output.mux(packet)
            self._next = next(self._packets, None)

    def finish(self) -> None:
        self.carry(None)
        for encoder in self._encoders.values():
            self._output.mux(encoder.encode(None))


def _usual_layout(stream: av.AudioStream) -> av.AudioLayout:
    return av.AudioLayout(f"{stream.channels}c")


def _encoder_for(stream: av.AudioStream, output: OutputContainer) -> av.AudioStream:
    codec = "libopus" if output.format.name == "webm" else "aac"
    rates = av.Codec(codec, "w").audio_rates or [stream.rate]
    encoder = output.add_stream(codec, stream.rate if stream.rate in rates else 48_000)
    assert isinstance(encoder, av.AudioStream)
    encoder.layout = _usual_layout(stream)  # which every encoder takes
    encoder.bit_rate = _BITS_A_CHANNEL * stream.channels
    return encoder
