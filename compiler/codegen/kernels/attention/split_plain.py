"""Attention for few queries in fp32 arithmetic. It needs no feature of the device."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from vkplan.compiler.codegen.accessors import KernelBuilder
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.attention.grouping import Grouping
from vkplan.compiler.codegen.kernels.attention.problem import Head
from vkplan.compiler.codegen.kernels.attention.split import SHARE_REGISTERS, Demand, Split, quads_of
from vkplan.compiler.codegen.kernels.attention.tile import along
from vkplan.compiler.codegen.kernels.contraction import add_operand, is_lean, operand_lanes
from vkplan.compiler.codegen.kernels.thread_tile import QUAD
from vkplan.compiler.codegen.registers import Registers
from vkplan.compiler.codegen.schedule import Candidate, even_part
from vkplan.compiler.ir.indexing import ceil_div, round_up
from vkplan.compiler.ir.nodes import Attention, Primitive
from vkplan.runtime.format.target import Target

VECTOR = 2 * QUAD  # depths
MOST_TEAMS = 16
ADDRESS_REGISTERS, FACTOR_REGISTERS = 12, 12
HELD_WORDS = 32  # of keys, and of values; a quarter as many where registers are few
READ, ROW, TRIP = 4.0, 40, 900  # cycles: for a vector in shared memory, a row's softmax, and a wait for memory


@dataclass(frozen=True)
class SplitPlain(Split):
    @property
    def keys(self) -> int:
        return self.threads

    def _members(self, head: Head) -> int:
        """Of a team: one for each quad of columns, or more."""
        return max(1 << (quads_of(head) - 1).bit_length(), self.threads // MOST_TEAMS, QUAD)

    def teams(self, head: Head) -> int:
        return self.threads // self._members(head)

    def _held(self, head: Head, target: Target) -> tuple[int, int]:
        """The vectors of keys, and the quads of values, that a thread reads at once."""
        words = HELD_WORDS // (4 if is_lean(target) or target.kind == "software" else 1)
        keys = even_part(ceil_div(head.depth, VECTOR), max(int(words / max(head.key_words, 1)), 1))
        values = max(int(2 * words / max(head.value_words, 1)), QUAD)
        return keys, min(1 << values.bit_length() - 1, self._members(head))

    def loop_registers(self, head: Head, target: Target) -> Registers:
        keys, values = self._held(head, target)
        return Registers(
            addresses=ADDRESS_REGISTERS,
            factors=FACTOR_REGISTERS,
            sums=self.rows * SHARE_REGISTERS,
            in_flight=keys * head.key_words + values * head.value_words / 2,
        )

    def shared_bytes(self, head: Head) -> int:
        most_depth = round_up(head.depth, VECTOR) + VECTOR * HELD_WORDS // QUAD
        return super().shared_bytes(head) + 4 * self.rows * (most_depth + 2 * self.keys)

    def step_cycles(self, head: Head, target: Target) -> tuple[float, float]:
        (keys, values), members = self._held(head, target), self._members(head)
        elements, reads = head.depth + QUAD * members, (head.depth + 2 * members) / QUAD
        trips = ceil_div(head.depth, VECTOR * keys) + members // values - 1
        return elements + self.rows * (elements + READ * reads + ROW), TRIP * trips

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Attention)
        builder, head, grouping = KernelBuilder(node, target), Head.of(node, VECTOR), Grouping.of(node)
        node, (batch, row), (keys, values) = grouping.node, self.coordinates(grouping), self._held(head, target)
        key, depth = along("key", node.key, self.keys), along("depth", node.depth, VECTOR * keys, VECTOR)
        add_operand(builder, "load_query", node.queries, [batch, row, depth], depth, in_fp32=True)
        place = [batch, key, depth]
        builder.held_vector_loader("key", place, operand_lanes(node.keys, place, depth), in_fp32=True)
        place = [batch, key, along("quad", node.column, QUAD * self._members(head), QUAD)]
        builder.held_vector_loader("value", place, operand_lanes(node.values, place, key))
        workgroups = self.add_parts(builder, grouping, head, keys_scored=1)
        builder.define(DEPTH_VECTORS=round_up(ceil_div(head.depth, VECTOR), keys), HELD_KEYS=keys, HELD_VALUES=values)
        return builder.finish("attention_split_plain", workgroups, self.threads, self.shared_bytes(head))


def candidates(node: Attention, demand: Demand, target: Target) -> Iterator[Candidate]:
    head = Head.of(node, VECTOR)
    space = [SplitPlain(*fields) for fields in itertools.product(demand.row_counts(), (64, 128, 256))]
    # To spill a few registers is still better than to send the scores through memory.
    leanest = [each for each in space if each.rows == 1 and each.is_legal(head, target)]
    for schedule in [each for each in space if each.fits(head, target)] or leanest:
        yield schedule.cycles(head, demand, target), schedule
