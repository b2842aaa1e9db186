"""Activation functions. Most end up in a contraction's epilogue, so each takes its shortest stable form."""

import math

from vkplan.compiler.frontend.ops.pointwise import aligned
from vkplan.compiler.frontend.registry import lowers, pointwise
from vkplan.compiler.frontend.tensor import Tensor, elementwise
from vkplan.compiler.ir.conditionals import clamp, maximum, minimum, where
from vkplan.compiler.ir.dtypes import F32
from vkplan.compiler.ir.expr import Expr, apply
from vkplan.compiler.ir.opcodes import Op


@pointwise("Relu")
def relu(x: Expr) -> Expr:
    return maximum(x, 0)


@pointwise("LeakyRelu")
def leaky_relu(x: Expr, *, alpha: float = 0.01) -> Expr:
    return where(x < 0, x * alpha, x)


@pointwise("PRelu", since=7)
def parametric_relu(x: Expr, slope: Expr) -> Expr:
    return where(x < 0, x * slope, x)


@lowers("PRelu")
def parametric_relu_by_channel(x: Tensor, slope: Tensor) -> Tensor:
    return elementwise(parametric_relu, x, aligned(slope, x.rank, 1 if slope.rank == 1 else None))


@pointwise("ThresholdedRelu")
def thresholded_relu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return where(x > alpha, x, 0)


@pointwise("Elu")
def elu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return where(x < 0, alpha * apply(Op.EXPM1, x), x)


@pointwise("Selu", since=6)
def selu(x: Expr, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875) -> Expr:
    return gamma * elu(x, alpha=alpha)


@pointwise("Selu")
def selu_with_short_defaults(x: Expr, *, alpha: float = 1.6732, gamma: float = 1.0507) -> Expr:
    return selu(x, alpha=alpha, gamma=gamma)


@pointwise("Celu")
def celu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return where(x < 0, alpha * apply(Op.EXPM1, x / alpha), x)


@pointwise("HardSigmoid")
def hard_sigmoid(x: Expr, *, alpha: float = 0.2, beta: float = 0.5) -> Expr:
    return clamp(x * alpha + beta, 0, 1)


@pointwise("HardSwish")
def hard_swish(x: Expr) -> Expr:
    return x * hard_sigmoid(x, alpha=1 / 6)


@pointwise("Swish")
def swish(x: Expr, *, alpha: float = 1.0) -> Expr:
    return x * apply(Op.SIGMOID, x * alpha)


@pointwise("Gelu")
def gelu(x: Expr, *, approximate: str = "none") -> Expr:
    if approximate == "none":
        return x * (0.5 + 0.5 * apply(Op.ERF, x * math.sqrt(0.5)))
    if approximate != "tanh":
        raise ValueError(f"approximate must be none or tanh, not '{approximate}'")
    slope = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2u)
    return x * apply(Op.SIGMOID, x * (slope + slope * 0.044715 * (x * x)))


@pointwise("Softplus")
def softplus(x: Expr) -> Expr:
    return maximum(x, 0) + apply(Op.LOG1P, apply(Op.EXP, -abs(x)))


@pointwise("Mish")
def mish(x: Expr) -> Expr:
    grown = apply(Op.EXP, minimum(x, 20))  # beyond which tanh(softplus(x)) is 1
    ratio = grown * (grown + 2)
    return x * (ratio / (ratio + 2))


@pointwise("Softsign")
def softsign(x: Expr) -> Expr:
    return x / (1 + abs(x))


@pointwise("Shrink")
def shrink(x: Expr, *, bias: float = 0.0, lambd: float = 0.5) -> Expr:
    real = x if x.dtype.is_float else x.cast(F32)
    return where(real < -lambd, real + bias, where(real > lambd, real - bias, 0)).cast(x.dtype)


@pointwise("Affine")
def affine(x: Expr, *, alpha: float = 1.0, beta: float = 0.0) -> Expr:
    return x * alpha + beta


@pointwise("ScaledTanh")
def scaled_tanh(x: Expr, *, alpha: float, beta: float) -> Expr:
    return apply(Op.TANH, x * beta) * alpha


@pointwise("ParametricSoftplus")
def parametric_softplus(x: Expr, *, alpha: float, beta: float) -> Expr:
    return softplus(x * beta) * alpha
