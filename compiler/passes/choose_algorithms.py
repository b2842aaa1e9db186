"""Expand each convolution into primitives."""

from dataclasses import replace
from math import prod

from vkplan.compiler.ir import deconvolution
from vkplan.compiler.ir.convolution import define
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import size_of
from vkplan.compiler.ir.nodes import Conv, ConvTranspose
from vkplan.compiler.passes.options import Options

MAX_PHASE_CLASSES = 8  # each is a dispatch of its own
MAX_OVERLAP = 8  # col2im holds this many shares of each output in memory


def choose_algorithms(graph: Graph, options: Options) -> None:
    for node in graph:
        if isinstance(node, Conv):
            graph.replace([node], [replace(define(node), algorithm="implicit-gemm")])
        elif isinstance(node, ConvTranspose):
            name = min(_ranked(node), key=lambda name: name not in options.algorithms)
            graph.replace([node], [replace(part, algorithm=name) for part in deconvolution.ALGORITHMS[name](node)])


def _ranked(node: ConvTranspose) -> list[str]:
    """The algorithms, best guess first."""
    if node.source.shape[1] == node.groups:  # depthwise: there is no sum over channels to share
        return ["gather", "phases", "col2im"]
    classes, overlap = len(deconvolution.phase_classes(node)), size_of(node.weights.shape[2:]) // prod(node.strides)
    if classes > MAX_PHASE_CLASSES or (classes > 1 and int(overlap) <= MAX_OVERLAP):
        return ["col2im", "phases", "gather"]
    return ["phases", "col2im", "gather"]
