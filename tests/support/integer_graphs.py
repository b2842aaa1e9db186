"""Random graphs of int64 whose numbers lie on both sides of what 32 bits hold."""

import numpy as np
import onnx
from onnx import TensorProto

from support.integers import edges
from support.sketch import Sketch
from vkplan.compiler.ir.dtypes import from_numpy

COLUMNS = 5


class IntegerGraph:
    """Every tensor is [n, COLUMNS]. Inputs are mostly at the ends of their types, where a wrong range would show."""

    def __init__(self, seed):
        self.rng, self.sketch = np.random.default_rng(seed), Sketch(opset=21, seed=seed)
        self.tensors = [self.widened(self.pick([np.int8, np.uint8, np.int16, np.int32, np.int64])) for _ in range(2)]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def widened(self, dtype):
        limits = np.iinfo(dtype)
        pool = self.pick([[limits.min, limits.max], [limits.max], edges(from_numpy(np.dtype(dtype)))])
        x = self.sketch.input("n", COLUMNS, dtype=dtype, make=lambda shape: self.rng.choice(pool, shape))
        return self.sketch.add("Cast", x, to=TensorProto.INT64)

    def constant(self, *shape):
        return self.rng.choice([-1, 1], shape) * ((1 << self.rng.integers(1, 26)) - self.rng.integers(0, 2, shape))

    def places(self):
        return self.sketch.input("n", COLUMNS, dtype=np.int64, make=lambda shape: self.rng.integers(-5, 5, shape))

    def grow(self):
        steps = [self.arithmetic, self.arithmetic, self.reduction, self.movement, self.scatter, self.control]
        for _ in range(self.rng.integers(3, 8)):
            self.tensors.append(self.pick(steps)(self.pick(self.tensors[-2:]), self.pick(self.tensors)))
        self.sketch.output("Identity", self.tensors[-1])
        self.sketch.output("Less", self.tensors[-2], self.constant())
        return self.sketch

    def arithmetic(self, x, y):
        operator = self.pick(["Add", "Sub", "Mul", "Min", "Max", "BitwiseXor", "BitwiseAnd", "Div", "Mod"])
        is_constant = operator in ("Div", "Mod") or self.rng.random() < 0.5
        return self.sketch.add(operator, x, self.constant(COLUMNS) if is_constant else y)

    def reduction(self, x, y):
        add, axis = self.sketch.add, self.pick([0, 1])
        match operator := self.pick(
            ["ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd", "ArgMax", "CumSum", "MatMul"]
        ):
            case "MatMul":
                return add(operator, x, self.constant(COLUMNS, COLUMNS))
            case "CumSum":
                return add(operator, x, axis, exclusive=self.pick([0, 1]), reverse=self.pick([0, 1]))
            case "ArgMax":
                return add("Mul", y, add(operator, x, axis=axis))
        return add("Sub", y, add(operator, x, [axis]))

    def movement(self, x, y):
        add = self.sketch.add
        match self.pick(["table", "gather", "pad", "where", "sort"]):
            case "table":
                return add("Gather", self.constant(7), add("Mod", x, 7))
            case "gather":
                return add("GatherElements", x, self.places(), axis=1)
            case "pad":
                return add("Pad", x, [0, 2, 0, -2], self.constant())
            case "where":
                return add("Where", add("Less", x, y), self.constant(), x)
        return add("TopK", x, [COLUMNS], outputs=2)[self.pick([0, 1])]

    def scatter(self, x, y):
        reduction = self.pick(["add", "mul", "min", "max"])
        return self.sketch.add("ScatterElements", x, self.places(), y, axis=1, reduction=reduction)

    def control(self, x, y):
        """What a region computes may be narrow, while its edges keep two words."""
        tag, add = len(self.sketch.nodes), self.sketch.add

        def region(text):
            return onnx.parser.parse_graph(text.replace("#", str(tag)))

        if self.rng.random() < 0.5:
            condition = self.sketch.input(dtype=np.bool_)
            sides = [region(f"side () => (r#) {{ r# = {operator} ({x}, {y}) }}") for operator in ("Max", "Add")]
            return add("If", condition, then_branch=sides[0], else_branch=sides[1])
        body = region(f"""body (int64 i#, bool on#, int64[n, {COLUMNS}] s#) => (go#, r#) {{
            go# = Identity (on#) t# = Mul ({y}, i#) r# = Add (s#, t#) }}""")
        return add("Loop", self.pick([3, 11]), True, x, body=body)
