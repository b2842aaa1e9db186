"""What a chunk must tell of its elements, so that a row's first stages can be worked out from its chunks alone.

Any one stage is its own summary. Two stages can share one reading where the second measures each element from a centre,
because such a sum can be taken about the chunk's own centre, and moved to the row's afterwards.
"""

from collections.abc import Callable
from dataclasses import dataclass

from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import DType
from vkplan.compiler.ir.expr import Expr, Result, apply, lift
from vkplan.compiler.ir.indexing import Index, extents, size_of
from vkplan.compiler.ir.nodes import Reduce, Stage, identity_of, result_of
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import rewriting, substitution
from vkplan.compiler.passes.target.chunks import Chunks


@dataclass(frozen=True)
class Summary:
    gather: Reduce  # stores it for each chunk
    stages: tuple[Stage, ...]  # over the chunks of a row, in the place of as many of the row's own
    restate: Callable[[Expr], Expr]  # from the results of the row's own stages to the results of these


def summary_of(chunks: Chunks, name: str) -> Summary:
    if (centre := shared_centre(chunks.node)) is None:
        return _totals(chunks, name)
    return (_moments if chunks.node.stages[0].combiner is Op.ADD else _peaks)(chunks, centre, name)


def shared_centre(node: Reduce) -> Expr | None:
    """The `c` of sum(x) and sum((x - c)²), or of max(x) and sum(exp(x - c)), if the node starts so."""
    if len(node.stages) < 2 or node.stages[1].combiner is not Op.ADD:
        return None
    first, term = node.stages[0], _unwidened(node.stages[1].body)
    is_square = first.combiner is Op.ADD and term.op is Op.MUL and term.args[0] is term.args[1]
    if not term.dtype.is_float or not (is_square or (first.combiner is Op.MAX and term.op is Op.EXP)):
        return None
    distance, wide = _unwidened(term.args[0]), node.stages[1].body.dtype
    if distance.op is not Op.SUB or first.body.dtype is not wide:
        return None
    x, centre = distance.args
    is_centred = _unwidened(x) is _unwidened(first.body) and centre.variables.isdisjoint(node.row)
    return centre.cast(wide) if is_centred and wide is wide.register else None


def _unwidened(x: Expr) -> Expr:
    return x.args[0] if x.op is Op.CAST and x.args[0].dtype.is_float and x.args[0].dtype.register is x.dtype else x


def _totals(chunks: Chunks, name: str) -> Summary:
    stage = chunks.node.stages[0]
    wide = unrounded(dtype := stage.body.dtype)
    term = where(chunks.is_present, chunks.element(stage.body).cast(wide), identity_of(stage.combiner, wide))
    gather, (total,) = chunks.summarised([Stage(stage.combiner, term)], [Result(0, wide)], name)
    restate = substitution({Result(0, dtype): Result(0, wide).cast(dtype)})
    return Summary(gather, (Stage(stage.combiner, total),), restate)


def _moments(chunks: Chunks, centre: Expr, name: str) -> Summary:
    """Each chunk gives its mean, and the sum of squares about that. Nothing that is added up can cancel.

    Means are measured from the first of their terms, so that a large offset costs no digits and a constant is exact.
    """
    node, dtype = chunks.node, centre.dtype
    x, length = chunks.element(node.stages[0].body), chunks.length.cast(dtype)
    origin, shift = _first(x, chunks.row), result_of(node, 0) / length
    terms = where(chunks.is_present, x - origin, 0), _square(where(chunks.is_present, x - origin - shift, 0))
    figures = [origin + shift, result_of(node, 1)]
    gather, (mean, squares) = chunks.summarised([Stage(Op.ADD, term) for term in terms], figures, name)

    origin, count = _first(mean, chunks.axes), lift(size_of(extents(node.row))).cast(dtype)
    total, held = result_of(node, 0), Result(-1, dtype)
    with_means = rewriting(lambda part: origin + held / count if part is total / count else None)
    with_sums = substitution({total: origin * count + total, held: total})

    def restate(expr: Expr) -> Expr:
        return with_sums(with_means(expr))

    merged = (mean - origin) * length, squares + _square(mean - restate(centre)) * length
    return Summary(gather, tuple(Stage(Op.ADD, term) for term in merged), restate)


def _peaks(chunks: Chunks, centre: Expr, name: str) -> Summary:
    """Each chunk gives its maximum, and the sum of exponentials relative to that."""
    node = chunks.node
    x, results = chunks.element(node.stages[0].body), [result_of(node, 0), result_of(node, 1)]
    share = where(chunks.is_present, apply(Op.EXP, x - _finite(results[0])), 0)
    gather, (peak, total) = chunks.summarised([Stage(Op.MAX, x), Stage(Op.ADD, share)], results, name)
    stages = Stage(Op.MAX, peak), Stage(Op.ADD, total * apply(Op.EXP, peak - centre))
    return Summary(gather, stages, lambda expr: expr)


def unrounded(dtype: DType) -> DType:
    return dtype.register if dtype.is_float else dtype


def _first(x: Expr, axes: Index) -> Expr:
    return _finite(substitution(dict.fromkeys(axes, lift(0)))(x))


def _finite(x: Expr) -> Expr:
    """To measure from. An infinity less itself would be NaN."""
    return where(apply(Op.IS_INF, x) | apply(Op.IS_NAN, x), 0, x)


def _square(x: Expr) -> Expr:
    return x * x
