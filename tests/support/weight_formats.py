"""A layer's weights in each of the formats that models store them in, over a Net."""

import ml_dtypes
import numpy as np

from support.layers import weights


def plain(net, x, depth, columns):
    return net.add("MatMul", x, weights(net, depth, columns, fan_in=depth))


def transposed(net, x, depth, columns):
    return net.add("MatMul", x, net.add("Transpose", weights(net, columns, depth)))


def _scales(net, bits, depth, *shape):
    return ((0.5 + net.rng.random(shape)) / (2 ** (bits - 2) * depth**0.5)).astype(np.float32)


def n_bits(bits, block, zero_points=None):
    def layer(net, x, depth, columns):
        blocks = -(-depth // block)
        codes = net.rng.integers(0, 256, (columns, blocks, block * bits // 8), np.uint8)
        zeros = {
            None: None,
            "packed": net.rng.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8),
            "float": (2 ** (bits - 1) + net.normal(columns, blocks)),
        }[zero_points]
        sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
        scales = _scales(net, bits, depth, columns, blocks)
        return net.add("MatMulNBits", x, codes, scales, zeros, domain="com.microsoft", **sizes)

    return layer


def dequantised(dtype, block=0, has_zeros=True):
    """With a scale for each column, or for each block along the sum."""

    def layer(net, x, depth, columns):
        limits = ml_dtypes.iinfo(dtype)
        shape = (-(-depth // block), columns) if block else (columns,)
        codes, zeros = (
            net.rng.integers(int(limits.min), int(limits.max) + 1, each).astype(dtype)
            for each in ((depth, columns), shape)
        )
        operands = codes, _scales(net, limits.bits, depth, *shape), zeros if has_zeros else None
        return net.add("MatMul", x, net.add("DequantizeLinear", *operands, axis=int(not block), block_size=block))

    return layer


PACKED = {
    "4 bits": n_bits(4, 32),
    "4 bits with zero points": n_bits(4, 16, "packed"),
    "8 bits": n_bits(8, 64),
    "8 bits with zero points": n_bits(8, 32, "packed"),
    "int8": dequantised(np.int8, has_zeros=False),
    "uint8 with zero points": dequantised(np.uint8),
    "int4 blocks": dequantised(ml_dtypes.int4, 32),
    "uint4 blocks of 24": dequantised(ml_dtypes.uint4, 24),
}
FORMATS = PACKED | {
    "plain": plain,
    "transposed": transposed,
    "2 bits": n_bits(2, 32),
    "fractional zero points": n_bits(4, 32, "float"),
}
