"""The table of lowerings."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, TypeVar

from vkplan.compiler.frontend.tensor import Tensor, elementwise
from vkplan.compiler.ir.expr import Expr

ML = "ai.onnx.ml"  # the domain of classical machine learning

Function = TypeVar("Function", bound=Callable[..., Any])
ScalarFunction = TypeVar("ScalarFunction", bound=Callable[..., Expr])


@dataclass(frozen=True)
class Lowering:
    since: int
    function: Callable[..., Any]


LOWERINGS: defaultdict[tuple[str, str], list[Lowering]] = defaultdict(list)  # by domain and operator


def lowers(*operators: str, since: int = 1, domain: str = "") -> Callable[[Function], Function]:
    """Register a function for these operators, from an opset until a later registration takes over.

    Inputs are passed by position, with None for an omitted one, and attributes by keyword: strings as str, lists as
    tuples, tensors as arrays, graphs as Subgraph. A function that names them also gets `opset` and `output_count`.
    It returns a result or a tuple of them. It refuses with ValueError (an invalid node) or NotImplementedError,
    and the importer names the node.
    """

    def register(function: Function) -> Function:
        for operator in operators:
            LOWERINGS[domain, operator].append(Lowering(since, function))
        return function

    return register


def pointwise(*operators: str, since: int = 1, domain: str = "") -> Callable[[ScalarFunction], ScalarFunction]:
    """Register a function of scalars, to be applied with broadcasting."""

    def register(function: ScalarFunction) -> ScalarFunction:
        @lowers(*operators, since=since, domain=domain)
        @wraps(function)
        def lowering(*inputs: Tensor, **attributes: Any) -> Tensor:
            return elementwise(partial(function, **attributes), *inputs)

        return function

    return register


def find_lowering(domain: str, operator: str, opset: int) -> Lowering | None:
    eligible = [lowering for lowering in LOWERINGS.get((domain, operator), ()) if lowering.since <= opset]
    return max(eligible, key=lambda lowering: lowering.since, default=None)
