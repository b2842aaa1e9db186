"""What the attention kernels for few queries share: how keys are split, and what attention_split.glsl names."""

from dataclasses import dataclass
from typing import NamedTuple

from vkplan.compiler.codegen.accessors import KernelBuilder, stores_at
from vkplan.compiler.codegen.kernels.arrival import add_exchange
from vkplan.compiler.codegen.kernels.attention.grouping import Grouping
from vkplan.compiler.codegen.kernels.attention.problem import Head
from vkplan.compiler.codegen.kernels.attention.tile import add_score, along
from vkplan.compiler.codegen.kernels.attention.timing import Work, cycles_of, streaming_cycles
from vkplan.compiler.codegen.kernels.thread_tile import QUAD
from vkplan.compiler.codegen.registers import VECTOR_BYTES, Registers
from vkplan.compiler.codegen.schedule import Schedule, Sizes, even_part
from vkplan.compiler.codegen.traversal import Coordinate, Traversal, lanes_of
from vkplan.compiler.ir.conditionals import clamp, maximum, minimum, where
from vkplan.compiler.ir.expr import Dim, dim, lift
from vkplan.compiler.ir.indexing import capacity, ceil_div, extent
from vkplan.compiler.ir.named_sizes import named
from vkplan.compiler.ir.nodes import Attention, Primitive
from vkplan.runtime.format.target import WORKGROUP_FENCES, Target

MOST_ROWS = 8
UNSPLIT_STEPS = 2  # that one workgroup takes sooner than several could merge
SHARE_REGISTERS = QUAD + 2  # sums, a peak and a total
BUSY_THREADS = 256  # on a core, to keep its share of the memory busy
START, MERGE, PART = 3000, 3000, 60  # cycles; the last for each part that is merged


class Demand(NamedTuple):
    """At the sizes that a choice is made for."""

    heads: int  # of keys
    rows: int  # queries that read each
    keys: int

    @staticmethod
    def of(node: Attention, sizes: Sizes) -> "Demand":
        _, heads, rows = Grouping.of(node)
        lengths = Traversal(heads).count, Traversal(rows).count, extent(node.key)
        return Demand(*(max(sizes(length), 1) for length in lengths))

    def row_counts(self) -> list[int]:
        """The tiles that waste least."""
        return sorted({even_part(self.rows, most) for most in range(1, MOST_ROWS + 1)})


@dataclass(frozen=True)
class Split(Schedule):
    kernel = "split_attention"
    rows: int
    threads: int

    @property
    def keys(self) -> int:
        """In a step."""
        raise NotImplementedError

    def teams(self, head: Head) -> int:
        raise NotImplementedError

    def loop_registers(self, head: Head, target: Target) -> Registers:
        raise NotImplementedError

    def step_cycles(self, head: Head, target: Target) -> tuple[float, float]:
        """For which a subgroup is busy, and for which it waits."""
        raise NotImplementedError

    def registers(self, node: Primitive, target: Target) -> Registers:
        assert isinstance(node, Attention)
        return self.loop_registers(Head.of(node, 2 * QUAD), target)

    def shared_bytes(self, head: Head) -> int:
        return VECTOR_BYTES * (self.teams(head) * self.rows * (quads_of(head) + 1 | 1) + 1)

    def is_legal(self, head: Head, target: Target) -> bool:
        has_threads = self.rows * quads_of(head) <= self.threads <= target.max_invocations
        return has_threads and self.shared_bytes(head) <= target.max_shared_bytes

    def fits(self, head: Head, target: Target) -> bool:
        return self.is_legal(head, target) and self.loop_registers(head, target) <= target.registers_each(self.threads)

    def _per_core(self, head: Head, target: Target) -> int:
        """Workgroups. More would not all run at once, or would gain less than their parts cost to merge."""
        resident = int(target.core_registers / (self.threads * self.loop_registers(head, target)))
        return max(min(resident, max(BUSY_THREADS // self.threads, 2)), 1)

    def _room(self, head: Head, target: Target) -> int:
        """The workgroups that the tiles share out. With so many tiles, each has one."""
        return self._per_core(head, target) * target.cores if WORKGROUP_FENCES in target.features else 1

    def cycles(self, head: Head, demand: Demand, target: Target) -> float:
        tiles, steps = demand.heads * ceil_div(demand.rows, self.rows), ceil_div(demand.keys, self.keys)
        parts = min(max(self._room(head, target) // tiles, 1), steps) if steps > UNSPLIT_STEPS else 1
        busy, waiting = self.step_cycles(head, target)
        registers, shared_bytes = self.loop_registers(head, target), self.shared_bytes(head)
        work = Work(tiles * parts, self.threads, registers, shared_bytes, ceil_div(steps, parts), busy, waiting, START)
        nbytes = (
            tiles * demand.keys * QUAD * (head.depth * head.key_words + head.columns * head.value_words) / (2 * QUAD)
        )
        return cycles_of(work, target) + streaming_cycles(nbytes, target) + (MERGE + PART * parts) * (parts > 1)

    def coordinates(self, grouping: Grouping) -> tuple[Coordinate, Coordinate]:
        return Coordinate("batch", Traversal(grouping.heads)), Coordinate("row", Traversal(grouping.rows), self.rows)

    def add_parts(self, builder: KernelBuilder, grouping: Grouping, head: Head, keys_scored: int) -> Dim:
        """Define what attention_split.glsl needs, and return the number of workgroups."""
        node, (batch, row) = grouping.node, self.coordinates(grouping)
        add_score(builder, node, [batch, row, along("key", node.key, self.keys, keys_scored)], reads_early=True)
        place = [batch, row, along("quad", node.column, QUAD * quads_of(head), QUAD)]
        stores = stores_at(lanes_of(place), node.stores, shared=[1])
        builder.storer("store", place, stores, f"float total0[{QUAD}]", "float total1[1]", hold=True)
        tiles = dim(batch.traversal.count * ceil_div(row.traversal.count, self.rows))
        steps, room = ceil_div(extent(node.key), self.keys), self._room(head, builder.target)
        most_steps = capacity(steps) if capacity(steps) > UNSPLIT_STEPS else 1
        most_parts = clamp(room // maximum(tiles, 1), 1, most_steps)
        parts = where(lift(steps) > UNSPLIT_STEPS, minimum(most_parts, steps), 1)
        builder.define(ROWS=self.rows, QUADS=quads_of(head), TEAMS=self.teams(head), KEYS=self.keys, STEPS=steps)
        builder.define(HEADS=batch.traversal.count, TILES=tiles, KEY_COUNT=extent(node.key))
        builder.define(PARTS=parts if most_parts.depth < 1 else named(parts), MAY_SPLIT=int(most_parts.high > 1))
        if most_parts.high > 1:
            self._add_merge(builder, head, most_parts.high, room)
        return dim(tiles * most_parts)

    def _add_merge(self, builder: KernelBuilder, head: Head, most_parts: int, room: int) -> None:
        """Tiles have several parts only while all of those fit the room, so the scratch does not grow with them."""
        add_exchange(builder, "split attention", room * self.rows * QUAD * (quads_of(head) + 1), room // 2, room)
        readers = min(self.threads // (self.rows * quads_of(head)), self.teams(head), most_parts)
        most_received = max(int(self.loop_registers(head, builder.target) / 2 / SHARE_REGISTERS), 1)
        builder.define(READERS=readers, RECEIVED=even_part(ceil_div(most_parts, readers), most_received))


def quads_of(head: Head) -> int:
    return ceil_div(head.columns, QUAD)
