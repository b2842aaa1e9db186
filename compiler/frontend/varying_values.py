"""Pinned integers that have ranges, such as the size to which a picture is resized."""

from collections.abc import Mapping

from vkplan.compiler.frontend.analysis.static_values import from_dims
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.size_range import Range
from vkplan.compiler.frontend.structures import Item
from vkplan.compiler.frontend.tensor import Tensor
from vkplan.compiler.ir.dtypes import I32
from vkplan.compiler.ir.values import Value


def with_varying_values(inputs: Mapping[str, Item]) -> dict[str, Item]:
    """The plan takes such an input as an empty tensor: an axis for each value, 1 where it has no range, and then 0.

    So the values are sizes like any other, which the host knows before a run starts.
    """
    items = dict(inputs)
    for name, extents in builder().bindings.varying.items():
        pinned = items[name]
        assert isinstance(pinned, Tensor)
        values = [
            each if isinstance(each, int) else Range.of(each, f"'{name}'").size(f"{name}[{at}]")
            for at, each in enumerate(extents)
        ]
        axes = (1 if isinstance(each, int) else each for each in values)
        builder().graph.inputs.append(Value(name, (*axes, 0), I32))
        items[name] = from_dims(values, [int(size) for size in pinned.shape], pinned.dtype)
    return items
