"""A variant's records as the rows of the tables in project/src/plan.h."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from vkplan.export.slots import MOST, Slots
from vkplan.export.syntax import NONE, Code, Value
from vkplan.export.weights import Weights
from vkplan.runtime.format.formulas import Formula, bounds, symbols_in
from vkplan.runtime.format.records import Binding, Constant, Dispatch, Expected, Image, Port, Span, State
from vkplan.runtime.plan import Plan
from vkplan.runtime.program import sizes_bound_later
from vkplan.runtime.signature import shape_text

_FORMATS = {"rgba32f": "R32G32B32A32", "rgba16f": "R16G16B16A16", "r32f": "R32"}

Item = TypeVar("Item", bound=Hashable)


class _Numbered(Generic[Item], dict[Item, int]):
    """Numbers each item as it is first looked up."""

    def __missing__(self, item: Item) -> int:
        return self.setdefault(item, len(self))


class Tables:
    """Those that grow as the steps and the other tables refer to them."""

    def __init__(self, plan: Plan, weights: Weights) -> None:
        self._plan, self._weights = plan, weights
        self._bound_later = sizes_bound_later(plan)
        self._ranged = {symbol.name for symbol in plan.symbols} - self._bound_later
        self.slots = Slots(plan)
        self.spans = _Numbered[Span]()
        self.layouts = _Numbered[str]()
        self.words: list[int] = []
        self.launches: list[Value] = []
        self.constants: list[Value] = []
        self._starts: dict[tuple[int, ...], int] = {}
        self._pipelines = _Numbered[tuple[int, int, int, int]]()
        self._most_work: dict[int, tuple[int, int]] = {}  # by pipeline

    def start_of(self, numbers: Iterable[int]) -> int:
        """Where these lie among the words."""
        if (words := tuple(number % (1 << 32) for number in numbers)) not in self._starts:
            self._starts[words] = len(self.words)
            self.words += words
        return self._starts[words]

    def start_of_slots(self, formulas: Sequence[Formula]) -> int:
        return self.start_of(map(self.slots.slot, formulas))

    def add_constant(self, constant: Constant) -> int:
        self.constants.append((self.spans[constant.span], self._weights.add(constant.data)))
        return len(self.constants) - 1

    def add_launch(self, dispatch: Dispatch) -> int:
        layout, constants = self.layouts["".join(map(_letter_of, dispatch.bindings))], dispatch.constants
        pipeline = self._pipelines[dispatch.shader, layout, self.start_of(constants), len(constants)]
        flops, nbytes = self._most_work.get(pipeline, (0, 0))
        self._most_work[pipeline] = (
            max(flops, self._most(dispatch.flops, dispatch.when)),
            max(nbytes, self._most(dispatch.nbytes, dispatch.when)),
        )
        resources = self.start_of(self._resource(binding) for binding in dispatch.bindings)
        self.launches.append((pipeline, resources, dispatch.slice_multiple))
        return len(self.launches) - 1

    def pipelines(self) -> list[Value]:
        return [(*key, *self._most_work[number]) for key, number in self._pipelines.items()]

    def image(self, image: Image) -> Value:
        texel_format = Code(f"VK_FORMAT_{_FORMATS[image.format]}_SFLOAT")
        return image.width, image.height, texel_format, self._weights.add(image.data)

    def port(self, port: Port) -> Value:
        rank = len(port.shape) if port.rank is None else port.rank
        varies = any(symbols_in(formula) & self._bound_later for formula in (*port.shape, rank))
        axes = self.start_of_slots(port.shape), len(port.shape)
        form = shape_text(axis if isinstance(axis, int) or axis in self._ranged else "?" for axis in port.shape)
        return port.name, port.dtype, form, port.itemsize, self.spans[port.span], *axes, self.slots.slot(rank), varies

    def state(self, state: State) -> Value:
        rows = state.overwritten
        return (
            self.port(state.past),
            self.port(state.present),
            self.start_of(state.room) if state.room else NONE,
            state.as_halves,
            state.optional,
            state.is_appended,
            *((rows.axis, self.slots.slot(rows.first), self.slots.slot(rows.end)) if rows else (NONE, 0, 0)),
        )

    def expected(self, expected: Expected) -> Value:
        output = [port.name for port in self._plan.outputs].index(expected.name)
        shape = self.start_of_slots(expected.shape), len(expected.shape)
        return output, *shape, expected.stride, self._weights.add(expected.data), float(expected.allowance)

    def _most(self, work: Formula, when: Formula) -> int:
        return min(bounds(("where", when, work, 0), self._plan.size_bounds)[1], MOST)

    def _resource(self, binding: Binding) -> int:
        resource = binding.resource
        return self.spans[resource] if isinstance(resource, Span) else resource if isinstance(resource, int) else 0


def _letter_of(binding: Binding) -> str:
    if isinstance(binding.resource, int):
        return "w" if binding.written else "r"
    return "b" if isinstance(binding.resource, Span) else "p"
