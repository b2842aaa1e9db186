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
            graph.replace([node], [_with_weights_right(_with_scales_outside(node))])


def _with_scales_outside(node: Contract) -> Contract:
    """Scaling the sum is less work than scaling each factor, and leaves the factors as plain loads."""
    for side in ("right", "left"):
        if is_modestly_scaled(factor := getattr(node, side)) and isinstance(factor.args[0], Load):
            node = with_scale_outside(node, side)
    return node


def with_scale_outside(node: Contract, side: str) -> Contract:
    """The factor on this side must be a product whose second operand is the scale."""
    view, scale = getattr(node, side).args
    total = Result(0, view.dtype)
    stores = tuple(store.rewritten(substitution({total: total * scale})) for store in node.stores)
    return replace(node, stores=stores, **{side: view})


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
