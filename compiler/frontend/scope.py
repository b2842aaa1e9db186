"""Lowering the nodes of one ONNX graph or function body."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import onnx

from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.cases import in_each_case
from vkplan.compiler.frontend.description import opsets_of, plain_domain
from vkplan.compiler.frontend.limits import MAX_NESTING, MAX_NODES, check_shape
from vkplan.compiler.frontend.model import Model
from vkplan.compiler.frontend.ordering import names_read, needed_nodes, title_of
from vkplan.compiler.frontend.refusals import REFUSALS, TooLarge
from vkplan.compiler.frontend.registry import find_lowering
from vkplan.compiler.frontend.schemas import check_form, has_body, schema_of, standard_body
from vkplan.compiler.frontend.structures import Item, tensors_in, with_each_tensor
from vkplan.compiler.frontend.tensor import Tensor, with_short_sizes
from vkplan.compiler.ir.values import Value
from vkplan.runtime.format.errors import ModelError

Stored = onnx.TensorProto | onnx.SparseTensorProto


@dataclass
class Context:
    """What all the scopes of a model share."""

    model: Model
    named: set[Value] = field(default_factory=set)  # the values that carry an ONNX name
    defined: set[Tensor] = field(default_factory=set)  # whose shapes have been checked


@dataclass(frozen=True, eq=False)
class Attribute:
    """An attribute and the scope that it was written in, which a graph needs for its outer names."""

    proto: onnx.AttributeProto
    scope: Scope

    def decoded(self) -> Any:
        value = onnx.helper.get_attribute_value(self.proto)
        return tuple(map(self._decode, value)) if isinstance(value, list) else self._decode(value)

    def _decode(self, value: Any) -> Any:
        if isinstance(value, Stored):
            return self.scope.context.model.array(value)
        if isinstance(value, onnx.GraphProto):
            return Subgraph(value, self.scope)
        return value.decode() if isinstance(value, bytes) else value


@dataclass(frozen=True)
class Subgraph:
    """A graph that can be lowered, any number of times, into the region being built."""

    proto: onnx.GraphProto
    outer: Scope

    @cached_property
    def _nodes(self) -> list[onnx.NodeProto]:
        return needed_nodes(self.proto.node, [output.name for output in self.proto.output])

    @cached_property
    def _constants(self) -> Scope:
        stored: dict[str, Stored] = {tensor.name: tensor for tensor in self.proto.initializer}
        stored |= {sparse.values.name: sparse for sparse in self.proto.sparse_initializer}
        return replace(self.outer, parent=self.outer, items={}, stored=stored)

    def __call__(self, *arguments: Item) -> list[Item]:
        names = [info.name for info in self.proto.input]
        if len(arguments) > len(names) or any(name not in self._constants.stored for name in names[len(arguments) :]):
            raise ValueError(f"its graph takes {len(names)} inputs, but is given {len(arguments)}")
        return self.lower(dict(zip(names, arguments, strict=False)))

    def lower(self, inputs: Mapping[str, Item], places: Sequence[int] | None = None) -> list[Item]:
        """Give all its outputs, or only those at these places."""
        names = [self.proto.output[place].name for place in places or range(len(self.proto.output))]
        scope = replace(self.outer, parent=self._constants, items=dict(inputs), stored={}, depth=self.outer.depth + 1)
        for name, item in inputs.items():  # a loop's states get their names, so that `dims` can bound them
            if isinstance(item, Tensor) and item.value in builder().graph.inputs:
                scope.name(item.value, name)
        scope.lower(self._nodes if places is None else needed_nodes(self._nodes, names))
        return [scope.output(name) for name in names]

    def find(self, name: str) -> Item | None:
        """One of its initializers, or something from outside."""
        return self._constants.find(name)

    def sources_of(self, place: int) -> set[str]:
        """The inputs, initializers and outer names that the output at this place is computed from."""
        name = self.proto.output[place].name
        nodes = needed_nodes(self._nodes, [name])
        return {name}.union(*map(names_read, nodes)).difference([""], *(node.output for node in nodes))


@dataclass(eq=False)
class Scope:
    context: Context
    opsets: Mapping[str, int]
    parent: Scope | None = None
    items: dict[str, Item | None] = field(default_factory=dict)  # None: a function's omitted input
    stored: Mapping[str, Stored] = field(default_factory=dict)  # initializers, which are read when first needed
    arguments: Mapping[str, Attribute] = field(default_factory=dict)  # of the function that this is in
    prefix: str = ""  # the calls that led here
    anonymous: bool = False  # in a standard operator's body, whose nodes the user has never seen
    depth: int = 0

    def find(self, name: str) -> Item | None:
        scope: Scope | None = self
        while scope is not None:
            if name in scope.items:
                return scope.items[name]
            if name in scope.stored:
                value = Value.constant(name, self.context.model.array(scope.stored[name]))
                self.context.named.add(value)
                return scope.items.setdefault(name, Tensor(value))
            scope = scope.parent
        raise ValueError(f"nothing in the model defines '{name}'")

    def output(self, name: str) -> Item:
        if (item := self.find(name)) is None:
            raise ValueError(f"the output '{name}' is an input that was omitted")
        return item

    def lower(self, nodes: Iterable[onnx.NodeProto]) -> None:
        current = builder()
        current.nodes += 1  # so that unrolling an empty body is not free
        if self.depth > MAX_NESTING + 1:
            raise TooLarge(f"the model's subgraphs and functions nest past the limit of {MAX_NESTING}")
        outer = current.origin, current.stem
        try:
            for node in nodes:
                if self.anonymous:
                    self._lower(node)
                    continue
                title = self.prefix + title_of(node)
                current.origin, current.stem = (title,), self.prefix + next(filter(None, node.output), "t")
                try:
                    self._lower(node)
                except REFUSALS as error:
                    kind = f" ({node.op_type})" if node.name else ""
                    raise ModelError(f"node '{title}'{kind}: {str(error).removeprefix(f'node {title!r}: ')}") from error
        finally:
            current.origin, current.stem = outer

    def _lower(self, node: onnx.NodeProto) -> None:
        builder().nodes += 1
        if builder().nodes > MAX_NODES:
            raise TooLarge(f"with its loops unrolled, the model passes the limit of {MAX_NODES:,} nodes")
        inputs = [self.find(name) if name else None for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        names = list(node.output)
        while not names[-1]:
            names.pop()
        attributes = self._attributes(node)
        results = in_each_case(inputs, lambda items: self._results(node, items, attributes, len(names)))
        for position, name in enumerate(names):
            if name:
                if position >= len(results) or (result := results[position]) is None:
                    raise NotImplementedError(f"its output '{name}' is one that {node.op_type} does not give here")
                self._define(name, result)

    def _define(self, name: str, item: Item) -> None:
        if not self.context.defined.issuperset(tensors_in(item)):  # a sequence brings its old tensors along
            item = with_each_tensor(item, with_short_sizes)
            for tensor in tensors_in(item):
                if not builder().bindings.opened:
                    check_shape(tensor.shape, "a result" if self.anonymous else f"'{name}'", builder().graph.inputs)
                self.context.defined.add(tensor)
        self.items[name] = item
        if isinstance(item, Tensor):
            self.name(item.value, name)

    def name(self, value: Value, name: str) -> None:
        """A tensor keeps the first ONNX name that it is given."""
        if not self.anonymous and value not in self.context.named:
            self.context.named.add(value)
            value.name = builder().stems[value] = self.prefix + name

    def _attributes(self, node: onnx.NodeProto) -> dict[str, Attribute]:
        attributes = {}
        for proto in node.attribute:
            if proto.ref_attr_name in self.arguments:
                attributes[proto.name] = self.arguments[proto.ref_attr_name]
            elif not proto.ref_attr_name and not proto.name.startswith("__"):  # ONNX leaves such names to tools
                attributes[proto.name] = Attribute(proto, self)
        return attributes

    def _results(
        self, node: onnx.NodeProto, inputs: list[Item | None], attributes: dict[str, Attribute], count: int
    ) -> Sequence[Item | None]:
        domain = plain_domain(node.domain)
        if (function := self.context.model.functions.get((domain, node.op_type, node.overload))) is not None:
            prefix = self.prefix if self.anonymous else f"{builder().origin[0]}/"
            return self._call(function, node, inputs, attributes, prefix, self.anonymous)
        opset = self.opsets.get(domain, 1)
        schema = schema_of(domain, node.op_type, opset)
        if schema is not None and not self.anonymous:
            check_form(schema, inputs, {name: each.proto.type for name, each in attributes.items()})
        if (lowering := find_lowering(domain, node.op_type, opset)) is not None:
            keywords = {name: attribute.decoded() for name, attribute in attributes.items()}
            return _apply(lowering.function, inputs, keywords, {"opset": opset, "output_count": count})
        if schema is None or not has_body(schema):
            raise NotImplementedError(f"the operator {node.op_type} is not supported")
        given = [name if item is not None else "" for name, item in zip(node.input, inputs, strict=False)]
        resolved = onnx.NodeProto(op_type=node.op_type, domain=domain, input=given, output=node.output)
        for name, attribute in attributes.items():
            resolved.attribute.append(attribute.proto)
            resolved.attribute[-1].name = name
        body = standard_body(schema, resolved, inputs, opset)
        return self._call(body, node, inputs, attributes, self.prefix, anonymous=True)

    def _call(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        inputs: Sequence[Item | None],
        attributes: Mapping[str, Attribute],
        prefix: str,
        anonymous: bool,
    ) -> list[Item | None]:
        if len(inputs) > len(function.input):
            raise ValueError(f"it has {len(inputs)} inputs, but {function.name} takes at most {len(function.input)}")
        opsets = {**self.opsets, **opsets_of(function)}
        scope = Scope(self.context, opsets, prefix=prefix, anonymous=anonymous, depth=self.depth + 1)
        scope.items = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        scope.arguments = {each.name: Attribute(each, scope) for each in function.attribute_proto} | dict(attributes)
        wanted = [inner if outer else "" for inner, outer in zip(function.output, node.output, strict=False)]
        scope.lower(needed_nodes(function.node, wanted))
        return [scope.output(name) if name else None for name in wanted]


@cache
def _signature(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function)


def _apply(
    function: Callable[..., Any], inputs: list[Item | None], attributes: dict[str, Any], extras: Mapping[str, int]
) -> Sequence[Item | None]:
    signature = _signature(function)
    keywords = {name: value for name, value in extras.items() if name in signature.parameters} | attributes
    try:
        signature.bind(*inputs, **keywords)
    except TypeError as error:
        takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
        if not takes_any and (unknown := sorted(attributes.keys() - signature.parameters.keys())):
            raise NotImplementedError(f"its attribute '{unknown[0]}' is not supported") from error
        raise ValueError(f"its inputs and attributes do not fit the operator: {error}") from error
    results = function(*inputs, **keywords)
    return results if isinstance(results, tuple | list) else (results,)
