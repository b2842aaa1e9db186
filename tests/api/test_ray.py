import importlib.util
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

import vkplan
from support.environment import unavailable
from support.oracle import reference
from support.small_models import convolutions, normal

EXAMPLE = Path(__file__).parents[2] / "examples/ray_batches.py"

# In a process of its own, since Ray installs signal handlers and threads.
DRIVER = """
import pickle, runpy, sys
import ray

ray.init(address="local", num_cpus=3, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20,
         _node_ip_address="127.0.0.1")
example = runpy.run_path(sys.argv[1])
plan, rows = pickle.load(open("job", "rb"))
results = example["infer"](plan, ray.data.from_items(rows), actors=2).take_all()
pickle.dump(results, open("results", "wb"))

sys.argv = ["ray_batches.py", "model.onnx", "--size", "6", "--actors", "1"]
example["main"]()
"""


def test_the_example_runs_a_plan_over_a_data_set(tmp_path):
    if not importlib.util.find_spec("ray"):
        unavailable("ray is not installed")
    model, images = convolutions(("batch", 3, 6, 6)), normal(21, 3, 6, 6)
    onnx.save(model, tmp_path / "model.onnx")
    plan = vkplan.compile(model, dims={"batch": (1, 8)})
    (tmp_path / "job").write_bytes(pickle.dumps((plan, [{"id": at, "x": x} for at, x in enumerate(images)])))
    # Keep Ray on loopback. Without this file it asks the clouds' metadata services where it is, even with reports off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    local = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    driver = subprocess.run(
        [sys.executable, "-c", DRIVER, EXAMPLE], cwd=tmp_path, env=os.environ | local, capture_output=True, timeout=300
    )
    assert driver.returncode == 0, driver.stderr.decode()[-3000:]
    assert b"50 rows, each with 'head' of shape (3, 6, 6)" in driver.stdout
    rows = sorted(pickle.loads((tmp_path / "results").read_bytes()), key=lambda row: row["id"])
    assert [row["id"] for row in rows] == list(range(21))
    np.testing.assert_allclose([row["head"] for row in rows], reference(model, {"x": images})["head"], atol=1e-5)
