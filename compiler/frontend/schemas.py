"""What the ONNX standard says about a node: its form, and its definition in other operators."""

from collections.abc import Mapping, Sequence
from functools import cache

import onnx
from onnx.defs import OpSchema

from vkplan.compiler.frontend.structures import Item, TensorList
from vkplan.compiler.frontend.tensor import Tensor


@cache
def schema_of(domain: str, operator: str, opset: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(operator, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def has_body(schema: OpSchema | None) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


@cache
def _form(schema: OpSchema) -> tuple[dict[str, int], list[str], list[tuple[str, bool, bool]]]:
    """The attributes' types, the required attributes, and each input's (name, is required, must be a tensor)."""
    single = OpSchema.FormalParameterOption.Single
    return (
        {name: int(attribute.type) for name, attribute in schema.attributes.items()},  # type: ignore[call-overload]
        [name for name, attribute in schema.attributes.items() if attribute.required],
        [(each.name, each.option == single, all(t.startswith("tensor") for t in each.types)) for each in schema.inputs],
    )


def check_form(schema: OpSchema, inputs: Sequence[Item | None], attributes: Mapping[str, int]) -> None:
    """Refuse a node whose inputs, or whose attributes' names and types, are not the operator's."""
    types, required, formals = _form(schema)
    # Optional inputs before a variadic one count towards the schema's least, though they may be left out.
    optional = OpSchema.FormalParameterOption.Optional
    omitted = schema.inputs[len(inputs) : schema.min_input] if len(inputs) < schema.min_input else []
    least = 0 if omitted and all(each.option == optional for each in omitted) else schema.min_input
    if not least <= len(inputs) <= schema.max_input:
        bound = f"at least {least}" if len(inputs) < least else f"at most {schema.max_input}"
        raise ValueError(f"it has {len(inputs)} inputs, but {schema.name} takes {bound}")
    for position, item in enumerate(inputs):
        name, needed, tensor_only = formals[min(position, len(formals) - 1)]
        if item is None and needed:
            raise ValueError(f"its input {name} is missing")
        if item is not None and tensor_only and not isinstance(item, Tensor):
            raise ValueError(f"its input {name} must be a tensor")
    for name, given in attributes.items():
        if name not in types:
            raise ValueError(f"{schema.name} has no attribute '{name}' in this opset")
        if given != types[name]:
            kind = onnx.AttributeProto.AttributeType.Name(types[name]).lower()
            raise ValueError(f"its attribute '{name}' must have the type {kind}")
    if missing := set(required).difference(attributes):
        raise ValueError(f"its attribute '{min(missing)}' is missing")


def standard_body(
    schema: OpSchema, node: onnx.NodeProto, inputs: Sequence[Item | None], opset: int
) -> onnx.FunctionProto:
    """The function that defines the operator for these attributes and inputs, with the defaults filled in."""
    dependent = schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    versions = dependent or schema.function_opset_versions  # type: ignore[attr-defined]
    version = max((each for each in versions if each <= opset), default=min(versions))
    defaults = [each.default_value for each in schema.attributes.values() if each.default_value.type]
    if dependent:
        given = {attribute.name for attribute in node.attribute}
        node.attribute.extend(default for default in defaults if default.name not in given)
        types = [_type_of(item).SerializeToString() for item in inputs]
        define = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
        try:
            text = define(version, node.SerializeToString(), types)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError) as error:
            raise ValueError(str(error)) from error
    else:
        text = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    body: onnx.FunctionProto = onnx.FunctionProto.FromString(text)
    if not body.node:
        raise NotImplementedError(f"{schema.name} is not supported with these attributes and types")
    body.attribute_proto.extend(defaults)
    return body


def _type_of(item: Item | None) -> onnx.TypeProto:
    if isinstance(item, TensorList) and item.items:
        return onnx.helper.make_sequence_type_proto(_type_of(item.items[0]))
    if not isinstance(item, Tensor):
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else None for size in item.shape]
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(item.dtype.numpy), shape)
