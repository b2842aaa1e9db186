"""Quantised layers as quantisers spell them. Scales are powers of two, so that floats too have one right answer."""

import math

import numpy as np

from support.net import Net


class QuantisedNet(Net):
    """Activations are of one type, and weights of another. Symmetric weights have their zero point in the middle."""

    def __init__(self, activations=np.int8, weights=np.int8, symmetric=True, seed=0):
        super().__init__(seed=seed)
        self.activations, self.weights, self.symmetric = activations, weights, symmetric
        self.forms = {}  # the scale and zero point of each dequantised tensor

    def codes(self, dtype, *shape):
        return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    def zeros(self, dtype, *shape, spread=60):
        middle = 128 * (dtype is np.uint8)
        return np.array(self.rng.integers(middle - spread, middle + spread, shape, endpoint=True), dtype)

    def rounded(self, x, scale=1 / 32, like=None):
        """Quantise, and dequantise again."""
        form = self.forms[like] if like else (np.array(scale, np.float32), self.zeros(self.activations))
        y = self.add("DequantizeLinear", self.add("QuantizeLinear", x, *form), *form)
        self.forms[y] = form
        return y

    def kernel(self, shape, axis, terms):
        """Dequantised weights with a scale for each output, and those scales."""
        scales = np.float32(2.0 ** -(round(math.log2(74 * terms**0.5)) + self.rng.integers(0, 2, shape[axis])))
        zeros = self.zeros(self.weights, shape[axis], spread=0 if self.symmetric else 20)
        return self.add("DequantizeLinear", self.codes(self.weights, *shape), scales, zeros, axis=axis), scales

    def bias(self, x, scales):
        codes = self.rng.integers(-3000, 3000, scales.shape, np.int32)
        return self.add("DequantizeLinear", codes, scales * self.forms[x][0], axis=0)

    def conv(self, x, fan_in, fan_out, taps=1, stride=1, group=1, **attributes):
        weights, scales = self.kernel((fan_out, fan_in // group, taps, taps), 0, fan_in // group * taps**2)
        attributes = {"pads": [taps // 2] * 4, "strides": [stride] * 2, "group": group} | attributes
        return self.add("Conv", x, weights, self.bias(x, scales), **attributes)

    def deconv(self, x, fan_in, fan_out, taps=2):
        weights, scales = self.kernel((fan_in, fan_out, taps, taps), 1, fan_in)
        return self.add("ConvTranspose", x, weights, self.bias(x, scales), strides=[2, 2], pads=[taps // 2 - 1] * 4)

    def linear(self, x, fan_in, fan_out):
        weights, scales = self.kernel((fan_out, fan_in), 0, fan_in)
        return self.add("Gemm", x, weights, self.bias(x, scales), transB=1)

    def dynamic_linear(self, x, fan_in, fan_out):
        codes, scale, zero = self.add("DynamicQuantizeLinear", x, outputs=3)
        weights = self.codes(np.int8, fan_in, fan_out) // 2  # onnxruntime may saturate sums of pairs of full ones
        sums = self.add("Cast", self.add("MatMulInteger", codes, weights, zero), to=1)
        joint = self.add("Mul", scale, np.array(self.rng.uniform(0.9, 1.1) / (37 * fan_in**0.5), np.float32))
        return self.add("Add", self.add("Mul", sums, joint), self.normal(fan_out) / 4)


def image_network(net, size=12, channels=32):
    """A first layer, a pool, a residual block with a depthwise layer, a way up, a concatenation and a thin head."""
    x = net.rounded(net.input(1, 3, size, size + 2))
    skip = net.rounded(net.add("Relu", net.conv(x, 3, channels, 3)))
    x = net.rounded(net.add("MaxPool", skip, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), like=skip)
    y = net.rounded(net.conv(x, channels, 24, 3), 1 / 16)
    y = net.rounded(net.add("Clip", net.conv(y, 24, 24, 3, group=24), np.array(0, np.float32), np.array(3, np.float32)))
    x = net.rounded(net.add("Add", net.rounded(net.conv(y, 24, channels)), x), 1 / 16)
    x = net.rounded(net.add("Concat", net.rounded(net.deconv(x, channels, 16), 1 / 8), skip, axis=1), 1 / 16)
    x = net.rounded(net.add("PRelu", net.rounded(net.conv(x, channels + 16, 16, 3)), np.array(0.25, np.float32)))
    return net.rounded(net.conv(x, 16, 1))
