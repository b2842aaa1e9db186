"""What is known of a plan without loading it."""

import hashlib
import json
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from vkplan.compat.coverage import Coverage
from vkplan.compat.lessons import Lessons
from vkplan.compat.ranges import History, Seen


@dataclass(frozen=True)
class Wish:
    """A plan that is yet to be compiled."""

    coverage: Coverage
    history: History
    is_exception: bool = False  # it is for sizes within the ranges of a plan that refuses them


@dataclass(frozen=True, eq=False)
class Card:
    coverage: Coverage
    history: History
    is_exception: bool
    lessons: Lessons  # as they were when it was compiled
    reserved: int  # bytes, without the weights
    weight_bytes: int

    @cached_property
    def name(self) -> str:
        """The same for plans of one model that were compiled alike."""
        named = (self.coverage.form, self.coverage.extents, self.lessons.bounds)
        parts = [*(sorted(each.items()) for each in named), sorted(self.lessons.apart)]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

    def replaces(self, other: "Card") -> bool:
        return self.is_exception == other.is_exception and self.coverage.includes(other.coverage)

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=sorted)

    @staticmethod
    def from_json(text: bytes) -> "Card":
        card = _with_tuples(json.loads(text))
        axes = {name: tuple(Seen(*each) for each in seen) for name, seen in card["history"]["axes"].items()}
        kinds = {name: type(empty) for name, empty in vars(Lessons()).items()}
        return Card(
            coverage=Coverage(**card["coverage"]),
            history=History(**card["history"] | {"axes": axes}),
            is_exception=card["is_exception"],
            lessons=Lessons(**{name: kinds[name](each) for name, each in card["lessons"].items()}),
            reserved=card["reserved"],
            weight_bytes=card["weight_bytes"],
        )


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(each) for key, each in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
