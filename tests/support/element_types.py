"""Which types of number a model holds."""

import onnx


def element_types(model):
    """Of all its tensors, declared or inferred, in subgraphs and sequences too. As numbers of `TensorProto`."""
    return set(_types_within(onnx.shape_inference.infer_shapes(model)))


def _types_within(message):
    if isinstance(message, onnx.TensorProto):
        yield message.data_type
    elif isinstance(message, onnx.TypeProto.Tensor):
        yield message.elem_type
    else:
        for field, value in message.ListFields():
            if field.message_type:
                for each in [value] if hasattr(value, "ListFields") else value:
                    yield from _types_within(each)
