"""Small plans written by hand, for testing the runtime without the compiler."""

import math
from functools import cache

import numpy as np

from vkplan.compiler.codegen.spirv import compile_glsl
from vkplan.runtime.formulas import evaluate
from vkplan.runtime.plan import Binding, Block, Constant, Dispatch, Image, Plan, Port, Shader, Span, Symbol
from vkplan.runtime.target import PORTABLE

WORKGROUP = 64


@cache
def shader(declarations, body):
    glsl = f"""#version 450
#extension GL_EXT_samplerless_texture_functions : require
layout(local_size_x = {WORKGROUP}) in;
{declarations}
void main() {{ int i = int(gl_GlobalInvocationID.x); {body} }}"""
    return Shader(compile_glsl(glsl), glsl, WORKGROUP)


class Builder:
    """Gives each tensor a block of its own, at an offset so that a forgotten one shows."""

    def __init__(self, **ranges):
        self.symbols = [Symbol(name, *limits) for name, limits in ranges.items()]
        self.inputs, self.outputs, self.blocks, self.constants, self.images, self.shaders = [], [], [], [], [], []

    def span(self, role, nbytes=16):
        nbytes = max(16, -(-nbytes // 16) * 16)
        self.blocks.append(Block(role, 256 + nbytes))
        return Span(len(self.blocks) - 1, 256, nbytes)

    def port(self, role, name, shape, dtype="float32"):
        largest = {symbol.name: symbol.high for symbol in self.symbols}
        itemsize = np.dtype(dtype).itemsize
        span = self.span(role, math.prod(evaluate(axis, largest) for axis in shape) * itemsize)
        (self.inputs if role == "input" else self.outputs).append(Port(name, dtype, itemsize, tuple(shape), span))
        return span

    def constant(self, array, role="weights"):
        span = self.span(role, array.nbytes)
        self.constants.append(Constant(span, array.tobytes()))
        return span

    def image(self, *fields):
        self.images.append(Image(*fields))
        return len(self.images) - 1

    def dispatch(self, body, count, *, ints="", fields=None, **operands):
        """Run `body` for each i below `count`. Symbols are in scope; operands named y or z are written."""
        lines, bindings = [], []
        for slot, (name, resource) in enumerate(operands.items()):
            written = name in "yz"
            bindings.append(Binding(resource, written))
            if isinstance(resource, Span):
                access, kind = "" if written else "readonly", "int" if name in ints else "float"
                lines.append(f"layout(binding = {slot}) {access} buffer B{slot} {{ {kind} {name}[]; }};")
            elif written:
                lines.append(f"layout(binding = {slot}, {self.images[resource].format}) uniform image2D {name};")
            else:
                lines.append(f"layout(binding = {slot}) uniform texture2D {name};")
        if self.symbols:
            lines.append(f"layout(binding = {len(bindings)}) uniform Parameters {{ ivec4 sizes[2]; }};")
            lines += [f"#define {symbol.name} sizes[{n // 4}][{n % 4}]" for n, symbol in enumerate(self.symbols)]
            bindings.append(Binding("parameters"))
        lines.append("layout(constant_id = 0) const int K = 0;")
        module = shader("\n".join(lines), f"if (i < {count}) {{ {body}; }}")
        if module not in self.shaders:
            self.shaders.append(module)
        groups = ("floordiv", ("add", count, WORKGROUP - 1), WORKGROUP)
        grid = (groups if isinstance(count, str) else evaluate(groups, {}), 1, 1)
        return Dispatch(self.shaders.index(module), tuple(bindings), grid, **(fields or {}))

    def plan(self, *steps, **fields):
        parts = (self.inputs, self.outputs, self.symbols, self.blocks, self.constants, self.images, self.shaders)
        return Plan(PORTABLE, "fp32", (), *map(tuple, parts), steps, **fields)


def doubling(size=8, **ranges):
    """y = 2x + 1, for a vector whose size is a number or one of the symbols."""
    b = Builder(**ranges)
    x, y = b.port("input", "x", [size]), b.port("output", "y", [size])
    return b.plan(b.dispatch("y[i] = w[0] * x[i] + w[1]", size, x=x, w=b.constant(np.float32([2, 1])), y=y))
