"""What a driver's compiler reports of each kernel, through VK_KHR_pipeline_executable_properties."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from vkplan.runtime import vk
from vkplan.runtime.adapter import enumerate_all, text
from vkplan.runtime.device import Device, Scope, open_device
from vkplan.runtime.pipelines import build_pipelines
from vkplan.runtime.plan import Plan
from vkplan.runtime.rebinding import movable_ports
from vkplan.runtime.requirements import check_requirements

# Vulkan leaves the names to each driver. Where one gives several of these, the first says the most.
_REGISTER_NAMES = (
    "vgprs",
    "numusedvgprs",
    "register count",
    "number of gprs",
    "gprs",
    "max live registers",
    "registers used",
    "temp count",
    "overall register footprint per shader instance",
)
_SPILL_NAMES = (
    "spilled vgprs",
    "spill count",
    "spills",
    "spills to memory",
    "tmu spills",
    # These count all private memory, in which an array that is indexed by a variable lies too.
    "stp count",
    "local memory size",
    "slm size",
    "scratch memory size",
    "scratchmemusageinbytes",
    "scratch memory usage per shader instance",
)
_UNION_MEMBERS = ("b32", "i64", "u64", "f64")  # by VkPipelineExecutableStatisticFormatKHR


@dataclass(frozen=True)
class Statistics:
    """One kernel's. The units are the driver's own: spills may be registers, instructions or bytes, but 0 is none."""

    raw: Mapping[str, int | float]  # by the driver's names; empty if it reports nothing

    @property
    def registers(self) -> int | None:
        return self._count(_REGISTER_NAMES)

    @property
    def spills(self) -> int | None:
        return self._count(_SPILL_NAMES)

    def _count(self, names: tuple[str, ...]) -> int | None:
        values = {name.casefold(): value for name, value in self.raw.items()}
        # A driver may fill only the low word: "Local Memory Size" comes as 2**36 where it means 0.
        return next((int(values[name]) & 0xFFFFFFFF for name in names if name in values), None)


def dispatch_statistics(plan: Plan, device: int | str | None = None) -> list[Statistics]:
    """For each of `plan.dispatches`. This builds their pipelines anew, and runs and allocates nothing."""
    opened = open_device(device)
    check_requirements(plan, opened.adapter)
    if "pipelineExecutableInfo" not in opened.adapter.enabled:
        return [Statistics({}) for _ in plan.dispatches]
    with Scope(opened) as scope:
        movable = movable_ports(plan, scope.device)
        pipelines = build_pipelines(scope, replace(plan, setup=()), movable, capture_statistics=True)
        found = {pipeline: _read(opened, pipeline.handle) for pipeline in set(pipelines)}
    return [found[pipeline] for pipeline in pipelines]


def _read(device: Device, pipeline: vk.Handle) -> Statistics:
    """A driver may compile a kernel for several subgroup sizes. Keep the largest of each value."""
    raw: dict[str, int | float] = {}
    for name, value in _reported(device, pipeline):
        raw[name] = max(value, raw.get(name, value))
    return Statistics(raw)


def _reported(device: Device, pipeline: vk.Handle) -> Iterator[tuple[str, int | float]]:
    def ask(name: str, ctype: str, structure_type: int, about: vk.Struct) -> Any:
        function = vk.ffi.cast(f"PFN_{name}", vk.lib.vkGetDeviceProcAddr(device.handle, name.encode()))
        return enumerate_all(function, ctype, device.handle, vk.ffi.addressof(about), blank={"sType": structure_type})

    executables = ask(
        "vkGetPipelineExecutablePropertiesKHR",
        "VkPipelineExecutablePropertiesKHR",
        vk.VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_PROPERTIES_KHR,
        vk.VkPipelineInfoKHR(pipeline=pipeline),
    )
    for index in range(len(executables)):
        statistics = ask(
            "vkGetPipelineExecutableStatisticsKHR",
            "VkPipelineExecutableStatisticKHR",
            vk.VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR,
            vk.VkPipelineExecutableInfoKHR(pipeline=pipeline, executableIndex=index),
        )
        for statistic in statistics:
            yield text(statistic.name), getattr(statistic.value, _UNION_MEMBERS[statistic.format])
