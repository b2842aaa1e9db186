"""Activations that an attribute of another operator chooses by name."""

from collections.abc import Callable
from functools import partial

from vkplan.compiler.frontend.ops import activations
from vkplan.compiler.ir.conditionals import clamp
from vkplan.compiler.ir.expr import Expr, apply
from vkplan.compiler.ir.opcodes import Op

# Each with the names of its parameters, in the order in which they are given.
ACTIVATIONS: dict[str, tuple[Callable[..., Expr], tuple[str, ...]]] = {
    "affine": (activations.affine, ("alpha", "beta")),
    "clip": (clamp, ("low", "high")),
    "elu": (activations.elu, ("alpha",)),
    "hardsigmoid": (activations.hard_sigmoid, ("alpha", "beta")),
    "hardswish": (activations.hard_swish, ()),
    "leakyrelu": (activations.leaky_relu, ("alpha",)),
    "parametricsoftplus": (activations.parametric_softplus, ("alpha", "beta")),
    "relu": (activations.relu, ()),
    "scaledtanh": (activations.scaled_tanh, ("alpha", "beta")),
    "selu": (activations.selu, ("alpha", "gamma")),
    "sigmoid": (partial(apply, Op.SIGMOID), ()),
    "softplus": (activations.softplus, ()),
    "softsign": (activations.softsign, ()),
    "tanh": (partial(apply, Op.TANH), ()),
    "thresholdedrelu": (activations.thresholded_relu, ("alpha",)),
}
WITHOUT_DEFAULTS = ("clip", "parametricsoftplus", "scaledtanh")


def parameters_of(name: str) -> tuple[str, ...]:
    if name.lower() not in ACTIVATIONS:
        raise NotImplementedError(f"the activation '{name}' is not supported")
    return ACTIVATIONS[name.lower()][1]


def named_activation(name: str, *values: float | None) -> Callable[[Expr], Expr]:
    """A parameter that is None, or left off the end, keeps its default."""
    parameters = parameters_of(name)
    given = {key: value for key, value in zip(parameters, values, strict=False) if value is not None}
    if name.lower() in WITHOUT_DEFAULTS and len(given) < len(parameters):
        raise ValueError(f"the activation '{name}' needs values for {' and '.join(parameters)}")
    return partial(ACTIVATIONS[name.lower()][0], **given)
