"""Narrow models with seeded weights, and the interfaces and kinds of layer of insightface's and rembg's.

Those packages keep their own weights in GitHub's releases, which the tests do not download.
"""

import numpy as np
import onnx

from support.net import Net


class Layers(Net):
    def __init__(self, shape, seed):
        super().__init__(opset=11, seed=seed)
        self.channels = {(name := self.input(*shape)): shape[1]}
        self.image = name

    def like(self, x, operator, *operands, **attributes):
        self.channels[y := self.add(operator, x, *operands, **attributes)] = self.channels[x]
        return y

    def conv(self, x, width, size=3, stride=1, dilation=1, group=1, gain=1.4, bias=0.0):
        weights = self.normal(width, self.channels[x] // group, size, size)
        weights *= gain / np.sqrt(weights[0].size)
        window = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [size // 2 * dilation] * 4}
        y = self.add("Conv", x, weights, self.normal(width) / 10 + np.float32(bias), group=group, **window)
        self.channels[y] = width
        return y

    def norm(self, x):
        scale, shift, mean, variance = (self.normal(self.channels[x]) / 10 for _ in range(4))
        return self.like(x, "BatchNormalization", 1 + scale, shift, mean, 1 + variance)

    def block(self, x, width, **window):
        return self.like(self.norm(self.conv(x, width, **window)), "Relu")

    def prelu(self, x):
        return self.like(x, "PRelu", np.abs(self.normal(self.channels[x], 1, 1)) / 4)

    def resized_to(self, x, other, mode):
        """As PyTorch exports `interpolate(x, size=other.shape[2:])`."""
        lead = self.add("Slice", self.add("Shape", x), np.int64([0]), np.int64([2]))
        tail = self.add("Slice", self.add("Shape", other), np.int64([2]), np.int64([4]))
        how = {"coordinate_transformation_mode": "pytorch_half_pixel" if mode == "linear" else "asymmetric"}
        sizes, none = self.add("Concat", lead, tail, axis=0), np.float32([])
        return self.like(x, "Resize", none, none, sizes, mode=mode, nearest_mode="floor", **how)

    def joined(self, *parts):
        self.channels[y := self.add("Concat", *parts, axis=1)] = sum(map(self.channels.get, parts))
        return y

    def dense(self, x, inputs, width, gain=1.0):
        weights = self.normal(width, inputs) * np.float32(gain / np.sqrt(inputs))
        return self.add("Gemm", self.add("Flatten", x), weights, self.normal(width) / 10, transB=1)

    def save(self, path, outputs, input_shape=None):
        model = self.model(outputs)
        for info, shape in zip(model.graph.output, outputs.values(), strict=True):
            info.CopyFrom(onnx.helper.make_tensor_value_info(info.name, onnx.TensorProto.FLOAT, shape))
        if input_shape:
            model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info(self.image, 1, input_shape))
        onnx.save(model, path)


def scrfd(path):
    """A separable backbone, a pyramid, and scores, boxes and five points for two anchors at each of three strides."""
    net = Layers((1, 3, "h", "w"), seed=1)
    x, levels = net.block(net.image, 8, stride=2), []
    for width in (16, 24, 32, 48):
        levels.append(x := net.block(net.block(x, net.channels[x], stride=2, group=net.channels[x]), width, size=1))
    pyramid = [net.conv(level, 16, size=1) for level in levels[1:]]
    for at in (1, 0):
        pyramid[at] = net.like(pyramid[at], "Add", net.resized_to(pyramid[at + 1], pyramid[at], "nearest"))
    heads, outputs = [net.block(level, 16) for level in pyramid], {}
    for width, gain, bias in ((1, 1, 0), (4, 0.1, 2), (10, 0.5, 0)):
        for head in heads:
            rows = net.add("Transpose", net.conv(head, 2 * width, gain=gain, bias=bias), perm=[2, 3, 0, 1])
            rows = net.add("Reshape", rows, np.int64([-1, width]))
            outputs[net.add("Sigmoid", rows) if width == 1 else rows] = [None, width]
    net.save(path, outputs, [1, 3, "?", "?"])


def face_model(path, side, width):
    """ArcFace's residual blocks. insightface tells the task from the input's side and the output's width."""
    net = Layers((1, 3, side, side), seed=width)
    x = net.prelu(net.norm(net.conv(net.image, 8)))
    for channels in (8, 16, 24, 32):
        branch = net.conv(net.prelu(net.norm(net.conv(net.norm(x), channels))), channels, stride=2, gain=0.5)
        x = net.like(net.norm(branch), "Add", net.conv(x, channels, size=1, stride=2, gain=0.8))
    net.save(path, {net.dense(x, 32 * (side // 16) ** 2, width): [1, width]}, ["None", 3, side, side])


def insightface_pack(folder):
    folder.mkdir()
    scrfd(folder / "detector.onnx")
    for name, side, width in (("arcface", 112, 512), ("2d106", 192, 212), ("3d68", 192, 3309), ("genderage", 96, 3)):
        face_model(folder / f"{name}.onnx", side, width)
    return folder


def u2net(path):
    """U-shaped blocks within a U, with pools that round up, bilinear enlargement, and a side output for each level."""
    net = Layers((1, 3, 320, 320), seed=2)

    def halved(x):
        return net.like(x, "MaxPool", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)

    def u_shaped(x, depth, stage, bottom):
        """Also gives the result of each level on the way up."""
        x = stage(x)
        below = u_shaped(halved(x), depth - 1, stage, bottom) if depth else [bottom(x)]
        return [stage(net.joined(net.resized_to(below[0], x, "linear") if depth else below[0], x)), *below]

    def residual_u(x):
        x = net.block(x, 8)
        inner = u_shaped(x, 2, lambda x: net.block(x, 4), lambda x: net.block(x, 4, dilation=2))[0]
        return net.like(net.block(inner, 8, gain=0.7), "Add", x)

    levels = u_shaped(net.image, 2, residual_u, residual_u)
    sides = [net.resized_to(net.conv(level, 1, gain=0.3), net.image, "linear") for level in levels]
    maps = [net.conv(net.joined(*sides), 1, size=1), *sides]
    net.save(path, {net.add("Sigmoid", each): [1, 1, 320, 320] for each in maps})
    return path
