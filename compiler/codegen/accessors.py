"""Builds a kernel: a template, and the generated functions through which it reaches memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from vkplan.compiler.codegen.emitter import Emitter
from vkplan.compiler.codegen.kernel import STATUS, Access, Kernel
from vkplan.compiler.codegen.kernel_expressions import Component, Read, Total
from vkplan.compiler.codegen.narrowing import Narrowing
from vkplan.compiler.codegen.reads import Reads
from vkplan.compiler.codegen.registers import most_held_words
from vkplan.compiler.codegen.signature import faults_of
from vkplan.compiler.codegen.traversal import Coordinate, Lane
from vkplan.compiler.codegen.two_words import vocabulary_for
from vkplan.compiler.codegen.writes import writes_for
from vkplan.compiler.ir.conditionals import checked, where
from vkplan.compiler.ir.expr import (
    FALSE,
    TRUE,
    Apply,
    Checked,
    Const,
    Dim,
    Expr,
    Result,
    RunNumber,
    SymbolRef,
    Var,
    dim,
    lift,
)
from vkplan.compiler.ir.indexing import extent
from vkplan.compiler.ir.named_sizes import NamedSize
from vkplan.compiler.ir.nodes import Bundled, Primitive, Store
from vkplan.compiler.ir.number_formats import encode
from vkplan.compiler.ir.rewriting import find, rewriting, substitution
from vkplan.compiler.ir.spans import terms_of
from vkplan.compiler.ir.values import Load, Value
from vkplan.runtime.format.records import Symbol
from vkplan.runtime.format.target import Target

_VECTORS = {1: "uint", 2: "uvec2", 4: "uvec4"}
_GETS = {1: Access.GET1, 2: Access.GET2, 4: Access.GET4}
_MOST_HELD_FOR_A_VECTOR = 32  # words


def at_lane(lane: Lane, bodies: Sequence[Expr], totals: Mapping[Expr, Expr] | None = None) -> list[Expr]:
    """The expressions at one lane. A lane beyond the end holds garbage, so it must not fail a check."""
    placed = list(map(substitution(lane.places | dict(totals or {})), bodies))
    if lane.valid is TRUE or not find(Checked, bodies):
        return placed
    excuse = rewriting(
        lambda x: checked(x.args[0] | ~lane.valid, x.args[1], x.message) if isinstance(x, Checked) else None
    )
    return list(map(excuse, placed))


def totals_at(bodies: Iterable[Expr], lane: int, shared: Sequence[int] = ()) -> dict[Expr, Expr]:
    """Each `result` as an element of the template's array `totalN`; the `shared` stages have one for all lanes."""
    results = (part for body in bodies for part in body.variables if isinstance(part, Result))
    return {
        part: Total(part.stage, 0 if part.stage in shared else lane + _lanes_on(part), part.dtype) for part in results
    }


def _lanes_on(result: Result) -> int:
    return result.offset if isinstance(result, Bundled) else 0


def stores_at(lanes: Sequence[Lane], stores: Sequence[Store], shared: Sequence[int] = ()) -> list[Store]:
    placed = []
    for number, lane in enumerate(lanes):
        totals = totals_at([store.body for store in stores], number, shared)
        guards = at_lane(lane, [store.guard for store in stores])
        for store, guard in zip(stores, guards, strict=True):
            if guard is FALSE:
                continue
            body, *index = at_lane(replace(lane, present=lane.present & guard), [store.body, *store.index], totals)
            guard &= lane.within(_spare_lanes(store, lane))
            placed.append(Store(store.target, tuple(index), body, guard, store.is_peak))
    return placed


def _spare_lanes(store: Store, lane: Lane) -> int:
    """A lane that would land in the target's padding is stored too, which keeps the vector whole."""
    axis, layout = lane.padded_axis, store.target.stored
    if axis is None or not store.index or store.index[layout.inner] is not axis:
        return 1
    alone = sum(axis in at.variables for at in store.index) == 1
    return layout.elempack if alone and extent(axis) == store.target.shape[layout.inner] else 1


class KernelBuilder:
    def __init__(self, node: Primitive, target: Target) -> None:
        self.target = target
        self.glsl = vocabulary_for(target)
        self.slice_multiple = 1
        self.masks_reads = False  # a guarded read is made anyway, at a safe place, so that no branch holds it back
        self._operands = {value: number for number, value in enumerate(node.inputs + node.outputs)}
        self._faults = faults_of(node)
        self._scratch: list[Value] = []
        self._accesses: dict[tuple[int, Access], None] = {}
        self._symbols: dict[Symbol | NamedSize, int] = {}
        self._uses_run_number = False
        self._code: list[str] = []
        self._peaks = {store.target: f"peak{n}" for n, store in enumerate(node.all_stores) if store.is_peak}
        self._code += [f"int {name} = 0;" for name in self._peaks.values()]  # of one invocation's stores

    def add(self, code: str) -> None:
        self._code.append(code)

    def define(self, **constants: Dim | bool | str) -> None:
        """Give the template its constants. One that varies between runs is worked out from the symbols."""
        for name, value in constants.items():
            if isinstance(value, Expr) and not isinstance(value, Const):
                body = Function(self, [], [value])
                body.finish(f"int find_{name.lower()}", f"return {body(value)};")
                value = f"find_{name.lower()}()"
            self.add(f"#define {name} {str(value).lower() if isinstance(value, bool) else value}")

    def define_afresh(self, is_needed: bool) -> None:
        """For afresh.glsl: whether the driver is to be kept from seeing that its result is zero."""
        self.define(HIDDEN_ZERO=self.glsl.helper("vk_hidden", "0") if is_needed else 0)

    def access(self, value: Value, kind: Access) -> str:
        """The name of a function that reads or writes raw words of an operand."""
        self._accesses[self._operands[value], kind] = None
        return f"{kind}_{self._operands[value]}"

    def add_scratch(self, value: Value) -> Value:
        self._operands[value] = len(self._operands)
        self._scratch.append(value)
        return value

    def run_number(self) -> str:
        self._uses_run_number = True
        return "uint(RUN_COUNT)"

    def parameter(self, size: Symbol | NamedSize) -> str:
        return f"SYMBOL{self._symbols.setdefault(size, len(self._symbols))}"

    def multiples_of(self, symbol: Symbol) -> str:
        name = self.parameter(symbol)
        return name if symbol.multiple == 1 else f"({name} / {symbol.multiple})"

    def fault(self, message: str) -> str:
        self._accesses[STATUS, Access.RAISE] = None
        return f"{Access.RAISE}_{STATUS}(0, uint(FAULT{self._faults.index(message)}));"

    def scalar_loader(self, name: str, coordinates: Sequence[Coordinate], value: Expr) -> None:
        body = Function(self, coordinates, [value])
        body.finish(f"{self.glsl.type_of(value.dtype)} {name}", f"return {body(value)};")

    def vector_loader(
        self, name: str, coordinates: Sequence[Coordinate], lanes: Sequence[Expr], in_fp32: bool = False
    ) -> None:
        """It returns four lanes as they are, eight as halves or sixteen as bytes; or eight `in_fp32`, as a mat2x4."""
        vector = vector_type(in_fp32)
        body = Function(self, coordinates, lanes)
        body.finish(f"{vector} {name}", f"return {vector}({_parts_of(lanes, body, in_fp32)});")

    def held_vector_loader(
        self, name: str, coordinates: Sequence[Coordinate], lanes: Sequence[Expr], in_fp32: bool = False
    ) -> None:
        """The same in two functions, so that a template need not wait for the reads where it starts them."""
        body = Function(self, coordinates, lanes, _MOST_HELD_FOR_A_VECTOR)
        vector, parts = vector_type(in_fp32), _parts_of(lanes, body, in_fp32)
        self._reader(name.title(), f"hold_{name}", Function(self, coordinates, lanes), body.held)
        body.finish(f"{vector} load_{name}", f"return {vector}({parts});", arguments=[f"{name.title()} held"])

    def storer(
        self,
        name: str,
        coordinates: Sequence[Coordinate],
        stores: Sequence[Store],
        *arguments: str,
        hold: bool = False,
        given: Mapping[Read, str] | None = None,
    ) -> None:
        """With `hold`, a function of that name makes the store's reads, so that a template can start them early."""
        roots = [part for store in stores for part in (store.body, store.guard, *store.index)]
        body = Function(self, coordinates, roots, most_held_words(self.target) * hold, given)
        calls = []
        for store in (store for store in stores if store.is_peak):
            peak = self._peaks[store.target]
            calls.append(f"{peak} = max({peak}, {body(where(store.guard, store.body, 0))});")
        for write in writes_for((store for store in stores if not store.is_peak), body.reads, self.target):
            vector = "vec4" if write.access is Access.PAINT else _VECTORS[len(write.parts)]
            operands = [*map(body, write.place), f"{vector}({', '.join(map(body, write.parts))})"]
            test = "" if write.condition is TRUE else f"if ({body(write.condition)}) "
            calls.append(f"{test}{self.access(write.value, write.access)}({', '.join(operands)});")
        if hold:
            self._reader("Held", "hold", Function(self, coordinates, roots), body.held)
        body.finish(f"void {name}", *calls, arguments=[*arguments, *["Held held"] * hold])

    def keeper(self, coordinates: Sequence[Coordinate], roots: Sequence[Expr]) -> dict[Read, str]:
        """A function `keep` that makes the reads of these expressions. Gives their names in a `Kept kept`."""
        trial = Function(self, coordinates, roots, held_words=self.target.registers)
        for root in roots:
            trial(root)
        self._reader("Kept", "keep", Function(self, coordinates, roots), trial.held)
        return {read: f"kept.part{number}" for number, read in enumerate(trial.held)}

    def _reader(self, struct: str, name: str, body: Function, reads: Sequence[Read]) -> None:
        fields = [f"{_type_read(read)} part{number};" for number, read in enumerate(reads)]
        self.add(f"struct {struct} {{ {' '.join(fields) or 'int nothing;'} }};")
        body.finish(f"{struct} {name}", f"return {struct}({', '.join(map(body, reads)) or 0});")

    def finish(
        self,
        template: str,
        workgroups: Dim,
        threads: int,
        shared_bytes: int = 0,
        subgroup_size: int = 0,
        fragment: tuple[int, int, int] | None = None,
        in_bytes: bool = False,
    ) -> Kernel:
        ending = [f"{self.access(value, Access.PEAK)}(0, {name});" for value, name in self._peaks.items()]
        self.define(WORKGROUPS=workgroups, THREADS=threads, SUBGROUP=subgroup_size)
        return Kernel(
            template=template,
            code="\n".join(self._code),
            accesses=tuple(self._accesses),
            workgroups=dim(workgroups),
            threads=threads,
            shared_bytes=shared_bytes,
            subgroup_size=subgroup_size,
            fragment=fragment,
            in_bytes=in_bytes,
            ending=" ".join(ending),
            capabilities=frozenset(self.glsl.capabilities),
            helpers=frozenset(self.glsl.helpers),
            symbols=tuple(self._symbols),
            uses_run_number=self._uses_run_number,
            scratch=tuple(self._scratch),
            slice_multiple=self.slice_multiple,
        )


class Function:
    """One generated function. Calling it with an expression gives the name of that value."""

    def __init__(
        self,
        builder: KernelBuilder,
        coordinates: Sequence[Coordinate],
        roots: Iterable[Expr],
        held_words: int = 0,
        given: Mapping[Read, str] | None = None,  # reads that have been made already, and their names
    ) -> None:
        self._given = given or {}
        self._builder, self._coordinates = builder, coordinates
        self.held: list[Read] = []  # reads that arrive in an argument
        self._room = held_words
        self._definitions = {name: value for each in coordinates for name, value in each.definitions().items()}
        self.reads = Reads(roots)
        self._narrowing = Narrowing(self.reads)
        self.emitter = Emitter(builder.glsl, self._special)

    def __call__(self, expr: Expr) -> str:
        return self.emitter(expr)

    def finish(self, head: str, *statements: str, arguments: Sequence[str] = ()) -> None:
        parameters = ", ".join([*(f"int {each.name}" for each in self._coordinates), *arguments])
        lines = "".join(f"    {line}\n" for line in [*self.emitter.lines, *statements])
        self._builder.add(f"\n{head}({parameters}) {{\n{lines}}}\n")

    def _special(self, expr: Expr) -> str | Expr | None:
        if isinstance(expr, Apply):
            element = self.reads.lower(expr)
            return self._narrowing(expr) if element is None else element
        match expr:
            case Var():
                return self._definitions.get(expr)
            case Load():
                return self.reads.lower(expr)
            case Component():
                return f"{self(expr.args[0])}.{'xyzw'[expr.number]}"
            case Read():
                return self._given.get(expr) or self._read(expr)
            case SymbolRef():
                return self._builder.multiples_of(expr.symbol)
            case NamedSize():
                return self._builder.parameter(expr)
            case RunNumber():
                return self._builder.run_number()
            case Checked():
                self.emitter.lines.append(f"if (!{self(expr.args[0])}) {self._builder.fault(expr.message)}")
                return expr.args[1]
        return None

    def _read(self, read: Read) -> str:
        *place, condition = read.args
        if read.words <= self._room and not any(isinstance(part, Result) for part in read.variables):
            self._room -= read.words
            self.held.append(read)
            return f"held.part{len(self.held) - 1}"
        vector, kind = _type_read(read), Access.FETCH if read.is_texel else _GETS[read.words]
        is_masked = self._builder.masks_reads and not read.is_texel and lift(read.tensor.size).low > 0
        if is_masked and condition is not TRUE:
            test, access = self(condition), self._builder.access(read.tensor, kind)
            masked = f"{access}({test} ? {self(place[0])} : 0) & ({test} ? ~0u : 0u)"
            return self.emitter.define(vector, f"{masked} | ({test} ? 0u : {read.fill}u)" if read.fill else masked)
        coordinates = map(self._texel_coordinate if read.is_texel else self, place)
        call = f"{self._builder.access(read.tensor, kind)}({', '.join(coordinates)})"
        fill = f"{vector}({read.fill}u)" if read.fill else f"{vector}(0)"
        return self.emitter.define(vector, call if condition is TRUE else f"{self(condition)} ? {call} : {fill}")

    def _texel_coordinate(self, at: Expr) -> str:
        """A driver may make an added constant the fetch's offset, and then give zeros where the rest is negative."""
        constant = terms_of(at)[1]
        return self._builder.glsl.helper("vk_hidden", self(at)) if constant > max(at.low, 0) else self(at)


def vector_type(in_fp32: bool) -> str:
    return "mat2x4" if in_fp32 else "uvec4"


def _parts_of(lanes: Sequence[Expr], body: Function, in_fp32: bool) -> str:
    """What a loader's vector is made from."""
    if in_fp32:
        parts = list(lanes)
    elif len(lanes) == 16:
        parts = [body.reads.pack_bytes(lanes[start : start + 4]) for start in range(0, 16, 4)]
    elif len(lanes) == 8:
        parts = [body.reads.pack_halves(a, b) for a, b in zip(lanes[::2], lanes[1::2], strict=True)]
    else:
        parts = [encode(lane, lane.dtype.register) for lane in lanes]
    return ", ".join(map(body, parts))


def _type_read(read: Read) -> str:
    return "vec4" if read.is_texel else _VECTORS[read.words]
