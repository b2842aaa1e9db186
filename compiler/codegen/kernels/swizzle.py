"""Packed weights, swizzled at load so that each invocation reads its share of a fragment as one vector."""

from vkplan.compiler.codegen.kernel import Access, Kernel
from vkplan.compiler.codegen.kernels.tensor_cores import HALVES, as_seen_by, fragment_of
from vkplan.compiler.ir.nodes import Contract, Primitive
from vkplan.runtime.format.target import UNSHARED_FRAGMENTS, Target


def can_swizzle(target: Target) -> bool:
    _, n, k = fragment_of(target)
    return UNSHARED_FRAGMENTS in target.features and n * k == HALVES * target.subgroup_size


def kernel_for(nbytes: int, reader: Primitive, target: Target) -> Kernel:
    """Its one operand is the weights."""
    assert isinstance(reader, Contract)
    size = target.subgroup_size
    constants = {"THREADS": size, "SUBGROUP": size, "fragment": "unswizzled_0", "put_share": "send_0"}
    constants["VECTORS"] = "length_0(0)"  # not a constant, so that one pipeline serves all weights
    return Kernel(
        template="swizzle",
        code="\n".join(f"#define {name} {value}" for name, value in constants.items()),
        accesses=((0, Access.UNSWIZZLED), (0, Access.SEND), (0, Access.LENGTH)),
        workgroups=nbytes // (2 * HALVES * size),
        threads=size,
        subgroup_size=size,
        fragment=fragment_of(as_seen_by(reader, target)),
        in_bytes=reader.in_bytes,
    )
