"""The exported `run` gives the Python runtime's bytes."""

import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import vkplan
from support import node_cases
from support.decoders import NEW, PAST, decoder, tokens
from support.environment import require_matrices
from support.exported import assert_same_bytes_from_c
from support.marks import seeds, slow
from support.net import Net
from support.random_graphs import RandomGraph
from support.text_models import constants, parse, ramp
from support.varying_graphs import VaryingGraph
from vkplan import backend
from vkplan.runtime.plan import read_plan

NODE_CASES = random.Random(0).sample(sorted(set(node_cases.names()) - set(node_cases.failures())), 300)


class FromC(backend.BackendRep):
    def _open(self, shapes, constants):
        plan = vkplan.compile(self._model, shapes=shapes, constants=constants)
        return SimpleNamespace(run=lambda feeds: assert_same_bytes_from_c(plan, feeds)[0])


@pytest.mark.parametrize("name", [*NODE_CASES[:10], *slow(*NODE_CASES[10:])])
def test_a_conformance_case(name):
    model, ((inputs, expected), *_), *_ = node_cases.load(name)
    assert len(FromC(model).run(inputs)) == len(expected)


@pytest.mark.parametrize("seed", seeds(3, 60))
@pytest.mark.parametrize("kind", [RandomGraph, VaryingGraph])
def test_a_random_graph(kind, seed):
    graph = kind(seed)
    sketch, ranges = graph.grow(), {name: (min(sizes), max(sizes)) for name, sizes in graph.ranged.items()}
    options = {"precision": graph.pick(["fp32", "fp16"]), "storage": ["image", "auto", "buffer"][seed % 3]}
    plan = vkplan.compile(sketch.model(), dims=ranges | getattr(graph, "bounds", {}), **options)
    assert_same_bytes_from_c(plan, *sketch.feeds(graph.ranged))


def test_a_decoder_with_state():
    plan = vkplan.compile(decoder("grouped"), state="auto", dims={"batch": 1, NEW: (1, 4), PAST: (0, 40)})
    assert_same_bytes_from_c(plan, tokens(4, 4), *(tokens(1, total, seed=total) for total in range(5, 40)))


def test_random_operators_count_the_runs_but_not_the_sample():
    model = parse("(float[64] x) => (float[64] y, float[64] z)", "y = RandomUniformLike(x) z = Neg(x)")
    first, second = assert_same_bytes_from_c(vkplan.compile(model, sample={"x": ramp(64)}), *[{"x": ramp(64)}] * 2)
    assert (first["y"] != second["y"]).any()


def test_loops_branches_and_sizes_that_the_data_decide():
    halving = """b (int64 i, bool go, float[n] s) => (bool on, float[n] next) {
        next = Mul(s, half)  top = ReduceMax<keepdims = 0>(next)  on = Greater(top, one) }"""
    choice = (
        "then_branch = t () => (float[n] a) { a = Neg(less) }, else_branch = e () => (float[n] b) { b = Floor(less) }"
    )
    nodes = f"""less = Loop <body = {halving}> ("", flag, x)  y = If <{choice}> (flag)  places = NonZero(y)"""
    model = parse("(float[n] x, bool flag) => (y, places)", constants(half=0.5, one=1.0) + nodes)
    runs = [{"x": ramp(size), "flag": flag} for size, flag in [(5, True), (40, True), (40, False), (1, False)]]
    assert_same_bytes_from_c(vkplan.compile(model, dims={"n": (1, 40)}), *runs)


def test_a_variant_whose_weights_are_repacked():
    require_matrices()
    net = Net()
    net.add("MatMul", net.input(256, 256), net.normal(256, 256))
    plan = vkplan.compile(net.model(), precision="fp16", target=["mali", vkplan.devices()[0]])
    assert plan.variants[1].repacking
    assert_same_bytes_from_c(plan, net.feeds)


def test_a_plan_of_version_1():
    plan = read_plan(Path(__file__).parents[2] / "fixtures/version1.vkplan")
    assert_same_bytes_from_c(plan, *({"ids": np.arange(n) % 5, "x": np.sin(ramp(n, 3))} for n in (1, 7, 40)))
