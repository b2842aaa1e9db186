"""Weights that sessions share on a device, found by their contents.

A plan is rewritten to bind the buffers that hold its weights already, and new ones for the rest. A buffer is freed with
the last session that binds it.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import TypeAlias
from weakref import WeakValueDictionary

from vkplan.runtime.device import Device, Scope
from vkplan.runtime.format.records import ALIGNMENT, Block, Image, Span
from vkplan.runtime.mapping import bytes_of
from vkplan.runtime.memory import Buffer, Texture
from vkplan.runtime.plan import Plan
from vkplan.runtime.rounding import round_up
from vkplan.runtime.segments import Detached, Segment, Segments, moved
from vkplan.runtime.upload import Uploader, uploading

Fetch: TypeAlias = Callable[[str], bytes | memoryview]  # data, by its digest

# A device allows few allocations, so tensors share buffers. Those of one size tend to be packed alike, and so to be
# used by the same plans.
_LEAST_SLAB_BYTES, _USUAL_SLAB_BYTES, _MOST_FULL_SLABS = 1 << 20, 16 << 20, 128


@dataclass(eq=False)
class _Slab:
    offsets: dict[object, int] = field(default_factory=dict)  # by a segment's contents
    nbytes: int = 0
    buffer: Buffer = field(init=False)


class _OwnedTexture(Texture):
    """It lasts for as long as anything refers to it."""

    def __init__(self, device: Device, image: Image) -> None:
        self._scope = Scope(device)
        super().__init__(self._scope, image)


_slabs: WeakValueDictionary[tuple[Device, object], _Slab] = WeakValueDictionary()
_textures: WeakValueDictionary[tuple[Device, object], Texture] = WeakValueDictionary()


class Loan:
    """The weights of one session."""

    def __init__(self, detached: Detached, fetch: Fetch, device: Device) -> None:
        self._detached, self._device, self._segments = detached, device, Segments(detached)
        self._fetch: Fetch | None = fetch
        distinct = {each.contents: each for each in self._segments.all}
        self._slab_of = _worth_borrowing(distinct, device)
        self._new = {contents: each for contents, each in distinct.items() if contents not in self._slab_of}
        self._new_slabs = list(_slabs_for(list(self._new.values())))
        self._slab_of |= {contents: slab for slab in self._new_slabs for contents in slab.offsets}
        self._own_blocks = [n for n, block in enumerate(detached.plan.blocks) if block.role != "weights"]
        self._block_of = {
            slab: n for n, slab in enumerate(dict.fromkeys(self._slab_of.values()), len(self._own_blocks))
        }
        self._textures: dict[object, Texture] = {}
        self.images = detached.images.keys()

    def plan(self) -> "BorrowingPlan":
        plan, move = self._detached.plan, self._move
        assert not (plan.repacking or plan.alternatives or plan.states)
        # Setup that has been done stays as a dispatch that does not run, or the cached pipelines would not be found.
        setup = (
            each if self._is_due(self._segments.changed_by(each)) else replace(each, when=0) for each in plan.setup
        )
        own = (each for n, each in enumerate(plan.constants) if n not in self._detached.constants)
        changed = replace(
            plan,
            blocks=(*(plan.blocks[n] for n in self._own_blocks), *(Block("weights", s.nbytes) for s in self._block_of)),
            constants=tuple(replace(each, span=move(each.span)) for each in own),
            inputs=tuple(replace(port, span=move(port.span)) for port in plan.inputs),
            outputs=tuple(replace(port, span=move(port.span)) for port in plan.outputs),
            steps=tuple(moved(step, move) for step in plan.steps),
            setup=tuple(moved(step, move) for step in setup),
            status=plan.status and move(plan.status),
            probes=tuple(replace(probe, verdict=move(probe.verdict)) for probe in plan.probes),
            tensors=(),
        )
        return BorrowingPlan(**{each.name: getattr(changed, each.name) for each in fields(Plan)}, loan=self)

    def take(self) -> tuple[dict[int, Texture], dict[int, Buffer]]:
        """Put on the device what is not there yet, a tensor at a time. Gives the plan's images and blocks."""
        fetch, self._fetch = self._fetch, None  # it may hold all the weights
        assert fetch
        with uploading(self._device) as uploader:
            images = {number: self._texture(number, fetch, uploader) for number in self.images}
            for slab in self._new_slabs:
                self._fill(slab, fetch, uploader)
        return images, {number: slab.buffer for slab, number in self._block_of.items()}

    def offer(self) -> None:
        """Let other sessions borrow the new weights, once the session's setup has put them in their last form."""
        for slab in self._new_slabs:
            _slabs.update({(self._device, each): slab for each in slab.offsets if not isinstance(each, Segment)})
        _textures.update({(self._device, contents): texture for contents, texture in self._textures.items()})

    def _is_due(self, changed: list[Segment]) -> bool:
        return all(self._new.get(each.contents) is each for each in changed)

    def _move(self, span: Span) -> Span:
        if (segment := self._segments.holding(span)) is None:
            return replace(span, block=self._own_blocks.index(span.block))
        slab = self._slab_of[contents := segment.contents]
        return Span(self._block_of[slab], slab.offsets[contents] + span.offset - segment.span.offset, span.nbytes)

    def _fill(self, slab: _Slab, fetch: Fetch, uploader: Uploader) -> None:
        places = self._device.memory.places_of_block("weights", slab.nbytes)
        slab.buffer = Buffer(Scope(self._device), slab.nbytes, *places)
        uploader.zero(slab.buffer, ())
        for contents, start in slab.offsets.items():
            for offset, digest in self._new[contents].data:
                uploader.write(slab.buffer, start + offset, bytes_of(fetch(digest)))

    def _texture(self, number: int, fetch: Fetch, uploader: Uploader) -> Texture:
        image, digest = self._detached.plan.images[number], self._detached.images[number]
        if (texture := self._textures.get((image, digest)) or _textures.get((self._device, (image, digest)))) is None:
            texture = _OwnedTexture(self._device, filled := replace(image, data=fetch(digest)))
            self._textures[image, digest] = texture  # before a command refers to it
            uploader.initialise(texture, filled)
        return self._textures.setdefault((image, digest), texture)


@dataclass(frozen=True, kw_only=True, repr=False)
class BorrowingPlan(Plan):
    """A plan for one session, whose loan fills its blocks of weights and its constant images."""

    loan: Loan


def _worth_borrowing(segments: dict[object, Segment], device: Device) -> dict[object, _Slab]:
    """A slab outlives the plan that it was made for, so one that would be mostly idle then is not borrowed."""
    found = {contents: slab for contents in segments if (slab := _slabs.get((device, contents)))}
    used = Counter[_Slab]()
    for contents, slab in found.items():
        used[slab] += round_up(segments[contents].span.nbytes, ALIGNMENT)
    return {contents: slab for contents, slab in found.items() if 2 * used[slab] >= slab.nbytes}


def _slabs_for(segments: list[Segment]) -> Iterator[_Slab]:
    most = max(_USUAL_SLAB_BYTES, sum(each.span.nbytes for each in segments) // _MOST_FULL_SLABS)
    slab, last = _Slab(), 0
    for segment in sorted(segments, key=lambda each: each.span.nbytes):
        nbytes, start = segment.span.nbytes, round_up(slab.nbytes, ALIGNMENT)
        if start and (start + nbytes > most or (nbytes != last and max(start, nbytes) >= _LEAST_SLAB_BYTES)):
            yield slab
            slab, start = _Slab(), 0
        slab.offsets[segment.contents], slab.nbytes, last = start, start + nbytes, nbytes
    if slab.offsets:
        yield slab
