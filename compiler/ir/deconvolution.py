"""Three ways to compute a ConvTranspose whose padding has been resolved into a crop."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vkplan.compiler.ir.conditionals import maximum, where
from vkplan.compiler.ir.convolution import Channels, define, padded
from vkplan.compiler.ir.expr import Dim, Expr, Result, all_of, const, equal
from vkplan.compiler.ir.indexing import Index, axes_for, ceil_div, inside, variables_in
from vkplan.compiler.ir.nodes import Contract, ConvTranspose, Map, Primitive, Reduce, Stage, Store
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.values import Value


def gather(node: ConvTranspose) -> Sequence[Primitive]:
    """One kernel, in which taps that fall between the input's elements multiply zeros."""
    return [define(node)]


def col2im(node: ConvTranspose) -> Sequence[Primitive]:
    """A GEMM gives each input element's share for every tap, and each output sums the shares that land on it."""
    channels, dtype = Channels(node), node.output.dtype
    space, window = node.source.shape[2:], node.weights.shape[2:]
    shares = Value(f"{node.output.name}.columns", (*node.output.shape[:2], *window, *space), dtype)
    place, taps = axes_for(space, "x"), axes_for(window, "t")
    left = node.source[channels.image, channels.source, *place]
    right = node.weights[channels.source, channels.written, *taps]
    store = Store(shares, (channels.image, channels.output, *taps, *place), Result(0, dtype))
    gemm = channels.contract(node, place, taps, (), left, right, store)

    index = axes_for(node.output.shape)
    spread = [
        at + crop - tap * gap for at, crop, tap, gap in zip(index[2:], node.crop, taps, node.dilations, strict=True)
    ]
    source = [at // stride for at, stride in zip(spread, node.strides, strict=True)]
    lands = all_of(equal(at % stride, 0) for at, stride in zip(spread, node.strides, strict=True))
    share = where(lands & inside(source, space), shares[*index[:2], *taps, *source], 0)
    total = Store(node.output, index, Result(0, dtype))
    stages = (Stage(Op.ADD, share),)
    return [
        gemm,
        Reduce(axes=variables_in(index), row=variables_in(taps), stages=stages, stores=(total,), origin=node.origin),
    ]


@dataclass(frozen=True)
class Phases:
    """Neighbouring phases of one axis that have equally many taps, and so form one dense convolution.

    Uncropped position `cell * stride + phase` takes its taps from the input elements at and before `cell`.
    """

    stride: int
    dilation: int
    first: int
    count: int
    taps: range  # of the first phase; each later phase's are one further on
    crop: Dim
    length: Dim  # of the output

    @property
    def first_cell(self) -> Dim:
        return ceil_div(self.crop - (self.first + self.count - 1), self.stride)

    @property
    def cells(self) -> Dim:
        return maximum((self.length - 1 + self.crop - self.first) // self.stride + 1 - self.first_cell, 0)

    def tap(self, step: Expr) -> Expr:
        """Last tap first, so that the input is read in ascending order."""
        return self.taps[-1] - step * self.taps.step

    def source(self, cell: Expr, step: Expr) -> Expr:
        return cell + self.first_cell - (self.tap(step) * self.dilation - self.first) // self.stride

    def position(self, cell: Expr, phase: Expr) -> Expr:
        return (cell + self.first_cell) * self.stride + self.first + phase - self.crop

    def locate(self, position: Expr) -> tuple[Expr, Expr]:
        """The phase within this class, which may be out of range, and the cell."""
        uncropped = position + self.crop
        return uncropped % self.stride - self.first, uncropped // self.stride - self.first_cell


def phase_classes(node: ConvTranspose) -> list[tuple[Phases, ...]]:
    return list(itertools.product(*(_axis_phases(node, axis) for axis in range(len(node.strides)))))


def _axis_phases(node: ConvTranspose, axis: int) -> list[Phases]:
    size, stride, dilation = int(node.weights.shape[2 + axis]), node.strides[axis], node.dilations[axis]
    if node.source.shape[2 + axis] == 1:  # the stride has no effect, so take the one that leaves a phase one tap
        stride = size * dilation
    step = stride // math.gcd(stride, dilation)
    starts = [(tap * dilation % stride, range(tap, size, step)) for tap in range(min(step, size))]
    runs = [list(run) for _, run in itertools.groupby(starts, lambda each: len(each[1]) if dilation == 1 else each[0])]
    crop, length = node.crop[axis], node.output.shape[2 + axis]
    return [Phases(stride, dilation, run[0][0], len(run), run[0][1], crop, length) for run in runs]


def phases(node: ConvTranspose) -> Sequence[Primitive]:
    """A dense convolution for each class of output phases, with the phases as extra output channels."""
    classes = phase_classes(node)
    if len(classes) == 1 and all(axis.count == axis.stride for axis in classes[0]):
        return [_dense(node, classes[0], node.output)]
    pieces = {}
    for number, axes in enumerate(classes):
        shape = (*node.output.shape[:2], *(axis.count for axis in axes), *(axis.cells for axis in axes))
        pieces[axes] = Value(f"{node.output.name}.phases{number}", shape, node.output.dtype)

    def interleave(index: Index) -> Expr:
        element: Expr = const(0, node.output.dtype)
        for axes, piece in pieces.items():
            phase, cell = zip(*(axis.locate(at) for axis, at in zip(axes, index[2:], strict=True)), strict=True)
            element = where(inside(phase, [axis.count for axis in axes]), piece[*index[:2], *phase, *cell], element)
        return element

    return [*(_dense(node, *each) for each in pieces.items()), Map.filling(node.output, interleave, node.origin)]


def _dense(node: ConvTranspose, axes: tuple[Phases, ...], target: Value) -> Contract:
    channels = Channels(node)
    cells = axes_for([axis.cells for axis in axes], "y")
    phase = axes_for([axis.count for axis in axes], "p")
    steps = axes_for([len(axis.taps) for axis in axes], "t")
    source = [axis.source(cell, step) for axis, cell, step in zip(axes, cells, steps, strict=True)]
    taps = [axis.tap(step) + shift for axis, step, shift in zip(axes, steps, phase, strict=True)]
    left = padded(node.source, channels.image, channels.source, source)
    right = node.weights[channels.source, channels.written, *taps]
    total = Result(0, left.dtype)
    if target is node.output:
        place = [axis.position(cell, shift) for axis, cell, shift in zip(axes, cells, phase, strict=True)]
        store = Store(target, (channels.image, channels.output, *place), total, inside(place, target.shape[2:]))
    else:
        store = Store(target, (channels.image, channels.output, *phase, *cells), total)
    return channels.contract(node, cells, phase, steps, left, right, store)


ALGORITHMS: dict[str, Callable[[ConvTranspose], Sequence[Primitive]]] = {
    "gather": gather,
    "col2im": col2im,
    "phases": phases,
}
