"""Put each contraction in the form that the kernels are built for."""

from dataclasses import replace

from vkplan.compiler.ir.expr import Apply, Const, Expr, Result
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Contract
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import substitution
from vkplan.compiler.ir.values import Load
from vkplan.compiler.passes.fusion import is_constant
from vkplan.compiler.passes.options import Options

MODEST_SCALE = 64


def orient_contractions(graph: Graph, options: Options) -> None:
    for node in graph:
        if isinstance(node, Contract):
            graph.replace([node], [_with_weights_right(with_scales_outside(node))])


def with_scales_outside(node: Contract) -> Contract:
    """Scaling the sum is less work than scaling each factor, and leaves the factors as plain loads."""
    total = Result(0, node.left.dtype)
    scaled: Expr = total
    factors = []
    for factor in (node.left, node.right):
        if is_modestly_scaled(factor) and isinstance(factor.args[0], Load):
            factor, scaled = factor.args[0], scaled * factor.args[1]
        factors.append(factor)
    stores = tuple(store.rewritten(substitution({total: scaled})) for store in node.stores)
    return replace(node, left=factors[0], right=factors[1], stores=stores)


def is_modestly_scaled(x: Expr) -> bool:
    """By a constant. A tiny or huge one may be what keeps a sum in range."""
    match x:
        case Apply(op=Op.MUL, args=(_, Const(value=scale))) if x.dtype.is_float:
            return 1 / MODEST_SCALE < abs(scale) < MODEST_SCALE
    return False


def _with_weights_right(node: Contract) -> Contract:
    """This also sorts the axes anew, since inlining may have shown that a factor does not use one."""
    if node.is_convolution:
        return node
    left, right = node.left, node.right
    if is_constant(left) and not is_constant(right):
        left, right = right, left
    m = tuple(axis for axis in node.axes if axis not in right.variables)
    n = tuple(axis for axis in node.axes if axis not in m and axis not in left.variables)
    return replace(node, left=left, right=right, m=m, n=n)
