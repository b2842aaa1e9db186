"""The matrix and range by which a video's samples stand for red, green and blue."""

from dataclasses import replace

from av import VideoFrame
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, Interpolation

from vkplan.cli.files.picture import Colours

_RGB, _BT709, UNSPECIFIED, _BT470, _BT601, _BT2020 = 0, 1, 2, 5, 6, 9  # of AVColorSpace
_FCC, _SMPTE240 = 4, 7

# The scaler numbers the matrices in its own way.
SCALER_MATRICES = {
    _BT709: Colorspace.ITU709,
    _FCC: Colorspace.FCC,
    _BT470: Colorspace.ITU601,
    _BT601: Colorspace.ITU601,
    _SMPTE240: Colorspace.SMPTE240M,
    _BT2020: Colorspace.BT2020,
}
# Its quick paths round down, which would darken a video at each pass.
ACCURATELY = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
OF_PICTURES = Colours(_BT709, ColorRange.MPEG, ColorPrimaries.BT709, ColorTrc.IEC61966_2_1)


def colours_of(frame: VideoFrame) -> Colours:
    colours = Colours(frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc)
    if frame.format.is_rgb or frame.format.has_palette or frame.colorspace == _RGB:
        return replace(colours, matrix=_BT709, range=ColorRange.MPEG)
    if frame.colorspace not in SCALER_MATRICES:
        return replace(colours, matrix=_usual_matrix(frame.width, frame.height), is_guessed=True)
    return colours


def matrix_tag(colours: Colours, width: int, height: int) -> int:
    """A guess is not written down, unless players would guess otherwise at the new size."""
    return UNSPECIFIED if colours.is_guessed and colours.matrix == _usual_matrix(width, height) else colours.matrix


def _usual_matrix(width: int, height: int) -> int:
    return _BT709 if width >= 1280 or height > 576 else _BT601
