"""A few queries and a prompt need different kernels, and one plan may have to serve both."""

from vkplan.compiler.codegen.schedule import Sizes
from vkplan.compiler.ir.expr import Expr, lift
from vkplan.compiler.ir.indexing import extent, symbols_among
from vkplan.compiler.ir.nodes import Attention

FEW_QUERIES = 8


def has_few_queries(node: Attention) -> Expr:
    return lift(extent(node.query)) <= FEW_QUERIES


def decoding_sizes(node: Attention, usual: Sizes) -> Sizes | None:
    """Those of a step with the fewest queries, if that is a few over more keys."""
    queries = lift(extent(node.query))
    least = {atom.symbol.name: max(atom.symbol.low, atom.symbol.multiple) for atom in symbols_among([queries])}
    most = {atom.symbol.name: atom.symbol.high for atom in node.symbols}
    if (count := Sizes(least)(queries)) > FEW_QUERIES or Sizes(most | least)(extent(node.key)) <= count:
        return None
    return usual if usual(queries) <= FEW_QUERIES else Sizes({**usual.values, **least})


def prompt_sizes(node: Attention, usual: Sizes) -> Sizes | None:
    """The usual ones, or else those with the most queries, if that is more than a few."""
    queries = lift(extent(node.query))
    most = Sizes({**usual.values, **{atom.symbol.name: atom.symbol.high for atom in symbols_among([queries])}})
    return next((sizes for sizes in (usual, most) if sizes(queries) > FEW_QUERIES), None)
