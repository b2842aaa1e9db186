"""Gives every tensor its place. Tensors that are never alive together share memory."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

from vkplan.compiler.codegen.images import format_of, image_size
from vkplan.compiler.ir.dtypes import F32
from vkplan.compiler.ir.narrowing import way_to_shrink
from vkplan.compiler.ir.printer import format_value
from vkplan.compiler.ir.state import Carried
from vkplan.compiler.ir.values import Value
from vkplan.compiler.plan.arena import Need, aligned, block_sizes, pack
from vkplan.compiler.plan.program import Control, Fence, Item, Launch, Program
from vkplan.compiler.plan.stored_bytes import packing_of, stored_bytes
from vkplan.runtime import advice
from vkplan.runtime.format.duplicates import Numbering
from vkplan.runtime.format.errors import ModelError
from vkplan.runtime.format.records import Block, Constant, Image, Span
from vkplan.runtime.format.target import Target

Role = Literal["input", "output", "arena", "weights", "control", "state"]
Lifetime = tuple[int, int]  # the first and last stage, where barriers part the stages

FEW_BINDINGS = 16


def lifetimes_of(items: Sequence[Item]) -> dict[Value, Lifetime]:
    lifetimes: dict[Value, Lifetime] = {}
    loops: list[tuple[Lifetime, set[Value]]] = []
    stage = 0

    def visit(items: Sequence[Item]) -> set[Value]:
        nonlocal stage
        touched: set[Value] = set()
        for item in items:
            if isinstance(item, Launch):
                touched.update(item.reads + item.writes)
                lifetimes.update(
                    {value: (lifetimes.get(value, (stage,))[0], stage) for value in item.reads + item.writes}
                )
            elif isinstance(item, Control):
                for body in item.bodies:
                    start = stage = stage + 1
                    touched |= (inner := visit(body))
                    if item.kind != "branch":
                        loops.append(((start, stage), inner))
            stage += isinstance(item, Control | Fence)
        return touched

    visit(items)
    for (start, end), inner in loops:  # what outlives one iteration must outlive them all
        for value in inner:
            first, last = lifetimes[value]
            if first < start or last > end:
                lifetimes[value] = min(first, start), max(last, end)
    return lifetimes


class Memory:
    def __init__(self, program: Program, target: Target, precision: str) -> None:
        self.blocks: list[Block] = []
        self.constants: list[Constant] = []
        self.images: list[Image] = []
        self.places: dict[Value, Span | int] = {}  # an int indexes the images
        self.roles: dict[Value, Role] = {}
        self.lifetimes = lifetimes_of(program.items)
        self._target, self._precision, self._program = target, precision, program
        self._gathering_block: int | None = None
        # With few bindings, tensors share one, which has to span their block.
        self._block_limit = target.max_allocation_bytes
        if target.max_storage_buffers < FEW_BINDINGS:
            self._block_limit = min(target.max_binding_bytes, self._block_limit)

        kept = {value for state in program.states for value in (state.past, state.present)}
        self._place_in_turn("input", [value for value in program.inputs if value not in kept])
        self._place_in_turn("output", [value for value in program.outputs if value not in kept])
        for state in program.states:
            self._place_state(state)
        self._place_in_turn("control", program.flags)
        written = {value for launch in program.launches() for value in launch.writes}
        self._place_weights([value for value in self.lifetimes if value.data is not None], written)
        rest = [value for value in self.lifetimes if value not in self.places]
        self._place_images([value for value in rest if value.stored.storage == "image"])
        self._place_arena([value for value in rest if value.stored.storage == "buffer"])

    def __str__(self) -> str:
        lines = [f"block {number}: {block.nbytes} bytes of {block.role}" for number, block in enumerate(self.blocks)]
        for value, place in self.places.items():
            where = (
                f"image {place}"
                if isinstance(place, int)
                else f"block {place.block} at {place.offset}, {place.nbytes} bytes"
            )
            alive = ", stages {} to {}".format(*self.lifetimes[value]) if self.roles[value] == "arena" else ""
            lines.append(f"{format_value(value)}\n    {where}{alive}")
        return "\n".join(lines) + "\n"

    def append(self, role: Role, nbytes: int) -> Span:
        """Take bytes from the end of the last block, or start another."""
        last = self.blocks[-1] if self.blocks else None
        offset = aligned(last.nbytes) if last and last.role == role else self._block_limit
        if offset + nbytes > self._block_limit:
            self.blocks.append(Block(role, 0))
            offset = 0
        self.blocks[-1] = Block(role, offset + nbytes)
        return Span(len(self.blocks) - 1, offset, nbytes)

    @property
    def gathering_block(self) -> int:
        """Where a dispatch's operands are copied if it cannot bind them in place. It exists once it is reserved."""
        return len(self.blocks) if self._gathering_block is None else self._gathering_block

    def reserve_for_gathering(self, nbytes: int) -> None:
        if self._gathering_block is None:
            self._gathering_block = len(self.blocks)
            self.blocks.append(Block("arena", 0))
        self.blocks[self._gathering_block] = Block("arena", max(nbytes, self.blocks[self._gathering_block].nbytes))

    def _nbytes(self, value: Value) -> int:
        nbytes = value.stored.nbytes(value.shape)
        if nbytes > self._target.max_allocation_bytes or nbytes * 8 // value.stored.bits >= 1 << 31:
            raise self._too_large(value, nbytes)
        return nbytes

    def _too_large(self, value: Value, nbytes: int) -> ModelError:
        target, inputs = self._target, self._program.inputs
        indexable = ((1 << 31) - 1) * value.stored.bits // 8
        most = min(target.max_allocation_bytes, indexable)
        problem = f"tensor '{value.name}' needs {nbytes:,} bytes, and one buffer of {target.name} can hold {most:,}"
        is_weight, is_port = value.data is not None, value in (*inputs, *self._program.outputs)
        smaller = "" if is_weight else way_to_shrink(value.shape, value.capacity * most // nbytes, inputs)
        # Inputs and outputs keep their types, and halves are no easier to index.
        can_halve = self._precision != "fp16" and value.stored.format is F32 and not is_port
        halves = f"use {advice.option('precision', 'fp16')}" * (can_halve and nbytes <= min(2 * most, indexable))
        larger = "compile for a device with larger buffers" * (nbytes <= indexable)
        in_session = ", or ".join(filter(None, ["use smaller inputs" * (not is_weight), halves]))
        return ModelError(advice.advised(problem, smaller, halves, larger, in_session=in_session))

    def _place_in_turn(self, role: Role, values: Iterable[Value]) -> None:
        for value in values:
            self.places[value], self.roles[value] = self.append(role, self._nbytes(value)), role

    def _place_state(self, state: Carried) -> None:
        """A past has room for any present, even one that is too large for another run."""
        nbytes = max(self._nbytes(state.past), self._nbytes(state.present))
        self.places[state.past] = span = self.append("state", nbytes)
        self.places[state.present] = span if state.is_in_place else self.append("state", nbytes)
        self.roles[state.past] = self.roles[state.present] = "state"

    def _place_weights(self, values: Iterable[Value], written: set[Value]) -> None:
        seen: dict[object, Span | int] = {}
        number_of = Numbering()
        for value in values:
            if value in self.places:
                continue
            data, layout = stored_bytes(value), value.stored
            form = (*image_size(value.shape, layout), format_of(layout)) if layout.storage == "image" else None
            key = value if value in written else (form, layout.in_fragments, number_of(data))
            if key not in seen and form:
                seen[key] = len(self.images)
                self.images.append(Image(*form, data, packing_of(value)))
            elif key not in seen:
                seen[key] = span = self.append("weights", self._nbytes(value))
                self.constants.append(Constant(span, data, packing_of(value)))
            self.places[value], self.roles[value] = seen[key], "weights"

    def _place_images(self, values: Iterable[Value]) -> None:
        in_use: defaultdict[Image, list[tuple[int, int]]] = defaultdict(list)  # heaps of (last stage, number)
        for value in sorted(values, key=self.lifetimes.__getitem__):
            image = Image(*image_size(value.shape, value.stored), format_of(value.stored))
            first, last = self.lifetimes[value]
            if in_use[image] and in_use[image][0][0] < first:
                _, number = heapq.heappop(in_use[image])
            else:
                number = len(self.images)
                self.images.append(image)
            heapq.heappush(in_use[image], (last, number))
            self.places[value], self.roles[value] = number, "arena"

    def _place_arena(self, values: Sequence[Value]) -> None:
        spans = pack([Need(self._nbytes(value), *self.lifetimes[value]) for value in values], self._block_limit)
        for value, span in zip(values, spans, strict=True):
            self.places[value], self.roles[value] = replace(span, block=len(self.blocks) + span.block), "arena"
        self.blocks += [Block("arena", nbytes) for nbytes in block_sizes(spans)]
