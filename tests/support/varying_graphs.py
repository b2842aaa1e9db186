"""Random graphs in which ranks, broadcasts, trip counts and long size formulas differ from run to run."""

import re

import numpy as np
from onnx import TensorProto, parser

from support.random_graphs import RUNS, RandomGraph, each, fixed, replaced
from support.text_models import constants

END = 2**63 - 1


class VaryingGraph(RandomGraph):
    def __init__(self, seed):
        super().__init__(seed)
        self.bounds = {}  # what `compile` has to be told, besides the ranges

    def steps(self):
        own = [self.select, self.stretch, self.squeeze, self.branch, self.collect, self.long_loop, self.roll]
        own += [self.resample, self.overrun, self.cancel, self.rescale]
        return super().steps() + own * 3

    def dimension(self, sizes):
        """The name of a new range that has these sizes."""
        self.ranged[name := f"d{len(self.ranged)}"] = tuple(sizes)
        return name

    def flags(self, counts):
        """So many true values. The compiler cannot know that they are all true."""
        return self.sketch.input(self.dimension(counts), dtype=np.bool_, make=np.ones)

    def count(self, counts):
        """A scalar that follows from a size, or from the data."""
        flags = self.flags(counts)
        return self.sketch.add("Size", self.pick([flags, self.sketch.add("NonZero", flags)]))

    def each_run(self, choices):
        return tuple(self.pick(choices) for _ in range(RUNS))

    def subgraph(self, text):
        """A name that ends in # is made unique."""
        return parser.parse_graph(re.sub("#", f"_{len(self.sketch.nodes)}", text))

    def select(self, x):
        axis = self.axis(x)
        counts = each(min, x.shape[axis], self.each_run([0, 1, 1, 2, 3]))
        if x.is_empty:
            return None
        return self.add("Compress", replaced(x.shape, axis, counts), x, self.flags(counts), axis=axis)

    def stretch(self, x):
        """Either operand may have the 1."""
        sizes = [each(lambda n: self.pick([n, 1] if n != 1 else [1, 3]), size) for size in x.shape[self.axis(x) :]]
        other = self.sketch.input(*map(self.dimension, sizes))
        if self.random.random() < 0.4 and not any(0 in size for size in sizes):
            other = self.sketch.add("Compress", other, self.flags(sizes[0]), axis=0)
        lead = x.rank - len(sizes)
        joint = [each(lambda a, b: b if a == 1 else a, *pair) for pair in zip(x.shape[lead:], sizes, strict=True)]
        shape, operator = x.shape[:lead] + joint, self.pick(["Add", "Max", "Where", "Expand"])
        if operator == "Expand":
            return self.add("Expand", shape, x, self.sketch.add("Shape", other))
        if operator == "Where":
            return self.add("Where", shape, self.sketch.add("Less", other, np.float32(0)), x, other)
        return self.add(operator, shape, *self.random.sample([x, other], 2))

    def through_any_rank(self, x, y):
        """Work on `y`, which holds the elements of `x` at a rank that varies, and give it the shape of `x` again."""
        z = self.sketch.add("Tanh", y)
        for _ in range(self.random.randint(0, 2)):
            z = self.pick(
                [self.sketch.add("Add", z, y), self.sketch.add("Reshape", z, self.sketch.add("Shape", y), allowzero=1)]
            )
        if self.random.random() < 0.4:
            self.sketch.results.append(self.pick([z, self.sketch.add("Shape", z)]))
        return self.add("Reshape", x.shape, z, self.sketch.add("Shape", x.name), allowzero=1)

    def squeeze(self, x):
        x = (self.select(x) if self.random.random() < 0.5 else None) or x
        return self.through_any_rank(x, self.sketch.add("Squeeze", x.name))

    def branch(self, x):
        condition = self.sketch.add("Equal", self.count(self.each_run([1, 2])), 1)
        if self.random.random() < 0.4:  # no size decides it
            condition = self.sketch.add("Less", self.sketch.input(), np.float32(0))
        sides = [
            f"a () => (a#) {{ a# = Flatten <axis = {self.axis(x)}> ({x.name}) }}",
            f"b () => (b#) {{ b# = Neg ({x.name}) }}",
        ]
        then, otherwise = map(self.subgraph, self.random.sample(sides, 2))
        return self.through_any_rank(x, self.sketch.add("If", condition, then_branch=then, else_branch=otherwise))

    def collect(self, x):
        """A loop adds slices of `x` to a sequence."""
        axis = self.axis(x)
        if x.is_empty:
            return None
        trips = each(min, x.shape[axis], self.each_run([1, 2, 5]))
        is_ragged, way = self.pick([True, False]), self.pick(["append", "prepend", "every other", "read back"])
        add = {
            "append": "out# = SequenceInsert (list#, piece#)",
            "prepend": "out# = SequenceInsert (list#, piece#, zero#)",
            "every other": """rest# = Mod (i#, two#) is_even# = Equal (rest#, zero#)
                out# = If (is_even#) <then_branch = t () => (t#) { t# = SequenceInsert (list#, piece#) },
                                      else_branch = e () => (e#) { e# = Identity (list#) }>""",
            "read back": """longer# = SequenceInsert (list#, piece#) first# = SequenceAt (longer#, zero#)
                sum# = Add (first#, piece#) shorter# = SequenceErase (longer#)
                out# = SequenceInsert (shorter#, sum#)""",
        }[way]
        numbers = constants(**{"zero#": 0, "two#": 2, "at0#": [0], "at1#": [1], "axis#": [axis]})
        body = self.subgraph(f"""body (int64 i#, bool on#, seq(float[]) list#) => (go#, out#) {{
            {numbers} go# = Identity (on#) from# = Unsqueeze (i#, at0#) to# = Add (from#, at1#)
            piece# = Slice ({x.name}, {"at0#" if is_ragged else "from#"}, to#, axis#) {add} }}""")
        items = self.sketch.add("Loop", self.count(trips), "", self.sketch.add("SequenceEmpty"), body=body)
        if self.random.random() < 0.2:
            self.sketch.results.append(items)
        kept = [range(0, n, 2 if way == "every other" else 1) for n in trips]
        size = tuple(sum(i + 1 if is_ragged else 1 for i in run) for run in kept)
        return self.add("ConcatFromSequence", replaced(x.shape, axis, size), items, axis=axis)

    def long_loop(self, x):
        """Its state grows."""
        axis, trips = self.axis(x), self.pick([fixed(40), self.each_run([0, 1, 4])])
        if x.is_empty:
            return None
        body = self.subgraph(f"""body (int64 i#, bool on#, float[] state#) => (go#, next#) {{
            {constants(**{"axis#": [axis]})} go# = Identity (on#) mean# = ReduceMean (state#, axis#)
            more# = Tanh (mean#) next# = Concat <axis = {axis}> (state#, more#) }}""")
        shape = replaced(x.shape, axis, each(sum, zip(x.shape[axis], trips, strict=True)))
        return self.add("Loop", shape, 40 if trips == fixed(40) else self.count(trips), "", x, body=body)

    def roll(self, x):
        """Some of the joins drop or repeat an element, so that the sizes do not cancel."""
        axis = self.axis(x)
        for _ in range(self.random.randint(1, 6)):
            cut = self.pick([-3, -1, 2, 5])
            pieces = [(cut + self.pick([0, 0, 1, -1]), END), (0, cut)]
            size = each(lambda n, pieces=pieces: sum(len(range(n)[a:b]) for a, b in pieces), x.shape[axis])
            parts = [self.sketch.add("Slice", x.name, [a], [b], [axis]) for a, b in pieces]
            x = self.add("Concat", replaced(x.shape, axis, size), *parts, axis=axis)
        return x

    def resample(self, x):
        """The arithmetic for its length passes 32 bits."""
        axis, (p, q) = self.axis(x), self.pick([(16_000_000_001, 22_051_000_000), (2**31 - 1, 2**31 + 11)])
        length = self.sketch.add("Shape", x.name, start=axis, end=axis + 1)
        scaled = self.sketch.add("Mul", length, [p])
        operator, size = self.pick([("Div", lambda n: n * p // q), ("Mod", lambda n: min(n * p % 7, n))])
        end = self.sketch.add(operator, scaled, [q if operator == "Div" else 7])
        return self.add("Slice", replaced(x.shape, axis, each(size, x.shape[axis])), x, [0], end, [axis])

    def overrun(self, x):
        """A window that the data moves, at times off the end."""
        axis, starts = self.axis(x), self.each_run([0, 1, 3])
        start = self.sketch.input(1, dtype=np.int64)
        name = self.dimension(starts)
        self.sketch.input(name)
        self.sketch.makers[start] = lambda sizes: np.int64([sizes[name]])
        size = each(lambda n, first: len(range(n)[first : first + 2]), x.shape[axis], starts)
        y = self.add("Slice", replaced(x.shape, axis, size), x, start, self.sketch.add("Add", start, [2]), [axis])
        self.bounds[y.name] = (0, 2)
        return y

    def cancel(self, x):
        """Terms that look as if they cancel. They are made from an input, which both engines see exactly."""
        if self.random.random() < 0.5:
            odd = self.sketch.data(self.pick([1.5, np.inf, np.nan]), np.float32)
            zero = self.pick([self.sketch.add("Sub", odd, odd), self.sketch.add("Mul", odd, np.float32(0))])
            term = self.sketch.add("Cast", self.sketch.add("Equal", zero, np.float32(0)), to=TensorProto.FLOAT)
        else:
            large = np.float32(12582912)
            term = self.sketch.add(
                "Sub", self.sketch.add("Add", self.sketch.data(self.pick([0.3, -1.4]), np.float32), large), large
            )
        return self.add("Add", x.shape, x, term)

    def rescale(self, x):
        """By a number of four bits, or by an operator of ai.onnx.ml."""
        if self.random.random() < 0.5 or x.is_empty:
            narrow = self.sketch.add("Cast", self.sketch.data(self.pick([-2, -1, 1]), np.float32), to=TensorProto.INT4)
            return self.add("Mul", x.shape, x, self.sketch.add("Cast", narrow, to=TensorProto.FLOAT))
        return self.add("Scaler", x.shape, x, domain="ai.onnx.ml", offset=[0.25], scale=[0.5])
