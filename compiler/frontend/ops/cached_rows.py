"""Where GroupQueryAttention's new rows go in its cache. All the layers of a model share this work."""

from dataclasses import dataclass
from functools import cached_property

from vkplan.compiler.frontend.analysis.static_values import NeedsValue, as_size, bind, dims
from vkplan.compiler.frontend.appends import Append
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.ops.attention import require_shape
from vkplan.compiler.frontend.ops.gather import checked_index, failure, insist
from vkplan.compiler.frontend.tensor import Tensor, compute, require
from vkplan.compiler.ir.conditionals import checked, maximum, minimum, where
from vkplan.compiler.ir.dtypes import I32, INDEX
from vkplan.compiler.ir.expr import Const, Dim, Expr, dim, equal, lift
from vkplan.compiler.ir.indexing import Index, inside

ROWS = 2  # the axis of [batch, heads, rows, width]
_DISAGREES = "the total sequence length, which is the mask's, must be the cache's length plus the new tokens'"


@dataclass(frozen=True)
class CachedRows:
    last_keys: Tensor  # of each sequence
    queries: Dim
    keys: Dim  # that are new
    room: Dim  # the past's rows
    reach: Dim  # the rows that any sequence uses after this step
    length: Dim  # the present's rows
    total: Tensor | None  # where `reach` only bounds it
    follows_sizes: bool  # there is one sequence, and it ends at `reach`

    def is_first_prompt(self) -> Expr:
        return equal(self.reach if self.total is None else self.total.item().cast(INDEX), self.queries)

    def require_at_most(self, rows: Dim, problem: str) -> None:
        if self.total is None:
            require(lift(self.reach) <= rows, problem)
        else:
            insist(self.total.item().cast(INDEX) <= rows, problem)

    def end(self, sequence: Expr) -> Expr:
        return lift(self.reach) if self.follows_sizes else self._ends[sequence].cast(INDEX)

    def first_query(self, sequence: Expr) -> Expr:
        return lift(self.reach - self.queries) if self.follows_sizes else self._first_queries[sequence].cast(INDEX)

    def appended(self, past: Tensor | None, new: Tensor) -> Tensor:
        """Each sequence's past, the new rows from its own start, and zeros."""
        batch, heads, count, width = new.shape
        if past is not None:
            require_shape("the past state", past, (batch, heads, self.room, width))
        start = dim(self.reach - count) if self.follows_sizes else self._first_keys.value

        def element(i: Index) -> Expr:
            row = i[ROWS] - (start if isinstance(start, int | Expr) else start[i[0]].cast(INDEX))
            fresh = where(row < count, new[i[0], i[1], row, i[3]], 0)
            return fresh if past is None else where(row < 0, past[i], fresh)

        present = compute([batch, heads, self.length, width], element)
        if past is not None and (self.length == self.room or self.length == self.room + count):
            builder().facts.appends[present.value] = Append(past.value, new.value, ROWS, start)
        return present

    def in_use(self, present: Tensor) -> Tensor:
        """Without the rest of a shared buffer."""
        shape = (*present.shape[:ROWS], self.reach, present.shape[3])
        return present if shape == present.shape else compute(shape, present.__getitem__)

    @cached_property
    def _ends(self) -> Tensor:
        return self.last_keys.map(lambda last: (checked_index(last.cast(INDEX), self.reach, "seqlens_k") + 1).cast(I32))

    @cached_property
    def _first_queries(self) -> Tensor:
        return self._ends.map(
            lambda end: checked_index(maximum(end.cast(INDEX) - self.queries, 0), self.room + 1, "seqlens_k").cast(I32)
        )

    @cached_property
    def _first_keys(self) -> Tensor:
        """One that is out of range goes beyond the end, so that the failed run writes over no row."""

        def first(last: Expr) -> Expr:
            start = maximum(last.cast(INDEX) + 1 - self.keys, 0)
            is_valid = inside([last.cast(INDEX)], [self.reach]) & (start <= self.room)
            return checked(is_valid, where(is_valid, start, self.length), failure("seqlens_k is out of range")).cast(
                I32
            )

        return self.last_keys.map(first)


def cached_rows(
    past: Tensor | None, last_keys: Tensor, total: Tensor, batch: Dim, queries: Dim, keys: Dim
) -> CachedRows:
    room = 0 if past is None else past.shape[ROWS]
    cache = None if past is None else builder().caches.get(past.value)
    is_state, grows = (cache.is_state, ROWS in cache.growing_axes) if cache else (False, False)

    def lower() -> CachedRows:
        lasts, given = last_keys.reshape([batch]), as_size(total.reshape([]))
        is_masks = given is not None and not isinstance(given, Const)
        if grows and (is_state or is_masks):
            reach = dim(room + keys)
            if given is None:
                insist(equal(total.item().cast(INDEX), reach), _DISAGREES)
            else:
                require(equal(given, reach), _DISAGREES)
        elif is_state:
            reach = _within_buffer(total, given, room)
        else:
            reach = _total_length(total, room + queries)
        if follows_sizes := is_state and batch == 1 and (grows or is_masks):
            require(lift(queries) <= reach, "the total sequence length, which is the mask's, must count the new tokens")
            problem = "seqlens_k disagrees with the cache: the mask of a single sequence must be all ones"
            insist(equal(lasts[0].cast(INDEX) + 1, reach), problem)
        length = room if is_state and not grows else dim(maximum(reach, room))
        unread = total if is_state and not grows and given is None else None
        return CachedRows(lasts, queries, keys, room, reach, length, unread, follows_sizes)

    key = (CachedRows, last_keys.value, total.value, batch, queries, keys, room, is_state, grows)
    return builder().once(key, lower)


def _total_length(total: Tensor, bound: Dim) -> Dim:
    try:
        return dims(total.reshape([1]))[0]
    except NeedsValue:
        return bind(total.reshape([]), bound)


def _within_buffer(total: Tensor, given: Expr | None, room: Dim) -> Dim:
    """A total from the data is only checked, since the host would have to wait for it."""
    problem = f"the cache is full: the total sequence length must be from 1 to {room}"
    if given is None:
        insist(total.item().cast(INDEX) <= room, problem)
        return room
    require(given <= room, problem)
    return dim(minimum(given, room))
