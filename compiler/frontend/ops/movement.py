"""Operators that rearrange, join and pad. Each is a load at computed coordinates, which fusion makes free."""

from collections.abc import Sequence
from itertools import accumulate

from vkplan.compiler.frontend.analysis.static_values import dims, integers, static_value
from vkplan.compiler.frontend.appends import Append
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.ops.gather import checked_index
from vkplan.compiler.frontend.ops.shapes import distinct_axes, replaced, require_sizes
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, require
from vkplan.compiler.ir.conditionals import clamp, maximum, minimum, where
from vkplan.compiler.ir.dtypes import INDEX
from vkplan.compiler.ir.expr import TRUE, Dim, Expr, const, dim, equal, lift
from vkplan.compiler.ir.indexing import Index, flatten, inside, unflatten

CONCAT_WIDTH = 8  # pieces to a node, which bounds the buffers that one kernel has to bind


def scalar_of(x: Tensor) -> Expr:
    """The only element: a constant where it is known, so that passes can reason about it."""
    element, value = x.item(), static_value(x)
    return element if value is None else const(value.item(), x.dtype)


def flip(x: Tensor, axis: int) -> Tensor:
    axis = x.axis(axis)
    return compute(x.shape, lambda i: x[replaced(i, axis, x.shape[axis] - 1 - i[axis])])


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.rank))
    order.insert(x.axis(destination), order.pop(x.axis(source)))
    return x.transpose(order)


@lowers("Transpose")
def transpose(x: Tensor, *, perm: tuple[int, ...] | None = None) -> Tensor:
    return x.transpose(range(x.rank)[::-1] if perm is None else perm)


@lowers("Tile", since=6)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = dims(repeats)
    if len(counts) != x.rank:
        raise ValueError(f"{list(counts)} does not give one count for each axis of {list(x.shape)}")
    require_sizes(counts)
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    return compute(shape, lambda i: x[[at % size for at, size in zip(i, x.shape, strict=True)]])


@lowers("Concat")
def concat(*parts: Tensor, axis: int = 1) -> Tensor:
    first = next((part for part in parts if part.size != 0), parts[0])
    axis = first.axis(axis)
    for part in parts:
        message = f"cannot join {list(first.shape)} and {list(part.shape)} along axis {axis}"
        require(part.rank == first.rank, message)
        if part.shape[axis] != 0:
            for size, other in zip(replaced(first.shape, axis), replaced(part.shape, axis), strict=True):
                require(equal(size, other), message)
    pieces = [part for part in parts if part.shape[axis] != 0] or [first]
    sources = [piece.value for piece in pieces]
    while len(pieces) > 1:
        pieces = [_join(pieces[at : at + CONCAT_WIDTH], axis) for at in range(0, len(pieces), CONCAT_WIDTH)]
    if len(sources) == 2 and sources[0] in builder().caches:
        builder().facts.appends[pieces[0].value] = Append(sources[0], sources[1], axis, sources[0].shape[axis])
    return pieces[0]


def _join(pieces: Sequence[Tensor], axis: int) -> Tensor:
    edges: list[Dim] = [0, *accumulate(piece.shape[axis] for piece in pieces)]

    def element(i: Index) -> Expr:
        loads = [piece[replaced(i, axis, i[axis] - start)] for piece, start in zip(pieces, edges, strict=False)]
        chosen: Expr = loads.pop()
        for load, end in reversed(list(zip(loads, edges[1:], strict=False))):
            chosen = where(i[axis] < end, load, chosen)
        return chosen

    return compute(replaced(pieces[0].shape, axis, edges[-1]), element)


def pad(
    x: Tensor, before: Sequence[Dim], after: Sequence[Dim], mode: str = "constant", fill: Expr | None = None
) -> Tensor:
    """Add this many elements at the ends of each axis. A negative amount crops, before anything is added."""
    shape = [start + size + end for start, size, end in zip(before, x.shape, after, strict=True)]
    require_sizes(shape)

    def bordered(i: Index) -> Expr:
        source = [at - start for at, start in zip(i, before, strict=True)]
        return where(inside(source, x.shape), x[source], const(0, x.dtype) if fill is None else fill)

    def extended(i: Index) -> Expr:
        return x[[_extend(*along, mode) for along in zip(i, before, x.shape, after, strict=True)]]

    return compute(shape, bordered if mode == "constant" else extended)


def pad_to(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """With zeros at the end of each axis. An axis that is too long is cut."""
    if tuple(shape) == x.shape:
        return x
    return compute(shape, lambda i: where(inside(i, x.shape), x[i], const(0, x.dtype)))


def crop_to(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """The start of each axis. The shape must fit within the tensor's."""
    return x if tuple(shape) == x.shape else compute(shape, x.__getitem__)


def _extend(at: Expr, before: Dim, size: Dim, after: Dim, mode: str) -> Expr:
    """The coordinate of the element that is repeated at `at` of a padded axis."""
    if lift(before).high <= 0 and lift(after).high <= 0:
        return at - before
    first = maximum(-before, 0)
    kept = size - first + minimum(after, 0)
    require((kept > 0) | equal(before + size + after, 0), f"mode '{mode}' cannot pad an empty axis")
    at, last = at - maximum(before, 0), kept - 1
    match mode:
        case "edge":
            return first + clamp(at, 0, last)
        case "wrap":
            return first + at % kept
        case "reflect":
            reflects_once = ((before <= last) & (after <= last)) is TRUE
            phase = abs(at) if reflects_once else at % maximum(2 * last, 1)
            return first + last - abs(last - phase)
    raise ValueError(f"'{mode}' is not a padding mode")


def _pad_axes(x: Tensor, amounts: Sequence[Dim], axes: Sequence[int], mode: str, fill: Expr | None) -> Tensor:
    if len(amounts) != 2 * len(axes):
        raise ValueError(f"pads {list(amounts)} do not give two amounts for each of {len(axes)} axes")
    before: list[Dim] = [0] * x.rank
    after = before.copy()
    for number, axis in enumerate(distinct_axes(axes, x.rank)):
        before[axis], after[axis] = amounts[number], amounts[len(axes) + number]
    return pad(x, before, after, mode, fill)


@lowers("Pad", since=2)
def pad_2(x: Tensor, *, pads: tuple[int, ...], mode: str = "constant", value: float = 0.0) -> Tensor:
    return _pad_axes(x, pads, range(x.rank), mode, const(value, x.dtype))


@lowers("Pad", since=11)
def pad_11(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, mode: str = "constant"
) -> Tensor:
    fill = None if value is None or value.size == 0 else scalar_of(value)
    return _pad_axes(x, dims(pads), range(x.rank) if axes is None else integers(axes), mode, fill)


@lowers("CenterCropPad")
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: tuple[int, ...] | None = None) -> Tensor:
    chosen, sizes = distinct_axes(range(x.rank) if axes is None else axes, x.rank), dims(shape)
    if len(sizes) != len(chosen):
        raise ValueError(f"{list(sizes)} does not give one size for each of {len(chosen)} axes")
    growth = [size - x.shape[axis] for axis, size in zip(chosen, sizes, strict=True)]
    before = [dim(maximum(total, 0) // 2 - maximum(-total, 0) // 2) for total in growth]
    after = [total - start for total, start in zip(growth, before, strict=True)]
    return _pad_axes(x, before + after, chosen, "constant", None)


@lowers("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    if x.rank < 2:
        raise ValueError(f"the input must hold matrices, not be of shape {list(x.shape)}")
    diagonal = lift(0) if k is None else scalar_of(k).cast(INDEX)

    def element(i: Index) -> Expr:
        offset = i[-1] - i[-2]
        return where(offset >= diagonal if upper else offset <= diagonal, x[i], 0)

    return compute(x.shape, element)


def _image_shape(x: Tensor, blocksize: int, mode: str) -> tuple[Dim, ...]:
    if x.rank != 4 or blocksize < 1 or mode not in ("DCR", "CRD"):
        raise ValueError(f"cannot move blocks of {blocksize} in {list(x.shape)} in mode '{mode}'")
    return x.shape


@lowers("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, depth, height, width = _image_shape(x, blocksize, mode)
    area = blocksize * blocksize
    require(equal(depth % area, 0), f"{depth} channels do not divide into blocks of {blocksize} by {blocksize}")
    channels = depth // area

    def element(i: Index) -> Expr:
        n, channel, row, column = i
        cell = flatten([row % blocksize, column % blocksize], [blocksize, blocksize])
        source = cell * channels + channel if mode == "DCR" else channel * area + cell
        return x[n, source, row // blocksize, column // blocksize]

    return compute([batch, channels, height * blocksize, width * blocksize], element)


@lowers("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = _image_shape(x, blocksize, mode)
    for size in (height, width):
        require(equal(size % blocksize, 0), f"a side of {size} does not divide into blocks of {blocksize}")

    def element(i: Index) -> Expr:
        n, depth, row, column = i
        if mode == "DCR":
            down, across, channel = unflatten(depth, [blocksize, blocksize, channels])
        else:
            channel, down, across = unflatten(depth, [channels, blocksize, blocksize])
        return x[n, channel, row * blocksize + down, column * blocksize + across]

    return compute([batch, channels * blocksize * blocksize, height // blocksize, width // blocksize], element)


@lowers("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    batch_axis, time_axis = distinct_axes([batch_axis, time_axis], x.rank)
    require(equal(lengths.size, x.shape[batch_axis]), "there must be one length for each sequence")

    def element(i: Index) -> Expr:
        length = checked_index(lengths[i[batch_axis]].cast(INDEX), x.shape[time_axis] + 1, "a sequence's length")
        time = i[time_axis]
        return x[replaced(i, time_axis, where(time < length, length - 1 - time, time))]

    return compute(x.shape, element)


@lowers("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis = cache.axis(axis)
    message = f"cannot write {list(update.shape)} into {list(cache.shape)} along axis {axis} in mode '{mode}'"
    require(axis > 0 and update.rank == cache.rank and mode in ("linear", "circular"), message)
    room, length = cache.shape[axis], update.shape[axis]
    require(length <= room, message)
    for size, other in zip(replaced(cache.shape, axis), replaced(update.shape, axis), strict=True):
        require(equal(size, other), message)
    if starts is not None:
        require(equal(starts.size, cache.shape[0]), "there must be one write index for each sample")

    def element(i: Index) -> Expr:
        start = lift(0) if starts is None else starts[i[0]].cast(INDEX)
        if mode == "circular":
            offset = (i[axis] - start) % room
        else:
            offset = i[axis] - checked_index(start, room - length + 1, "a write index")
        return where(inside([offset], [length]), update[replaced(i, axis, offset)], cache[i])

    return compute(cache.shape, element)
