"""What a plan's steps refer to, on the device."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from vkplan.runtime import vk
from vkplan.runtime.commands import Commands
from vkplan.runtime.device import Scope
from vkplan.runtime.format.records import ALIGNMENT, Binding, Span
from vkplan.runtime.mapping import bytes_of
from vkplan.runtime.memory import Allocation, Array, Buffer, Texture, warn_if_displaced
from vkplan.runtime.pipelines import build_pipelines, descriptor_type
from vkplan.runtime.plan import Plan
from vkplan.runtime.rebinding import Rebinder, descriptor_write, movable_ports
from vkplan.runtime.upload import gaps, uploading

GRID_BYTES = 12
_UPDATE_AFTER_BIND = 2  # a descriptor pool's flag, which the bindings lack


def wants_poison() -> bool:
    """Whether memory that a run must write before it reads is to start as NaN."""
    return os.environ.get("VKPLAN_POISON", "0") not in ("", "0")


class Shared:
    """What all of a session's runs use: pipelines, weights, and the arena and the state, in which runs take turns."""

    def __init__(self, scope: Scope, plan: Plan) -> None:
        device = scope.device

        def buffers(role: str) -> dict[int, Buffer]:
            sizes = {index: block.nbytes for index, block in enumerate(plan.blocks) if block.role == role}
            return {n: Buffer(scope, size, *device.memory.places_of_block(role, size)) for n, size in sizes.items()}

        def textures(constant: bool) -> dict[int, Texture]:
            return {
                n: Texture(scope, image) for n, image in enumerate(plan.images) if (image.data is not None) == constant
            }

        # What comes last moves to the host if the device is full. Weights lose least by that: they are only read.
        arena, scratch_images = buffers("arena") | buffers("state"), textures(constant=False)
        weight_images, weights = textures(constant=True), buffers("weights")
        self.blocks = arena | weights
        self.textures = [texture for _, texture in sorted((scratch_images | weight_images).items())]
        contents = {"weights": _memory_of(weights, weight_images), "activations": _memory_of(arena, scratch_images)}
        warn_if_displaced(device, contents)
        with uploading(device) as uploader:
            for index, buffer in weights.items():
                held = (c for c in plan.constants if c.span.block == index)
                uploader.zero(buffer, ((c.span.offset, memoryview(c.data).nbytes) for c in held))
            for constant in plan.constants:
                if constant.span.block in self.blocks:
                    uploader.write(self.blocks[constant.span.block], constant.span.offset, bytes_of(constant.data))
            for texture, image in zip(self.textures, plan.images, strict=True):
                uploader.initialise(texture, image)
        self.movable_ports = movable_ports(plan, device)
        self.pipelines = build_pipelines(scope, plan, self.movable_ports)
        self.runs_started = 0
        # The host has no more use for the weights. Slices are copied because each keeps a whole plan file alive.
        constants = (replace(c, data=b"" if c.span.block in self.blocks else bytes(c.data)) for c in plan.constants)
        self.plan = replace(plan, constants=tuple(constants), images=())


def _memory_of(*groups: Mapping[int, Buffer | Texture]) -> list[Allocation]:
    return [resource.memory for group in groups for resource in group.values()]


class Resources:
    """The shared resources, and those that each run in flight needs for itself."""

    def __init__(self, scope: Scope, shared: Shared) -> None:
        self.plan = plan = shared.plan
        self.pipelines = shared.pipelines
        self.textures = shared.textures
        self.shared = shared
        read = {
            binding.resource.block
            for dispatch in plan.dispatches
            for binding in dispatch.bindings
            if isinstance(binding.resource, Span) and not binding.written
        }
        places = scope.device.memory.places_of_block
        own = {
            index: Buffer(scope, block.nbytes, *places(block.role, block.nbytes, index in read))
            for index, block in enumerate(plan.blocks)
            if index not in shared.blocks
        }
        warn_if_displaced(scope.device, {"inputs and outputs": _memory_of(own)})
        self.blocks = [buffer for _, buffer in sorted((shared.blocks | own).items())]
        for block, buffer in zip(plan.blocks, self.blocks, strict=True):
            if block.role == "control":
                buffer.mapped[:] = 0
        if constants := [constant for constant in plan.constants if constant.data]:
            with uploading(scope.device) as uploader:
                for constant in constants:
                    uploader.write(self.blocks[constant.span.block], constant.span.offset, bytes_of(constant.data))
        # The symbols, the run number and the derived sizes come first, and then room for the grid of each dispatch.
        self.grids_offset = (4 * len(plan.symbols + plan.derived) // ALIGNMENT + 1) * ALIGNMENT
        self.parameters = Buffer(scope, self.grids_offset + GRID_BYTES * len(self.pipelines), "upload", "control")
        self.descriptor_sets = self._describe(scope, rebinds=bool(shared.movable_ports))
        self.rebinders = {
            span: Rebinder(span, self.blocks[span.block], slots, self.descriptor_sets)
            for span, slots in shared.movable_ports.items()
        }

    def word(self, span: Span) -> Array:
        """The first int32 of a control span."""
        return self.blocks[span.block].mapped[span.offset : span.offset + 4].view(np.int32)

    def record_poison(self, commands: Commands) -> None:
        """Fill with NaN all that a run should write before it reads."""
        commands.begin()
        for index, block in enumerate(self.plan.blocks):
            if block.role not in ("arena", "output"):
                continue
            kept = ((c.span.offset, c.span.nbytes) for c in self.plan.constants if c.span.block == index)
            for offset, nbytes in gaps(kept, block.nbytes // 4 * 4):
                commands.fill(self.blocks[index], offset, nbytes, 0xFFFFFFFF)
        colour = vk.ffi.new("VkClearColorValue*", {"uint32": [0xFFFFFFFF] * 4})
        for texture in self.textures:
            if not texture.constant:
                layout = vk.VK_IMAGE_LAYOUT_GENERAL
                vk.vkCmdClearColorImage(commands.handle, texture.handle, layout, colour, 1, [texture.whole])
        commands.end()

    def _describe(self, scope: Scope, rebinds: bool) -> vk.Struct:
        """Make a descriptor set for each dispatch."""
        device, dispatches = scope.device, self.plan.dispatches_and_setup
        sets = vk.ffi.new("VkDescriptorSet[]", len(dispatches))
        if not dispatches:
            return sets
        counts = Counter(descriptor_type(binding) for dispatch in dispatches for binding in dispatch.bindings)
        flags = _UPDATE_AFTER_BIND * rebinds
        pool = vk.VkDescriptorPoolCreateInfo(flags=flags, maxSets=len(dispatches), pPoolSizes=list(counts.items()))
        info = vk.VkDescriptorSetAllocateInfo(
            descriptorPool=scope.create("DescriptorPool", pool),
            pSetLayouts=[pipeline.set_layout for pipeline in self.pipelines],
        )
        device.check(vk.lib.vkAllocateDescriptorSets(device.handle, vk.ffi.addressof(info), sets), "loading the plan")
        writes = [
            descriptor_write(descriptor_set, slot, descriptor_type(binding), **self._descriptor(binding))
            for descriptor_set, dispatch in zip(sets, dispatches, strict=True)
            for slot, binding in enumerate(dispatch.bindings)
        ]
        array = vk.ffi.new("VkWriteDescriptorSet[]", writes)
        vk.lib.vkUpdateDescriptorSets(device.handle, len(writes), array, 0, vk.ffi.NULL)
        return sets

    def _descriptor(self, binding: Binding) -> dict[str, vk.Struct]:
        resource = binding.resource
        if isinstance(resource, int):
            image = {"imageView": self.textures[resource].view, "imageLayout": vk.VK_IMAGE_LAYOUT_GENERAL}
            return {"pImageInfo": vk.ffi.new("VkDescriptorImageInfo*", image)}
        if isinstance(resource, Span):
            extent = [self.blocks[resource.block].handle, resource.offset, resource.nbytes]
        else:
            extent = [self.parameters.handle, 0, self.grids_offset]
        return {"pBufferInfo": vk.ffi.new("VkDescriptorBufferInfo*", extent)}
