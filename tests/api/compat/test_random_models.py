"""Random models whose ranks, broadcasts and loops vary from run to run, met by one session and then by another."""

import os

import pytest

from support.growing import agree
from support.varying_graphs import VaryingGraph

COUNT, QUICK = int(os.environ.get("VKPLAN_RANDOM_GRAPHS", "120")), 2


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.slow] * (n >= QUICK)) for n in range(COUNT)])
def test_a_second_session_agrees_and_compiles_nothing(work, seed):
    sketch = (graph := VaryingGraph(seed)).grow()
    model, runs = sketch.model(), sketch.feeds(graph.ranged)
    agree(model, runs, tolerance=1e-3)
    work.imports = 0
    agree(model, runs[::-1], tolerance=1e-3)
    assert work.imports == 0
