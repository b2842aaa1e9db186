"""What a plan's steps refer to, on the device."""

import os
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from vkplan.runtime import vk
from vkplan.runtime.commands import Commands
from vkplan.runtime.descriptors import Descriptor, buffer_descriptor, descriptor_sets
from vkplan.runtime.device import Scope
from vkplan.runtime.format.records import ALIGNMENT, Binding, PlanRecord, Span
from vkplan.runtime.mapping import bytes_of
from vkplan.runtime.memory import Allocation, Array, Buffer, Texture, warn_if_displaced
from vkplan.runtime.pipelines import build_pipelines
from vkplan.runtime.plan import Plan
from vkplan.runtime.rebinding import Rebinder, movable_ports
from vkplan.runtime.repacking import once_repacked, repack
from vkplan.runtime.sharing import BorrowingPlan
from vkplan.runtime.upload import gaps, uploading

GRID_BYTES = 12


def wants_poison() -> bool:
    """Whether memory that a run must write before it reads is to start as NaN."""
    return os.environ.get("VKPLAN_POISON", "0") not in ("", "0")


def parameter_bytes(plan: PlanRecord) -> int:
    return _grids_offset(plan) + GRID_BYTES * len(plan.dispatches_and_setup)


def _grids_offset(plan: PlanRecord) -> int:
    """The symbols, the run number and the derived sizes come first, and then room for the grid of each dispatch."""
    return (4 * len(plan.symbols + plan.derived) // ALIGNMENT + 1) * ALIGNMENT


class Shared:
    """What all of a session's runs use: pipelines, weights, and the arena and the state, in which runs take turns."""

    def __init__(self, scope: Scope, plan: Plan) -> None:
        device, self._loan = scope.device, plan.loan if isinstance(plan, BorrowingPlan) else None

        def buffers(role: str) -> dict[int, Buffer]:
            sizes = {index: block.nbytes for index, block in enumerate(plan.blocks) if block.role == role}
            return {n: Buffer(scope, size, *device.memory.places_of_block(role, size)) for n, size in sizes.items()}

        def textures(constant: bool) -> dict[int, Texture]:
            own = ((n, image) for n, image in enumerate(plan.images) if not (self._loan and n in self._loan.images))
            return {n: Texture(scope, image) for n, image in own if (image.data is not None) == constant}

        # What comes last moves to the host if the device is full. Weights lose least by that: they are only read.
        arena, scratch_images = buffers("arena") | buffers("state"), textures(constant=False)
        own_images, own_weights = ({}, {}) if self._loan else (textures(constant=True), buffers("weights"))
        weight_images, weights = self._loan.take() if self._loan else (own_images, own_weights)
        self.blocks = arena | weights
        self.textures = [texture for _, texture in sorted((scratch_images | weight_images).items())]
        contents = {"weights": _memory_of(weights, weight_images), "activations": _memory_of(arena, scratch_images)}
        warn_if_displaced(device, contents, can_halve=plan.precision != "fp16")
        with uploading(device) as uploader:
            for index, buffer in own_weights.items():
                held = (c for c in plan.constants if c.span.block == index)
                uploader.zero(buffer, ((c.span.offset, memoryview(c.data).nbytes) for c in held))
            for constant in plan.constants:
                if constant.span.block in self.blocks:
                    uploader.write(self.blocks[constant.span.block], constant.span.offset, bytes_of(constant.data))
            for index, texture in (scratch_images | own_images).items():
                uploader.initialise(texture, plan.images[index])
        if plan.repacking:
            repack(device, plan, weights)
        self.movable_ports = movable_ports(plan, device)
        self.pipelines = build_pipelines(scope, plan, self.movable_ports)
        self.runs_started = 0
        # The host has no more use for the weights. Slices are copied because each keeps a whole plan file alive.
        constants = (replace(c, data=b"" if c.span.block in self.blocks else bytes(c.data)) for c in plan.constants)
        self.plan = replace(once_repacked(plan), constants=tuple(constants), images=())


def _memory_of(*groups: Mapping[int, Buffer | Texture]) -> list[Allocation]:
    return [resource.memory for group in groups for resource in group.values()]


class Resources:
    """The shared resources, and those that each run in flight needs for itself."""

    def __init__(self, scope: Scope, shared: Shared) -> None:
        self.plan = plan = shared.plan
        self.pipelines = shared.pipelines
        self.textures = shared.textures
        self.shared = shared
        read = plan.blocks_read_by_shaders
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
        self.grids_offset = _grids_offset(plan)
        self.parameters = Buffer(scope, parameter_bytes(plan), "upload", "control")
        self.descriptor_sets = descriptor_sets(
            scope, plan.dispatches_and_setup, self.pipelines, self._descriptor, rebinds=bool(shared.movable_ports)
        )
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

    def _descriptor(self, binding: Binding) -> Descriptor:
        resource = binding.resource
        if isinstance(resource, int):
            image = {"imageView": self.textures[resource].view, "imageLayout": vk.VK_IMAGE_LAYOUT_GENERAL}
            return {"pImageInfo": vk.ffi.new("VkDescriptorImageInfo*", image)}
        if isinstance(resource, Span):
            return buffer_descriptor(self.blocks[resource.block], resource.offset, resource.nbytes)
        return buffer_descriptor(self.parameters, 0, self.grids_offset)
