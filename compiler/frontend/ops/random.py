"""Random operators. Each number is a function of the seed, the node, the run and its position, so no state is kept."""

import math
import zlib
from collections.abc import Callable, Sequence

import numpy as np

from vkplan.compiler.frontend.analysis.static_values import static_value
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.ops.casts import element_type
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, constant, prefix, reduction
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import BOOL, F32, F64, I32, U32, DType
from vkplan.compiler.ir.expr import RUN_NUMBER, TRUE, Dim, Expr, apply, const, equal
from vkplan.compiler.ir.indexing import Index, flatten
from vkplan.compiler.ir.opcodes import Op

_FLOAT, _INT32 = 1, 6  # in TensorProto


def philox(counter: Sequence[Expr], key: tuple[int, int]) -> tuple[Expr, ...]:
    """Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011): four random words from four counters."""
    a, b, c, d = counter
    first, second = 0xD2511F53, 0xCD9E8D57
    for step in range(10):
        low, high = (key[0] + step * 0x9E3779B9) % 2**32, (key[1] + step * 0xBB67AE85) % 2**32
        a, b, c, d = (
            apply(Op.MUL_HIGH, c, second) ^ b ^ low,
            c * second,
            apply(Op.MUL_HIGH, a, first) ^ d ^ high,
            a * first,
        )
    return a, b, c, d


def _iteration() -> Expr:
    """A number that differs between the iterations of all the loops around the node."""
    mixed: Expr = const(0, U32)
    for counter in builder().iterations:
        mixed = mixed * 0x9E3779B1 + counter[()].cast(U32)
    return mixed


class _Stream:
    """One node's numbers, for a tensor of this shape."""

    def __init__(self, shape: Sequence[Dim], seed: float | None, dtype: DType) -> None:
        self.shape, self.real = shape, F64 if dtype is F64 else F32
        chosen = builder().bindings.seed if seed is None else seed
        # A fresh name differs between the copies of a node in an unrolled loop.
        self.key = zlib.crc32(np.array(chosen, "<f8").tobytes()), zlib.crc32(builder().fresh_name().encode())
        self.iteration = _iteration()

    def _uniform_pair(self, index: Index) -> tuple[Expr, Expr]:
        position = flatten(index, self.shape).cast(U32)
        a, b, c, d = philox([position, RUN_NUMBER, self.iteration, const(0, U32)], self.key)
        return self._fraction(a, b), self._fraction(c, d)

    def _fraction(self, high: Expr, low: Expr) -> Expr:
        coarse = (high >> 8).cast(self.real) * 2.0**-24
        return coarse + (low >> 3).cast(F64) * 2.0**-53 if self.real is F64 else coarse

    def uniform(self, index: Index) -> Expr:
        """At least 0 and less than 1."""
        return self._uniform_pair(index)[0]

    def normal(self, index: Index) -> Expr:
        """By the Box-Muller transform."""
        u, v = self._uniform_pair(index)
        return apply(Op.SQRT, -2 * apply(Op.LOG, 1 - u)) * apply(Op.COS, 2 * math.pi * v)


def _drawn(shape: Sequence[Dim], seed: float | None, dtype: DType, element: Callable[[_Stream, Index], Expr]) -> Tensor:
    if not dtype.is_float:
        raise ValueError(f"dtype must be a float type, not {dtype}")
    stream = _Stream(shape, seed, dtype)
    return compute(shape, lambda i: element(stream, i).cast(dtype))


def _uniform(
    shape: Sequence[Dim], dtype: DType, *, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Tensor:
    return _drawn(shape, seed, dtype, lambda stream, i: low + (high - low) * stream.uniform(i))


def _normal(
    shape: Sequence[Dim], dtype: DType, *, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    return _drawn(shape, seed, dtype, lambda stream, i: mean + scale * stream.normal(i))


def _register(operator: str, draw: Callable[..., Tensor]) -> None:
    @lowers(operator)
    def by_shape(*, shape: Sequence[int], dtype: int = _FLOAT, **parameters: float) -> Tensor:
        return draw(shape, element_type(dtype), **parameters)

    @lowers(f"{operator}Like")
    def by_example(x: Tensor, *, dtype: int = 0, **parameters: float) -> Tensor:
        return draw(x.shape, element_type(dtype) if dtype else x.dtype, **parameters)


_register("RandomUniform", _uniform)
_register("RandomNormal", _normal)


@lowers("Bernoulli")
def bernoulli(chances: Tensor, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    stream, result = _Stream(chances.shape, seed, chances.dtype), element_type(dtype) if dtype else chances.dtype
    return compute(chances.shape, lambda i: (stream.uniform(i) < chances[i].cast(stream.real)).cast(result))


@lowers("Multinomial")
def multinomial(logits: Tensor, *, dtype: int = _INT32, sample_size: int = 1, seed: float | None = None) -> Tensor:
    if logits.rank != 2:
        raise ValueError(f"the input must have the shape [batch, classes], not {list(logits.shape)}")
    (batch, classes), scores = logits.shape, logits.cast(logits.dtype.register)
    stream = _Stream((batch, sample_size), seed, logits.dtype)
    weights = (scores - scores.reduce(Op.MAX, [1])).map(lambda score: apply(Op.EXP, score))
    running = prefix(Op.ADD, weights, 1)
    targets = compute(stream.shape, lambda i: stream.uniform(i) * running[i[0], classes - 1])

    def reached(i: Index, r: Index) -> Expr:
        started = equal(r[0], 0) | (running[i[0], r[0] - 1] <= targets[i])
        return where(started & (weights[i[0], r[0]] > 0), r[0].cast(I32), 0)

    return reduction(Op.MAX, stream.shape, [classes], reached).cast(element_type(dtype))


@lowers("Dropout")
def dropout_with_numeric_mask(x: Tensor, *, ratio: float = 0.5, is_test: int = 0) -> tuple[Tensor, Tensor]:
    return x, compute(x.shape, lambda i: const(1, x.dtype))


@lowers("Dropout", since=10)
def dropout_for_inference(x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    return x, compute(x.shape, lambda i: TRUE)


@lowers("Dropout", since=12)
def dropout(
    x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None, *, seed: int | None = None
) -> tuple[Tensor, Tensor]:
    if training is None or ((fixed := static_value(training)) is not None and not fixed.any()):
        return dropout_for_inference(x)
    stream, real = _Stream(x.shape, seed, F32), x.dtype.register
    chance = where(training.item().cast(BOOL), (constant(0.5, F32) if ratio is None else ratio).item().cast(real), 0)
    kept = compute(x.shape, lambda i: stream.uniform(i) >= chance.cast(F32))
    return compute(x.shape, lambda i: where(kept[i], x[i].cast(real) / (1 - chance), 0).cast(x.dtype)), kept
