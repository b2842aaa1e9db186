"""Models of many nodes, written as calls, and compared with onnxruntime at one size or several."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from support.oracle import check


class Sketch:
    """Operands are the names of tensors, or else values that become constants. Dimensions may be names."""

    def __init__(self, opset=21, seed=0):
        self.opset, self.generator = opset, np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs, self.makers, self.results = [], [], [], {}, []

    def input(self, *shape, dtype=np.float32, make=None):
        """An input that `make(shape)` fills, or else seeded numbers; integers are few, so that some repeat."""

        def random(sizes):
            if np.dtype(dtype).kind == "f":
                return self.generator.standard_normal(sizes)
            return self.generator.integers(0, 2 if dtype is np.bool_ else 9, sizes)

        name = f"x{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape))
        self.makers[name] = lambda sizes: np.asarray((make or random)([sizes.get(size, size) for size in shape]), dtype)
        return name

    def data(self, values, dtype=None):
        """An input that holds these values, which the compiler does not see."""
        array = np.asarray(values, dtype)
        return self.input(*array.shape, dtype=array.dtype, make=lambda _: array)

    def _name(self, operand):
        if isinstance(operand, str):
            return operand
        self.constants.append(numpy_helper.from_array(np.asarray(operand), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def add(self, operator, *operands, outputs=1, **attributes):
        names = [f"{operator}{len(self.nodes)}_{number}" for number in range(outputs)]
        self.nodes.append(helper.make_node(operator, list(map(self._name, operands)), names, names[0], **attributes))
        return names[0] if outputs == 1 else names

    def output(self, operator, *operands, **attributes):
        """Add a node whose results are the model's too."""
        names = self.add(operator, *operands, **attributes)
        self.results += [names] if isinstance(names, str) else names
        return names

    def model(self):
        outputs = [onnx.ValueInfoProto(name=name) for name in self.results]
        graph = helper.make_graph(self.nodes, "sketch", self.inputs, outputs, self.constants)
        opsets = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        return helper.make_model(
            graph, opset_imports=[*map(helper.make_opsetid, opsets, opsets.values())], ir_version=10
        )

    def feed(self, **sizes):
        return {name: make(sizes) for name, make in self.makers.items()}

    def feeds(self, sizes):
        """`sizes` gives each named dimension its value in each run."""
        runs = [dict(zip(sizes, run, strict=True)) for run in zip(*sizes.values(), strict=True)] or [{}]
        return [self.feed(**run) for run in runs]

    def check(self, sizes=None, **options):
        """The plan is for the range of the sizes."""
        ranges = {name: (min(values), max(values)) for name, values in (sizes or {}).items()}
        return check(self.model(), self.feeds(sizes or {}), dims=ranges | options.pop("dims", {}), **options)
