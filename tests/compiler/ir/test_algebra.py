"""The simplifier against Python's integers, on seeded random index expressions."""

import gc
import itertools
import math
import operator
import os
import random
import weakref

import numpy as np
import pytest

from vkplan.compiler.ir import algebra
from vkplan.compiler.ir.conditionals import maximum, minimum, where
from vkplan.compiler.ir.dtypes import INDEX
from vkplan.compiler.ir.expr import Const, Sum, Var, equal, lift
from vkplan.compiler.ir.indexing import axes_for, ceil_div, flatten, inside, size_of, symbolic, unflatten
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import substitution, walk
from vkplan.compiler.ir.values import Value
from vkplan.runtime.format.records import Symbol

SEEDS = range(int(os.environ.get("VKPLAN_ALGEBRA_SEEDS", "4")))
CASES = 60  # to a seed
POINTS = 300

OPERATIONS = {
    Op.FLOORDIV: lambda a, b: a // np.maximum(b, 1),
    Op.MOD: lambda a, b: a % np.maximum(b, 1),
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
    Op.LT: operator.lt,
    Op.EQ: operator.eq,
    Op.NOT: np.logical_not,
    Op.WHERE: np.where,
    Op.AND: lambda *parts: np.logical_and.reduce(np.broadcast_arrays(*parts)),
    Op.PRODUCT: lambda *factors: math.prod(factors),
}


class World:
    """Symbols and coordinates, each with its value at many points. A term is a pair: an expression and its values."""

    def __init__(self, seed):
        self.random, self.generator = random.Random(seed), np.random.default_rng(seed)
        self.values, self.names = {}, itertools.count()
        self.sizes = [self.symbol() for _ in range(self.random.randint(1, 3))]
        self.maybe_zero = self.symbol(least=0)
        self.axes = [self.axis(self.extent()) for _ in range(self.random.randint(1, 4))]

    def draw(self, low, high):
        """Values up to and with `high`, often at an end."""
        place = self.generator.choice([0, 0.999999, *self.generator.random(40)], POINTS, p=[0.2, 0.2] + [0.015] * 40)
        return low + (place * (high - low + 1)).astype(np.int64)

    def number(self, choices):
        value = self.random.choice(choices)
        return lift(value), np.full(POINTS, value)

    def symbol(self, least=1):
        multiple, low = self.random.choice([1, 1, 2, 4]), least * self.random.choice([1, 1, 2, 3])
        high = low + self.random.choice([1, 3, 8, 30])
        size = symbolic(Symbol(f"s{next(self.names)}", low * multiple, high * multiple, multiple))
        (atom,) = size.variables
        self.values[atom] = self.draw(low, high)
        return size, self.values[atom] * multiple

    def extent(self):
        """A positive size."""
        (a, x), (b, y) = self.random.choice(self.sizes), self.random.choice(self.sizes)
        k = self.random.randint(2, 4)
        forms = [(a, x), (a, x), (a * k, x * k), (a * b, x * y), (a + b, x + y), (a + k, x + k), (2 * a - 1, 2 * x - 1)]
        forms += [(lift(ceil_div(a, k)), np.ceil(x / k).astype(x.dtype)), (minimum(a, k), np.minimum(x, k))]
        return self.random.choice(forms) if self.random.random() < 0.5 else self.number([2, 3, 4, 5, 6, 8, 12, 16])

    def axis(self, extent):
        axis = Var(f"i{next(self.names)}", extent[0])
        self.values[axis] = self.draw(0, extent[1] - 1)
        return axis, self.values[axis]

    def divisor(self):
        axis, _ = self.random.choice(self.axes)
        own = lift(axis.extent)
        return self.random.choice([self.extent(), self.extent(), (own, self.evaluate(own)), self.number([-3, 1, 2, 4])])

    def term(self, depth):
        if depth == 0:
            return self.random.choice(
                [*self.axes, *self.axes, *self.sizes, self.maybe_zero, self.number(range(-9, 10))]
            )
        (a, x), (b, y) = self.term(depth - 1), self.term(self.random.randrange(depth))
        (d, z), (k, n) = self.divisor(), self.number([-8, -3, -2, -1, 2, 3, 4, 6, 8])
        forms = [
            lambda: (a + b, x + y),
            lambda: (a - b, x - y),
            lambda: (a * k + b, x * n + y),
            lambda: (a * d + b, x * z + y),
            lambda: (a + k, x + n),
            lambda: (a // d, x // z),
            lambda: (a // d, x // z),
            lambda: (a % d, x % z),
            lambda: (a % d, x % z),
            lambda: (minimum(a, b), np.minimum(x, y)),
            lambda: (maximum(a, b), np.maximum(x, y)),
            lambda: (abs(a), abs(x)),
            lambda: (where(a < d, a, b), np.where(x < z, x, y)),
        ]
        return self.random.choice(forms + [lambda: (a * b, x * y)] * (depth < 3))()

    def evaluate(self, expr):
        """Its values, having checked that each part stays within its range."""
        found = dict(self.values)
        for part in walk([expr]):
            args = [found[arg] for arg in part.args]
            if isinstance(part, Const):
                found[part] = np.full(POINTS, part.value)
            elif isinstance(part, Sum):
                found[part] = sum(map(operator.mul, args, part.coefficients), part.constant)
            elif part not in found:
                found[part] = OPERATIONS[part.op](*args)
            if part.dtype.kind == "index":
                assert part.low <= found[part].min() and found[part].max() <= part.high, f"the range of {part}"
        return found[expr]

    def check(self, expr, expected):
        assert np.array_equal(self.evaluate(expr), expected), f"the value of {expr}"


def worlds(seed):
    return (World(seed * CASES + case) for case in range(CASES))


@pytest.mark.parametrize("seed", SEEDS)
def test_simplifying_keeps_the_value_and_the_range_holds(seed):
    for world in worlds(seed):
        for depth in (1, 2, 3, 4):
            expr, values = world.term(depth)
            world.check(expr, values)
            assert not (values % (algebra.divisor_of(expr) or 1)).any()


@pytest.mark.parametrize("seed", SEEDS)
def test_comparisons_are_decided_only_when_true_everywhere(seed):
    for world in worlds(seed):
        a, x = world.term(world.random.randint(1, 3))
        for b, y in (world.term(1), world.divisor(), world.number([0, x.min().item(), x.max().item()])):
            world.check(a < b, x < y)
            world.check(~(a <= b), x > y)
            world.check(equal(a, b), x == y)
            world.check(inside([a], [b]), (x >= 0) & (x < y))
            for difference, values in ((a - b, x - y), (b - a, y - x), (b - a - 1, y - x - 1)):
                assert not algebra.is_nonnegative(difference) or values.min() >= 0, difference


@pytest.mark.parametrize("seed", SEEDS)
def test_substitution_agrees_with_evaluation(seed):
    for world in worlds(seed):
        expr, _ = world.term(3)
        mapping, values = {}, {}
        for axis, _ in world.axes:
            (term, x), extent = world.term(2), lift(axis.extent)
            mapping[axis], values[axis] = term % extent, x % world.evaluate(extent)
        substituted = world.evaluate(substitution(mapping)(expr))
        world.values |= values
        world.check(expr, substituted)


@pytest.mark.parametrize("seed", SEEDS)
def test_flattening_any_coordinates_gives_their_position(seed):
    for world in worlds(seed):
        shape, sizes = zip(*(world.extent() for _ in range(3)), strict=True)
        position, at = world.axis((lift(size_of(shape)), math.prod(sizes)))
        index = unflatten(position, shape)
        coordinates = [at // (sizes[1] * sizes[2]), at // sizes[2] % sizes[1], at % sizes[2]]
        terms = list(zip(index, coordinates, strict=True))
        for term in terms:
            world.check(*term)
        chosen = [world.random.choice([term, term, world.random.choice(terms), world.term(2)]) for term in terms]
        a, b, c = (values for _, values in chosen)
        world.check(flatten([expr for expr, _ in chosen], shape), (a * sizes[1] + b) * sizes[2] + c)


@pytest.mark.parametrize("lanes", [4, 8])
def test_an_address_stays_aligned_in_any_order_of_the_outer_axes(lanes):
    """A kernel may run through a tensor in another's order, and still has to see its vectors whole."""
    for outer, vectors in itertools.product(itertools.permutations([2, 3, 4, 17], 3), (1, 2, 3)):
        shape = (*outer, vectors * lanes)
        (vector,) = axes_for([math.prod(outer) * vectors])
        index = unflatten(vector * lanes, shape)
        for order in itertools.permutations(range(3)):
            address = flatten([index[axis] for axis in (*order, 3)], [shape[axis] for axis in (*order, 3)])
            assert algebra.divisor_of(address) % lanes == 0, (shape, order)


@pytest.mark.parametrize("seed", SEEDS)
def test_flatten_and_unflatten_cancel(seed):
    for world in worlds(seed):
        choices = [2, 3, 4, 17, *(size for size, _ in world.sizes)]
        shape = [world.random.choice([1, *choices]) for _ in range(world.random.randint(1, 4))]
        (position,), index = axes_for([size_of(shape)]), axes_for(shape)
        assert flatten(unflatten(position, shape), shape) is position, shape
        assert unflatten(flatten(index, shape), shape) == index, shape


def test_arithmetic_on_a_loaded_index_does_not_keep_its_tensor_alive():
    table = Value.constant("table", np.arange(4, dtype=np.int32))
    (axis,) = axes_for([4])
    assert (axis - (table[axis].cast(INDEX) + 1) // 2 < 3).reads
    remains = weakref.ref(table)
    del table
    gc.collect()
    assert remains() is None
