"""A plan that relies on how matrices lie across invocations tries that out when it is loaded."""

from dataclasses import replace

import pytest

import vkplan
from support import emulation, oracle
from support.emulation import emulated, nearest_target, runnable
from support.net import Net
from vkplan.compiler.codegen.accessors import KernelBuilder
from vkplan.compiler.codegen.kernels.quads import has_rows_in_quads, rely_on_quads
from vkplan.runtime.format.families import PRESETS
from vkplan.runtime.format.target import ROWS_IN_QUADS

pytestmark = pytest.mark.skipif(oracle.ON_EVALUATOR, reason="the evaluator has no matrices")


@pytest.fixture
def plan(monkeypatch):
    finish = KernelBuilder.finish
    monkeypatch.setattr(
        KernelBuilder, "finish", lambda builder, *rest: rely_on_quads(builder) or finish(builder, *rest)
    )
    net = Net()
    net.add("Relu", net.input(4))
    return vkplan.compile(net.model(), target=nearest_target("nvidia"))


def test_only_matrices_of_that_shape_have_rows_in_quads():
    assert [name for name, preset in PRESETS.items() if has_rows_in_quads(preset)] == ["nvidia", "nvidia-server"]
    assert not has_rows_in_quads(replace(PRESETS["nvidia"], fragments=((16, 8, 16),)))


def test_the_probe_is_saved_with_the_plan_and_passes(plan, tmp_path):
    assert ROWS_IN_QUADS in plan.features and [probe.feature for probe in plan.probes] == [ROWS_IN_QUADS]
    runnable(plan, "nvidia").save(tmp_path / "plan.vkplan")
    vkplan.load(tmp_path / "plan.vkplan").close()


@pytest.mark.parametrize("change", [("8 * (i / 4)", "8 * (1 - i / 4)"), ("quads(i).yx", "quads(i ^ 4).yx")])
def test_a_device_with_another_layout_is_refused_with_the_way_out(plan, monkeypatch, tmp_path, change):
    monkeypatch.setattr(emulation, "_QUADS", emulation._QUADS.replace(*change))
    emulated(plan).save(tmp_path / "plan.vkplan")
    with pytest.raises(vkplan.DeviceError, match=f"relies on {ROWS_IN_QUADS}.*target='device.json'"):
        vkplan.load(tmp_path / "plan.vkplan")
