"""What a shader asks the driver to promise about its floats.

glslang keeps one width for each execution mode. Special values are therefore asked for at the width that a kernel
does its own arithmetic in, and at the others `precise` and special_values.py keep them.
"""

from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from vkplan.compiler.codegen.capabilities import Capability
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.runtime.format import target as vulkan


class _Mode(NamedTuple):
    """An execution mode of SPV_KHR_float_controls, and the capability that allows it."""

    number: int
    capability: int


_DENORM_PRESERVE = _Mode(4459, 4464)
_SIGNED_ZERO_INF_NAN_PRESERVE = _Mode(4461, 4466)
_ROUNDING_MODE_RTE = _Mode(4462, 4467)
_REQUESTS = {  # with the width in bits
    vulkan.ROUNDS_HALVES_EVENLY: (_ROUNDING_MODE_RTE, 16),
    vulkan.KEEPS_TINY_HALVES: (_DENORM_PRESERVE, 16),
    vulkan.KEEPS_SPECIAL_HALVES: (_SIGNED_ZERO_INF_NAN_PRESERVE, 16),
    vulkan.KEEPS_SPECIAL_SINGLES: (_SIGNED_ZERO_INF_NAN_PRESERVE, 32),
    vulkan.KEEPS_SPECIAL_DOUBLES: (_SIGNED_ZERO_INF_NAN_PRESERVE, 64),
}
_ARITHMETIC = {Capability.FLOAT16: vulkan.KEEPS_SPECIAL_HALVES, Capability.FLOAT64: vulkan.KEEPS_SPECIAL_DOUBLES}


def packs_halves_exactly(target: vulkan.Target) -> bool:
    """Whether the device's own conversion to fp16 rounds to nearest even, subnormals included."""
    return {vulkan.FLOAT16, vulkan.ROUNDS_HALVES_EVENLY, vulkan.CONVERTS_TINY_HALVES} <= set(target.features)


def promises_for(kernel: Kernel, used: Set[Capability], target: vulkan.Target) -> list[str]:
    """The features to rely on. Beside the kernel's own types, `used` has those of its conversions and matrices."""
    special = (feature for kind, feature in _ARITHMETIC.items() if kind in kernel.capabilities)
    wanted = {next((feature for feature in special if feature in target.features), vulkan.KEEPS_SPECIAL_SINGLES)}
    if kernel.helpers:
        wanted.add(vulkan.IEEE_BUILT_INS)
    if Capability.FLOAT16 in used:
        wanted.add(vulkan.ROUNDS_HALVES_EVENLY)
    if Capability.FLOAT16 in used or "vk_unpack_halves" in kernel.helpers:
        wanted |= {vulkan.KEEPS_TINY_HALVES, vulkan.CONVERTS_TINY_HALVES}
    return sorted(wanted.intersection(target.features))


def declarations_of(promises: Iterable[str]) -> Iterator[str]:
    """A macro of each one's name, by which maths.glsl knows what it need not do itself, and the request for it."""
    for feature in promises:
        yield f"#define {feature} 1"
        if feature in _REQUESTS:
            mode, bits = _REQUESTS[feature]
            needs = f'extensions = ["SPV_KHR_float_controls"], capabilities = [{mode.capability}]'
            yield f"spirv_execution_mode({needs}, {mode.number}, {bits});"
