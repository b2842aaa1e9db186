"""Seeded random graphs against onnxruntime. VKPLAN_RANDOM_GRAPHS sets how many."""

import os

import numpy as np
import onnxruntime
import pytest

import vkplan
from support.random_graphs import RandomGraph
from support.varying_graphs import VaryingGraph

COUNT = int(os.environ.get("VKPLAN_RANDOM_GRAPHS", "120"))
TOLERANCES = {"fp32": {"rtol": 1e-3, "atol": 1e-4}, "fp16": {"rtol": 3e-2, "atol": 3e-2}}


def check(graph, **options):
    sketch, precision = graph.grow(), graph.pick(["fp32", "fp32", "fp32", "fp16"])
    layout = {"elempack": graph.pick(["auto", "auto", 1, 4, 8]), "storage": graph.pick(["auto", "buffer", "image"])}
    sketch.check(graph.ranged, precision=precision, **layout, **TOLERANCES[precision], **options)


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_graph_agrees_with_onnxruntime(seed):
    check(RandomGraph(seed))


@pytest.mark.parametrize("seed", range(COUNT // 2))
def test_one_plan_serves_runs_that_differ_in_form(seed):
    graph = VaryingGraph(seed)
    check(graph, dims=graph.bounds)


@pytest.mark.parametrize("seed", range(COUNT // 2, COUNT // 2 + COUNT // 15))
def test_inference_session_serves_them_without_being_told_anything(seed):
    graph, options = VaryingGraph(seed), onnxruntime.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    model = graph.grow().model().SerializeToString()
    sessions = vkplan.InferenceSession(model), onnxruntime.InferenceSession(model, options)
    for feeds in graph.sketch.feeds(graph.ranged):
        for ours, theirs in zip(*(session.run(None, feeds) for session in sessions), strict=True):
            for a, b in zip(ours, theirs, strict=True) if isinstance(theirs, list) else [(ours, theirs)]:
                np.testing.assert_allclose(a, b, **TOLERANCES["fp32"], strict=True)
