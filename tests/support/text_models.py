"""Small models written in ONNX's text form, which is the readable way to write subgraphs and shape arithmetic."""

import numpy as np
import onnx


def parse(signature, body):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {signature} {{ {body} }}')


def constants(**values):
    """Python's ints and floats become scalars, and its lists vectors."""
    lines = []
    for name, value in values.items():
        form = ("value_float" if isinstance(np.ravel(value)[0], float) else "value_int") + "s" * isinstance(value, list)
        lines.append(f"{name} = Constant <{form} = {value}> ()")
    return "\n".join(lines) + "\n"


def count(graph, kind):
    return sum(isinstance(node, kind) for node in graph)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
