"""What a trace took for granted about the sizes that were left open.

Python code may branch on a size. The trace follows one branch and notes the condition, and the ONNX exporter drops it.
"""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.utils._sympy.printers import PythonPrinter

Axis: TypeAlias = tuple[str, int]  # an input's name, and the axis's number
Sizes: TypeAlias = Mapping[Axis, int]
Ties: TypeAlias = Mapping[Axis, Axis]  # for each open axis, the first that it equals


class Formula:
    """A size or a condition of PyTorch's, which can be worked out far sooner than by SymPy."""

    def __init__(self, expression: Any) -> None:
        expression = expression.node.expr if isinstance(expression, torch.SymInt) else expression
        self.text = PythonPrinter().doprint(expression)
        self.symbols = {str(symbol) for symbol in getattr(expression, "free_symbols", ())}
        self._code = compile(self.text, "<size>", "eval")

    def __call__(self, values: Mapping[str, int]) -> Any:
        return eval(self._code, dict(SYMPY_INTERP), values)


class Assumptions:
    def __init__(self, traced: Mapping[str, torch.Tensor], varying: Collection[Axis]) -> None:
        sizes = {(name, axis): traced[name].shape[axis] for name, axis in varying}
        self._sizes = {axis: Formula(size) for axis, size in sizes.items()}
        nodes = {axis: size.node for axis, size in sizes.items() if isinstance(size, torch.SymInt)}
        self._symbols = {str(node._expr): axis for axis, node in nodes.items() if node._expr.is_Symbol}
        self._symbols |= {str(node.expr): axis for axis, node in reversed(nodes.items()) if node.expr.is_Symbol}
        self.ties = {axis: self._symbols.get(size.text, axis) for axis, size in self._sizes.items()}
        noted = []
        if nodes:
            shapes = next(iter(nodes.values())).shape_env
            asserted = (each for group in shapes.deferred_runtime_asserts.values() for each in group)
            noted = [Formula(shapes.replace(each.expr)) for each in (*shapes.guards, *asserted)]
            for symbol, span in shapes.var_to_range.items():  # where a comparison with a number ends up
                noted += [Formula(symbol >= span.lower)] if span.lower.is_Integer else []
                noted += [Formula(symbol <= span.upper)] if span.upper.is_Integer else []
        self._conditions = list({each.text: each for each in noted if each.symbols <= self._symbols.keys()}.values())

    def broken(self, sizes: Sizes) -> frozenset[str]:
        """The conditions that do not hold at these sizes."""
        values = {symbol: sizes[axis] for symbol, axis in self._symbols.items()}
        known = ((axis, size) for axis, size in self._sizes.items() if size.symbols <= values.keys())
        unequal = (f"{axis} == {size.text}" for axis, size in known if size(values) != sizes[axis])
        return frozenset([*unequal, *(each.text for each in self._conditions if not _holds(each, values))])


def _holds(condition: Formula, values: Mapping[str, int]) -> bool:
    try:
        return bool(condition(values))
    except ZeroDivisionError:
        return False
