"""The discrete Fourier transform along axis -2 of [..., samples, parts], where the parts are real and imaginary."""

from __future__ import annotations

import math

from vkplan.compiler.frontend.tensor import Tensor, compute, contraction
from vkplan.compiler.ir.conditionals import minimum, where
from vkplan.compiler.ir.dtypes import DType
from vkplan.compiler.ir.expr import Dim, Expr, apply, dim, lift
from vkplan.compiler.ir.indexing import Index, capacity, ceil_div
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.scalar import INDEX_LIMIT

LONGEST_DIRECT = 512  # up to here one matrix product beats several dispatches
LONGEST = 1 << 26  # so that an angle's numerator fits an index


def _product_modulo(a: Expr, b: Expr, modulus: Dim) -> Expr:
    """It takes `b` a digit at a time, so that nothing exceeds 32 bits."""
    radix = INDEX_LIMIT // max(capacity(modulus), a.high, 1)
    if a.high * b.high < INDEX_LIMIT:
        return a * b % modulus
    return (_product_modulo(a, b // radix, modulus) * radix + a * (b % radix)) % modulus


def on_circle(numerator: Expr, denominator: Dim, part: Dim, dtype: DType) -> Expr:
    """The cosine (part 0) or sine (part 1) of a fraction of a turn, from 0 to 1.

    Whole quarter turns are removed in integers: they stay exact, and the angle that is left is small.
    """
    quarters = (numerator * 8 + denominator) // (denominator * 2)
    angle = (numerator * 4 - quarters * denominator).cast(dtype) / lift(denominator).cast(dtype) * (math.pi / 2)
    quadrant = (quarters + 3 * part) % 4
    size = where(quadrant % 2 < 1, apply(Op.COS, angle), -apply(Op.SIN, angle))
    return where(quadrant < 2, size, -size)


def _roots(rows: Dim, columns: Dim, length: Dim, sign: int, dtype: DType) -> Tensor:
    """exp(sign * 2 pi i * row * column / length)."""

    def root(i: Index) -> Expr:
        value = on_circle(_product_modulo(i[0], i[1], length), length, i[2], dtype)
        return where(i[2] < 1, value, value * sign)

    return compute([rows, columns, 2], root)


def _times(x: Tensor, at: Index, y: Tensor, by: Index, part: Expr) -> Expr:
    """One part of the complex product of `x[at]`, which may be real, and `y[by]`."""
    first = x[(*at, 0)] * y[(*by, part)]
    if x.shape[-1] == 1:
        return first
    second = x[(*at, 1)] * y[(*by, 1 - part)]
    return first + where(part < 1, -second, second)


def fourier(x: Tensor, length: Dim, bins: Dim, sign: int) -> Tensor:
    """The first `bins` sums of x[n] * exp(sign * 2 pi i * n * bin / length), with x cut or zero-padded to fit."""
    if capacity(length) > LONGEST:
        raise NotImplementedError(f"a transform of {capacity(length)} points is longer than the limit of {LONGEST}")
    length = dim(length)
    if capacity(length) <= LONGEST_DIRECT:
        return _direct(x, length, bins, sign)
    if isinstance(length, int):
        factor = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
        if factor > 1:
            return _cooley_tukey(x, factor, length // factor, bins, sign)
    return _bluestein(x, length, bins, sign)


def _direct(x: Tensor, length: Dim, bins: Dim, sign: int) -> Tensor:
    *batch, given, parts = x.shape
    samples = dim(minimum(given, length))
    roots = _roots(bins, samples, length, sign, x.dtype)

    def entry(i: Index) -> Expr:
        frequency, out, sample, into = i
        value = roots[frequency, sample, (out + into) % 2]
        return where(out < into, -value, value)

    matrix = compute([bins, 2, samples, parts], entry)
    return contraction([*batch, bins, 2], [samples, parts], lambda i, k: (x[i[:-2] + k], matrix[i[-2:] + k]))


def _cooley_tukey(x: Tensor, rows: int, columns: int, bins: Dim, sign: int) -> Tensor:
    """With the samples as a matrix: transform its columns, turn each element, and transform its rows."""
    *batch, given, parts = x.shape

    def sample(i: Index) -> Expr:
        at = i[-2] * columns + i[-3]
        return where(at < given, x[(*i[:-3], at, i[-1])], 0)

    down = fourier(compute([*batch, columns, rows, parts], sample), rows, rows, sign)
    roots = _roots(rows, columns, rows * columns, sign, x.dtype)
    turned = compute(
        [*batch, rows, columns, 2], lambda i: _times(down, (*i[:-3], i[-2], i[-3]), roots, i[-3:-1], i[-1])
    )
    across = fourier(turned, columns, ceil_div(bins, rows), sign)
    return compute([*batch, bins, 2], lambda i: across[(*i[:-2], i[-2] % rows, i[-2] // rows, i[-1])])


def _bluestein(x: Tensor, length: Dim, bins: Dim, sign: int) -> Tensor:
    """A prime or varying length, as a convolution with a chirp that is done at a fixed power of two."""
    *batch, given, _ = x.shape
    size = 1 << (2 * capacity(length) - 2).bit_length()

    def chirp_at(n: Expr, part: Expr, sign: int) -> Expr:
        value = on_circle(_product_modulo(n, n, 2 * length), 2 * length, part, x.dtype)
        return where(part < 1, value, value * sign)

    def tap(i: Index) -> Expr:
        lag = minimum(i[0], size - i[0])
        return where(lag < length, chirp_at(lag, i[1], -sign) / size, 0)

    chirp = compute([length, 2], lambda i: chirp_at(i[0], i[1], sign))

    def modulated(source: Tensor, count: Dim) -> Tensor:
        return compute([*batch, count, 2], lambda i: _times(source, i[:-1], chirp, i[-2:-1], i[-1]))

    response = fourier(compute([size, 2], tap), size, size, -1)
    spectrum = fourier(modulated(x, dim(minimum(given, length))), size, size, -1)
    filtered = compute(spectrum.shape, lambda i: _times(spectrum, i[:-1], response, i[-2:-1], i[-1]))
    return modulated(fourier(filtered, size, bins, 1), bins)
