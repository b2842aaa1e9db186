"""What a product multiplies, and in what numbers, in words."""

from vkplan.compiler.codegen.capabilities import Capability
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernels.tensor_cores import FP32_PIECES
from vkplan.compiler.codegen.traversal import largest_load
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.indexing import Index
from vkplan.compiler.ir.nodes import Attention, Contract, Primitive
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.quantised import Field, Quantised
from vkplan.compiler.ir.rewriting import walk


def operand_formats(node: Primitive, kernel: Kernel) -> str:
    """Empty for other work, whose operands are just as their tensors are stored."""
    if not isinstance(node, Contract | Attention):
        return ""
    if isinstance(node, Contract):
        factors, summed = [node.left, node.right], node.k
    else:
        factors, summed = [node.queries, node.keys, node.values], ()
    return f"{' × '.join(_stored(factor, summed) for factor in factors)}, multiplied as {_multiplied(node, kernel)}"


def _stored(factor: Expr, summed: Index) -> str:
    if parts := Quantised.of(factor) or (factor.op is Op.CAST and Quantised.of(factor.args[0])):
        return _codes(parts, summed)
    load = largest_load([factor])
    return factor.dtype.name if load is None else load.tensor.stored.format.name


def _codes(parts: Quantised, summed: Index) -> str:
    bits = field.bits if (field := Field.of(parts.code)) else parts.code.dtype.bits
    extras = [name for name, part in (("scales", parts.scale), ("zero points", parts.zero)) if part.reads]
    divisions = (part.args for part in walk([parts.scale]) if part.op is Op.FLOORDIV)
    blocks = [f" in blocks of {size}" for term, size in divisions if any(term is axis for axis in summed)]
    return f"{bits}-bit codes{''.join(blocks[:1])}" + f" with {' and '.join(extras)}" * bool(extras)


def _multiplied(node: Contract | Attention, kernel: Kernel) -> str:
    on_tensor_cores = " on tensor cores" * bool(kernel.fragment)
    if kernel.in_bytes or Capability.DOT_PRODUCTS in kernel.capabilities:
        return f"int8{on_tensor_cores}"
    if kernel.fragment and not node.half:
        return f"{FP32_PIECES} pieces of bfloat16{on_tensor_cores}"
    if kernel.fragment or Capability.FLOAT16 in kernel.capabilities:
        return f"float16{on_tensor_cores}"
    return next(node.operands()).dtype.register.name
