"""Random networks whose outputs each depend on a neighbourhood of the input, with layers that break that on request."""

import numpy as np

from support.sketch import Sketch


def ints(*values):
    return np.array(values, np.int64)


class LocalNetwork(Sketch):
    """Its input is [1, 2, h] or [1, 2, h, w]. Lengths must be multiples of `multiple`."""

    def __init__(self, seed, rank=None, depth=None, with_stranger=False):
        super().__init__(seed=seed)
        self.rank = rank or self.choose(1, 2, 2)
        self.names = ("h", "w")[: self.rank]
        self.x, self.channels = self.input(1, 2, *self.names), 2
        self.shrunk, self.multiple = 1, 1  # a bound on how much shorter than the input `x` has become
        self.grown = 1  # and on how much longer
        self.has_whole_scale = True  # whether the length of `x` is the input's divided by at most `shrunk`, exactly
        depth = depth or self.choose(2, 3, 4, 5)
        stranger_at = self.generator.integers(depth) if with_stranger else -1
        for number in range(depth):
            if number == stranger_at:
                self.choose(*STRANGERS)(self)
            self.choose(*LAYERS)(self)
            if number == 1 and self.choose(True, False, False):
                self.output("Neg", self.x)
        self.output("Identity", self.x)

    def choose(self, *options):
        return options[self.generator.integers(len(options))]

    def each(self, *options):
        return [self.choose(*options) for _ in range(self.rank)]

    def weights(self, *shape):
        return (self.generator.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    def strides(self):
        strides = self.each(1, 1, 2, 3) if self.shrunk < 3 else [1] * self.rank
        self.shrunk *= max(strides)
        self.has_whole_scale = False
        return strides

    def enlargements(self, *options):
        factors = self.each(*(each for each in options if each * self.grown <= 6), 1)
        self.grown *= max(*factors, 1)
        return factors

    def same(self, x, channels):
        """A convolution that keeps the lengths."""
        weights = self.weights(channels, self.channels, *[3] * self.rank)
        self.channels = channels
        return self.add("Conv", x, weights, self.weights(channels), pads=[1] * 2 * self.rank)

    def conv(self):
        kernel, out = self.each(1, 2, 3, 5), self.choose(2, 4)
        geometry = self.choose(
            {"pads": self.each(0, 1, 2) + self.each(0, 1, 2), "dilations": self.each(1, 1, 2, 3)},
            {"pads": [size // 2 for size in kernel] * 2},
            {"auto_pad": self.choose("SAME_UPPER", "SAME_LOWER")},
        )
        group = self.choose(1, 2) if self.channels % 2 == 0 else 1
        weights = self.weights(out, self.channels // group, *kernel)
        self.x = self.add("Conv", self.x, weights, self.weights(out), strides=self.strides(), group=group, **geometry)
        self.channels = out

    def transposed(self):
        strides, weights = self.enlargements(2, 2, 3), self.weights(self.channels, 2, *self.each(1, 2, 3, 4))
        geometry = {
            "pads": self.each(0, 1) + self.each(0, 1),
            "dilations": self.each(1, 1, 2),
            "output_padding": [self.choose(*range(stride)) for stride in strides],
        }
        self.x = self.add("ConvTranspose", self.x, weights, self.weights(2), strides=strides, **geometry)
        self.channels, self.has_whole_scale = 2, False

    def pool(self):
        operator, pads = self.choose("MaxPool", "AveragePool"), self.each(0, 1) * 2
        counting = {"count_include_pad": self.choose(0, 1)} if operator == "AveragePool" else {}
        geometry = {"kernel_shape": self.each(2, 3), "strides": self.strides(), "ceil_mode": self.choose(0, 1)}
        self.x = self.add(operator, self.x, pads=pads, **geometry, **counting)

    def resize(self):
        scales = self.enlargements(2, 2, 3, 1.5, *[0.5] * (self.shrunk < 3))
        mode = self.choose("nearest", "linear", "cubic" if self.rank == 2 else "linear")
        self.x = self.add(
            "Resize",
            self.x,
            "",
            np.float32([1, 1, *scales]),
            mode=mode,
            coordinate_transformation_mode=self.choose("asymmetric", "half_pixel", "pytorch_half_pixel"),
            nearest_mode=self.choose("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        )
        self.shrunk *= 2 if 0.5 in scales else 1
        self.has_whole_scale &= 0.5 not in scales and 1.5 not in scales

    def pad(self):
        pads = ints(0, 0, *self.each(0, 1, 3, -1), 0, 0, *self.each(0, 1, 3))
        modes = ["constant"] if pads.min() < 0 else ["constant", "reflect", "edge"]
        self.x, self.has_whole_scale = self.add("Pad", self.x, pads, mode=self.choose(*modes)), False

    def crop(self):
        ends, axes = ints(*self.each(-1, -2, 2**63 - 1)), ints(*range(2, 2 + self.rank))
        self.x = self.add("Slice", self.x, ints(*self.each(0, 1, 2)), ends, axes, ints(*self.strides()))

    def shuffle(self):
        """As an operator, or as PyTorch spells it."""
        size = max(self.enlargements(2, 2, 3))
        x, self.channels = self.same(self.x, 2 * size**self.rank), 2
        if self.rank == 2 and self.choose(True, False):
            self.x = self.add("DepthToSpace", x, blocksize=size, mode=self.choose("DCR", "CRD"))
            return
        space = self.add("Shape", x, start=2)
        x = self.add("Reshape", x, self.add("Concat", ints(1, 2, *[size] * self.rank), space, axis=0))
        x = self.add("Transpose", x, perm=[0, 1, 4, 2, 5, 3] if self.rank == 2 else [0, 1, 3, 2])
        self.x = self.add("Reshape", x, self.add("Concat", ints(1, 2), self.add("Mul", space, ints(size)), axis=0))

    def unshuffle(self):
        if self.rank == 2 and self.has_whole_scale and self.shrunk < 3:
            self.x, self.channels = self.add("SpaceToDepth", self.x, blocksize=2), 4 * self.channels
            self.multiple = self.shrunk = 2 * self.shrunk

    def skip(self):
        """Down and up again, to the shape of the tensor that it then joins."""
        if self.has_whole_scale and self.shrunk < 3:
            channels, self.multiple = self.channels, 2 * self.shrunk
            low = self.add("MaxPool", self.x, kernel_shape=[2] * self.rank, strides=[2] * self.rank)
            low = self.same(low, channels)
            up = self.add("Resize", low, "", "", self.add("Shape", self.x), mode=self.choose("nearest", "linear"))
            self.x, self.channels = self.add("Concat", up, self.x, axis=1), 2 * channels

    def residual(self):
        self.x = self.add("Add", self.add("Tanh", self.same(self.x, self.channels)), self.x)

    def across_channels(self):
        self.x = self.add("Softmax", self.x, axis=1)

    def _last_length(self):
        return self.add("Shape", self.x, start=-1)

    def _resized_oddly(self):
        mode, transform, scale = self.choose(
            ("linear", "align_corners", 2), ("nearest", "asymmetric", 1.3), ("linear", "half_pixel", 4 / 3)
        )
        scales = np.float32([1, 1, *[scale] * self.rank])
        return self.add("Resize", self.x, "", scales, mode=mode, coordinate_transformation_mode=transform)

    def _places(self):
        count = self.add("Squeeze", self._last_length(), ints(0))
        return self.add("Cast", self.add("Range", np.int64(0), count, np.int64(1)), to=1)


LAYERS = [LocalNetwork.conv, LocalNetwork.conv, LocalNetwork.transposed, LocalNetwork.pool, LocalNetwork.resize]
LAYERS += [LocalNetwork.pad, LocalNetwork.crop, LocalNetwork.shuffle, LocalNetwork.unshuffle, LocalNetwork.skip]
LAYERS += [LocalNetwork.residual, LocalNetwork.across_channels]


def _stranger(make):
    def layer(net):
        net.x, net.has_whole_scale = make(net), False

    return layer


def _sliced(net, start, end, step=1):
    return net.add("Slice", net.x, ints(start), end if isinstance(end, str) else ints(end), ints(-1), ints(step))


STRANGERS = [
    _stranger(make)
    for make in (
        lambda net: net.add("Mul", net.x, net.add("GlobalAveragePool", net.x)),
        lambda net: net.add("Softmax", net.x, axis=-1),
        lambda net: net.add("CumSum", net.x, np.int64(-1)),
        lambda net: net.add("Pad", net.x, ints(1, 0), "", ints(-1), mode="wrap"),
        lambda net: net.add("Pad", net.x, ints(0, 2), "", ints(-1), mode="wrap"),
        lambda net: net.add("Div", net.x, net.add("Cast", net._last_length(), to=1)),
        lambda net: net.add("Add", net.x, net.add("Sin", net._places())),
        lambda net: net.add("Concat", net.x, net.x, axis=-1),
        lambda net: net.add("Concat", _sliced(net, -1, 2**62), net.x, axis=-1),
        lambda net: net.add("Concat", net.x, _sliced(net, 0, 1), axis=-1),
        lambda net: net.add("Sub", net.x, _sliced(net, 0, 1)),
        lambda net: net.add("Trilu", net.x),
        lambda net: _sliced(net, -1, -(2**62), -1),
        lambda net: _sliced(net, 0, 150),  # which no tile reaches
        lambda net: _sliced(net, -150, 2**62),
        lambda net: _sliced(net, 0, net.add("Div", net._last_length(), ints(2))),
        lambda net: net.add("Resize", net.x, "", "", ints(96), axes=[-1], mode="linear"),
        LocalNetwork._resized_oddly,
    )
]
