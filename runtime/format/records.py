"""The records of a plan: a small program over SPIR-V and byte ranges."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

from vkplan.runtime.format.formulas import Bounds, Formula, Sizes, bounds, evaluate
from vkplan.runtime.format.packing import Packing
from vkplan.runtime.format.target import Target
from vkplan.runtime.format.tilings import Tiling

ALIGNMENT = 256


@dataclass(frozen=True)
class Symbol:
    """A size that varies between runs. Symbol n of a plan is 32-bit word n of the parameter buffer.

    Its value comes from the input axes whose formula is its bare name, or else from a Bind step.
    """

    name: str
    low: int
    high: int
    multiple: int = 1

    def allows(self, value: int) -> bool:
        return self.low <= value <= self.high and value % self.multiple == 0

    @property
    def sizes(self) -> range:
        return range(self.low + -self.low % self.multiple, self.high + 1, self.multiple)

    @property
    def range_text(self) -> str:
        return f"from {self.low} to {self.high}" + (f" and a multiple of {self.multiple}" if self.multiple > 1 else "")


@dataclass(frozen=True)
class Derived:
    """A size that follows from the symbols and from earlier derived sizes. Formulas use its name as a symbol's."""

    name: str
    formula: Formula


@dataclass(frozen=True)
class Block:
    """One buffer. The host reads "control" blocks, which hold flags, bound sizes and the status word.

    Only the last can be "staging". It exists during the rounds of repacking, and nothing else refers to it.
    """

    role: Literal["input", "output", "arena", "weights", "control", "state", "staging"]
    nbytes: int


@dataclass(frozen=True)
class Span:
    """A non-empty range of a block. It starts at a multiple of ALIGNMENT and is a multiple of 16 bytes long."""

    block: int
    offset: int
    nbytes: int

    def overlaps(self, other: Span) -> bool:
        starts_in_time = self.offset < other.offset + other.nbytes and other.offset < self.offset + self.nbytes
        return self.block == other.block and starts_in_time


@dataclass(frozen=True)
class Constant:
    """Bytes that are put at the start of a span when the plan is loaded."""

    span: Span
    data: bytes | memoryview
    packing: Packing | None = field(default=None, compare=False)  # for linking; a file holds only what is compared


@dataclass(frozen=True)
class Image:
    width: int
    height: int
    format: Literal["rgba32f", "rgba16f", "r32f"]
    data: bytes | memoryview | None = None  # weights, row by row
    packing: Packing | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Port:
    """An input or output: dense, row-major and little-endian from the start of its span."""

    name: str
    dtype: str  # NumPy's or ml_dtypes' name
    itemsize: int
    shape: tuple[Formula, ...]
    span: Span
    rank: Formula | None = None  # of an output, if it varies: how many of the last axes a run has, or -1 for no tensor

    def holds(self, shape: Sequence[int]) -> bool:
        # NumPy refuses even an empty array if its other axes multiply to more than it can address.
        possible = min(shape, default=0) >= 0 and math.prod(filter(None, shape)) * self.itemsize < 1 << 63
        return possible and math.prod(shape) * self.itemsize <= self.span.nbytes


@dataclass(frozen=True)
class Rows:
    axis: int
    first: Formula
    end: Formula


@dataclass(frozen=True)
class State:
    """An input that the session keeps, and the output that takes its place once a run has succeeded."""

    past: Port
    present: Port
    room: tuple[int, ...] = ()  # if a run appends in place: both lie in one span, with the strides of this shape
    as_halves: bool = False  # float32 that is stored as float16
    optional: bool = False  # a present without elements leaves the past as it is
    overwritten: Rows | None = None  # of the past, by a run that appends within a buffer of one size

    @property
    def is_appended(self) -> bool:
        """Whether it grows in place. Runs then write each row before they read it."""
        return bool(self.room) and self.past.shape != self.present.shape


@dataclass(frozen=True)
class Shader:
    spirv: bytes
    glsl: str
    invocations: int
    shared_bytes: int = 0
    subgroup_size: int = 0  # if not 0, the shader needs full subgroups of just this size


@dataclass(frozen=True)
class Binding:
    """What a shader sees at one slot of descriptor set 0."""

    # An image is a sampled image when read and a storage image when written; parameters are a uniform buffer.
    resource: Span | int | Literal["parameters"]  # an int indexes the plan's images
    written: bool = False


@dataclass(frozen=True)
class Dispatch:
    shader: int
    bindings: tuple[Binding, ...]  # by slot
    grid: tuple[Formula, Formula, Formula]  # workgroups; any may be zero
    constants: tuple[int, ...] = ()  # 32-bit specialisation constants, by id
    when: Formula = 1  # of a kernel's variants, only those whose guard holds are run
    # These five are for people.
    kernel: str = ""
    nodes: tuple[str, ...] = ()
    algorithm: str = ""
    schedule: str = ""
    reason: str = ""
    flops: Formula = 0  # these two decide where long work is cut
    nbytes: Formula = 0
    # If not 0, the grid may run as slices of a multiple of this many workgroups, counted row by row.
    # Its shader then adds the push constant to its workgroup's number.
    slice_multiple: int = 0
    # For people too.
    formats: str = ""  # of a product's factors, and of its multiplications
    estimated_registers: int | None = None  # of an invocation


@dataclass(frozen=True)
class Round:
    """A part of making a variant's weights from those that the file stores. It ends before the next one starts."""

    constants: tuple[Constant, ...]  # for the staging block, which keeps what earlier rounds left elsewhere in it
    dispatches: tuple[Dispatch, ...]  # with fixed grids, in any order; they bind only staging and weights


@dataclass(frozen=True)
class Barrier:
    """Every earlier shader and transfer finishes, and its writes are visible, before any later one starts."""


@dataclass(frozen=True)
class Copy:
    source: Span
    destination: Span


@dataclass(frozen=True)
class Fill:
    span: Span
    word: int


@dataclass(frozen=True)
class Repeat:
    count: Formula
    body: tuple[Step, ...]


@dataclass(frozen=True)
class Branch:
    """Choose by a formula, or by whether the first word of a control span is non-zero."""

    condition: Span | Formula
    then: tuple[Step, ...]
    otherwise: tuple[Step, ...]


@dataclass(frozen=True)
class While:
    """Run the body for as long as the first word of a control span is non-zero."""

    condition: Span
    body: tuple[Step, ...]


@dataclass(frozen=True)
class Bind:
    """Give a symbol the int32 at the start of a control span; outside its range, fail with the message."""

    symbol: str
    source: Span
    message: str
    dimension: str = ""  # under which the model can be compiled with a wider range


@dataclass(frozen=True)
class Check:
    """Fail the run unless the formula is non-zero."""

    condition: Formula
    message: str


# Repeat, Branch, While and Bind imply a barrier before and after themselves and between iterations.
Step: TypeAlias = Dispatch | Barrier | Copy | Fill | Repeat | Branch | While | Bind | Check


@dataclass(frozen=True)
class TensorInfo:
    """How one tensor is held and why. For people: the runtime does not read it."""

    name: str
    shape: tuple[Formula, ...]
    dtype: str
    role: str  # as a block's
    storage: str  # "buffer" or "image"
    elempack: int
    format: str  # the stored number format
    inner_axis: int
    reason: str
    nbytes: int
    span: Span | None
    lifetime: tuple[int, int]  # the first and last dispatch that use it
    readers: tuple[int, ...] = ()  # dispatches
    writers: tuple[int, ...] = ()
    image: int | None = None  # its place, if that is not a span


@dataclass(frozen=True)
class Remedy:
    """A plan that is compiled with the range from 0 to `high` for the dimension does not have this fault."""

    fault: int  # as the status word gives it
    dimension: str
    high: int


@dataclass(frozen=True)
class Probe:
    """A feature that no driver states. If the first word of the control span is not zero after setup, it is absent."""

    feature: str
    verdict: Span


@dataclass(frozen=True)
class Given:
    """An input of a sample. Its bytes are repeated, the last time in part, until they fill the shape."""

    name: str
    shape: tuple[int, ...]
    data: bytes


@dataclass(frozen=True)
class Expected:
    """An output of a sample. It agrees if it has this shape and these infinities and NaNs, and the rest is near."""

    name: str
    shape: tuple[int, ...]
    stride: int
    data: bytes  # float64: the elements at 0, stride, 2 × stride and so on, counted row by row
    allowance: float  # the most that the Euclidean distance from those may be


@dataclass(frozen=True)
class Sample:
    """A session's first run, which shows whether a driver computes a variant rightly."""

    inputs: tuple[Given, ...]
    outputs: tuple[Expected, ...]


@dataclass(frozen=True)
class PlanRecord:
    """All that a plan file holds: its first variant, and any others."""

    target: Target
    precision: str
    features: tuple[str, ...]  # those of the target's that the shaders use
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    symbols: tuple[Symbol, ...]
    blocks: tuple[Block, ...]
    constants: tuple[Constant, ...]
    images: tuple[Image, ...]
    shaders: tuple[Shader, ...]
    steps: tuple[Step, ...]
    status: Span | None = None  # a control word, zero before a run; n afterwards means faults[n - 1]
    faults: tuple[str, ...] = ()
    tensors: tuple[TensorInfo, ...] = ()
    counts_runs: bool = False  # the parameter after the last symbol is how many runs the session has started
    setup: tuple[Dispatch, ...] = ()  # run once, at load, in any order
    derived: tuple[Derived, ...] = ()  # their low 32 bits are the parameters after the count of runs
    remedies: tuple[Remedy, ...] = ()
    probes: tuple[Probe, ...] = ()
    states: tuple[State, ...] = ()  # they are neither among the inputs nor among the outputs
    repacking: tuple[Round, ...] = ()  # at load, after the constants and before `setup`
    sample: Sample | None = None
    tilings: tuple[Tiling, ...] = ()
    alternatives: tuple[PlanRecord, ...] = ()  # the later variants, which have none of their own

    @property
    def dispatches(self) -> list[Dispatch]:
        """Those of a run."""
        return [step for step in walk(self.steps) if isinstance(step, Dispatch)]

    @property
    def dispatches_and_setup(self) -> list[Dispatch]:
        return [*self.dispatches, *self.setup]

    @property
    def repacking_dispatches(self) -> list[Dispatch]:
        return [dispatch for each in self.repacking for dispatch in each.dispatches]

    @property
    def blocks_read_by_shaders(self) -> set[int]:
        read = (binding.resource for each in self.dispatches for binding in each.bindings if not binding.written)
        return {resource.block for resource in read if isinstance(resource, Span)}

    @property
    def inputs_and_pasts(self) -> list[Port]:
        return [*self.inputs, *(state.past for state in self.states)]

    @property
    def tiled_axes(self) -> set[tuple[str, int]]:
        """By input and axis: those whose tiles can be joined, exactly or not."""
        return {place for tiling in self.tilings if tiling.fields for place in tiling.inputs}

    @property
    def derived_formulas(self) -> dict[str, Formula]:
        return {size.name: size.formula for size in self.derived}

    @cached_property
    def largest_sizes(self) -> dict[str, int]:
        return self.completed({symbol.name: symbol.high for symbol in self.symbols})

    @cached_property
    def size_bounds(self) -> dict[str, Bounds]:
        return self.bounds_given({})

    def bounds_given(self, known: Sizes) -> dict[str, Bounds]:
        found = {each.name: (known.get(each.name, each.low), known.get(each.name, each.high)) for each in self.symbols}
        for size in self.derived:
            found[size.name] = bounds(size.formula, found)
        return found

    def completed(self, sizes: Sizes) -> dict[str, int]:
        """The symbols' values, with the derived sizes that follow from them."""
        values = dict(sizes)
        for size in self.derived:
            values[size.name] = evaluate(size.formula, values)
        return values

    @property
    def arena_bytes(self) -> int:
        return sum(block.nbytes for block in self.blocks if block.role == "arena")


def walk(steps: Iterable[Step]) -> Iterator[Step]:
    """Yield the steps and all those nested in them, in program order."""
    for step in steps:
        yield step
        if isinstance(step, Repeat | While):
            yield from walk(step.body)
        elif isinstance(step, Branch):
            yield from walk(step.then + step.otherwise)
