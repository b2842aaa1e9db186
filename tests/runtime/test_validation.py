"""The runtime under the Khronos validation layer."""

from pathlib import Path

import numpy as np
import pytest

from support.plans import Builder
from support.validation import validate_plans, validate_python
from vkplan.runtime import vk
from vkplan.runtime.format.records import Barrier


@pytest.mark.parametrize("version", [(1, 1), vk.NEWEST_VERSION])
def test_the_runtime_uses_vulkan_correctly(version):
    """Asked for 1.1, the layer insists that later features come through their extensions."""
    code = f"import pytest; from vkplan.runtime import vk; vk.NEWEST_VERSION = {version}; exit(pytest.main())"
    names = ("steps", "tensors", "survival", "device", "memory", "slices")
    files = [Path(__file__).with_name(f"test_{name}.py") for name in names]
    quick = "not (many_runs or people or cast or wrong or threads or no_driver or no_loader or announced or each_point)"
    assert validate_python("-c", code, "-qs", "-p", "no:cacheprovider", "-k", quick, *files) == []


def chain(*between):
    b = Builder()
    x, middle, y = b.port("input", "x", [4]), b.span("arena"), b.port("output", "y", [4])
    first, second = (b.dispatch("y[i] = x[i] + 1.0", 4, x=source, y=to) for source, to in [(x, middle), (middle, y)])
    return b.plan(first, *between, second), {"x": np.zeros(4)}


def test_the_layer_sees_a_missing_barrier():
    (outputs,), errors = validate_plans(chain(Barrier()))
    assert (outputs["y"].tolist(), errors) == ([2] * 4, [])
    _, errors = validate_plans(chain())
    assert any("SYNC-HAZARD-READ-AFTER-WRITE" in error for error in errors)
