"""A decoder's attention is one dispatch a layer, for a token and for a prompt, however it was spelled."""

from collections import Counter

import numpy as np
import pytest

from support.compiling import checked, compiled
from support.decoders import FORMS, NEW, PAST, decoder
from support.layers import ints, number
from support.net import Net
from vkplan.runtime.format.families import PRESETS
from vkplan.runtime.format.formulas import evaluate


def running(plan, **sizes):
    return [dispatch for dispatch in plan.dispatches if evaluate(dispatch.when, sizes)]


def kernels_at(plan, **sizes):
    return Counter(dispatch.kernel for dispatch in running(plan, **sizes))


@pytest.mark.parametrize("form", FORMS)
def test_a_layer_adds_one_attention_and_no_reduction(form):
    options = {"precision": "fp16", "state": "auto", "dims": {"batch": 1, NEW: (1, 64), PAST: (0, 200)}}
    shallow, deep = (compiled(decoder(form, layers), PRESETS["nvidia"], **options).plan for layers in (1, 2))
    for new, kernel in ((1, "split_attention"), (8, "split_attention"), (9, "attention"), (64, "attention")):
        sizes = {NEW: new, PAST: 100}
        added = kernels_at(deep, **sizes) - kernels_at(shallow, **sizes)
        assert {name: count for name, count in added.items() if "attention" in name or name == "reduce"} == {kernel: 1}


def repeated(net, x, key_heads, group, width):
    """As transformers' repeat_kv."""
    copies = net.add("Expand", net.add("Unsqueeze", x, ints(2)), ints(1, key_heads, group, 1, width))
    return net.add("Reshape", copies, ints(1, key_heads * group, -1, width))


def llama(net, queries, keys, key_heads=2, group=3, width=16):
    """As optimum exports it: each factor takes a root of the scale, and the mask is added."""
    q, mask = net.input(1, key_heads * group, queries, width), net.input(1, 1, queries, keys)
    k, v = (repeated(net, net.input(1, key_heads, keys, width), key_heads, group, width) for _ in range(2))
    q, k = (net.add("Mul", x, number(width**-0.25)) for x in (q, net.add("Transpose", k, perm=[0, 1, 3, 2])))
    net.add("MatMul", net.add("Softmax", net.add("Add", net.add("MatMul", q, k), mask)), v)


@pytest.mark.parametrize("preset", PRESETS)
def test_one_query_is_fused_on_every_target(preset):
    llama(net := Net(), 1, 40)
    assert checked(net, target=PRESETS[preset]).kernels == ["split_attention"]


def test_a_group_of_heads_reads_its_keys_once():
    llama(net := Net(), 1, "keys", key_heads=8, group=4, width=64)
    (dispatch,) = compiled(net.model(), PRESETS["nvidia"], precision="fp16", dims={"keys": (1, 4096)}).plan.dispatches
    assert "rows=4" in dispatch.schedule


def test_keys_that_are_an_output_are_not_also_stored_scaled():
    net = Net()
    k = net.add("Tanh", net.input(1, 2, 40, 16))
    scaled = net.add("Mul", net.add("Transpose", k, perm=[0, 1, 3, 2]), number(0.25))
    y = net.add(
        "MatMul", net.add("Softmax", net.add("MatMul", net.input(1, 2, 1, 16), scaled)), net.input(1, 2, 40, 16)
    )
    result = checked(net, [y, k])
    assert result.kernels == ["elementwise", "split_attention"]
    assert len({store.body for store in next(result.graph.primitives()).stores}) == 1


@pytest.mark.parametrize("tune_for", [{}, {"new": 1}])
def test_hidden_keys_are_bounded_only_for_a_prompt(tune_for):
    llama(net := Net(), "new", "keys", key_heads=8, group=4, width=128)
    dims = {"new": (1, 8000), "keys": (1, 8000)}
    plan = compiled(net.model(), PRESETS["nvidia"], precision="fp16", dims=dims, tune_for=tune_for).plan
    assert kernels_at(plan, new=1, keys=8000) == {"split_attention": 1}
    assert kernels_at(plan, new=4096, keys=8000).keys() == {"attention", "reduce"}


def test_the_prompts_kernel_does_not_depend_on_tuning_for_one_token():
    llama(net := Net(), "new", "keys", key_heads=8, group=4, width=64)
    dims = {"new": (1, 512), "keys": (1, 4096)}
    plans = [compiled(net.model(), precision="fp16", dims=dims, tune_for=each).plan for each in ({}, {"new": 1})]
    first, second = ([each.schedule for each in running(plan, new=512, keys=512)] for plan in plans)
    assert first == second


def test_an_encoder_of_ranged_length_has_one_kernel():
    llama(net := Net(), "n", "n")
    assert compiled(net.model(), precision="fp16", dims={"n": (1, 512)}).kernels == ["attention"]


def test_very_many_heads_of_very_few_keys_are_not_split():
    net = Net()
    q, k, v = (net.given(np.broadcast_to(np.float32(0), (1 << 16, *shape))) for shape in ((2, 8), (8, 4), (4, 8)))
    net.add("MatMul", net.add("Softmax", net.add("MatMul", q, k)), v)
    assert "split_attention" not in compiled(net.model()).kernels
