"""Sieve: a workgroup for each row, which keeps a bit for each position."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from vkplan.compiler.codegen.accessors import Function, KernelBuilder, at_lane, stores_at
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.kernel_expressions import Total
from vkplan.compiler.codegen.registers import Registers
from vkplan.compiler.codegen.schedule import Candidate, Schedule, Sizes, powers_of_two
from vkplan.compiler.codegen.traversal import Coordinate, Traversal, lanes_of
from vkplan.compiler.ir.dtypes import I32, INDEX
from vkplan.compiler.ir.expr import Expr, all_of, conjuncts
from vkplan.compiler.ir.indexing import capacity, ceil_div, extent
from vkplan.compiler.ir.nodes import Primitive, Sieve
from vkplan.compiler.ir.rewriting import outermost, rebuild, substitution
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target

WORD = 32  # positions
ADDRESS_REGISTERS = 32  # with the masks, and the temporaries of a test


def _traits(node: Sieve) -> tuple[list[Expr], list[Expr]]:
    """What the test needs of the earlier position alone, and of the later. Each is worked out once."""
    one_sided = outermost([node.excludes], lambda part: not {node.earlier, node.along} <= part.variables)
    traits = [part for part in one_sided if not part.is_size]
    earlier = [trait for trait in traits if node.earlier in trait.variables]
    return earlier, [trait for trait in traits if trait not in earlier]


@dataclass(frozen=True)
class Sifting(Schedule):
    kernel = "sieve"
    threads: int

    def registers(self, node: Primitive, target: Target) -> Registers:
        assert isinstance(node, Sieve)
        traits = sum(ceil_div(trait.dtype.bits, 32) for side in _traits(node) for trait in side)
        return Registers(addresses=ADDRESS_REGISTERS, traits=traits)

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Sieve)
        builder, length = KernelBuilder(node, target), capacity(extent(node.along))
        row = Coordinate("row", Traversal(tuple(axis for axis in node.axes if axis is not node.along)))
        place = [row, Coordinate("position", Traversal((node.along,)))]
        (lane,), (earlier, later) = lanes_of(place), _traits(node)
        builder.scalar_loader("admits", place, *at_lane(lane, [node.admits]))
        for name, traits in (("Earlier", map(substitution({node.earlier: node.along}), earlier)), ("Later", later)):
            _add_traits(builder, name, place, at_lane(lane, list(traits)))
        _add_tests(builder, node.excludes, earlier, later)
        builder.storer("store", place, stores_at([lane], node.stores), "int total0[1]")
        builder.define(LENGTH=length)
        shared_bytes = 8 * (length + ceil_div(length, WORD) + WORD * max(len(earlier), 1))
        return builder.finish("sieve", row.traversal.count, self.threads, shared_bytes)


def _add_traits(builder: KernelBuilder, name: str, place: list[Coordinate], traits: list[Expr]) -> None:
    fields = [f"{builder.glsl.type_of(trait.dtype)} trait{number};" for number, trait in enumerate(traits)]
    builder.add(f"struct {name} {{ {' '.join(fields) or 'int nothing;'} }};")
    body = Function(builder, place, traits)
    body.finish(f"{name} as_{name.lower()}", f"return {name}({', '.join(map(body, traits)) or 0});")


def _add_tests(builder: KernelBuilder, excludes: Expr, earlier: list[Expr], later: list[Expr]) -> None:
    """Most pairs fail a plain comparison of their traits, which spares them the rest of a conjunction."""
    given: dict[Expr, Expr] = {}
    unpacking = []
    for side, traits in (("earlier", earlier), ("later", later)):
        for number, trait in enumerate(traits):
            kind = builder.glsl.type_of(trait.dtype)
            unpacking.append(f"{kind} total{len(given)}[1] = {kind}[1]({side}.trait{number});")
            given[trait] = Total(len(given), 0, I32 if trait.dtype is INDEX else trait.dtype).cast(trait.dtype)

    @cache
    def from_traits(part: Expr) -> Expr:
        if part in given or not part.args:
            return given.get(part, part)
        return rebuild(part, tuple(map(from_traits, part.args)))

    whole = from_traits(excludes)
    quick = all_of(each for each in conjuncts(whole) if each.depth <= 1)
    for name, test in (("may_exclude", quick), ("excludes", whole)):
        body = Function(builder, [], [])
        body.emitter.lines += unpacking
        body.finish(f"bool {name}", f"return {body(test)};", arguments=["Earlier earlier", "Later later"])


def candidates(node: Sieve, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    target = options.target
    most = min(max(2 * capacity(extent(node.along)) - 1, WORD), target.max_invocations)
    for threads in powers_of_two(WORD, most)[-3:]:
        if threads == WORD or Sifting(threads).registers(node, target) <= target.registers_each(threads):
            yield 1 / threads, Sifting(threads)
