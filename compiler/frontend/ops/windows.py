"""The geometry of a sliding window, which convolutions and pools share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vkplan.compiler.frontend.tensor import require
from vkplan.compiler.ir.conditionals import maximum, minimum
from vkplan.compiler.ir.convolution import leading_share, reach
from vkplan.compiler.ir.expr import Dim, Expr, dim
from vkplan.compiler.ir.indexing import Index, ceil_div


@dataclass(frozen=True)
class Window:
    """A window's way along one axis."""

    size: Dim
    taps: Dim
    stride: int
    dilation: int
    before: Dim
    after: Dim

    @property
    def reach(self) -> Dim:
        return reach(self.taps, self.dilation)

    def count(self) -> Dim:
        """How many steps it takes within the padding."""
        steps = (self.size + self.before + self.after - self.reach) // self.stride + 1
        require(steps >= minimum(self.size, 1), f"a window of {self.reach} does not fit an axis of size {self.size}")
        return dim(steps)

    def pool_count(self, ceil_mode: bool) -> Dim:
        """A pool's last window may overhang, but not start in the padding."""
        slack = self.after - self.reach
        if ceil_mode:
            steps = (self.size + self.before + minimum(slack + self.stride - 1, -1)) // self.stride + 1
        else:  # ONNX divides towards zero, so a first window that overhangs by less than a stride counts
            room = self.size + self.before + slack + self.stride
            steps = maximum(room // self.stride, minimum(room, 1))
        return dim(maximum(steps, 0))

    def place(self, step: Expr, tap: Dim) -> Expr:
        return step * self.stride + tap * self.dilation - self.before

    def taps_within(self, step: Expr, start: Dim, end: Dim) -> Expr:
        first = self.place(step, 0)
        skipped = maximum(ceil_div(start - first, self.dilation), 0)
        return minimum(ceil_div(end - first, self.dilation), self.taps) - skipped


def per_axis(name: str, values: Sequence[int], count: int, default: int) -> tuple[int, ...]:
    """An attribute with `count` values, none of them below its default."""
    if values and len(values) != count:
        raise ValueError(f"{name} has {len(values)} values where {count} are needed")
    if any(value < default for value in values):
        raise ValueError(f"{name} {list(values)} has a value below {default}")
    return tuple(values) or (default,) * count


def windows_over(
    space: Sequence[Dim],
    kernel: Sequence[Dim],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> list[Window]:
    """A window for each spatial axis, from ONNX's attributes."""
    rank = len(space)
    if len(kernel) != rank or any(isinstance(taps, int) and taps < 1 for taps in kernel):
        raise ValueError(f"a kernel of shape {list(kernel)} does not suit {rank} spatial axes")
    if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"auto_pad '{auto_pad}' is not one of NOTSET, VALID, SAME_UPPER and SAME_LOWER")
    strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    pads = per_axis("pads", () if auto_pad == "VALID" else pads, 2 * rank, 0)

    def padding(axis: int) -> tuple[Dim, Dim]:
        if not auto_pad.startswith("SAME"):
            return pads[axis], pads[rank + axis]
        last_start = (ceil_div(space[axis], strides[axis]) - 1) * strides[axis]
        total = maximum(last_start + reach(kernel[axis], dilations[axis]) - space[axis], 0)
        before = leading_share(total, auto_pad)
        return before, dim(total - before)

    return [Window(space[axis], kernel[axis], strides[axis], dilations[axis], *padding(axis)) for axis in range(rank)]


def steps_of(windows: Sequence[Window], auto_pad: str, count: Callable[[Window], Dim] = Window.count) -> list[Dim]:
    """The spatial shape of the output."""
    return [ceil_div(each.size, each.stride) if auto_pad.startswith("SAME") else count(each) for each in windows]


def places_of(windows: Sequence[Window], steps: Index, taps: Sequence[Dim]) -> Index:
    return tuple(window.place(step, tap) for window, step, tap in zip(windows, steps, taps, strict=True))
