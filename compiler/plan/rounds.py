"""Has a variant make some of its constants at load, from copies of them in other forms."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np

from vkplan.compiler.codegen.spirv import compile_glsl
from vkplan.compiler.codegen.templates import text_of
from vkplan.compiler.ir.quantised import WORD_BITS
from vkplan.compiler.plan.arena import aligned
from vkplan.compiler.plan.recipes import digits_between
from vkplan.runtime.format.packing import Packing
from vkplan.runtime.format.records import ALIGNMENT, Binding, Block, Constant, Dispatch, Round, Shader, Span
from vkplan.runtime.plan import Plan
from vkplan.runtime.rounding import ceil_div, round_up

THREADS = 64  # as in repack.comp
STAGED_BYTES = 16 << 20  # at a time, unless one tensor is larger
ROUND_ELEMENTS = 16 << 20  # at some hundred instructions each, a tenth of a second on a slow GPU
MOST_ELEMENTS = (1 << 32) - 4096  # of a tensor: the shader counts them in a word, up to the end of their span

Item = TypeVar("Item")


class Form(NamedTuple):
    """A tensor's bytes, as some variant holds them."""

    data: bytes | memoryview
    packing: Packing

    @property
    def nbytes(self) -> int:
        return memoryview(self.data).nbytes


class Repacking(NamedTuple):
    constant: Constant
    stored: Form

    @property
    def packings(self) -> tuple[Packing, Packing]:
        """The constant's and the stored copy's, in elements of one width."""
        assert self.constant.packing is not None
        bits = min(self.constant.packing.bits, self.stored.packing.bits)
        return self.constant.packing.narrowed(bits), self.stored.packing.narrowed(bits)


class _Piece(NamedTuple):
    """The work of one dispatch."""

    recipe: bytes
    stored: Span
    weights: Span
    elements: int


def with_repacking(plan: Plan, repackings: Sequence[Repacking]) -> Plan:
    if not (repackings := [each for each in repackings if _can_be_counted(each)]):
        return plan
    budget = min(STAGED_BYTES, plan.target.max_allocation_bytes // 2)  # and as much again for the recipes
    batches = _batches(repackings, lambda each: aligned(each.stored.nbytes), budget)
    rounds = tuple(each for batch in batches for each in _rounds(plan, batch))
    nbytes = max(constant.span.offset + constant.span.nbytes for each in rounds for constant in each.constants)
    if nbytes > plan.target.max_allocation_bytes:
        largest = max(repackings, key=lambda each: each.stored.nbytes)
        return with_repacking(plan, [each for each in repackings if each is not largest])
    made = {each.constant.span for each in repackings}
    return replace(
        plan,
        blocks=(*plan.blocks, Block("staging", nbytes)),
        constants=tuple(constant for constant in plan.constants if constant.span not in made),
        shaders=(*plan.shaders, _shader()),
        repacking=rounds,
    )


def _can_be_counted(repacking: Repacking) -> bool:
    return all(packing.padded_count <= MOST_ELEMENTS for packing in repacking.packings)


def _rounds(plan: Plan, batch: Sequence[Repacking]) -> Iterator[Round]:
    """The first brings the stored copies and the recipes."""
    end = 0

    def staged(nbytes: int) -> Span:
        nonlocal end
        span = Span(len(plan.blocks), end, round_up(nbytes, 16))
        end += aligned(nbytes)
        return span

    copies = [Constant(staged(each.stored.nbytes), each.stored.data) for each in batch]
    pieces = [piece for each, copy in zip(batch, copies, strict=True) for piece in _pieces(plan, each, copy.span)]
    recipes = dict.fromkeys(piece.recipe for piece in pieces)
    start, places = end, {recipe: staged(len(recipe)) for recipe in recipes}
    book = b"".join(recipe.ljust(aligned(len(recipe)), b"\0") for recipe in places)
    constants = (*copies, Constant(Span(len(plan.blocks), start, len(book)), book))
    for part in _batches(pieces, lambda piece: piece.elements, ROUND_ELEMENTS):
        yield Round(constants, tuple(_dispatch(len(plan.shaders), piece, places[piece.recipe]) for piece in part))
        constants = ()


def _pieces(plan: Plan, repacking: Repacking, staged: Span) -> Iterator[_Piece]:
    (wanted, stored), target = repacking.packings, plan.target
    bits, digits = wanted.bits, digits_between(wanted, stored)
    most_written = min(target.max_binding_bytes, 4 * THREADS * target.max_workgroups, ROUND_ELEMENTS * bits // 8)
    for written, weights in _parts(repacking.constant.span, most_written):
        for read, source in _parts(staged, target.max_binding_bytes):
            first = 8 * read // bits
            count = min(8 * source.nbytes // bits, stored.padded_count - first)
            header = bits, len(digits), written // 4, weights.nbytes // 4, first, count
            recipe = np.array([*header, *(number for digit in digits for number in digit)]).astype("<u4").tobytes()
            yield _Piece(recipe, source, weights, weights.nbytes // 4 * (WORD_BITS // bits))


def _parts(span: Span, most: int) -> Iterator[tuple[int, Span]]:
    """With the offset of each in the whole."""
    most = most // ALIGNMENT * ALIGNMENT
    for start in range(0, span.nbytes, most):
        yield start, Span(span.block, span.offset + start, min(most, span.nbytes - start))


def _dispatch(shader: int, piece: _Piece, recipe: Span) -> Dispatch:
    bindings = Binding(recipe), Binding(piece.stored), Binding(piece.weights, written=True)
    return Dispatch(shader, bindings, (ceil_div(piece.weights.nbytes, 4 * THREADS), 1, 1), kernel="repack")


def _batches(items: Iterable[Item], size_of: Callable[[Item], int], budget: int) -> Iterator[list[Item]]:
    """In order, each within the budget or else of one item."""
    batch: list[Item] = []
    total = 0
    for item in items:
        if batch and total + size_of(item) > budget:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size_of(item)
    yield batch


@cache
def _shader() -> Shader:
    glsl = text_of("repack.comp")
    return Shader(compile_glsl(glsl), glsl, THREADS)
