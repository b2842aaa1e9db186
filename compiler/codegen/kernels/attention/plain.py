"""Attention in fp32 arithmetic, with tiles in registers. It needs no feature of the device."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from vkplan.compiler.codegen.accessors import KernelBuilder
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.attention.problem import Head, Lengths, runs_along
from vkplan.compiler.codegen.kernels.attention.tile import Tile, along
from vkplan.compiler.codegen.kernels.attention.timing import Work, cycles_of
from vkplan.compiler.codegen.kernels.contraction import is_lean, operand_lanes
from vkplan.compiler.codegen.kernels.thread_tile import QUAD
from vkplan.compiler.codegen.registers import VECTOR_BYTES, Registers
from vkplan.compiler.codegen.schedule import Candidate, Schedule, unroll_hint
from vkplan.compiler.ir.indexing import ceil_div, round_up
from vkplan.compiler.ir.nodes import Attention, Primitive
from vkplan.runtime.format.target import Target

ADDRESS_REGISTERS = 20
FACTOR_REGISTERS = QUAD * QUAD + QUAD  # four vectors of one factor, and one of the other
UNROLLED_REGISTERS = 40  # for the factors that a driver reads ahead, and their addresses
MOST_UNROLLED = 16  # vectors of a slice
READ, SCORE, STAGED = 3.9, 8.6, 6.0  # cycles, beside one for each multiply-add
SLICE, LOAD, STALLS = 160, 500, 0.57  # waits for each slice; and in all, as a share of the work
START = 2000


@dataclass(frozen=True)
class Plain(Schedule):
    kernel = "attention"
    rows: int  # queries for a thread
    quads: int  # vectors of keys for a thread
    across: int  # threads that share a query
    threads: int
    slice: int  # the most depth, or keys, that are staged at once

    def tile(self, head: Head) -> Tile:
        queries, keys = self.rows * self.threads // self.across, QUAD * self.quads * self.across
        return Tile(queries, keys, round_up(head.columns, QUAD * self.across), head.skips)

    def _depth_slices(self, head: Head) -> tuple[int, int]:
        """How many there are, and the vectors in each."""
        count = ceil_div(head.depth, self.slice)
        return count, ceil_div(head.depth, count * QUAD)

    def _slice_keys(self, head: Head) -> int:
        return min(self.slice, self.tile(head).keys)

    def _staged_vectors(self, head: Head) -> list[int]:
        """Of a slice of the queries, the keys and the values, for one thread."""
        tile, (_, deep) = self.tile(head), self._depth_slices(head)
        staged = (tile.queries * deep, tile.keys * deep, self._slice_keys(head) * tile.columns // QUAD)
        return [ceil_div(vectors, self.threads) for vectors in staged]

    def registers(self, node: Primitive, target: Target) -> Registers:
        assert isinstance(node, Attention)
        return self._registers(Head.of(node, QUAD), target)

    def _registers(self, head: Head, target: Target) -> Registers:
        words = (head.query_words, head.key_words, head.value_words)
        queries, keys, values = (n * (each + 1) for n, each in zip(self._staged_vectors(head), words, strict=True))
        scores = self.rows * QUAD * self.quads
        waiting = queries + keys + max(values - scores, 0)
        return Registers(
            addresses=ADDRESS_REGISTERS,
            scores=scores,
            sums=self.rows * self.tile(head).columns // self.across,
            softmax=2 * self.rows,
            factors=FACTOR_REGISTERS,
            # A driver reads every row's vector at once. Other targets have this among the unrolled registers.
            read_ahead=QUAD * self.rows + scores // 2 if is_lean(target) else 0,
            # Without a prefetch, a slice arrives in the registers that its multiplications use next.
            in_flight=max(waiting - FACTOR_REGISTERS, 0) if is_lean(target) else waiting + UNROLLED_REGISTERS,
        )

    def shared_bytes(self, head: Head) -> int:
        tile, (_, deep) = self.tile(head), self._depth_slices(head)
        first = max((tile.queries + tile.keys) * (deep | 1), tile.queries * (tile.keys // QUAD | 1))
        second = max(self._slice_keys(head) * tile.columns, tile.queries * self.across) // QUAD
        return VECTOR_BYTES * (first + second) + tile.review_bytes

    def fits(self, head: Head, target: Target) -> bool:
        return (
            self.threads <= target.max_invocations
            and self.shared_bytes(head) <= target.max_shared_bytes
            and self._registers(head, target) <= target.registers_each(self.threads)
        )

    def work(self, head: Head, lengths: Lengths, target: Target) -> Work:
        tile, (depth_slices, deep) = self.tile(head), self._depth_slices(head)
        key_slices, scores = tile.keys // self._slice_keys(head), self.rows * QUAD * self.quads
        products = scores * (depth_slices * deep * QUAD + tile.columns)
        queries, keys, values = self._staged_vectors(head)
        staged = depth_slices * (queries + keys) + key_slices * values
        reads = products * (1 / self.rows + 1 / QUAD) / QUAD
        busy = products + READ * reads + SCORE * scores + STAGED * staged
        return Work(
            workgroups=tile.workgroups(lengths),
            threads=self.threads,
            registers=self._registers(head, target),
            shared_bytes=self.shared_bytes(head),
            steps=tile.steps(lengths),
            busy=busy,
            waiting=STALLS * busy + (depth_slices + key_slices) * (SLICE + LOAD * is_lean(target)),
            ends=START,
        )

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Attention)
        builder, head = KernelBuilder(node, target), Head.of(node, QUAD)
        tile, (slices, deep) = self.tile(head), self._depth_slices(head)
        batch, query, key, column = tile.coordinates(node, QUAD)
        depth = along("depth", node.depth, slices * deep * QUAD, QUAD)
        for name, body, place, summed in (
            ("query", node.queries, [batch, query, depth], depth),
            ("key", node.keys, [batch, key, depth], depth),
            ("value", node.values, [batch, key, column], key),
        ):
            builder.held_vector_loader(name, place, operand_lanes(body, place, summed))
            builder.define(**{f"{name.upper()}_ROWS_FIRST": runs_along(body, place[1].traversal.axes[0])})
        workgroups = tile.add(builder, node, keys_scored=QUAD, columns_stored=QUAD)
        builder.define(ROWS=self.rows, ACROSS=self.across, KEY_QUADS=self.quads)
        builder.define(COLUMN_QUADS=tile.columns // (QUAD * self.across))
        builder.define(DEPTH_SLICES=slices, SLICE_DEPTH=deep, SLICE_KEYS=self._slice_keys(head))
        builder.define(UNROLL="[[dont_unroll]]" if is_lean(target) else unroll_hint(deep, MOST_UNROLLED, target))
        builder.define(PREFETCH=not is_lean(target))
        builder.define_afresh(is_lean(target))
        return builder.finish("attention_plain", workgroups, self.threads, self.shared_bytes(head))


_SPACE = [Plain(*each) for each in itertools.product((1, 2, 4, 8), (1, 2), (8, 16), (128, 256), (16, 32, 64))]


def candidates(node: Attention, lengths: Lengths, target: Target) -> Iterator[Candidate]:
    head = Head.of(node, QUAD)
    for schedule in _SPACE:
        if schedule.fits(head, target):
            yield cycles_of(schedule.work(head, lengths, target), target), schedule
