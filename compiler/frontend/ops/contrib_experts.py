"""onnxruntime's mixture of experts. A token reads the weights of the experts that it chose, and no others."""

from collections.abc import Callable
from functools import partial

from vkplan.compiler.frontend.ops.activations import gelu, relu, swish
from vkplan.compiler.frontend.ops.argsort import argsort
from vkplan.compiler.frontend.ops.contrib_layers import MICROSOFT
from vkplan.compiler.frontend.ops.movement import flip
from vkplan.compiler.frontend.ops.reduction import softmax, widened
from vkplan.compiler.frontend.ops.slicing import slice_axis
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor, compute, contraction, elementwise, reduction, require
from vkplan.compiler.ir.conditionals import clamp, maximum, minimum, where
from vkplan.compiler.ir.dtypes import I32, INDEX
from vkplan.compiler.ir.expr import Dim, Expr, all_of, apply, equal, lift
from vkplan.compiler.ir.indexing import Index, size_of
from vkplan.compiler.ir.opcodes import Op

_ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    "geglu": partial(gelu, approximate="tanh"),
    "gelu": partial(gelu, approximate="tanh"),
    "identity": lambda x: x,
    "relu": relu,
    "relu2": lambda x: relu(x) * relu(x),
    "silu": swish,
}
_GATED = ("geglu", "swiglu")
_SEPARATE, _INTERLEAVED, _HALVES = range(3)  # how the gate and what it gates are stored
_MIXER_MARGIN = 0.02  # relative to a logit: the sparse mixer ignores the experts that trail by more


def _pick(scores: Tensor, chosen: Tensor) -> Tensor:
    return compute(chosen.shape, lambda i: scores[i[0], chosen[i].cast(INDEX)])


def _top_routes(logits: Tensor, k: int, normalise: int) -> tuple[Tensor, Tensor]:
    """For each token, its `k` experts and their shares. Of equal experts, onnxruntime takes the later."""
    last = lift(logits.shape[1] - 1).cast(I32)
    chosen = argsort(flip(logits, 1), descending=True, keep=k).map(lambda place: last - place)
    return chosen, softmax(_pick(logits, chosen), 1) if normalise else _pick(softmax(logits, 1), chosen)


def _sparse_mixer_routes(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each of the two experts gets its softmax among the close rivals that were not chosen before it."""
    require(k == 2, f"the sparse mixer chooses 2 experts, not {k}")
    chosen = argsort(logits, descending=True, keep=k)
    best = _pick(logits, chosen)

    def rival(i: Index, expert: Index) -> Expr:
        logit = logits[i[0], *expert]
        trails = best[i] - logit > maximum(abs(logit), best[i]) * _MIXER_MARGIN
        taken = (i[1] > 0) & equal(expert[0], chosen[i[0], 0].cast(INDEX))
        return where(trails | taken, 0, apply(Op.EXP, logit - best[i]))

    return chosen, reduction(Op.ADD, chosen.shape, logits.shape[1:], rival).map(lambda total: 1 / total)


def _layer(
    name: str, x: Tensor, chosen: Tensor, weights: Tensor, bias: Tensor | None, experts: Dim, width: Dim
) -> Tensor:
    """[tokens, k or 1, depth] through each chosen expert's matrix, to [tokens, k, width]."""
    depth = x.shape[2]
    # Older files declare [experts, depth, width] for the same bytes.
    fits = weights.rank == 3 and (
        all_of(map(equal, weights.shape, (experts, width, depth)))
        | all_of(map(equal, weights.shape, (experts, depth, width)))
    )
    require(fits, f"{name}_experts_weights must have shape {[experts, width, depth]}, not {list(weights.shape)}")
    matrices = weights.reshape([experts, width, depth])

    def expert(i: Index) -> Expr:
        return clamp(chosen[i[:2]].cast(INDEX), 0, experts - 1)  # which tells the compiler its range

    y = contraction(
        [*chosen.shape, width], [depth], lambda i, d: (x.broadcast_at(i[:2] + d), matrices[expert(i), i[2], *d])
    )
    if bias is None:
        return y
    bias.require_shape((experts, width), f"{name}_experts_bias")
    return compute(y.shape, lambda i: y[i] + bias[expert(i), i[2]])


def _unfused(both: Tensor, fusion: int) -> tuple[Tensor, Tensor]:
    """The gate, and what it gates."""
    width = both.shape[2] // 2
    second, step = (1, 2) if fusion == _INTERLEAVED else (width, 1)
    return slice_axis(both, 2, 0, width, step), slice_axis(both, 2, second, width, step)


def _swiglu(gate: Expr, up: Expr, *, alpha: float, beta: float, limit: float | None, limit_after: int) -> Expr:
    if limit is None:
        return swish(gate, alpha=alpha) * (up + beta)
    opened = minimum(swish(gate, alpha=alpha), limit) if limit_after else swish(minimum(gate, limit), alpha=alpha)
    return opened * (clamp(up, -limit, limit) + beta)


@lowers("MoE", domain=MICROSOFT)
def mixture_of_experts(
    x: Tensor,
    logits: Tensor,
    fc1: Tensor,
    fc1_bias: Tensor | None,
    fc2: Tensor,
    fc2_bias: Tensor | None = None,
    fc3: Tensor | None = None,
    fc3_bias: Tensor | None = None,
    *,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = _SEPARATE,
    swiglu_limit: float | None = None,
    swiglu_limit_after_activation: int = 0,
) -> Tensor:
    if activation_type not in (*_ACTIVATIONS, *_GATED):
        raise NotImplementedError(f"the activation '{activation_type}' is not supported")
    fused = activation_type in _GATED and fc3 is None
    if activation_type in _GATED and swiglu_fusion not in ((_INTERLEAVED, _HALVES) if fused else (_SEPARATE,)):
        raise ValueError(f"{activation_type} needs either fc3_experts_weights, or swiglu_fusion set to 1 or 2")
    if fc3 is None and fc3_bias is not None:
        raise ValueError("fc3_experts_bias needs fc3_experts_weights")
    if x.rank not in (2, 3) or logits.rank != 2:
        raise ValueError(f"the input must have rank 2 or 3, and router_probs 2, not {x.rank} and {logits.rank}")
    tokens, hidden, experts = size_of(x.shape[:-1]), x.shape[-1], logits.shape[1]
    logits.require_shape((tokens, experts), "router_probs")
    require(k > 0 and lift(experts) >= k, f"cannot choose {k} of {experts} experts")

    logits = widened(logits).reshape([tokens, experts])
    chosen, shares = (
        _sparse_mixer_routes(logits, k) if use_sparse_mixer else _top_routes(logits, k, normalize_routing_weights)
    )
    rows, width = x.reshape([tokens, 1, hidden]), size_of(fc2.shape[1:]) // hidden
    gate = _layer("fc1", rows, chosen, fc1, fc1_bias, experts, 2 * width if fused else width)
    up = None if fc3 is None else _layer("fc3", rows, chosen, fc3, fc3_bias, experts, width)
    if fused:
        gate, up = _unfused(gate, swiglu_fusion)
    if up is None:
        inner = gate.map(_ACTIVATIONS[activation_type])
    elif activation_type == "swiglu":
        limits = partial(_swiglu, limit=swiglu_limit, limit_after=swiglu_limit_after_activation)
        inner = elementwise(partial(limits, alpha=activation_alpha, beta=activation_beta), gate, up)
    else:
        inner = gate.map(_ACTIVATIONS[activation_type]) * up
    answers = widened(_layer("fc2", inner, chosen, fc2, fc2_bias, experts, hidden))

    def weighted(i: Index, slot: Index) -> Expr:
        share = shares[i[0], *slot]
        return where(share > 0, share * answers[i[0], *slot, i[1]], 0)  # an expert with no share may overflow freely

    return reduction(Op.ADD, [tokens, hidden], [k], weighted).cast(x.dtype).reshape(x.shape)
