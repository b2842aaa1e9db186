"""Layers and whole architectures, spelled as exporters spell them, over a Net."""

import math

import numpy as np


def ints(*values):
    return np.array(values, np.int64)


def number(value, dtype=np.float32):
    return np.array(value, dtype)


def weights(net, *shape, fan_in=None):
    return net.normal(*shape) / np.float32(math.sqrt(fan_in or math.prod(shape[1:])))


def conv(net, x, fan_in, fan_out, taps=1, stride=1, bias=None, **attributes):
    kernel = weights(net, fan_out, fan_in // attributes.get("group", 1), taps, taps)
    return net.add("Conv", x, kernel, bias, **{"pads": [taps // 2] * 4, "strides": [stride] * 2} | attributes)


def batch_norm(net, x, channels):
    scale, shift, mean, root = (net.normal(channels) / 4 for _ in range(4))
    return net.add("BatchNormalization", x, 1 + scale, shift, mean, 1 + root**2)


def linear(net, x, fan_in, fan_out):
    return net.add("Add", net.add("MatMul", x, weights(net, fan_in, fan_out, fan_in=fan_in)), net.normal(fan_out) / 4)


def spelled_softmax(net, x, axis=-1):
    grown = net.add("Exp", net.add("Sub", x, net.add("ReduceMax", x, ints(axis))))
    return net.add("Div", grown, net.add("ReduceSum", grown, ints(axis)))


def spelled_layer_norm(net, x, width):
    centred = net.add("Sub", x, net.add("ReduceMean", x, ints(-1)))
    variance = net.add("ReduceMean", net.add("Pow", centred, number(2)), ints(-1))
    normal = net.add("Div", centred, net.add("Sqrt", net.add("Add", variance, number(1e-5))))
    return net.add("Add", net.add("Mul", normal, 1 + net.normal(width) / 4), net.normal(width) / 4)


def heads_of(net, x, heads, order=(0, 2, 1, 3)):
    return net.add("Transpose", net.add("Reshape", x, ints(0, 0, heads, -1)), perm=order)


def encoder_layer(net, x, width, heads):
    q, k, v = (
        heads_of(net, linear(net, x, width, width), heads, order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    shares = net.add("Softmax", net.add("Div", net.add("MatMul", q, k), number(math.sqrt(width // heads))))
    y = net.add("Reshape", net.add("Transpose", net.add("MatMul", shares, v), perm=[0, 2, 1, 3]), ints(0, 0, width))
    x = spelled_layer_norm(net, net.add("Add", linear(net, y, width, width), x), width)
    y = linear(net, net.add("Gelu", linear(net, x, width, 4 * width)), 4 * width, width)
    return spelled_layer_norm(net, net.add("Add", y, x), width)


def encoder(net, length=40, width=64, heads=2, layers=3):
    x = net.input(1, length, width)
    for _ in range(layers):
        x = encoder_layer(net, x, width, heads)


def resnet(net, side=64, width=4, depths=(3, 4, 6, 3)):
    """By default ResNet-50's 53 convolutions, with a sixteenth of its channels."""

    def unit(x, fan_in, fan_out, taps=1, stride=1):
        return batch_norm(net, conv(net, x, fan_in, fan_out, taps, stride), fan_out)

    x, channels = net.add("Relu", unit(net.input(1, 3, side, side), 3, width, 7, 2)), width
    x = net.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            thin, stride = width << stage, 2 if stage and not block else 1
            y = net.add("Relu", unit(net.add("Relu", unit(x, channels, thin)), thin, thin, 3, stride))
            y = net.add("Add", unit(y, thin, 4 * thin), x if block else unit(x, channels, 4 * thin, 1, stride))
            x, channels = net.add("Relu", y), 4 * thin
    features = net.add("Flatten", net.add("GlobalAveragePool", x))
    net.add("Gemm", features, weights(net, 10, channels), net.normal(10), transB=1)


def unet(net, side=64, width=8, levels=3):
    def pair(x, fan_in, fan_out):
        return net.add("Relu", conv(net, net.add("Relu", conv(net, x, fan_in, fan_out, 3)), fan_out, fan_out, 3))

    x, skips = pair(net.input(1, 3, side, side), 3, width), []
    for channels in (width << level for level in range(levels)):
        skips.append((x, channels))
        x = pair(net.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), channels, 2 * channels)
    for skip, channels in reversed(skips):
        x = net.add("ConvTranspose", x, weights(net, 2 * channels, channels, 2, 2), strides=[2, 2])
        x = pair(net.add("Concat", skip, x, axis=1), 2 * channels, channels)
    conv(net, x, width, 2)


def inception(net, side=32, width=32, blocks=3):
    x, thin = conv(net, net.input(1, 3, side, side), 3, width, 3), width // 4
    for _ in range(blocks):
        pooled = net.add("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)
        branches = [conv(net, x, width, thin), conv(net, pooled, width, thin)]
        branches += [conv(net, net.add("Relu", conv(net, x, width, 2 * thin)), 2 * thin, thin, taps) for taps in (3, 5)]
        x = net.add("Relu", net.add("Concat", *branches, axis=1))
    net.add("GlobalAveragePool", x)


def densenet(net, side=16, growth=8, layers=6):
    x = conv(net, net.input(1, 3, side, side), 3, growth, 3)
    for channels in range(growth, (layers + 1) * growth, growth):
        x = net.add("Concat", x, conv(net, net.add("Relu", batch_norm(net, x, channels)), channels, growth, 3), axis=1)
    net.add("GlobalAveragePool", x)
