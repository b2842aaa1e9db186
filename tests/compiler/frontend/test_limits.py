"""The stated limits give quick refusals, and below them the work grows no faster than the model."""

import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.helper import make_node as node

from support.compiling import compiled
from support.oracle import graph_of, model_of, single
from support.text_models import constants, parse
from vkplan import ModelError
from vkplan.compiler.frontend.analysis import static_values
from vkplan.compiler.plan import formulas

X = np.ones(2, np.float32)

CAPPED = """
import resource, sys
from vkplan import ModelError
from vkplan.compiler.api import Bindings, ImportedModel, load_model

resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for path in sys.argv[1:]:
    try:
        ImportedModel(load_model(path), Bindings())
        print("imported")
    except ModelError as error:
        print(error)
"""


def calling(depth, calls, last="Neg"):
    """Functions that each call the next one this many times."""
    opsets, functions = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)], []
    for level in range(depth):
        callee = f"F{level + 1}" if level + 1 < depth else last
        domain = "" if callee == "Neg" else "local"
        nodes = [node(callee, [f"v{n}"], [f"v{n + 1}"], domain=domain) for n in range(calls)]
        functions.append(helper.make_function("local", f"F{level}", ["v0"], [f"v{calls}"], nodes, opsets))
    return model_of([node("F0", ["x"], ["y"], domain="local")], {"x": X}, functions=functions)


def nested_branches(depth):
    model = single("Neg", {"x": X})
    graph = model.graph
    for _ in range(depth):
        graph.node.add(op_type="If", input=["x"], output=["z"]).attribute.add(name="then_branch", type=5).g.name = "g"
        graph = graph.node[-1].attribute[0].g
    return model


def huge_sparse():
    model = model_of([node("ReduceSum", ["w"], ["y"])], {})
    values, places = onnx.numpy_helper.from_array(X, "w"), onnx.numpy_helper.from_array(np.int64([0, 1]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2**30]))
    return model


def test_refusals_under_a_cap_on_memory_and_time(tmp_path):
    def text(body, **values):
        return parse("(float[2] x) => (y)", constants(**values) + body)

    summed = "w = ConstantOfShape (s) t = ReduceSum <keepdims = 0> (w) u = Cast <to = 7> (t) a = Unsqueeze (u, at)"
    cases = [
        (calling(30, 2), "the limit is 200,000"),
        (calling(40, 1), "nest past the limit of 32"),
        (calling(2, 1, last="F0"), "or recurse"),
        (nested_branches(40), "past the limit of 32"),
        (text("y = Expand (x, s)", s=[1] * 17), "rank 17; the limit is 16"),
        (text("y = ConstantOfShape (s)", s=[2**16, 2**15]), "the limit is 2,147,483,647"),
        (text("y = ConstantOfShape (s)", s=[2**62, 2**62, 0]), "the limit is 2,147,483,647"),
        (text(f"{summed} y = ReduceSum (x, a)", s=[2**30], at=[0]), "the limit of 16,777,216 steps"),
        (text("r = Range (a, b, c) y = Reshape (x, r)", a=0, b=2**30, c=1), "the limit is 4,096"),
        (text("w = ConstantOfShape (s) y = SplitToSequence (w)", s=[2**30]), "holds up to 4,096"),
        (huge_sparse(), "expands past the limit"),
        (text("y = ConstantOfShape (s)", s=[2**31 - 1]), "imported"),
    ]
    paths = [tmp_path / f"{number}.onnx" for number in range(len(cases))]
    for path, (model, _) in zip(paths, cases, strict=True):
        path.write_bytes(model.SerializeToString())
    done = subprocess.run([sys.executable, "-c", CAPPED, *paths], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    for line, (_, expected) in zip(done.stdout.splitlines(), cases, strict=True):
        assert expected in line


@pytest.mark.parametrize(
    ("module", "link"),
    [
        (static_values, "m# = Cast <to = 9> (IN) OUT = Compress (IN, m#)"),
        (formulas, "a# = Slice (IN, zero, two) b# = Slice (IN, one, end) OUT = Concat <axis = 0> (b#, a#)"),
    ],
    ids=["from the data", "derived"],
)
def test_too_many_sizes_that_vary(module, link, monkeypatch):
    monkeypatch.setattr(module, "MAX_SYMBOLS", 3)
    links = (link.replace("#", str(n)).replace("IN", f"t{n}").replace("OUT", f"t{n + 1}") for n in range(12))
    model = parse("(float[n] t0) => (t12)", constants(zero=[0], one=[1], two=[2], end=[99]) + " ".join(links))
    with pytest.raises(ModelError, match="over 3 sizes"):
        compiled(model, dims={"n": (0, 9)})


def calls_to_import(length):
    """A chain of sizes, a chain of constants and a chain of data, each of which is asked about at every link."""
    nodes = [node("Shape", ["v0"], ["s0"])]
    for n in range(length):
        nodes += [
            node("Abs", [f"k{n}"], [f"k{n + 1}"]),
            node("Mul", [f"s{n}", f"k{n + 1}"], [f"s{n + 1}"]),
            node("Expand", [f"v{n}", f"s{n + 1}"], [f"v{n + 1}"]),
        ]
    model, calls = model_of(nodes, {"v0": (np.float32, ["n"])}, {"k0": np.int64([1])}), 0

    def tally(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(tally)
    try:
        graph_of(model, dims={"n": (1, 9)})
    finally:
        sys.setprofile(None)
    return calls


def test_work_grows_linearly():
    calls_to_import(1)  # loads the lowerings
    assert calls_to_import(300) < 11 * calls_to_import(30)


def test_a_long_chain_needs_no_recursion():
    length = 2 * sys.getrecursionlimit()
    nodes = [node("Shape", ["x"], ["s0"]), *(node("Add", [f"s{n}", "one"], [f"s{n + 1}"]) for n in range(length))]
    model = model_of([*nodes, node("ConstantOfShape", [f"s{length}"], ["y"])], {"x": (np.float32, ["n"])}, {"one": [1]})
    for size in (3, (1, 9)):
        graph = graph_of(model, dims={"n": size})
        assert graph.outputs[0].shape == (graph.inputs[0].shape[0] + length,)


def test_external_weights_are_held_once(tmp_path):
    weights = np.ones((2, 2**22), np.float32)
    onnx.save(single("MatMul", {"x": X}, {"w": weights}), tmp_path / "m.onnx", save_as_external_data=True)
    graph_of(single("Neg", {"x": X}))
    tracemalloc.start()
    try:
        graph_of(tmp_path / "m.onnx")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert weights.nbytes < peak < 1.1 * weights.nbytes
