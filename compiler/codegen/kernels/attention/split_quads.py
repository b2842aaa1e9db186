"""Attention for few queries on tensor cores. It needs to know which elements an invocation holds."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from vkplan.compiler.codegen.accessors import KernelBuilder, at_lane
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.attention.grouping import Grouping
from vkplan.compiler.codegen.kernels.attention.in_quads import FACTOR_REGISTERS, SIDE, SUM_REGISTERS
from vkplan.compiler.codegen.kernels.attention.problem import Head
from vkplan.compiler.codegen.kernels.attention.split import Demand, Split
from vkplan.compiler.codegen.kernels.attention.tile import along
from vkplan.compiler.codegen.kernels.contraction import add_operand, operand_lanes
from vkplan.compiler.codegen.kernels.quads import FRAGMENT, SUBGROUP, rely_on_quads
from vkplan.compiler.codegen.kernels.tensor_cores import HALVES
from vkplan.compiler.codegen.registers import Registers
from vkplan.compiler.codegen.schedule import Candidate
from vkplan.compiler.codegen.traversal import lanes_of
from vkplan.compiler.ir.indexing import round_up
from vkplan.compiler.ir.nodes import Attention, Primitive
from vkplan.runtime.format.target import Target

PAIR, BAND = 2 * SIDE, 4 * SIDE  # the depths that a quad reads at once, and the columns that a subgroup does
ADDRESS_REGISTERS = 24
FRAGMENT_CYCLES, SOFTMAX, TRIP = 35, 170, 1400  # cycles, the last to wait for memory


@dataclass(frozen=True)
class SplitInQuads(Split):
    @property
    def keys(self) -> int:
        return self.threads // SUBGROUP * SIDE

    def teams(self, head: Head) -> int:
        return self.threads // SUBGROUP

    def loop_registers(self, head: Head, target: Target) -> Registers:
        depth, columns = _padded(head)
        return Registers(
            addresses=ADDRESS_REGISTERS,
            queries=FACTOR_REGISTERS * depth // SIDE,
            scores=2 * SUM_REGISTERS,
            sums=SUM_REGISTERS * columns // SIDE,
            in_flight=(depth * head.key_words + columns * head.value_words) / SIDE,
        )

    def step_cycles(self, head: Head, target: Target) -> tuple[float, float]:
        return SOFTMAX + FRAGMENT_CYCLES * sum(_padded(head)) / SIDE, TRIP

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Attention)
        builder, head, grouping = KernelBuilder(node, target), Head.of(node, HALVES), Grouping.of(node)
        node, (batch, row), (depths, columns) = grouping.node, self.coordinates(grouping), _padded(head)
        key, depth = along("key", node.key, self.keys), along("depth", node.depth, depths, HALVES)
        rely_on_quads(builder)
        add_operand(builder, "load_query", node.queries, [batch, row, depth], depth)
        place = [batch, key, depth]
        builder.held_vector_loader("key", place, operand_lanes(node.keys, place, depth))
        place = [batch, key, along("column", node.column, columns, HALVES)]
        builder.held_vector_loader("value", place, [at_lane(lane, [node.values])[0] for lane in lanes_of(place)])
        workgroups = self.add_parts(builder, grouping, head, keys_scored=4)
        builder.define(DEPTH_VECTORS=depths // HALVES)
        shared_bytes = self.shared_bytes(head)
        return builder.finish("attention_split_quads", workgroups, self.threads, shared_bytes, SUBGROUP, FRAGMENT)


def _padded(head: Head) -> tuple[int, int]:
    return round_up(head.depth, PAIR), round_up(head.columns, BAND)


def candidates(node: Attention, demand: Demand, target: Target) -> Iterator[Candidate]:
    head = Head.of(node, HALVES)
    for rows, threads in itertools.product(demand.row_counts(), (128, 256)):
        if (schedule := SplitInQuads(rows, threads)).fits(head, target):
            yield schedule.cycles(head, demand, target), schedule
