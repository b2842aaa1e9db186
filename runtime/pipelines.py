"""Building a plan's pipelines."""

import hashlib
import os
import sys
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from vkplan.runtime import vk
from vkplan.runtime.cache import Cache
from vkplan.runtime.device import Device, Scope
from vkplan.runtime.durations import fits_a_submit, most_seconds
from vkplan.runtime.format.records import Binding, Dispatch, Shader, Span
from vkplan.runtime.plan import Plan
from vkplan.runtime.rebinding import Slot
from vkplan.runtime.teamwork import spread

PIPELINE_CACHE = Cache("pipelines", max_bytes=1 << 30, max_entries=256)
# The number of a slice's first workgroup. vkCmdDispatchBase would need none, but a driver has been seen to ignore its
# base once it has built the same shader without that ability.
PUSHED_BYTES = 4
_MAY_BE_SLICED = 1000  # the id of a specialisation constant, without which a shader need not read that number
_REQUIRE_FULL_SUBGROUPS = 2  # a shader stage flag, which the bindings define as None
_ROBUSTNESS_DISABLED = 1
_UPDATE_AFTER_BIND_POOL = 2  # a set layout's flag, which the bindings lack

_Slots: TypeAlias = tuple[tuple[int, bool], ...]  # each one's descriptor type, and whether it changes between runs
_Constants: TypeAlias = tuple[tuple[int, int], ...]  # the id and value of each specialisation constant
_Key: TypeAlias = tuple[int, _Constants, _Slots]  # with the shader first


@dataclass(frozen=True)
class Pipeline:
    handle: vk.Handle
    layout: vk.Handle
    set_layout: vk.Handle


def descriptor_type(binding: Binding) -> int:
    if isinstance(binding.resource, Span):
        return int(vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER)
    if isinstance(binding.resource, int):
        return int(vk.VK_DESCRIPTOR_TYPE_STORAGE_IMAGE if binding.written else vk.VK_DESCRIPTOR_TYPE_SAMPLED_IMAGE)
    return int(vk.VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER)


def bind(commands: vk.Handle, pipeline: Pipeline, descriptor_set: vk.Struct, first_workgroup: int = 0) -> None:
    """Record all that comes before a dispatch. `descriptor_set` is a pointer to it."""
    lib, compute = vk.lib, vk.VK_PIPELINE_BIND_POINT_COMPUTE
    lib.vkCmdBindPipeline(commands, compute, pipeline.handle)
    lib.vkCmdBindDescriptorSets(commands, compute, pipeline.layout, 0, 1, descriptor_set, 0, vk.ffi.NULL)
    pushed = first_workgroup.to_bytes(PUSHED_BYTES, sys.byteorder)
    lib.vkCmdPushConstants(commands, pipeline.layout, vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, PUSHED_BYTES, pushed)


def build_pipelines(
    scope: Scope, plan: Plan, movable: dict[Span, list[Slot]], *, capture_statistics: bool = False
) -> list[Pipeline]:
    """Return the pipeline for each of the plan's dispatches, building each distinct one once.

    Those that capture statistics bypass the cache on disk, whose entries need not hold any.
    """
    moving = {slot.span for slots in movable.values() for slot in slots}
    keys = [_key(dispatch, plan, moving, scope.device) for dispatch in plan.dispatches_and_setup]
    distinct = list(dict.fromkeys(keys))
    if not distinct:
        return []
    layouts = {slots: _layouts(scope, slots) for slots in {slots for _, _, slots in distinct}}
    cache_key = _cache_key(scope.device, plan, distinct)
    stored = None if capture_statistics else PIPELINE_CACHE.read(cache_key)
    flags = vk.VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR if capture_statistics else 0
    with Scope(scope.device) as scratch:
        initial = vk.ffi.from_buffer(stored) if stored else None
        cache_info = vk.VkPipelineCacheCreateInfo(initialDataSize=len(stored or b""), pInitialData=initial)
        cache = scratch.create("PipelineCache", cache_info)
        modules = {index: _module(scratch, plan.shaders[index]) for index in {index for index, *_ in distinct}}

        pipelines: dict[_Key, Pipeline] = {}

        def build(key: _Key) -> None:
            index, constants, slots = key
            layout, set_layout = layouts[slots]
            handle = _compile(scope, cache, layout, modules[index], plan.shaders[index], constants, flags)
            pipelines[key] = Pipeline(handle, layout, set_layout)

        spread([partial(build, key) for key in distinct], os.cpu_count() or 1)
        if stored is None and not capture_statistics and (data := _cache_data(scope.device, cache)):
            PIPELINE_CACHE.write(cache_key, data)
    return [pipelines[key] for key in keys]


def _key(dispatch: Dispatch, plan: Plan, moving: set[Span], device: Device) -> _Key:
    may_be_sliced = not fits_a_submit(most_seconds([dispatch], device.target, plan))
    constants = (*enumerate(dispatch.constants), (_MAY_BE_SLICED, may_be_sliced))
    slots = tuple((descriptor_type(binding), binding.resource in moving) for binding in dispatch.bindings)
    return dispatch.shader, constants, slots


def _cache_key(device: Device, plan: Plan, keys: list[_Key]) -> str:
    driver = (device.target, list(device.adapter.properties.pipelineCacheUUID))
    digest = hashlib.sha256(repr((driver, keys, [shader.subgroup_size for shader in plan.shaders])).encode())
    for shader in plan.shaders:
        digest.update(shader.spirv)
    return digest.hexdigest()


def _cache_data(device: Device, cache: vk.Handle) -> bytes | None:
    size = vk.ffi.new("size_t*")
    vk.lib.vkGetPipelineCacheData(device.handle, cache, size, vk.ffi.NULL)
    data = vk.ffi.new("char[]", size[0])
    failed = vk.lib.vkGetPipelineCacheData(device.handle, cache, size, data)
    return None if failed else bytes(vk.ffi.buffer(data, size[0]))


def _layouts(scope: Scope, slots: _Slots) -> tuple[vk.Handle, vk.Handle]:
    bindings = [[slot, kind, 1, vk.VK_SHADER_STAGE_COMPUTE_BIT] for slot, (kind, _) in enumerate(slots)]
    flags = [vk.VK_DESCRIPTOR_BINDING_UPDATE_AFTER_BIND_BIT * moves for _, moves in slots]
    set_info = vk.VkDescriptorSetLayoutCreateInfo(
        pNext=vk.VkDescriptorSetLayoutBindingFlagsCreateInfo(pBindingFlags=flags) if any(flags) else None,
        flags=_UPDATE_AFTER_BIND_POOL * any(flags),
        pBindings=bindings,
    )
    set_layout = scope.create("DescriptorSetLayout", set_info)
    pushed = [vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, PUSHED_BYTES]
    info = vk.VkPipelineLayoutCreateInfo(pSetLayouts=[set_layout], pPushConstantRanges=[pushed])
    return scope.create("PipelineLayout", info), set_layout


def _module(scope: Scope, shader: Shader) -> vk.Handle:
    return scope.create("ShaderModule", vk.VkShaderModuleCreateInfo(codeSize=len(shader.spirv), pCode=shader.spirv))


def _compile(
    scope: Scope,
    cache: vk.Handle,
    layout: vk.Handle,
    module: vk.Handle,
    shader: Shader,
    constants: _Constants,
    flags: int,
) -> vk.Handle:
    device, adapter = scope.device, scope.device.adapter
    words = vk.ffi.new("uint32_t[]", [constant & 0xFFFFFFFF for _, constant in constants])
    specialisation = vk.VkSpecializationInfo(
        pMapEntries=[[name, 4 * n, 4] for n, (name, _) in enumerate(constants)],
        dataSize=4 * len(constants),
        pData=words,
    )
    pinned = shader.subgroup_size and adapter.max_pinned_subgroups
    full = shader.subgroup_size and "computeFullSubgroups" in adapter.enabled
    pin = vk.VkPipelineShaderStageRequiredSubgroupSizeCreateInfo(requiredSubgroupSize=shader.subgroup_size)
    # In a variable of its own: nested by value, it would not keep what it points to alive.
    stage = vk.VkPipelineShaderStageCreateInfo(
        pNext=pin if pinned else None,
        flags=_REQUIRE_FULL_SUBGROUPS if full else 0,
        stage=vk.VK_SHADER_STAGE_COMPUTE_BIT,
        module=module,
        pName="main",
        pSpecializationInfo=specialisation,
    )
    # The shaders guard their own accesses. Unless told not to, a driver may test every one again.
    unchecked = vk.VkPipelineRobustnessCreateInfoEXT(
        storageBuffers=_ROBUSTNESS_DISABLED, uniformBuffers=_ROBUSTNESS_DISABLED
    )
    can_uncheck = "pipelineRobustness" in adapter.enabled
    info = vk.VkComputePipelineCreateInfo(
        pNext=unchecked if can_uncheck else None, flags=flags, stage=stage, layout=layout
    )
    handle = vk.ffi.new("VkPipeline*")
    result = vk.lib.vkCreateComputePipelines(device.handle, cache, 1, vk.ffi.addressof(info), vk.ffi.NULL, handle)
    device.check(result, "building a pipeline")
    return scope.own(handle[0], vk.lib.vkDestroyPipeline)
