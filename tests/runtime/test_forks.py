"""A forked child is told to use spawn. It never hangs, and never touches what its parent has on the device."""

import os

import pytest

from support.processes import run_script

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

PRELUDE = """
import gc, os, signal, sys, threading
import numpy as np
import pytest
import vkplan
from support.plans import doubling
from vkplan.runtime import device, vk

plan, x = doubling(), {"x": np.ones(8, np.float32)}

def in_child(work):
    if not (pid := os.fork()):
        signal.alarm(60)  # a hang fails the test
        work()
        sys.exit(7)  # with the exit handlers
    assert (code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) == 7, code

def refused(*calls):
    for call in calls:
        with pytest.raises(vkplan.DeviceError, match="spawn"):
            call()

def works():
    assert (vkplan.load(plan).run(x)["y"] == 3).all()
"""

AFTER_USE = """
from support.text_models import parse
model, rows = parse("(float[n,3] x) => (y)", "y = Neg(x)"), np.ones((2, 3), np.float32)
session, inference = vkplan.load(plan), vkplan.InferenceSession(model)
inference.run(None, {"x": rows})
tensor, array, pending = session.to_device(x["x"]), session.empty(8), session.submit(x)

def child():
    global session, inference, tensor, array, pending
    calls = []
    vk.lib = type("Driver", (), {"__getattr__": lambda _, name: calls.append(name)})()
    refused(
        lambda: session.run(x), lambda: session.submit(x), lambda: session.profile(x), lambda: session.empty(8),
        lambda: session.to_device(rows), tensor.numpy, pending.result, lambda: vkplan.load(plan),
        lambda: inference.run(None, {"x": rows}), lambda: inference.run(None, {"x": rows[:1]}),
        lambda: vkplan.InferenceSession(model).run(None, {"x": rows}),
    )
    os.environ["VKPLAN_DEVICE"] = "0"
    assert vkplan.compile(model, dims={"n": 2}).target == vkplan.devices()[0]
    session.close()
    del session, inference, tensor, array, pending
    gc.collect()
    assert not calls
    together = threading.Barrier(9)
    for _ in range(8):  # these take over the stacks of the driver's threads
        threading.Thread(target=together.wait).start()
    together.wait()

def hold_the_locks():
    with session._lock, device.open_device().queue_lock, inference._plans._lock:
        holding.set()
        forked.wait()

holding, forked = threading.Event(), threading.Event()
threading.Thread(target=hold_the_locks, daemon=True).start()
holding.wait()
in_child(child)
forked.set()
assert (pending.result()["y"] == 3).all() and (session.run({"x": tensor}, out={"y": array})["y"] == 3).all()
"""

BEFORE_USE = """
from support.text_models import parse
inference = vkplan.InferenceSession(parse("(float[8] x) => (y)", "y = Neg(x)"))
assert not device._adapters.cache_info().currsize
in_child(lambda: np.testing.assert_array_equal(inference.run(None, x)[0], -x["x"]))
in_child(works)
if vkplan.devices()[0].kind == "software":
    in_child(works)
    from dataclasses import replace
    adapter = device._adapters()[0]
    adapter.target = replace(adapter.target, kind="discrete")
in_child(lambda: refused(works))
works()
"""


def test_a_child_forked_after_use():
    run_script(PRELUDE + AFTER_USE)


def test_a_child_forked_before_a_device_is_opened():
    run_script(PRELUDE + BEFORE_USE)
