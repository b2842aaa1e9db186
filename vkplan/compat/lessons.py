"""What a model has turned out to need. Lessons only add up, so those of several processes can be merged."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from vkplan.compat.coverage import Feeds, is_like_a_shape
from vkplan.compat.ranges import Axis, Shapes
from vkplan.compiler.api import Declaration, need_behind
from vkplan.runtime.format.errors import ModelError
from vkplan.runtime.format.records import Remedy

Bounds: TypeAlias = dict[str, tuple[int, int]]

_FIRST_BOUND = 512


@dataclass
class Lessons:
    must_pin: set[str] = field(default_factory=set)  # inputs whose value decides a shape or a structure
    may_pin: set[str] = field(default_factory=set)  # those for which a bound would do too
    restless: set[str] = field(default_factory=set)  # those that have had too many values to stay pinned by choice
    bounds: Bounds = field(default_factory=dict)  # of sizes that depend on the data
    dropped: set[str] = field(default_factory=set)  # the dimensions whose assumptions runs have broken
    apart: set[Axis] = field(default_factory=set)  # that have differed from the other axes of their name
    fixed: set[Axis] = field(default_factory=set)  # that cannot have a range
    too_large: list[Shapes] = field(default_factory=list)  # the ends of ranges that were refused

    @property
    def pinned(self) -> set[str]:
        return self.must_pin | (self.may_pin - self.restless)

    def merge(self, other: "Lessons") -> None:
        for name, ours in vars(self).items():
            if isinstance(ours, set):
                ours |= getattr(other, name)
        for name, (low, high) in other.bounds.items():
            self._widen(name, low, high)
        self.too_large += [sizes for sizes in other.too_large if sizes not in self.too_large]

    def learn_need(self, error: ModelError, feeds: Feeds) -> bool:
        """Note what would get past a refusal; False if nothing new would."""
        if (need := need_behind(error)) is None:
            return False
        pinnable = {name: value for name in set(need.inputs) - self.pinned if (value := feeds[name]) is not None}
        can_bound = need.unbounded is not None and need.unbounded not in self.bounds
        # Pinning gives exact sizes, so it suits shapes and scales, and not short data.
        suits_pinning = pinnable and all(map(is_like_a_shape, pinnable.values())) and self.restless.isdisjoint(pinnable)
        if need.unbounded is not None and can_bound and not suits_pinning:
            self._widen(need.unbounded, 0, _FIRST_BOUND)
            return True
        (self.may_pin if can_bound else self.must_pin).update(pinnable)
        return bool(pinnable)

    def learn_names(self, declared: Iterable[Declaration], sizes: Shapes) -> None:
        """Exporters reuse a name for sizes that differ, and onnxruntime does not mind."""
        uses: defaultdict[str, dict[Axis, int]] = defaultdict(dict)
        for each in declared:
            if each.kind == "tensor" and each.name not in self.pinned:
                for at, (name, size) in enumerate(zip(each.shape or (), sizes.get(each.name, ()), strict=False)):
                    if isinstance(name, str) and (each.name, at) not in self.apart:
                        uses[name][each.name, at] = size
        for axes in uses.values():
            ((usual, _),) = Counter(axes.values()).most_common(1)
            self.apart.update(axis for axis, size in axes.items() if size != usual)

    def let_vary(self, dimension: str, remedies: Collection[Remedy]) -> None:
        """Have later plans drop an assumption. After a second, drop the rest too: every layer may have its own."""
        self.dropped.add(dimension)
        for remedy in remedies:
            if remedy.dimension == dimension or len(self.dropped) > 1:
                self._widen(remedy.dimension, 0, remedy.high)

    def make_room(self, dimension: str, size: int) -> None:
        """Have later plans leave room for a size that was beyond the bound of one."""
        room = 1 << abs(size * 3 // 2).bit_length()
        self._widen(dimension, *((-room, _FIRST_BOUND) if size < 0 else (0, room)))

    def _widen(self, dimension: str, low: int, high: int) -> None:
        before = self.bounds.get(dimension, (0, 0))
        self.bounds[dimension] = (min(before[0], low), max(before[1], high))
