"""Integers at the edges of words, random arithmetic on them, and running expressions that no operator spells."""

import numpy as np

import vkplan
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import I8, I32, I64, INDEX, U8, U32, U64, from_numpy
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import apply, const
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import axes_for
from vkplan.compiler.ir.nodes import Map
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.values import Value
from vkplan.compiler.passes.options import Options
from vkplan.compiler.pipeline import compile_graph


def edges(dtype):
    """Around each power of two at which a digit, a word or a sign changes."""
    near = {sign * (1 << bit) + step for bit in (1, 7, 16, 31, 32, 48, 63) for step in (-1, 0, 1) for sign in (1, -1)}
    return np.array([number % (1 << 64) for number in sorted(near | {0})], np.uint64).astype(dtype.numpy)


def drawn(rng, dtype, count):
    """Of every length and either sign. Half are made of digits that make long division guess wrong."""
    digits = rng.integers(0, 1 << 16, (count, 4), np.uint16)
    digits[::2] = rng.choice([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFE, 0xFFFF], digits[::2].shape)
    bits = digits.view(np.int64 if dtype.kind == "int" else np.uint64)[:, 0]
    return (bits >> (rng.integers(0, 64, count) * rng.integers(0, 2, count)).astype(bits.dtype)).astype(dtype.numpy)


class Columns:
    """Arrays of one length. `elements` has an expression for an element of each."""

    def __init__(self, *arrays):
        self.arrays, self.axes = arrays, axes_for(arrays[0].shape)
        self.inputs = [Value(f"x{n}", array.shape, from_numpy(array.dtype)) for n, array in enumerate(arrays)]
        self.elements = [value[self.axes] for value in self.inputs]

    def evaluate(self, body):
        with np.errstate(all="ignore"):
            return Evaluator(dict(zip(self.inputs, self.arrays, strict=True))).tabulate_as(body, self.axes, body.dtype)

    def run(self, bodies, target):
        graph = Graph(self.inputs)
        graph.outputs = [Value(f"y{n}", self.arrays[0].shape, body.dtype) for n, body in enumerate(bodies)]
        for output, body in zip(graph.outputs, bodies, strict=True):
            graph.append(Map.filling(output, lambda _, body=body: body))
        with vkplan.load(compile_graph(graph, Options(target))) as session:
            return list(
                session.run({x.name: array for x, array in zip(self.inputs, self.arrays, strict=True)}).values()
            )


_UNARY = (Op.NEG, Op.ABS, Op.SIGN)
_SHIFTS = (Op.SHIFT_LEFT, Op.SHIFT_RIGHT)
_BINARY = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.FMOD, Op.FLOOR_MOD, Op.MIN, Op.MAX, Op.BIT_AND, Op.BIT_OR, Op.BIT_XOR)


class RandomArithmetic(Columns):
    """64-bit expressions over numbers of every width, so that some parts fit 32 bits and others just do not."""

    def __init__(self, seed, count=601):
        self.rng = rng = np.random.default_rng(seed)
        pools = [np.concatenate([edges(each), drawn(rng, each, 40)]) for each in (I8, I8, U8, I32, U32, I64)]
        super().__init__(*(rng.choice(pool, count) for pool in pools))

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def grow(self, dtype, depth):
        if depth == 0:
            position = (self.axes[0] - 300) * self.pick([1, 1 << 22, 1 << 24])
            return self.pick([*self.elements, position, const(self.pick(edges(dtype)), dtype)]).cast(dtype)
        a, b = self.grow(dtype, depth - 1), self.grow(dtype, self.rng.integers(depth))
        form = self.pick([*_UNARY, *_SHIFTS, *_BINARY, Op.LT, Op.LE, Op.EQ, Op.CAST, Op.CAST])
        if form is Op.CAST:
            return self.grow(self.pick([I64, U64]), depth - 1).cast(self.pick([I8, I32, U32, INDEX, U64])).cast(dtype)
        if form in (Op.LT, Op.LE, Op.EQ):
            return where(apply(form, a, b), self.grow(dtype, depth - 1), self.pick([b, 0]))
        if form in _SHIFTS:
            return apply(form, a, b & self.pick([7, 31, 32, 63]))
        return apply(form, a) if form in _UNARY else apply(form, a, b)

    def expression(self):
        return self.grow(self.pick([I64, I64, U64]), self.pick([1, 2, 3]))
