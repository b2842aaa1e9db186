"""Every node of a model, by the title that the IR's origins give it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx

from vkplan.compiler.frontend.description import plain_domain
from vkplan.compiler.frontend.model import Model
from vkplan.compiler.frontend.ordering import needed_nodes, subgraphs_of, title_of


class Member(NamedTuple):
    title: str
    operator: str
    results: tuple[str, ...]
    is_needed: bool  # by the outputs
    holder: str | None  # the loop, branch or call that it is in


def members_of(model: Model) -> list[Member]:
    """Of a model that has been imported, so that the calls that it needs are known to end."""

    def members(
        nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], prefix: str, holder: str | None
    ) -> Iterator[Member]:
        used = needed_nodes(nodes, outputs) if outputs else []  # a graph that nothing needs may be malformed
        needed = {name for node in used for name in node.output if name}
        for node in nodes:
            title, is_needed = prefix + title_of(node), not needed.isdisjoint(node.output)
            yield Member(title, node.op_type, tuple(prefix + name for name in node.output if name), is_needed, holder)
            for graph in subgraphs_of(node):
                yield from members(graph.node, [output.name for output in graph.output] * is_needed, prefix, title)
            function = model.functions.get((plain_domain(node.domain), node.op_type, node.overload))
            if function is not None and is_needed:
                wanted = [inner for inner, outer in zip(function.output, node.output, strict=False) if outer]
                yield from members(function.node, wanted, f"{title}/", title)

    return list(members(model.proto.graph.node, [output.name for output in model.proto.graph.output], "", None))
