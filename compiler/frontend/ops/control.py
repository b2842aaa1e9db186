"""Loop: unrolled when it is short, or when no one body can serve for all its iterations."""

from contextlib import suppress

from vkplan.compiler.frontend.analysis.static_values import NeedsValue, need_behind
from vkplan.compiler.frontend.builder import builder
from vkplan.compiler.frontend.ops.counters import with_counters_known
from vkplan.compiler.frontend.ops.loop_nodes import LoopNode
from vkplan.compiler.frontend.ops.planned_loops import Unbounded
from vkplan.compiler.frontend.ops.rolled_loops import RolledLoop
from vkplan.compiler.frontend.ops.unrolling import MODEST, SHORT, however_long, unless_too_long
from vkplan.compiler.frontend.ordering import nested_nodes
from vkplan.compiler.frontend.refusals import TooLarge
from vkplan.compiler.frontend.registry import lowers
from vkplan.compiler.frontend.scope import Subgraph
from vkplan.compiler.frontend.structures import Item
from vkplan.compiler.frontend.tensor import Tensor
from vkplan.compiler.ir.dtypes import I64
from vkplan.runtime.format.errors import ModelError


@lowers("Loop")
def general_loop(
    trips: Tensor | None = None, condition: Tensor | None = None, *states: Item, body: Subgraph
) -> list[Item]:
    if builder().skips_loops:
        return list(states)
    node = LoopNode.of(trips, condition, states, body)
    return node.with_fixed(_lowered(node))


def _lowered(node: LoopNode) -> list[Item]:
    if node.count is not None and node.count <= SHORT:
        with suppress(NeedsValue), unless_too_long(SHORT) as unrolling:
            return node.unrolled(unrolling)
    try:
        return _rolled_if_it_pays(node)
    except TooLarge:
        raise
    except (NotImplementedError, ModelError) as obstacle:
        if not node.runs_to_its_count and (counted := with_counters_known(node)):
            is_news = counted.tables or counted.count != node.count
            if is_news and (counted.count or 0) > MODEST and not builder().hindsight.must_unroll:
                builder().facts.gave_up_exact_sizes = True
                return _lowered(counted)
            node = counted  # with its count known, it is refused at once if it is too large
        try:
            with however_long() as unrolling:
                return node.unrolled(unrolling)
        except NeedsValue as need:
            raise _explained(need, obstacle) from obstacle


def _rolled_if_it_pays(node: LoopNode) -> list[Item]:
    if any(inner.op_type == "Loop" for inner in nested_nodes(node.body.proto.node)):
        _refuse_if_it_needs_its_number(node)
    rolled = RolledLoop(node)
    if (results := rolled.as_it_is()) is not None:
        return results
    # The iterations differ. Unrolled, they keep their exact sizes, and need no wait for the device.
    could_unroll = False
    with suppress(NeedsValue):
        with however_long() if builder().hindsight.must_unroll else unless_too_long(MODEST) as unrolling:
            return node.unrolled(unrolling)
        could_unroll = builder().facts.gave_up_exact_sizes = True
    return rolled.with_room(could_unroll)


def _refuse_if_it_needs_its_number(node: LoopNode) -> None:
    """Find that out with the loops within it skipped. Otherwise each level would lower all those below in vain."""
    current = builder()
    number, current.skips_loops = current.value((), I64), True
    try:
        with current.region():
            node.iterate(Tensor(number), list(node.initial.values()))
    except (ModelError, ValueError) as error:
        if (need := need_behind(error)) and need.unbounded is None and number in need.sources:
            raise
    finally:
        current.skips_loops = False


def _explained(need: NeedsValue, obstacle: Exception) -> NeedsValue:
    """What unrolling needs, together with what kept the loop out of the plan."""
    need.args = (f"{obstacle}; or else it has to be unrolled, for which {need}",)
    if isinstance(obstacle, Unbounded):
        need.unbounded = builder().stem
    elif within := need_behind(obstacle):
        need.unbounded = within.unbounded or need.unbounded
    return need
