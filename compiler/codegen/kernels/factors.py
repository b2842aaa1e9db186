"""What factors.glsl needs to know of a tensor-core kernel's factors, and the terms of their plain sum."""

from vkplan.compiler.codegen.accessors import KernelBuilder, at_lane
from vkplan.compiler.codegen.capabilities import Capability
from vkplan.compiler.codegen.kernels.quads import rely_on_quads
from vkplan.compiler.codegen.kernels.tensor_cores import pieces_of
from vkplan.compiler.codegen.traversal import Coordinate, Lane, Traversal
from vkplan.compiler.ir.nodes import Contract


def define_pieces(builder: KernelBuilder, node: Contract, outputs: list[Coordinate], lanes: list[Lane]) -> None:
    """`outputs` are the coordinates of the kernel's store, and `lanes` its points."""
    in_pieces = pieces_of(node) > 1
    sums_again = in_pieces or node.original is not None
    builder.define(PIECES=pieces_of(node), PACKED=int(node.packed), SUMS_AGAIN=int(sums_again))
    if in_pieces:
        builder.glsl.capabilities.add(Capability.BF16_MATRICES)
        rely_on_quads(builder)
    if sums_again:
        add_terms(builder, node, outputs, lanes)


def add_terms(builder: KernelBuilder, node: Contract, outputs: list[Coordinate], lanes: list[Lane]) -> None:
    """For the plain sum of finite.glsl."""
    k = Coordinate("k", Traversal(node.plain_sum.k))
    terms = [at_lane(lane & k.lanes()[0], [node.plain_sum.term])[0] for lane in lanes]
    builder.vector_loader("terms", [*outputs, k], terms, in_fp32=True)
    builder.define(DEPTH=k.traversal.count)
