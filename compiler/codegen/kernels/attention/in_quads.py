"""Attention on tensor cores, with its scores in registers. It needs to know which elements an invocation holds."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from vkplan.compiler.codegen.accessors import KernelBuilder
from vkplan.compiler.codegen.capabilities import Capability
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.attention.problem import Head, Lengths, runs_along
from vkplan.compiler.codegen.kernels.attention.scores import factored, scale_of
from vkplan.compiler.codegen.kernels.attention.tile import Tile, along, literal
from vkplan.compiler.codegen.kernels.attention.timing import Work, cycles_of, turns_of
from vkplan.compiler.codegen.kernels.contraction import operand_lanes
from vkplan.compiler.codegen.kernels.quads import FRAGMENT, SUBGROUP, rely_on_quads
from vkplan.compiler.codegen.kernels.tensor_cores import FP32_PIECES, HALVES, pitch_of, products_of
from vkplan.compiler.codegen.registers import VECTOR_BYTES, Registers
from vkplan.compiler.codegen.schedule import Candidate, Schedule, even_part
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.indexing import ceil_div, round_up
from vkplan.compiler.ir.nodes import Attention, Primitive
from vkplan.runtime.format.target import Target

SIDE = FRAGMENT.m
FACTOR_REGISTERS, SUM_REGISTERS = 4, 8  # for a fragment
SOFTMAX_REGISTERS = 8  # for a fragment's two rows: peaks, totals, and the lines from scores to exponents
ADDRESS_REGISTERS = 20  # with the fragments of keys or values that are being multiplied
MOST_SLAB = 4  # fragments, which are 128 bytes of halves in a row
GROUPS = (1, 2, 3, 4, 6, 8, 9, 12)  # the odd ones can cut a few heads into one round of workgroups
MOST_SUBGROUPS, MOST_KEYS, WIDE_HEAD = 12, 128, 128
# Cycles, for a product of fragments; and in each piece for a fragment that is read, a score and a staged word.
PRODUCT, READ, SCORE, STAGED = 13, 3.2, 7.4, 3.7
STEP, SECOND_BARRIER, LOAD, STALLS = 340, 40, 430, 0.24  # waits in a step; the last as a share of its work
START, PASS, END_COLUMN = 2800, 320, 4.9  # the last for each column of a fragment of queries or of results


@dataclass(frozen=True)
class InQuads(Schedule):
    kernel = "attention"
    rows: int  # fragments of queries in a subgroup
    groups: int  # subgroups along the queries
    keys: int  # that a subgroup takes in a step
    parts: int = 1  # subgroups along the keys
    bands: int = 1
    buffers: int = 1

    @property
    def threads(self) -> int:
        return self.groups * self.parts * SUBGROUP

    def tile(self, head: Head) -> Tile:
        columns = round_up(ceil_div(head.columns, self.bands), SIDE)
        return Tile(SIDE * self.rows * self.groups, self.keys * self.parts, columns, head.skips, self.bands)

    def registers(self, node: Primitive, target: Target) -> Registers:
        assert isinstance(node, Attention)
        head = Head.of(node, HALVES)
        return self._registers(head, self._prefetches(head, target))

    def _registers(self, head: Head, prefetch: bool) -> Registers:
        return Registers(
            addresses=ADDRESS_REGISTERS * (1 if head.is_half else 2),
            queries=self.rows * FACTOR_REGISTERS * _depth_of(head) // SIDE * _pieces_of(head),
            scores=self.rows * SUM_REGISTERS * self.keys // SIDE,
            sums=self.rows * SUM_REGISTERS * self.tile(head).columns // SIDE,
            softmax=self.rows * SOFTMAX_REGISTERS,
            in_flight=prefetch * self._staged_words(head),
        )

    def _staged_words(self, head: Head) -> float:
        """By one invocation in a step."""
        tile = self.tile(head)
        staged = ((_depth_of(head), head.key_words), (tile.columns, head.value_words))
        return sum(ceil_div(tile.keys * side, HALVES * self.threads) * words for side, words in staged)

    def _prefetches(self, head: Head, target: Target) -> bool:
        return self._registers(head, prefetch=True) <= target.registers_each(self.threads)

    def _operand_vectors(self, head: Head) -> int:
        tile, depth, pieces = self.tile(head), _depth_of(head), _pieces_of(head)
        rows, length = (depth, tile.keys) if head.has_keys_across else (tile.keys, depth)
        return self.buffers * (rows * pitch_of(pieces * length) + tile.keys * pitch_of(pieces * tile.columns))

    def _spill_vectors(self, slab: int) -> int:
        return self.groups * self.parts * SIDE * (slab * SIDE // 4 + 2)

    def _slab(self, head: Head) -> int:
        """The fragments that a subgroup stores in one pass: as many as the operands' room holds."""
        wide, room = self.tile(head).columns // SIDE, self._operand_vectors(head)
        most = max((slab for slab in range(1, MOST_SLAB + 1) if self._spill_vectors(slab) <= room), default=1)
        return even_part(wide, most)

    def _stage_vectors(self, head: Head) -> int:
        return max(self._operand_vectors(head), self._spill_vectors(self._slab(head)))

    def shared_bytes(self, head: Head) -> int:
        return VECTOR_BYTES * self._stage_vectors(head) + self.tile(head).review_bytes

    def fits(self, head: Head, target: Target) -> bool:
        return (
            self.threads <= target.max_invocations
            and self._registers(head, prefetch=False) <= target.registers_each(self.threads)
            and self.shared_bytes(head) <= target.max_shared_bytes
        )

    def work(self, head: Head, lengths: Lengths, target: Target) -> Work:
        tile, pieces, prefetches = self.tile(head), _pieces_of(head), self._prefetches(head, target)
        fragments, scores = self.keys * (_depth_of(head) + tile.columns) // SIDE**2, self.rows * self.keys / 2
        products = fragments * self.rows * products_of(pieces)
        busy = PRODUCT * products + pieces * (READ * fragments + SCORE * scores + STAGED * self._staged_words(head))
        passes = self.rows * ceil_div(tile.columns, SIDE * self._slab(head))
        return Work(
            workgroups=tile.workgroups(lengths),
            threads=self.threads,
            registers=self._registers(head, prefetches),
            shared_bytes=self.shared_bytes(head),
            steps=tile.steps(lengths),
            busy=busy,
            waiting=STEP + STALLS * busy + SECOND_BARRIER * (self.buffers == 1) + LOAD * (not prefetches),
            ends=START
            + PASS * passes
            + END_COLUMN * self.rows * (head.depth + tile.columns) * pieces * turns_of(self.threads),
        )

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Attention)
        builder, head = KernelBuilder(node, target), Head.of(node, HALVES)
        tile = self.tile(head)
        rely_on_quads(builder)
        _add_operands(builder, node, head, tile)
        workgroups = tile.add(builder, node, keys_scored=2, columns_stored=HALVES)
        builder.define(ROWS=self.rows, PARTS=self.parts, DEPTH=_depth_of(head), BUFFERS=self.buffers)
        builder.define(KEYS_ACROSS=head.has_keys_across, VALUE_ROWS_FIRST=runs_along(node.values, node.key))
        builder.define(SLAB=self._slab(head), STAGE_SIZE=self._stage_vectors(head))
        builder.define(PREFETCH=self._prefetches(head, target), IS_BARE=scale_of(node.score) is not None)
        builder.define(COARSE_SCALE=literal(2 ** math.floor(math.log2(factored(node.score)[0] / math.log(2)))))
        builder.define(PIECES=_pieces_of(head), WIDTH=HALVES, PACKED=0, SWIZZLED=0, SUMS_AGAIN=int(not node.half))
        return builder.finish("attention_quads", workgroups, self.threads, self.shared_bytes(head), SUBGROUP, FRAGMENT)


def _pieces_of(head: Head) -> int:
    return 1 if head.is_half else FP32_PIECES


def _depth_of(head: Head) -> int:
    return round_up(head.depth, SIDE)


def _add_operands(builder: KernelBuilder, node: Attention, head: Head, tile: Tile) -> None:
    batch, query, key, column = tile.coordinates(node, HALVES)
    pairs = along("depth", node.depth, round_up(head.depth, 2 * SIDE), HALVES)
    depth, each = (along("depth", node.depth, _depth_of(head), width) for width in (HALVES, 1))
    place = [batch, query, pairs]
    builder.held_vector_loader("query", place, operand_lanes(node.queries, place, pairs), not node.half)
    place = [batch, key, column]
    builder.held_vector_loader("value", place, operand_lanes(node.values, place, key), not node.half)
    if head.has_keys_across:
        place = [batch, each, along("key", node.key, tile.keys, HALVES)]
        pairing = zip(place[-1].lanes(), operand_lanes(node.keys, place, each), strict=True)
        lanes = [where(lane.valid, element, 0) for lane, element in pairing]
    else:
        lanes = operand_lanes(node.keys, place := [batch, key, depth], depth)
    builder.held_vector_loader("key", place, lanes, not node.half)
    if not node.half:
        builder.glsl.capabilities.add(Capability.BF16_MATRICES)
        place = [batch, query, key, each]
        builder.scalar_loader("term", place, operand_lanes(node.queries * node.keys, place, each)[0])


def candidates(node: Attention, lengths: Lengths, target: Target) -> Iterator[Candidate]:
    head = Head.of(node, HALVES)
    # A part does not know its rows' peaks, which decide whether hidden keys matter.
    sharing = [(1, 1), (1, 2)] + [(2, 1), (4, 1)] * (not head.skips)
    banding = (1, 2) if head.columns > WIDE_HEAD else (1,)
    steps = _step_lengths(head, lengths)
    for rows, groups, keys, (parts, buffers), bands in itertools.product((1, 2), GROUPS, steps, sharing, banding):
        schedule = InQuads(rows, groups, keys, parts, bands, buffers)
        if 2 <= groups * parts <= MOST_SUBGROUPS and schedule.fits(head, target):
            yield cycles_of(schedule.work(head, lengths, target), target), schedule


def _step_lengths(head: Head, lengths: Lengths) -> list[int]:
    """One fragment of keys is enough work for a step only in pieces. A few keys may all go in one."""
    usual = {2 * SIDE, 4 * SIDE} if head.is_half else {SIDE, 2 * SIDE}
    return sorted(usual | {round_up(lengths.keys, SIDE)} if lengths.keys <= MOST_KEYS else usual)
