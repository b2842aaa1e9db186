"""Scratch through which workgroups of one dispatch finish a piece of work together. See arrival.glsl."""

import numpy as np

from vkplan.compiler.codegen.accessors import KernelBuilder
from vkplan.compiler.codegen.kernel import Access
from vkplan.compiler.ir.dtypes import U32
from vkplan.compiler.ir.values import Layout, Value, Why


def add_exchange(builder: KernelBuilder, name: str, words: int, pieces: int, neighbours: int) -> None:
    """Room for so many words of partial results. A piece's workgroups lie within an aligned run of `neighbours`."""
    builder.slice_multiple = neighbours  # a run that stopped within a piece would leave its count for the next
    partials = builder.add_scratch(_words(f"{name} sums", words))
    counters = builder.add_scratch(_words(f"{name} arrivals", pieces, zeroed=True))
    builder.define(
        load_partial=builder.access(partials, Access.RECEIVE),
        store_partial=builder.access(partials, Access.SEND),
        count_arrival=builder.access(counters, Access.COUNT),
    )


def _words(name: str, count: int, zeroed: bool = False) -> Value:
    """Zeroed scratch is a constant that its kernel changes and then restores."""
    return Value(
        name,
        (count,),
        U32,
        np.zeros(count, np.uint32) if zeroed else None,
        layout=Layout(U32, 32, 0, why=Why("scratch, through which workgroups share a result", "read a word at a time")),
    )
