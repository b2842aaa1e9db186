"""The kinds of node: primitives that become kernels, facts about sizes, and composites awaiting an algorithm."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self, TypeAlias

from vkplan.compiler.ir.dtypes import DType
from vkplan.compiler.ir.expr import TRUE, Const, Expr, Names, Result, SymbolRef, Var, const
from vkplan.compiler.ir.indexing import Index, Shape, axes_for, extent, symbols_among, variables_in
from vkplan.compiler.ir.opcodes import Combiner, Op
from vkplan.compiler.ir.rewriting import find, substitution
from vkplan.compiler.ir.values import Load, Value

Rewrite: TypeAlias = Callable[[Expr], Expr]

MAX_BUNDLE = 4  # columns; every kernel for a product finishes at least so many in one thread
MAX_SIEVED = 1024  # positions along a Sieve, which one workgroup settles


def identity_of(combiner: Combiner, dtype: DType) -> Const:
    return const({Op.ADD: 0, Op.MUL: 1, Op.MIN: dtype.limits[1], Op.MAX: dtype.limits[0]}[combiner], dtype)


@dataclass(frozen=True, eq=False, kw_only=True)
class Node:
    origin: tuple[str, ...] = ()  # the ONNX nodes whose work this does

    @property
    def inputs(self) -> tuple[Value, ...]:
        raise NotImplementedError

    @property
    def outputs(self) -> tuple[Value, ...]:
        raise NotImplementedError

    @property
    def binds(self) -> tuple[SymbolRef, ...]:
        """The symbols that it gives values to, for the nodes after it."""
        return ()

    def expressions(self) -> Iterator[Expr]:
        yield from ()

    @cached_property
    def symbols(self) -> tuple[SymbolRef, ...]:
        """The run-time sizes that this node needs."""
        sizes = [size for value in self.inputs + self.outputs for size in value.shape if isinstance(size, Expr)]
        return tuple(symbols_among([*sizes, *self.expressions(), *self._inner_symbols()]))

    def _inner_symbols(self) -> Iterator[SymbolRef]:
        yield from ()


@dataclass(frozen=True)
class Store:
    """Where the guard holds, `target[index] = body`. Over a node's axes it writes each element once."""

    target: Value
    index: Index
    body: Expr
    guard: Expr = TRUE
    is_peak: bool = False  # instead the target, an int32 scalar, becomes the greatest of zero and all the bodies

    def rewritten(self, rewrite: Rewrite) -> Store:
        index = tuple(map(rewrite, self.index))
        return Store(self.target, index, rewrite(self.body), rewrite(self.guard), self.is_peak)


@dataclass(frozen=True, eq=False, kw_only=True)
class Primitive(Node):
    """Work done at every point of `axes`. Its inputs are whatever its expressions load."""

    axes: Index
    stores: tuple[Store, ...]
    algorithm: str = ""  # for people: how a composite was expanded to this

    @property
    def all_stores(self) -> tuple[Store, ...]:
        return self.stores

    def operands(self) -> Iterator[Expr]:
        """The expressions that are computed before the stores."""
        yield from ()

    def expressions(self) -> Iterator[Expr]:
        yield from self.operands()
        for store in self.all_stores:
            yield from (*store.index, store.body, store.guard)
        yield from self.axes + self.inner_axes

    @property
    def inner_axes(self) -> Index:
        """The axes that are summed, or otherwise run through, for each point of `axes`."""
        return ()

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        return tuple(find(Load, self.expressions()))

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(dict.fromkeys(load.tensor for load in self.loads))

    @cached_property
    def outputs(self) -> tuple[Value, ...]:
        return tuple(dict.fromkeys(store.target for store in self.all_stores))

    def rewritten(self, rewrite: Rewrite) -> Self:
        """A copy with every expression passed through `rewrite`; the axes stay."""
        return self.with_stores(lambda store: store.rewritten(rewrite))

    def with_stores(self, change: Callable[[Store], Store]) -> Self:
        return replace(self, stores=tuple(map(change, self.stores)))

    def retargeted(self, targets: Mapping[Value, Value]) -> Self:
        """A copy that stores to other tensors, and not at all to those left out."""
        return replace(self, stores=_retargeted(self.stores, targets))

    def without_stores_to(self, values: Collection[Value]) -> Self:
        return self.retargeted({value: value for value in self.outputs if value not in values})


def _retargeted(stores: tuple[Store, ...], targets: Mapping[Value, Value]) -> tuple[Store, ...]:
    return tuple(replace(store, target=targets[store.target]) for store in stores if store.target in targets)


@dataclass(frozen=True, eq=False, kw_only=True)
class Map(Primitive):
    @staticmethod
    def filling(target: Value, body: Callable[[Index], Expr], origin: tuple[str, ...] = ()) -> Map:
        index = axes_for(target.shape)
        return Map(axes=variables_in(index), stores=(Store(target, index, body(index)),), origin=origin)


@dataclass(frozen=True)
class Stage:
    combiner: Combiner
    body: Expr


@dataclass(frozen=True, eq=False, kw_only=True)
class Reduce(Primitive):
    """Each stage combines its body over the row, and later ones see its `result`.

    Stages take the place of tuple state: a variance is a mean and then a sum, an ArgMax a maximum and then
    the least position that attains it.
    """

    row: Index
    stages: tuple[Stage, ...]
    row_stores: tuple[Store, ...] = ()  # done at every point of the row, after the last stage

    @property
    def all_stores(self) -> tuple[Store, ...]:
        return self.stores + self.row_stores

    @property
    def inner_axes(self) -> Index:
        return self.row

    def operands(self) -> Iterator[Expr]:
        return (stage.body for stage in self.stages)

    def rewritten(self, rewrite: Rewrite) -> Self:
        stages = tuple(Stage(stage.combiner, rewrite(stage.body)) for stage in self.stages)
        return replace(super().rewritten(rewrite), stages=stages)

    def with_stores(self, change: Callable[[Store], Store]) -> Self:
        return replace(super().with_stores(change), row_stores=tuple(map(change, self.row_stores)))

    def retargeted(self, targets: Mapping[Value, Value]) -> Self:
        return replace(super().retargeted(targets), row_stores=_retargeted(self.row_stores, targets))


class Bundled(Result):
    """A Contract's sum so many columns on, in a store that is done only at the first of each `size` columns."""

    __slots__ = ("offset", "size")
    fields = ("stage", "offset", "size")
    offset: int
    size: int

    def __new__(cls, offset: int, size: int, dtype: DType) -> Self:
        return cls._intern(dtype, (), (0, offset, size))

    def _payload_rank(self) -> int:
        return hash(self.payload)

    def format(self, named: Names) -> str:
        return f"result0[+{self.offset} of {self.size}]"


@dataclass(frozen=True)
class PlainSum:
    """The sum of `term` over `k`."""

    k: Index
    term: Expr


@dataclass(frozen=True)
class Normalisation:
    """Stages over a product's `k`, and its left factor from their results."""

    stages: tuple[Stage, ...]
    left: Expr

    def rewritten(self, rewrite: Rewrite) -> Normalisation:
        return Normalisation(
            tuple(Stage(each.combiner, rewrite(each.body)) for each in self.stages), rewrite(self.left)
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Contract(Primitive):
    """`result` 0 is the sum over `k` of `left * right`. Left is free of `n` and right of `m`; other axes are batch."""

    m: Index
    n: Index
    k: Index
    left: Expr
    right: Expr
    is_convolution: bool = False  # so its axes are sorted for good, and its batch axes are groups of channels
    half: bool = False  # the factors may be rounded to fp16
    in_bytes: bool = False  # the factors are int32, and lie in the range of int8
    packed: bool = False  # `right` reads weights laid out as the target's matrix fragments
    original: PlainSum | None = None  # that the products stand for. It is the result wherever they are not finite
    normalisation: Normalisation | None = None  # by which a kernel may work `left` out, instead of reading it

    @property
    def batch(self) -> Index:
        return tuple(axis for axis in self.axes if axis not in self.m + self.n)

    @property
    def inner_axes(self) -> Index:
        return self.k

    def operands(self) -> Iterator[Expr]:
        yield from (self.left, self.right)

    @property
    def plain_sum(self) -> PlainSum:
        return self.original or PlainSum(self.k, self.left * self.right)

    def expressions(self) -> Iterator[Expr]:
        yield from super().expressions()
        if self.original:
            yield from (self.original.term, *self.original.k)
        if self.normalisation:
            yield from (*(stage.body for stage in self.normalisation.stages), self.normalisation.left)

    def rewritten(self, rewrite: Rewrite) -> Self:
        original = self.original and PlainSum(self.original.k, rewrite(self.original.term))
        left, right = map(rewrite, self.operands())
        node = replace(super().rewritten(rewrite), left=left, right=right, original=original)
        return replace(node, normalisation=self.normalisation.rewritten(rewrite)) if self.normalisation else node

    @cached_property
    def bundled(self) -> list[Bundled]:
        return find(Bundled, [store.body for store in self.stores])

    def as_reduce(self) -> Reduce:
        """The same work, for a kernel that does not tile. Each sum of a bundle is a stage."""
        term, row = self.plain_sum.term, self.plain_sum.k
        if not self.bundled:
            stage = Stage(Op.ADD, term)
            return Reduce(axes=self.axes, row=row, stages=(stage,), stores=self.stores, origin=self.origin)
        column, size = self.n[-1], self.bundled[0].size
        bundle = Var("bundle", extent(column) // size)
        plain = Result(0, self.left.dtype)
        whole = [store for store in self.stores if not find(Bundled, [store.body])]  # done at every column
        offsets = list(range(size)) if whole else [each.offset for each in self.bundled]
        results: dict[Expr, Expr] = {each: Result(offsets.index(each.offset), each.dtype) for each in self.bundled}
        at_first = substitution({column: bundle * size, **results})
        stores = [store.rewritten(at_first) for store in self.stores if store not in whole]
        for offset in offsets:
            at_offset = substitution({column: bundle * size + offset, plain: Result(offset, plain.dtype)})
            stores += [store.rewritten(at_offset) for store in whole]
        return Reduce(
            axes=tuple(bundle if axis is column else axis for axis in self.axes),
            row=row,
            stages=tuple(Stage(Op.ADD, substitution({column: bundle * size + offset})(term)) for offset in offsets),
            stores=tuple(stores),
            origin=self.origin,
        )


class Visibility(NamedTuple):
    """What lets an attention pass over the keys that a mask hides from a query. It changes no result.

    Outside `first` to `end`, no score exceeds `ceiling` plus `slope` times the sum of the query's magnitudes.
    The slope is not finite if any key or value is not, since a weight of 0 does not hide those.
    From `first` to `end_clear`, the mask does nothing, and a score is its product scaled.
    """

    first: Expr
    end: Expr
    end_clear: Expr
    ceiling: Expr
    slope: Expr


@dataclass(frozen=True, eq=False, kw_only=True)
class Attention(Primitive):
    """`result` 0 is the sum over `key` of softmax(score) * values. Axes other than `query` and `column` are batch.

    Within `score`, `result` 0 is the sum over `depth` of `queries * keys`. The stores also see `result` 1, which
    is positive unless the softmax is NaN.
    """

    query: Expr
    column: Expr
    key: Expr
    depth: Expr
    queries: Expr
    keys: Expr
    score: Expr
    values: Expr
    half: bool  # all four factors may be rounded to fp16
    visibility: Visibility | None = None

    @property
    def batch(self) -> Index:
        return tuple(axis for axis in self.axes if axis not in (self.query, self.column))

    @property
    def inner_axes(self) -> Index:
        return (self.key, self.depth)

    def operands(self) -> Iterator[Expr]:
        yield from (self.queries, self.keys, self.score, self.values, *(self.visibility or ()))

    def rewritten(self, rewrite: Rewrite) -> Self:
        queries, keys, score, values, *bounds = map(rewrite, self.operands())
        node = replace(super().rewritten(rewrite), visibility=Visibility(*bounds) if bounds else None)
        return replace(node, queries=queries, keys=keys, score=score, values=values)


@dataclass(frozen=True, eq=False, kw_only=True)
class Prefix(Primitive):
    """`result` 0 combines the stage's body from the start of `along`, one of the axes, up to and with here."""

    along: Expr
    stage: Stage

    def operands(self) -> Iterator[Expr]:
        yield self.stage.body

    def rewritten(self, rewrite: Rewrite) -> Self:
        return replace(super().rewritten(rewrite), stage=Stage(self.stage.combiner, rewrite(self.stage.body)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Sieve(Primitive):
    """Go `along` an axis, and keep each position that it `admits` unless an `earlier` kept one `excludes` it.

    At position n, `result` 0 is the nth of those kept, or -1. The axis has a fixed length, of at most MAX_SIEVED.
    No load depends on both positions.
    """

    along: Expr
    earlier: Expr
    admits: Expr
    excludes: Expr

    @property
    def inner_axes(self) -> Index:
        return (self.earlier,)

    def operands(self) -> Iterator[Expr]:
        yield from (self.admits, self.excludes)

    def rewritten(self, rewrite: Rewrite) -> Self:
        return replace(super().rewritten(rewrite), admits=rewrite(self.admits), excludes=rewrite(self.excludes))


@dataclass(frozen=True, eq=False, kw_only=True)
class Scatter(Primitive):
    """Start from `initial`, then do the one store, which may hit an element often or never.

    Without a combiner, any one of the writes to an element wins. A write out of range is dropped.
    """

    initial: Expr  # over `axes_for(shape, "j")` of the target
    combiner: Combiner | None

    def operands(self) -> Iterator[Expr]:
        yield self.initial

    def rewritten(self, rewrite: Rewrite) -> Self:
        return replace(super().rewritten(rewrite), initial=rewrite(self.initial))

    def initialiser(self) -> Map:
        target = self.stores[0].target
        index = axes_for(target.shape, "j")
        return Map(axes=variables_in(index), stores=(Store(target, index, self.initial),), origin=self.origin)


@dataclass(frozen=True, eq=False, kw_only=True)
class Bind(Node):
    """An int32 scalar computed on the device becomes the value of a symbol."""

    source: Value
    symbol: SymbolRef
    message: str  # for a value outside the symbol's range
    dimension: str = ""  # under which the user can give it a wider one

    @property
    def inputs(self) -> tuple[Value, ...]:
        return (self.source,)

    @property
    def binds(self) -> tuple[SymbolRef, ...]:
        return (self.symbol,)

    @property
    def outputs(self) -> tuple[Value, ...]:
        return ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Require(Node):
    """A fact about sizes that could not be proved, and so is checked at the run."""

    condition: Expr
    message: str

    @property
    def inputs(self) -> tuple[Value, ...]:
        return ()

    @property
    def outputs(self) -> tuple[Value, ...]:
        return ()

    def expressions(self) -> Iterator[Expr]:
        yield self.condition


# Which end takes the odd element when the total padding follows from the output's size.
AutoPad: TypeAlias = Literal["SAME_UPPER", "SAME_LOWER"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Composite(Node):
    """A convolution over [batch, channels, *space], without its bias. The output's shape fixes the far ends."""

    source: Value
    weights: Value
    output: Value
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int
    padding: Shape | AutoPad | None = None  # as ONNX gives it: at the start of each axis; None once folded

    @property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(dict.fromkeys([self.source, self.weights]))

    @property
    def outputs(self) -> tuple[Value, ...]:
        return (self.output,)


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Composite):
    guard: Shape = ()  # how far before the source the first window starts


@dataclass(frozen=True, eq=False, kw_only=True)
class ConvTranspose(Composite):
    crop: Shape = ()  # where in the uncropped result the output starts


def result_of(node: Reduce, stage: int) -> Expr:
    return Result(stage, node.stages[stage].body.dtype)
