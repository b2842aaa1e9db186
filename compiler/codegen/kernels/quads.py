"""Matrices whose rows lie in quads of invocations, so that a kernel knows which elements it holds. See quads.glsl."""

from vkplan.compiler.codegen.accessors import KernelBuilder
from vkplan.compiler.codegen.capabilities import Capability
from vkplan.compiler.codegen.kernel import Access, Kernel
from vkplan.compiler.codegen.kernels.tensor_cores import Fragment, fragment_of, has_tensor_cores
from vkplan.compiler.codegen.registers import VECTOR_BYTES
from vkplan.runtime.format.target import ROWS_IN_QUADS, Target

FRAGMENT, SUBGROUP = Fragment(16, 16, 16), 32


def has_rows_in_quads(target: Target) -> bool:
    is_stated = ROWS_IN_QUADS in target.features and has_tensor_cores(target)
    return is_stated and fragment_of(target) == FRAGMENT and target.subgroup_size == SUBGROUP


def rely_on_quads(builder: KernelBuilder) -> None:
    """For a template that includes quads.glsl. Its plan then carries the probe."""
    builder.glsl.capabilities.add(Capability.ROWS_IN_QUADS)


def probe() -> Kernel:
    """Its one operand is a word, which it leaves at zero if the device's matrices lie as they should."""
    constants = {"THREADS": SUBGROUP, "SUBGROUP": SUBGROUP, "object": f"{Access.RAISE}_0"}
    return Kernel(
        template="quads",
        code="\n".join(f"#define {name} {value}" for name, value in constants.items()),
        accesses=((0, Access.RAISE),),
        workgroups=1,
        threads=SUBGROUP,
        shared_bytes=2 * SUBGROUP * VECTOR_BYTES,
        subgroup_size=SUBGROUP,
        fragment=FRAGMENT,
    )
