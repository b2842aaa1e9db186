"""Gathering what the iterations of a loop each add to a sequence. Unlike a state, it is never copied again."""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.cases import usual
from vkplan.compiler.frontend.ops.gather import gather
from vkplan.compiler.frontend.ops.movement import pad_to
from vkplan.compiler.frontend.ops.selection import nonzero_positions
from vkplan.compiler.frontend.ops.shapes import filled
from vkplan.compiler.frontend.ops.stacks import as_stack, made_ragged
from vkplan.compiler.frontend.ordering import names_read, names_read_in, subgraphs_of
from vkplan.compiler.frontend.structures import Item, TensorList, TensorStack, tensors_in, with_each_tensor
from vkplan.compiler.frontend.tensor import Tensor, compute
from vkplan.compiler.ir.dtypes import I32, INDEX
from vkplan.compiler.ir.expr import Dim, lift
from vkplan.compiler.ir.indexing import capacity


def varying_axes(shape: tuple[Dim, ...]) -> set[int]:
    """Those whose sizes the data decides anew in each iteration of the loop being built."""
    symbolic = {axis: size.variables for axis, size in enumerate(shape) if not isinstance(size, int)}
    inner = builder().graph.bound_symbols() if symbolic else set()
    return {axis for axis, variables in symbolic.items() if not inner.isdisjoint(variables)}


class Collector:
    """Made within a loop's body from one iteration's tensors. Its `slices` are to be the loop's scan outputs."""

    def __init__(self, added: Item) -> None:
        self.slices: list[Tensor] = []
        self._like: TensorStack | None = None
        self._count_varies = False
        if tensors_in(added := usual(added)):
            sequence = as_stack(added)
            self._like = made_ragged(sequence, varying_axes(sequence.room))
            self._count_varies = bool(varying_axes((sequence.length,)))
            self.slices += map(_at_capacity, tensors_in(self._like))
            self.slices += [filled([], lift(sequence.length).cast(I32))] if self._count_varies else []

    def collected(self, stacks: Iterator[Tensor]) -> Item:
        """After the loop, from the stacks of the slices."""
        if self._like is None:
            return TensorList(())
        parts = [next(stacks) for _ in tensors_in(self._like)]
        steps, each = parts[0].shape[:2]
        parts = [x.reshape([steps * each, *x.shape[2:]]) for x in parts]
        if self._count_varies:
            counts = next(stacks)
            used = nonzero_positions(compute([steps, each], lambda i: i[1] < counts[i[0]].cast(INDEX)))
            parts = [gather(x, used) for x in parts]
        return with_each_tensor(self._like, lambda _: parts.pop(0))


def _at_capacity(x: Tensor) -> Tensor:
    varying = varying_axes(x.shape)
    return pad_to(x, [capacity(size) if axis in varying else size for axis, size in enumerate(x.shape)])


def only_appends(body: onnx.GraphProto, state: int) -> bool:
    """Whether a loop's body never looks at a state, and only adds tensors to its end."""
    if state + 2 >= len(body.input):
        return False
    return _after_appends(body, body.input[state + 2].name) == state + 1


def _after_appends(graph: onnx.GraphProto, name: str) -> int | None:
    """Which of the graph's outputs a sequence becomes, if all that happens to it on the way is appending."""
    readers: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        for read in names_read(node):
            readers.setdefault(read, []).append(node)
    outputs = [info.name for info in graph.output]
    while len(users := readers.pop(name, [])) == 1 and name not in outputs:
        if (place := _appends(users[0], name)) is None or place >= len(users[0].output):
            return None
        name = users[0].output[place]
    return outputs.index(name) if not users and outputs.count(name) == 1 else None


def _appends(node: onnx.NodeProto, name: str) -> int | None:
    """Which of a node's outputs is the sequence with tensors appended, if that is all that the node does with it."""
    given, graphs = [each for each in node.input if each], list(subgraphs_of(node))
    if node.domain:
        return None
    if node.op_type == "Identity" or (node.op_type == "SequenceInsert" and len(given) == 2):
        return 0
    if node.op_type == "If" and len(places := {_after_appends(graph, name) for graph in graphs}) == 1:
        return places.pop()
    if node.op_type == "Loop" and given.count(name) == 1 and len(graphs) == 1:
        state = list(node.input).index(name) - 2
        is_captured = name in names_read_in(graphs[0])
        return state if state >= 0 and not is_captured and only_appends(graphs[0], state) else None
    return None
