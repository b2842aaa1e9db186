"""Give each node its kernel: the tuned one if there is a record, and otherwise the selector's best guess."""

from collections.abc import Mapping
from dataclasses import replace

from vkplan.compiler.codegen.schedule import Schedule, Schedules, Sizes, Variant
from vkplan.compiler.codegen.search import fields_of
from vkplan.compiler.codegen.selector import candidates, has_few_rows, scaled_sizes, usual_sizes
from vkplan.compiler.codegen.signature import signature_of
from vkplan.compiler.ir.expr import FALSE, TRUE, Const, Expr, lift
from vkplan.compiler.ir.graph import Graph
from vkplan.compiler.ir.indexing import extents, size_of, symbols_among
from vkplan.compiler.ir.nodes import Attention, Contract, Primitive, Reduce
from vkplan.compiler.passes.options import Options
from vkplan.compiler.passes.target.forced_algorithms import explained, warn_of_unmet

WORTH_A_VARIANT = 1.5  # times slower than the best at some other size
WORTH_A_VARIANT_FOR_PROMPTS = 1.1  # at the top of the range, where a long prompt's pieces all are


def choose_schedules(graph: Graph, options: Options, tuned: Mapping[str, Variant]) -> Schedules:
    """`tuned` holds measured choices, by the nodes' inexact signatures."""
    by_signature: dict[str, tuple[Variant, ...]] = {}
    schedules = {}
    for node in graph.primitives():
        if (key := signature_of(node, exact=False)) not in by_signature:
            by_signature[key] = _variants(node, options, tuned.get(key))
        schedules[node] = by_signature[key]
    warn_of_unmet(schedules, options)
    return schedules


def _variants(node: Primitive, options: Options, tuned: Variant | None) -> tuple[Variant, ...]:
    usual, few = usual_sizes(node, options), has_few_rows(node, options)
    if isinstance(few, Const):
        return _over_range(node, options, usual, tuned, WORTH_A_VARIANT)
    # Two regimes, of which the usual sizes and the tuning record tell of one.
    fewest = Sizes({**usual.values, **{atom.symbol.name: atom.symbol.low for atom in symbols_among([few])}})
    if usual(few):
        thin = tuned or _best_guess(node, options, usual)
        tuned, usual = None, usual_sizes(node, replace(options, tune_for={}))
    else:
        thin = _best_guess(node, options, fewest)
    usual = scaled_sizes(node, usual, 1.0) if usual(few) else usual
    thick = _over_range(node, options, usual, tuned, WORTH_A_VARIANT_FOR_PROMPTS, few)
    return *(replace(each, when=each.when & ~few) for each in thick), replace(explained(thin, node, options), when=few)


def _over_range(
    node: Primitive, options: Options, usual: Sizes, tuned: Variant | None, worth_above: float, excluded: Expr = FALSE
) -> tuple[Variant, ...]:
    main = tuned or explained(_best_guess(node, options, usual), node, options)
    # A range may be too wide for one schedule. The amount of work decides between them at the run.
    ways: list[tuple[tuple[float, ...], float]]
    below, above = ((-0.5, -1.0), WORTH_A_VARIANT), ((1.0,), worth_above)
    if isinstance(node, Attention) and excluded is not FALSE:  # its queries fill the device, however many keys it has
        axes, ways = node.axes, [above]
    elif node.symbols and isinstance(node, Contract | Reduce):
        axes, ways = node.axes + node.inner_axes, [below, above]
    else:
        return (main,)
    work = lift(size_of(extents(axes)))
    others: list[Variant] = []
    for steps, worth in ways:
        for step in steps:
            sizes = scaled_sizes(node, usual, step)
            amount, border = sizes(work), scaled_sizes(node, usual, step - 0.25 * step / abs(step))(work)
            if (amount - usual(work)) * step <= 0 or sizes(excluded):
                continue
            if better := _much_better(node, options, sizes, main.schedule, worth):
                # The guard holds at the sizes that the variant is for, and not at the usual ones, so both can run.
                if step < 0:
                    when: Expr = work <= min(max(border, amount), usual(work) - 1)
                else:
                    when = work > max(min(border, amount - 1), usual(work))
                others.append(explained(Variant(better, f"best guess for {dict(sizes.values)}", when), node, options))
                break
    rest: Expr = TRUE
    for other in others:
        rest &= ~other.when
    return (replace(main, when=rest), *others)


def _best_guess(node: Primitive, options: Options, sizes: Sizes) -> Variant:
    ranked = candidates(node, replace(options, prices_all=False), sizes)
    reason = "the only legal schedule" if len(ranked) == 1 else f"best guess of {len(ranked)} schedules priced"
    return Variant(ranked[0][1], reason)


def _much_better(node: Primitive, options: Options, sizes: Sizes, schedule: Schedule, worth: float) -> Schedule | None:
    ranked = candidates(node, replace(options, prices_all=False, also_prices=fields_of(schedule)), sizes)
    cost = next((cost for cost, each in ranked if each == schedule), float("inf"))
    return ranked[0][1] if cost > worth * ranked[0][0] else None
