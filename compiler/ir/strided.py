"""Reading a constant through a reshape, a slice or a transpose, without a copy."""

import numpy as np

from vkplan.compiler.ir.dtypes import Array
from vkplan.compiler.ir.expr import Expr
from vkplan.compiler.ir.indexing import Index, extent, flatten
from vkplan.compiler.ir.spans import terms_of
from vkplan.compiler.ir.values import Load


def strided_view(load: Expr, axes: Index) -> Array | None:
    """A load at every point of the axes, if its address moves evenly along each and stays within its tensor."""
    if not isinstance(load, Load) or (data := load.tensor.data) is None or not data.flags.c_contiguous:
        return None
    shape = [size for size in map(extent, axes) if isinstance(size, int) and size > 0]
    is_inside = all(at.low >= 0 and at.high < size for at, size in zip(load.args, data.shape, strict=True))
    if len(shape) < len(axes) or not is_inside:
        return None
    terms, start = terms_of(flatten(load.args, data.shape))
    steps = dict(terms)
    if not steps.keys() <= set(axes):
        return None
    strides = [steps.get(axis, 0) * data.itemsize for axis in axes]
    return np.lib.stride_tricks.as_strided(data.reshape(-1)[start:], shape, strides, writeable=False)
