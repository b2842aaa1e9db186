"""A loop's body, rewritten so that its own kernels count, carry the states and fill the stacks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from vkplan.compiler.codegen.schedule import Schedules
from vkplan.compiler.ir.control import Loop
from vkplan.compiler.ir.dtypes import INDEX
from vkplan.compiler.ir.expr import Expr, all_of, equal, lift
from vkplan.compiler.ir.graph import RegionNode
from vkplan.compiler.ir.indexing import axes_for, extents, variables_in
from vkplan.compiler.ir.nodes import Bind, Contract, Map, Node, Primitive, Reduce, Store
from vkplan.compiler.ir.rewriting import rewriting
from vkplan.compiler.ir.values import Load, Value
from vkplan.compiler.passes.fusion import fits_one_kernel
from vkplan.runtime.format.target import Target

MAX_DOUBLED = 48  # nodes; beside more, the copies of the states take little time


class Iteration:
    """The nodes of one iteration, by the body's own nodes, whose schedules they keep."""

    def __init__(self, loop: Loop, schedules: Schedules, target: Target) -> None:
        self._body, self._schedules, self._target = loop.body, schedules, target
        self.nodes: dict[Node, Node] = {node: node for node in loop.body}
        self.counter, *self.state = loop.body.inputs
        self.updated = loop.body.outputs[: len(self.state)]
        for piece, stack in zip(loop.body.outputs[len(self.state) :], loop.results[len(self.state) :], strict=True):
            self._collect(piece, stack)

    @property
    def can_be_doubled(self) -> bool:
        return len(self.nodes) <= MAX_DOUBLED and not any(isinstance(node, RegionNode | Bind) for node in self.nodes)

    @property
    def reads_counter(self) -> bool:
        return any(self.counter in node.inputs for node in self.nodes.values())

    def _collect(self, piece: Value, stack: Value) -> None:
        """Have a slice written straight into its stack, or else copied there."""
        row, index = self.counter[()].cast(INDEX), axes_for(piece.shape)
        writer = self._body.producer(piece)
        if writer and isinstance(node := self.nodes[writer], Primitive) and not self._body.readers(piece):
            direct = node.with_stores(
                lambda store: (
                    replace(store, target=stack, index=(row, *store.index)) if store.target is piece else store
                )
            )
            if fits_one_kernel(direct, self._body, self._target):
                self.nodes[writer] = direct
                return
        store = Store(stack, (row, *index), piece[index])
        copy = Map(axes=variables_in(index), stores=(store,), origin=writer.origin if writer else ())
        self.nodes[copy] = copy

    def count_into(self, following: Value, origin: tuple[str, ...]) -> None:
        """Have the next iteration's number written, by one thread of a kernel that runs anyway."""
        number = self.counter[()] + 1
        for own, node in self.nodes.items():
            if isinstance(own, Primitive) and isinstance(node, Map | Reduce | Contract) and self._takes_a_store(own):
                first_point = all_of(equal(axis, 0) for axis in node.axes)
                counting = replace(node, stores=(*node.stores, Store(following, (), number, first_point)))
                if fits_one_kernel(counting, self._body, self._target):
                    self.nodes[own] = counting
                    return
        alone = Map.filling(following, lambda _: number, origin)
        self.nodes = {alone: alone, **self.nodes}

    def _takes_a_store(self, node: Primitive) -> bool:
        always_runs = all(lift(size).low > 0 for size in extents(node.axes))
        return always_runs and all(variant.schedule.kernel != "transpose" for variant in self._schedules.get(node, ()))

    def between(self, names: Mapping[Value, Value]) -> dict[Node, Node]:
        """With some tensors exchanged for others. Those within the body are new, so that they die within it."""
        written = {value for node in self.nodes.values() for value in node.outputs}
        within = {value: replace(value) for node in self._body for value in node.outputs}
        names = {**{value: value for value in written}, **within, **names}

        def renamed(part: Expr) -> Expr | None:
            return names[part.tensor][part.args] if isinstance(part, Load) and part.tensor in names else None

        return {
            own: node.rewritten(rewriting(renamed)).retargeted(names) if isinstance(node, Primitive) else node
            for own, node in self.nodes.items()
        }
