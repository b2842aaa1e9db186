"""A model's nodes by their titles and tensors, for those who point at nodes and do not lower them."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import onnx

from vkplan.compiler.frontend.ordering import needed_nodes, nested_nodes, subgraphs_of, title_of


@dataclass(frozen=True)
class NodeOutline:
    title: str
    operator: str
    reads: tuple[str, ...]  # in its subgraphs too, where a name may be their own
    writes: tuple[str, ...]
    titles: tuple[str, ...]  # its own, and those of the nodes in its subgraphs

    @staticmethod
    def of(node: onnx.NodeProto) -> "NodeOutline":
        nested, reads = list(nested_nodes([node])), list[str]()
        for inner in nested:
            reads += [*inner.input, *(output.name for graph in subgraphs_of(inner) for output in graph.output)]
        writes = tuple(filter(None, node.output))
        return NodeOutline(title_of(node), node.op_type, tuple(reads), writes, tuple(map(title_of, nested)))


class Outline:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph, self._functions = model.graph, model.functions

    @cached_property
    def nodes(self) -> list[NodeOutline]:
        """Those of the main graph that its outputs need, in order of execution."""
        outputs = [output.name for output in self._graph.output]
        return list(map(NodeOutline.of, needed_nodes(self._graph.node, outputs)))

    def titles(self) -> list[str]:
        """Of all the nodes outside functions."""
        return list(map(title_of, nested_nodes(self._graph.node)))

    def titles_in_functions(self) -> list[str]:
        return [title_of(node) for function in self._functions for node in nested_nodes(function.node)]

    def operators(self) -> Counter[str]:
        """How many nodes outside functions have each."""
        return Counter(node.op_type for node in nested_nodes(self._graph.node))
