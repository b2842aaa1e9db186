"""How a workgroup's tile is made of fragments, for every kernel that sums on tensor cores."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from vkplan.compiler.codegen.accessors import KernelBuilder
from vkplan.compiler.codegen.kernels.contraction import Tile
from vkplan.compiler.codegen.kernels.fragment_registers import define_hidden_zero
from vkplan.compiler.codegen.kernels.tensor_cores import fragment_of
from vkplan.compiler.codegen.schedule import Schedule
from vkplan.runtime.format.target import Target
from vkplan.runtime.rounding import ceil_div

MAX_GROUPS = 16  # subgroups in a workgroup
MAX_SUM_FRAGMENTS = 16  # that a subgroup holds in registers
MAX_RIGHT_FRAGMENTS = 8  # that it loads for a step
FEW_TILES = 8


class Side(NamedTuple):
    """How one side of a tile is covered."""

    each: int  # fragments for each subgroup
    groups: int  # subgroups

    @property
    def fragments(self) -> int:
        return self.each * self.groups


class Arrangement(NamedTuple):
    """Fragments for each subgroup and subgroups for each workgroup, along M, N and K."""

    fragments_m: int
    fragments_n: int
    fragments_k: int
    groups_m: int
    groups_n: int
    groups_k: int

    def steps(self, depth: int) -> int:
        """How many it takes to cover so many fragments along K."""
        return ceil_div(depth, self.fragments_k * self.groups_k)


@dataclass(frozen=True)
class Fragments(Schedule):
    """An arrangement, and how many workgroups share each tile's sum."""

    fragments_m: int
    fragments_n: int
    fragments_k: int
    groups_m: int
    groups_n: int
    groups_k: int
    splits: int

    def sides(self, target: Target) -> tuple[int, int, int]:
        """The tile's elements along M, N and K."""
        fragment = fragment_of(target)
        return (
            fragment.m * self.fragments_m * self.groups_m,
            fragment.n * self.fragments_n * self.groups_n,
            fragment.k * self.fragments_k * self.groups_k,
        )

    def sized_tile(self, target: Target, operand_vectors: int) -> Tile:
        return Tile(
            *self.sides(target),
            threads=target.subgroup_size * self.groups_m * self.groups_n * self.groups_k,
            groups_k=self.groups_k,
            band=fragment_of(target).m * self.groups_m,
            operand_vectors=operand_vectors,
        )

    def define(self, builder: KernelBuilder) -> None:
        builder.define(FRAGMENTS_M=self.fragments_m, FRAGMENTS_N=self.fragments_n, FRAGMENTS_K=self.fragments_k)
        builder.define(GROUPS_M=self.groups_m, GROUPS_N=self.groups_n)
        define_hidden_zero(builder)


def arrangements(height: int, width: int, depth: int, target: Target) -> Iterator[Arrangement]:
    """Those worth pricing for a product of so many fragments along M, N and K."""
    most_groups = min(target.max_invocations // target.subgroup_size, MAX_GROUPS)
    fewest_groups = 1 if min(width, depth) == 1 else 2
    sides_m, sides_n = _sides(height, most_each=8, most_groups=8), _sides(width, most_each=4, most_groups=8)
    sides_k = [side for side in _sides(depth, most_each=4, most_groups=16) if _suits_depth(side, depth)]
    for m, n in itertools.product(sides_m, sides_n):
        if m.each * n.each > MAX_SUM_FRAGMENTS or m.groups * n.groups > most_groups:
            continue
        for k in sides_k:
            groups = m.groups * n.groups * k.groups
            if n.each * k.each <= MAX_RIGHT_FRAGMENTS and fewest_groups <= groups <= most_groups:
                yield Arrangement(m.each, n.each, k.each, m.groups, n.groups, k.groups)


def _sides(length: int, most_each: int, most_groups: int) -> list[Side]:
    """Ways to cover a side of so many fragments, with no tile that is half empty or more."""
    sides = itertools.starmap(Side, itertools.product(range(1, most_each + 1), range(1, most_groups + 1)))
    fitting = (side for side in sides if side.fragments < 2 * length)
    return [side for side in fitting if _is_power_of_two(side.groups) or _cuts_evenly(side, length)]


def _suits_depth(side: Side, depth: int) -> bool:
    return _is_power_of_two(side.groups) and (_is_power_of_two(side.each) or _cuts_evenly(side, depth))


def _cuts_evenly(side: Side, length: int) -> bool:
    """Whether it is the smallest that covers a short side in its number of tiles, as 7 is for 14 and 3 for 6."""
    tiles = ceil_div(length, side.fragments)
    is_tight = side.fragments == ceil_div(length, tiles)
    return tiles <= FEW_TILES and is_tight and any(map(_is_power_of_two, side))


def _is_power_of_two(number: int) -> bool:
    return number.bit_count() == 1
