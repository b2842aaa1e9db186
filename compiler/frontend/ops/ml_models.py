"""The linear and support-vector models of ai.onnx.ml. Where the standard is silent, they do as onnxruntime does."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from vkplan.compiler.frontend.ops.linear import matmul
from vkplan.compiler.frontend.ops.ml_features import as_rows, refuse_strings
from vkplan.compiler.frontend.ops.movement import concat
from vkplan.compiler.frontend.ops.reduction import position_of, softmax
from vkplan.compiler.frontend.registry import ML, lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, constant, elementwise, reduction, require
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import F32, I64, INDEX
from vkplan.compiler.ir.expr import Expr, apply, const, equal
from vkplan.compiler.ir.indexing import Index
from vkplan.compiler.ir.opcodes import Op

_WINITZKI = 0.147  # the constant in his approximation of the inverse error function, which onnxruntime uses
_NEGLIGIBLE = 1e-7  # a score that SOFTMAX_ZERO takes for zero


def _probit(p: Expr) -> Expr:
    centred = 2 * p - 1
    log = where(abs(centred) < 0.5, apply(Op.LOG1P, -centred * centred), apply(Op.LOG, (1 - centred) * (1 + centred)))
    # The square of the inverse error function is the positive root of y² + 2by + c.
    b, c = 2 / (math.pi * _WINITZKI) + log / 2, log / _WINITZKI
    radical = apply(Op.SQRT, b * b - c)
    size = apply(Op.SQRT, 2 * where(b > 0, -c / (radical + b), radical - b))  # whichever form does not cancel
    return where(centred < 0, -size, size)


def _softmax_of_nonzero(scores: Tensor) -> Tensor:
    def weight(score: Expr, peak: Expr) -> Expr:
        return where(abs(score) <= _NEGLIGIBLE, 0, apply(Op.EXP, score - peak))

    weights = elementwise(weight, scores, scores.reduce(Op.MAX, [1]))
    return weights / weights.reduce(Op.ADD, [1])


_TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda scores: scores,
    "LOGISTIC": lambda scores: scores.map(partial(apply, Op.SIGMOID)),
    "PROBIT": lambda scores: scores.map(_probit),
    "SOFTMAX": softmax,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
}


def _transformed(scores: Tensor, name: str) -> Tensor:
    """Only PROBIT applies to a lone score."""
    if name not in _TRANSFORMS:
        raise ValueError(f"post_transform must be one of {', '.join(_TRANSFORMS)}, not '{name}'")
    return scores if scores.shape[1] == 1 and name != "PROBIT" else _TRANSFORMS[name](scores)


def _examples(x: Tensor) -> Tensor:
    require(x.rank in (1, 2), f"the input must have rank 1 or 2, not shape {list(x.shape)}")
    return as_rows(x)


def _columns(name: str, numbers: Sequence[float], count: int, rows: Tensor) -> Tensor:
    """`count` vectors, each as long as a row and listed one after another, as the columns of a matrix."""
    fits = count > 0 and equal(rows.shape[1] * count, len(numbers))
    require(fits, f"{name} has {len(numbers)} values, not {count} for each of {rows.shape[1]} features")
    return constant(np.reshape(numbers, (count, -1)).T.copy(), F32)


def _linear(rows: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], count: int) -> Tensor:
    if len(intercepts) not in (0, count):
        raise ValueError(f"it has {len(intercepts)} intercepts for {count} results")
    scores = matmul(rows, _columns("coefficients", coefficients, count, rows))
    return scores + constant(intercepts, F32) if intercepts else scores


@lowers("LinearRegressor", domain=ML)
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    return _transformed(_linear(_examples(x), coefficients, intercepts, targets), post_transform)


def _winners(scores: Tensor) -> Tensor:
    """The place of each row's first best score. A NaN neither beats nor is beaten, so it wins only from the start."""

    def comparable(i: Index) -> Expr:
        return where(apply(Op.IS_NAN, scores[i]), where(i[1] > 0, const(-math.inf, F32), math.inf), scores[i])

    return position_of(Op.MAX, compute(scores.shape, comparable), 1)


@lowers("LinearClassifier", domain=ML)
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Tensor, Tensor]:
    refuse_strings(classlabels_strings=classlabels_strings)
    rows = _examples(x)
    count = len(intercepts) or len(coefficients) // int(rows.shape[1])
    scores, labels = _linear(rows, coefficients, intercepts, count), constant(classlabels_ints or (0, 1), I64)
    if int(labels.size) < max(count, 2):
        raise ValueError(f"it has {len(classlabels_ints)} labels for {max(count, 2)} classes")
    winners = _winners(scores) if count > 1 else scores.map(lambda score: score > 0)
    y = compute(rows.shape[:1], lambda i: labels[winners[*i, 0].cast(INDEX)])
    if count > 1 or not classlabels_ints:
        return y, _transformed(scores, post_transform)
    # One score decides between two classes. It is the second's logit under LOGISTIC, and otherwise its probability.
    if post_transform == "LOGISTIC":
        return y, _transformed(concat(scores * -1, scores), post_transform)
    return y, concat(*(_transformed(each, post_transform) for each in (scores.map(lambda score: 1 - score), scores)))


def _similarities(rows: Tensor, vectors: Tensor, kernel: str, gamma: float, offset: float, degree: float) -> Tensor:
    """Of each row to each column of `vectors`."""

    def squared_gap(i: Index, feature: Index) -> Expr:
        gap = rows[i[0], *feature] - vectors[*feature, i[1]]
        return gap * gap

    match kernel:
        case "LINEAR":
            return matmul(rows, vectors)
        case "POLY":
            return matmul(rows, vectors).map(lambda dot: apply(Op.POW, dot * gamma + offset, degree))
        case "SIGMOID":
            return matmul(rows, vectors).map(lambda dot: apply(Op.TANH, dot * gamma + offset))
        case "RBF":
            distances = reduction(Op.ADD, [rows.shape[0], vectors.shape[1]], rows.shape[1:], squared_gap)
            return distances.map(lambda distance: apply(Op.EXP, distance * -gamma))
    raise ValueError(f"kernel_type must be LINEAR, POLY, RBF or SIGMOID, not '{kernel}'")


@lowers("SVMRegressor", domain=ML)
def support_vector_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float] = (),
    rho: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (0.0, 0.0, 0.0),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Tensor:
    if post_transform != "NONE":  # onnxruntime ignores it, and ONNX's reference does not
        raise NotImplementedError(f"post_transform {post_transform} is not supported; apply it in a node of its own")
    rows = _examples(x)
    if n_supports:
        vectors = _columns("support_vectors", support_vectors, n_supports, rows)
        require(len(kernel_params) == 3, "kernel_params must be gamma, coef0 and degree")
        rows = _similarities(rows, vectors, kernel_type, *kernel_params)
    y = _linear(rows, coefficients, rho, 1)
    return y.map(lambda score: where(score > 0, const(1, F32), -1)) if one_class else y
