"""Move a per-channel scale after a convolution, such as a BatchNorm's, into its weights."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vkplan.compiler.ir.dtypes import F32, Array
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import Expr, const
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import variables_in
from vkplan.compiler.ir.nodes import Composite, Conv, Map
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.values import Value
from vkplan.compiler.passes.fusion import is_constant, joint_origin
from vkplan.compiler.passes.options import Options


class _Step(NamedTuple):
    """A node that only scales and shifts each channel."""

    node: Map
    scale: Array
    shift: Array


def fold_batch_norm(graph: Graph, options: Options) -> None:
    for node in graph:
        if isinstance(node, Composite) and node.weights.data is not None and node.output.dtype is F32:
            with np.errstate(all="ignore"):  # a scale that is not finite is left unfolded
                _fold(graph, node, node.weights.data)


def _fold(graph: Graph, node: Composite, weights: Array) -> None:
    steps = _steps_after(graph, node.output)
    scale, shift = np.ones(1), np.zeros(1)
    for step in steps:
        scale, shift = scale * step.scale, shift * step.scale + step.shift
    if (scale == 1).all() or not np.isfinite([scale, shift]).all():
        return
    if isinstance(node, Conv):
        scaled = weights.reshape(len(weights), -1) * scale.astype(np.float32)[:, None]
    else:
        by_group = weights.reshape(node.groups, len(weights) // node.groups, weights.shape[1], -1)
        scaled = by_group * scale.astype(np.float32).reshape(node.groups, 1, -1, 1)
    chain = [step.node for step in steps]
    end = chain[-1].outputs[0]
    folded = Value.constant(f"{node.weights.name}.scaled", scaled.reshape(weights.shape))
    bias = Value.constant(f"{end.name}.bias", shift.astype(np.float32))
    add_bias = Map.filling(end, lambda i: node.output[i] + bias[i[1]], joint_origin(*chain))
    graph.replace([node, *chain], [replace(node, weights=folded), add_bias])


def _steps_after(graph: Graph, end: Value) -> list[_Step]:
    steps: list[_Step] = []
    while isinstance(reader := graph.sole_reader(end), Map) and (step := _channel_affine(reader, end)):
        if steps and step.shift.any() and (step.shift == -steps[-1].shift * step.scale).all():
            return steps[:-1]  # (x + c) - c is a way to round x, which folding would lose
        steps.append(step)
        end = reader.outputs[0]
    return steps


def _channel_affine(node: Map, source: Value) -> _Step | None:
    (store,) = node.stores
    if store.target.shape != source.shape:
        return None
    channel = variables_in(store.index[1:2])
    form = _affine(store.body, source[store.index])
    if form is None or not all(is_constant(part) and part.variables <= set(channel) for part in form):
        return None
    return _Step(node, *(np.ravel(Evaluator().tabulate(part, channel)) for part in form))


def _affine(body: Expr, x: Expr) -> tuple[Expr, Expr] | None:
    """Write the body as scale * x + shift."""
    if body is x:
        return const(1, F32), const(0, F32)
    if body.op not in (Op.ADD, Op.SUB, Op.MUL, Op.DIV):
        return None
    inner, other = body.args[::-1] if body.op in (Op.ADD, Op.MUL) and is_constant(body.args[0]) else body.args
    if (form := _affine(inner, x)) is None:
        return None
    scale, shift = form
    if body.op in (Op.ADD, Op.SUB):
        return scale, (shift + other if body.op is Op.ADD else shift - other)
    return (scale * other, shift * other) if body.op is Op.MUL else (scale / other, shift / other)
