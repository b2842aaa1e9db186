import importlib.util
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import vkplan
from support.environment import unavailable
from support.oracle import model_of, reference, single
from support.small_models import convolutions, doubling, node, normal, perceptron
from support.text_models import constants, parse
from support.third_party import LINES, draw_text
from vkplan.request.compilation import Request


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """The bindings of each compilation, starting from an empty cache."""
    monkeypatch.setenv("VKPLAN_CACHE", str(tmp_path / "cache"))
    bindings, compile_imported = [], Request.compile_imported

    def counting(request, imported):
        bindings.append(request.bindings)
        return compile_imported(request, imported)

    monkeypatch.setattr(Request, "compile_imported", counting)
    return bindings


def agree(session, model, **feeds):
    for ours, theirs in zip(session.run(None, feeds), reference(model, feeds).values(), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)


def test_it_describes_a_model_as_onnxruntime_does(compiled):
    model = doubling(("batch", None, 3))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", None, 3]))
    model.producer_name, model.model_version, model.doc_string = "tests", 3, "doubles"
    helper.set_model_props(model, {"character": "a\nb"})

    def describe(ort):
        options = ort.SessionOptions()
        options.graph_optimization_level, options.enable_cpu_mem_arena = (
            ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
            False,
        )
        options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        assert session.get_providers()[0] in ort.get_available_providers()
        meta = session.get_modelmeta()
        fields = {name: getattr(meta, name) for name in dir(meta) if not name.startswith("_")}
        return fields, [(each.name, each.type, each.shape) for each in session.get_inputs() + session.get_outputs()]

    assert describe(vkplan) == describe(onnxruntime)
    assert compiled == []


def test_a_second_size_widens_the_axes_that_changed_and_keeps_earlier_sizes(compiled):
    model = convolutions()
    session = vkplan.InferenceSession(model)
    for width in (8, 8, 11, 8, 1, 200):
        agree(session, model, x=normal(1, 3, 4, width))
    assert [each.shapes["x"] for each in compiled] == [(1, 3, 4, 8), (1, 3, 4, (1, 256, 1))]
    for height, width in ((5, 300), (4, 8), (4, 200)):
        agree(session, model, x=normal(1, 3, height, width))
    assert len(compiled) == 3


def test_a_refused_range_gives_way_to_a_plan_for_each_shape(compiled):
    """The size decides the rank."""
    nodes = [helper.make_node("Shape", ["x"], ["n"], end=1), helper.make_node("Expand", ["one", "n"], ["ones"])]
    nodes += [helper.make_node("Expand", ["x", "ones"], ["y"])]
    model = model_of(nodes, {"x": (np.float32, ["n", 3])}, {"one": np.int64(1)})
    session = vkplan.InferenceSession(model)
    for rows in (2, 4, 3, 2):
        agree(session, model, x=normal(rows, 3))
    assert [each.shapes["x"][0] for each in compiled] == [2, 4, 3]


def test_a_range_too_large_for_the_device_is_narrowed(compiled, monkeypatch):
    def load_on_a_small_device(plan, device):
        if any(symbol.high > 5 for symbol in plan.symbols):
            raise vkplan.DeviceError("out of memory")
        return vkplan.Session(plan, device)

    monkeypatch.setattr("vkplan.compat.planner.load", load_on_a_small_device)
    session = vkplan.InferenceSession(model := doubling(("n", 3)))
    for rows in (2, 4, 3):
        agree(session, model, x=normal(rows, 3))
    assert [each.shapes["x"][0] for each in compiled] == [2, (1, 8, 1), (1, 5, 1)]


def test_a_size_that_the_ranged_plan_refuses_gets_its_own():
    model = single("Add", {"a": normal(1), "b": normal(1)}, shapes={"a": ["n"], "b": ["n"]})
    session = vkplan.InferenceSession(model)
    for a, b in ((2, 2), (3, 3), (3, 1), (4, 4)):
        agree(session, model, a=normal(a), b=normal(b, seed=1))
    with pytest.raises(vkplan.Error):
        session.run(None, {"a": normal(3), "b": normal(2)})
    agree(session, model, a=normal(5), b=normal(5))


def test_an_input_that_decides_a_shape_is_pinned(compiled):
    model = single("Reshape", {"x": normal(12), "to": np.int64([3, 4])})
    session, shape = vkplan.InferenceSession(model), np.int64([3, 4])
    for seed, shape[:] in enumerate([(3, 4), (2, -1), (3, 4)]):
        agree(session, model, x=normal(12, seed=seed), to=shape)
    assert [{name: value.tolist() for name, value in each.constants.items()} for each in compiled] == [
        {"to": [3, 4]},
        {"to": [2, -1]},
    ]


def test_the_bound_of_a_size_from_the_data_grows(compiled):
    nodes = [node("ReduceSum", ["x"], "Count's", keepdims=0), node("Range", ["zero", "count's", "one"], "Steps")]
    model = model_of(nodes, {"x": np.zeros((2, 2), np.int64)}, {"zero": np.int64(0), "one": np.int64(1)})
    session = vkplan.InferenceSession(model)
    for each in (3, 0, 100, 1000, 3, 1200):
        agree(session, model, x=np.full((2, 2), each))
    assert len(compiled) == 2 and not compiled[0].constants


def test_the_bound_of_a_loop_that_the_data_ends_grows(compiled):
    body = """b (int64 i, bool go, float[9] s) => (bool on, float[9] t, float[9] row) {
        t = Sub(s, one)  row = Identity(t)  top = ReduceMax <keepdims = 0> (t)  on = Greater(top, one) }"""
    nodes = f'yes = Greater(two, one)  y, rows = Loop <body = {body}> ("", yes, x)'
    model = parse("(float[9] x) => (y, rows)", constants(one=1.0, two=2.0) + nodes)
    session = vkplan.InferenceSession(model)
    for steps in (3, 40, 600, 7):
        agree(session, model, x=np.linspace(0, steps, 9, dtype=np.float32))
    assert len(compiled) == 2


def test_the_room_of_a_growing_loop_state_grows(compiled):
    body = """b (int64 i, bool go, float[k] s) => (bool on, float[l] t) {
        t = Concat <axis = 0> (s, x)  total = ReduceSum <keepdims = 0> (t)  on = Less(total, limit) }"""
    nodes = f'yes = Greater(limit, one)  y = Loop <body = {body}> ("", yes, x)'
    model = parse("(float[50] x) => (y)", constants(one=1.0, limit=700.0) + nodes)
    session = vkplan.InferenceSession(model)
    for each in (8, 2, 1, 4):
        agree(session, model, x=np.full(50, each, np.float32))
    assert len(compiled) == 2


def test_a_bound_grows_when_its_symbol_has_another_name_and_its_plan_is_cached(compiled):
    """The input's second axis has taken the name `count.1`, which is also the dimension that bounds the steps."""
    nodes = [node("ReduceSum", ["count"], "Count.1", keepdims=0), node("Range", ["zero", "count.1", "one"], "Steps")]
    model = model_of(nodes, {"count": (np.int64, [1, None])}, {"zero": np.int64(0), "one": np.int64(1)})
    for _ in range(2):
        compiled.clear()
        session = vkplan.InferenceSession(model)
        for width, each in ((2, 1), (3, 1), (3, 400)):
            agree(session, model, count=np.full((1, width), each))
    assert compiled == []


def test_bad_data_is_an_error_and_compiles_nothing_more(compiled):
    session = vkplan.InferenceSession(
        single("Gather", {"i": np.int64([0])}, {"w": normal(4)}, order=["w", "i"], shapes={"i": ["n"]})
    )
    session.run(None, {"i": [0]})
    session.run(["y0"], {"i": [0, 3]})
    for names, feeds, message in [
        (None, {"i": [9, 0]}, "out of range"),
        (None, {"i": [0.5]}, "cannot hold"),
        (None, {"i": [[0]]}, r"the model takes \[n\]"),
        (None, {}, "missing input 'i'"),
        (None, {"i": [0], "j": [0]}, "unknown input 'j'"),
        (["z"], {"i": [0]}, "unknown output 'z'"),
    ]:
        with pytest.raises(vkplan.InputError, match=message):
            session.run(names, feeds)
    assert len(compiled) == 2


def test_sequences_and_overridden_initializers():
    nodes = [node("ConcatFromSequence", ["parts"], "Whole", axis=0), node("SequenceConstruct", ["whole", "w"], "Pair")]
    model = model_of(nodes, {"w": normal(2)}, {"w": normal(2)})
    model.graph.input.append(helper.make_tensor_sequence_value_info("parts", TensorProto.FLOAT, None))
    session = vkplan.InferenceSession(model)
    for feeds, w in (({}, normal(2)), ({"w": [7, 8]}, [7, 8])):
        (pair,) = session.run(None, {"parts": [[1], [2, 3]], **feeds})
        assert [each.tolist() for each in pair] == [[1, 2, 3], list(w)]


def test_plans_are_cached_by_content_options_and_compiler(compiled, tmp_path, monkeypatch):
    path, x = tmp_path / "m.onnx", normal(4, 16)
    onnx.save(perceptron(), path, save_as_external_data=True, location="weights", size_threshold=0)

    def compilations(**options):
        compiled.clear()
        (result,) = vkplan.InferenceSession(path, **options).run(None, {"x": x})
        np.testing.assert_allclose(result, reference(str(path), {"x": x})["squash"], atol=1e-2)
        return len(compiled)

    assert [compilations(), compilations(), compilations(precision="fp16")] == [1, 0, 1]
    (-np.fromfile(tmp_path / "weights", np.float32)).tofile(tmp_path / "weights")
    assert [compilations(), compilations()] == [1, 0]
    for file in (tmp_path / "cache/plans").iterdir():
        file.write_bytes(file.read_bytes()[:-1])
    assert [compilations(), compilations()] == [1, 0]
    monkeypatch.setattr("vkplan.compat.plan_cache._compiler_digest", lambda: "a later one")
    assert compilations() == 1


def test_threads_get_their_own_answers_while_the_plan_widens():
    session = vkplan.InferenceSession(doubling(("n", 2)))

    def work(thread):
        inputs = [normal(1 + thread * step, 2, seed=thread) for step in range(20)]
        return all(np.array_equal(session.run(None, {"x": x})[0], 2 * x) for x in inputs)

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(work, range(8)))


def test_a_mistyped_option_is_refused():
    with pytest.raises(vkplan.Error, match="no option 'precison'"):
        vkplan.InferenceSession(doubling(), precison="fp16")


@pytest.mark.slow
def test_rapidocr_reads_the_same_text(monkeypatch):
    if not importlib.util.find_spec("rapidocr_onnxruntime"):
        unavailable("rapidocr-onnxruntime is not installed")
    from rapidocr_onnxruntime import RapidOCR
    from rapidocr_onnxruntime.utils import infer_engine

    page = np.asarray(draw_text(LINES[:2], 96, 320, font_size=22))

    def read():
        reader = RapidOCR(det_limit_side_len=96)
        lines, _ = reader(page)
        return type(reader.text_rec.session.session), [text for _, text, _ in lines]

    _, expected = read()
    for name in (
        "GraphOptimizationLevel",
        "InferenceSession",
        "SessionOptions",
        "get_available_providers",
        "get_device",
    ):
        monkeypatch.setattr(infer_engine, name, getattr(vkplan, name))
    assert read() == (vkplan.InferenceSession, expected)
    assert "20417" in expected[1]
