"""Attention on tensor cores, with an online softmax."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from vkplan.compiler.codegen.accessors import Function, KernelBuilder, at_lane, stores_at, totals_at
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.contraction import add_operand
from vkplan.compiler.codegen.kernels.fragment_registers import Shares, define_hidden_zero
from vkplan.compiler.codegen.kernels.tensor_cores import HALVES, fragment_of, has_tensor_cores, pitch_of
from vkplan.compiler.codegen.registers import VECTOR_REGISTERS, Registers
from vkplan.compiler.codegen.schedule import Candidate, Schedule, Sizes
from vkplan.compiler.codegen.traversal import Coordinate, Traversal, lanes_of
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.expr import lift
from vkplan.compiler.ir.indexing import capacity, ceil_div, extent, round_up
from vkplan.compiler.ir.nodes import Attention, Primitive
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import SUBGROUP_SHUFFLE, Target

ADDRESS_REGISTERS = 44  # with the pair of fragments that are being multiplied


def _head_sizes(node: Attention, target: Target) -> tuple[int, int]:
    _, fragment_n, fragment_k = fragment_of(target)
    return capacity(round_up(extent(node.depth), fragment_k)), capacity(round_up(extent(node.column), fragment_n))


@dataclass(frozen=True)
class FlashAttention(Schedule):
    kernel = "attention"
    queries: int
    keys: int
    groups: int

    def shared_bytes(self, node: Attention, target: Target) -> int:
        depth, columns = _head_sizes(node, target)
        scores, factors = max(self.keys, columns) // 4 + 1, fragment_of(target).n // 4
        per_query = pitch_of(depth) + scores + pitch_of(self.keys) + factors
        return 16 * (self.queries * per_query + self.keys * pitch_of(max(depth, columns)))

    def registers(self, node: Primitive, target: Target) -> Registers:
        assert isinstance(node, Attention)
        return self._registers(node, target, self.prefetches(node, target))

    def prefetches(self, node: Attention, target: Target) -> bool:
        """Whether the next keys and values wait in registers, as they do wherever there is room."""
        if not Shares.of(target).in_pieces:
            return True
        return self._registers(node, target, prefetch=True) <= target.registers_each(self.threads(target))

    def threads(self, target: Target) -> int:
        return self.groups * target.subgroup_size

    def _registers(self, node: Attention, target: Target, prefetch: bool) -> Registers:
        (depth, columns), fragment, shares = _head_sizes(node, target), fragment_of(target), Shares.of(target)
        tall, copies, threads = self.queries // fragment.m, target.matrix_copies, self.threads(target)
        vectors = sum(ceil_div(self.keys * side, HALVES * threads) for side in (depth, columns))
        # Where a subgroup has several fragments of keys, a driver loads the pieces of the queries once for them all.
        reuses_queries = shares.in_pieces and self.keys > self.groups * fragment.n
        return Registers(
            addresses=copies * ADDRESS_REGISTERS,
            outputs=copies * shares.sums * ceil_div(tall * columns // fragment.n, self.groups),
            scores=shares.sums * tall,
            softmax=self.queries * self.keys / threads,
            queries=reuses_queries * shares.left * tall * depth // fragment.k,
            in_flight=prefetch * VECTOR_REGISTERS * vectors * (2 if shares.in_pieces else 1),
        )

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Attention)
        builder, (depth_size, column_count) = KernelBuilder(node, target), _head_sizes(node, target)
        batch = Coordinate("batch", Traversal(node.batch))
        query = Coordinate("query", Traversal((node.query,)), self.queries)
        key = Coordinate("key", Traversal((node.key,)), self.keys)
        keys = Coordinate("key", Traversal((node.key,), 8, 8), self.keys // 8)
        depth = Coordinate("depth", Traversal((node.depth,), 8, 8), depth_size // 8)
        column = Coordinate("column", Traversal((node.column,), 8, 8), column_count // 8)
        add_operand(builder, "load_query", node.queries, [batch, query, depth], depth)
        add_operand(builder, "load_key", node.keys, [batch, key, depth], depth)
        add_operand(builder, "load_value", node.values, [batch, key, column], key)

        scores = []
        for number, (lane, own) in enumerate(zip(lanes_of([batch, query, keys]), keys.lanes(), strict=True)):
            scores.append(where(own.valid, at_lane(lane, [node.score], totals_at([node.score], number))[0], -math.inf))
        body = Function(builder, [batch, query, keys], scores)
        assignments = [f"total0[{number}] = {body(score)};" for number, score in enumerate(scores)]
        body.finish("void score", *assignments, arguments=["inout float total0[8]"])

        stores = stores_at(lanes_of([batch, query, column]), node.stores, shared=[1])
        builder.storer("store", [batch, query, column], stores, "float total0[8]", "float total1[1]")
        tiles = ceil_div(extent(node.query), self.queries)
        builder.define(QUERIES=self.queries, KEYS=self.keys, DEPTH=depth_size, COLUMNS=column_count)
        builder.define(TILES=tiles, STEPS=ceil_div(extent(node.key), self.keys))
        define_hidden_zero(builder)
        builder.define(PREFETCH=int(self.prefetches(node, target)))
        threads, shared_bytes = self.threads(target), self.shared_bytes(node, target)
        return builder.finish(
            "attention", batch.traversal.count * tiles, threads, shared_bytes, target.subgroup_size, fragment_of(target)
        )


def _schedules(node: Attention, target: Target) -> Iterator[FlashAttention]:
    fragment_m, fragment_n, _ = fragment_of(target)
    for tall, keys, groups in itertools.product((1, 2, 4), (32, 64, 128), (2, 4, 8)):
        schedule, threads = FlashAttention(tall * fragment_m, keys, groups), groups * target.subgroup_size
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


def is_legal(node: Attention, target: Target) -> bool:
    if not has_tensor_cores(target) or SUBGROUP_SHUFFLE not in target.features or lift(extent(node.key)).low < 1:
        return False
    return any(_schedules(node, target))


def candidates(node: Attention, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    target = options.target
    heads, queries, keys = (
        max(sizes(size), 1) for size in (Traversal(node.batch).count, extent(node.query), extent(node.key))
    )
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
