"""Loop and Scan: unrolled when they are short or their iterations differ, and otherwise loops of the plan."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import onnx

from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.intervals import users_range
from vkplan.compiler.frontend.known import NeedsValue, as_size, bind, dims, fact, from_dims, need_behind, required
from vkplan.compiler.frontend.limits import MAX_ELEMENTS, MAX_SEQUENCE
from vkplan.compiler.frontend.loops import ShapeChanges, loop
from vkplan.compiler.frontend.movement import flip, move_axis
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.scope import Subgraph, TooLarge
from vkplan.compiler.frontend.sequences import only_tensors, stack, take
from vkplan.compiler.frontend.shapes import filled
from vkplan.compiler.frontend.structures import Item
from vkplan.compiler.frontend.tensor import Tensor, compute, constant, require
from vkplan.compiler.ir.dtypes import BOOL, I32, I64, INDEX
from vkplan.compiler.ir.expr import TRUE, Dim, Expr, checked, clamp, const, dim, equal, lift, maximum, where
from vkplan.runtime.errors import ModelError

SHORT = 8  # iterations; up to here, unrolling lets work fuse across them and costs little to compile

Results = tuple[list[Tensor], list[Tensor]]


class _MayStop(Exception):
    """The body of a loop that was taken to run to its count has a say in that."""


class _Unbounded(NotImplementedError):
    """Nothing says how long a loop's scan outputs can get."""


@lowers("Loop")
def general_loop(
    trips: Tensor | None = None, condition: Tensor | None = None, *initial: Item, body: Subgraph
) -> tuple[Item, ...]:
    fixed = {n: initial[n] for n in _handed_through(body.proto) if n < len(initial)}
    changing = [item for n, item in enumerate(initial) if n not in fixed]
    form = _Loop(trips, constant(True) if condition is None else condition, changing, fixed, body)
    return tuple(form.with_fixed(_lowered(form)))


def _handed_through(body: onnx.GraphProto) -> list[int]:
    """The states that the body returns as it got them. Some exporters pass in weights and shapes this way."""
    sources: dict[str, str] = {}
    for node in body.node:
        if node.op_type == "Identity" and not node.domain:
            sources |= {new: sources.get(old, old) for old, new in zip(node.input, node.output, strict=False)}
    pairs = zip(body.input[2:], body.output[1:], strict=False)
    return [n for n, (before, after) in enumerate(pairs) if sources.get(after.name, after.name) == before.name]


def _lowered(form: _Loop) -> tuple[Item, ...]:
    most = None if form.trips is None else as_size(form.trips)
    if most is not None and most.op == "const" and most <= SHORT:
        with suppress(NeedsValue), builder().tentative():
            return form.unrolled()
    try:
        with builder().tentative():
            return form.planned(most)
    except TooLarge:
        raise
    except (ShapeChanges, _Unbounded, ModelError) as obstacle:
        try:
            return form.unrolled()
        except NeedsValue as need:
            need.args = (f"{obstacle}; or else it has to be unrolled, for which {need}",)
            if isinstance(obstacle, _Unbounded):
                need.unbounded = builder().stem
            elif within := need_behind(obstacle):
                need.unbounded = within.unbounded or need.unbounded
            raise need from obstacle


@dataclass(frozen=True)
class _Loop:
    trips: Tensor | None
    condition: Tensor
    initial: Sequence[Item]  # of the states that change
    fixed: Mapping[int, Item]  # the others, by their place among all; read from outside, a constant stays one
    body: Subgraph

    def with_fixed(self, items: Sequence[Item]) -> list[Item]:
        merged = list(items)
        for place, item in self.fixed.items():
            merged.insert(place, item)
        return merged

    def _iterate(self, iteration: Tensor, state: Sequence[Item]) -> tuple[Tensor, list[Item], list[Tensor]]:
        # Whenever the body runs, the condition that it is given is true.
        whole = self.with_fixed(state)
        going_on, *results = self.body(iteration, constant(True).reshape(self.condition.shape), *whole)
        if len(results) < len(whole):
            raise ValueError(f"its body gives {len(results)} values after the condition, but has {len(whole)} states")
        results = [item for place, item in enumerate(results) if place not in self.fixed]
        return only_tensors([going_on])[0], results[: len(state)], only_tensors(results[len(state) :])

    def unrolled(self) -> tuple[Item, ...]:
        most = None if self.trips is None else required(self.trips).item()
        condition, state, rows = self.condition, list(self.initial), list[list[Tensor]]()
        for iteration in count():
            if (most is not None and iteration >= most) or not required(condition).item():
                break
            _check_unrolled(iteration + 1)
            condition, state, slices = self._iterate(from_dims([iteration], ()), state)
            rows.append(slices)
        if rows or not self._scans:
            return (*state, *map(stack, zip(*rows, strict=True)))
        with builder().region():  # only the body can say what it would have stacked
            slices = self._iterate(from_dims([0], ()), state)[2]
        return (*state, *(filled((0, *each.shape), const(0, each.dtype)) for each in slices))

    @property
    def _scans(self) -> bool:
        return len(self.body.proto.output) > 1 + len(self.initial) + len(self.fixed)

    def planned(self, most: Expr | None) -> tuple[Item, ...]:
        if most is not None and most.high < MAX_ELEMENTS and not (self._scans and users_range(builder().stem)):
            steps = dim(maximum(most, 0))
            if fact(self.condition) is TRUE:
                with suppress(_MayStop), builder().tentative():
                    return self._counted(steps)
            return self._conditional(steps)
        if not self._scans:
            return self._conditional(None)
        if (given := users_range(builder().stem)) is not None:
            return self._conditional(given.high)
        if self.trips is not None and most is None:
            with suppress(NeedsValue):
                return self._conditional(dim(maximum(dims(self.trips)[0], 0)))
        option = shlex.quote(f"{builder().stem}=0:N")
        raise _Unbounded(f"the number of its iterations depends on the data; give the most with --dim {option}")

    def _counted(self, steps: Dim) -> tuple[Item, ...]:
        def step(iteration: Expr, state: Sequence[Tensor]) -> Results:
            going_on, after, slices = self._iterate(filled((), iteration.cast(I64)), state)
            if fact(going_on) is not TRUE:
                raise _MayStop
            _insist_on_shapes(steps, _states(after), state)
            return _states(after), slices

        final, stacks = loop(steps, _states(self.initial), step)
        return (*final, *stacks)

    def _conditional(self, steps: Dim | None) -> tuple[Item, ...]:
        """The state gains whether to go on, and how many iterations have run."""

        def allowed(condition: Tensor, done: Expr) -> Tensor:
            within = TRUE if self.trips is None else done.cast(I64) < self.trips.cast(I64).item()
            return filled((), condition.cast(BOOL).item() & within)

        def step(iteration: Expr, state: Sequence[Tensor]) -> Results:
            going_on, after, slices = self._iterate(filled((), iteration.cast(I64)), state[2:])
            if self.trips is None and fact(going_on) is TRUE and fact(self.condition) is TRUE:
                raise ValueError("it has no trip count and its condition stays true, so it never ends")
            done = iteration + 1
            return [allowed(going_on, done), filled((), done.cast(I32)), *_states(after)], slices

        start = [allowed(self.condition, lift(0)), constant(0, I32), *_states(self.initial)]
        (going_on, done, *final), stacks = loop(steps, start, step, conditional=True)
        if not stacks:
            return tuple(final)
        # A loop that was cut off at its capacity counts one more, which is out of range and so fails the run.
        length = bind(filled((), done.item() + going_on.item().cast(I32)), steps)
        return (*final, *(compute((length, *each.shape[1:]), each.__getitem__) for each in stacks))


def _states(items: Sequence[Item]) -> list[Tensor]:
    if not all(isinstance(item, Tensor) for item in items):
        raise ShapeChanges("the loop carries a sequence or an optional")
    return only_tensors(items)


def _insist_on_shapes(steps: Dim, after: Sequence[Tensor], before: Sequence[Tensor]) -> None:
    """Where unrolling is possible, prefer it to the hope that two shapes turn out equal at the run."""
    for new, old in zip(after, before, strict=True):
        if isinstance(steps, int) and steps <= MAX_SEQUENCE and new.shape != old.shape:
            raise ShapeChanges(f"a loop's state changes its shape from {list(old.shape)} to {list(new.shape)}")


def _check_unrolled(iterations: int) -> None:
    if iterations > MAX_SEQUENCE:
        raise TooLarge(
            f"node '{builder().origin[0]}': its iterations differ in shape, so it has to be unrolled, "
            f"and the limit for that is {MAX_SEQUENCE:,} iterations"
        )


def _scan(body: Subgraph, initial: Sequence[Tensor], sources: Sequence[Tensor], live: Expr | None = None) -> Results:
    """Scan along axis 0. From step `live` on, the state stands still and the slices are zero."""
    steps = sources[0].shape[0]
    for source in sources:
        require(equal(source.shape[0], steps), f"its scan inputs have lengths {steps} and {source.shape[0]}")

    def step(iteration: Expr, state: Sequence[Tensor]) -> Results:
        results = only_tensors(body(*state, *(take(source, 0, iteration) for source in sources)))
        after, slices = results[: len(state)], results[len(state) :]
        if live is None:
            return after, slices
        kept = [_either(iteration < live, new, old) for new, old in zip(after, state, strict=True)]
        return kept, [_either(iteration < live, each, filled(each.shape, const(0, each.dtype))) for each in slices]

    if not isinstance(steps, int) or not 0 < steps <= SHORT:
        try:
            with builder().tentative():
                return loop(steps, initial, step)
        except (ShapeChanges, ModelError):
            if not isinstance(steps, int) or steps == 0:
                raise
    _check_unrolled(steps)
    state, rows = list(initial), []
    for iteration in range(steps):
        state, slices = step(lift(iteration), state)
        rows.append(slices)
    return state, list(map(stack, zip(*rows, strict=True)))


def _either(test: Expr, chosen: Tensor, otherwise: Tensor) -> Tensor:
    return compute(chosen.shape, lambda i: where(test, chosen[i], otherwise[i]))


def _split_inputs(inputs: Sequence[Tensor], scanned: int) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    if not 0 < scanned <= len(inputs):
        raise ValueError(f"num_scan_inputs is {scanned}, but it has {len(inputs)} inputs")
    return inputs[:-scanned], inputs[-scanned:]


def _each(values: tuple[int, ...], tensors: Sequence[Tensor], name: str) -> tuple[int, ...]:
    if values and len(values) != len(tensors):
        raise ValueError(f"{name} has {len(values)} entries, not {len(tensors)}")
    return values or (0,) * len(tensors)


@lowers("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: tuple[int, ...] = (),
    scan_input_directions: tuple[int, ...] = (),
    scan_output_axes: tuple[int, ...] = (),
    scan_output_directions: tuple[int, ...] = (),
) -> tuple[Tensor, ...]:
    def facing(x: Tensor, backwards: int) -> Tensor:
        return flip(x, 0) if backwards else x

    initial, sources = _split_inputs(inputs, num_scan_inputs)
    leading = map(move_axis, sources, _each(scan_input_axes, sources, "scan_input_axes"), [0] * len(sources))
    ordered = map(facing, leading, _each(scan_input_directions, sources, "scan_input_directions"))
    final, stacks = _scan(body, initial, list(ordered))
    turned = map(facing, stacks, _each(scan_output_directions, stacks, "scan_output_directions"))
    return (*final, *map(move_axis, turned, [0] * len(stacks), _each(scan_output_axes, stacks, "scan_output_axes")))


@lowers("Scan", since=8)
def batched_scan(
    lengths: Tensor | None, *inputs: Tensor, body: Subgraph, num_scan_inputs: int, directions: tuple[int, ...] = ()
) -> tuple[Tensor, ...]:
    """Every input has a batch axis, and each member of the batch is scanned on its own, for its own length."""
    initial, sources = _split_inputs(inputs, num_scan_inputs)
    batch, steps = sources[0].shape[:2]
    for tensor in (*inputs, *([] if lengths is None else [lengths])):
        require(equal(tensor.shape[0], batch), f"its inputs have batch sizes {batch} and {tensor.shape[0]}")

    def member(row: Expr, _: Sequence[Tensor]) -> Results:
        live = None
        if lengths is not None:
            asked, message = lengths[row].cast(INDEX), f"node '{builder().origin[0]}': a length is out of range"
            live = checked((asked >= 0) & (asked <= steps), clamp(asked, 0, steps), message)
        last = (steps if live is None else live) - 1

        def ordered(x: Tensor, backwards: int) -> Tensor:
            return compute(x.shape[1:], lambda i: x[row, maximum(last - i[0], 0) if backwards else i[0], *i[1:]])

        scanned = list(map(ordered, sources, _each(directions, sources, "directions")))
        final, stacks = _scan(body, [take(state, 0, row) for state in initial], scanned, live)
        return [], final + stacks

    return tuple(loop(batch, [], member)[1])
