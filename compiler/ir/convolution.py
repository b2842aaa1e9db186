"""What Conv and ConvTranspose mean, in primitives."""

from collections.abc import Sequence
from dataclasses import replace

from vkplan.compiler.ir.conditionals import maximum, where
from vkplan.compiler.ir.expr import Dim, Expr, Result, all_of, dim, equal, lift
from vkplan.compiler.ir.indexing import Index, axes_for, inside, variables_in
from vkplan.compiler.ir.nodes import Composite, Contract, Conv, ConvTranspose, Store
from vkplan.compiler.ir.values import Value

VECTOR = 8


def reach(taps: Dim, dilation: int) -> Dim:
    """How many elements a window spans."""
    return (taps - 1) * dilation + 1


def leading_share(total: Dim, mode: str) -> Dim:
    """The part of a padding that goes at the start."""
    return dim(total // 2 if mode == "SAME_UPPER" else total - total // 2)


def resolve_padding(node: Composite) -> Composite:
    """Resolve the padding into signed amounts: a load guard for Conv, a crop for ConvTranspose."""
    if node.padding is None:
        return node
    transposed = isinstance(node, ConvTranspose)
    amounts = node.padding
    if isinstance(amounts, str):
        coarse, fine = (node.source, node.output) if transposed else (node.output, node.source)
        spaces = coarse.shape[2:], fine.shape[2:], node.weights.shape[2:], node.strides, node.dilations
        amounts = tuple(
            leading_share(maximum((few - 1) * stride + reach(taps, dilation) - many, 0), amounts)
            for few, many, taps, stride, dilation in zip(*spaces, strict=True)
        )
    if isinstance(node, ConvTranspose):
        return replace(node, padding=None, crop=amounts)
    assert isinstance(node, Conv)
    return replace(node, padding=None, guard=amounts)


def padded(source: Value, image: Expr, channel: Expr, place: Sequence[Expr], *conditions: Expr) -> Expr:
    return where(all_of([inside(place, source.shape[2:]), *conditions]), source[image, channel, *place], 0)


class Channels:
    """The axes that every algorithm for a convolution shares."""

    def __init__(self, node: Composite) -> None:
        self.fan_in, self.fan_out = node.source.shape[1] // node.groups, node.output.shape[1] // node.groups
        (self.image,) = axes_for(node.source.shape[:1], "b")
        (self.group,) = axes_for([node.groups], "g")
        (self.read,) = axes_for([self.fan_in], "c")  # within the group
        (self.written,) = axes_for([self.fan_out], "f")
        self.source = self.group * self.fan_in + self.read
        self.output = self.group * self.fan_out + self.written

    def contract(
        self, node: Composite, m: Index, n: Index, k: Index, left: Expr, right: Expr, store: Store
    ) -> Contract:
        """Channels come last in N and K, where they will be contiguous."""
        m, n, k = variables_in((self.image, *m)), variables_in((*n, self.written)), variables_in((*k, self.read))
        axes = variables_in([self.group]) + m + n
        return Contract(
            axes=axes, m=m, n=n, k=k, left=left, right=right, stores=(store,), is_convolution=True, origin=node.origin
        )


def define(node: Composite) -> Contract:
    """Each output gathers what it needs. For Conv this is an implicit GEMM: im2col is only an index."""
    node = resolve_padding(node)
    channels = Channels(node)
    place, taps = axes_for(node.output.shape[2:], "y"), axes_for(node.weights.shape[2:], "t")
    offsets = [tap * dilation for tap, dilation in zip(taps, node.dilations, strict=True)]
    if isinstance(node, Conv):
        windows = zip(place, node.strides, offsets, node.guard, strict=True)
        source = [at * stride + offset - before for at, stride, offset, before in windows]
        left = padded(node.source, channels.image, channels.source, source)
        right = node.weights[channels.output, channels.read, *taps]
    else:
        assert isinstance(node, ConvTranspose)
        spread = [at + lift(crop) - offset for at, crop, offset in zip(place, node.crop, offsets, strict=True)]
        source = [at // stride for at, stride in zip(spread, node.strides, strict=True)]
        aligned = [equal(at % stride, 0) for at, stride in zip(spread, node.strides, strict=True)]
        left = padded(node.source, channels.image, channels.source, source, *aligned)
        right = node.weights[channels.source, channels.written, *taps]
    store = Store(node.output, (channels.image, channels.output, *place), Result(0, left.dtype))
    contraction = channels.contract(node, place, (), taps, left, right, store)
    if isinstance(channels.fan_in, int) and 1 < channels.fan_in < VECTOR and node.weights.shape[-1] % VECTOR == 0:
        # Patches of an image: a row of taps makes whole vectors, which the few channels do not.
        return replace(contraction, k=variables_in((channels.read, *taps)))
    return contraction
