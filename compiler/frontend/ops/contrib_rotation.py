"""onnxruntime's RotaryEmbedding."""

from vkplan.compiler.frontend.ops.attention import join_heads, require_shape, rotate, split_heads
from vkplan.compiler.frontend.ops.contrib_attention import MICROSOFT, refuse
from vkplan.compiler.frontend.ops.gather import checked_index
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.tensor import Tensor
from vkplan.compiler.ir.dtypes import INDEX
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.indexing import Index


@lowers("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Tensor:
    refuse(is_packed_batching=is_packed_batching, scale=scale != 1)
    heads = x if x.rank == 4 else split_heads(x, num_heads or int(x.shape[2] // (2 * cos.shape[1])))
    batch, _, length, width = heads.shape
    if positions.rank == 2:
        require_shape("position_ids", positions, (batch, length))

    def row(b: Expr, s: Expr) -> Index:
        position = positions[b, s].cast(INDEX) if positions.rank == 2 else positions.item().cast(INDEX) + s
        return (checked_index(position, cos.shape[0], "a position"),)

    y = rotate(heads, cos, sin, row, rotary_embedding_dim or width, interleaved)
    return y if x.rank == 4 else join_heads(y)
