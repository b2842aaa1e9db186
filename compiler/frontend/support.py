"""Which operators can be compiled."""

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import onnx

from vkplan.compiler.frontend import ops
from vkplan.compiler.frontend.description import opsets_of, plain_domain
from vkplan.compiler.frontend.limits import MAX_NESTING, MAX_NODES
from vkplan.compiler.frontend.model import FunctionKey, Model
from vkplan.compiler.frontend.ordering import needed_nodes, subgraphs_of, title_of
from vkplan.compiler.frontend.registry import ML, find_lowering
from vkplan.compiler.frontend.schemas import has_body, schema_of
from vkplan.runtime.format.errors import ModelError

_STRINGS = ("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit")
_TRAINING = ("Adagrad", "Adam", "Gradient", "Momentum")
REFUSED = {
    **{("", name): "strings cannot be held on the device" for name in _STRINGS},
    ("", "ImageDecoder"): "images must be decoded before the model",
    **{("ai.onnx.preview.training", name): "training operators are not for inference" for name in _TRAINING},
    **{(ML, name): "maps cannot be held on the device" for name in ("CastMap", "DictVectorizer", "ZipMap")},
    (ML, "CategoryMapper"): "strings cannot be held on the device",
}

# What onnxruntime's highest level of optimisation writes, besides whole domains, to suit the CPU that it runs on.
_CPU_LAYOUT_DOMAINS = ("com.microsoft.nchwc", "com.ms.internal.nhwc")
_CPU_LAYOUT_OPERATORS = {("com.microsoft", name) for name in ("NhwcFusedConv", "NhwcMaxPool", "QLinearConv")}


@cache
def register_lowerings() -> None:
    for module in pkgutil.iter_modules(ops.__path__):
        importlib.import_module(f"{ops.__name__}.{module.name}")


def is_supported(domain: str, operator: str, opset: int) -> bool:
    register_lowerings()
    if (domain, operator) in REFUSED:
        return False
    return find_lowering(domain, operator, opset) is not None or has_body(schema_of(domain, operator, opset))


def check_support(model: Model) -> None:
    """Refuse a model that is too big or has operators that cannot be compiled, naming all of those."""
    graph, opsets, newest = model.proto.graph, model.description.opsets, onnx.defs.onnx_opset_version()
    if opsets.get("", 0) > newest:
        raise ModelError(
            f"the model uses opset {opsets['']}, but the installed onnx knows only {newest}; "
            "upgrade onnx, or export with an older opset"
        )
    survey = _Survey(model.functions)
    survey.visit(graph.node, [output.name for output in graph.output], opsets, 0)
    if survey.unsupported:
        lines = [
            f"  {operator}: node '{nodes[0]}'" + (f" and {len(nodes) - 1} more" if len(nodes) > 1 else "")
            for operator, nodes in sorted(survey.unsupported.items())
        ]
        raise ModelError("\n".join(["the model has operators that are not supported:", *lines, *survey.advice]))


class _Survey:
    def __init__(self, functions: Mapping[FunctionKey, onnx.FunctionProto]) -> None:
        self.unsupported: defaultdict[str, list[str]] = defaultdict(list)
        self.advice: dict[str, None] = {}  # each once, in order
        self._functions = functions
        self._sizes: dict[FunctionKey, int] = {}

    def visit(
        self, nodes: Sequence[onnx.NodeProto], outputs: Iterable[str], opsets: Mapping[str, int], depth: int
    ) -> int:
        """Count the nodes, with functions inlined."""
        if depth > MAX_NESTING:
            raise ModelError(f"the model's subgraphs and functions nest past the limit of {MAX_NESTING}, or recurse")
        total = _within_limit(len(nodes))
        for node in needed_nodes(nodes, outputs):
            for graph in subgraphs_of(node):
                total += self.visit(graph.node, [output.name for output in graph.output], opsets, depth + 1)
            domain = plain_domain(node.domain)
            if (function := self._functions.get(key := (domain, node.op_type, node.overload))) is not None:
                if key not in self._sizes:
                    inner = {**opsets, **opsets_of(function)}
                    self._sizes[key] = self.visit(function.node, function.output, inner, depth + 1)
                total += self._sizes[key]
            elif domain not in opsets or not is_supported(domain, node.op_type, opsets[domain]):
                self.unsupported[_describe(domain, node.op_type, opsets)].append(title_of(node))
                if way_out := _way_out(domain, node.op_type):
                    self.advice[way_out] = None
        return _within_limit(total)


def _within_limit(count: int) -> int:
    if count > MAX_NODES:
        raise ModelError(f"the model has at least {count:,} nodes; the limit is {MAX_NODES:,}")
    return count


def _describe(domain: str, operator: str, opsets: Mapping[str, int]) -> str:
    name = f"{domain}.{operator}" if domain else operator
    if (domain, operator) in REFUSED:
        return f"{name} ({REFUSED[domain, operator]})"
    if domain not in opsets:
        return f"{name} (the model gives no opset for its domain)"
    return name if domain or not is_supported("", operator, 2**16) else f"{name} (in opset {opsets[domain]})"


def _way_out(domain: str, operator: str) -> str | None:
    if domain in _CPU_LAYOUT_DOMAINS or (domain, operator) in _CPU_LAYOUT_OPERATORS:
        return (
            "onnxruntime saved this file after optimising it for one CPU's memory layouts, as its default level, "
            "ORT_ENABLE_ALL, does; give the original model, or save that again with graph_optimization_level set to "
            "ORT_ENABLE_EXTENDED or ORT_ENABLE_BASIC"
        )
    if (domain, operator) == (ML, "ZipMap"):
        return (
            "ZipMap only labels the columns of its input; make that input the model's output, "
            "as skl2onnx does with options={'zipmap': False}"
        )
    if domain == ML:
        return f"run the {ML} nodes outside vkplan, and cut out the rest of the model with onnx.utils.extract_model"
    return None
