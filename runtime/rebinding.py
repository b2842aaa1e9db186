"""Letting shaders use a DeviceTensor where it lies, by pointing a port's descriptors at its buffer."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import zip_longest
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
    of_one_size = {port.span for port in ports if _has_one_size(port)}
    movable = [span for span in _apart(port.span for port in ports) if span in of_one_size]

    def under(span: Span) -> slice:
        return slice(bisect_right(movable, _start(span), key=_end), bisect_left(movable, _end(span), key=_start))

    for fixed in _fixed_spans(plan):
        del movable[under(fixed)]
    slots: defaultdict[Span, list[Slot]] = defaultdict(list)
    for dispatch, step in enumerate(plan.dispatches):
        for number, binding in enumerate(step.bindings):
            if isinstance(bound := binding.resource, Span) and (reached := movable[under(bound)]):
                slots[port := reached[0]].append(Slot(dispatch, number, bound))
                if not _contains(port, bound) or (binding.written and port in inputs):  # a DeviceTensor is immutable
                    del movable[under(bound)]
    return {span: slots[span] for span in movable}


def _apart(spans: Iterable[Span]) -> Iterator[Span]:
    """Those that overlap no other, in order."""
    ordered, reach = sorted(spans, key=_start), (0, 0)
    for span, following in zip_longest(ordered, ordered[1:]):
        if reach <= _start(span) and not (following and span.overlaps(following)):
            yield span
        reach = max(reach, _end(span))


def _start(span: Span) -> tuple[int, int]:
    return span.block, span.offset


def _end(span: Span) -> tuple[int, int]:
    return span.block, span.offset + span.nbytes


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
