"""Scan: unrolled when it is short or its iterations differ, and otherwise a loop of the plan."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from vkplan.compiler.frontend.builder import Unrolling, builder
from vkplan.compiler.frontend.ops.loops import Results, ShapeChanges, loop
from vkplan.compiler.frontend.ops.movement import flip, move_axis
from vkplan.compiler.frontend.ops.sequences import only_tensors
from vkplan.compiler.frontend.ops.shapes import filled
from vkplan.compiler.frontend.ops.stacks import stack, take
from vkplan.compiler.frontend.ops.unrolling import SHORT, however_long, iterations, unless_too_long
from vkplan.compiler.frontend.refusals import TooLarge
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.scope import Subgraph
from vkplan.compiler.frontend.tensor import Tensor, compute, require
from vkplan.compiler.ir.conditionals import checked, clamp, maximum, where
from vkplan.compiler.ir.dtypes import INDEX
from vkplan.compiler.ir.expr import Expr, const, equal, lift
from vkplan.runtime.format.errors import ModelError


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

    def unrolled(unrolling: Unrolling) -> Results:
        state, rows = list(initial), []
        for iteration in islice(iterations(unrolling, certain=int(steps)), int(steps)):
            state, slices = step(lift(iteration), state)
            rows.append(slices)
        return state, list(map(stack, zip(*rows, strict=True)))

    if isinstance(steps, int) and 0 < steps <= SHORT:
        with unless_too_long(SHORT) as unrolling:
            return unrolled(unrolling)
    try:
        with builder().tentative():
            return loop(steps, initial, step)
    except (ShapeChanges, ModelError) as error:
        if not isinstance(steps, int) or steps == 0 or isinstance(error, TooLarge):
            raise
    with however_long() as unrolling:
        return unrolled(unrolling)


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
