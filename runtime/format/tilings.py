"""The records that say how inputs larger than a plan's range can be cut into tiles."""

from dataclasses import dataclass

MIN_FIXED_LENGTH = 8  # a shorter fixed axis is taken for channels or the like, and has no tiling


@dataclass(frozen=True)
class Field:
    """How an output lies along an axis that is cut: it has `elements` for every `per` of the input's.

    A tile gives the whole's values from `before` past its start to `after` short of its end, counted in the input.
    """

    output: str
    axis: int
    elements: int
    per: int
    before: int = 0
    after: int = 0


@dataclass(frozen=True)
class Tiling:
    """One axis to cut. If there is a `reason`, tiles do not join exactly, and without `fields` they do not join."""

    inputs: tuple[tuple[str, int], ...]  # by name and axis; they are cut together
    fields: tuple[Field, ...]  # of the outputs that depend on the axis
    alignment: int = 1  # what is cut from the start and from the end is a multiple of this
    least: int = 0  # of a tile's length
    multiple: int = 1  # of the whole length, cut or not, for any axis to join exactly
    obstacle: str = ""  # the ONNX node that the reason is about, if any
    reason: str = ""
