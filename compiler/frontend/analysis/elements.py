"""Single elements of small tensors, as expressions over the symbols. This is how shape arithmetic vanishes."""

from collections.abc import Generator, Iterator, Sequence
from functools import reduce
from itertools import product
from typing import TypeAlias

from vkplan.compiler.frontend.analysis.folding import Dependence, dependence, fold
from vkplan.compiler.frontend.analysis.size_arithmetic import as_formula
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.ir import scalar
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.control import If
from vkplan.compiler.ir.dtypes import BOOL, INDEX
from vkplan.compiler.ir.expr import FALSE, TRUE, Const, Expr, Result, Var, all_of, apply, const, equal, lift
from vkplan.compiler.ir.indexing import Index, axes_for, extents, inside
from vkplan.compiler.ir.nodes import Map, Prefix, Primitive, Reduce, Scatter, Stage, identity_of
from vkplan.compiler.ir.rewriting import rebuild, substitution, walk
from vkplan.compiler.ir.values import Load, Value

SMALL = 64  # elements; enough for any shape or list of pads

# Yields each load whose element it needs and is sent that element, so that a long chain needs no recursion.
Inquiry: TypeAlias = Generator[Load, Expr, Expr]
Point: TypeAlias = dict[Expr, Expr]


def is_small(value: Value) -> bool:
    return isinstance(value.size, int) and value.size <= SMALL


def loads_of(value: Value) -> Iterator[Load]:
    """A load of each element, in row-major order."""
    return (value[index] for index in product(*map(range, value.shape)))


def element(load: Load) -> Expr:
    """What a load gives. It is in terms of sizes where it can be, and else of the earliest loads that are integers."""
    table = builder().facts.elements
    pending = [] if load in table else [(load, _inquire(load))]
    answer = None
    while pending:
        asked, inquiry = pending[-1]
        try:
            needed = next(inquiry) if answer is None else inquiry.send(answer)
        except StopIteration as finished:
            answer = table[asked] = finished.value
            pending.pop()
        else:
            if (answer := table.get(needed)) is None:
                pending.append((needed, _inquire(needed)))
    return table[load]


def _inquire(load: Load) -> Inquiry:
    value = load.tensor
    if not all(at.is_size for at in load.args):
        return load
    if inside(load.args, value.shape) is FALSE:  # garbage, which its reader masks
        return const(0, value.dtype)
    if value.data is not None or (is_small(value) and fold(value) is not None):
        assert value.data is not None
        fixed = all(isinstance(at, Const) for at in load.args)
        return const(value.data[tuple(map(int, load.args))].item(), value.dtype) if fixed else load
    node = builder().producers.get(value)
    needs_data = dependence(value) is Dependence.DATA
    if isinstance(node, If) and isinstance(node.condition, Expr):
        return _settled(load, (yield from _of_branches(node, node.condition, load)))
    if not isinstance(node, Primitive) or len(node.all_stores) != 1:
        return load
    if not is_small(value) and (needs_data or not isinstance(node, Map)):
        return load
    if needs_data and (node.inner_axes or not isinstance(node, Map | Reduce)):
        return load
    return _settled(load, (yield from _of_primitive(node, load)))


def _settled(load: Load, found: Expr) -> Expr:
    """The element as it is stored, in a normal form."""
    dtype = load.dtype
    if isinstance(found, Const):
        return const(scalar.convert(found.array(), dtype).item(), dtype)
    if isinstance(found, Load):
        return found
    if dtype.is_float:
        return found if found.is_size and dtype.bits >= 32 else load
    if found.is_size and (formula := as_formula(found)) is not None:
        return formula if dtype is BOOL else formula.cast(dtype)
    return found


def _of_branches(node: If, condition: Expr, load: Load) -> Inquiry:
    sides = []
    for region in node.regions:
        sides.append((yield region.outputs[node.results.index(load.tensor)][load.args]))
    inner = node.then.bound_symbols() | node.otherwise.bound_symbols()
    return where(condition, *sides) if all(s.is_size and inner.isdisjoint(s.variables) for s in sides) else load


def _of_primitive(node: Primitive, load: Load) -> Inquiry:
    if isinstance(node, Scatter):
        return (yield from _of_scatter(node, load))
    store = node.all_stores[0]
    if store.index != axes_for(load.tensor.shape) or store.guard is not TRUE:
        return load
    point: Point = {axis: at for axis, at in zip(store.index, load.args, strict=True) if isinstance(axis, Var)}
    if isinstance(node, Reduce) and (row := _points(node.row)) is not None:
        for number, stage in enumerate(node.stages):
            point[Result(number, stage.body.dtype)] = yield from _combined(stage, [point | at for at in row])
    elif isinstance(node, Prefix) and isinstance(point[node.along], Const):
        earlier = [point | {node.along: lift(at)} for at in range(point[node.along] + 1)]
        point[Result(0, node.stage.body.dtype)] = yield from _combined(node.stage, earlier)
    elif not isinstance(node, Map):
        return load
    return (yield from _at(store.body, point, load))


def _of_scatter(node: Scatter, load: Load) -> Inquiry:
    if (points := _points(node.axes)) is None:
        return load
    store = node.stores[0]
    coordinates = zip(axes_for(store.target.shape, "j"), load.args, strict=True)
    found = yield from _at(node.initial, {axis: at for axis, at in coordinates if isinstance(axis, Var)})
    hit = all_of([store.guard, *map(equal, store.index, load.args)])
    for point in points:
        written, update = (yield from _at(hit, point)), (yield from _at(store.body, point))
        found = where(written, apply(node.combiner, found, update) if node.combiner else update, found)
    return found


def _points(axes: Index) -> list[Point] | None:
    """Every point of a small space of fixed size."""
    if not is_small(Value("", extents(axes), BOOL)):
        return None
    return [dict(zip(axes, map(lift, at), strict=True)) for at in product(*map(range, extents(axes)))]


def _combined(stage: Stage, points: Sequence[Point]) -> Inquiry:
    terms = []
    for point in points:
        terms.append((yield from _at(stage.body, point)))
    if not terms:
        return identity_of(stage.combiner, stage.body.dtype)
    return reduce(lambda total, term: apply(stage.combiner, total, term), terms)


def _at(body: Expr, point: Point, whole: Expr | None = None) -> Inquiry:
    """A body at one point, with its loads replaced by their elements; or `whole`, if it computes with float data."""
    placed = substitution(point)(body)
    done: dict[Expr, Expr] = {}
    for part in walk([placed]):
        args = tuple(done[arg] for arg in part.args)
        new = part if args == part.args else rebuild(part, args)
        if isinstance(part, Load):
            new = yield Load(part.tensor, args)
        elif new.is_size and new.dtype in (INDEX, BOOL) and (formula := as_formula(new)) is not None:
            new = formula
        done[part] = new
    found = done[placed]
    floats = any(done[part].dtype.is_float and not done[part].is_size for part in done)
    return whole if whole is not None and floats and not found.is_size and not isinstance(found, Load) else found
