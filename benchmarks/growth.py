"""How compile time grows along chains of ranged slices, and how soon a model past each limit is refused.

It needs no device: plans are compiled for the portable target. With --check, each chain's plan is also run and compared
with onnxruntime.
"""

import gc
import math
import time
from collections.abc import Callable
from typing import Any

import click
import numpy as np
import onnx

import vkplan

END = 2**63 - 1
RANGE = (1, 64)
DEPTHS = (12, 30, 60, 120)
PROMPT_SECONDS = 3

# One link of a chain, from IN to OUT. Each # becomes its number.
LINKS = {
    "roll, add": "a# = Slice(IN, zero, back) b# = Slice(IN, back, end) c# = Concat<axis = 0>(b#, a#) OUT = Add(c#, IN)",
    "roll": "a# = Slice(IN, zero, two) b# = Slice(IN, two, end) OUT = Concat<axis = 0>(b#, a#)",
    "overlap": "a# = Slice(IN, zero, two) b# = Slice(IN, one, end) c# = Concat<axis = 0>(b#, a#) OUT = Neg(c#)",
    "shrink and pad": "a# = Slice(IN, two, back) b# = Slice(t0, zero, two) OUT = Concat<axis = 0>(b#, a#, b#)",
    "deal": "a# = Slice(IN, zero, end, zero, two) b# = Slice(IN, two, end, zero, two) OUT = Concat<axis = 0>(b#, a#)",
}


def parse(signature: str, body: str, functions: str = "") -> onnx.ModelProto:
    numbers = {"zero": 0, "one": 1, "two": 2, "back": -3, "end": END}
    constants = ", ".join(f"int64[1] {name} = {{{value}}}" for name, value in numbers.items())
    header = '<ir_version: 10, opset_import: ["" : 21, "local" : 1]>'
    return onnx.parser.parse_model(f"{header} g {signature} <{constants}> {{ {body} }} {functions}")


def chain(link: str, depth: int) -> onnx.ModelProto:
    links = (link.replace("#", str(n)).replace("IN", f"t{n}").replace("OUT", f"t{n + 1}") for n in range(depth))
    return parse(f"(float[n] t0) => (float[k] t{depth})", " ".join(links))


def loops(trips: list[int], state: str, start: str, step: str) -> str:
    """Nested loops from `start` to y. `step` makes s# from s at level #, and each level's i# is its iteration."""

    def level(depth: int, source: str, result: str) -> str:
        inner = level(depth + 1, f"s{depth}", f"r{depth}") if depth + 1 < len(trips) else ""
        work = step.replace("IN", f"r{depth}" if inner else f"s{depth}").replace("#", str(depth))
        return f"""m{depth} = Constant<value_int = {trips[depth]}>()
            {result} = Loop(m{depth}, "", {source}) <body = b{depth} (int64 i{depth}, bool on{depth}, {state} s{depth})
            => (go{depth}, out{depth}) {{ go{depth} = Identity(on{depth}) {inner} {work} }}>"""

    return level(0, start, "y")


def calls(depth: int, width: int) -> onnx.ModelProto:
    """Functions that each call the next so many times."""
    functions = ""
    for level in range(depth):
        callee = f"local.F{level + 1}" if level + 1 < depth else "Neg"
        nodes = " ".join(f"v{n + 1} = {callee}(v{n})" for n in range(width))
        functions += (
            f'<domain: "local", opset_import: ["" : 21, "local" : 1]> F{level} (v0) => (v{width}) {{ {nodes} }}'
        )
    return parse("(float[2] x) => (y)", "y = local.F0(x)", functions)


def of_x(body: str) -> onnx.ModelProto:
    return parse("(float[2] x) => (y)", body)


def ints(*values: int) -> str:
    return f"Constant<value_ints = {list(values)}>()"


# The iteration chooses an axis, so the loop has to be unrolled.
BY_ITERATION = "k# = Min(i#, zero) out# = ReduceMax(IN, k#)"
APPEND = "out# = SequenceInsert(IN, x)"
SUMMED = "w = ConstantOfShape(s) t = ReduceSum(w) a = Cast<to = 7>(t)"

PAST_LIMITS: dict[str, Callable[[], onnx.ModelProto]] = {
    "nodes, in one graph": lambda: of_x(
        " ".join(["v0 = Neg(x)", *(f"v{n + 1} = Neg(v{n})" for n in range(200_000)), "y = Neg(v200000)"])
    ),
    "nodes, with functions inlined": lambda: calls(30, 2),
    "nodes, with six loops of 8 unrolled": lambda: of_x(loops([8] * 6, "float[]", "x", BY_ITERATION)),
    "nodes, with two loops of 500 unrolled": lambda: of_x(loops([500] * 2, "float[]", "x", BY_ITERATION)),
    "nesting": lambda: calls(40, 1),
    "rank": lambda: of_x(f"s = {ints(*[1] * 17)} y = Expand(x, s)"),
    "elements": lambda: of_x(f"s = {ints(2**16, 2**15)} y = ConstantOfShape(s)"),
    "iterations that are unrolled": lambda: of_x(loops([5000], "float[]", "x", BY_ITERATION)),
    "tensors in an output sequence": lambda: of_x("e = SequenceEmpty() " + loops([5000], "seq(float[])", "e", APPEND)),
    "tensors inserted one by one": lambda: of_x(
        " ".join(["s0 = SequenceEmpty()", *(f"s{n + 1} = SequenceInsert(s{n}, x)" for n in range(5000))])
        + " y = Identity(s5000)"
    ),
    "tensors from six loops of 8": lambda: of_x("e = SequenceEmpty() " + loops([8] * 6, "seq(float[])", "e", APPEND)),
    "work at compile time": lambda: of_x(f"s = {ints(2**30)} {SUMMED} y = ReduceSum(x, a)"),
    "bytes at compile time": lambda: of_x(
        f"s = {ints(2**24)} w0 = ConstantOfShape(s) "
        + " ".join(f"w{n + 1} = Neg(w{n})" for n in range(20))
        + " t = ReduceSum(w20) a = Cast<to = 7>(t) y = ReduceSum(x, a)"
    ),
}


def timed_compile(model: onnx.ModelProto, **options: Any) -> tuple[float, vkplan.Plan | vkplan.ModelError]:
    gc.collect()  # or an earlier model's garbage is charged to this one
    start = time.perf_counter()
    try:
        outcome: vkplan.Plan | vkplan.ModelError = vkplan.compile(model, target="portable", **options)
    except vkplan.ModelError as error:
        outcome = error
    return time.perf_counter() - start, outcome


def compare(model: onnx.ModelProto, plan: vkplan.Plan) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    reference = onnxruntime.InferenceSession(model.SerializeToString(), options)
    with vkplan.load(plan) as session:
        for size in (1, 2, 7, 50, 64):
            feeds = {"t0": np.random.default_rng(size).standard_normal(size, np.float32)}
            np.testing.assert_array_equal(*session.run(feeds).values(), *reference.run(None, feeds), strict=True)


@click.command(help=__doc__)
@click.option("--check", is_flag=True, help="Run each chain's plans too.")
def main(check: bool) -> None:
    timed_compile(chain(LINKS["roll"], 2), dims={"n": RANGE})  # loads the compiler
    allowed, failures = DEPTHS[-1] * math.log(DEPTHS[-1]) / (DEPTHS[0] * math.log(DEPTHS[0])), 0
    click.echo(f"Seconds at depths {DEPTHS}. Depth × log(depth) grows {allowed:.1f} times.")
    for name, link in LINKS.items():
        seconds = []
        for depth in DEPTHS:
            taken, plan = timed_compile(model := chain(link, depth), dims={"n": RANGE})
            if isinstance(plan, vkplan.ModelError):
                raise plan
            if check:
                compare(model, plan)
            seconds.append(taken)
        failures += seconds[-1] > allowed * seconds[0]
        click.echo(f"  {name:16}{''.join(f'{each:7.2f}' for each in seconds)}   {seconds[-1] / seconds[0]:.1f} times")
    click.echo("Seconds to refuse:")
    for name, make in PAST_LIMITS.items():
        taken, outcome = timed_compile(make())
        failures += taken > PROMPT_SECONDS or not isinstance(outcome, vkplan.ModelError)
        click.echo(f"  {name:40}{taken:6.2f}   {str(outcome)[-100:]}")
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
