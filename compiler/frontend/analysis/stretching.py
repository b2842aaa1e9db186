"""When a size that varies has to be allowed to broadcast.

Allowing it costs vector loads and fusion, so it is done only where some run can need it.
"""

from collections import defaultdict
from collections.abc import Iterable, Set

from vkplan.compiler.frontend.builder import Stretch, builder
from vkplan.compiler.ir.conditionals import maximum, where
from vkplan.compiler.ir.enumeration import may_hold
from vkplan.compiler.ir.expr import FALSE, TRUE, Dim, Expr, dim, equal, lift
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.nodes import Require
from vkplan.compiler.ir.rewriting import rewriting, walk


def may_stretch(size: Dim, other: Dim) -> bool:
    """Whether `size` may be 1 in a run where `other` is not."""
    if isinstance(size, int) or size == other or size.low > 1:
        return size == 1 != other
    current = builder()
    if (size, other) in current.hindsight.idle_stretches or equal(size, other) in current.facts.required:
        return False
    if possible := may_hold(equal(size, 1) & ~equal(other, 1)):
        current.facts.stretches.add((size, other))
    return possible


def joint_size(a: Dim, b: Dim) -> Dim:
    """Of two sizes, either of which may stretch."""
    return dim(maximum(a, b) if min(lift(a).low, lift(b).low) >= 1 else where(equal(a, 1), b, a))


def idle_among(stretches: Iterable[Stretch], graph: Graph) -> set[Stretch]:
    """Those that no run can finish with, as when attention's scores would stretch to a mask, but not its values."""
    users: defaultdict[Expr, list[Expr]] = defaultdict(list)
    for condition in (node.condition for node in graph if isinstance(node, Require)):
        for part in walk([condition]):
            users[part].append(condition)
    # A size from the data may have another name in the next import.
    given: Set[Expr] = {atom for value in graph.inputs for size in value.shape for atom in lift(size).variables}

    def is_idle(size: Expr, other: Expr) -> bool:
        known: dict[Expr, Expr] = {equal(size, 1): TRUE, equal(other, 1): FALSE, equal(size, other): FALSE}
        if other.low >= 1 and (larger := maximum(size, other)) is not size:
            known[larger] = other
        settle = rewriting(known.get)
        return any(settle(condition) is FALSE for part in known for condition in users.get(part, ()))

    return {
        (a, b) for a, b in stretches if lift(a).variables | lift(b).variables <= given and is_idle(lift(a), lift(b))
    }
