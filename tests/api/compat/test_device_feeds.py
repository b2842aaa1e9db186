"""The pool takes DeviceTensors and gives them, and reads back only those whose value it pins."""

import numpy as np

import vkplan
from support.oracle import single
from support.small_models import normal
from vkplan.compat.planner import Planner
from vkplan.compat.pool import PlanPool
from vkplan.compiler.api import FrozenModel, load_model


def test_only_a_pinned_tensor_comes_to_the_host(monkeypatch):
    model, x = single("Reshape", {"x": normal(12), "to": np.int64([3, 4])}), normal(12)
    pool = PlanPool(Planner(FrozenModel.of(load_model(model)), None))
    fetched, fetch = [], vkplan.DeviceTensor.numpy
    monkeypatch.setattr(vkplan.DeviceTensor, "numpy", lambda tensor: fetched.append(tensor.dtype) or fetch(tensor))
    with vkplan.load(vkplan.compile(single("Neg", {"x": x}))) as other:
        for shape in ((3, 4), (6, 2), (3, 4)):
            feeds = {"x": other.to_device(x), "to": other.to_device(np.int64(shape))}
            np.testing.assert_array_equal(fetch(pool.run(feeds, on_device=["y0", "absent"])["y0"]), x.reshape(shape))
    assert set(fetched) == {np.dtype(np.int64)}
