"""What a plan asks of a device. It is read from the SPIR-V and the steps, and not from what the plan claims."""

import itertools
import math

from vkplan.runtime.format.formulas import evaluate
from vkplan.runtime.format.records import Span

SHADER_CAPABILITY = 1
_EXECUTION_MODE, _CAPABILITY, _BOOL, _INT, _FLOAT, _VECTOR, _ARRAY = 16, 17, 20, 21, 22, 23, 28
_POINTER, _CONSTANT, _VARIABLE = 32, 43, 59
_LOCAL_SIZE, _WORKGROUP = 17, 4


def instructions(spirv):
    words, at = memoryview(spirv).cast("I").tolist(), 5
    while at < len(words):
        length, opcode = divmod(words[at], 1 << 16)
        yield opcode, words[at + 1 : at + length]
        at += length


def capabilities(plan):
    return {rest[0] for shader in plan.shaders for opcode, rest in instructions(shader.spirv) if opcode == _CAPABILITY}


def invocations(shader):
    modes = (rest for opcode, rest in instructions(shader.spirv) if opcode == _EXECUTION_MODE)
    return next(math.prod(rest[2:]) for rest in modes if rest[1] == _LOCAL_SIZE)


def shared_bytes(shader):
    sizes, constants, pointees, total = {}, {}, {}, 0
    for opcode, rest in instructions(shader.spirv):
        if opcode in (_BOOL, _INT, _FLOAT):
            sizes[rest[0]] = 4 if opcode == _BOOL else rest[1] // 8
        elif opcode == _CONSTANT:
            constants[rest[1]] = rest[2]
        elif opcode in (_VECTOR, _ARRAY) and rest[1] in sizes:
            sizes[rest[0]] = sizes[rest[1]] * (rest[2] if opcode == _VECTOR else constants[rest[2]])
        elif opcode == _POINTER:
            pointees[rest[0]] = rest[2]
        elif opcode == _VARIABLE and rest[2] == _WORKGROUP:
            total += sizes[pointees[rest[0]]]
    return total


def corner_sizes(plan):
    ends = itertools.product(*((symbol.low, symbol.high) for symbol in plan.symbols))
    return [dict(zip((symbol.name for symbol in plan.symbols), sizes, strict=True)) for sizes in ends]


def needs(plan):
    """The most that the plan uses of each of a Target's limits."""
    dispatches = plan.dispatches
    buffers = [[b.resource for b in each.bindings if isinstance(b.resource, Span)] for each in dispatches]
    images = [[b.written for b in each.bindings if isinstance(b.resource, int)] for each in dispatches]
    uses = {
        "max_invocations": map(invocations, plan.shaders),
        "max_shared_bytes": map(shared_bytes, plan.shaders),
        "max_workgroups": (
            evaluate(n, sizes) for sizes in corner_sizes(plan) for each in dispatches for n in each.grid
        ),
        "max_binding_bytes": (span.nbytes for spans in buffers for span in spans),
        "max_allocation_bytes": (block.nbytes for block in plan.blocks),
        "max_storage_buffers": map(len, buffers),
        "max_storage_images": (written.count(True) for written in images),
        "max_sampled_images": (written.count(False) for written in images),
        "max_image_extent": (max(image.width, image.height) for image in plan.images),
    }
    return {name: max(values, default=0) for name, values in uses.items()}


def assert_within(plan, limits):
    assert {name: need for name, need in needs(plan).items() if need > limits[name]} == {}
