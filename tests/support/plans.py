"""Small plans written by hand, for testing the runtime without the compiler."""

import io
import math
import zipfile
from functools import cache

import numpy as np

from vkplan.compiler.codegen.spirv import compile_glsl
from vkplan.runtime.format.formulas import evaluate
from vkplan.runtime.format.records import (
    Barrier,
    Bind,
    Binding,
    Block,
    Branch,
    Check,
    Constant,
    Copy,
    Dispatch,
    Fill,
    Image,
    Port,
    Repeat,
    Shader,
    Span,
    Symbol,
    TensorInfo,
    While,
)
from vkplan.runtime.format.target import PORTABLE
from vkplan.runtime.plan import Plan
from vkplan.runtime.rounding import round_up

WORKGROUP = 64


@cache
def shader(declarations, body):
    glsl = f"""#version 450
#extension GL_EXT_samplerless_texture_functions : require
layout(local_size_x = {WORKGROUP}) in;
layout(push_constant) uniform Slice {{ uint first_workgroup; }};
{declarations}
void main() {{ int i = int(first_workgroup * {WORKGROUP} + gl_GlobalInvocationID.x); {body} }}"""
    return Shader(compile_glsl(glsl), glsl, WORKGROUP)


class Builder:
    """Gives each tensor a block of its own, at an offset so that a forgotten one shows."""

    def __init__(self, **ranges):
        self.symbols = [Symbol(name, *limits) for name, limits in ranges.items()]
        self.inputs, self.outputs, self.blocks, self.constants, self.images, self.shaders = [], [], [], [], [], []

    def span(self, role, nbytes=16):
        nbytes = max(16, round_up(nbytes, 16))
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


def every_step():
    """A plan with every kind of step and resource, for x of 1 to 8 numbers. `every_step_answer` says what it gives."""
    b = Builder(n=(1, 8), m=(0, 8))
    x, y = b.port("input", "x", ["n"]), b.port("output", "y", ["m"])
    work, zeros = b.span("arena", 32), b.span("arena", 32)
    flag, count, status = b.span("control"), b.span("control"), b.span("control")
    scale, scratch = b.image(1, 1, "r32f", np.float32(3).tobytes()), b.image(8, 1, "rgba32f")
    test = b.dispatch("z[0] = int(x[0] < 20.0)", 1, x=work, z=flag, ints="z")
    return b.plan(
        Check(("lt", "n", 8), "x is too long"),
        b.dispatch("imageStore(y, ivec2(i, 0), x[i] * texelFetch(w, ivec2(0), 0).rrrr)", "n", x=x, w=scale, y=scratch),
        Fill(zeros, 0),
        Barrier(),
        Copy(zeros, work),
        Barrier(),
        b.dispatch("y[i] += texelFetch(x, ivec2(i, 0), 0).g", "n", x=scratch, y=work),
        Repeat("n", (b.dispatch("y[i] += w[0]", "n", w=b.constant(np.float32([0.5])), y=work),)),
        Branch(("mod", "n", 2), (b.dispatch("y[i] += float(K)", "n", y=work, fields={"constants": (-2,)}),), ()),
        test,
        While(flag, (b.dispatch("y[i] += 8.0", "n", y=work), Barrier(), test)),
        b.dispatch("z[0] = n - 1; if (isnan(x[0])) y[0] = 1", 1, x=work, y=status, z=count, ints="yz"),
        Bind("m", count, "too many results"),
        b.dispatch("y[i] = x[i + 1]", "m", x=work, y=y),
        status=status,
        faults=("x starts with NaN",),
        tensors=(TensorInfo("x", ("n",), "float32", "input", "buffer", 1, "f32", 0, "an input", 32, x, (0, 0)),),
    )


def every_step_answer(x):
    work = 3 * np.float32(x) + 0.5 * len(x) - 2 * (len(x) % 2)
    while work[0] < 20:
        work += 8
    return work[1:]


def entries_of(plan):
    with zipfile.ZipFile(io.BytesIO(plan.to_bytes())) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(entries, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return file.getvalue()
