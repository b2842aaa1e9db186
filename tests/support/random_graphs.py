"""Seeded random graphs.

Only continuous operators are drawn, and values are kept near 1, so that one tolerance serves every graph.
"""

import math
import random
from dataclasses import dataclass

import numpy as np

from support.sketch import Sketch
from vkplan.runtime.rounding import ceil_div

SIZES = [0] + [1, 2, 3, 3, 4, 5, 8, 16, 17] * 4
RANGED = {"n": (1, 6, 19), "m": (9, 2, 4)}  # each name's size in each run
RUNS = 3
MOST_ELEMENTS = 30_000


@dataclass
class Tensor:
    name: str
    shape: list  # each size is a tuple, of its value in each run

    @property
    def rank(self):
        return len(self.shape)

    @property
    def is_empty(self):
        """In some run."""
        return any(0 in size for size in self.shape)


def each(function, *sizes):
    return tuple(function(*values) for values in zip(*sizes, strict=True))


def fixed(size):
    return (size,) * RUNS


def is_fixed(size):
    return len(set(size)) == 1


def product(sizes):
    return each(lambda *values: math.prod(values), fixed(1), *sizes)


def replaced(shape, axis, *sizes):
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


ONE = fixed(1)


class RandomGraph:
    """Each step takes a tensor and returns the next, or None where it does not apply."""

    def __init__(self, seed):
        self.random, self.sketch, self.tensors = random.Random(seed), Sketch(seed=seed), []
        self.pick = self.random.choice
        shape = [self.pick(SIZES) for _ in range(self.pick([1, 2, 3, 3, 4, 4, 4]))]
        while math.prod(shape) > MOST_ELEMENTS // 8:
            shape[shape.index(max(shape))] = 3
        self.ranged = {name: RANGED[name] for name in self.pick(["", "", "", "n", "nm"])[: len(shape)]}
        for name, axis in zip(self.ranged, self.random.sample(range(len(shape)), len(self.ranged)), strict=True):
            shape[axis] = name
        self.tensors.append(Tensor(self.sketch.input(*shape), [RANGED.get(size) or fixed(size) for size in shape]))

    def steps(self):
        steps = [self.unary, self.binary, self.transpose, self.reshape, self.slice, self.concat, self.split, self.pad]
        steps += [self.tile, self.gather, self.reduce, self.softmax, self.normalise, self.pool, self.shuffle]
        return steps + [self.unary, self.binary, self.binary, self.matmul, self.convolve] * 2

    def grow(self):
        steps, wanted = self.steps(), self.random.randint(4, 11)
        while len(self.tensors) < wanted:
            x = self.tensors[-1] if self.random.random() < 0.75 else self.pick(self.tensors)
            y = self.pick(steps)(x) if x.rank else self.reshape(x)
            if y is not None and max(product(y.shape)) <= max(MOST_ELEMENTS, *product(x.shape)):
                self.tensors.append(y)
        used = {name for node in self.sketch.nodes for name in node.input}
        ends = [x.name for x in self.tensors[1:] if x.name not in used or self.random.random() < 0.2]
        self.sketch.results += ends or [self.tensors[-1].name]
        return self.sketch

    def add(self, operator, shape, *operands, **attributes):
        names = [operand.name if isinstance(operand, Tensor) else operand for operand in operands]
        return Tensor(self.sketch.add(operator, *names, **attributes), list(shape))

    def weights(self, *shape, depth=1):
        """A constant, or now and then an input."""
        values = (self.sketch.generator.standard_normal(shape) / math.sqrt(max(depth, 1))).astype(np.float32)
        return self.sketch.data(values) if self.random.random() < 0.25 else values

    def axis(self, x):
        return self.random.randrange(x.rank)

    def unary(self, x):
        operator = self.pick(["Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Erf", "LeakyRelu", "HardSwish", "Softplus"])
        return self.add(operator, x.shape, x)

    def binary(self, x):
        def fits(y):
            return y.rank <= x.rank and all(b in (a, ONE) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False))

        trailing = x.shape[self.random.randint(0, x.rank) :]
        other = self.pick([y for y in self.tensors if fits(y)])
        if self.random.random() < 0.4:
            other = self.weights(*(self.pick([size[0], size[0], 1]) if is_fixed(size) else 1 for size in trailing))
        operator = self.pick(["Add", "Sub", "Mul", "Max", "Min"])
        if operator == "Mul":
            x = self.add("Tanh", x.shape, x)
        return self.add(operator, x.shape, *self.random.sample([x, other], 2))

    def transpose(self, x):
        order = self.random.sample(range(x.rank), x.rank)
        return self.add("Transpose", [x.shape[axis] for axis in order], x, perm=order)

    def reshape(self, x):
        axis = self.random.randint(0, x.rank)
        if x.rank == 0 or (x.rank < 5 and self.random.random() < 0.2):
            return self.add("Unsqueeze", [*x.shape[:axis], ONE, *x.shape[axis:]], x, [axis])
        if x.is_empty or axis == x.rank:
            return self.add("Flatten", [product(x.shape[:axis]), product(x.shape[axis:])], x, axis=axis)
        rest = product(x.shape[axis:])
        factor = self.pick([factor for factor in (1, 2, 3, 4, 17) if all(size % factor == 0 for size in rest)])
        tail = [(fixed(factor), factor), (each(lambda size: size // factor, rest), -1)][:: self.pick([1, -1])]
        shape = x.shape[:axis] + [size for size, _ in tail]
        return self.add("Reshape", shape, x, [0] * axis + [entry for _, entry in tail])

    def slice(self, x):
        axis = self.axis(x)
        start, end, step = self.pick(
            [(1, 2**62, 1), (0, -1, 1), (0, 99, 2), (-1, -(2**62), -1), (-3, 99, 1), (1, 4, 1)]
        )
        size = each(lambda length: len(range(length)[start:end:step]), x.shape[axis])
        return self.add("Slice", replaced(x.shape, axis, size), x, [start], [end], [axis], [step])

    def concat(self, x):
        axis = self.axis(x)
        alike = [y for y in self.tensors if y.rank == x.rank and replaced(y.shape, axis) == replaced(x.shape, axis)]
        parts = [x, *self.random.choices(alike, k=self.random.randint(1, 2))]
        size = each(lambda *sizes: sum(sizes), *(part.shape[axis] for part in parts))
        return self.add("Concat", replaced(x.shape, axis, size), *parts, axis=axis)

    def split(self, x):
        axis = self.axis(x)
        if min(x.shape[axis]) < 2:
            return None
        first, second = self.sketch.add("Split", x.name, axis=axis, num_outputs=2, outputs=2)
        self.tensors.append(Tensor(first, replaced(x.shape, axis, each(lambda size: ceil_div(size, 2), x.shape[axis]))))
        return Tensor(second, replaced(x.shape, axis, each(lambda size: size // 2, x.shape[axis])))

    def pad(self, x):
        axis, before, after = self.axis(x), self.random.randint(0, 2), self.random.randint(0, 2)
        if x.is_empty:
            return None
        mode = self.pick(["constant", "edge"] + ["reflect", "wrap"] * (min(x.shape[axis]) > 2))
        shape = replaced(x.shape, axis, each(lambda size: before + size + after, x.shape[axis]))
        return self.add("Pad", shape, x, [before, after], np.float32(self.pick([0, -0.5])), [axis], mode=mode)

    def tile(self, x):
        axis = self.axis(x)
        shape = replaced(x.shape, axis, each(lambda size: 2 * size, x.shape[axis]))
        return self.add("Tile", shape, x, replaced([1] * x.rank, axis, 2))

    def gather(self, x):
        axis, shape = self.axis(x), self.pick([(), (1,), (3,), (5,), (2, 3)])
        if (size := min(x.shape[axis])) == 0 or x.rank > 4:
            return None
        indices = self.sketch.generator.integers(-size, size, shape)
        indices = self.sketch.data(indices) if self.random.random() < 0.5 else indices
        return self.add("Gather", replaced(x.shape, axis, *map(fixed, shape)), x, indices, axis=axis)

    def reduce(self, x):
        axes, keep = self.random.sample(range(x.rank), self.random.randint(1, min(x.rank, 2))), self.pick([0, 1, 1])
        small = max(product(x.shape[axis] for axis in axes)) < 9
        operators = ["ReduceSum"] * small + ["ReduceMean", "ReduceMax", "ReduceMin"] * (not x.is_empty)
        shape = [ONE if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes]
        return self.add(self.pick(operators), shape, x, axes, keepdims=keep) if operators else None

    def softmax(self, x):
        return self.add(self.pick(["Softmax", "Softmax", "LogSoftmax"]), x.shape, x, axis=self.pick([-1, self.axis(x)]))

    def normalise(self, x):
        if x.is_empty:
            return None
        if x.rank > 2 and is_fixed(x.shape[1]) and self.random.random() < 0.6:
            scale, bias, mean = (self.weights(x.shape[1][0]) for _ in range(3))
            if self.random.random() < 0.5:
                return self.add("InstanceNormalization", x.shape, x, scale, bias, epsilon=0.3)
            return self.add("BatchNormalization", x.shape, x, scale, bias, mean, np.full(x.shape[1][0], 2, np.float32))
        if not is_fixed(x.shape[-1]):
            return None
        scale, bias = (self.weights(x.shape[-1][0]) for _ in range(2))
        return self.add("LayerNormalization", x.shape, x, scale, bias, epsilon=0.3)

    def matmul(self, x):
        depth, columns = x.shape[-1], self.pick(SIZES[1:])
        if x.rank > 1 and self.random.random() < 0.4:
            left = self.add("Mul", x.shape, self.add("Tanh", x.shape, x), np.float32(1 / max(*depth, 1)))
            right = self.add("Transpose", [], x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
            return self.add("MatMul", [*x.shape[:-1], x.shape[-2]], left, right)
        if not is_fixed(depth) or (x.rank == 1 and x.is_empty):
            return None
        return self.add("MatMul", [*x.shape[:-1], fixed(columns)], x, self.weights(depth[0], columns, depth=depth[0]))

    def window(self, x):
        """The attributes of a window that fits any size, and the sizes that it gives."""
        kernel, stride, rank = self.pick([1, 3, 3]), self.pick([1, 1, 2]), x.rank - 2
        attributes = {"kernel_shape": [kernel] * rank, "strides": [stride] * rank, "pads": [kernel // 2] * 2 * rank}
        return attributes, [each(lambda length: ceil_div(length, stride), size) for size in x.shape[2:]]

    def convolve(self, x):
        if x.rank not in (3, 4) or x.is_empty or not is_fixed(x.shape[1]):
            return None
        (attributes, space), channels = self.window(x), x.shape[1][0]
        groups, kernel, stride = self.pick([1, 1, channels]), attributes["kernel_shape"], attributes["strides"][0]
        filters, depth = self.pick(SIZES[1:]) if groups == 1 else channels, channels // groups * math.prod(kernel)
        operator, weights = "Conv", (filters, channels // groups)
        if self.random.random() < 0.3:
            operator, weights = "ConvTranspose", (channels, filters // groups)
            space = [each(lambda length: (length - 1) * stride + 1, size) for size in x.shape[2:]]
        operands = [x, self.weights(*weights, *kernel, depth=depth), self.weights(filters)][: self.pick([2, 3])]
        return self.add(operator, [x.shape[0], fixed(filters), *space], *operands, group=groups, **attributes)

    def pool(self, x):
        if x.rank not in (3, 4) or x.is_empty:
            return None
        if self.random.random() < 0.25:
            return self.add("GlobalAveragePool", x.shape[:2] + [ONE] * (x.rank - 2), x)
        attributes, space = self.window(x)
        return self.add(self.pick(["MaxPool", "AveragePool"]), x.shape[:2] + space, x, **attributes)

    def shuffle(self, x):
        if x.rank != 4 or x.is_empty or any(size % 4 for size in x.shape[1]):
            return None
        space = [each(lambda length: 2 * length, size) for size in x.shape[2:]]
        shape = [x.shape[0], each(lambda size: size // 4, x.shape[1]), *space]
        return self.add("DepthToSpace", shape, x, blocksize=2, mode=self.pick(["DCR", "CRD"]))
