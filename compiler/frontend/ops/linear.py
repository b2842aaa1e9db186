"""Matrix products and determinants."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.ops.reduction import position_of, widened
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import (
    Tensor,
    broadcast_shape,
    compute,
    contraction,
    elementwise,
    reduction,
    require,
)
from vkplan.compiler.ir.conditionals import checked, clamp, where
from vkplan.compiler.ir.dtypes import F32, INDEX
from vkplan.compiler.ir.expr import Dim, Expr, equal, lift
from vkplan.compiler.ir.indexing import Index, capacity, inside
from vkplan.compiler.ir.opcodes import Op


@lowers("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's product: batches broadcast, and a vector has no axis in the result."""
    problem = f"cannot multiply matrices of shapes {list(a.shape)} and {list(b.shape)}"
    if 0 in (a.rank, b.rank):
        raise ValueError(problem)
    depths = a.shape[-1], b.shape[-min(b.rank, 2)]
    require(equal(*depths), problem)
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()

    def factors(i: Index, k: Index) -> tuple[Expr, Expr]:
        first_column = len(batch) + len(rows)
        return a.broadcast_at(i[:first_column] + k), b.broadcast_at(i[: len(batch)] + k + i[first_column:])

    return contraction(batch + rows + columns, broadcast_shape(depths[:1], depths[1:]), factors)


def _swapped(x: Tensor) -> Tensor:
    return x if x.rank < 2 else x.transpose([*range(x.rank - 2), x.rank - 1, x.rank - 2])


@lowers("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Tensor:
    product = matmul(_swapped(a) if transA else a, _swapped(b) if transB else b)
    dtype = a.dtype if a.dtype.is_float or (alpha % 1, beta % 1) == (0, 0) else F32
    if c is None or beta == 0:
        return product if alpha == 1 else product.map(lambda p: (p.cast(dtype) * alpha).cast(a.dtype))
    y = elementwise(lambda p, c: (p.cast(dtype) * alpha + c.cast(dtype) * beta).cast(a.dtype), product, c)
    y.require_shape(product.shape, "C, once broadcast,")
    return y


@lowers("GroupedMatMul")
def grouped_matmul(
    x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None = None, *, transB: int = 0
) -> Tensor:
    if (x.rank, weights.rank, groups.rank) != (2, 3, 2):
        raise ValueError("the input and group_indices must be matrices, and the weights a stack of matrices")
    weights = _swapped(weights) if transB else weights
    count, depth, width = weights.shape
    x.require_shape((groups.shape[0], depth), "the input")
    message = ": ".join([*builder().origin[:1], "a group index is out of range"])

    def group(i: Index) -> Expr:
        chosen = groups[i[:2]].cast(INDEX)
        return checked(inside([chosen], [count]), clamp(chosen, 0, count - 1), message)

    y = contraction((*groups.shape, width), [depth], lambda i, k: (x[i[0], *k], weights[group(i), *k, i[2]]))
    if bias is None:
        return y
    bias.require_shape((count, width), "the bias")
    return compute(y.shape, lambda i: y[i] + bias[group(i), i[2]])


@dataclass(frozen=True)
class _Term:
    """An operand of Einsum, with a label for each axis."""

    tensor: Tensor
    labels: Sequence[str]

    def at(self, labels: Sequence[str], index: Index) -> Expr:
        return self.tensor.broadcast_at([index[labels.index(label)] for label in self.labels])


def _labels(term: str, rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from its end, as broadcasting pairs them."""
    head, ellipsis, tail = term.partition("...")
    hidden = rank - len(head) - len(tail)
    if hidden < 0 or (hidden and not ellipsis):
        raise ValueError(f"the term '{term}' does not suit a tensor of rank {rank}")
    return [*head, *(str(number) for number in reversed(range(hidden))), *tail]


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand, and of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks) or not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", t) for t in [*terms, right]):
        raise ValueError(f"'{equation}' is not an equation for {len(ranks)} operands")
    inputs = [_labels(term, rank) for term, rank in zip(terms, ranks, strict=True)]
    used = [label for labels in inputs for label in labels]
    if not arrow:
        right = "..." + "".join(sorted(label for label in used if label.isalpha() and used.count(label) == 1))
    hidden = len({label for label in used if label.isdigit()}) if "..." in right else 0
    output = _labels(right, len(right.replace("...", "")) + hidden)
    if len(set(output)) != len(output) or not set(output) <= set(used):
        raise ValueError(f"the result of '{equation}' repeats a label, or has one that no operand has")
    return inputs, output


def _combine(terms: Sequence[_Term], kept: Sequence[str], sizes: dict[str, Dim]) -> _Term:
    """The product of one or two terms, summed over the labels that are not kept."""
    summed = list(dict.fromkeys(label for term in terms for label in term.labels if label not in kept))
    labels, shape, depth = [*kept, *summed], [sizes[label] for label in kept], [sizes[label] for label in summed]
    first, last = terms[0], terms[-1]
    if len(terms) == 2:
        return _Term(contraction(shape, depth, lambda i, k: (first.at(labels, i + k), last.at(labels, i + k))), kept)
    if summed:
        return _Term(reduction(Op.ADD, shape, depth, lambda i, r: first.at(labels, i + r)), kept)
    return _Term(compute(shape, lambda i: first.at(labels, i)), kept)


@lowers("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    inputs, output = _parse(equation, [operand.rank for operand in operands])
    terms = [_Term(operand, labels) for operand, labels in zip(operands, inputs, strict=True)]
    sizes: dict[str, Dim] = {}
    for term in terms:
        for label, size in zip(term.labels, term.tensor.shape, strict=True):
            (sizes[label],) = broadcast_shape([sizes.get(label, 1)], [size])

    def needed(*chosen: int) -> list[str]:
        """The labels of these terms that the result or another term has too."""
        elsewhere = {*output, *(label for n, term in enumerate(terms) if n not in chosen for label in term.labels)}
        return list(dict.fromkeys(label for n in chosen for label in terms[n].labels if label in elsewhere))

    terms = [_combine([term], needed(n), sizes) for n, term in enumerate(terms)]
    while len(terms) > 2:
        pairs = combinations(range(len(terms)), 2)
        pair = min(pairs, key=lambda pair: capacity(*(sizes[label] for label in needed(*pair))))
        product = _combine([terms[n] for n in pair], needed(*pair), sizes)
        terms = [product, *(term for n, term in enumerate(terms) if n not in pair)]
    return _combine(terms, output, sizes).tensor


def _eliminate(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """One step of Gaussian elimination with partial pivoting: its factor of the determinant, and the minor left."""
    batch, size = matrix.shape[:-2], matrix.shape[-1]
    pivots = position_of(Op.MAX, compute((*batch, size), lambda i: abs(matrix[*i, 0])), len(batch))

    def pivot_row(b: Index) -> Expr:
        return clamp(pivots[*b, 0].cast(INDEX), 0, size - 1)

    def factor(b: Index) -> Expr:
        pivot = matrix[*b, pivot_row(b), 0]
        return where(equal(pivot_row(b), 0), pivot, -pivot)

    def minor(i: Index) -> Expr:
        b, top, column = i[:-2], pivot_row(i[:-2]), i[-1] + 1
        row = where(equal(i[-2] + 1, top), 0, i[-2] + 1)
        multiple = where(equal(matrix[*b, top, 0], 0), 0, matrix[*b, row, 0] / matrix[*b, top, 0])
        return matrix[*b, row, column] - multiple * matrix[*b, top, column]

    return compute(batch, factor), compute((*batch, size - 1, size - 1), minor)


@lowers("Det")
def det(x: Tensor) -> Tensor:
    require(x.rank >= 2 and equal(*x.shape[-2:]), f"a tensor of shape {list(x.shape)} does not hold square matrices")
    matrix = widened(x)
    product = compute(x.shape[:-2], lambda i: lift(1, matrix.dtype))
    for _ in range(x.shape[-1]):
        factor, matrix = _eliminate(matrix)
        product *= factor
    return product.cast(x.dtype)
