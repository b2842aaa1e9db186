"""Attention is one kernel, however an exporter spelled it."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto

import vkplan
from support import oracle
from support.compiling import LARGE_GPU, checked, compiled
from support.environment import unavailable
from support.layers import heads_of, ints, number, spelled_softmax
from support.net import Net
from vkplan.runtime.format.families import PRESETS
from vkplan.runtime.format.target import PORTABLE

BATCH, HEADS, DEPTH, QUERIES, KEYS = 2, 2, 16, 19, 37
LOWEST = np.finfo(np.float32).min


def operands(net, dtype=np.float32):
    shapes = {QUERIES: [(0, 2, 1, 3)], KEYS: [(0, 2, 3, 1), (0, 2, 1, 3)]}
    return [
        heads_of(net, net.given(net.normal(BATCH, length, HEADS * DEPTH).astype(dtype)), HEADS, order)
        for length, orders in shapes.items()
        for order in orders
    ]


def scores_of(net, q, k, dtype=np.float32):
    return net.add("Div", net.add("MatMul", q, k), number(DEPTH**0.5, dtype))


def mixed(net, shares, v):
    return net.add("Reshape", net.add("Transpose", net.add("MatMul", shares, v), perm=[0, 2, 1, 3]), ints(0, 0, -1))


def padding_mask():
    """The second sentence is padded at its start, so that whole tiles of keys are masked before any counts."""
    return (np.arange(KEYS) >= np.array([0, 33])[:, None]).reshape(BATCH, 1, 1, KEYS)


def plain(net):
    q, k, v = operands(net)
    mixed(net, net.add("Softmax", scores_of(net, q, k)), v)


def spelled(net):
    q, k, v = operands(net)
    mixed(net, spelled_softmax(net, scores_of(net, q, k)), v)


def bert(net):
    q, k, v = operands(net)
    present = net.add("Cast", net.given(padding_mask().astype(np.int64)), to=TensorProto.FLOAT)
    penalty = net.add("Mul", net.add("Sub", number(1), present), number(LOWEST))
    mixed(net, net.add("Softmax", net.add("Add", scores_of(net, q, k), penalty)), v)


def causal(net):
    q, k, v = operands(net)
    visible = np.tril(np.ones((QUERIES, KEYS), bool), KEYS - QUERIES)
    mixed(net, net.add("Softmax", net.add("Where", visible, scores_of(net, q, k), number(LOWEST))), v)


def scaled_dot_product(net):
    """PyTorch's: each factor takes a root of the scale, and a row that sees nothing gives zeros."""
    q, k, v = operands(net)
    visible = np.broadcast_to(padding_mask(), (BATCH, 1, QUERIES, KEYS)).copy()
    visible[:, :, 3] = False
    scores = net.add("MatMul", *(net.add("Mul", factor, number(DEPTH**-0.25)) for factor in (q, k)))
    shares = net.add(
        "Softmax", net.add("Add", scores, net.add("Where", net.given(visible), number(0), number(-np.inf)))
    )
    mixed(net, net.add("Where", net.add("IsNaN", shares), number(0), shares), v)


def position_bias(net):
    q, k, v = operands(net)
    mixed(net, net.add("Softmax", net.add("Add", scores_of(net, q, k), net.normal(HEADS, QUERIES, KEYS))), v)


def heads_in_the_batch(net):
    q, k, v = operands(net)
    q, k, v = (net.add("Reshape", x, ints(-1, *net.shape_of(x)[2:])) for x in (q, k, v))
    scores = net.add("Reshape", scores_of(net, q, k), ints(BATCH, HEADS, QUERIES, KEYS))
    scores = net.add("Add", scores, net.given(np.where(padding_mask(), 0, -1e4).astype(np.float32)))
    net.add("MatMul", net.add("Softmax", net.add("Reshape", scores, ints(-1, QUERIES, KEYS))), v)


def einsum(net):
    q, k, v = (net.input(BATCH, length, HEADS, DEPTH) for length in (QUERIES, KEYS, KEYS))
    scores = net.add("Mul", net.add("Einsum", q, k, equation="bqhd,bkhd->bhqk"), number(DEPTH**-0.5))
    net.add("Einsum", net.add("Softmax", scores), v, equation="bhqk,bkhd->bqhd")


def shares_on_the_right(net):
    """As in convolutional networks, whose channels come before their pixels."""
    q, k, v = (net.input(BATCH, DEPTH, length) for length in (QUERIES, KEYS, KEYS))
    shares = net.add("Softmax", scores_of(net, net.add("Transpose", q, perm=[0, 2, 1]), k))
    net.add("MatMul", v, net.add("Transpose", shares, perm=[0, 2, 1]))


def typed_half(net):
    q, k, v = operands(net, np.float16)
    penalty = net.given(np.where(padding_mask(), 0, -65504).astype(np.float16))
    mixed(net, net.add("Softmax", net.add("Add", scores_of(net, q, k, np.float16), penalty)), v)


def typed_half_with_a_wide_softmax(net):
    q, k, v = operands(net, np.float16)
    shares = net.add("Softmax", net.add("Cast", scores_of(net, q, k, np.float16), to=TensorProto.FLOAT))
    mixed(net, net.add("Cast", shares, to=TensorProto.FLOAT16), v)


def typed_half_and_spelled(net):
    q, k, v = operands(net, np.float16)
    mixed(net, spelled_softmax(net, scores_of(net, q, k, np.float16)), v)


SPELLINGS = [plain, spelled, bert, causal, scaled_dot_product, position_bias, heads_in_the_batch, einsum]
SPELLINGS += [shares_on_the_right, typed_half, typed_half_with_a_wide_softmax, typed_half_and_spelled]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_scores_never_reach_memory(spelling):
    spelling(net := Net())
    result = checked(net, precision="fp16")
    assert result.kernels == ["attention"]
    assert result.plan.arena_bytes == 0


def run_fused(model, runs, **options):
    plan = vkplan.compile(model, precision="fp16", **options)
    if not plan.target.fragments:
        unavailable("the device has no cooperative matrices")
    assert {dispatch.kernel for dispatch in plan.dispatches} == {"attention"}
    with vkplan.load(plan) as session:
        for feeds in runs:
            oracle.assert_same(session.run(feeds), oracle.reference(model, feeds), rtol=0, atol=6e-3)


@pytest.mark.parametrize("spelling", [bert, scaled_dot_product, typed_half])
def test_fused_attention_runs_right(spelling):
    spelling(net := Net())
    run_fused(net.model(), [net.feeds])


def test_fused_attention_serves_a_range_of_lengths():
    net = Net()
    q, k, v = net.input(2, "n", DEPTH), net.input(2, DEPTH, "n"), net.input(2, "n", DEPTH)
    net.add("MatMul", net.add("Softmax", scores_of(net, q, k)), v)
    runs = [{q: net.normal(2, n, DEPTH), k: net.normal(2, DEPTH, n), v: net.normal(2, n, DEPTH)} for n in (1, 33, 150)]
    run_fused(net.model(), runs, dims={"n": (1, 150)})


@pytest.mark.parametrize("options", [{"precision": "fp32"}, {"precision": "fp16", "target": PORTABLE}])
def test_it_is_fused_without_tensor_cores_too(options):
    bert(net := Net())
    assert checked(net, **options).kernels == ["attention"]


@pytest.mark.parametrize("options", [{"algorithm": "tiled"}, {"target": replace(LARGE_GPU, kind="software")}])
def test_otherwise_it_is_two_products_and_a_softmax(options):
    bert(net := Net())
    assert checked(net, **options).kernels == ["tiled", "reduce", "tiled"]


def large(heads, length, width, mask=lambda net, length: None):
    """As PyTorch exports it. It is only compiled."""
    net = Net()
    q, k, v = (net.given(np.broadcast_to(np.float32(0), (heads, length, width))) for _ in range(3))
    q, k = (net.add("Mul", x, number(width**-0.25)) for x in (q, net.add("Transpose", k, perm=[0, 2, 1])))
    scores, penalty = net.add("MatMul", q, k), mask(net, length)
    net.add("MatMul", net.add("Softmax", scores if penalty is None else net.add("Add", scores, penalty)), v)
    return compiled(net.model(), PRESETS["nvidia"], precision="fp16")


def test_large_factors_are_not_scaled_in_memory():
    assert large(64, 512, 64).kernels == ["attention"]


def test_a_head_too_wide_for_the_registers_stays_on_tensor_cores():
    assert large(1, 4096, 512).kernels.count("matrix") == 2


def triangle(net, length):
    ones = net.add("Trilu", net.add("Expand", np.ones(1, np.float32), ints(length, length)), upper=0)
    return net.add("Where", net.add("Equal", ones, number(0)), number(-np.inf), number(0))


def constant_triangle(net, length):
    return np.triu(np.full((length, length), -1e4, np.float32), 1)


def bias(net, length):
    return net.normal(length, length)


@pytest.mark.parametrize(
    ("heads", "length", "mask", "skips"),
    [
        (128, 1024, triangle, True),
        (128, 1024, constant_triangle, True),
        (128, 1024, bias, False),
        (8, 256, triangle, False),
    ],
)
def test_hidden_keys_are_skipped_where_that_pays(heads, length, mask, skips):
    *others, node = large(heads, length, 64, mask).graph.primitives()
    assert bool(node.visibility) == bool(others) == skips


def test_shares_that_are_an_output_are_kept():
    net = Net()
    q, k, v = operands(net)
    shares = net.add("Softmax", scores_of(net, q, k))
    assert "attention" not in checked(net, [mixed(net, shares, v), shares], precision="fp16").kernels


def test_a_softmax_over_the_queries_is_not_attention():
    net = Net()
    q, k, v = (net.input(2, 32, 32) for _ in range(3))
    net.add("MatMul", net.add("Softmax", scores_of(net, q, k), axis=1), v)
    assert "attention" not in checked(net, precision="fp16").kernels


def test_a_node_kept_in_fp32_keeps_the_whole_kernel_so():
    net = Net()
    q, k, v = operands(net)
    mixed(net, net.add("Softmax", scores_of(net, q, k), name="exact"), v)
    (node,) = compiled(net.model(), precision="fp16", keep_fp32="exact").graph.primitives()
    assert not node.half
