"""A reduction stops where the data masks the rest of its row."""

import numpy as np
import pytest

from support.compiling import compiled
from support.net import Net
from vkplan.compiler.codegen.kernels.row_lengths import needed_length
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import F32, I32, INDEX
from vkplan.compiler.ir.expr import Var, lift
from vkplan.compiler.ir.nodes import Reduce, Stage
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.values import Value

ALONG = Var("r", 100)
COUNT, X = Value("count", (), I32)[()].cast(INDEX), Value("x", (100,), F32)[ALONG]


@pytest.mark.parametrize(
    ("combiner", "term", "is_cut"),
    [
        (Op.ADD, where(ALONG < COUNT, X, 0), True),
        (Op.MAX, (ALONG < COUNT) & (X > 0), True),
        (Op.MAX, where(ALONG < COUNT, X, 0), False),  # the zeros count
        (Op.MIN, (ALONG < COUNT) & (X > 0), False),
        (Op.MAX, (ALONG < COUNT) | (X > 0), False),
        (Op.ADD, where(ALONG > COUNT, X, 0), False),
        (Op.ADD, where(lift(50) > ALONG, X, 0), False),  # the driver sees that for itself
    ],
)
def test_only_a_tail_of_identities_is_cut(combiner, term, is_cut):
    length = needed_length(Reduce(axes=(), row=(ALONG,), stages=(Stage(combiner, term),), stores=()))
    assert (length is not None and set(length.args) == {COUNT, lift(100)}) if is_cut else length is None


@pytest.mark.parametrize("boxes", [3000, 100_000])
def test_suppression_compares_only_the_boxes_that_are_kept(boxes):
    net = Net()
    net.add("NonMaxSuppression", net.input(1, boxes, 4), net.input(1, 1, boxes), np.array([boxes]), np.float32([0.5]))
    nodes = compiled(net.model()).graph.primitives()
    assert sum(isinstance(node, Reduce) and needed_length(node) is not None for node in nodes) == 1
