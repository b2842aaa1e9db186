"""Layers of the sizes that real models have, which ask for the largest tiles. They are compiled and never run.

A layer that reads a model's input gathers dense fp32, and one that follows another reads packed vectors.
"""

import numpy as np

from support.layers import conv, encoder_layer, heads_of, ints, linear, number, weights
from support.quantised import QuantisedNet
from support.weight_formats import PACKED


def _input(net, *shape, dtype=np.float32):
    return net.given(np.broadcast_to(dtype(0), shape))


def _heavy_epilogue(net, y, *shape):
    """Four more operands, and long functions."""
    gate, residual, scale, exponent = (_input(net, *shape) for _ in range(4))
    y = net.add("Add", net.add("Mul", net.add("Gelu", y), net.add("Tanh", gate)), residual)
    net.add("Pow", net.add("Mul", net.add("Mish", y), scale), exponent)


def transformer(net):
    encoder_layer(net, _input(net, 8, 512, 768), 768, 12)


def short_transformer(net):
    encoder_layer(net, _input(net, 1, 77, 512), 512, 4)


def products_of_inputs(net):
    left = _input(net, 16, 1024, 512)
    net.add("MatMul", left, _input(net, 16, 512, 1024))
    net.add("MatMul", left, net.add("Transpose", _input(net, 16, 1000, 512), perm=[0, 2, 1]))


def product_with_epilogue(net):
    _heavy_epilogue(net, linear(net, _input(net, 4096, 1024), 1024, 1024), 4096, 1024)


def gated_product(net):
    y = net.add("Mul", linear(net, _input(net, 4096, 1024), 1024, 1024), _input(net, 4096, 1024))
    net.add("Add", y, _input(net, 4096, 1024))


def quantised_product(net):
    codes = net.rng.integers(-127, 128, (1024, 2048), np.int8)
    net.add("MatMul", _input(net, 2048, 1024), net.add("DequantizeLinear", codes, net.normal(2048), axis=1))


def one_row(net):
    linear(net, _input(net, 1, 2048), 2048, 1000)


def residual_block(net):
    x = net.add("Relu", conv(net, _input(net, 4, 3, 448, 448), 3, 64, 7, 2))
    y = net.add("Relu", conv(net, x, 64, 64, 3, bias=net.normal(64)))
    y = net.add("Relu", net.add("Add", conv(net, y, 64, 64, 3), x))
    y = net.add("Relu", conv(net, conv(net, y, 64, 128, 3, 2), 128, 256))
    net.add("GlobalAveragePool", conv(net, y, 256, 256, 3))


def deep_windows(net):
    conv(net, net.add("Relu", conv(net, _input(net, 1, 256, 14, 14), 256, 512, 3)), 512, 256, 3)


def wide_windows(net):
    y = net.add("Relu", conv(net, _input(net, 1, 64, 270, 480), 64, 64, 5))
    y = net.add("Relu", conv(net, y, 64, 32, 7))
    net.add("ConvTranspose", y, weights(net, 32, 32, 4, 4), strides=[2, 2], pads=[1] * 4)


def dilated_windows(net):
    y = net.add("Relu", conv(net, _input(net, 2, 128, 66, 66), 128, 128))
    y = net.add("Relu", conv(net, y, 128, 128, 3, dilations=[2, 2], pads=[2] * 4))
    y = conv(net, y, 128, 128, 3, dilations=[12, 12], pads=[12] * 4)
    conv(net, conv(net, y, 128, 128, 3, group=128, dilations=[2, 2], pads=[2] * 4), 128, 128, 5, 2)


def window_with_epilogue(net):
    _heavy_epilogue(net, conv(net, _input(net, 2, 128, 128, 128), 128, 128, 3), 2, 128, 128, 128)


def gated_window(net):
    y = conv(net, net.add("Relu", conv(net, _input(net, 2, 64, 128, 128), 64, 64)), 64, 64, 3, bias=net.normal(64))
    net.add("Add", net.add("Mul", y, _input(net, 2, 64, 128, 128)), _input(net, 2, 64, 128, 128))


def thin_windows(net):
    y = net.add("HardSwish", conv(net, conv(net, _input(net, 4, 32, 112, 112), 32, 96), 96, 96, 5, group=96))
    y = net.add("MaxPool", conv(net, y, 96, 96, 3, 2, group=96), kernel_shape=[3, 3], pads=[1] * 4)
    conv(net, conv(net, y, 96, 96, 3, group=24), 96, 3, 3)
    y = net.add("InstanceNormalization", y, net.normal(96), net.normal(96))
    net.add("Resize", y, None, np.float32([1, 1, 2, 2]), mode="cubic")


def _attention(net, heads, length, width, masked):
    q, k, v = (
        heads_of(net, _input(net, 2, length, heads * width), heads, order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = net.add("Div", net.add("MatMul", q, k), number(width**0.5))
    scores = net.add("Add", scores, _input(net, 2, 1, length, length)) if masked else scores
    net.add("MatMul", net.add("Softmax", scores), v)


def narrow_attention(net):
    _attention(net, heads=8, length=1024, width=40, masked=False)


def masked_attention(net):
    _attention(net, heads=12, length=577, width=64, masked=True)


def wide_attention(net):
    _attention(net, heads=8, length=1024, width=128, masked=True)


def decoding_attention(net):
    """One query for each of four heads that share their keys."""
    queries, keys, values = _input(net, 8, 4, 1, 128), _input(net, 8, 1, 4100, 128), _input(net, 8, 1, 4100, 128)
    scores = net.add("MatMul", queries, net.add("Transpose", keys, perm=[0, 1, 3, 2]))
    net.add("MatMul", net.add("Softmax", net.add("Add", scores, _input(net, 4100))), values)


def decoding_layers(net):
    """A token's norm and gated unit, over 4-bit blocks with zero points."""
    x, layer = net.add("LayerNormalization", _input(net, 1, 2048), net.normal(2048)), PACKED["4 bits with zero points"]
    hidden = net.add("Mul", net.add("Sigmoid", layer(net, x, 2048, 4096)), layer(net, x, 2048, 4096))
    layer(net, hidden, 4096, 2048)


def long_rows(net):
    net.add("LayerNormalization", _input(net, 2048, 4096), net.normal(4096), net.normal(4096))
    net.add("Softmax", _input(net, 64, 32000))
    net.add("LogSoftmax", _input(net, 4, 150, 128, 128), axis=1)
    net.add("ReduceSum", _input(net, 4096, 4096), ints(0))


def norms_with_epilogues(net):
    x = net.add("Add", _input(net, 4096, 1024), _input(net, 4096, 1024))
    _heavy_epilogue(net, net.add("LayerNormalization", x, net.normal(1024), net.normal(1024)), 4096, 1024)
    y = conv(net, net.add("Relu", conv(net, _input(net, 8, 96, 56, 56), 96, 96)), 96, 96, 7, group=96)
    y = net.add("LayerNormalization", net.add("Transpose", y, perm=[0, 2, 3, 1]), net.normal(96), net.normal(96))
    linear(net, y, 96, 96)


def group_norms(net):
    for channels, side in ((128, 256), (640, 32)):
        y = conv(net, _input(net, 1, 8, side, side), 8, channels)
        y = net.add("GroupNormalization", y, net.normal(channels), net.normal(channels), num_groups=32)
        conv(net, net.add("Mul", y, net.add("Sigmoid", y)), channels, 8)


def pointwise(net):
    shape = (8, 64, 128, 128)
    _heavy_epilogue(net, net.add("Sum", *(_input(net, *shape) for _ in range(8))), *shape)
    _heavy_epilogue(net, net.add("Transpose", _input(net, 8, 128, 128, 64), perm=[0, 3, 1, 2]), *shape)
    y = net.add("GridSample", conv(net, _input(net, *shape), 64, 64), _input(net, 8, 128, 128, 2), mode="cubic")
    conv(net, y, 64, 64)


def detections(net):
    net.add("NonMaxSuppression", _input(net, 1, 1000, 4), _input(net, 1, 1, 1000), ints(100), np.float32([0.5]))


def layers_in_bytes(net):
    """A first layer, a window, a depthwise layer and a product with a residual; and a dynamic transformer's product."""
    x = net.rounded(net.conv(net.rounded(_input(net, 8, 3, 112, 112)), 3, 128, 3, 2))
    y = net.rounded(net.conv(net.rounded(net.conv(x, 128, 128, 3)), 128, 128, 3, group=128))
    net.rounded(net.add("Add", net.rounded(net.conv(y, 128, 128)), x))
    net.dynamic_linear(net.add("Gelu", net.dynamic_linear(_input(net, 197, 768), 768, 1024)), 1024, 768)


def recurrent_layers(net):
    for batch in (1, 64):
        net.add("LSTM", _input(net, 2, batch, 64), net.normal(1, 1024, 64), net.normal(1, 1024, 256), hidden_size=256)


LAYERS = {
    layer.__name__: layer
    for layer in (
        transformer,
        short_transformer,
        products_of_inputs,
        product_with_epilogue,
        gated_product,
        quantised_product,
        one_row,
        residual_block,
        deep_windows,
        wide_windows,
        dilated_windows,
        window_with_epilogue,
        gated_window,
        thin_windows,
        narrow_attention,
        masked_attention,
        wide_attention,
        decoding_attention,
        decoding_layers,
        long_rows,
        norms_with_epilogues,
        group_norms,
        pointwise,
        detections,
        layers_in_bytes,
        recurrent_layers,
    )
}


def large_model(name):
    LAYERS[name](net := QuantisedNet())
    return net.model()
