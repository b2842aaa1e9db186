"""The order in which a graph's nodes are lowered."""

from collections.abc import Iterable, Iterator, Sequence

import networkx as nx
import onnx

from vkplan.runtime.format.errors import ModelError


def title_of(node: onnx.NodeProto) -> str:
    """What errors and reports call a node."""
    return node.name or f"{node.op_type}({next(filter(None, node.output), '')})"


def subgraphs_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs_of(node):
            yield from nested_nodes(graph.node)


def needed_nodes(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that the outputs need, each after its sources and otherwise in the file's order."""
    writers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if writers.setdefault(name, number) != number:
                raise ModelError(f"node '{title_of(node)}' writes '{name}', which another node also writes")
    sources: dict[int, list[int]] = {}
    pending = [writers[name] for name in outputs if name in writers]
    while pending:
        if (number := pending.pop()) not in sources:
            sources[number] = [writers[name] for name in names_read(nodes[number]) if name in writers]
            pending += sources[number]
    if all(source < number for number, found in sources.items() for source in found):
        return [nodes[number] for number in sorted(sources)]
    dag: nx.DiGraph[int] = nx.DiGraph()
    dag.add_nodes_from(sources)
    dag.add_edges_from((source, number) for number, found in sources.items() for source in found)
    try:
        return [nodes[number] for number in nx.lexicographical_topological_sort(dag)]
    except nx.NetworkXUnfeasible:
        raise ModelError(f"node '{title_of(nodes[nx.find_cycle(dag)[0][0]])}' depends on its own result") from None


def names_read(node: onnx.NodeProto) -> set[str]:
    """By the node, or from outside by its subgraphs."""
    names = set(node.input)
    for graph in subgraphs_of(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}.union(*(inner.output for inner in graph.node))
        names |= names_read_in(graph) - own
    return names


def names_read_in(graph: onnx.GraphProto) -> set[str]:
    """By its nodes, or as its outputs."""
    return {info.name for info in graph.output}.union(*map(names_read, graph.node))
