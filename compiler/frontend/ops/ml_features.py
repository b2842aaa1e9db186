"""The operators of ai.onnx.ml that prepare features for a model, or decode its answers."""

import math
from collections.abc import Sequence

import numpy as np

from vkplan.compiler.frontend.ops.argsort import sort_key
from vkplan.compiler.frontend.ops.gather import checked_index, failure
from vkplan.compiler.frontend.ops.interpolation import real_type
from vkplan.compiler.frontend.ops.movement import concat, pad_to
from vkplan.compiler.frontend.ops.normalisation import lp_normalization
from vkplan.compiler.frontend.registry import ML, lowers, pointwise
from vkplan.compiler.frontend.tensor import Tensor, compute, constant, elementwise, require
from vkplan.compiler.ir.conditionals import checked, minimum, where
from vkplan.compiler.ir.dtypes import F32, I32, I64, INDEX, Array, DType
from vkplan.compiler.ir.expr import Expr, apply, equal, lift
from vkplan.compiler.ir.indexing import flatten, size_of
from vkplan.compiler.ir.opcodes import Op


def refuse_strings(**attributes: Sequence[str]) -> None:
    if name := next((name for name, strings in attributes.items() if strings), None):
        raise NotImplementedError(
            f"its {name} cannot be held on the device; export the model with integers in their place, "
            "and translate those outside it"
        )


def as_rows(x: Tensor) -> Tensor:
    """[examples, features], in float32. A vector is one example."""
    require(x.rank > 0, "the input must have an axis of features")
    return x.cast(F32).reshape([1, x.size] if x.rank == 1 else [x.shape[0], size_of(x.shape[1:])])


def _per_feature(name: str, values: Sequence[float], x: Tensor, dtype: DType) -> Tensor:
    """One value for all of `x`, or one for each feature, ready to broadcast."""
    table = constant(values, dtype)
    if len(values) == 1:
        return table.reshape([])
    fits = x.rank > 0 and equal(x.shape[min(x.rank - 1, 1)], len(values))
    require(fits, f"{name} has {len(values)} values, which does not suit an input of shape {list(x.shape)}")
    # Past rank 2, onnxruntime counts the features on axis 1, yet cycles through them along the flat tensor.
    return table if x.rank <= 2 else compute(x.shape[1:], lambda i: table[flatten(i, x.shape[1:]) % len(values)])


@lowers("Scaler", domain=ML)
def scaler(x: Tensor, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Tensor:
    dtype = real_type(x.dtype)
    offsets, scales = _per_feature("offset", offset, x, dtype), _per_feature("scale", scale, x, dtype)
    return elementwise(lambda x, offset, scale: ((x.cast(dtype) - offset) * scale).cast(F32), x, offsets, scales)


@lowers("Normalizer", domain=ML)
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    require(x.rank in (1, 2), f"the input must have rank 1 or 2, not shape {list(x.shape)}")
    x = x.cast(F32)
    if norm in ("L1", "L2"):
        return lp_normalization(x, p=1 if norm == "L1" else 2)
    if norm != "MAX":
        raise ValueError(f"norm must be MAX, L1 or L2, not '{norm}'")
    peak = x.map(lambda x: where(apply(Op.IS_NAN, x), -math.inf, x)).reduce(Op.MAX, [-1])
    return elementwise(lambda x, peak: where(equal(peak, 0), x, x / peak), x, peak)


@pointwise("Binarizer", domain=ML)
def binarizer(x: Expr, *, threshold: float = 0.0) -> Expr:
    return (x.cast(real_type(x.dtype)) > threshold).cast(x.dtype)


@lowers("Imputer", domain=ML)
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    if x.dtype.is_float:
        name, values, missing = "imputed_value_floats", imputed_value_floats, replaced_value_float
    else:
        name, values, missing = "imputed_value_int64s", imputed_value_int64s, replaced_value_int64

    def imputed(x: Expr, substitute: Expr) -> Expr:
        return where(apply(Op.IS_NAN, x) if math.isnan(missing) else equal(x, missing), substitute, x)

    return elementwise(imputed, x, _per_feature(name, values, x, x.dtype))


@lowers("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    require(x.rank > 0, "the input must have an axis of features")
    rows, flat = x.reshape([1, x.size]) if x.rank == 1 else x, indices.reshape([indices.size])
    return compute(
        [*rows.shape[:-1], flat.size], lambda i: rows[*i[:-1], checked_index(flat[i[-1]].cast(INDEX), x.shape[-1])]
    )


@lowers("FeatureVectorizer", domain=ML)
def feature_vectorizer(*parts: Tensor, inputdimensions: Sequence[int] = ()) -> Tensor:
    """Each input is cut, or padded with zeros, to its stated number of features."""
    if len(inputdimensions) != len(parts):
        raise ValueError(f"inputdimensions must have one size for each of the {len(parts)} inputs")
    tables = zip(map(as_rows, parts), inputdimensions, strict=True)
    return concat(*(pad_to(rows, [rows.shape[0], width]) for rows, width in tables), axis=1)


def _looked_up(x: Tensor, keys: Array, values: Array, default: Array) -> Tensor:
    """For each element, the value of the first key that equals it, found by bisection. NaN equals NaN."""
    if keys.shape != values.shape or keys.size == 0:
        raise ValueError(f"it has {keys.size} keys and {values.size} values")
    if keys.dtype != x.dtype.numpy:
        raise ValueError(f"its keys are {keys.dtype}, but its input is {x.dtype}")
    distinct, firsts = np.unique(keys, return_index=True)
    ordered, count = constant(distinct).map(sort_key), len(distinct)
    table = constant(np.append(values[firsts], default.astype(values.dtype).reshape(1)))

    def value_of(element: Expr) -> Expr:
        key, found = sort_key(element), lift(0)
        for step in reversed(range((count - 1).bit_length())):
            probe = minimum(found + (1 << step), count - 1)
            found = where(ordered[probe] <= key, probe, found)
        return table[where(equal(ordered[found], key), found, count)]

    return x.map(value_of)


@lowers("OneHotEncoder", domain=ML)
def one_hot_encoder(
    x: Tensor, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Tensor:
    refuse_strings(cats_strings=cats_strings)
    count = len(cats_int64s)
    # Backwards, since a category that is repeated takes its last place.
    categories, places = np.array(cats_int64s[::-1], np.int64), np.arange(count, dtype=np.int32)[::-1]
    found = _looked_up(x.cast(I64), categories, places, np.array(-1))
    if x.dtype.is_float:
        found = elementwise(lambda x, place: where(apply(Op.IS_NAN, x), -1, place), x, found)
    if not zeros:
        found = found.map(lambda place: checked(place >= 0, place, failure("a value is in none of the categories")))
    return compute([*x.shape, count], lambda i: equal(found[i[:-1]], i[-1].cast(I32)).cast(F32))


def _listed(tensor: Array | None, floats: Sequence[float], integers: Sequence[int]) -> Array:
    if tensor is not None:
        return tensor.reshape(-1)
    return np.array(floats, np.float32) if floats else np.array(integers, np.int64)


@lowers("LabelEncoder", domain=ML, since=2)
def label_encoder(
    x: Tensor,
    *,
    keys_floats: Sequence[float] = (),
    keys_int64s: Sequence[int] = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Array | None = None,
    values_floats: Sequence[float] = (),
    values_int64s: Sequence[int] = (),
    values_strings: Sequence[str] = (),
    values_tensor: Array | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "",
    default_tensor: Array | None = None,
    opset: int,
) -> Tensor:
    refuse_strings(keys_strings=keys_strings, values_strings=values_strings)
    keys, values = _listed(keys_tensor, keys_floats, keys_int64s), _listed(values_tensor, values_floats, values_int64s)
    if default_tensor is None:  # each of the other defaults serves exactly its own type
        own = {"float32": default_float, "int64": default_int64}
        default_tensor = np.array(own.get(values.dtype.name, -0.0 if values.dtype.kind == "f" else -1))
    if opset < 4 and keys.shape == values.shape:  # onnxruntime finds a key of NaN only from then on
        values = np.where(np.isnan(keys), default_tensor, values).astype(values.dtype)
    return _looked_up(x, keys, values, default_tensor)
