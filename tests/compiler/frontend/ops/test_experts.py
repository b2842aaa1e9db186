"""MoE: against onnxruntime, and against NumPy for what only its CUDA kernel does."""

import numpy as np
import pytest

import vkplan
from support.compiling import compiled
from support.oracle import assert_same, check, graph_of, reference, run, single
from support.small_models import normal
from vkplan.compiler.ir.indexing import capacity
from vkplan.compiler.ir.nodes import Contract

HIDDEN, INNER, EXPERTS = 8, 6, 5


def weights(fused=False, biased=True, third=False, hidden=HIDDEN, inner=INNER, experts=EXPERTS):
    first = inner * (1 + fused)
    return {
        "fc1": normal(experts, first, hidden) / 2,
        "b1": normal(experts, first) if biased else None,
        "fc2": normal(experts, hidden, inner, seed=1) / 2,
        "b2": normal(experts, hidden, seed=1) if biased else None,
        "fc3": normal(experts, inner, hidden, seed=2) / 2 if third else None,
        "b3": normal(experts, inner, seed=2) if third and biased else None,
    }


def tokens(*shape, hidden=HIDDEN, experts=EXPERTS):
    return {"x": normal(*shape, hidden), "logits": normal(int(np.prod(shape)), experts, seed=3)}


def mixture(inputs, constants, **options):
    return single("MoE", inputs, constants, domain="com.microsoft", **options)


@pytest.mark.parametrize(("seed", "activation"), list(enumerate(["relu", "gelu", "silu", "identity", *["swiglu"] * 2])))
def test_random_mixtures(seed, activation):
    rng = np.random.default_rng(seed)
    attributes = {"k": [1, 2, EXPERTS][seed % 3], "normalize_routing_weights": seed % 2, "activation_type": activation}
    if activation == "swiglu":
        attributes["swiglu_fusion"] = 1
    if seed == 5:
        attributes |= {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}
    batch = [2] * int(rng.integers(2))
    runs = [tokens(*batch, length) for length in (1, 7)]
    runs[1]["logits"] = runs[1]["logits"].round()  # so that some experts tie
    constants = weights(fused=activation == "swiglu", biased=seed % 4 != 2)
    if seed % 3 == 1:  # as older files declare them
        constants |= {name: constants[name].reshape(constants[name].swapaxes(1, 2).shape) for name in ("fc1", "fc2")}
    shapes = {"x": [*batch, "n", HIDDEN], "logits": ["rows", EXPERTS]}
    check(mixture(runs[0], constants, shapes=shapes, **attributes), runs, dims={"n": (1, 7), "rows": (1, 14)})


def test_weights_that_are_inputs():
    inputs = tokens(3) | weights()
    check(mixture(inputs, {}, k=2), inputs)


@pytest.mark.parametrize(("dtype", "precision"), [(np.float16, "fp32"), (np.float32, "fp16")])
def test_half_precision(dtype, precision):
    sizes = {"hidden": 32, "experts": 4}
    inputs, constants = tokens(16, **sizes), weights(inner=16, **sizes)
    expected = reference(mixture(inputs, constants, k=2), inputs)["y0"]
    inputs, constants = ({n: x.astype(dtype) for n, x in each.items() if x is not None} for each in (inputs, constants))
    model = mixture(inputs, constants, k=2)
    assert_same(run(model, inputs, precision=precision), {"y0": expected.astype(dtype)}, atol=0.05)
    assert_same(compiled(model, precision=precision).evaluate(inputs), {"y0": expected.astype(dtype)}, atol=0.05)


def test_only_the_chosen_experts_are_computed():
    result = compiled(mixture(tokens(3, experts=64), weights(experts=64), k=2))
    products = [node for node in result.graph if isinstance(node, Contract)]
    work = sum(capacity(*(axis.high + 1 for axis in (*node.axes, *node.k))) for node in products)
    assert work == 3 * 2 * 2 * HIDDEN * INNER
    assert max(value.capacity for node in result.graph for value in node.outputs) < 64 * HIDDEN * INNER


def silu(x):
    return x / (1 + np.exp(-x))


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def top_two(logits):
    shares = np.exp(logits) / np.exp(logits).sum()
    return [(expert, shares[expert]) for expert in np.argsort(-logits)[:2]]


def sparse_mixer(logits):
    left = logits.copy()
    for expert in np.argsort(-logits)[:2]:
        close = left[(logits[expert] - logits) / np.maximum(abs(logits), logits[expert]) <= 0.02]
        yield expert, np.exp(logits[expert]) / np.exp(close).sum()
        left[expert] = -np.inf


@pytest.mark.parametrize(
    ("attributes", "form", "activate"),
    [
        ({"activation_type": "silu"}, {"third": True}, lambda a, c: silu(a) * c),
        ({"activation_type": "silu", "use_sparse_mixer": 1}, {"third": True}, lambda a, c: silu(a) * c),
        ({"activation_type": "relu2"}, {}, lambda a, c: np.maximum(a, 0) ** 2),
        ({"activation_type": "geglu", "swiglu_fusion": 1}, {"fused": True}, lambda a, c: gelu(a[::2]) * a[1::2]),
        ({"activation_type": "swiglu", "swiglu_fusion": 2}, {"fused": True}, lambda a, c: silu(a[:INNER]) * a[INNER:]),
        (
            {"activation_type": "swiglu", "swiglu_limit": 0.5, "swiglu_limit_after_activation": 1},
            {"third": True},
            lambda a, c: np.minimum(silu(a), 0.5) * c.clip(-0.5, 0.5),
        ),
    ],
)
def test_forms_with_no_cpu_kernel(attributes, form, activate):
    inputs, w = tokens(9), weights(**form)
    inputs["logits"] = inputs["logits"] / 10 + 3  # some within the mixer's margin, and some past it
    route = sparse_mixer if "use_sparse_mixer" in attributes else top_two

    def answer(x, e):
        third = None if w["fc3"] is None else w["fc3"][e] @ x + w["b3"][e]
        return w["fc2"][e] @ activate(w["fc1"][e] @ x + w["b1"][e], third) + w["b2"][e]

    rows = [sum(share * answer(x, e) for e, share in route(logits)) for x, logits in zip(*inputs.values(), strict=True)]
    assert_same(run(mixture(inputs, w, k=2, **attributes), inputs), {"y0": np.float32(rows)})


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"k": 6}, "cannot choose 6 of 5 experts"),
        ({"use_sparse_mixer": 1}, "chooses 2 experts"),
        ({"activation_type": "tanh"}, "'tanh' is not supported"),
        ({"activation_type": "swiglu"}, "swiglu_fusion"),
        ({"activation_type": "swiglu", "swiglu_fusion": 1}, "fc1_experts_weights must have shape"),
    ],
)
def test_an_invalid_node_is_named(attributes, message):
    with pytest.raises(vkplan.ModelError, match=f"node 'MoE.*{message}"):
        graph_of(mixture(tokens(2), weights(), **attributes))
