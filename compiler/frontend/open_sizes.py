"""Asking for the sizes that a model leaves open, in a few lines however many inputs it has."""

from collections.abc import Sequence
from dataclasses import dataclass

from vkplan.compiler.frontend.description import Declaration
from vkplan.runtime import advice

_MOST_SHAPES, _MOST_DIMENSIONS = 3, 8


@dataclass(frozen=True)
class OpenInput:
    port: Declaration
    known: Sequence[advice.Size | None]  # each axis, or None where the user has yet to give it
    dimensions: Sequence[str]  # whose sizes would settle it; none if an open axis has no name to itself

    @property
    def request(self) -> str:
        name, rank = self.port.name, len(self.known)
        if self.port.shape is None:
            way = f"give it with {advice.shapes({name: ['A', 'B', '...']})}"
            return advice.advised(f"input '{name}' has no declared shape", way)
        letters = {4: "1CHW", 5: "1CDHW"}.get(rank, "1" * (rank > 1) + "NMKJIHGFEDCBA")
        example = [letters[axis % len(letters)] if size is None else size for axis, size in enumerate(self.known)]
        way = f"give its size with {advice.shapes({name: example})}"
        return advice.advised(f"input '{name}' has shape {self.port.shape_text}", way)


def request_for(inputs: Sequence[OpenInput]) -> str:
    named = [each for each in inputs if each.dimensions]
    if len(named) < 2:
        named = []
    others = [each for each in inputs if each not in named]
    lines = [_request_by_dimension(named)] if named else []
    lines += [each.request for each in others[:_MOST_SHAPES]]
    if rest := others[_MOST_SHAPES:]:
        lines.append(f"the same goes for {_listed(rest)}")
    return "\n".join(lines)


def _request_by_dimension(inputs: Sequence[OpenInput]) -> str:
    names = list(dict.fromkeys(name for each in inputs for name in each.dimensions))
    way = f"give each a size or a range, as in {advice.dims(dict.fromkeys(names[:_MOST_DIMENSIONS], (1, 'N')))}"
    more = f" and {len(names) - _MOST_DIMENSIONS} more" * (len(names) > _MOST_DIMENSIONS)
    return advice.advised(f"inputs {_listed(inputs)} have open dimensions", way + more)


def _listed(inputs: Sequence[OpenInput]) -> str:
    shown = ", ".join(f"'{each.port.name}'" for each in inputs[:_MOST_SHAPES])
    return shown + f" and {len(inputs) - _MOST_SHAPES} more" * (len(inputs) > _MOST_SHAPES)
