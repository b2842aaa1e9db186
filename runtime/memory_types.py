"""Choosing among a device's types of memory. Nothing here calls Vulkan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

Place: TypeAlias = Literal[
    "device",  # only the device uses it
    "upload",  # the device's, and the host writes it. It must never read it, which can be a thousand times slower
    "shared",  # the device's, and cached for the host to read
    "host",  # cached for the host to read, if any memory is
    "control",  # a few words that both sides write, so it is coherent
]

LOCAL, VISIBLE, COHERENT, CACHED = 1, 2, 4, 8  # VkMemoryPropertyFlagBits
UPLOAD_HEAP_SHARE = 1 / 4  # the most that one buffer takes of the mappable device memory, often just 256 MiB
# Shaders write an output block up to this size across the bus. That saves a copy, but scattered writes are slow there.
DIRECT_OUTPUT_BYTES = 16 << 10
DIRECT_INPUT_BYTES = 1 << 30  # the host writes an input block up to this size across the bus, if it is mappable

_MAPPED = VISIBLE | COHERENT
_ORDINARY = LOCAL | _MAPPED | CACHED
# The properties that a memory type must have, and must not have, in order of preference.
_PREFERENCES: dict[Place, list[tuple[int, int]]] = {
    "device": [(LOCAL, VISIBLE), (LOCAL, 0), (0, CACHED), (0, 0)],
    "upload": [(LOCAL | _MAPPED, 0)],
    "shared": [(LOCAL | _MAPPED | CACHED, 0), (LOCAL | VISIBLE | CACHED, 0)],
    "host": [(_MAPPED | CACHED, 0), (VISIBLE | CACHED, 0), (_MAPPED, LOCAL), (_MAPPED, 0)],
    "control": [(_MAPPED | CACHED, 0), (_MAPPED, LOCAL), (_MAPPED, 0)],
}


@dataclass(frozen=True)
class Heap:
    nbytes: int
    is_local: bool


@dataclass(frozen=True)
class MemoryType:
    flags: int
    heap: int


@dataclass(frozen=True)
class MemoryTable:
    heaps: tuple[Heap, ...]
    types: tuple[MemoryType, ...]
    is_integrated: bool = False
    atom_bytes: int = 1  # memory that is not coherent is flushed and invalidated in multiples of this

    @property
    def is_unified(self) -> bool:
        """Whether the host and the device use the same chips, so that no bus lies between them."""
        return self.is_integrated or all(heap.is_local for heap in self.heaps)

    @property
    def has_cached(self) -> bool:
        return any(kind.flags & CACHED for kind in self.types)

    def places_of_block(self, role: str, nbytes: int, read_by_shaders: bool = False) -> tuple[Place, ...]:
        """Where one of a plan's blocks should be, best first."""
        match role:
            case "control":
                return ("control",)
            case "input" if self.is_unified or nbytes <= DIRECT_INPUT_BYTES:
                return "upload", "device"
            case "weights" if self.is_unified:
                return "upload", "device"
            case "output" if nbytes <= DIRECT_OUTPUT_BYTES and not read_by_shaders:
                return ("host",)
            case "output" if self.is_unified:
                return "shared", "device"
        return ("device",)

    def choices(
        self, places: Sequence[Place], nbytes: int, allowed: int, used: Sequence[int]
    ) -> list[tuple[Place, int]]:
        """The places and types to try, in order. `allowed` has a bit for each type, and `used` bytes for each heap.

        The device's memory comes last if it is full, since a driver may accept the allocation and page in every run.
        """
        ranked = [
            (place, index)
            for place in places
            for wanted, unwanted in _PREFERENCES[place]
            for index, kind in enumerate(self.types)
            if allowed >> index & 1
            and kind.flags & (wanted | unwanted | ~_ORDINARY) == wanted
            and nbytes <= self._most_bytes(place, self.heaps[kind.heap])
        ]

        def overflows(choice: tuple[Place, int]) -> bool:
            place, heap = choice[0], self.types[choice[1]].heap
            return place not in ("host", "control") and used[heap] + nbytes > self.heaps[heap].nbytes

        return sorted(dict.fromkeys(ranked), key=overflows)

    def _most_bytes(self, place: Place, heap: Heap) -> float:
        is_main = self.is_unified and all(other.nbytes <= heap.nbytes for other in self.heaps if other.is_local)
        return heap.nbytes * (UPLOAD_HEAP_SHARE if place == "upload" and not is_main else 1)
