"""What a variant needs of a device, besides its features."""

from collections.abc import Iterator
from typing import TypeAlias

from vkplan.runtime.format.formulas import evaluate, symbols_in
from vkplan.runtime.format.records import PlanRecord, Shader, Span
from vkplan.runtime.format.target import COOPERATIVE_MATRIX, INT8

Fragment: TypeAlias = tuple[int, int, int]

_OP_CONSTANT, _OP_FUNCTION, _OP_TYPE_COOPERATIVE_MATRIX = 43, 54, 4456


def spirv_version(plan: PlanRecord) -> tuple[int, int]:
    return max(((shader.spirv[6], shader.spirv[5]) for shader in plan.shaders), default=(1, 0))


def limits(plan: PlanRecord) -> dict[str, int]:
    """By the names of a target's fields."""
    dispatches = [*plan.dispatches_and_setup, *plan.repacking_dispatches]
    resources = [[binding.resource for binding in dispatch.bindings] for dispatch in dispatches]
    images = [[b.written for b in dispatch.bindings if isinstance(b.resource, int)] for dispatch in dispatches]
    needs = {
        "max_invocations": [shader.invocations for shader in plan.shaders],
        "max_shared_bytes": [shader.shared_bytes for shader in plan.shaders],
        "max_workgroups": [evaluate(axis, {}) for d in dispatches for axis in d.grid if not symbols_in(axis)],
        "max_allocation_bytes": [block.nbytes for block in plan.blocks],
        "max_binding_bytes": [r.nbytes for bound in resources for r in bound if isinstance(r, Span)],
        "max_storage_buffers": [sum(isinstance(r, Span) for r in bound) for bound in resources],
        "max_storage_images": [written.count(True) for written in images],
        "max_sampled_images": [written.count(False) for written in images],
        "max_image_extent": [max(image.width, image.height) for image in plan.images],
    }
    return {name: max([0, *values]) for name, values in needs.items()}


def fragments(plan: PlanRecord) -> list[Fragment]:
    """Those of the target's that the shaders may use."""
    if COOPERATIVE_MATRIX not in plan.features:
        return []
    used = {matrix for shader in plan.shaders for matrix in _matrices(shader)}
    return [fragment for fragment in plan.target.fragments if None in used or operands(fragment) <= used]


def byte_fragments(plan: PlanRecord) -> list[Fragment]:
    return list(plan.target.byte_fragments[:1]) if INT8 in plan.features else []  # which only such matrices ask for


def operands(fragment: Fragment) -> set[tuple[int, ...]]:
    m, n, k = fragment
    return {(m, k, 0), (k, n, 1), (m, n, 2)}


def _matrices(shader: Shader) -> Iterator[tuple[int, ...] | None]:
    """Yield the rows, columns and use of each matrix type that a shader declares, or None if they are specialised."""
    words = memoryview(shader.spirv).cast("I")
    constants: dict[int, int] = {}
    at = 5
    while at < len(words) and words[at] & 0xFFFF != _OP_FUNCTION:
        length, opcode = divmod(words[at], 1 << 16)
        operands = words[at + 1 : at + length].tolist()
        if opcode == _OP_CONSTANT and len(operands) == 3:
            constants[operands[1]] = operands[2]
        elif opcode == _OP_TYPE_COOPERATIVE_MATRIX:
            yield tuple(constants[n] for n in operands[3:]) if constants.keys() >= set(operands[3:]) else None
        at += max(length, 1)
