"""The IR as text."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from typing import TypeAlias

from vkplan.compiler.ir.expr import TRUE, Expr, Names, Var, lift
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.named_sizes import NamedSize, unsettled_names
from vkplan.compiler.ir.nodes import Node, Normalisation, PlainSum, Primitive, Stage, Store
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import find, walk
from vkplan.compiler.ir.values import Value, format_name

Notes: TypeAlias = Mapping[Node, str]  # a further line for a node, about what the graph does not hold


def format_value(value: Value) -> str:
    text = f"{format_name(value)}: {value.dtype}{list(value.shape)}"
    if value.extends:
        text += f" extending {format_name(value.extends)}"
    if layout := value.layout:
        text += f" as {layout.format} {layout.storage}, axis {layout.inner} packed by {layout.elempack}"
    return text


def format_graph(graph: Graph, notes: Notes | None = None) -> str:
    constants = [f"constant {format_value(value)}" for value in graph.captures() if value.data is not None]
    return "\n".join([*constants, *_named_sizes(graph), *_graph_lines(graph, notes or {})]) + "\n"


def format_node(node: Node, notes: Notes | None = None, with_regions: bool = True) -> str:
    return "\n".join(_node_lines(node, notes or {}, with_regions))


def _named_sizes(graph: Graph) -> Iterator[str]:
    nodes = [node for region in graph.nested() for node in region if node.symbols]
    roots = [lift(size) for node in nodes for value in node.outputs for size in value.shape]
    shown: set[NamedSize] = set()
    for used in find(NamedSize, [*roots, *(part for node in nodes for part in node.expressions())]):
        for size in unsettled_names(used, shown.__contains__):
            shown.add(size)
            yield f"let {size} = {size.definition}"


def _graph_lines(graph: Graph, notes: Notes) -> Iterator[str]:
    yield from (f"input {format_value(value)}" for value in graph.inputs)
    for node in graph:
        yield from _node_lines(node, notes)
    yield _return_of(graph)


def _return_of(graph: Graph) -> str:
    return f"return {', '.join(map(format_name, graph.outputs))}"


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return ("    " + line for line in lines)


def _node_lines(node: Node, notes: Notes, with_regions: bool = True) -> Iterator[str]:
    origin = f"  # {json.dumps(node.origin, ensure_ascii=False)[1:-1]}" if node.origin else ""
    yield f"{'; '.join(map(format_value, node.outputs)) or '()'} = {type(node).__name__}{origin}"
    named: dict[Expr, str] = {}
    if isinstance(node, Primitive):
        # Naming what is shared keeps the text as small as the DAG.
        parts = list(walk(node.expressions()))
        uses = Counter(arg for part in parts for arg in part.args)
        for part in parts:
            if uses[part] > 1 and part.args:
                yield f"    let e{len(named)} = {part.format(named)}"
                named[part] = f"e{len(named)}"
    for field in fields(node):
        content = getattr(node, field.name)
        if isinstance(content, Graph):
            yield f"    {field.name}:"
            yield from _indented(_indented(_graph_lines(content, notes) if with_regions else [_return_of(content)]))
        elif field.name not in ("origin", "output", "results") and content not in (None, (), ""):
            items = content if isinstance(content, tuple) else [content]
            between = "\n        " if isinstance(items[0], Store | Stage) else ", "
            yield from f"    {field.name}: {between.join(_format_item(item, named) for item in items)}".split("\n")
    if node in notes:
        yield f"    {notes[node]}"


def _format_item(item: object, named: Names) -> str:
    match item:
        case Value():
            return format_name(item)
        case Var():
            return f"{item} < {item.extent}"
        case Expr():
            return named.get(item) or item.format(named)
        case Op():
            return item.text
        case Stage():
            return f"{item.combiner.text} of {item.body.format(named)}"
        case PlainSum():
            return f"sum over {', '.join(_format_item(axis, named) for axis in item.k)} of {item.term.format(named)}"
        case Normalisation():
            return f"{', '.join(_format_item(stage, named) for stage in item.stages)}, then {item.left.format(named)}"
        case Store():
            guard = "" if item.guard is TRUE else f" if {item.guard.format(named)}"
            sign = "max=" if item.is_peak else "="
            return f"{item.target[item.index].format(named)} {sign} {item.body.format(named)}{guard}"
    return str(item)
