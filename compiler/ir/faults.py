"""Faults that the compiler's own assumption causes, and not the data."""

from typing import Self


class Assumption(str):
    """A check's message, where the check goes away if `dimension` is given the range from 0 to `high`.

    It is still a string, so that the passes carry it as they do any other.
    """

    dimension: str
    high: int

    def __new__(cls, message: str, dimension: str, high: int) -> Self:
        self = super().__new__(cls, message)
        self.dimension, self.high = dimension, high
        return self
