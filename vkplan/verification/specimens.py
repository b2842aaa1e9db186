"""Small models with seeded data, each of which leads the compiler to one kind of kernel.

Every input and output has a batch as its first axis, and items of the batch do not affect each other. So the right
answers for a few items give those for a batch of any size.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np
import onnx
from numpy.random import Generator
from onnx import helper, numpy_helper, parser

from vkplan.runtime.memory import Array

BATCH = "batch"
ITEMS = 5
_WIDTH = 1000  # no tile divides it, so every edge is guarded
_SIDE = 520  # of a matrix: likewise, and a software driver multiplies by it in under a second


@dataclass(frozen=True)
class Specimen:
    nodes: Sequence[str]  # in ONNX's textual syntax; a result that none reads is an output
    inputs: Mapping[str, Array]  # ITEMS items of each
    weights: Mapping[str, Array] = field(default_factory=dict)
    batch: int = 37  # enough to fill a tile and start another, and little for a slow device

    def model(self) -> onnx.ModelProto:
        nodes = list(map(parser.parse_node, self.nodes))
        read = {name for node in nodes for name in node.input}
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(items.dtype), [BATCH, *items.shape[1:]])
            for name, items in self.inputs.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for n in nodes for name in n.output if name not in read]
        weights = [numpy_helper.from_array(array, name) for name, array in self.weights.items()]
        graph = helper.make_graph(nodes, "specimen", inputs, outputs, weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)])


def _items(random: Generator, *shape: int) -> Array:
    return random.standard_normal((ITEMS, *shape), np.float32)


def _weights(random: Generator, *shape: int, terms: int) -> Array:
    """Scaled so that a sum of so many terms is as large as its inputs."""
    return random.standard_normal(shape, np.float32) / np.float32(math.sqrt(terms))


def arithmetic(random: Generator) -> Specimen:
    weights = {"scale": _weights(random, _WIDTH, terms=1), "bias": _weights(random, _WIDTH, terms=1)}
    return Specimen(["t = Mul(x, scale)", "y = Add(t, bias)"], {"x": _items(random, _WIDTH)}, weights)


def transposition(random: Generator) -> Specimen:
    return Specimen(["y = Transpose<perm = [0, 2, 1]>(x)"], {"x": _items(random, 120, 88)})


def softmax(random: Generator) -> Specimen:
    return Specimen(["y = Softmax(x)"], {"x": _items(random, _WIDTH)})


def running_sum(random: Generator) -> Specimen:
    return Specimen(["y = CumSum(x, axis)"], {"x": _items(random, _WIDTH)}, {"axis": np.array(1)})


def colliding_updates(random: Generator) -> Specimen:
    places = random.integers(0, _WIDTH, (ITEMS, _WIDTH), np.int32)
    inputs = {"x": _items(random, _WIDTH), "places": places, "updates": _items(random, _WIDTH)}
    return Specimen(['y = ScatterElements<axis = 1, reduction = "add">(x, places, updates)'], inputs)


def overlapping_boxes(random: Generator) -> Specimen:
    """The boxes that are kept have their scores' signs changed back, which gives the result a batch axis."""
    inputs = {"boxes": _items(random, _WIDTH, 4), "scores": _items(random, 1, _WIDTH)}
    nodes = ["kept = NonMaxSuppression(boxes, scores, most, overlap)", "own = GatherND(scores, kept)"]
    nodes += ["negated = Neg(scores)", "y = ScatterND(negated, kept, own)"]
    return Specimen(nodes, inputs, {"most": np.array([_WIDTH]), "overlap": np.array([0.5], np.float32)}, batch=2)


def products(random: Generator) -> Specimen:
    """Two, so that a tensor is stored as the compiler likes, and not only as an input or an output is."""
    weights = {name: _weights(random, _SIDE, _SIDE, terms=_SIDE) for name in ("u", "v")}
    return Specimen(["t = MatMul(x, u)", "y = MatMul(t, v)"], {"x": _items(random, _SIDE)}, weights)


def quantised_layer(random: Generator, depth: int = 1184, block: int = 32) -> Specimen:
    """A norm, and 4-bit weights in blocks with zero points."""
    codes = random.integers(0, 16, (depth, _SIDE)).astype(ml_dtypes.uint4)
    zeros = random.integers(6, 10, (depth // block, _SIDE)).astype(ml_dtypes.uint4)
    weights = {"codes": codes, "zeros": zeros, "scales": _weights(random, *zeros.shape, terms=16 * depth)}
    nodes = [f"w = DequantizeLinear<axis = 0, block_size = {block}>(codes, scales, zeros)"]
    nodes += ["t = LayerNormalization(x, gain)", "y = MatMul(t, w)"]
    return Specimen(nodes, {"x": _items(random, depth)}, weights | {"gain": _weights(random, depth, terms=1)})


def one_quantised_row(random: Generator) -> Specimen:
    return replace(quantised_layer(random), batch=1)


def integer_product(random: Generator) -> Specimen:
    x, w = (random.integers(-128, 128, (rows, _SIDE), np.int8) for rows in (ITEMS, _SIDE))
    return Specimen(["y = MatMulInteger(x, w)"], {"x": x}, {"w": w})


def quantised_windows(random: Generator, channels: int = 64) -> Specimen:
    """With a zero point for the padding, and bytes between the two."""
    weights: dict[str, Array] = {name: random.integers(-128, 128, (channels, channels, 3, 3), np.int8) for name in "uv"}
    weights |= {"one": np.array(1, np.float32), "step": np.array(2**-11, np.float32)}
    weights |= {"zero": np.array(-21, np.int8), "none": np.array(0, np.int8)}
    nodes = ["t = QLinearConv<pads = [1, 1, 1, 1]>(x, one, zero, u, step, none, one, zero)"]
    nodes += ["y = ConvInteger<pads = [1, 1, 1, 1]>(t, v, zero)"]
    return Specimen(nodes, {"x": random.integers(-128, 128, (ITEMS, channels, 15, 31), np.int8)}, weights, batch=2)


def long_sums(random: Generator) -> Specimen:
    terms = 4 * _WIDTH
    return Specimen(["y = MatMul(x, w)"], {"x": _items(random, terms)}, {"w": _weights(random, terms, 40, terms=terms)})


def windows(random: Generator, channels: int = 64) -> Specimen:
    weights = {name: _weights(random, channels, channels, 3, 3, terms=9 * channels) for name in ("u", "v")}
    nodes = ["t = Conv<pads = [1, 1, 1, 1]>(x, u)", "y = Conv<pads = [1, 1, 1, 1]>(t, v)"]
    return Specimen(nodes, {"x": _items(random, channels, 15, 31)}, weights, batch=2)


def depthwise_windows(random: Generator) -> Specimen:
    return grouped_windows(random, width=1)


def grouped_windows(random: Generator, channels: int = 32, width: int = 4) -> Specimen:
    weights = {name: _weights(random, channels, width, 3, 3, terms=9 * width) for name in ("u", "v")}
    convolve = f"Conv<pads = [1, 1, 1, 1], group = {channels // width}>"
    nodes = [f"t = {convolve}(x, u)", f"y = {convolve}(t, v)"]
    return Specimen(nodes, {"x": _items(random, channels, 15, 31)}, weights, batch=2)


def attention(random: Generator, tokens: int = 250, depth: int = 64) -> Specimen:
    inputs = {
        "queries": _items(random, tokens, depth) / np.float32(math.sqrt(depth)),
        "keys": _items(random, depth, tokens),
        "values": _items(random, tokens, depth),
    }
    nodes = ["scores = MatMul(queries, keys)", "shares = Softmax(scores)", "y = MatMul(shares, values)"]
    return Specimen(nodes, inputs, batch=2)


def decoding(random: Generator, queries: int = 3, keys: int = 1500, depth: int = 64) -> Specimen:
    """A few queries over enough keys for several workgroups."""
    inputs = {
        "queries": _items(random, queries, depth) / np.float32(math.sqrt(depth)),
        "keys": _items(random, keys, depth),
        "values": _items(random, keys, depth),
    }
    scoring = ["across = Transpose<perm = [0, 2, 1]>(keys)", "scores = MatMul(queries, across)"]
    return Specimen([*scoring, "shares = Softmax(scores)", "y = MatMul(shares, values)"], inputs, batch=2)


def wide_integers(random: Generator) -> Specimen:
    """Carries, borrows and quotients that cross from one 32-bit word to the other."""
    inputs = {
        "a": random.integers(-(1 << 40), 1 << 40, (ITEMS, _WIDTH), np.int64),
        "b": random.integers(1, 1 << 22, (ITEMS, _WIDTH), np.int64),
    }
    return Specimen(["t = Mul(a, b)", "difference = Sub(t, a)", "quotient = Div(a, b)", "less = Less(a, t)"], inputs)


def ties_between_halves(random: Generator) -> Specimen:
    """Numbers midway between two halves, and their neighbours, from the least subnormal to past the largest."""
    bits = random.integers(0, 0x7BFF, (ITEMS, _WIDTH), np.uint16)
    ties = (bits.view(np.float16).astype(np.float32) + (bits + 1).view(np.float16)) / 2
    ties[:, :2] = 2.0**-25, 65520  # between zero and a subnormal, and between the largest and infinity
    near = np.stack([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)], axis=1)
    return Specimen([f"y = Cast<to = {onnx.TensorProto.FLOAT16}>(x)"], {"x": np.concatenate([near, -near], axis=1)})


def special_values(random: Generator) -> Specimen:
    values = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1], np.float32)
    a, b = (np.stack([random.permutation(grid.ravel()) for _ in range(ITEMS)]) for grid in np.meshgrid(values, values))
    unary = [f"{name.lower()} = {name}(a)" for name in ("Exp", "Log", "Sqrt", "Tanh", "Sigmoid", "Neg", "IsNaN")]
    binary = [f"{name.lower()} = {name}(a, b)" for name in ("Add", "Mul", "Div", "Less")]
    cancelling = ["itself_less_itself = Sub(a, a)", "times_zero = Mul(a, zero)"]
    return Specimen([*unary, *binary, *cancelling], {"a": a, "b": b}, {"zero": np.zeros((), np.float32)})
