"""Models of any size, with seeded weights, for measuring how the compiler scales."""

import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SIDE = 8  # of the square feature maps


class Writer:
    """Adds nodes one call at a time. Given a file, it keeps the large weights there and not in memory."""

    def __init__(self, external: BinaryIO | None = None) -> None:
        self.rng, self.external = np.random.default_rng(0), external
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *operands: Any, **attributes: Any) -> str:
        return self.add_named([f"{operator}{len(self.nodes)}"], operator, *operands, **attributes)

    def add_named(self, outputs: list[str], operator: str, *operands: Any, **attributes: Any) -> str:
        inputs = [each if isinstance(each, str) else self.constant(np.asarray(each)) for each in operands]
        self.nodes.append(helper.make_node(operator, inputs, outputs, outputs[0], **attributes))
        return outputs[0]

    def constant(self, array: np.ndarray) -> str:
        name = f"c{len(self.constants)}"
        if self.external and array.nbytes > 1024:
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = TensorProto(name=name, dims=array.shape, data_type=kind, data_location="EXTERNAL")
            place = {"location": Path(self.external.name).name, "offset": self.external.tell(), "length": array.nbytes}
            tensor.external_data.extend(onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in place.items())
            self.external.write(array.data)
        else:
            tensor = numpy_helper.from_array(array, name)
        self.constants.append(tensor)
        return name

    def weights(self, *shape: int, fan_in: int = 16) -> np.ndarray:
        return (self.rng.random(shape, np.float32) - np.float32(0.5)) * np.float32(2 / math.sqrt(fan_in))

    def conv(self, x: str, fan_in: int, fan_out: int, taps: int = 1, groups: int = 1) -> str:
        shape = (fan_out, fan_in // groups, taps, taps)
        return self.add(
            "Conv", x, self.weights(*shape, fan_in=math.prod(shape[1:])), pads=[taps // 2] * 4, group=groups
        )

    def batch_norm(self, x: str, channels: int) -> str:
        scale, shift, mean, variance = (self.weights(channels) for _ in range(4))
        return self.add("BatchNormalization", x, 1 + scale, shift, mean, 1 + variance)

    def linear(self, x: str, fan_in: int, fan_out: int) -> str:
        return self.add(
            "Add", self.add("MatMul", x, self.weights(fan_in, fan_out, fan_in=fan_in)), self.weights(fan_out)
        )

    def layer_norm(self, x: str, width: int) -> str:
        """Spelled out, as exporters did before opset 17."""
        centred = self.add("Sub", x, self.add("ReduceMean", x, axes=[-1]))
        variance = self.add("ReduceMean", self.add("Pow", centred, np.float32(2)), axes=[-1])
        normal = self.add("Div", centred, self.add("Sqrt", self.add("Add", variance, np.float32(1e-5))))
        return self.add("Add", self.add("Mul", normal, 1 + self.weights(width)), self.weights(width))

    def model(self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[str]) -> onnx.ModelProto:
        declared = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "generated", inputs, declared, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


# Each block takes and gives a map of [1, channels, SIDE, SIDE].


def bottleneck(net: Writer, x: str, channels: int) -> str:
    y, thin = x, channels // 2
    for fan_in, fan_out, taps in [(channels, thin, 1), (thin, thin, 3), (thin, channels, 1)]:
        y = net.batch_norm(net.conv(y if y is x else net.add("Relu", y), fan_in, fan_out, taps), fan_out)
    return net.add("Relu", net.add("Add", x, y))


def squeeze_and_excite(net: Writer, x: str, channels: int) -> str:
    y = net.add("HardSwish", net.batch_norm(net.conv(x, channels, channels, 3, groups=channels), channels))
    gate = net.add("Relu", net.conv(net.add("GlobalAveragePool", y), channels, channels // 4))
    y = net.add("Mul", y, net.add("Sigmoid", net.conv(gate, channels // 4, channels)))
    return net.add("Add", x, net.conv(y, channels, channels))


def hourglass(net: Writer, x: str, channels: int) -> str:
    y = net.conv(net.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), channels, channels // 2)
    y = net.add("ConvTranspose", y, net.weights(channels // 2, channels // 2, 2, 2, fan_in=channels), strides=[2, 2])
    y = net.add("Concat", net.add("LeakyRelu", y), net.conv(x, channels, channels // 2), axis=1)
    return net.add("Add", x, y)


def transformer(net: Writer, x: str, channels: int) -> str:
    depth = min(channels // 2, 64)
    tokens = net.add("Transpose", net.add("Reshape", x, [1, channels, -1]), perm=[0, 2, 1])
    y = net.layer_norm(tokens, channels)
    q, k, v = (
        net.add("Transpose", net.add("Reshape", net.linear(y, channels, channels), [1, SIDE**2, -1, depth]), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    shares = net.add("Softmax", net.add("Mul", net.add("MatMul", q, k), np.float32(depth**-0.5)))
    y = net.add("Reshape", net.add("Transpose", net.add("MatMul", shares, v), perm=[0, 2, 1, 3]), net.add("Shape", y))
    tokens = net.add("Add", tokens, net.linear(y, channels, channels))
    y = net.linear(net.layer_norm(tokens, channels), channels, 4 * channels)
    y = net.add("Mul", y, net.add("Add", net.add("Erf", net.add("Div", y, np.float32(2**0.5))), np.float32(1)))
    tokens = net.add("Add", tokens, net.linear(net.add("Mul", y, np.float32(0.5)), 4 * channels, channels))
    return net.add("Reshape", net.add("Transpose", tokens, perm=[0, 2, 1]), [1, channels, SIDE, SIDE])


BLOCKS = (bottleneck, squeeze_and_excite, hourglass, transformer)


def feature_map(channels: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, channels, SIDE, SIDE])


def deep_model(nodes: int, channels: int = 32) -> onnx.ModelProto:
    """A residual stack of blocks, drawn at random."""
    net, x = Writer(), "x"
    while len(net.nodes) < nodes:
        for number in net.rng.permutation(len(BLOCKS)):
            x = BLOCKS[number](net, x, channels) if len(net.nodes) < nodes else x
    return net.model([feature_map(channels)], [x])


def wide_model(nodes: int, channels: int = 32) -> onnx.ModelProto:
    """An ensemble: members of one block each share a stem. Their maps are summed, and their scores concatenated."""
    net, maps, scores = Writer(), [], []
    stem, blocks = net.add("Relu", net.conv("x", 3, channels, 3)), itertools.cycle(BLOCKS)
    while len(net.nodes) < nodes:
        maps.append(next(blocks)(net, stem, channels))
        scores.append(net.linear(net.add("Flatten", net.add("GlobalAveragePool", maps[-1])), channels, 8))
    return net.model([feature_map(3)], [net.add("Sum", *maps), net.add("Concat", *scores, axis=0)])


GRAPHS: dict[str, Callable[[int], onnx.ModelProto]] = {"deep": deep_model, "wide": wide_model}


def heavy_model(path: Path, nbytes: int, vocabulary: int = 32_000) -> dict[str, np.ndarray]:
    """Write a model with at least this many bytes of external weights, and return inputs for it.

    An embedding table is followed by wide blocks of every kind, and by a classifier as large as the table.
    """
    channels = 64 * max(round(math.sqrt(nbytes) / 1500), 1)
    vocabulary = min(vocabulary, 16 * channels)
    with path.with_suffix(".data").open("wb") as file:
        net, blocks = Writer(file), itertools.cycle(BLOCKS)
        tokens = net.add("Gather", net.weights(vocabulary, channels, fan_in=1), "ids")
        x = net.add("Reshape", net.add("Transpose", tokens), [1, channels, SIDE, SIDE])
        classifier = net.constant(net.weights(vocabulary, channels, fan_in=channels))
        while file.tell() < nbytes:
            x = next(blocks)(net, x, channels)
        tokens = net.add("Transpose", net.add("Reshape", x, [channels, -1]))
        y = net.add("Gemm", net.layer_norm(tokens, channels), classifier, transB=1)
    onnx.save(net.model([helper.make_tensor_value_info("ids", TensorProto.INT64, [SIDE**2])], [y]), path)
    return {"ids": net.rng.integers(0, vocabulary, SIDE**2)}
