"""Scatter's updates, one for each thread. Those that may collide go through compare-and-swap, or else take turns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from vkplan.compiler.codegen.accessors import Function, KernelBuilder, at_lane
from vkplan.compiler.codegen.kernel import Access, Kernel
from vkplan.compiler.codegen.kernel_expressions import Total
from vkplan.compiler.codegen.kernels.elementwise import THREADS
from vkplan.compiler.codegen.kernels.reduce import add_combiner
from vkplan.compiler.codegen.reads import per_word
from vkplan.compiler.codegen.schedule import Candidate, Schedule, Sizes
from vkplan.compiler.codegen.traversal import Coordinate, Traversal
from vkplan.compiler.ir.conditionals import maximum, where
from vkplan.compiler.ir.dtypes import U32, U64
from vkplan.compiler.ir.expr import apply, const
from vkplan.compiler.ir.indexing import capacity, ceil_div, inside
from vkplan.compiler.ir.nodes import Primitive, Scatter, Stage, Store
from vkplan.compiler.ir.number_formats import decode, encode
from vkplan.compiler.ir.opcodes import Combiner
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import INT64, INT64_ATOMICS, Target

TURN = 64  # updates that a workgroup compares with each other at once


@dataclass(frozen=True)
class Updates(Schedule):
    kernel = "scatter"

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Scatter)
        builder, (store,) = KernelBuilder(node, target), node.stores
        if node.combiner and store.target.stored.bits == 64 and not {INT64, INT64_ATOMICS} <= set(target.features):
            return _in_turns(builder, node, node.combiner)
        position = Coordinate("position", Traversal(node.axes))
        store = _placed(store, position)
        if node.combiner is None and store.target.stored.bits >= 32:
            builder.storer("compute", [position], [store])
        else:
            _atomic_update(builder, position, store, node.combiner)
        builder.define(POSITIONS=position.traversal.count)
        return builder.finish("elementwise", ceil_div(position.traversal.count, THREADS), THREADS)


def _placed(store: Store, position: Coordinate) -> Store:
    body, *index = at_lane(position.lanes()[0], [store.body, *store.index])
    return replace(store, index=tuple(index), body=body, guard=inside(index, store.target.shape))


def _in_turns(builder: KernelBuilder, node: Scatter, combiner: Combiner) -> Kernel:
    """Updates cannot collide if they differ along an axis that is a coordinate of the target."""
    (store,) = node.stores
    apart = tuple(axis for axis in node.axes if axis in store.index)
    rivals = Traversal(tuple(axis for axis in node.axes if axis not in apart))
    position = Coordinate("position", Traversal(apart + rivals.axes))
    store, dtype = _placed(store, position), store.target.dtype
    address = store.target.stored.address(store.index, store.target.shape)
    builder.scalar_loader("address_of", [position], where(store.guard, address, -1))
    builder.scalar_loader("update_of", [position], store.body)
    add_combiner(builder, "combine", Stage(combiner, store.body))
    glsl = builder.glsl
    value, combined = glsl.type_of(dtype), f"combine({glsl.joined('words.x', 'words.y', dtype)}, total)"
    words = ", ".join(glsl.word("after", dtype, number) for number in (0, 1))
    builder.add(f"uvec2 updated(uvec2 words, {value} total) {{ {value} after = {combined}; return uvec2({words}); }}")
    share = maximum(rivals.count, 1) * max(TURN // max(capacity(rivals.count), 1), 1)
    builder.define(VALUE=value, SHARE=share, POSITIONS=position.traversal.count)
    builder.define(swap=builder.access(store.target, Access.SWAP32))
    return builder.finish("scatter", ceil_div(position.traversal.count, share), TURN, shared_bytes=TURN * (4 + 8))


def _atomic_update(builder: KernelBuilder, position: Coordinate, store: Store, combiner: Combiner | None) -> None:
    layout, dtype = store.target.stored, store.target.dtype
    address = layout.address(store.index, store.target.shape)
    word, access = (U64, Access.SWAP64) if layout.bits == 64 else (U32, Access.SWAP32)
    word_type, old = builder.glsl.type_of(word), Total(0, 0, word)
    if layout.bits == 64:
        assert combiner, "whole words need no atomic unless they are combined"
        new = apply(combiner, old.bitcast(dtype), store.body).bitcast(U64)
    else:
        shift, mask = (address % per_word(layout) * layout.bits).cast(U32), const((1 << layout.bits) - 1, U32)
        element = store.body.cast(layout.format.register)
        if combiner:
            element = apply(combiner, decode(old >> shift & mask, layout.format), element)
        new = old & ~(mask << shift) | encode(element, layout.format) << shift
    body = Function(builder, [position], [store.body, store.guard, address])
    for part in (store.body, address):  # outside the loop, and checked even if the write is dropped
        body(part)
    swap, at = builder.access(store.target, access), body(address // per_word(layout))
    guard = body(store.guard)
    body.emitter.lines.append(f"{word_type} total0[1] = {word_type}[1](0); while ({guard}) {{")
    body.finish(
        "void compute",
        f"{word_type} seen = {swap}({at}, total0[0], {body(new)});",
        "if (seen == total0[0]) break;",
        "total0[0] = seen; }",
    )


def candidates(node: Scatter, options: Options, sizes: Sizes) -> Iterator[Candidate]:
    yield 1.0, Updates()
