"""Writes the plan: SPIR-V for each launch, and steps over the places that memory planning chose."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from vkplan.compiler.codegen.capabilities import Capability
from vkplan.compiler.codegen.kernel import STATUS, Access, Kernel
from vkplan.compiler.codegen.kernels import quads, swizzle
from vkplan.compiler.codegen.schedule import Variant
from vkplan.compiler.codegen.signature import faults_of
from vkplan.compiler.codegen.source import source_of
from vkplan.compiler.codegen.spirv import compile_glsl
from vkplan.compiler.ir.conditionals import maximum
from vkplan.compiler.ir.expr import Dim, Expr, lift
from vkplan.compiler.ir.indexing import ceil_div, extents, size_of, symbols_among
from vkplan.compiler.ir.nodes import Attention, Contract, Primitive, Require
from vkplan.compiler.ir.state import Carried
from vkplan.compiler.ir.values import Value
from vkplan.compiler.passes.options import Options
from vkplan.compiler.plan.barriers import BoundRanges
from vkplan.compiler.plan.bindings import Binder, gathered
from vkplan.compiler.plan.faults import number_faults, remedies_for
from vkplan.compiler.plan.formulas import FormulaWriter
from vkplan.compiler.plan.memory import Memory
from vkplan.compiler.plan.program import Control, Fence, Item, Launch, Program, describe, flattened
from vkplan.runtime import advice
from vkplan.runtime.format import records
from vkplan.runtime.format.errors import ModelError
from vkplan.runtime.format.formulas import Formula
from vkplan.runtime.format.records import Binding, Dispatch, Port, Probe, Shader, Span, Step, Symbol, TensorInfo
from vkplan.runtime.format.target import ROWS_IN_QUADS
from vkplan.runtime.plan import Plan


def assemble(program: Program, memory: Memory, options: Options, progress: Callable[[int, int], None]) -> Plan:
    assembler = _Assembler(program, memory, options)
    body = tuple(assembler.steps(program.items))
    setup = tuple(assembler.setup())
    shaders = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for shader in pool.map(lambda shader: replace(shader, spirv=compile_glsl(shader.glsl)), assembler.shaders):
            shaders.append(shader)
            progress(len(shaders), len(assembler.shaders))
    return Plan(
        target=options.target,
        precision=options.precision,
        features=tuple(sorted(assembler.features)),
        inputs=tuple(assembler.port(value) for value in program.inputs if memory.roles[value] != "state"),
        outputs=tuple(assembler.port(value) for value in program.outputs if memory.roles[value] != "state"),
        states=tuple(map(assembler.state, program.states)),
        symbols=assembler.formula.symbols,
        blocks=tuple(memory.blocks),
        constants=tuple(memory.constants),
        images=tuple(memory.images),
        shaders=tuple(shaders),
        steps=body,
        setup=setup,
        status=assembler.status,
        faults=tuple(map(str, assembler.faults)),
        remedies=remedies_for(assembler.faults),
        probes=tuple(assembler.probes),
        tensors=tuple(map(assembler.tensor_info, memory.places)),
        counts_runs=any(kernel.uses_run_number for launch in program.launches() for _, kernel in launch.kernels),
        derived=tuple(assembler.formula.derived.values()),  # last, when every formula has been written
    )


def _symbols_of(program: Program) -> list[Symbol]:
    atoms = [atom for value in program.inputs for size in value.shape for atom in symbols_among([lift(size)])]
    atoms += [item.bind.symbol for item in flattened(program.items) if isinstance(item, Control) and item.bind]
    return list(dict.fromkeys(atom.symbol for atom in atoms))


class _Assembler:
    def __init__(self, program: Program, memory: Memory, options: Options) -> None:
        self.memory, self.options, self.target = memory, options, options.target
        self.formula = FormulaWriter(_symbols_of(program))
        self.shaders: dict[Shader, int] = {}  # still without their SPIR-V
        self.features: set[str] = set()
        self.faults = number_faults(program)
        self.status: Span | None = None
        self.probes: list[Probe] = []
        self._needing_quads: Primitive | None = None
        self._sources: dict[tuple[str, str, bool], int] = {}
        self._swizzled: dict[Span, Primitive] = {}  # and a node that reads each
        self._unswizzled: set[Span] = set()
        self._dispatches = 0
        self._readers: defaultdict[Value, list[int]] = defaultdict(list)
        self._writers: defaultdict[Value, list[int]] = defaultdict(list)

    def span(self, value: Value) -> Span:
        place = self.memory.places[value]
        assert isinstance(place, Span)
        return place

    def port(self, value: Value) -> Port:
        shape = tuple(map(self.formula, value.shape))
        rank = None if value.shown_rank is None else self.formula(value.shown_rank)
        return Port(value.name, value.dtype.name, value.dtype.numpy.itemsize, shape, self.span(value), rank)

    def state(self, carried: Carried) -> records.State:
        layout, rows = carried.present.stored, carried.overwritten
        return records.State(
            past=self.port(carried.past),
            present=self.port(carried.present),
            room=layout.room,
            as_halves=layout.format is not carried.present.dtype,
            optional=carried.optional,
            overwritten=rows and records.Rows(rows[0], self.formula(rows[1]), self.formula(rows[2])),
        )

    def tensor_info(self, value: Value) -> TensorInfo:
        layout, place = value.stored, self.memory.places[value]
        readers, writers = tuple(self._readers[value]), tuple(self._writers[value])
        return TensorInfo(
            name=value.name,
            shape=tuple(map(self.formula, value.shape)),
            dtype=value.dtype.name,
            role=self.memory.roles[value],
            storage=layout.storage,
            elempack=layout.elempack,
            format=layout.format.name,
            inner_axis=layout.inner,
            reason=layout.reason,
            nbytes=layout.nbytes(value.shape),
            span=place if isinstance(place, Span) else None,
            lifetime=(min(readers + writers, default=0), max(readers + writers, default=0)),
            readers=readers,
            writers=writers,
            image=place if isinstance(place, int) else None,
        )

    def steps(self, items: Sequence[Item]) -> Iterator[Step]:
        bound = BoundRanges()
        for item in items:
            match item:
                case Fence():
                    bound.clear()
                    yield records.Barrier()
                case Require():
                    yield records.Check(self.formula(item.condition), item.message)
                case Launch():
                    variants = [self.launch(item.node, variant, kernel) for variant, kernel in item.kernels]
                    bindings = [binding for _, binder in variants for binding in binder.bindings]
                    if not bound.admit(bindings, any(binder.shares for _, binder in variants)):
                        yield records.Barrier()
                    yield from (step for work, _ in variants for step in work)
                case Control():
                    bound.clear()
                    yield self.control(item)

    def control(self, item: Control) -> Step:
        bodies = [tuple(self.steps(body)) for body in item.bodies]
        if isinstance(item.test, Expr):
            test = self.formula(item.test)
            return records.Repeat(test, bodies[0]) if item.kind == "repeat" else records.Branch(test, *bodies)
        flag = self.span(item.test)
        if item.bind:
            return records.Bind(item.bind.symbol.symbol.name, flag, item.bind.message, item.bind.dimension)
        return records.While(flag, bodies[0]) if item.kind == "while" else records.Branch(flag, *bodies)

    def launch(self, node: Primitive, variant: Variant, kernel: Kernel) -> tuple[list[Step], Binder]:
        """A dispatch, between copies if its operands have to be gathered."""
        operands = node.inputs + node.outputs + kernel.scratch
        self.note_uses(node, kernel, operands)
        if Capability.ROWS_IN_QUADS in kernel.capabilities:
            self._needing_quads = node
        places = {number: self.place(number, operands) for number, _ in sorted(kernel.accesses)}
        spans = {number: place for number, place in places.items() if isinstance(place, Span)}
        for number, kind in sorted(kernel.accesses):
            if kind is Access.SHARE:
                self._swizzled[spans[number]] = node
            elif number != STATUS and operands[number].stored.in_fragments:
                self._unswizzled.add(spans[number])
        if (moved := gathered(spans, self.memory.gathering_block, self.target)) is None:
            problem = (
                f"{describe(node)}: its tensors take {sum(span.nbytes for span in spans.values())} bytes, more than "
                f"the {self.target.max_storage_buffers} bindings of {self.target.name} can reach"
            )
            way = "compile for the device itself, or for smaller sizes"
            raise ModelError(advice.advised(problem, way, in_session="use smaller inputs"))
        binder = self.bind(node, kernel, operands, {**places, **moved})
        dispatch = self.dispatch(node, variant, kernel, binder)
        if not moved:
            return [dispatch], binder
        self.memory.reserve_for_gathering(max(span.offset + span.nbytes for span in moved.values()))
        # Outputs are copied in too, since a kernel may write only a part of one, or be skipped by its guard.
        before = [records.Copy(spans[number], span) for number, span in moved.items()]
        after = [records.Copy(span, spans[number]) for number, span in moved.items() if number >= len(node.inputs)]
        fence = records.Barrier()
        work: list[Step] = [fence, *before, fence, dispatch, fence]
        return [*work, *after, fence] if after else work, binder

    def note_uses(self, node: Primitive, kernel: Kernel, operands: Sequence[Value]) -> None:
        """A variant may do without some of its node's inputs."""
        reached = {operands[number] for number, _ in kernel.accesses if number != STATUS}
        for users, values in ((self._readers, node.inputs), (self._writers, node.outputs + kernel.scratch)):
            for value in reached.intersection(values):
                users[value].append(self._dispatches)
        self._dispatches += 1

    def place(self, number: int, operands: Sequence[Value]) -> Span | int:
        if number != STATUS:
            return self.memory.places[operands[number]]
        self.status = self.status or self.memory.append("control", 16)
        return self.status

    def dispatch(self, node: Primitive, variant: Variant, kernel: Kernel, binder: Binder) -> Dispatch:
        bits = sum(value.size * value.stored.bits for value in node.inputs + node.outputs)
        return Dispatch(
            shader=self.shader(node, kernel, binder),
            bindings=tuple(binder.bindings),
            grid=self.grid(kernel.workgroups),
            constants=tuple(binder.constants),
            when=self.formula(variant.when),
            kernel=variant.schedule.kernel,
            nodes=node.origin,
            algorithm=node.algorithm,
            schedule=str(variant.schedule),
            reason=variant.reason,
            flops=self.formula(_flops(node)),
            nbytes=self.formula(bits // 8),
            slice_multiple=kernel.slice_multiple,
            formats=kernel.formats,
            estimated_registers=kernel.registers,
        )

    def grid(self, workgroups: Dim) -> tuple[Formula, Formula, Formula]:
        most = self.target.max_workgroups
        if lift(workgroups).high <= most:
            return self.formula(workgroups), 1, 1
        rows = ceil_div(workgroups, most)  # of equal length, because a spare workgroup still takes time to start
        return self.formula(ceil_div(workgroups, maximum(rows, 1))), self.formula(rows), 1

    def setup(self) -> Iterator[Dispatch]:
        assert self._unswizzled.isdisjoint(self._swizzled), "weights are read both as packed and as swizzled"
        for span, reader in self._swizzled.items():
            yield self.setup_dispatch(swizzle.kernel_for(span.nbytes, reader, self.target), span, reader)
        if self._needing_quads:
            self.probes.append(Probe(ROWS_IN_QUADS, self.memory.append("control", 16)))
            yield self.setup_dispatch(quads.probe(), self.probes[-1].verdict, self._needing_quads)

    def setup_dispatch(self, kernel: Kernel, operand: Span, served: Primitive) -> Dispatch:
        binder = Binder()
        binder.bind_buffers({0: operand}, {0: [kind for _, kind in kernel.accesses]}, self.target)
        shader, grid = self.shader(served, kernel, binder), self.grid(kernel.workgroups)
        return Dispatch(shader, tuple(binder.bindings), grid, tuple(binder.constants), kernel=kernel.template)

    def bind(
        self, node: Primitive, kernel: Kernel, operands: Sequence[Value], places: Mapping[int, Span | int]
    ) -> Binder:
        binder = Binder()
        spans: dict[int, Span] = {}
        kinds: defaultdict[int, list[Access]] = defaultdict(list)
        for number, kind in sorted(kernel.accesses):
            if isinstance(place := places[number], int):
                binder.bind_image(number, operands[number], place, kind)
            else:
                spans[number] = place
                kinds[number].append(kind)
        binder.bind_buffers(spans, kinds, self.target)
        for number, message in enumerate(faults_of(node)):
            binder.specialise(f"FAULT{number}", self.faults[message])
        words = {f"SYMBOL{number}": self.formula.word_of(size) for number, size in enumerate(kernel.symbols)}
        words |= {"RUN_COUNT": self.formula.run_count_word} if kernel.uses_run_number else {}
        if words:
            slot, count = binder.bind(Binding("parameters")), max(words.values()) // 4 + 1
            binder.lines.append(f"layout(binding = {slot}) uniform Parameters {{ ivec4 parameters[{count}]; }};")
            binder.lines += [f"#define {name} parameters[{word // 4}][{word % 4}]" for name, word in words.items()]
        return binder

    def shader(self, node: Primitive, kernel: Kernel, binder: Binder) -> int:
        declarations = "\n".join(binder.lines)
        if (key := (kernel.code, declarations, kernel.in_bytes)) not in self._sources:
            glsl, features = source_of(kernel, declarations, binder.capabilities, self.target)
            if missing := [feature for feature in features if feature not in self.target.features]:
                problem = f"{describe(node)}: needs {' and '.join(missing)}, which {self.target.name} lacks"
                way = "a device that has it"
                raise ModelError(advice.advised(problem, f"compile for {way}", in_session=f"choose {way}"))
            self.features.update(features)
            shader = Shader(b"", glsl, kernel.threads, kernel.shared_bytes, kernel.subgroup_size)
            self._sources[key] = self.shaders.setdefault(shader, len(self.shaders))
        return self._sources[key]


def _flops(node: Primitive) -> Dim:
    if isinstance(node, Attention):
        depth, keys, columns = extents([node.depth, node.key, node.column])
        return 2 * size_of(extents((*node.batch, node.query))) * keys * (depth + columns)
    return size_of(extents(node.axes + node.inner_axes)) * (2 if isinstance(node, Contract) else 1)
