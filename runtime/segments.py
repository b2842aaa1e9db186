"""A plan's weights as segments that can each lie anywhere, with the data apart from the plan. No Vulkan."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from vkplan.runtime.format.duplicates import flat_view
from vkplan.runtime.format.records import Bind, Branch, Copy, Dispatch, Fill, Repeat, Span, Step, While, walk
from vkplan.runtime.plan import Plan

Move = Callable[[Span], Span]


@dataclass(frozen=True)
class Detached:
    """A plan of one target without the data of its weights, and the digests that stand for that."""

    plan: Plan
    constants: Mapping[int, str]  # by their places in the plan
    images: Mapping[int, str]

    @staticmethod
    def of(plan: Plan) -> tuple["Detached", dict[str, memoryview]]:
        """Also gives the data, by digest."""
        data: dict[str, memoryview] = {}

        def kept(weights: bytes | memoryview) -> str:
            digest = hashlib.sha256(view := flat_view(weights)).hexdigest()
            data[digest] = view
            return digest

        weights = ((n, each) for n, each in enumerate(plan.constants) if plan.blocks[each.span.block].role == "weights")
        constants = {n: kept(each.data) for n, each in weights}
        images = {n: kept(each.data) for n, each in enumerate(plan.images) if each.data is not None}
        bare = replace(
            plan,
            constants=tuple(
                replace(c, data=b"" if n in constants else bytes(c.data), packing=None)
                for n, c in enumerate(plan.constants)
            ),
            images=tuple(replace(each, data=None, packing=None) for each in plan.images),
        )
        return Detached(bare, constants, images), data


@dataclass(eq=False)
class Segment:
    """A range of weights that no binding reaches out of. It is one tensor, unless the target has few bindings."""

    span: Span
    data: list[tuple[int, str]] = field(default_factory=list)  # offsets in it, and digests
    setup: list[object] = field(default_factory=list)  # what is done to it at load
    is_private: bool = False  # runs change it, or its setup depends on more than itself

    @property
    def contents(self) -> object:
        """Equal for segments that hold the same bytes throughout their sessions."""
        return self if self.is_private else (self.span.nbytes, tuple(self.data), tuple(self.setup))


class Segments:
    def __init__(self, detached: Detached) -> None:
        plan = detached.plan
        used = {span for step in (*walk(plan.steps), *plan.setup) for span, _ in _uses(step)}
        used |= {each.span for each in plan.constants} | {port.span for port in plan.outputs}
        self.all = [Segment(span) for span in _joined([s for s in used if plan.blocks[s.block].role == "weights"])]
        self._starts = [(each.span.block, each.span.offset) for each in self.all]
        for number, digest in detached.constants.items():
            if segment := self.holding(span := plan.constants[number].span):
                segment.data.append((span.offset - segment.span.offset, digest))
        for step in walk(plan.steps):
            for span, is_written in _uses(step):
                if is_written and (segment := self.holding(span)):
                    segment.is_private = True
        for dispatch in plan.setup:
            self._note_setup(dispatch, plan.shaders[dispatch.shader].spirv)

    def holding(self, span: Span) -> Segment | None:
        place = bisect_right(self._starts, (span.block, span.offset)) - 1
        return self.all[place] if place >= 0 and self.all[place].span.overlaps(span) else None

    def changed_by(self, dispatch: Dispatch) -> list[Segment]:
        return [segment for span, is_written in _uses(dispatch) if is_written and (segment := self.holding(span))]

    def _note_setup(self, dispatch: Dispatch, code: bytes) -> None:
        spans = [span for span, _ in _uses(dispatch)]
        for segment in self.changed_by(dispatch):
            is_alone = len(spans) == len(dispatch.bindings) and all(map(segment.span.overlaps, spans))
            segment.is_private |= not is_alone
            ranges = tuple((span.offset - segment.span.offset, span.nbytes) for span in spans)
            segment.setup.append((code, ranges, dispatch.constants, dispatch.grid, dispatch.when))


def _joined(spans: list[Span]) -> list[Span]:
    joined: list[Span] = []
    for span in sorted(spans, key=lambda each: (each.block, each.offset)):
        if joined and (last := joined[-1]).overlaps(span):
            joined[-1] = replace(last, nbytes=max(last.nbytes, span.offset + span.nbytes - last.offset))
        else:
            joined.append(span)
    return joined


def _uses(step: Step) -> Iterator[tuple[Span, bool]]:
    """The spans that may be of weights, and whether each is written."""
    match step:
        case Dispatch():
            yield from ((each.resource, each.written) for each in step.bindings if isinstance(each.resource, Span))
        case Copy(source, destination):
            yield from ((source, False), (destination, True))
        case Fill(span):
            yield span, True


def moved(step: Step, move: Move) -> Any:
    """The same step, with each of its spans moved."""

    def each_of(steps: tuple[Step, ...]) -> tuple[Step, ...]:
        return tuple(moved(inner, move) for inner in steps)

    def if_span(place: Any) -> Any:
        return move(place) if isinstance(place, Span) else place

    match step:
        case Dispatch():
            return replace(step, bindings=tuple(replace(b, resource=if_span(b.resource)) for b in step.bindings))
        case Copy(source, destination):
            return Copy(move(source), move(destination))
        case Fill(span, word):
            return Fill(move(span), word)
        case Repeat(count, body):
            return Repeat(count, each_of(body))
        case Branch(condition, then, otherwise):
            return Branch(if_span(condition), each_of(then), each_of(otherwise))
        case While(condition, body):
            return While(move(condition), each_of(body))
        case Bind():
            return replace(step, source=move(step.source))
    return step
