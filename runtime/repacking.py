"""Making a variant's weights on the device, from the copies that the plan stores."""

from collections.abc import Mapping
from dataclasses import replace

from vkplan.runtime import vk
from vkplan.runtime.commands import Batch, Commands
from vkplan.runtime.descriptors import Descriptor, buffer_descriptor, descriptor_sets
from vkplan.runtime.device import Device, Scope
from vkplan.runtime.format.records import Binding, Span
from vkplan.runtime.mapping import bytes_of
from vkplan.runtime.memory import Buffer
from vkplan.runtime.pipelines import bind, build_pipelines
from vkplan.runtime.plan import Plan
from vkplan.runtime.upload import Uploader


def repack(device: Device, plan: Plan, weights: Mapping[int, Buffer]) -> None:
    """Run the plan's rounds. Nothing that they need stays on the device."""
    dispatches, nbytes = plan.repacking_dispatches, plan.blocks[-1].nbytes
    with Scope(device) as scope:
        staging = Buffer(scope, nbytes, *device.memory.places_of_block("weights", nbytes))

        def descriptor_of(binding: Binding) -> Descriptor:
            span = binding.resource
            assert isinstance(span, Span)
            return buffer_descriptor(weights.get(span.block, staging), span.offset, span.nbytes)

        pipelines = build_pipelines(scope, replace(plan, steps=(), setup=tuple(dispatches)), {})
        sets = descriptor_sets(scope, dispatches, pipelines, descriptor_of)
        uploader, batch, first = Uploader(scope), Batch(scope), 0
        commands = Commands(batch)
        for each in plan.repacking:
            for constant in each.constants:
                uploader.write(staging, constant.span.offset, bytes_of(constant.data))
            uploader.flush()
            commands.begin()
            for number, dispatch in enumerate(each.dispatches, first):
                bind(commands.handle, pipelines[number], sets + number)
                vk.lib.vkCmdDispatch(commands.handle, *dispatch.grid)
            commands.end()
            batch.add(commands)
            batch.flush()
            first += len(each.dispatches)


def once_repacked(plan: Plan) -> Plan:
    """Without the rounds, whose constants keep the file mapped, and their block."""
    return replace(plan, blocks=tuple(block for block in plan.blocks if block.role != "staging"), repacking=())
