"""Making one plan of several that were compiled from one model."""

from collections.abc import Sequence
from dataclasses import replace

from vkplan.runtime.plan import Plan


def link(plans: Sequence[Plan]) -> Plan:
    """A plan with these as its variants, in order."""
    first, *others = plans
    return replace(first, alternatives=tuple(others))
