"""What a plan reserves, and from that what one for other shapes would."""

import math
from dataclasses import replace
from itertools import islice

from vkplan.compat.ranges import Shapes
from vkplan.runtime.format.formulas import Formulas, Sizes
from vkplan.runtime.plan import Plan


class Footprint:
    """Along a plan's ranges, its tensors' formulas tell how memory grows. Along a fixed axis, proportion is assumed."""

    def __init__(self, plan: Plan, largest: Shapes, reserved: int) -> None:
        """`largest` are the largest shapes that the plan takes, for which it has `reserved` bytes."""
        self._reserved, plan = reserved, replace(plan, shaders=(), steps=())
        self._plan, self._largest = plan, {port.name: largest[port.name] for port in plan.inputs}
        self._symbols = {
            (port.name, at): axis for port in plan.inputs for at, axis in enumerate(port.shape) if isinstance(axis, str)
        }
        self._tensors = [tensor for tensor in plan.tensors if tensor.role != "weights"]
        self._axes = Formulas(axis for tensor in self._tensors for axis in tensor.shape)
        self._room = self._elements(plan.largest_sizes)

    def __call__(self, shapes: Shapes) -> float:
        """Bytes, without the weights."""
        within = {  # the shapes, as far as the plan has symbols to express them
            name: tuple(shapes[name][at] if (name, at) in self._symbols else size for at, size in enumerate(shape))
            for name, shape in self._largest.items()
        }
        # A size that the data decides is often bounded by the size of the data.
        scale = self._volume(within) / self._volume(self._largest)
        sizes = {symbol.name: math.ceil(symbol.high * scale) for symbol in self._plan.symbols}
        sizes |= {symbol: max(shapes[name][at], 1) for (name, at), symbol in self._symbols.items()}
        shares = (elements / room for elements, room in zip(self._elements(sizes), self._room, strict=True))
        nbytes = [tensor.nbytes + 1 for tensor in self._tensors]
        growth = sum(each * share for each, share in zip(nbytes, shares, strict=True)) / max(sum(nbytes), 1)
        return self._reserved * growth * self._volume(shapes) / self._volume(within)

    def _elements(self, sizes: Sizes) -> list[int]:
        axes = (max(size, 1) for size in self._axes(self._plan.completed(sizes)))
        return [math.prod(islice(axes, len(tensor.shape))) for tensor in self._tensors]

    def _volume(self, shapes: Shapes) -> int:
        return sum(math.prod(max(size, 1) for size in shapes[name]) for name in self._largest) or 1
