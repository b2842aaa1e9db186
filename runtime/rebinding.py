"""Letting shaders use a DeviceTensor where it lies, by pointing a port's descriptors at its buffer."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from vkplan.runtime import vk
from vkplan.runtime.adapter import UPDATE_AFTER_BIND
from vkplan.runtime.device import Device
from vkplan.runtime.format.records import Copy, Fill, Port, Span, walk
from vkplan.runtime.memory import Buffer
from vkplan.runtime.plan import Plan


class Slot(NamedTuple):
    """A binding of a dispatch of a run."""

    dispatch: int
    number: int
    span: Span


def movable_ports(plan: Plan, device: Device) -> dict[Span, list[Slot]]:
    """The spans of the ports that nothing reaches but bindings of their own, with those bindings."""
    if UPDATE_AFTER_BIND not in device.adapter.enabled:
        return {}
    ports, inputs = [*plan.inputs, *plan.outputs], {port.span for port in plan.inputs}
    pinned: defaultdict[int, list[Span]] = defaultdict(list)  # by block
    for fixed in _fixed_spans(plan):
        pinned[fixed.block].append(fixed)
    slots: defaultdict[int, list[Slot]] = defaultdict(list)
    for dispatch, step in enumerate(plan.dispatches):
        for number, binding in enumerate(step.bindings):
            if isinstance(bound := binding.resource, Span):
                slots[bound.block].append(Slot(dispatch, number, bound))
                if binding.written and any(map(bound.overlaps, inputs)):  # a DeviceTensor is immutable
                    pinned[bound.block].append(bound)
    movable = {}
    for port in filter(_has_one_size, ports):
        span = port.span
        own = [slot for slot in slots[span.block] if span.overlaps(slot.span)]
        others = pinned[span.block] + [other.span for other in ports if other is not port]
        if all(_contains(span, slot.span) for slot in own) and not any(map(span.overlaps, others)):
            movable[span] = own
    return movable


def _fixed_spans(plan: Plan) -> Iterator[Span]:
    """Those that are used at load, or by a transfer."""
    yield from (constant.span for constant in plan.constants)
    yield from (each.resource for step in plan.setup for each in step.bindings if isinstance(each.resource, Span))
    for step in walk(plan.steps):
        if isinstance(step, Copy):
            yield from (step.source, step.destination)
        elif isinstance(step, Fill):
            yield step.span


def _has_one_size(port: Port) -> bool:
    """A shader may rely on its whole span being there, and a smaller tensor's buffer is shorter."""
    return port.rank is None and all(isinstance(axis, int) and axis > 0 for axis in port.shape)


def _contains(outer: Span, inner: Span) -> bool:
    return outer.offset <= inner.offset and inner.offset + inner.nbytes <= outer.offset + outer.nbytes


class Rebinder:
    """The descriptors of one port. They may change whenever their commands are not running."""

    def __init__(self, span: Span, home: Buffer, slots: list[Slot], sets: vk.Struct) -> None:
        self.nbytes = span.nbytes
        self._device = home.scope.device
        self._is_home = True
        at_home = [[home.handle, slot.span.offset, slot.span.nbytes] for slot in slots]
        away = [[home.handle, slot.span.offset - span.offset, slot.span.nbytes] for slot in slots]
        self._at_home, self._away = (vk.ffi.new("VkDescriptorBufferInfo[]", each) for each in (at_home, away))
        self._go_home, self._go_away = (_writes(slots, sets, each) for each in (self._at_home, self._away))

    def point_at(self, buffer: Buffer) -> None:
        self._is_home = False
        for extent in self._away:
            extent.buffer = buffer.handle
        self._update(self._go_away)

    def point_home(self) -> None:
        if not self._is_home:
            self._update(self._go_home)
            self._is_home = True

    def _update(self, writes: vk.Struct) -> None:
        vk.lib.vkUpdateDescriptorSets(self._device.handle, len(writes), writes, 0, vk.ffi.NULL)


def _writes(slots: list[Slot], sets: vk.Struct, extents: vk.Struct) -> vk.Struct:
    kind = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
    writes = [
        descriptor_write(sets[slot.dispatch], slot.number, kind, pBufferInfo=extents + index)
        for index, slot in enumerate(slots)
    ]
    return vk.ffi.new("VkWriteDescriptorSet[]", writes)


def descriptor_write(descriptor_set: vk.Handle, slot: int, kind: int, **resource: vk.Struct) -> dict[str, vk.Struct]:
    return {
        "sType": vk.VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
        "dstSet": descriptor_set,
        "dstBinding": slot,
        "descriptorCount": 1,
        "descriptorType": kind,
        **resource,
    }
