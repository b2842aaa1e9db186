"""Operators that read an image at coordinates given by another tensor."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from operator import add

from vkplan.compiler.frontend.analysis.static_values import bind, dims
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.ops.interpolation import (
    Tap,
    blend,
    cubic_taps,
    linear_taps,
    real,
    real_type,
    split,
    zero_padded,
)
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, reduction, require
from vkplan.compiler.ir.conditionals import checked, clamp, maximum, minimum, where
from vkplan.compiler.ir.dtypes import F32, I32, INDEX
from vkplan.compiler.ir.expr import Dim, Expr, all_of, apply, const, equal, lift
from vkplan.compiler.ir.indexing import Index, inside
from vkplan.compiler.ir.opcodes import Op

_FARTHEST = 2.0**24  # a float32 coordinate beyond this cannot tell neighbours apart
_MOST_SAMPLES = 1 << 15  # along one side of a bin of RoiAlign

_TAPS: dict[str, Callable[[Expr], list[Tap]]] = {
    "nearest": lambda at: [Tap(apply(Op.ROUND, at).cast(INDEX), const(1, at.dtype))],
    **dict.fromkeys(["linear", "bilinear"], lambda at: linear_taps(*split(at))),
    **dict.fromkeys(["cubic", "bicubic"], lambda at: cubic_taps(*split(at))),
}


def _reflected(place: Expr, size: Dim, align_corners: bool) -> Expr:
    """The mirrors stand on the end elements' centres if the corners are aligned, and otherwise on their edges."""
    period = maximum(2 * size - 2, 1) if align_corners else lift(2 * size)
    phase = place % period
    return minimum(phase, period - phase - (0 if align_corners else 1))


@lowers("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    if mode not in _TAPS:
        raise ValueError(f"mode '{mode}' is not one of nearest, linear and cubic")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"padding_mode '{padding_mode}' is not one of zeros, border and reflection")
    space = x.shape[2:]
    require(x.rank > 2 and grid.rank == x.rank, f"a grid of rank {grid.rank} cannot sample a tensor of rank {x.rank}")
    grid.require_shape((x.shape[0], *grid.shape[1:-1], len(space)), "the grid")

    def taps(unit: Expr, size: Dim) -> list[Tap]:
        length = real(size, unit.dtype)
        at = (unit + 1) * 0.5 * (length - 1) if align_corners else ((unit + 1) * length - 1) * 0.5
        return _TAPS[mode](clamp(at, -_FARTHEST, _FARTHEST))

    def padded(place: Expr, size: Dim) -> Expr:
        if padding_mode == "reflection":
            return _reflected(place, size, bool(align_corners))
        return clamp(place, 0, size - 1) if padding_mode == "border" else clamp(place, -1, size)

    def element(i: Index) -> Expr:
        units = [real(grid[i[0], *i[2:], axis]) for axis in reversed(range(len(space)))]  # a grid lists x first
        axes = [
            [Tap(padded(tap.place, size), tap.weight) for tap in taps(unit, size)]
            for unit, size in zip(units, space, strict=True)
        ]
        read = zero_padded(x, i[0], i[1]) if padding_mode == "zeros" else lambda place: x[*i[:2], *place]
        if mode == "nearest":
            return read(tuple(tap.place for (tap,) in axes))
        return blend(axes, read).cast(x.dtype)

    return compute((*x.shape[:2], *grid.shape[1:-1]), element)


@lowers("AffineGrid")
def affine_grid(theta: Tensor, size: Tensor, *, align_corners: int = 0) -> Tensor:
    require(size.size in (4, 5), f"size has {size.size} values; it must have 4 or 5")
    images, _, *space = dims(size)
    rank, dtype = len(space), real_type(theta.dtype)
    theta.require_shape((images, rank, rank + 1), "theta")

    def unit(at: Expr, length: Dim) -> Expr:
        if align_corners:
            return real(2 * at, dtype) / real(maximum(length - 1, 1), dtype) - 1
        return real(2 * at + 1, dtype) / real(length, dtype) - 1

    def element(i: Index) -> Expr:
        point = [*map(unit, i[-2:0:-1], space[::-1]), const(1, dtype)]
        return reduce(add, [real(theta[i[0], i[-1], n]) * at for n, at in enumerate(point)]).cast(theta.dtype)

    return compute((images, *space, rank), element)


def _image_at(x: Tensor, number: Expr) -> Expr:
    place, message = number.cast(INDEX), ": ".join([*builder().origin[:1], "a region's batch index is out of range"])
    return checked(inside([place], x.shape[:1]), clamp(place, 0, x.shape[0] - 1), message)


def _largest(shape: Sequence[Dim], count: Callable[[Index], Expr], bound: Dim) -> Dim:
    """The most that any region needs, as a dimension."""
    most = reduction(Op.MAX, (), shape, lambda _, r: count(r).cast(I32))
    return bind(most.map(lambda value: maximum(value, 1)), bound)


@lowers("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Tensor:
    require(x.rank == 4, f"the input must have rank 4, not {x.rank}")
    require(mode in ("avg", "max"), f"mode '{mode}' is neither avg nor max")
    rois.require_shape((batch_indices.size, 4), "rois")
    centred, bins = opset >= 16 and coordinate_transformation_mode == "half_pixel", (output_height, output_width)

    def side(roi: Expr, axis: int) -> tuple[Expr, Expr, Expr]:
        """Where the region starts, the length of a bin, and how many samples it takes."""
        start, end = (real(rois[roi, at - axis]) * spatial_scale - (0.5 if centred else 0) for at in (1, 3))
        length = apply(Op.EXACT_DIV, end - start if centred else maximum(end - start, 1), bins[axis])
        return start, length, const(sampling_ratio, length.dtype) if sampling_ratio > 0 else apply(Op.CEIL, length)

    def samples(axis: int) -> Dim:
        if sampling_ratio > 0:
            return sampling_ratio
        return _largest(rois.shape[:1], lambda r: side(r[0], axis)[2], _MOST_SAMPLES)

    def sample(i: Index, r: Index) -> Expr:
        axes, taken, within = [], [], []
        for axis, size in enumerate(x.shape[2:]):
            start, length, count = side(i[0], axis)
            number, last = real(r[axis], start.dtype), real(size - 1, start.dtype)
            at = start + real(i[2 + axis], start.dtype) * length + (number + 0.5) * length / count
            taps = linear_taps(*split(clamp(at, 0, last)))
            axes.append([Tap(clamp(tap.place, 0, size - 1), tap.weight) for tap in taps])
            taken.append(sampling_ratio > 0 or (number < count) | equal(r[axis], 0))
            within.append((at >= -1) & (at <= last + 1) & (count > 0))
        image = _image_at(x, batch_indices[i[0]])
        if mode == "avg":
            return where(all_of(taken + within), blend(axes, lambda place: x[image, i[1], *place]), 0)
        terms = [real(x[image, i[1], v.place, u.place]) * (v.weight * u.weight) for v, u in product(*axes)]
        return where(all_of(taken), where(all_of(within), reduce(maximum, terms), 0), float("-inf"))

    shape = (rois.shape[0], x.shape[1], *bins)
    pooled = reduction(Op.ADD if mode == "avg" else Op.MAX, shape, [samples(0), samples(1)], sample)
    if mode == "max":
        return pooled.cast(x.dtype)
    return compute(shape, lambda i: (pooled[i] / maximum(side(i[0], 0)[2] * side(i[0], 1)[2], 1)).cast(x.dtype))


@lowers("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Tensor:
    require(x.rank == 4 and len(pooled_shape) == 2, "the input must have rank 4, and pooled_shape two values")
    rois.require_shape((*rois.shape[:1], 5), "rois")

    def corner(roi: Expr, column: int) -> Expr:
        at = rois[roi, column].cast(F32) * spatial_scale
        return apply(Op.SIGN, at) * apply(Op.FLOOR, abs(at) + 0.5)  # halves round away from zero

    def edges(axis: int) -> Tensor:
        """For each region and bin, where it starts and how long it is."""

        def element(i: Index) -> Expr:
            start, end = corner(i[0], 2 - axis), corner(i[0], 4 - axis)
            length = apply(Op.EXACT_DIV, maximum(end - start + 1, 1), pooled_shape[axis])
            ends = apply(Op.FLOOR, real(i[1]) * length), apply(Op.CEIL, real(i[1] + 1) * length)
            first, beyond = (clamp((start + at).cast(INDEX), 0, x.shape[2 + axis]) for at in ends)
            return where(equal(i[2], 0), first, beyond - first).cast(I32)

        return compute((rois.shape[0], pooled_shape[axis], 2), element)

    rows, columns = edges(0), edges(1)

    def candidate(i: Index, r: Index) -> Expr:
        top, height, left, width = (
            table[i[0], at, n].cast(INDEX) for table, at in ((rows, i[2]), (columns, i[3])) for n in (0, 1)
        )
        value = x[_image_at(x, rois[i[0], 0]), i[1], top + r[0], left + r[1]]
        return where((height > 0) & (width > 0), where(inside(r, (height, width)), value, float("-inf")), 0)

    tallest = _largest(rows.shape[:2], lambda r: rows[*r, 1], x.shape[2])
    widest = _largest(columns.shape[:2], lambda r: columns[*r, 1], x.shape[3])
    return reduction(Op.MAX, (rois.shape[0], x.shape[1], *pooled_shape), [tallest, widest], candidate)
