"""The table of what `vkplan devices --check` runs: a row for each family of kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from numpy.random import Generator

from vkplan.runtime.format.records import Dispatch
from vkplan.runtime.format.target import (
    BF16_MATRICES,
    COOPERATIVE_MATRIX,
    INT8,
    ROWS_IN_QUADS,
    SUMS_HALVES,
    WORKGROUP_FENCES,
)
from vkplan.runtime.plan import Plan
from vkplan.verification import specimens

_TOLERANCES = {"fp32": 2e-5, "fp16": 5e-3}


@dataclass(frozen=True)
class Family:
    name: str
    specimen: Callable[[Generator], specimens.Specimen]
    kernel: str | None  # that must be seen to run; None for any
    algorithm: str | None = None
    precision: Literal["fp32", "fp16"] = "fp32"
    storage: Literal["buffer", "image"] = "buffer"
    splits_sums: bool = False
    needs: tuple[str, ...] = ()  # features of the device
    is_exact: bool = False
    rate: Literal["bytes", "arithmetic"] | None = "bytes"  # what limits its speed; None if that is of no interest

    @property
    def tolerance(self) -> float:
        """For any one float, as a share of the largest. Integers must be exact."""
        return 0 if self.is_exact else _TOLERANCES[self.precision]

    def includes(self, dispatch: Dispatch, plan: Plan) -> bool:
        """Whether the compiler really made a kernel of this family."""
        binds_image = any(isinstance(binding.resource, int) for binding in dispatch.bindings)
        return (
            self.kernel in (None, dispatch.kernel)
            and binds_image == (self.storage == "image")
            and (WORKGROUP_FENCES in plan.features or not self.splits_sums)
        )


_MATRICES = (COOPERATIVE_MATRIX,)
_PIECES = (BF16_MATRICES, ROWS_IN_QUADS)

FAMILIES = (
    Family("elementwise", specimens.arithmetic, "elementwise"),
    Family("transpose", specimens.transposition, "transpose", is_exact=True),
    Family("reduce", specimens.softmax, "reduce"),
    Family("prefix", specimens.running_sum, "prefix"),
    Family("scatter", specimens.colliding_updates, "scatter"),
    Family("sieve", specimens.overlapping_boxes, "sieve", is_exact=True, rate=None),
    Family("serial", specimens.depthwise_windows, "reduce", "serial"),
    Family("strips", specimens.depthwise_windows, "strips", "strips"),
    Family("tiled fp32", specimens.products, "tiled", "tiled", rate="arithmetic"),
    Family("tiled fp16", specimens.products, "tiled", "tiled", "fp16", rate="arithmetic"),
    Family("tiled integers", specimens.integer_product, "tiled", "tiled", rate="arithmetic"),
    Family("halves", specimens.products, "halves", "halves", "fp16", needs=SUMS_HALVES, rate="arithmetic"),
    Family("halves windows", specimens.windows, "halves", "halves", "fp16", needs=SUMS_HALVES, rate="arithmetic"),
    Family("winograd", specimens.windows, "winograd", "winograd", "fp16", rate="arithmetic"),
    Family("direct fp32", specimens.products, "direct", "direct", rate="arithmetic"),
    Family("direct fp16", specimens.products, "direct", "direct", "fp16", rate="arithmetic"),
    Family("split sums", specimens.long_sums, None, splits_sums=True, needs=(WORKGROUP_FENCES,), rate="arithmetic"),
    Family("matrix", specimens.products, "matrix", "matrix", "fp16", needs=_MATRICES, rate="arithmetic"),
    Family("matrix fp32", specimens.products, "matrix", "matrix", needs=_PIECES, rate="arithmetic"),
    Family("halo", specimens.windows, "halo", "halo", "fp16", needs=_MATRICES, rate="arithmetic"),
    Family("halo fp32", specimens.windows, "halo", "halo", needs=_PIECES, rate="arithmetic"),
    Family("matrix int8", specimens.integer_product, "matrix", "matrix", needs=(INT8,), rate="arithmetic"),
    Family("halo int8", specimens.quantised_windows, "halo", "halo", needs=(INT8,), rate="arithmetic"),
    Family("matrix 4-bit", specimens.quantised_layer, "matrix", "matrix", "fp16", needs=_MATRICES, rate="arithmetic"),
    Family("matvec 4-bit", specimens.one_quantised_row, "matvec", None, "fp16", rate=None),
    Family("matvec fp32", specimens.products, "matvec", "matvec"),
    Family("resident", specimens.grouped_windows, "resident", "resident", "fp16", needs=(ROWS_IN_QUADS,)),
    Family("attention", specimens.attention, "attention", None, "fp16", needs=_MATRICES, rate="arithmetic"),
    Family("attention fp32", specimens.attention, "attention", "attention", rate="arithmetic"),
    Family("split attention", specimens.decoding, "split_attention", None, "fp16"),
    Family("split attention fp32", specimens.decoding, "split_attention"),
    Family("images fp32", specimens.depthwise_windows, None, storage="image"),
    Family("images fp16", specimens.depthwise_windows, None, None, "fp16", storage="image"),
    Family("int64", specimens.wide_integers, "elementwise", rate=None),
    Family("fp16 rounding", specimens.ties_between_halves, "elementwise", is_exact=True, rate=None),
    Family("special values", specimens.special_values, "elementwise", rate=None),
)
