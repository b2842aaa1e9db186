"""Scatter's updates, one for each thread. Those that may collide go through compare-and-swap."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from vkplan.compiler.codegen.accessors import Function, KernelBuilder, at_lane
from vkplan.compiler.codegen.kernel import Access, Kernel
from vkplan.compiler.codegen.kernel_expressions import Total
from vkplan.compiler.codegen.kernels.elementwise import THREADS
from vkplan.compiler.codegen.reads import per_word
from vkplan.compiler.codegen.schedule import Candidate, Schedule, Sizes
from vkplan.compiler.codegen.traversal import Coordinate, Traversal
from vkplan.compiler.ir.dtypes import U32, U64
from vkplan.compiler.ir.expr import apply, const
from vkplan.compiler.ir.indexing import ceil_div, inside
from vkplan.compiler.ir.nodes import Primitive, Scatter, Store
from vkplan.compiler.ir.number_formats import decode, encode
from vkplan.compiler.ir.opcodes import Combiner
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import Target


@dataclass(frozen=True)
class Updates(Schedule):
    kernel = "scatter"

    def generate(self, node: Primitive, target: Target) -> Kernel:
        assert isinstance(node, Scatter)
        builder, (store,) = KernelBuilder(node, target), node.stores
        position = Coordinate("position", Traversal(node.axes))
        body, *index = at_lane(position.lanes()[0], [store.body, *store.index])
        store = replace(store, index=tuple(index), body=body, guard=inside(index, store.target.shape))
        if node.combiner is None and store.target.stored.bits >= 32:
            builder.storer("compute", [position], [store])
        else:
            _atomic_update(builder, position, store, node.combiner)
        builder.define(POSITIONS=position.traversal.count)
        return builder.finish("elementwise", ceil_div(position.traversal.count, THREADS), THREADS)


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
        element = store.body.cast(dtype.register)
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
