import json
import os
from unittest import mock

import pytest

from support import drivers
from support.plans import doubling, every_step
from support.processes import run_script
from vkplan.runtime import vk
from vkplan.runtime.device import open_device
from vkplan.runtime.session import Session
from vkplan.runtime.statistics import Statistics, dispatch_statistics

_ON_A_DEVICE_THAT_ONLY_COMPILES = """
import json
from support.plans import Builder
from vkplan.runtime.statistics import dispatch_statistics

b = Builder()
x, y = b.port("input", "x", [4096]), b.port("output", "y", [64])

def keeping(count):
    each = range(count)
    start = "".join(f"float s{n} = x[i + {n}];" for n in each)
    turn = "".join(f"s{n} = s{n} * s{(n + 1) % count} + x[k + i];" for n in each)
    total = "+".join(f"s{n}" for n in each)
    return b.dispatch(f"{start} for (int k = 0; k < int(x[0]); k++) {{ {turn} }} y[i] = {total}", 64, x=x, y=y)

found = dispatch_statistics(b.plan(keeping(2), keeping(100), keeping(300), keeping(2)))
print(json.dumps([[each.registers, each.spills, each.raw["VGPRs"]] for each in found]))
"""


@pytest.mark.parametrize(
    ("raw", "registers", "spills"),
    [
        ({"SGPRs": 128, "Spilled SGPRs": 3, "Spilled VGPRs": 9, "VGPRs": 256, "Pre-Sched VGPRs": 300}, 256, 9),
        ({"numUsedSgprs": 30, "numUsedVgprs": 41, "scratchMemUsageInBytes": 0}, 41, 0),
        ({"Register Count": 18, "Stack Size": 0, "Local Memory Size": 68719476736}, 18, 0),
        ({"Register Count": 255, "Local Memory Size": 68719476736 + 48}, 255, 48),
        ({"SLM size": 64, "Spills to reg": 7, "Spills to memory": 2, "Number of GPRs": 255}, 255, 2),
        ({"SLM Size": 64, "Number of GPRs": 255}, 255, 64),
        ({"Scratch Memory Size": 2048, "Spill Count": 12, "Fill Count": 20, "Max live registers": 140}, 140, 12),
        ({"Instruction Count": 388, "Scratch Memory Size": 0}, None, 0),
        ({"Half-registers used": 4, "Registers used": 12, "STP Count": 5, "LDP Count": 6}, 12, 5),
        ({"Cycles": 1.5, "Spills": 0, "Spill cost": 0, "Registers used": 31}, 31, 0),
        ({}, None, None),
    ],
)
def test_each_drivers_names_are_understood(raw, registers, spills):
    assert (Statistics(raw).registers, Statistics(raw).spills) == (registers, spills)


def test_a_real_compiler_reports_registers_and_spills():
    with mock.patch.dict(os.environ, drivers.radv("navi31")):
        few, many, too_many, few_again = json.loads(run_script(_ON_A_DEVICE_THAT_ONLY_COMPILES))
    assert few == few_again and 0 < few[0] == few[2] < 100 <= many[0] <= 256
    assert few[1] == many[1] == 0 and too_many[1] >= 300 - 256


def test_asking_allocates_and_keeps_nothing(driver, tmp_path):
    plan, device = every_step(), open_device()
    before = set(device.live_objects)
    found = dispatch_statistics(plan)
    assert [bool(each.raw) for each in found] == ["pipelineExecutableInfo" in device.adapter.enabled] * len(
        plan.dispatches
    )
    assert "vkAllocateMemory" not in driver.calls and device.live_objects <= before
    assert not any((tmp_path / "cache").rglob("*"))


def test_a_load_captures_nothing():
    with mock.patch.object(vk, "VkComputePipelineCreateInfo", wraps=vk.VkComputePipelineCreateInfo) as info:
        Session(doubling()).close()
    assert [call.kwargs["flags"] for call in info.call_args_list] == [0]
