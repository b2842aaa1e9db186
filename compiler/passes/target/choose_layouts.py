"""Choose the number format, inner axis, elempack and storage of each tensor that reaches memory."""

from collections import defaultdict
from dataclasses import replace

from vkplan.compiler.codegen.images import image_size
from vkplan.compiler.codegen.selector import TILING
from vkplan.compiler.codegen.traversal import MIN_PADDED, inner_axis_of, writes_vectors
from vkplan.compiler.ir.algebra import divisor_of
from vkplan.compiler.ir.control import Loop
from vkplan.compiler.ir.dtypes import F16, F32, DType
from vkplan.compiler.ir.expr import Expr, lift
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import Index, capacity
from vkplan.compiler.ir.nodes import Attention, Contract, Map, Primitive, Reduce, Scatter, Store
from vkplan.compiler.ir.rewriting import find, walk
from vkplan.compiler.ir.values import Layout, Load, Value, Why
from vkplan.compiler.passes.options import Options
from vkplan.runtime.format.target import STORAGE_16BIT

_UNPADDED = "the widest vector that needs no padding"


def choose_layouts(graph: Graph, options: Options) -> None:
    nodes = list(graph.primitives())
    readers: defaultdict[Value, list[Primitive]] = defaultdict(list)
    for node in nodes:
        for value in node.inputs:
            readers[value].append(node)
    for value in graph.inputs + graph.outputs:
        value.layout = dense_layout(value, "the host sees it dense")
    for state in graph.states:
        if state.is_in_place:
            state.past.layout = state.present.layout = _cache_layout(state.past, state.present, options)
    for outer in (node for region in graph.nested() for node in region if not isinstance(node, Primitive)):
        edges = outer.body.inputs + outer.body.outputs if isinstance(outer, Loop) else []
        for value in [*outer.outputs, *edges]:
            value.layout = value.layout or dense_layout(value, "dense at the edge of a loop or branch")
    products = {value for node in nodes if isinstance(node, Contract) for value in node.outputs}
    for node in nodes:
        for store in node.all_stores:
            if store.target.layout is None:
                turned = _as_its_residual(node, store, products, options)
                inner, reason = turned or _inner_axis(node, store.index, store.target, readers[store.target])
                store.target.layout = _layout(store.target, inner, reason, node, readers[store.target], options)
        for load in node.loads:
            if load.tensor.layout is None:  # a constant: lay it out as its first reader runs through it
                inner = _axis_using(load.args, load.tensor, _vector_axis(node, load))
                load.tensor.layout = _layout(
                    load.tensor, inner, "along its reader's vectors", None, readers[load.tensor], options
                )
    for value in (value for region in graph.nested() for node in region for value in node.inputs):
        value.layout = value.layout or dense_layout(value, "dense, as only a loop or branch reads it")


def dense_layout(value: Value, why_buffer: str) -> Layout:
    inner, why = _last_axis(value), Why(why_buffer, _UNPADDED)
    return Layout(value.dtype, max(value.dtype.bits, 8), inner, _dividing_pack(value, inner, value.dtype), why=why)


def _cache_layout(past: Value, present: Value, options: Options) -> Layout:
    """The host reads it only in `get_state`, so it may be halves."""
    number_format, inner = _format(present, options), _last_axis(present)
    room = tuple(max(map(capacity, sizes)) for sizes in zip(past.shape, present.shape, strict=True))
    elempack = min(_dividing_pack(value, inner, number_format) for value in (past, present))
    why = Why("dense at its largest size, so that appending moves nothing", _UNPADDED, format=_why_fp32(present))
    return Layout(number_format, max(number_format.bits, 8), inner, elempack, why=why, room=room)


def _format(value: Value, options: Options) -> DType:
    return F16 if value.dtype is F32 and options.precision == "fp16" and not value.fp32_reason else value.dtype


def _why_fp32(value: Value) -> str:
    return value.fp32_reason if value.dtype is F32 else ""


def _last_axis(value: Value) -> int:
    return max((axis for axis, size in enumerate(value.shape) if size != 1), default=max(len(value.shape) - 1, 0))


def _axis_using(index: Index, value: Value, axis: Expr | None) -> int:
    """The tensor's longest axis whose coordinate depends on this one, or else its last."""
    using = [number for number, at in enumerate(index) if axis in at.variables]
    return max(reversed(using), key=lambda number: capacity(value.shape[number]), default=_last_axis(value))


def _channel_axis(node: Contract) -> Expr | None:
    """A product's columns, or a depthwise convolution's channels."""
    return (node.n or (node.batch if node.is_convolution else ()) or node.m or (None,))[-1]


def _vector_axis(node: Primitive, load: Expr | None = None) -> Expr | None:
    """The axis along which a kernel would rather find neighbours in memory."""
    if isinstance(node, Contract):
        along_k = node.operands() if node.in_bytes else [node.left]  # a word of bytes is four terms of one sum
        is_summed = load is not None and node.n and node.k and load in walk(along_k)
        return node.k[-1] if is_summed else _channel_axis(node)
    if isinstance(node, Attention):
        return node.column
    placed = [each for each in node.loads if each.tensor.layout and each.tensor.data is None and each.args]
    if isinstance(node, Map):  # a table's rows stay whole where a run may pick just one, as a decoder's does
        coordinates = find(Load, [at for each in node.loads for at in each.args])
        placed = [each for each in placed if each not in coordinates or isinstance(each.tensor.size, int)]
    if isinstance(node, Reduce) and load in (terms := set(walk(node.operands()))):
        placed = [each for each in placed if each in terms] or placed  # not what only its epilogue reads
    if placed:
        largest = max(
            placed, key=lambda each: (each.tensor.capacity, each.tensor.stored.inner != _last_axis(each.tensor))
        )
        return inner_axis_of(largest.args, largest.tensor)
    return None


def _as_its_residual(node: Primitive, store: Store, products: set[Value], options: Options) -> tuple[int, str] | None:
    """A product that mixes tokens keeps its residual's layout, or it would turn that of every later layer."""
    if not isinstance(node, Contract) or node.is_convolution or STORAGE_16BIT not in options.target.features:
        return None
    for load in find(Load, [store.body]):
        residual = load.tensor
        is_alike = residual in products and residual.capacity == store.target.capacity
        if is_alike and residual.stored.storage == "buffer" and (axis := inner_axis_of(load.args, residual)) in node.m:
            return _axis_using(store.index, store.target, axis), "as its residual is"
    return None


def _inner_axis(node: Primitive, index: Index, value: Value, readers: list[Primitive]) -> tuple[int, str]:
    if isinstance(node, Contract | Attention) and (not isinstance(node, Contract) or node.n or node.is_convolution):
        return _axis_using(index, value, _vector_axis(node)), "along its product's columns"
    for reader in readers:
        if isinstance(reader, Contract) and not (
            isinstance(node, Reduce) and node.row_stores and not reader.is_convolution
        ):
            for load in walk([reader.left]):
                if isinstance(load, Load) and load.tensor is value:
                    return _axis_using(load.args, value, _vector_axis(reader, load)), "along its reader's sum"
    return _axis_using(index, value, _vector_axis(node)), "as its input is"


def _dividing_pack(value: Value, inner: int, number_format: DType) -> int:
    """The widest vector, of at most 16 bytes, that needs no padding."""
    divisor = divisor_of(lift(value.shape[inner])) if value.shape else 1
    return next(pack for pack in (8, 4, 1) if divisor % pack == 0 and (pack < 8 or number_format.bits <= 16))


def _layout(
    value: Value, inner: int, why_inner: str, writer: Primitive | None, readers: list[Primitive], options: Options
) -> Layout:
    number_format = _format(value, options)
    if not value.shape:
        return Layout.of_scalar(number_format, "one number needs no image", _why_fp32(value))
    elempack, why_pack = _elempack(capacity(value.shape[inner]), number_format, options)
    bits = number_format.bits if writer is None and number_format.bits in (2, 4) else max(number_format.bits, 8)
    why_image = "by request" if options.storage == "image" else "this target prefers images"
    why = Why(why_image, why_pack, why_inner, _why_fp32(value))
    image = Layout(number_format, bits, inner, elempack, "image", why=why)
    if why_buffer := _against_image(value, image, writer, readers, options):
        return replace(image, storage="buffer", why=why._replace(storage=why_buffer))
    if elempack == 1 and number_format is F16:
        why = why._replace(format="an image of one channel of halves is optional in Vulkan")
        return replace(image, format=F32, bits=32, why=why)
    return image


def _elempack(length: int, number_format: DType, options: Options) -> tuple[int, str]:
    if options.elempack != "auto":
        return int(options.elempack), "by request"
    if length >= MIN_PADDED:
        return 8 if number_format.bits <= 16 else 4, "the widest vector of such numbers, for the fewest loads"
    if length >= 3:
        return 4, f"the narrowest vector, as the inner axis has only {length}"
    return 1, f"the inner axis has only {length}, so a vector would be mostly padding"


def _against_image(
    value: Value, image: Layout, writer: Primitive | None, readers: list[Primitive], options: Options
) -> str | None:
    """Why the tensor is in a buffer, if it is."""
    target = options.target
    if options.storage == "buffer":
        return "by request"
    if options.storage == "auto" and not target.prefers_images:
        return "this target does not prefer images"
    if image.format not in (F16, F32):
        return "images hold only float16 and float32"
    if isinstance(writer, Scatter):
        return "a scatter writes it"
    if any(len(reader.inputs) > target.max_sampled_images for reader in readers):
        return f"a reader has more operands than the {target.max_sampled_images} images that it could bind"
    if image.elempack > 1 and writer and not _writes_texels(writer, value, image.inner, options):
        return "its writer does not fill a texel at a time"
    if max(image_size(value.shape, image)) > target.max_image_extent:
        return f"too large for an image, whose sides end at {target.max_image_extent}"
    return None


def _writes_texels(writer: Primitive, value: Value, inner: int, options: Options) -> bool:
    return writes_vectors(writer, value, inner) and not _tiles_one_column(writer, options)


def _tiles_one_column(node: Primitive, options: Options) -> bool:
    """A tiled kernel's vectors run along the product's columns, so with only one it cannot fill a texel."""
    is_forced = not options.algorithms.isdisjoint(TILING)
    return isinstance(node, Contract) and not node.n and (node.packed or is_forced)
