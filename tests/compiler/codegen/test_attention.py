"""Each attention kernel against onnxruntime: on this device if it can run the kernel, and otherwise in emulation."""

import random
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from onnx import helper

import vkplan
from support import oracle
from support.compiling import every_candidate
from support.emulation import emulated, is_native, nearest_target
from support.environment import require_matrices
from support.layers import number
from support.marks import slow
from support.net import Net
from support.small_models import changed
from vkplan.compiler.codegen.kernels.attention.in_quads import InQuads
from vkplan.compiler.codegen.kernels.attention.plain import Plain
from vkplan.compiler.codegen.kernels.attention.scores import clear_keys
from vkplan.compiler.codegen.kernels.attention.staged import Staged
from vkplan.compiler.ir.expr import Var, lift
from vkplan.compiler.ir.nodes import Attention
from vkplan.compiler.passes.target import bound_hidden_keys, choose_schedules
from vkplan.runtime.format.target import ROWS_IN_QUADS

pytestmark = pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no schedules")

LOWEST, LENGTH = np.finfo(np.float32).min, 100
KERNELS = {
    "plain": (Plain, "fp32"),
    "staged": (Staged, "fp16"),
    "quads": (InQuads, "fp16"),
    "pieces": (InQuads, "fp32"),
}
TOLERANCES = {"fp32": 3e-6, "fp16": 4e-3}  # of the largest finite output


def smallest(schedules):
    return min(schedules, key=lambda each: sum(vars(each).values()))


@contextmanager
def running(monkeypatch, kernel, model, pick=smallest, skips=False, **options):
    """A function that runs the model with a schedule of that kernel, and gives its one output."""
    (kind, precision), device = KERNELS[kernel], vkplan.devices()[0]
    if kind is Staged:
        require_matrices()
    preset = "nvidia-server" if kernel == "pieces" else "nvidia"
    is_emulated = kind is InQuads and not is_native(preset)
    target = nearest_target(preset) if is_emulated else device
    if kind is not InQuads:
        target = replace(target, features=tuple(each for each in target.features if each != ROWS_IN_QUADS))
    others = choose_schedules.candidates

    def one_candidate(node, *rest):
        if not isinstance(node, Attention):
            return others(node, *rest)
        assert bool(node.visibility) == skips
        return [(0, pick([schedule for _, schedule in every_candidate(node, *rest) if isinstance(schedule, kind)]))]

    monkeypatch.setattr(choose_schedules, "candidates", one_candidate)
    monkeypatch.setattr(bound_hidden_keys, "is_worth_skipping", lambda *_: skips)
    plan = vkplan.compile(model, target=target, precision=precision, algorithm="attention", **options)
    assert plan.dispatches[-1].kernel == "attention"
    with vkplan.load(emulated(plan) if is_emulated else plan) as session:
        yield lambda feeds: next(iter(session.run(feeds).values()))


def assert_agrees(kernel, run, model, feeds, case=""):
    (expected,) = oracle.reference(model, feeds).values()
    error = TOLERANCES[KERNELS[kernel][1]] * np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(run(feeds), expected, rtol=0, atol=error, err_msg=case)


def masked(net, depth=16, columns=16):
    q, k, v = net.input(2, LENGTH, depth), net.input(2, LENGTH, depth), net.input(2, LENGTH, columns)
    scores = net.add("Mul", net.add("MatMul", q, net.add("Transpose", k, perm=[0, 2, 1])), number(depth**-0.5))
    mask = net.given(causal(-1e4))
    net.add("MatMul", net.add("Softmax", net.add("Add", scores, mask)), v)
    return q, k, v, mask


def causal(fill):
    return np.triu(np.full((LENGTH, LENGTH), fill, np.float32), 1)


@pytest.mark.parametrize("kernel", ["plain", "quads", *slow("staged", "pieces")])
def test_passing_over_hidden_keys_changes_no_result(monkeypatch, kernel):
    q, k, v, mask = masked(net := Net())
    feeds, model = net.feeds, net.model()
    signs = np.where(feeds[q] < 0, -1, 1).astype(np.float32)
    window = causal(-np.inf) + np.tril(np.full((LENGTH, LENGTH), -np.inf, np.float32), -9)
    cases = {
        **{f"a mask of {fill}": {mask: causal(fill)} for fill in (-1e4, LOWEST, -np.inf)},
        "a sliding window": {mask: window},
        "no mask": {mask: causal(0)},
        "a key that outweighs the mask": {q: signs, k: changed(feeds[k], (0, -1), 8192 * signs[0, 0])},
        "NaN in a hidden key": {k: changed(feeds[k], (0, -1, 3), np.nan), mask: causal(-np.inf)},
        "an infinite value, hidden": {v: changed(feeds[v], (1, -1, 5), np.inf), mask: causal(-np.inf)},
        "an infinite value before the window": {v: changed(feeds[v], (1, 0, 5), -np.inf), mask: window},
        "a row that sees nothing": {mask: changed(causal(-np.inf), 2, -np.inf)},
        "a row whose keys are all equally hidden": {mask: changed(causal(LOWEST), 2, LOWEST)},
        "peaks that keep growing": {q: 0 * signs, mask: causal(-1e4) + np.arange(LENGTH, dtype=np.float32)},
        "peaks far from 0": {q: 0 * signs, mask: causal(LOWEST) + np.float32(3.3e11)},
    }
    with running(monkeypatch, kernel, model, skips=True) as run:
        for case, changes in cases.items():
            assert_agrees(kernel, run, model, feeds | changes, case)


@pytest.mark.parametrize("kernel", ["plain", *slow("staged", "quads", "pieces")])
def test_hidden_keys_are_passed_over(monkeypatch, kernel):
    """With the values not measured, the first query does not meet the last key's."""
    _, _, v, _ = masked(net := Net())
    measure = bound_hidden_keys._magnitude
    monkeypatch.setattr(
        bound_hidden_keys, "_magnitude", lambda node, name, *_: measure(node, name, node.keys, node.depth)
    )
    with running(monkeypatch, kernel, net.model(), skips=True) as run:
        y = run(net.feeds | {v: changed(net.feeds[v], (0, -1), np.nan)})
    assert np.isfinite(y[0, 0]).all() and np.isnan(y[0, -1]).all()


@pytest.mark.parametrize("kernel", ["plain", "pieces"])
def test_fp32_keeps_its_range(monkeypatch, kernel):
    q, k, v, mask = masked(net := Net(), depth=40, columns=20)
    feeds, model = net.feeds | {mask: causal(0)}, net.model()
    with running(monkeypatch, kernel, model) as run:
        for scale in map(np.float32, (1e-20, 1e20)):
            assert_agrees(kernel, run, model, feeds | {q: feeds[q] * scale, k: feeds[k] / scale, v: feeds[v] * scale})
        assert_agrees(kernel, run, model, feeds | {v: np.full_like(feeds[v], 3e38)})
        assert_agrees(kernel, run, model, feeds | {k: changed(feeds[k], (0, 7, 0), np.inf)})


@pytest.mark.parametrize("kernel", ["quads", *slow("pieces")])
def test_bare_scores_of_transposed_keys_with_peaks_of_any_size(monkeypatch, kernel):
    """The factors are small integers times a power of two, so that no product is rounded."""
    net = Net()
    q, k = (net.given(net.rng.integers(-2, 3, shape).astype(np.float32)) for shape in ((2, 19, 16), (2, 16, 75)))
    net.add("MatMul", net.add("Softmax", net.add("Div", net.add("MatMul", q, k), number(4))), net.input(2, 75, 24))

    def in_parts(schedules):
        return smallest([each for each in schedules if each.parts > 1])

    with running(monkeypatch, kernel, model := net.model(), in_parts) as run:
        for scale in (1, 4, 1 << 10, 1 << 13, 1 << 14):
            assert_agrees(kernel, run, model, net.feeds | {x: net.feeds[x] * scale for x in (q, k)}, f"times {scale}")


@pytest.mark.parametrize("window", [70, *slow(-1, 33)])
def test_steps_that_a_mask_of_indices_leaves_alone(monkeypatch, window):
    """The queries follow a cache, so a step may be clear, cut by either edge of the window, or hidden."""
    net = Net(opset=24)
    q, k, v = (net.input(1, 1, 40, 16) for _ in range(3))
    past = [net.input(1, 1, 91, 16) for _ in range(2)]
    distance = np.arange(91, 131)[:, None] - np.arange(131)
    mask = (distance >= 0) & ((distance <= window) | (window < 0))
    y, *_ = net.add("Attention", q, k, v, mask, *past, outputs=3)
    expected, (node,) = net.expected([y])[0], net.nodes
    net.opset, node.input[3] = 25, ""
    node.attribute.extend([helper.make_attribute("is_causal", 1), helper.make_attribute("left_window_size", window)])
    with running(monkeypatch, "quads", net.model([y])) as run:
        np.testing.assert_allclose(run(net.feeds), expected, rtol=0, atol=TOLERANCES["fp16"] * np.abs(expected).max())


def test_a_given_mask_within_a_causal_window(monkeypatch):
    net = Net(opset=24)
    q, k, v = (net.input(1, 1, 131, 16) for _ in range(3))
    distance = np.arange(131)[:, None] - np.arange(131)
    allowed = (net.rng.random(distance.shape) < 0.8) | (distance == 0)
    mask = net.given(allowed & (distance >= 0) & (distance <= 70))
    y = net.add("Attention", q, k, v, mask)
    expected, (node,) = net.expected([y])[0], net.nodes
    net.opset = 25
    node.attribute.extend([helper.make_attribute("is_causal", 1), helper.make_attribute("left_window_size", 70)])
    with running(monkeypatch, "quads", net.model([y])) as run:
        actual = run(net.feeds | {mask: allowed})
    np.testing.assert_allclose(actual, expected, rtol=0, atol=TOLERANCES["fp16"] * np.abs(expected).max())


def test_which_masks_of_indices_have_clear_keys():
    query, key = Var("query", 90), Var("key", 200)
    assert clear_keys((key <= query + 7) & (query - key <= 30), query, key) == ([query - 30], [query + 8])
    firsts, ends = clear_keys((key <= query + 7) & (query - key <= 30) & (key < 150), query, key)
    assert firsts == [query - 30] and set(ends) == {query + 8, lift(150)}
    assert clear_keys((key <= query + 7) & (query - key <= 30) & (key % 16 < 9), query, key) is None
    for uneven in (key // 16 <= query // 16, key <= query % 16, 2 * key <= query, (key <= query) | (key > 150)):
        assert clear_keys(uneven, query, key) is None


def drawn_attention(net, draw):
    """ONNX's own operator, over a range of lengths, with grouped heads and a value of another width."""
    depth, columns = draw.choice([8, 20, 40, 64, 80, 160]), draw.choice([6, 24, 64, 72, 160])
    q, k, v = net.input(1, 4, "n", depth), net.input(1, 2, "n", depth), net.input(1, 2, "n", columns)
    is_causal = draw.random() < 0.5
    net.add("Attention", q, k, v, is_causal=is_causal, softcap=draw.choice([0.0, 5.0]))
    shapes = [(1, 4, "n", depth), (1, 2, "n", depth), (1, 2, "n", columns)]
    runs = [
        {
            name: net.normal(*(n if size == "n" else size for size in shape))
            for name, shape in zip((q, k, v), shapes, strict=True)
        }
        for n in (1, 33, 150)
    ]
    return runs, is_causal


@pytest.mark.parametrize("seed", [0, *slow(*range(1, 12))])
@pytest.mark.parametrize("kernel", ["plain", "quads", *slow("pieces")])
def test_a_drawn_schedule_of_a_drawn_attention(monkeypatch, kernel, seed):
    draw, net = random.Random(seed), Net(opset=23, seed=seed)
    runs, is_causal = drawn_attention(net, draw)
    with running(monkeypatch, kernel, model := net.model(), draw.choice, is_causal, dims={"n": (1, 150)}) as run:
        for feeds in runs:
            assert_agrees(kernel, run, model, feeds)
