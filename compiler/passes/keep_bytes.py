"""Keep quantised tensors as bytes: readers dequantise for themselves, and what only moves codes does no arithmetic."""

from dataclasses import replace

from vkplan.compiler.ir.byte_codes import Dequantised, Quantiser, dividend_of, is_unchanged
from vkplan.compiler.ir.conditionals import where
from vkplan.compiler.ir.dtypes import I8, I32, U8
from vkplan.compiler.ir.expr import Const, Expr
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Map, Node, Primitive
from vkplan.compiler.ir.opcodes import Op
from vkplan.compiler.ir.rewriting import find, replacing
from vkplan.compiler.ir.values import Load, Value
from vkplan.compiler.passes.fusion import inline, is_constant
from vkplan.compiler.passes.inline_views import inline_views
from vkplan.compiler.passes.options import Options


def keep_bytes(graph: Graph, options: Options) -> None:
    for node in graph:
        _store_signed(graph, node)
    for value in [node.outputs[0] for node in graph if _dequantised_by(node)]:
        source = graph.producer(value)
        for reader in graph.readers(value):
            if isinstance(source, Map) and isinstance(reader, Primitive):
                inline(source, reader, graph, options.target)
    views = [_move_codes(graph, node) for node in graph]
    if any(views):
        inline_views(graph, options)


def _body_of(node: Node) -> Expr | None:
    return node.stores[0].body if isinstance(node, Map) and len(node.stores) == 1 else None


def _dequantised_by(node: Node) -> Dequantised | None:
    """Of an activation. A bare cast to a float is not taken for one."""
    if (body := _body_of(node)) is None or not (found := Dequantised.of(body)) or is_constant(body):
        return None
    is_cast = body.op is Op.CAST and body.dtype.is_float and not body.args[0].dtype.is_float
    return None if is_cast else found


def _store_signed(graph: Graph, node: Node) -> None:
    """Matrices multiply signed bytes. Unsigned ones that are only ever dequantised are stored less 128."""
    quantiser = None if (body := _body_of(node)) is None else Quantiser.of(body)
    if not isinstance(node, Map) or quantiser is None or quantiser.dtype is not U8:
        return
    (old,) = node.outputs
    readers = {reader: _dequantised_by(reader) for reader in graph.readers(old)}
    sources = [found and _stored(found.codes) for found in readers.values()]
    if graph.is_output(old) or not all(source is not None and source.tensor is old for source in sources):
        return
    new = Value(f"{old.name}.signed", old.shape, I8)
    code = Quantiser(quantiser.steps, quantiser.zero - 128, I8).code
    graph.replace([node], [node.with_stores(lambda store: replace(store, target=new, body=code))])
    for (reader, found), source in zip(readers.items(), sources, strict=True):
        assert isinstance(reader, Map) and found and source is not None
        signed = found.signed._replace(codes=new[source.args].cast(I32))
        _rewrite_body(graph, reader, signed.as_type(reader.outputs[0].dtype))


def _stored(codes: Expr) -> Load | None:
    return codes.args[0] if codes.op is Op.CAST and isinstance(codes.args[0], Load) else None


def _rewrite_body(graph: Graph, node: Map, body: Expr, before: tuple[Map, ...] = ()) -> None:
    graph.replace([node], [*before, replace(node, stores=(replace(node.stores[0], body=body),))])


def _move_codes(graph: Graph, node: Node) -> bool:
    """Make a view of a quantiser that only moves numbers. A concatenation's pieces are requantised at their source."""
    quantiser = None if (body := _body_of(node)) is None else Quantiser.of(body)
    if not isinstance(node, Map) or quantiser is None:
        return False
    whole, pieces = dividend_of(quantiser), list[Map]()

    def code_of(x: Expr) -> Expr:
        return quantiser._replace(steps=replacing(whole, x)(quantiser.steps)).code

    def moved(x: Expr) -> Expr | None:
        if x.op is Op.WHERE and not x.args[0].reads:
            chosen, otherwise = map(moved, x.args[1:])
            return None if chosen is None or otherwise is None else where(x.args[0], chosen, otherwise)
        if isinstance(x, Const):
            return code if isinstance(code := code_of(x), Const) else None
        if not (source := Dequantised.of(x)) or (load := _stored(source.codes)) is None:
            return None
        if is_unchanged(quantiser, source):
            return load
        is_part = len(find(Load, [whole])) > 1 and load.tensor.capacity < node.outputs[0].capacity
        if not is_part or find(Load, [code_of(x)]) != [load]:
            return None
        piece = Value(f"{load.tensor.name}.requantised", load.tensor.shape, quantiser.dtype)
        pieces.append(Map.filling(piece, lambda i: replacing(load, load.tensor[i])(code_of(x)), node.origin))
        return piece[load.args]

    if (view := moved(whole)) is not None:
        _rewrite_body(graph, node, view, tuple(pieces))
    return view is not None
