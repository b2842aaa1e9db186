"""The memory that a session of a plan takes, worked out from the plan alone."""

from collections import Counter
from dataclasses import astuple, dataclass

from vkplan.runtime.format.records import Image, PlanRecord, Span
from vkplan.runtime.frame import LENT_OUTPUT_BYTES, readied
from vkplan.runtime.memory_types import DIRECT_OUTPUT_BYTES
from vkplan.runtime.resources import parameter_bytes
from vkplan.runtime.tensors import pooled_bytes

_TEXEL_BYTES = {"rgba32f": 16, "rgba16f": 8, "r32f": 4}


@dataclass(frozen=True)
class MemoryNeeds:
    """Bytes, after a run at the largest sizes. What the driver takes for pipelines and commands is not among them."""

    weights: int
    activations: int  # with the few words that control a run
    inputs: int
    outputs: int
    state: int
    staging: int  # the host's pinned memory, through which inputs and outputs pass

    @property
    def total(self) -> int:
        return sum(astuple(self))


def memory_needs(plan: PlanRecord) -> MemoryNeeds:
    blocks = Counter[str]()
    for block in plan.blocks:
        blocks[block.role] += block.nbytes
    for image in plan.images:
        blocks["arena" if image.data is None else "weights"] += _image_bytes(image)
    activations = blocks["arena"] + blocks["control"] + parameter_bytes(plan)
    return MemoryNeeds(
        blocks["weights"], activations, blocks["input"], blocks["output"], blocks["state"], _staging(plan)
    )


def _image_bytes(image: Image) -> int:
    return image.width * image.height * _TEXEL_BYTES[image.format]


def _staging(plan: PlanRecord) -> int:
    """The most that a `Frame` holds. A target does not say whether the host can reach a GPU's memory."""
    is_reachable, read = plan.target.kind == "software", plan.blocks_read_by_shaders

    def is_direct(span: Span) -> bool:
        return plan.blocks[span.block].nbytes <= DIRECT_OUTPUT_BYTES and span.block not in read

    inputs = [] if is_reachable else [port.span.nbytes for port in plan.inputs]
    outputs = [port.span.nbytes for port in plan.outputs if not is_direct(port.span)]
    idle = sorted(readied(inputs + outputs)) if plan.symbols else []
    total = sum(idle)
    for nbytes in inputs + [each for each in outputs if each >= LENT_OUTPUT_BYTES or not is_reachable]:
        if fits := [each for each in idle if each >= nbytes]:
            idle.remove(fits[0])
        else:
            total += pooled_bytes(nbytes)
    return total
