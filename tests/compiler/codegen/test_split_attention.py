"""The attention kernels for few queries against onnxruntime: natively where this device can, and else in emulation."""

import random
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

import vkplan
from support import oracle
from support.compiling import compiled, every_candidate
from support.emulation import nearest_target, runnable
from support.layers import number
from support.marks import seeds, slow
from support.net import Net
from support.small_models import changed
from vkplan.compiler.codegen.kernels.attention.split_plain import SplitPlain
from vkplan.compiler.codegen.kernels.attention.split_quads import SplitInQuads
from vkplan.compiler.ir.nodes import Attention
from vkplan.compiler.passes.target import choose_schedules
from vkplan.runtime.format.families import PRESETS
from vkplan.runtime.format.target import WORKGROUP_FENCES

pytestmark = pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no schedules")

LOWEST, KEYS = np.finfo(np.float32).min, 330
TOLERANCES = {"fp32": 3e-6, "fp16": 4e-3}  # of the largest finite output
SMALLEST = {"fp32": SplitPlain(rows=2, threads=64), "fp16": SplitInQuads(rows=2, threads=128)}


@contextmanager
def checking(model, preset, precision, cores=None, **options):
    """A function that runs the model and compares its first output; and the plan."""
    target = replace(nearest_target(preset), cores=cores or PRESETS[preset].cores)
    plan = vkplan.compile(model, target=target, precision=precision, **options)
    with vkplan.load(runnable(plan, preset)) as session:

        def check(feeds, case=""):
            expected, actual = (
                next(iter(each.values())) for each in (oracle.reference(model, feeds), session.run(feeds))
            )
            error = TOLERANCES[precision] * np.abs(expected[np.isfinite(expected)]).max()
            np.testing.assert_allclose(actual, expected, rtol=0, atol=error, err_msg=case)
            return actual

        yield check, plan


def force(monkeypatch, pick):
    others = choose_schedules.candidates

    def one_candidate(node, *rest):
        if not isinstance(node, Attention):
            return others(node, *rest)
        return [(0, pick([schedule for _, schedule in every_candidate(node, *rest)]))]

    monkeypatch.setattr(choose_schedules, "candidates", one_candidate)


def grouped(net, heads, key_heads, queries, depth, columns, **attributes):
    """ONNX's own operator. Gives a function that draws inputs for so many keys."""
    q, k, v = net.input(2, heads, queries, depth), *(net.input(2, key_heads, "n", side) for side in (depth, columns))
    net.add("Attention", q, k, v, **attributes)
    return lambda n: net.feeds | {k: net.normal(2, key_heads, n, depth), v: net.normal(2, key_heads, n, columns)}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_special_values_survive_the_merges(monkeypatch, precision):
    net = Net()
    q, k, v, mask = net.input(2, 2, 16), net.input(2, KEYS, 16), net.input(2, KEYS, 24), net.input(2, KEYS)
    scores = net.add("Mul", net.add("MatMul", q, net.add("Transpose", k, perm=[0, 2, 1])), number(0.25))
    net.add("MatMul", net.add("Softmax", net.add("Add", scores, mask)), v)
    feeds, places = net.feeds, np.zeros((2, 1), np.float32) + np.arange(KEYS, dtype=np.float32)
    late, nothing = np.where(places < 200, -np.inf, 0 * places), np.zeros_like(feeds[q])
    cases = {
        "a bias": {},
        "whole parts hidden": {mask: late},
        "whole parts all but hidden": {mask: np.maximum(late, LOWEST)},
        "a row that sees nothing": {mask: changed(late, 1, -np.inf)},
        "a row whose keys are all equally hidden": {mask: changed(late, 1, LOWEST)},
        "an infinite score": {mask: changed(late, (1, 70), np.inf)},
        "NaN in a hidden key": {k: changed(feeds[k], (0, 3, 3), np.nan), mask: late},
        "an infinite value, hidden": {v: changed(feeds[v], (1, 3, 5), np.inf), mask: late},
        "an infinite last value": {v: changed(feeds[v], (1, -1, 5), -np.inf), q: nothing},
        "peaks that keep growing": {q: nothing, mask: places},
        "peaks far from 0": {q: nothing, mask: 0 * places + np.float32(3.3e11)},
    }
    if precision == "fp32":
        cases["values whose sum is out of range"] = {v: np.full_like(feeds[v], 3e38)}
    force(monkeypatch, lambda _: SMALLEST[precision])
    with checking(net.model(), "nvidia", precision) as (check, plan):
        assert WORKGROUP_FENCES in plan.features
        for case, changes in cases.items():
            check(feeds | changes, case)


@pytest.mark.parametrize("seed", seeds(1, 16))
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_drawn_schedule_of_a_drawn_attention(monkeypatch, precision, seed):
    draw, net = random.Random(seed), Net(opset=23, seed=seed)
    key_heads, group, queries = draw.choice([1, 2, 3]), draw.choice([1, 3, 4, 7]), draw.choice([1, 1, 2, 5])
    widths = draw.choice([8, 20, 40, 64, 80, 128]), draw.choice([6, 24, 64, 72, 128])
    feeds = grouped(net, key_heads * group, key_heads, queries, *widths, softcap=draw.choice([0.0, 5.0]))
    force(monkeypatch, draw.choice)
    with checking(net.model(), "nvidia", precision, dims={"n": (1, 1100)}) as (check, plan):
        for keys in (1, 37, 1100, 531):
            check(feeds(keys), f"{keys} keys with {plan.dispatches[0].schedule}")


def _presets():
    for preset in PRESETS:
        for precision in ("fp32", "fp16"):
            is_quick = preset == "portable" or (preset, precision) in {("nvidia", "fp16"), ("mali", "fp16")}
            yield pytest.param(preset, precision, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("preset", "precision"), list(_presets()))
def test_one_query_is_one_dispatch_of_a_fixed_grid_with_repeatable_results(preset, precision):
    feeds = grouped(net := Net(opset=23), 6, 2, 1, 64, 64)
    with checking(net.model(), preset, precision, dims={"n": (1, 900)}) as (check, plan):
        (dispatch,) = plan.dispatches
        assert dispatch.kernel == "split_attention" and all(isinstance(side, int) for side in dispatch.grid)
        long = feeds(900)
        first = check(long)
        check(feeds(5))
        np.testing.assert_array_equal(check(long), first)


@pytest.mark.parametrize(("preset", "precision"), [("portable", "fp32"), ("nvidia", "fp16")])
def test_one_plan_serves_a_token_and_a_prompt_over_a_cache(preset, precision):
    net = Net(opset=23)
    q, k, v = net.input(1, 4, "new", 16), net.input(1, 2, "new", 16), net.input(1, 2, "new", 16)
    past = net.input(1, 2, "past", 16), net.input(1, 2, "past", 16)
    net.add("Attention", q, k, v, None, *past, is_causal=1, outputs=3)
    dims = {"new": (1, 40), "past": (0, 600)}
    with checking(net.model(), preset, precision, dims=dims, tune_for={"new": 1}) as (check, plan):
        assert {"attention", "split_attention"} <= {dispatch.kernel for dispatch in plan.dispatches}
        for sizes in ({"new": new, "past": old} for new, old in ((1, 0), (1, 600), (8, 70), (9, 0), (40, 530))):
            shapes = {name: [sizes.get(size, size) for size in shape] for name, (_, shape) in net.ranged.items()}
            check({name: net.normal(*shape) for name, shape in shapes.items()}, str(sizes))


@pytest.mark.parametrize("precision", ["fp32", *slow("fp16")])
def test_any_batch_shares_out_the_same_scratch(precision):
    """A few tiles have many parts each, and many have one."""
    net, target = Net(), replace(nearest_target("nvidia"), cores=6)
    q, k, v = net.input("batch", 1, 8), net.input("batch", 8, 700), net.input("batch", 700, 8)
    net.add("MatMul", net.add("Softmax", net.add("MatMul", q, k)), v)
    assert 0 < compiled(net.model(), target, precision=precision, dims={"batch": (1, 900)}).plan.arena_bytes < 2048
    with checking(net.model(), "nvidia", precision, cores=6, dims={"batch": (0, 30)}) as (check, _):
        for n in (1, 5, 30, 2):
            check({q: net.normal(n, 1, 8), k: net.normal(n, 8, 700), v: net.normal(n, 700, 8)}, f"batch {n}")


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"storage": "image"}, {"elempack": 1}, {}], ids=str)
@pytest.mark.parametrize(
    ("preset", "precision", "width"), [("adreno", "fp16", 20), ("nvidia", "fp16", 36), ("portable", "fp32", 400)]
)
def test_factors_and_results_of_any_layout(preset, precision, width, options):
    net = Net()
    q, k = (net.add("Sin", net.input(3, rows, width)) for rows in (2, 400))
    v = net.add("DequantizeLinear", net.given(net.rng.integers(-99, 99, (3, 400, width), np.int8)), number(0.01))
    scores = net.add("Mul", net.add("MatMul", q, net.add("Transpose", k, perm=[0, 2, 1])), number(width**-0.5))
    y = net.add("Add", net.add("MatMul", net.add("Softmax", scores), v), net.input(3, 2, width))
    net.add("Softmax", y, axis=0)
    with checking(net.model(), preset, precision, **options) as (check, plan):
        assert "split_attention" in {dispatch.kernel for dispatch in plan.dispatches}
        check(net.feeds)
