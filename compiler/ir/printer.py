"""The IR as text."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields

from vkplan.compiler.ir.algebra import terms_of
from vkplan.compiler.ir.expr import TRUE, Expr, walk
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import extent
from vkplan.compiler.ir.nodes import Node, Primitive, Stage, Store
from vkplan.compiler.ir.values import Value

_INFIX = {"add": "+", "sub": "-", "mul": "*", "product": "*", "div": "/", "floordiv": "//", "mod": "%"}
_INFIX |= {"lt": "<", "le": "<=", "eq": "==", "and": "and", "or": "or"}


def format_name(value: Value) -> str:
    return "%" + (value.name if re.fullmatch(r"[\w./:-]+", value.name) else json.dumps(value.name, ensure_ascii=False))


def format_value(value: Value) -> str:
    text = f"{format_name(value)}: {value.dtype}{list(value.shape)}"
    if layout := value.layout:
        text += f" as {layout.format} {layout.storage}, axis {layout.inner} packed by {layout.elempack}"
    return text


def format_expr(expr: Expr, named: Mapping[Expr, str] | None = None) -> str:
    def show(part: Expr) -> str:
        return named[part] if named and part in named else format_expr(part, named)

    def operand(part: Expr) -> str:
        compound = (part.op in _INFIX or part.op == "sum") and part not in (named or ())
        return f"({show(part)})" if compound else show(part)

    match expr.op:
        case "const":
            return f"{expr.value:.7g}" if expr.dtype.is_float else str(expr.value)
        case "var":
            return str(expr.value[0])
        case "symbol":
            return str(expr.value.name) if expr.value.multiple == 1 else f"({expr.value.name}/{expr.value.multiple})"
        case "result":
            return f"result{expr.value}"
        case "load":
            return f"{format_name(expr.value)}[{', '.join(map(show, expr.args))}]"
        case "sum":
            terms, constant = terms_of(expr)
            parts = [{1: "", -1: "-"}.get(weight, f"{weight}*") + operand(part) for part, weight in terms]
            return " + ".join(parts + [str(constant)] * bool(constant)).replace("+ -", "- ")
        case op if op in _INFIX:
            return f" {_INFIX[op]} ".join(map(operand, expr.args))
    return f"{expr.dtype if expr.op == 'cast' else expr.op}({', '.join(map(show, expr.args))})"


def format_graph(graph: Graph) -> str:
    constants = [f"constant {format_value(value)}" for value in graph.captures() if value.data is not None]
    return "\n".join([*constants, *_graph_lines(graph)]) + "\n"


def format_node(node: Node) -> str:
    return "\n".join(_node_lines(node))


def _graph_lines(graph: Graph) -> Iterator[str]:
    yield from (f"input {format_value(value)}" for value in graph.inputs)
    for node in graph:
        yield from _node_lines(node)
    yield f"return {', '.join(map(format_name, graph.outputs))}"


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return ("    " + line for line in lines)


def _node_lines(node: Node) -> Iterator[str]:
    origin = f"  # {json.dumps(node.origin, ensure_ascii=False)[1:-1]}" if node.origin else ""
    yield f"{'; '.join(map(format_value, node.outputs)) or '()'} = {type(node).__name__}{origin}"
    named: dict[Expr, str] = {}
    if isinstance(node, Primitive):
        # Naming what is shared keeps the text as small as the DAG.
        parts = list(walk(node.expressions()))
        uses = Counter(arg for part in parts for arg in part.args)
        for part in parts:
            if uses[part] > 1 and part.args:
                yield f"    let e{len(named)} = {format_expr(part, named)}"
                named[part] = f"e{len(named)}"
    for field in fields(node):
        content = getattr(node, field.name)
        if isinstance(content, Graph):
            yield f"    {field.name}:"
            yield from _indented(_indented(_graph_lines(content)))
        elif field.name not in ("origin", "output", "results") and content not in (None, (), ""):
            items = content if isinstance(content, tuple) else [content]
            between = "\n        " if isinstance(items[0], Store | Stage) else ", "
            yield from f"    {field.name}: {between.join(_format_item(item, named) for item in items)}".split("\n")


def _format_item(item: object, named: Mapping[Expr, str]) -> str:
    match item:
        case Value():
            return format_name(item)
        case Expr(op="var"):
            return f"{item} < {extent(item)}"
        case Expr():
            return named.get(item) or format_expr(item, named)
        case Stage():
            return f"{item.combiner} of {format_expr(item.body, named)}"
        case Store():
            guard = "" if item.guard is TRUE else f" if {format_expr(item.guard, named)}"
            return f"{format_expr(item.target[item.index], named)} = {format_expr(item.body, named)}{guard}"
    return str(item)
