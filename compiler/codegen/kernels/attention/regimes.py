"""A few queries and a prompt need different kernels, and one plan may have to serve both."""

from vkplan.compiler.codegen.schedule import Sizes
from vkplan.compiler.ir.expr import FALSE, Expr, lift
from vkplan.compiler.ir.indexing import extent, symbols_among
from vkplan.compiler.ir.nodes import Attention

FEW_QUERIES = 8


def has_few_queries(node: Attention) -> Expr:
    """The sizes at which keys are split. There are none if the keys are then as few, as in an encoder."""
    queries = lift(extent(node.query))
    sizes = with_fewest_queries(node, Sizes({atom.symbol.name: atom.symbol.high for atom in node.symbols}))
    return queries <= FEW_QUERIES if sizes(queries) < min(FEW_QUERIES + 1, sizes(extent(node.key))) else FALSE


def with_fewest_queries(node: Attention, sizes: Sizes) -> Sizes:
    symbols = (atom.symbol for atom in symbols_among([lift(extent(node.query))]))
    return Sizes(
        {**sizes.values, **{symbol.name: symbol.low or min(symbol.multiple, symbol.high) for symbol in symbols}}
    )


def with_most_queries(node: Attention, sizes: Sizes) -> Sizes:
    symbols = (atom.symbol for atom in symbols_among([lift(extent(node.query))]))
    return Sizes({**sizes.values, **{symbol.name: symbol.high for symbol in symbols}})
