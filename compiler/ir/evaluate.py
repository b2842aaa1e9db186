"""The NumPy meaning of the IR. It folds constants and checks kernels; it never runs a user's inference."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from vkplan.compiler.ir import scalar
from vkplan.compiler.ir.control import If, Loop, When
from vkplan.compiler.ir.convolution import define
from vkplan.compiler.ir.dense_copy import dense_copy
from vkplan.compiler.ir.dtypes import I32, INDEX, Array, DType
from vkplan.compiler.ir.expr import TRUE, Apply, Checked, Const, Dim, Expr, Result, RunNumber, Sum, SymbolRef, lift
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import Index, extent, symbols_among
from vkplan.compiler.ir.named_sizes import NamedSize, unsettled_names
from vkplan.compiler.ir.nodes import (
    Attention,
    Bind,
    Composite,
    Contract,
    Node,
    Prefix,
    Primitive,
    Reduce,
    Require,
    Scatter,
    Sieve,
    Store,
    identity_of,
)
from vkplan.compiler.ir.opcodes import Combiner, Op
from vkplan.compiler.ir.rewriting import walk
from vkplan.compiler.ir.strided import strided_view
from vkplan.compiler.ir.values import Load, Value
from vkplan.runtime.format.errors import InputError

_INDEX_OPERATIONS: dict[Op, Any] = {
    Op.FLOORDIV: lambda a, b: a // np.maximum(b, 1),
    Op.MOD: lambda a, b: a % np.maximum(b, 1),
    Op.PRODUCT: lambda *factors: reduce(np.multiply, factors),
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
}


# By the values of its symbols. Kept across evaluators, or each would go through a whole chain of names again.
_NAMED_VALUES: WeakKeyDictionary[NamedSize, dict[tuple[int, ...], int]] = WeakKeyDictionary()


class Evaluator:
    """Holds the tensors computed so far and the symbols' values, by name."""

    def __init__(self, arrays: Mapping[Value, Array] | None = None, sizes: Mapping[str, int] | None = None) -> None:
        self.arrays = dict(arrays or {})
        self.sizes = dict(sizes or {})
        self.run_number = 0

    def __getitem__(self, value: Value) -> Array:
        return self.arrays[value] if value.data is None else value.data

    def size(self, size: Dim) -> int:
        return int(_Space(self, ()).evaluate(lift(size)))

    def named_size(self, size: NamedSize) -> int:
        def key(each: NamedSize) -> tuple[int, ...]:
            return tuple(self.sizes[atom.symbol.name] for atom in symbols_among([each]))

        for each in unsettled_names(size, lambda each: key(each) in _NAMED_VALUES.setdefault(each, {})):
            _NAMED_VALUES[each][key(each)] = self.size(each.definition)
        return _NAMED_VALUES[size][key(size)]

    def shape(self, shape: Iterable[Dim]) -> tuple[int, ...]:
        return tuple(self.size(size) for size in shape)

    def tabulate(self, body: Expr, axes: Index) -> Array:
        """An expression at every point of the axes, perhaps as a read-only view."""
        space = _Space(self, axes)
        return np.broadcast_to(space.evaluate(body), space.shape)

    def tabulate_as(self, body: Expr, axes: Index, dtype: DType) -> Array:
        """The same as a new dense array of this type."""
        return dense_copy(self.stored(body, axes), dtype.numpy)

    def stored(self, body: Expr, axes: Index) -> Array:
        """As `tabulate`, but a load keeps its tensor's type, so that large narrow weights are not widened."""
        if (view := strided_view(body, axes)) is not None:
            return view
        space = _Space(self, axes)
        values = space.load(body, [*map(space.evaluate, body.args)]) if isinstance(body, Load) else space.evaluate(body)
        return np.broadcast_to(values, space.shape)

    def run_graph(self, graph: Graph, inputs: Sequence[Array] = ()) -> list[Array]:
        self.arrays.update(zip(graph.inputs, inputs, strict=True))
        for node in graph:
            self.run(node)
        return [self[value] for value in graph.outputs]

    def run(self, node: Node) -> None:
        match node:
            case Primitive():
                with np.errstate(all="ignore"):
                    self._run_primitive(node)
            case Composite():
                self.run(define(node))
            case Require():
                if not self.size(node.condition):
                    raise InputError(node.message)
            case Bind():
                symbol = node.symbol.symbol
                self.sizes[symbol.name] = int(self[node.source])
                if not symbol.low <= self.sizes[symbol.name] <= symbol.high:
                    raise InputError(node.message)
            case If():
                taken = self[node.condition].item() if isinstance(node.condition, Value) else self.size(node.condition)
                self.arrays.update(
                    zip(node.results, self.run_graph(node.then if taken else node.otherwise), strict=True)
                )
            case When() if self.size(node.condition):
                self.run_graph(node.body)
            case When():
                self.sizes = {atom.symbol.name: atom.symbol.low for atom in node.binds} | self.sizes
                self.arrays.update(
                    {value: np.zeros((0,) * len(value.shape), value.dtype.numpy) for value in node.results}
                )
            case Loop():
                self._run_loop(node)

    def _blank(self, value: Value) -> Array:
        blank = np.zeros(self.shape(value.shape), value.dtype.numpy)
        if value.extends is not None:
            blank[tuple(map(slice, self[value.extends].shape))] = self[value.extends]
        return blank

    def _run_loop(self, node: Loop) -> None:
        state = [self[value] for value in node.initial]
        stacks = [self._blank(value) for value in node.results[len(state) :]]
        iteration = 0
        while (node.count is None or iteration < self.size(node.count)) and (not node.conditional or state[0].item()):
            outputs = self.run_graph(node.body, [np.array(iteration, np.int32), *state])
            state = outputs[: len(state)]
            for stack, piece in zip(stacks, outputs[len(state) :], strict=True):
                stack[iteration] = piece
            iteration += 1
        self.arrays.update(zip(node.results, state + stacks, strict=True))

    def _run_primitive(self, node: Primitive) -> None:
        if isinstance(node, Scatter):
            self.run(node.initialiser())
        else:
            self.arrays.update({value: self._blank(value) for value in node.outputs})
        space = _Space(self, node.axes + node.inner_axes)
        if 0 in space.shape[: len(node.axes)]:
            return
        match node:
            case Reduce():
                for number, stage in enumerate(node.stages):
                    dtype = stage.body.dtype
                    total = scalar.OPERATIONS[stage.combiner].numpy.reduce(  # type: ignore[attr-defined]
                        space.spread(stage.body, node.row),
                        space.numbers(node.row),
                        _accumulator(stage.body),
                        keepdims=True,
                        initial=identity_of(stage.combiner, dtype).value,
                    )
                    space.give(Result(number, dtype), total)
            case Contract():
                total = space.contract(space.spread(node.left, node.k), space.spread(node.right, node.k), node.k)
                space.give(Result(0, node.left.dtype), total)
                for each in node.bundled:
                    space.give(each, np.roll(total, -each.offset, space.axes.index(node.n[-1])))
            case Attention():
                self._attend(node, space)
            case Sieve():
                space.give(Result(0, I32), _sifted(node, space))
            case Prefix():
                body = node.stage.body
                accumulate = scalar.OPERATIONS[node.stage.combiner].numpy.accumulate  # type: ignore[attr-defined]
                total = accumulate(space.spread(body, [node.along]), space.axes.index(node.along), _accumulator(body))
                space.give(Result(0, body.dtype), total)
        for store in node.stores:
            space.write(store, node.axes, node.combiner if isinstance(node, Scatter) else None)
        for store in node.row_stores if isinstance(node, Reduce) else ():
            space.write(store, space.axes, None)

    def _attend(self, node: Attention, space: "_Space") -> None:
        scoring = _Space(self, space.axes)
        queries, keys = (scoring.spread(side, [node.depth]) for side in (node.queries, node.keys))
        scoring.give(Result(0, node.queries.dtype), scoring.contract(queries, keys, [node.depth]))
        scores, along = scoring.spread(node.score, [node.key]), space.numbers([node.key])
        weights = np.exp(scores - scores.max(along, keepdims=True, initial=-np.inf))
        space.give(Result(1, node.values.dtype), weights.sum(along, keepdims=True))
        weights /= weights.sum(along, keepdims=True)
        total = space.contract(weights, space.spread(node.values, [node.key]), [node.key])
        space.give(Result(0, node.values.dtype), total)


def _sifted(node: Sieve, space: "_Space") -> Array:
    along = space.axes.index(node.along)
    standing = np.moveaxis(space.spread(node.admits, node.axes), along, -2)[..., 0].copy()
    excludes = np.moveaxis(space.spread(node.excludes, space.axes), along, -2)  # [..., later, earlier]
    for position in range(standing.shape[-1]):
        standing[..., position + 1 :] &= ~(standing[..., position, None] & excludes[..., position + 1 :, position])
    order = np.argsort(~standing, kind="stable")
    return np.moveaxis(np.where(np.take_along_axis(standing, order, -1), order, -1)[..., None], -2, along)


def _accumulator(body: Expr) -> np.dtype[Any]:
    return np.dtype(np.float64) if body.dtype.is_float else body.dtype.register.numpy


class _Space:
    """Evaluates expressions over a grid. An array has length 1 along the axes that it does not depend on."""

    def __init__(self, evaluator: Evaluator, axes: Index) -> None:
        self.evaluator, self.axes = evaluator, axes
        self.shape = evaluator.shape(map(extent, axes))
        self.known: dict[Expr, Array] = dict(zip(axes, np.indices(self.shape, sparse=True), strict=True))

    def numbers(self, axes: Iterable[Expr]) -> tuple[int, ...]:
        return tuple(self.axes.index(axis) for axis in axes)

    def give(self, variable: Expr, total: Array) -> None:
        dtype = variable.dtype
        total = np.asarray(total)
        self.known[variable] = total.astype(dtype.register.numpy) if dtype.is_float else scalar.convert(total, dtype)

    def spread(self, expr: Expr, axes: Iterable[Expr]) -> Array:
        """Evaluate, at full length along these axes."""
        full = self.numbers(axes)
        least = [size if number in full else 1 for number, size in enumerate(self.shape)]
        values = self.evaluate(expr)
        return np.broadcast_to(values, np.broadcast_shapes(values.shape, tuple(least)))

    def contract(self, left: Array, right: Array, axes: Iterable[Expr]) -> Array:
        every, summed = list(range(len(self.axes))), self.numbers(axes)
        kept = [number for number in every if number not in summed]
        return np.expand_dims(np.einsum(left, every, right, every, kept, optimize=True), summed)

    def write(self, store: Store, axes: Index, combiner: Combiner | None) -> None:
        target, combiner = self.evaluator.arrays[store.target], Op.MAX if store.is_peak else combiner
        body, *index = np.broadcast_arrays(self.spread(store.body, axes), *map(self.evaluate, store.index))
        is_whole = store.guard is TRUE and tuple(at for at in store.index if at != 0) == axes
        if is_whole and body.size == target.size and combiner is None:
            target[...] = body.reshape(target.shape)
            return
        kept = np.broadcast_to(self.evaluate(store.guard), body.shape)
        for at, size in zip(index, target.shape, strict=True):
            kept = kept & (at >= 0) & (at < size)
        places = tuple(at[kept] for at in index) or (np.zeros(kept.sum(), int),)
        if combiner is None:
            np.atleast_1d(target)[places] = body[kept]
        else:
            combine = scalar.OPERATIONS[combiner].numpy.at  # type: ignore[attr-defined]
            combine(np.atleast_1d(target), places, body[kept].astype(target.dtype))

    def evaluate(self, expr: Expr) -> Array:
        for part in walk([expr]):
            if part not in self.known:
                self.known[part] = np.asarray(self._compute(part, [self.known[arg] for arg in part.args]))
        return self.known[expr]

    def _compute(self, expr: Expr, args: list[Array]) -> Any:
        match expr:
            case Apply():
                return _apply(expr.op, expr.dtype, args)
            case Const():
                return expr.array()
            case Load():
                return self.load(expr, args).astype(expr.dtype.register.numpy, copy=False)
            case Sum():
                return sum((arg * weight for arg, weight in zip(args, expr.coefficients, strict=True)), expr.constant)
            case SymbolRef():
                return self.evaluator.sizes[expr.symbol.name] // expr.symbol.multiple
            case NamedSize():
                return self.evaluator.named_size(expr)
            case RunNumber():
                return np.uint32(self.evaluator.run_number)
            case Checked():
                if not args[0].all():
                    raise InputError(expr.message)
                return args[1]
        raise AssertionError(f"{expr} has no value here")

    def load(self, load: Load, index: list[Array]) -> Array:
        source = self.evaluator[load.tensor]
        if source.size == 0:
            return np.zeros((), source.dtype)
        varying = [at for at in load.args if at != 0]
        lengths = [size for at, size in zip(load.args, source.shape, strict=True) if at != 0 or size != 1]
        if len(set(varying)) == len(varying) and set(varying) <= set(self.axes):
            numbers = self.numbers(varying)
            if lengths == [self.shape[number] for number in numbers]:  # a permutation needs no copy of big weights
                absent = tuple(number for number in range(len(self.axes)) if number not in numbers)
                return np.expand_dims(source.reshape(lengths).transpose(np.argsort(numbers)), absent)
        return np.asarray(source[tuple(np.clip(at, 0, size - 1) for at, size in zip(index, source.shape, strict=True))])


def _apply(op: Op, dtype: DType, args: list[Array]) -> Any:
    match op:
        case Op.AND | Op.OR:
            return reduce(np.logical_and if op is Op.AND else np.logical_or, args)
        case Op.NOT:
            return ~args[0]
        case Op.WHERE:
            return np.where(*args)
        case Op.CAST:
            return scalar.convert(args[0], dtype)
        case Op.BITCAST:
            return args[0].view(dtype.numpy)
    return _INDEX_OPERATIONS[op](*args) if dtype is INDEX else scalar.compute(op, dtype, *args)
