"""Walking over expressions, and making new ones from them."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from vkplan.compiler.ir import algebra
from vkplan.compiler.ir.conditionals import checked, where
from vkplan.compiler.ir.expr import Checked, Expr, Kind, Sum, all_of, any_of, apply
from vkplan.compiler.ir.opcodes import Op


def rebuild(old: Expr, args: tuple[Expr, ...]) -> Expr:
    """The same operation on other operands, simplified anew."""
    if isinstance(old, Sum):
        return algebra.linear(zip(args, old.coefficients, strict=True), old.constant)
    if isinstance(old, Checked):
        return checked(args[0], args[1], old.message)
    match old.op:
        case None:
            return old.with_args(args)
        case Op.PRODUCT:
            return algebra.product(args)
        case Op.AND:
            return all_of(args)
        case Op.OR:
            return any_of(args)
        case Op.NOT:
            return ~args[0]
        case Op.WHERE:
            return where(*args)
        case Op.CAST:
            return args[0].cast(old.dtype)
        case Op.BITCAST:
            return args[0].bitcast(old.dtype)
    return apply(old.op, *args)


def substitution(mapping: Mapping[Expr, Expr]) -> Callable[[Expr], Expr]:
    """A function that replaces these variables, all at once."""
    done = dict(mapping)
    replaced = frozenset(mapping)

    def visit(expr: Expr) -> Expr:
        if (new := done.get(expr)) is None:
            if not expr.args or replaced.isdisjoint(expr.variables):
                return expr
            new = done[expr] = rebuild(expr, tuple([visit(arg) for arg in expr.args]))
        return new

    return visit


def rewriting(rule: Callable[[Expr], Expr | None]) -> Callable[[Expr], Expr]:
    """A function that applies a rule once to every part of an expression, from the leaves up."""
    done: dict[Expr, Expr] = {}

    def visit(expr: Expr) -> Expr:
        if (new := done.get(expr)) is None:
            args = tuple([visit(arg) for arg in expr.args])
            new = expr if args == expr.args else rebuild(expr, args)
            is_same_kind = type(new) is type(expr) and new.op is expr.op
            if (is_same_kind or not new.args) and (rewritten := rule(new)) is not None:
                new = rewritten
            done[expr] = new
        return new

    return visit


def replacing(old: Expr, new: Expr) -> Callable[[Expr], Expr]:
    """A function that replaces a part that need not be a variable."""
    return rewriting(lambda part: new if part is old else None)


def walk(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Each distinct part once, operands first."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in roots][::-1]
    while stack:
        expr, expanded = stack.pop()
        if expanded:
            yield expr
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            stack.extend([(arg, False) for arg in reversed(expr.args)])


def find(kind: type[Kind], roots: Iterable[Expr]) -> list[Kind]:
    """Each distinct part of this kind, operands first."""
    return [part for part in walk(roots) if isinstance(part, kind)]


def outermost(roots: list[Expr], wanted: Callable[[Expr], bool]) -> list[Expr]:
    """The wanted parts that can be reached without passing through another."""
    reached = set(roots)
    parts = list(walk(roots))
    for part in reversed(parts):
        if part in reached and not wanted(part):
            reached.update(part.args)
    return [part for part in parts if part in reached and wanted(part)]
