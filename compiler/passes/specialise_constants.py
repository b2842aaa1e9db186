"""Write known numbers into the code that reads them."""

from functools import cache

import numpy as np

from vkplan.compiler.ir.expr import Expr, Result, const
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Contract, Primitive
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import rewriting
from vkplan.compiler.ir.values import Load, Value
from vkplan.compiler.passes.options import Options

MAX_SCANNED = 4096


def specialise_constants(graph: Graph, options: Options) -> None:
    """A constant whose elements are all alike becomes a literal, and so does any read of an empty tensor."""

    @cache
    def literal_of(value: Value) -> Expr | None:
        if value.capacity == 0:
            return const(0, value.dtype)
        if value.data is None or value.data.size > MAX_SCANNED:
            return None
        numbers = np.ravel(value.data).astype(value.dtype.register.numpy)
        return (
            const(numbers[0].item(), value.dtype) if numbers.tobytes() == numbers[:1].tobytes() * len(numbers) else None
        )

    def is_sum(x: Expr) -> bool:
        source = graph.producer(x.tensor) if isinstance(x, Load) else None
        return isinstance(source, Contract) and all(isinstance(store.body, Result) for store in source.stores)

    def specialised(part: Expr) -> Expr | None:
        if part.op is Op.ADD and 0 in part.args:  # a bias of zero: a sum starts at +0, so it has no -0 to change
            return next(filter(is_sum, part.args), None)
        return literal_of(part.tensor) if isinstance(part, Load) else None

    for node in graph:
        if isinstance(node, Primitive) and any(literal_of(value) is not None for value in node.inputs):
            graph.replace([node], [node.rewritten(rewriting(specialised))])
