"""The descriptor sets of dispatches."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

from vkplan.runtime import vk
from vkplan.runtime.device import Scope
from vkplan.runtime.format.records import Binding, Dispatch
from vkplan.runtime.memory import Buffer
from vkplan.runtime.pipelines import Pipeline, descriptor_type
from vkplan.runtime.rebinding import descriptor_write

Descriptor: TypeAlias = dict[str, vk.Struct]  # the field of a VkWriteDescriptorSet that names the resource

_UPDATE_AFTER_BIND = 2  # a descriptor pool's flag, which the bindings lack


def buffer_descriptor(buffer: Buffer, offset: int, nbytes: int) -> Descriptor:
    return {"pBufferInfo": vk.ffi.new("VkDescriptorBufferInfo*", [buffer.handle, offset, nbytes])}


def descriptor_sets(
    scope: Scope,
    dispatches: Sequence[Dispatch],
    pipelines: Sequence[Pipeline],
    descriptor_of: Callable[[Binding], Descriptor],
    rebinds: bool = False,
) -> vk.Struct:
    """An array with one for each dispatch."""
    device, sets = scope.device, vk.ffi.new("VkDescriptorSet[]", len(dispatches))
    if not dispatches:
        return sets
    counts = Counter(descriptor_type(binding) for dispatch in dispatches for binding in dispatch.bindings)
    flags = _UPDATE_AFTER_BIND * rebinds
    pool = vk.VkDescriptorPoolCreateInfo(flags=flags, maxSets=len(dispatches), pPoolSizes=list(counts.items()))
    info = vk.VkDescriptorSetAllocateInfo(
        descriptorPool=scope.create("DescriptorPool", pool), pSetLayouts=[pipeline.set_layout for pipeline in pipelines]
    )
    device.check(vk.lib.vkAllocateDescriptorSets(device.handle, vk.ffi.addressof(info), sets), "loading the plan")
    writes = [
        descriptor_write(descriptor_set, slot, descriptor_type(binding), **descriptor_of(binding))
        for descriptor_set, dispatch in zip(sets, dispatches, strict=True)
        for slot, binding in enumerate(dispatch.bindings)
    ]
    array = vk.ffi.new("VkWriteDescriptorSet[]", writes)
    vk.lib.vkUpdateDescriptorSets(device.handle, len(writes), array, 0, vk.ffi.NULL)
    return sets
