"""A workgroup's tile of many queries, and the functions that attention.glsl names. Other kernels share its `score`."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from vkplan.compiler.codegen.accessors import Function, KernelBuilder, at_lane, stores_at, totals_at
from vkplan.compiler.codegen.kernel_expressions import Total
from vkplan.compiler.codegen.kernels.attention.problem import Lengths
from vkplan.compiler.codegen.kernels.attention.scores import clear_keys, factored, where_clear
from vkplan.compiler.codegen.kernels.contraction import operand_lanes
from vkplan.compiler.codegen.traversal import Coordinate, Traversal, lanes_of
from vkplan.compiler.ir.conditionals import maximum, minimum
from vkplan.compiler.ir.dtypes import F32, I32
from vkplan.compiler.ir.expr import Dim, Expr, const, lift
from vkplan.compiler.ir.indexing import capacity, ceil_div, extent
from vkplan.compiler.ir.nodes import Attention, Visibility

WORD_BYTES = 4
REVIEW_WORDS = 8  # of shared memory, beside one for each query
MEASURED_LANES = 8


def along(name: str, axis: Expr, tile: int, width: int = 1) -> Coordinate:
    """A coordinate that counts vectors of `width`, and runs on to a whole number of tiles of so many elements."""
    return Coordinate(name, Traversal((axis,), width, width), tile // width)


class Tile(NamedTuple):
    queries: int
    keys: int  # in a step
    columns: int
    skips: bool
    bands: int = 1  # workgroups along the columns, each of which computes the scores

    @property
    def review_bytes(self) -> int:
        return WORD_BYTES * (self.queries + REVIEW_WORDS) * self.skips

    def workgroups(self, lengths: Lengths) -> int:
        return lengths.heads * ceil_div(lengths.queries, self.queries) * self.bands

    def steps(self, lengths: Lengths) -> int:
        return ceil_div(lengths.keys, self.keys)

    def coordinates(self, node: Attention, width: int) -> tuple[Coordinate, Coordinate, Coordinate, Coordinate]:
        """Batch, query, key, and vector of columns."""
        batch, query = Coordinate("batch", Traversal(node.batch)), along("query", node.query, self.queries)
        column = along("column", node.column, self.bands * self.columns, width)
        return batch, query, along("key", node.key, self.keys), column

    def add(self, builder: KernelBuilder, node: Attention, keys_scored: int, columns_stored: int) -> Dim:
        """Define what attention.glsl needs, with vectors of these widths, and return the number of workgroups."""
        batch, query, _, column = self.coordinates(node, columns_stored)
        scale = add_score(builder, node, [batch, query, along("key", node.key, self.keys, keys_scored)])
        stores = stores_at(lanes_of([batch, query, column]), node.stores, shared=[1])
        builder.storer("store", [batch, query, column], stores, f"float total0[{columns_stored}]", "float total1[1]")
        tiles, keys = ceil_div(extent(node.query), self.queries), extent(node.key)
        builder.define(QUERIES=self.queries, KEYS=self.keys, COLUMNS=self.columns, TILES=tiles, BANDS=self.bands)
        builder.define(KEY_COUNT=keys, STEPS=ceil_div(keys, self.keys), RAGGED=keys % self.keys != 0)
        builder.define(CLEAR_SCALE=literal(where_clear(node.score)[0] / scale), SKIPS=int(self.skips))
        if node.visibility:
            _add_visibility(builder, node, node.visibility, [batch, query])
        else:
            _add_clear_keys(builder, node, [batch, query])
        return batch.traversal.count * tiles * self.bands


def literal(number: float) -> str:
    return str(np.float32(number))


def add_score(builder: KernelBuilder, node: Attention, place: list[Coordinate], reads_early: bool = False) -> float:
    """Define `score`, and return the scale that it leaves to the exponential. `keep` can make its reads early."""
    scale, score = factored(node.score)
    scores = [at_lane(lane, [score], totals_at([score], n))[0] for n, lane in enumerate(lanes_of(place))]
    body = Function(builder, place, scores, given=builder.keeper(place, scores) if reads_early else None)
    assignments = [f"total0[{number}] = {body(each)};" for number, each in enumerate(scores)]
    body.finish(
        "void score", *assignments, arguments=[f"inout float total0[{len(scores)}]", *["Kept kept"] * reads_early]
    )
    builder.define(SCORE_SCALE=literal(scale), MOST_WEIGHT=literal(0.5 ** capacity(extent(node.key)).bit_length()))
    return scale


def _add_clear_keys(builder: KernelBuilder, node: Attention, row: list[Coordinate]) -> None:
    firsts, ends = clear_keys(where_clear(node.score)[1], node.query, node.key) or ([], [lift(0)])
    count = lift(extent(node.key))
    bounds = minimum(reduce(maximum, firsts, lift(0)), count), maximum(reduce(minimum, ends, count), 0)
    placed = at_lane(lanes_of(row)[0], [bound.cast(I32) for bound in bounds])
    body = Function(builder, row, placed)
    body.finish("ivec2 clear_keys", f"return ivec2({', '.join(map(body, placed))});")


def _add_visibility(builder: KernelBuilder, node: Attention, visibility: Visibility, row: list[Coordinate]) -> None:
    *keys, ceiling, slope = at_lane(lanes_of(row)[0], visibility)
    body = Function(builder, row, keys)
    body.finish("ivec3 visible_keys", f"return ivec3({', '.join(map(body, keys))});")
    most = ceiling + slope * Total(0, 0, F32)
    body = Function(builder, row, [most])
    body.finish("float ceiling", f"return {body(most)};", arguments=["float total0[1]"])
    depth = along("depth", node.depth, MEASURED_LANES, MEASURED_LANES)
    magnitudes = (abs(lane.cast(F32)) for lane in operand_lanes(node.queries, [*row, depth], depth))
    builder.scalar_loader("query_size", [*row, depth], sum(magnitudes, const(-0.0, F32)))
    builder.define(QUERY_VECTORS=depth.traversal.count)
