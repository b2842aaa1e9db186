"""Grey TIFFs, whose tags say what their samples mean.

Pillow decodes the samples, but follows those tags only at some depths, byte orders and arrangements. So it is told
that every grey file is of the plainest kind, and the meaning is applied afterwards.
"""

from pathlib import Path

import numpy as np
from PIL import TiffImagePlugin
from PIL.TiffImagePlugin import (
    BITSPERSAMPLE,
    PHOTOMETRIC_INTERPRETATION,
    PLANAR_CONFIGURATION,
    PREFIXES,
    SAMPLEFORMAT,
    SAMPLESPERPIXEL,
)

from vkplan.runtime.memory import Array

_WHITE_IS_ZERO, _BLACK_IS_ZERO = 0, 1
_UNSIGNED, _SIGNED, _FLOAT = 1, 2, 3
_INTERLEAVED = 1
_SUBFILE_TYPE, _PREVIEW, _MASK = 254, 1, 4
_ADVICE = "save it with unsigned 8-bit or 16-bit samples, or as .npy"


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in PREFIXES


class Tiff(TiffImagePlugin.TiffImageFile):
    def pages(self) -> list[int]:
        """The numbers of its frames, but for those that are smaller copies or masks of another."""
        numbers = []
        for number in range(self.n_frames):
            self.seek(number)
            if self._is_page:
                numbers.append(number)
        return numbers

    def _setup(self) -> None:
        tags, self.white_is_zero = self.tag_v2, False
        self._is_page = self.tell() == 0 or not tags.get(_SUBFILE_TYPE, 0) & (_PREVIEW | _MASK)
        if not self._is_page:
            return
        self._bits, count = tags.get(BITSPERSAMPLE, (1,))[0], tags.get(SAMPLESPERPIXEL, 1)
        if (kind := tags.get(SAMPLEFORMAT, (_UNSIGNED,))[0]) != _UNSIGNED:
            name = {_SIGNED: "signed integers", _FLOAT: "floats"}.get(kind, "samples of an unusual type")
            raise ValueError(f"it holds {self._bits}-bit {name}, whose range is unknown; {_ADVICE}")
        meaning = tags.get(PHOTOMETRIC_INTERPRETATION, _WHITE_IS_ZERO if self._bits == 1 else None)  # as in a fax
        if meaning is None and count < 3:
            raise ValueError("it has no PhotometricInterpretation tag to say whether zero is black or white")
        if meaning in (_WHITE_IS_ZERO, _BLACK_IS_ZERO):
            self.white_is_zero = meaning == _WHITE_IS_ZERO
            tags[PHOTOMETRIC_INTERPRETATION] = _BLACK_IS_ZERO
            if count == 1:
                tags[PLANAR_CONFIGURATION] = _INTERLEAVED
            if self._bits == 32:  # the only kind that Pillow reads in both byte orders
                tags[SAMPLEFORMAT] = (_SIGNED,)
        try:
            super()._setup()
        except SyntaxError as error:
            raise ValueError(f"a TIFF with {count} x {self._bits} bits a pixel is not supported; {_ADVICE}") from error
        # libtiff, which takes the compressed files, has already put the bytes in the machine's order.
        self._swapped_twice = self.use_load_libtiff and self.tile[0][3][0] == "I;32BS"  # type: ignore[index]

    def levels(self, samples: Array) -> tuple[Array, int]:
        """Samples of over 8 bits as unsigned numbers with black at zero, and the number that is white."""
        white = (1 << self._bits) - 1
        if self._bits == 32:
            samples = (samples.byteswap() if self._swapped_twice else samples).view(np.uint32)
            # Programs widen smaller samples without scaling them, and counts and labels have no white at all.
            if 0 < (largest := int(samples.max())) < 1 << 24:
                raise ValueError(f"its 32-bit samples reach only {largest}, so their range is unknown; {_ADVICE}")
        return white - samples if self.white_is_zero else samples, white
