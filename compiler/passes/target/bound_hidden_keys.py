"""Let an attention pass over the keys that its mask hides, wherever that cannot change a result.

Hiding a key does not make it harmless. A large enough product outweighs a finite mask, a NaN in a key survives an
added -inf, and 0 times an infinite value is NaN. So the keys' and values' magnitudes are measured first, and the kernel
still takes the hidden keys for a tile of queries unless those show that each would add exactly nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from vkplan.compiler.codegen.kernels.attention.choice import is_worth_skipping
from vkplan.compiler.codegen.kernels.attention.grouping import group_size
from vkplan.compiler.codegen.kernels.attention.regimes import has_few_queries, with_most_queries
from vkplan.compiler.codegen.kernels.attention.scores import gain_of, where_clear
from vkplan.compiler.codegen.schedule import Sizes
from vkplan.compiler.codegen.selector import usual_sizes
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import F32, I32
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.expr import Checked, Expr, IndexConst, Result, RunNumber, Var, const
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import Index, ceil_div, extent, extents
from vkplan.compiler.ir.nodes import Attention, Reduce, Stage, Store, Visibility
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import find, rewriting, substitution, walk
from vkplan.compiler.ir.values import Load, Value
from vkplan.compiler.passes.fusion import fits_one_kernel
from vkplan.compiler.passes.options import Options

HIDING = -1000.0  # a key counts as hidden if its score for a product of 0 is no more than this
SLACK = 1.01  # for the roundings on the way to a score
GUESSED_SHARE = 0.4  # of the keys, that a mask of each query's own is taken to hide if only the run will show it
SAMPLED_QUERIES = 16


def bound_hidden_keys(graph: Graph, options: Options) -> None:
    surveys: dict[tuple[Expr, ...], Reduce] = {}  # layers often share a mask
    for node in graph:
        if not isinstance(node, Attention) or (gain := gain_of(node.score)) is None:
            continue
        if any(isinstance(part, Checked | RunNumber) for part in walk(node.operands())):
            continue
        mask = rewriting(lambda x: const(0, x.dtype) if isinstance(x, Result) else None)(node.score).cast(F32)
        if not (sizes := _prompt_sizes(node, options)) or not (hidden_share := _hidden_share(node, mask, sizes)):
            continue
        asked = mask, where_clear(node.score)[1], node.key
        survey = surveys.get(asked) or _survey(node, *asked[:2])
        of_keys, largest_key = _magnitude(node, "largest_key", node.keys, node.depth)
        of_values, largest_value = _magnitude(node, "largest_value", node.values, node.column)
        first, end, end_clear, ceiling = (store.target[store.index] for store in survey.stores)
        slope = SLACK * gain * largest_key + 0 * largest_value
        bounded = replace(node, visibility=Visibility(first, end, end_clear, ceiling / SLACK, slope))
        if is_worth_skipping(bounded, hidden_share, options, sizes) and fits_one_kernel(bounded, graph, options.target):
            graph.replace([node], [*[survey] * (asked not in surveys), of_keys, of_values, bounded])
            surveys[asked] = survey


def _prompt_sizes(node: Attention, options: Options) -> Sizes | None:
    """The likeliest with many queries. The kernel for a few takes every key."""
    untuned, few = usual_sizes(node, replace(options, tune_for={})), has_few_queries(node)
    likely = usual_sizes(node, options), untuned, with_most_queries(node, untuned)
    return next((sizes for sizes in likely if not sizes(few)), None)


def _hidden_share(node: Attention, mask: Expr, sizes: Sizes) -> float:
    """Of all the scores, as a few rows of the mask suggest."""
    if node.key not in mask.variables:
        return 0.0
    if any(load.tensor.data is None for load in find(Load, [mask])):
        # The keys of a cache come before all the queries, and so are hidden from none.
        new_share = min(sizes(extent(node.query)) / max(sizes(extent(node.key)), 1), 1.0)
        return GUESSED_SHARE * new_share if node.query in mask.variables else 0.0
    sample = Var("sample", SAMPLED_QUERIES)
    places: dict[Expr, Expr] = {axis: IndexConst(0) for axis in node.batch}
    places[node.query] = (2 * sample + 1) * sizes(extent(node.query)) // (2 * SAMPLED_QUERIES)
    hidden = Evaluator(sizes=sizes.values).tabulate(substitution(places)(mask) <= HIDING, (sample, node.key))
    at_the_ends = hidden.cumprod(axis=1).mean() + hidden[:, ::-1].cumprod(axis=1).mean()
    return min(float(at_the_ends), 1.0)


def _reduction(node: Attention, axes: Index, row: Index, **stages: Stage) -> Reduce:
    stores = []
    for number, (name, stage) in enumerate(stages.items()):
        target = Value(f"{node.outputs[0].name}.{name}", extents(axes), stage.body.dtype, fp32_reason="is a bound")
        stores.append(Store(target, axes, Result(number, stage.body.dtype)))
    return Reduce(axes=axes, row=row, stages=tuple(stages.values()), stores=tuple(stores), origin=node.origin)


def _survey(node: Attention, mask: Expr, is_clear: Expr) -> Reduce:
    """For each row of a mask: the bounds of its visible keys and of its clear ones, and the most it gives others."""
    is_hidden, key = mask <= HIDING, node.key.cast(I32)
    return _reduction(
        node,
        _among((*node.batch, node.query), node.score),
        (node.key,),
        first=Stage(Op.MIN, where(is_hidden, I32.limits[1], key)),
        end=Stage(Op.MAX, where(is_hidden, 0, key + 1)),
        end_clear=Stage(Op.MIN, where(is_clear | (key < Result(0, I32)), I32.limits[1], key)),
        ceiling=Stage(Op.MAX, where(is_hidden, mask, -math.inf)),
    )


def _magnitude(node: Attention, name: str, factor: Expr, across: Expr) -> tuple[Reduce, Expr]:
    """A node that finds the largest of a factor's elements in each head, or NaN; and how the attention reads that."""
    heads: list[Expr] = []
    index = []
    for axis in _among(node.batch, factor):
        group = group_size(factor, axis)
        heads.append(Var(f"head{len(heads)}", ceil_div(extent(axis), group)))
        index.append(axis // group)
        factor = substitution({axis: heads[-1] * group})(factor)
    largest = _reduction(node, tuple(heads), (node.key, across), **{name: Stage(Op.MAX, abs(factor.cast(F32)))})
    return largest, largest.outputs[0][index]


def _among(axes: Sequence[Expr], body: Expr) -> Index:
    return tuple(axis for axis in axes if axis in body.variables)
