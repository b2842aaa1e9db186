"""The graph under construction, to which lowerings add."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar, cast

from vkplan.compiler.frontend.appends import Append, Cache
from vkplan.compiler.frontend.bindings import Bindings
from vkplan.compiler.ir.control import When
from vkplan.compiler.ir.dtypes import DType
from vkplan.compiler.ir.expr import Dim, Expr
from vkplan.compiler.ir.faults import Assumption
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Map, Node
from vkplan.compiler.ir.values import Value

T = TypeVar("T")

_active: ContextVar[Builder] = ContextVar("builder")


def builder() -> Builder:
    """The builder of the model being imported. It is ambient so that `a + b` can add a node."""
    return _active.get()


Stretch: TypeAlias = tuple[Dim, Dim]  # a size that is 1, and the size that it is broadcast to


@dataclass(frozen=True)
class Hindsight:
    """What an earlier import of the same model has shown."""

    idle_stretches: frozenset[Stretch] = frozenset()  # that no valid run makes
    must_unroll: bool = False  # something after a long loop needs its exact sizes
    totals_are_free: bool = False  # a dimension that is named like a cache's total length is not that


@dataclass
class Unrolling:
    """A loop that is being unrolled."""

    most: int | None  # iterations, if it is unrolled by choice
    total: int = 1  # iterations, as far as is known
    done: int = 0


@dataclass
class Facts:
    """What has been worked out about tensors so far, so that no question is answered twice."""

    dependence: dict[Value, int] = field(default_factory=dict)
    elements: dict[Expr, Expr] = field(default_factory=dict)  # by the load of each
    bound: dict[Expr, Dim] = field(default_factory=dict)  # the elements that have become sizes, in this region
    required: set[Expr] = field(default_factory=set)  # the facts about sizes that a run checks, in this region
    stretches: set[Stretch] = field(default_factory=set)  # that have been allowed for
    firsts: dict[Value, Value] = field(default_factory=dict)  # the earliest tensor that equals each
    recipes: dict[Hashable, Value] = field(default_factory=dict)
    appends: dict[Value, Append] = field(default_factory=dict)  # the tensors that are others with rows added
    shared: dict[Hashable, object] = field(default_factory=dict)  # work that one lowering leaves for its like
    symbols: set[str] = field(default_factory=set)  # the names taken
    folded_bytes: int = 0
    gave_up_exact_sizes: bool = False  # to keep a loop a loop
    pin_instead: Exception | None = None  # says what would settle a branch whose sides differ in form


class Builder:
    def __init__(self, bindings: Bindings, hindsight: Hindsight | None = None) -> None:
        self.bindings, self.hindsight = bindings, hindsight or Hindsight()
        self.graph = Graph()
        self.producers: dict[Value, Node] = {}  # across all regions
        self.origin: tuple[str, ...] = ()  # the ONNX node being lowered
        self.stem = "t"  # its first output, which names what it makes
        self.stems: dict[Value, str] = {}  # the ONNX tensor on the way to which each value was made
        self.inputs: list[Value] = []  # the model's
        self.caches: dict[Value, Cache] = {}  # among those
        self.totals: dict[str, Dim] = {}  # by name, the dimensions that were derived from a cache's
        self.iterations: tuple[Value, ...] = ()  # the counters of the loops around the current region
        self.unrollings: list[Unrolling] = []  # around the current node, outermost first
        self.skips_loops = False  # while an outer loop's body is only looked over
        self.nodes = 0  # of ONNX that have been lowered
        self.facts = Facts()
        self.assumptions: list[Assumption] = []
        self._names: Counter[str] = Counter()

    @contextmanager
    def active(self) -> Iterator[Builder]:
        token = _active.set(self)
        try:
            yield self
        finally:
            _active.reset(token)

    def region(self, inputs: Sequence[Value] = ()) -> AbstractContextManager[Graph]:
        """Send new nodes to a fresh region, which the caller ends with `finish`."""
        return self.within(Graph(inputs))

    @contextmanager
    def within(self, region: Graph) -> Iterator[Graph]:
        outer, self.graph = self.graph, region
        bound, required = self.facts.bound, self.facts.required
        self.facts.bound, self.facts.required = dict(bound), set(required)
        iterations = self.iterations
        if region.inputs and region.inputs[0] not in (*self.inputs, *iterations):  # only a loop's body has its own
            self.iterations += (region.inputs[0],)
        try:
            yield region
        finally:
            self.graph, self.facts.bound, self.facts.required, self.iterations = outer, bound, required, iterations

    @contextmanager
    def tentative(self) -> Iterator[None]:
        """Keep the nodes added meanwhile only if nothing is raised."""
        with self.region(self.graph.inputs) as draft:
            yield
            learnt = self.facts.bound, self.facts.required
        self.facts.bound, self.facts.required = learnt
        self.adopt(draft)

    def adopt(self, region: Graph) -> None:
        """Move a region's nodes to the current graph."""
        for node in region:
            self.graph.append(node)

    def add_when(self, condition: Expr, region: Graph) -> None:
        """Run a region only if a fact about sizes holds. Its tensors keep their own producers, for the analyses."""
        self.graph.append(When.around(condition, region, self.origin))

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What an earlier lowering in this region made under that key, or else a new one."""
        if (self.graph, key) not in self.facts.shared:
            self.facts.shared[self.graph, key] = make()
        return cast(T, self.facts.shared[self.graph, key])

    def fresh_name(self) -> str:
        self._names[self.stem] += 1
        return f"{self.stem}.{self._names[self.stem]}"

    def value(self, shape: Sequence[Dim], dtype: DType) -> Value:
        return Value(self.fresh_name(), tuple(shape), dtype)

    def add(self, node: Node) -> None:
        self.graph.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))
        self.stems.update(dict.fromkeys(node.outputs, self.stem))

    def finish(self, results: Sequence[Value]) -> None:
        """Give the current graph its outputs. Each is a fresh copy, which fusion makes free."""
        outputs = [Value(result.name, result.shape, result.dtype) for result in results]
        for output, result in zip(outputs, results, strict=True):
            self.add(Map.filling(output, result.__getitem__))
        self.graph.outputs = outputs
