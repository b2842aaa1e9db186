"""Attention on tensor cores, whatever their layout: scores and weights pass through shared memory."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from vkplan.compiler.codegen.accessors import KernelBuilder
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.attention.problem import Lengths
from vkplan.compiler.codegen.kernels.attention.tile import Tile, along
from vkplan.compiler.codegen.kernels.contraction import add_operand
from vkplan.compiler.codegen.kernels.fragment_registers import Shares, define_hidden_zero
from vkplan.compiler.codegen.kernels.tensor_cores import HALVES, fragment_of, pitch_of
from vkplan.compiler.codegen.registers import VECTOR_BYTES, VECTOR_REGISTERS, Registers
from vkplan.compiler.codegen.schedule import Candidate, Schedule
from vkplan.compiler.ir.indexing import capacity, ceil_div, extent, round_up
from vkplan.compiler.ir.nodes import Attention, Primitive
from vkplan.runtime.format.target import Target

ADDRESS_REGISTERS = 44  # with the pair of fragments that are being multiplied


def _head_sizes(node: Attention, target: Target) -> tuple[int, int]:
    _, fragment_n, fragment_k = fragment_of(target)
    return capacity(round_up(extent(node.depth), fragment_k)), capacity(round_up(extent(node.column), fragment_n))


@dataclass(frozen=True)
class Staged(Schedule):
    kernel = "attention"
    queries: int
    keys: int
    groups: int

    def tile(self, node: Attention, target: Target) -> Tile:
        return Tile(self.queries, self.keys, _head_sizes(node, target)[1], skips=node.visibility is not None)

    def shared_bytes(self, node: Attention, target: Target) -> int:
        depth, columns = _head_sizes(node, target)
        scores, factors = max(self.keys, columns) // 4 + 1, fragment_of(target).n // 4
        per_query = pitch_of(depth) + scores + pitch_of(self.keys) + factors
        vectors = self.queries * per_query + self.keys * pitch_of(max(depth, columns))
        return VECTOR_BYTES * vectors + self.tile(node, target).review_bytes

    def registers(self, node: Primitive, target: Target) -> Registers:
        assert isinstance(node, Attention)
        return self._registers(node, target, self.prefetches(node, target))

    def prefetches(self, node: Attention, target: Target) -> bool:
        """Whether the next keys and values wait in registers, as they do wherever there is room."""
        if not Shares.of(target).are_wide:
            return True
        return self._registers(node, target, prefetch=True) <= target.registers_each(self.threads(target))

    def threads(self, target: Target) -> int:
        return self.groups * target.subgroup_size

    def _registers(self, node: Attention, target: Target, prefetch: bool) -> Registers:
        (depth, columns), fragment, shares = _head_sizes(node, target), fragment_of(target), Shares.of(target)
        tall, copies, threads = self.queries // fragment.m, target.matrix_copies, self.threads(target)
        vectors = sum(ceil_div(self.keys * side, HALVES * threads) for side in (depth, columns))
        # Where a subgroup has several fragments of keys, a driver loads the parts of the queries once for them all.
        reuses_queries = shares.are_wide and self.keys > self.groups * fragment.n
        return Registers(
            addresses=copies * ADDRESS_REGISTERS,
            outputs=copies * shares.sums * ceil_div(tall * columns // fragment.n, self.groups),
            scores=shares.sums * tall,
            softmax=self.queries * self.keys / threads,
            queries=reuses_queries * shares.left * tall * depth // fragment.k,
            in_flight=prefetch * VECTOR_REGISTERS * vectors * (2 if shares.are_wide else 1),
        )

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Attention)
        builder, tile, (depth_size, _) = KernelBuilder(node, target), self.tile(node, target), _head_sizes(node, target)
        batch, query, key, column = tile.coordinates(node, HALVES)
        depth = along("depth", node.depth, depth_size, HALVES)
        add_operand(builder, "load_query", node.queries, [batch, query, depth], depth)
        add_operand(builder, "load_key", node.keys, [batch, key, depth], depth)
        add_operand(builder, "load_value", node.values, [batch, key, column], key)
        workgroups = tile.add(builder, node, keys_scored=HALVES, columns_stored=HALVES)
        builder.define(DEPTH=depth_size)
        define_hidden_zero(builder)
        builder.define(PREFETCH=int(self.prefetches(node, target)))
        threads, shared_bytes = self.threads(target), self.shared_bytes(node, target)
        return builder.finish(
            "attention_staged", workgroups, threads, shared_bytes, target.subgroup_size, fragment_of(target)
        )


def _schedules(node: Attention, target: Target) -> Iterator[Staged]:
    fragment_m, fragment_n, _ = fragment_of(target)
    for tall, keys, groups in itertools.product((1, 2, 4), (32, 64, 128), (2, 4, 8)):
        schedule, threads = Staged(tall * fragment_m, keys, groups), groups * target.subgroup_size
        share = threads // schedule.queries
        if (
            not 1 <= share <= target.subgroup_size
            or keys % (8 * share)
            or keys % (groups * fragment_n)
            or keys > 32 * share
        ):
            continue
        fits = threads <= target.max_invocations and schedule.shared_bytes(node, target) <= target.max_shared_bytes
        if fits and schedule.registers(node, target) <= target.registers_each(threads):
            yield schedule


def candidates(node: Attention, lengths: Lengths, target: Target) -> Iterator[Candidate]:
    heads, queries, keys = lengths
    width = sum(_head_sizes(node, target))
    for schedule in _schedules(node, target):
        if target.kind == "software":  # it takes far longer to compile a thread's code than to run it
            yield schedule.queries * schedule.keys / schedule.groups, schedule
            continue
        per_core = math.ceil(heads * math.ceil(queries / schedule.queries) / target.cores)
        resident = max(4 * target.max_shared_bytes // schedule.shared_bytes(node, target), 1)
        busy = schedule.keys * (width / 16 + schedule.queries * (0.3 + width / 200))
        latency = 700 + 4 * busy / schedule.groups
        yield math.ceil(keys / schedule.keys) * (latency * math.ceil(per_core / resident) + per_core * busy), schedule
