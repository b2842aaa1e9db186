"""Telling the user where an algorithm that they forced is not used, and why."""

import logging
from collections import defaultdict
from dataclasses import replace

from vkplan.compiler.codegen.schedule import Schedules, Variant
from vkplan.compiler.codegen.selector import CONTRACTION_KERNELS, obstacle
from vkplan.compiler.ir.nodes import Attention, Contract, Primitive
from vkplan.compiler.passes.options import Options

_LISTED = 3  # nodes; `vkplan inspect` shows them all


def explained(variant: Variant, node: Primitive, options: Options) -> Variant:
    """The variant, with what became of the request in its reason."""
    notes = ["kernel by request"] if _taken(variant, node, options) else _unmet(variant, node, options)
    return replace(variant, reason="; ".join([*notes, variant.reason]))


def warn_of_unmet(schedules: Schedules, options: Options) -> None:
    nodes_by_note: defaultdict[str, dict[str, None]] = defaultdict(dict)
    answered: set[str] = set()
    for node, variants in schedules.items():
        answered.add(node.algorithm)
        for variant in variants:
            answered.update(_taken(variant, node, options))
            for note in _unmet(variant, node, options):
                nodes_by_note[note][node.origin[0] if node.origin else node.outputs[0].name] = None
                answered.update(_forced_kernels(options))
    logger = logging.getLogger("vkplan")
    for note, nodes in nodes_by_note.items():
        rest = f" and {len(nodes) - _LISTED} more" if len(nodes) > _LISTED else ""
        logger.warning("at node %s%s, %s", ", ".join(map(repr, list(nodes)[:_LISTED])), rest, note)
    for name in sorted(options.algorithms - answered):
        logger.warning("algorithm '%s' is not used: no node can take it, or another that was forced came first", name)


def _forced_kernels(options: Options) -> list[str]:
    return [name for name in CONTRACTION_KERNELS if name in options.algorithms]


def _taken(variant: Variant, node: Primitive, options: Options) -> list[str]:
    names = _forced_kernels(options) if isinstance(node, Contract) else []
    return [name for name in names if CONTRACTION_KERNELS[name] == variant.schedule.kernel]


def _unmet(variant: Variant, node: Primitive, options: Options) -> list[str]:
    """Forcing several kernels asks for any one of them."""
    if not isinstance(node, Contract | Attention) or _taken(variant, node, options):
        return []
    return [f"algorithm '{name}' is not used: {_why_not(name, node, options)}" for name in _forced_kernels(options)]


def _why_not(name: str, node: Contract | Attention, options: Options) -> str:
    if isinstance(node, Attention):
        return "the products are fused into one attention kernel"
    return obstacle(name, node, options) or "none of its schedules fits the target's limits"
