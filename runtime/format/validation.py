"""Checking every range and index of a plan before the driver sees it. What the shaders do is not checked."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

from vkplan.runtime.format.errors import PlanError
from vkplan.runtime.format.formulas import OPERATORS, Formula, evaluate, symbols_in
from vkplan.runtime.format.records import (
    ALIGNMENT,
    Bind,
    Branch,
    Check,
    Constant,
    Copy,
    Dispatch,
    Fill,
    PlanRecord,
    Port,
    Repeat,
    Sample,
    Span,
    State,
    Step,
    While,
)
from vkplan.runtime.format.tilings import Tiling

MAX_NESTING = 64  # of steps in steps
MAX_FORMULA_DEPTH = 256
MAX_SYMBOLS = 4000  # they fit the smallest uniform buffer that Vulkan allows
MAX_RANK = 64  # NumPy's

_TEXEL_BYTES = {"rgba32f": 16, "rgba16f": 8, "r32f": 4}
_SPIRV_MAGIC = b"\x03\x02\x23\x07"
_DTYPE = re.compile(r"bool|u?int\d+|b?float\d\w*|complex\d+")
COMPARABLE = re.compile(r"bool|u?int(8|16|32|64)|b?float16|float32|float64")  # the types whose values a sample can hold


def validate(plan: PlanRecord) -> None:
    _require(not any(variant.alternatives for variant in plan.alternatives), "a variant has variants of its own")
    for variant in (plan, *plan.alternatives):
        _Validator(variant).check()


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise PlanError(f"the plan is damaged: {otherwise}")


def _itemsize_of(dtype: str) -> int:
    """A name's first number is its bits. A narrower element than a byte has one to itself."""
    bits = re.search(r"\d{1,3}", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1


def _is_word(number: int) -> bool:
    return -(1 << 31) <= number < 1 << 32


class _Validator:
    def __init__(self, plan: PlanRecord) -> None:
        self.plan = plan
        self.settable = {symbol.name for symbol in plan.symbols}
        self.symbols = set(self.settable)  # and the derived sizes that have been checked
        self.bare_axes = {axis for port in plan.inputs_and_pasts for axis in port.shape if isinstance(axis, str)}
        self.given = set(self.bare_axes)
        self.is_repacking = False

    def check(self) -> None:
        plan = self.plan
        _require(len(self.symbols) == len(plan.symbols) <= MAX_SYMBOLS, "its symbols repeat or are too many")
        for symbol in plan.symbols:
            in_order = -(1 << 31) <= symbol.low <= symbol.high < 1 << 31
            _require(in_order and symbol.multiple > 0, f"symbol '{symbol.name}' has no valid range")
        _require(all(block.nbytes >= 0 for block in plan.blocks), "a block has a negative size")
        self.check_derived()
        self.check_data()
        self.check_ports(plan.inputs, "input")
        _require(self.bare_axes <= self.settable, "an input's axis is a derived size")
        self.check_ports(plan.outputs)
        _require(len({state.past.name for state in plan.states}) == len(plan.states), "two states share a name")
        for state in plan.states:
            self.check_state(state)
        for port in (*plan.inputs_and_pasts, *plan.outputs):
            what = f"'{port.name}' has type {port.dtype} and {port.itemsize}-byte items"
            _require(port.itemsize == _itemsize_of(port.dtype), what)
        if plan.status:
            self.check_span(plan.status, "control")
        for probe in plan.probes:
            self.check_span(probe.verdict, "control")
        self.check_steps(plan.steps, 0)
        for dispatch in plan.setup:
            self.check_dispatch(dispatch)
            _require(all(type(size) is int for size in (*dispatch.grid, dispatch.when)), "a setup grid is not fixed")
        self.check_repacking()
        _require(self.symbols <= self.given, f"nothing gives a value to {sorted(self.symbols - self.given)}")
        for tensor in plan.tensors:
            self.check_formulas(tensor.shape, any_symbol=True)
        if plan.sample:
            self.check_sample(plan.sample)
        for tiling in plan.tilings:
            self.check_tiling(tiling)

    def check_tiling(self, tiling: Tiling) -> None:
        inputs, outputs = ({port.name: port.shape for port in ports} for ports in (self.plan.inputs, self.plan.outputs))
        _require(tiling.inputs and min(tiling.alignment, tiling.multiple) > 0, "a tiling has no input or no alignment")
        for name, axis in tiling.inputs:
            _require(0 <= axis < len(inputs.get(name, ())), f"'{name}' has no axis {axis}")
            size = inputs[name][axis]
            has_sizes = isinstance(size, int) or any(each.name == size and each.sizes for each in self.plan.symbols)
            _require(has_sizes, f"a tiling cuts axis {axis} of '{name}', which has no range")
        for field in tiling.fields:
            _require(0 <= field.axis < len(outputs.get(field.output, ())), f"'{field.output}' has no axis {field.axis}")
            in_range = min(field.elements, field.per) > 0 and min(field.before, field.after) >= 0
            _require(in_range, f"'{field.output}' has a wrong stride or margin")

    def check_sample(self, sample: Sample) -> None:
        inputs, outputs = ({port.name: port for port in ports} for ports in (self.plan.inputs, self.plan.outputs))
        _require(sorted(each.name for each in sample.inputs) == sorted(inputs), "its sample has other inputs")
        for given in sample.inputs:
            port, what = inputs[given.name], f"its sample of '{given.name}'"
            _require(len(given.shape) == len(port.shape) and port.holds(given.shape), f"{what} has a wrong shape")
            nbytes = math.prod(given.shape) * port.itemsize
            fills = min(nbytes, 1) <= len(given.data) <= nbytes and len(given.data) % port.itemsize == 0
            _require(fills, f"{what} has a wrong length")
        for expected in sample.outputs:
            _require(expected.name in outputs, "its sample has other outputs")
            port, what = outputs[expected.name], f"its sample of '{expected.name}'"
            _require(len(expected.shape) <= len(port.shape) and port.holds(expected.shape), f"{what} has a wrong shape")
            in_range = 0 < expected.stride < 1 << 63 and 0 <= expected.allowance < math.inf
            _require(in_range, f"{what} has a wrong stride or allowance")
            count = len(range(0, math.prod(expected.shape), expected.stride)) if COMPARABLE.fullmatch(port.dtype) else 0
            _require(len(expected.data) in (0, 8 * count), f"{what} has a wrong length")

    def check_derived(self) -> None:
        for size in self.plan.derived:
            self.check_formulas([size.formula])
            _require(
                size.name not in self.symbols and len(self.symbols) < MAX_SYMBOLS, "its sizes repeat or are too many"
            )
            self.symbols.add(size.name)
            self.given.add(size.name)

    def check_data(self) -> None:
        plan = self.plan
        self.check_constants(plan.constants)
        for image in plan.images:
            _require(image.width > 0 and image.height > 0, "an image is empty")
            nbytes = image.width * image.height * _TEXEL_BYTES[image.format]
            _require(image.data is None or memoryview(image.data).nbytes == nbytes, "an image's data does not fit it")
        for shader in plan.shaders:
            code = shader.spirv
            _require(code[:4] == _SPIRV_MAGIC and len(code) >= 20 and len(code) % 4 == 0, "a shader is not SPIR-V")
            sizes_hold = shader.invocations > 0 and shader.shared_bytes >= 0 and shader.subgroup_size >= 0
            _require(sizes_hold and shader.invocations % (shader.subgroup_size or 1) == 0, "a shader has a wrong size")

    def check_constants(self, constants: tuple[Constant, ...], role: str | None = None) -> None:
        for constant in constants:
            self.check_span(constant.span, role)
            _require(memoryview(constant.data).nbytes <= constant.span.nbytes, "a constant overflows its span")
        filled = sorted((c.span.block, c.span.offset, memoryview(c.data).nbytes) for c in constants)
        for (block, offset, nbytes), following in pairwise(filled):
            _require((block, offset + nbytes) <= following[:2], "two constants overlap")

    def check_repacking(self) -> None:
        plan = self.plan
        staging = [number for number, block in enumerate(plan.blocks) if block.role == "staging"]
        _require(staging == [len(plan.blocks) - 1] * bool(plan.repacking), "its staging block is out of place")
        self.is_repacking = True
        for each in plan.repacking:
            self.check_constants(each.constants, "staging")
        for dispatch in plan.repacking_dispatches:
            self.check_dispatch(dispatch)
            is_fixed = all(type(size) is int and size > 0 for size in dispatch.grid) and dispatch.when == 1
            _require(is_fixed, "a grid of its repacking is not fixed")
            resources = (binding.resource for binding in dispatch.bindings)
            roles = {plan.blocks[each.block].role if isinstance(each, Span) else None for each in resources}
            _require(roles and roles <= {"staging", "weights"}, "its repacking binds something other than weights")
        self.is_repacking = False

    def check_state(self, state: State) -> None:
        past, present, room = state.past, state.present, state.room
        what, itemsize = f"state '{past.name}'", 2 if state.as_halves else past.itemsize
        for port in (past, present):
            self.check_ports((replace(port, itemsize=itemsize),), "state")
        forms = {(port.dtype, port.itemsize, len(port.shape), port.span.nbytes, port.rank) for port in (past, present)}
        _require(len(forms) == 1 and past.rank is None, f"{what} differs from its present")
        _require(not any(isinstance(axis, tuple) for axis in past.shape), f"{what} has a derived size")
        _require(not state.as_halves or (room and past.dtype == "float32"), f"{what} cannot be halves")
        if room:
            fits = len(room) == len(past.shape) and replace(past, itemsize=itemsize).holds(room)
            _require(fits and past.span == present.span, f"{what} does not fit its span")
        else:
            _require(not past.span.overlaps(present.span), f"{what} overlaps its present")
        if rows := state.overwritten:
            _require(0 <= rows.axis < len(room), f"{what} has no axis {rows.axis}")
            self.check_formulas([rows.first, rows.end])

    def check_ports(self, ports: tuple[Port, ...], role: str | None = None) -> None:
        _require(len({port.name for port in ports}) == len(ports), "two inputs or two outputs share a name")
        for port in ports:
            self.check_span(port.span, role)
            self.check_formulas([*port.shape, port.rank or 0])
            _require(_DTYPE.fullmatch(port.dtype) and port.itemsize > 0, f"'{port.name}' has an unknown type")
            _require(len(port.shape) <= MAX_RANK, f"'{port.name}' has too many axes")
            if not any(map(symbols_in, port.shape)):
                shape = [evaluate(axis, {}) for axis in port.shape]
                _require(port.holds(shape), f"'{port.name}' does not fit its span")

    def check_span(self, span: Span, role: str | None = None) -> None:
        _require(0 <= span.block < len(self.plan.blocks), f"there is no block {span.block}")
        block = self.plan.blocks[span.block]
        inside = span.offset >= 0 and 0 < span.nbytes <= block.nbytes - span.offset
        _require(inside, "a span is empty or outside its block")
        _require(span.offset % ALIGNMENT == 0 and span.nbytes % 16 == 0, "a span is misaligned")
        _require(role in (None, block.role), f"block {span.block} should have the role {role}")
        _require(self.is_repacking or block.role != "staging", "its staging block is used after the repacking")

    def check_formulas(self, formulas: Iterable[Formula], depth: int = 0, any_symbol: bool = False) -> None:
        _require(depth <= MAX_FORMULA_DEPTH, "a formula is nested too deeply")
        for formula in formulas:
            if isinstance(formula, tuple):
                known = formula and isinstance(formula[0], str) and formula[0] in OPERATORS
                _require(known and OPERATORS[str(formula[0])][0] == len(formula) - 1, "a formula has a wrong operator")
                self.check_formulas(formula[1:], depth + 1, any_symbol)
            elif isinstance(formula, str):
                _require(any_symbol or formula in self.symbols, f"there is no symbol '{formula}'")
            else:
                _require(isinstance(formula, int) and abs(formula) <= 1 << 64, "a formula has a wrong number")

    def check_steps(self, steps: tuple[Step, ...], depth: int) -> None:
        _require(depth <= MAX_NESTING, "its steps are nested too deeply")
        for step in steps:
            match step:
                case Dispatch():
                    self.check_dispatch(step)
                case Copy(source, destination):
                    self.check_span(source)
                    self.check_span(destination)
                    apart = abs(source.offset - destination.offset) >= min(source.nbytes, destination.nbytes)
                    _require(source.block != destination.block or apart, "a copy overlaps itself")
                case Fill(span, word):
                    self.check_span(span)
                    _require(_is_word(word), "a fill's word is wider than 32 bits")
                case Repeat(count, body):
                    self.check_formulas([count])
                    self.check_steps(body, depth + 1)
                case Branch(condition, then, otherwise):
                    if isinstance(condition, Span):
                        self.check_span(condition, "control")
                    else:
                        self.check_formulas([condition])
                    self.check_steps(then + otherwise, depth + 1)
                case While(flag, body):
                    self.check_span(flag, "control")
                    self.check_steps(body, depth + 1)
                case Bind(symbol, source):
                    _require(symbol in self.settable, f"there is no symbol '{symbol}'")
                    self.check_span(source, "control")
                    self.given.add(symbol)
                case Check(condition):
                    self.check_formulas([condition])

    def check_dispatch(self, dispatch: Dispatch) -> None:
        images = self.plan.images
        _require(0 <= dispatch.shader < len(self.plan.shaders), f"there is no shader {dispatch.shader}")
        _require(len(dispatch.grid) == 3, "a grid does not have three axes")
        is_flat = dispatch.grid[2] == 1
        _require(dispatch.slice_multiple == 0 or (dispatch.slice_multiple > 0 and is_flat), "a grid cannot be sliced")
        _require(all(map(_is_word, dispatch.constants)), "a specialisation constant is wider than 32 bits")
        self.check_formulas([*dispatch.grid, dispatch.when, dispatch.flops, dispatch.nbytes])
        _require([b.resource for b in dispatch.bindings].count("parameters") <= 1, "the parameters are bound twice")
        for binding in dispatch.bindings:
            if isinstance(binding.resource, Span):
                self.check_span(binding.resource)
            elif isinstance(binding.resource, int):
                _require(0 <= binding.resource < len(images), f"there is no image {binding.resource}")
                _require(not binding.written or images[binding.resource].data is None, "a constant image is written")
