import numpy as np
import pytest

from vkplan.compiler.ir import dtypes, scalar
from vkplan.compiler.ir.evaluate import Evaluator
from vkplan.compiler.ir.indexing import axes_for
from vkplan.compiler.ir.number_formats import decode, encode, round_to
from vkplan.compiler.ir.values import Value

TYPES = [each for each in vars(dtypes).values() if isinstance(each, dtypes.DType) and each is not dtypes.INDEX]
NARROW = [dtype for dtype in TYPES if dtype.bits < 32]
NARROW_FLOATS = [dtype for dtype in NARROW if dtype.is_float]


def tabulate(function, data, dtype):
    index = axes_for(data.shape)
    return Evaluator().tabulate(function(Value.constant("x", data)[index], dtype), index)


def every_code(dtype):
    bits = {dtypes.BOOL: 1, dtypes.F6_E2M3: 6, dtypes.F6_E3M2: 6}.get(dtype, dtype.bits)
    return np.arange(1 << bits, dtype=np.uint32)


def numbers_of(codes, dtype):
    with np.errstate(invalid="ignore"):
        return codes.astype(f"u{dtype.numpy.itemsize}").view(dtype.numpy).astype(dtype.register.numpy)


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)
    numbers = ~np.isnan(expected) & (expected != 0 if actual.dtype.kind != "f" else True)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_every_code_decodes_and_encodes_back(dtype):
    codes = every_code(dtype)
    numbers = tabulate(decode, codes, dtype)
    assert_identical(numbers, numbers_of(codes, dtype))
    np.testing.assert_array_equal(tabulate(encode, numbers, dtype), codes, strict=True)


@pytest.mark.parametrize("dtype", [dtypes.U32, dtypes.I32, dtypes.F32], ids=str)
def test_whole_words_keep_their_bits(dtype):
    words = np.random.default_rng(0).integers(0, 1 << 32, 1000, np.uint32)
    assert tabulate(decode, words, dtype).tobytes() == words.tobytes()
    np.testing.assert_array_equal(tabulate(encode, words.view(dtype.numpy), dtype), words, strict=True)


@pytest.mark.parametrize("dtype", NARROW_FLOATS, ids=str)
def test_rounding_on_both_sides_of_every_midpoint(dtype):
    grid = numbers_of(every_code(dtype), dtype)
    grid = np.unique(grid[np.isfinite(grid)]).astype(np.float64)
    midpoints = np.append((grid[1:] + grid[:-1]) / 2, grid[-1] + (grid[-1] - grid[-2]) / 2).astype(np.float32)
    neighbours = [np.nextafter(midpoints, np.float32(side)) for side in (-np.inf, np.inf)]
    anything = np.random.default_rng(0).integers(0, 1 << 32, 20_000, np.uint32).view(np.float32)
    x = np.concatenate([midpoints, *neighbours, anything, np.float32([0, np.inf, np.nan, 3.4e38])])
    x = np.concatenate([x, -x])
    if dtype is dtypes.F8_E8M0:  # releases of ml_dtypes round float32's subnormals differently
        x = x[~((x > 0) & (x < np.finfo(np.float32).tiny))]
    actual, expected = tabulate(round_to, x, dtype), scalar.convert(x, dtype)
    np.testing.assert_array_equal(actual[np.isnan(x)], expected[np.isnan(x)])
    assert_identical(actual[~np.isnan(x)], expected[~np.isnan(x)])


@pytest.mark.parametrize("dtype", [dtype for dtype in NARROW if dtype.kind in ("int", "uint")], ids=str)
def test_integers_wrap(dtype):
    x = np.arange(-70_000, 70_000, 7).astype(dtype.register.numpy)
    assert_identical(tabulate(round_to, x, dtype), scalar.convert(x, dtype))
