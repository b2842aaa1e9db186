"""Writing a test's model a node at a time, with seeded data."""

import numpy as np
import pytest
from onnx import helper

from support import oracle
from vkplan.runtime.format.errors import Error


class Net:
    """Tensors go by name. Those that no node reads are the outputs."""

    def __init__(self, opset=22, seed=0):
        self.opset, self.rng = opset, np.random.default_rng(seed)
        self.nodes, self.feeds, self.ranged, self.constants = [], {}, {}, {}

    def normal(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def given(self, array):
        """An input with this value."""
        name = f"x{len(self.feeds) + len(self.ranged)}"
        self.feeds[name] = array
        return name

    def input(self, *shape):
        """A random input. A size may be the name of a range of `check_sizes`."""
        if not any(isinstance(size, str) for size in shape):
            return self.given(self.normal(*shape))
        name = f"x{len(self.feeds) + len(self.ranged)}"
        self.ranged[name] = (np.float32, shape)
        return name

    def add(self, operator, *operands, outputs=1, **attributes):
        """An operand is a name, None, or an array, which becomes a constant."""
        results = [f"{operator}{len(self.nodes)}_{n}" for n in range(outputs)]
        self.nodes.append(helper.make_node(operator, list(map(self._name, operands)), results, **attributes))
        return results[0] if outputs == 1 else results

    def _name(self, operand):
        if not isinstance(operand, np.ndarray):
            return operand or ""
        name = f"c{len(self.constants)}"
        self.constants[name] = operand
        return name

    def model(self, outputs=None):
        read = {name for node in self.nodes for name in node.input}
        outputs = outputs or [name for node in self.nodes for name in node.output if name not in read]
        return oracle.model_of(self.nodes, self.feeds | self.ranged, self.constants, outputs, self.opset)

    def shape_of(self, name):
        return self.expected([name])[0].shape

    def expected(self, outputs=None):
        return list(oracle.reference(self.model(outputs), self.feeds).values())

    def run(self):
        return list(oracle.run(self.model(), self.feeds).values())

    def check(self, **options):
        oracle.check(self.model(), self.feeds, **options)

    def check_sizes(self, atol=1e-5, **sizes):
        """One plan serves each name's listed sizes, which vary together."""
        runs = []
        for values in zip(*sizes.values(), strict=True):
            chosen = dict(zip(sizes, values, strict=True))
            shapes = {name: [chosen.get(size, size) for size in shape] for name, (_, shape) in self.ranged.items()}
            runs.append(self.feeds | {name: self.normal(*shape) for name, shape in shapes.items()})
        oracle.check(self.model(), runs, atol=atol, dims={name: (min(each), max(each)) for name, each in sizes.items()})

    def check_refused(self, message):
        with pytest.raises(Error, match=message):
            oracle.session(self.model())
