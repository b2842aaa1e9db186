"""Size formulas that are long, or that pass 32 bits on the way."""

import json
import lzma
import zipfile

import numpy as np
import pytest

import vkplan
from support.compiling import compiled
from support.oracle import EvaluatorSession, check, graph_of
from support.sketch import Sketch
from support.text_models import constants, parse, ramp
from vkplan.compiler.ir.indexing import capacity

NUMBERS = constants(zero=[0], one=[1], two=[2], back=[-3], end=[2**63 - 1])
ROLL = "a# = Slice (IN, zero, back) b# = Slice (IN, back, end) c# = Concat <axis = 0> (b#, a#) OUT = Add (c#, IN)"
OVERLAP = "a# = Slice (IN, zero, two) b# = Slice (IN, one, end) c# = Concat <axis = 0> (b#, a#) OUT = Neg (c#)"
DEAL = "a# = Slice (IN, zero, end, zero, two) b# = Slice (IN, one, end, zero, two) OUT = Concat <axis = 0> (b#, a#)"
HALVE = """s# = Shape (IN) h# = Div (s#, two) a# = Slice (IN, zero, h#) b# = Slice (IN, h#, back)
    OUT = Concat <axis = 0> (b#, t0, a#)"""
DIMS = {"n": (0, 64)}


def chain(link, depth):
    links = (link.replace("#", str(n)).replace("IN", f"t{n}").replace("OUT", f"t{n + 1}") for n in range(depth))
    return parse(f"(float[n] t0) => (t{depth})", NUMBERS + " ".join(links))


@pytest.mark.parametrize("link", [ROLL, OVERLAP, DEAL, HALVE], ids=["roll", "overlap", "deal", "halve"])
def test_a_chain_of_slices_and_joins(link):
    check(chain(link, 12), [{"t0": ramp(n)} for n in (0, 1, 2, 3, 50, 51, 64)], dims=DIMS)


def test_a_roll_keeps_its_size():
    graph = graph_of(chain(ROLL, 12), dims=DIMS)
    assert graph.outputs[0].shape == graph.inputs[0].shape


@pytest.mark.parametrize(("link", "most"), [(OVERLAP, 64 + 120), (DEAL, 64), (HALVE, 64 * 121)])
def test_room_grows_no_faster_than_the_tensor(link, most):
    assert capacity(*graph_of(chain(link, 120), dims=DIMS).outputs[0].shape) <= most


def test_the_plan_grows_in_proportion_to_the_chain(tmp_path):
    def formula_bytes(depth):
        compiled(chain(OVERLAP, depth), dims=DIMS).plan.save(tmp_path / "plan")
        plan = json.loads(lzma.decompress(zipfile.ZipFile(tmp_path / "plan").read("variants/0.json.xz")))
        assert plan["derived"]
        return len(json.dumps([plan[field] for field in ("derived", "steps", "tensors", "outputs")]))

    assert formula_bytes(48) < 5 * formula_bytes(12)


def test_a_long_formula_of_a_size_from_the_data():
    model = chain(OVERLAP, 8)
    model.graph.input[0].name = "x"
    model.graph.node.extend(parse("(float[n] x) => (t0)", "m = Cast <to = 9> (x) t0 = Compress (x, m)").graph.node)
    plan = vkplan.Plan.from_bytes(vkplan.compile(model, dims=DIMS).to_bytes())
    assert plan.derived
    check(model, [{"x": ramp(n) % 3} for n in (0, 2, 64, 7)], dims=DIMS)


WIDE = {
    "quotient": "p = Mul (n, a) e = Div (p, b)",
    "square": "p = Mul (n, n) q = Div (p, b) e = Sub (n, q)",
    "remainder": "p = Mul (n, a) e = Mod (p, b)",
    "negative": "p = Mul (n, a) m = Neg (p) e = Div (m, b)",
    "least": "p = Mul (n, a) e = Min (p, b)",
    "comparison": "p = Mul (n, a) c = Greater (p, huge) e = Where (c, b, n)",
    "beyond the end": "e = Mul (n, a)",
}


@pytest.mark.parametrize("use", ["y = Slice (x, zero, e)", "y = Slice (x, e, end)", "y = Identity (e)"])
@pytest.mark.parametrize("arithmetic", WIDE)
def test_arithmetic_on_sizes_has_64_bits(arithmetic, use):
    numbers = NUMBERS + constants(a=[16000], b=[22051], huge=[2**32])
    model = parse("(float[n] x) => (y)", f"{numbers} n = Shape (x) {WIDE[arithmetic]} {use}")
    check(model, [{"x": ramp(n)} for n in (1000, 140_000, 300_000)], 0, 0, dims={"n": (1, 300_000)})


def test_the_host_does_it_so_that_the_device_needs_no_int64():
    body = f"{NUMBERS} {constants(a=[16000], b=[22051])} n = Shape (x) {WIDE['quotient']} y = Slice (x, zero, e)"
    model = parse("(float[n] x) => (y)", body)
    check(model, {"x": ramp(300_000)}, 0, 0, dims={"n": (1, 300_000)}, target="portable")
    assert not compiled(model, dims={"n": (1, 100_000)}).plan.derived


@pytest.mark.parametrize("arithmetic", ["quotient", "remainder", "least"])
def test_so_has_arithmetic_on_a_position_from_the_data(arithmetic):
    numbers = NUMBERS + constants(a=[16000], b=[22051 if arithmetic != "quotient" else 2**36])
    model = parse("(float[30000] x, int64[1] n) => (y)", f"{numbers} {WIDE[arithmetic]} y = Slice (x, zero, e)")
    check(model, [{"x": ramp(30000), "n": np.int64([n])} for n in (1, 300_000, 2**31 + 5, 2**35)], 0, 0)


def test_and_arithmetic_on_coordinates():
    """The positions of a resampler."""
    sketch = Sketch()
    x = sketch.input("n")
    scaled = sketch.add("Mul", sketch.add("Range", 0, sketch.add("Size", x), 1), 16000)
    sketch.output("Gather", x, sketch.add("Div", scaled, 22051))
    sketch.output("Range", 0, sketch.add("Mul", sketch.add("Size", x), 16000), 2**28)
    sketch.check({"n": (5, 300_000)})


def test_coordinates_within_a_tensor_stay_32_bits_however_wide_its_ranges():
    sketch = Sketch()
    features = sketch.add("Conv", sketch.input(1, 3, "h", "w"), np.ones((6, 3, 1, 1), np.float32))
    sketch.output("Transpose", sketch.add("Reshape", features, [2, -1, 3]))
    assert compiled(sketch.model(), dims={"h": (1, 2048), "w": (1, 2048)}, target="portable").plan.features == ()


def test_an_index_that_saturates_on_a_huge_axis_fails_the_run():
    model = parse("(bool[n] x, int64 i) => (y)", "y = Gather (x, i)")
    opened, x = EvaluatorSession(model, dims={"n": 2**30 + 8}), np.broadcast_to(True, 2**30 + 8)
    assert opened.run({"x": x, "i": np.array(2**30 - 1)})["y"]
    with pytest.raises(vkplan.InputError, match="passes the limit"):
        opened.run({"x": x, "i": np.array(2**30 + 5)})
