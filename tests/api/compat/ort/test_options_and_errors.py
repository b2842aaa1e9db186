import json
import logging
import pickle
import queue
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import datasets
from onnxruntime.capi import onnxruntime_pybind11_state as native

import vkplan
from support.small_models import normal
from support.text_models import parse
from vkplan.compat.ort import errors
from vkplan.compat.ort.defaults import DEFAULTS
from vkplan.runtime.format.errors import SizeOutOfRange

X, W = normal(2, 3), np.float32([5, 6, 7])


def scaling():
    model = parse("(float[n,3] x) => (float[a,b] y)", "y = Mul(x, w)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2, 3]), "w"))
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    return model


def described(session):
    return [(each.name, each.type, each.shape) for each in session.get_inputs() + session.get_outputs()]


@pytest.fixture
def external(tmp_path):
    onnx.save(scaling(), tmp_path / "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    return tmp_path / "m.onnx"


@pytest.fixture
def process_settings(monkeypatch):
    logger = logging.getLogger("vkplan")
    for name, value in vars(DEFAULTS).items():
        monkeypatch.setattr(DEFAULTS, name, value)
    monkeypatch.setattr(logger, "handlers", [])
    level = logger.level
    yield
    logger.setLevel(level)


def test_arguments_are_described_as_onnxruntime_does():
    """insightface tells a free axis by the string "?", and reads sizes that only the weights give."""
    signature = (
        "(float[n,3,h,w] x, optional(int64[2]) o, seq(float16) s) => (float[a,b,c,d] y, float[] z, seq(float16) t)"
    )
    model = parse(signature, "y = Conv(x, k)  z = Flatten(x)  t = Identity(s)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(400, 3, 1, 1), "k"))
    sizes = model.graph.input[0].type.tensor_type.shape.dim
    sizes[0].dim_value, sizes[2].dim_param = -1, "?"
    ours, theirs = (described(ort.InferenceSession(model.SerializeToString())) for ort in (vkplan, onnxruntime))
    assert ours == theirs and ours[0][2] == [None, 3, "?", "w"] and ours[3][2][1] == 400


def test_what_programs_get_away_with_in_onnxruntime():
    model = parse("(float k, float[n,3] x) => (float[n,3] y)", "y = Mul(x, k)")
    onnx.helper.set_model_props(model, {"stride": "32"})

    def program(ort):
        session = ort.InferenceSession(model.SerializeToString())
        session.get_inputs()[1].shape[0] = session.get_modelmeta().custom_metadata_map["stride"] = 1
        by_argument = {each: str(each) for each in session.get_inputs()}
        results = session.run([], {"x": X.T.copy().T, "k": W[:1], "unknown": None})
        return list(by_argument.values()), session.get_modelmeta().custom_metadata_map, results

    np.testing.assert_equal(program(vkplan), program(onnxruntime))


@pytest.mark.parametrize(("by", "name"), [("name", "n"), ("denotation", "data_batch")])
def test_a_free_dimension_is_overridden(by, name):
    def program(ort):
        options = ort.SessionOptions()
        getattr(options, f"add_free_dimension_override_by_{by}")(name, 2)
        session = ort.InferenceSession(scaling().SerializeToString(), options)
        with pytest.raises(Exception, match=r"\bx\b") as refusal:
            session.run(None, {"x": X[:1]})
        return described(session), session.run(None, {"x": X}), type(refusal.value).__name__

    np.testing.assert_equal(program(vkplan), program(onnxruntime))


@pytest.mark.parametrize("how", ["shared", "external", "file", "folder"])
def test_weights_come_from_the_options(how, external):
    def program(ort):
        options, value, source = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(W), external.read_bytes()
        if how == "shared":
            options.add_initializer("w", value)
            options.add_initializer("of another model", value)
            source = scaling().SerializeToString()
        elif how == "external":
            options.add_external_initializers(["w"], [value])
        elif how == "file":
            options.add_external_initializers_from_files_in_memory(["weights"], [data := W.tobytes()], [len(data)])
        else:
            W.tofile(external.with_name("weights"))
            options.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", str(external.parent)
            )
        return ort.InferenceSession(source, options).run(None, {"x": X})[0]

    np.testing.assert_array_equal(vkplan.InferenceSession(external).run(None, {"x": X})[0], X * np.float32([1, 2, 3]))
    np.testing.assert_equal([program(vkplan), program(onnxruntime)], [X * W] * 2)


def test_other_weights_get_another_plan_and_leave_the_callers_model_alone():
    model = scaling()
    for weights in (W, -W):
        options = vkplan.SessionOptions()
        options.add_initializer("w", vkplan.OrtValue.ortvalue_from_numpy(weights))
        options.add_free_dimension_override_by_name("n", 2)
        session = vkplan.InferenceSession(model, pickle.loads(pickle.dumps(options)))
        np.testing.assert_array_equal(session.run(None, {"x": X})[0], X * weights)
    assert model == scaling()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("w", W[:2], r"is float32 of shape \[2\]"), ("w", W.astype(np.int32), "is int32"), ("v", W, "no initializer 'v'")],
)
def test_weights_that_do_not_fit_are_refused(name, value, message):
    options = vkplan.SessionOptions()
    options.add_external_initializers([name], [vkplan.OrtValue.ortvalue_from_numpy(value)])
    with pytest.raises(errors.Fail, match=message):
        vkplan.InferenceSession(scaling(), options)


def test_a_saved_model_stands_alone(external, tmp_path_factory):
    options, folder = vkplan.SessionOptions(), tmp_path_factory.mktemp("elsewhere")
    options.add_initializer("w", vkplan.OrtValue.ortvalue_from_numpy(W))
    vkplan.ModelCompiler(options, external).compile_to_file(folder / "compiled.onnx")
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    vkplan.InferenceSession(external, options)
    for name in ("compiled.onnx", "optimised.onnx"):
        np.testing.assert_array_equal(onnxruntime.InferenceSession(folder / name).run(None, {"x": X})[0], X * W)


@pytest.mark.parametrize(("writer", "reader"), [(vkplan, onnxruntime), (onnxruntime, vkplan)], ids=["ours", "theirs"])
def test_an_adapter_is_read_by_the_other_package(writer, reader, tmp_path):
    model, path = scaling(), str(tmp_path / "a.onnx_adapter")
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [3]))
    adapter = writer.AdapterFormat()
    adapter.set_model_version(7)
    adapter.set_parameters({"w": writer.OrtValue.ortvalue_from_numpy(W)})
    adapter.export_adapter(path)
    assert reader.AdapterFormat.read_adapter(path).get_model_version() == 7
    lora, options = reader.LoraAdapter(), reader.RunOptions()
    lora.Load(path)
    options.add_active_adapter(lora)
    session = reader.InferenceSession(model.SerializeToString())
    np.testing.assert_array_equal(session.run(None, {"x": X}, options)[0], X * W)
    Path(cut := f"{path}.cut").write_bytes(Path(path).read_bytes()[:40])
    with pytest.raises(vkplan.Error, match="cannot read the adapter"):
        vkplan.LoraAdapter().Load(cut)


def terminated(ort):
    options = ort.RunOptions()
    options.terminate = True
    return ort.InferenceSession(scaling().SerializeToString()).run(None, {"x": X}, options)


def running(signature, nodes, **feeds):
    return lambda ort: ort.InferenceSession(parse(signature, nodes).SerializeToString()).run(None, feeds)


@pytest.mark.parametrize(
    ("mistake", "on_main"),
    [
        (lambda ort: ort.InferenceSession("no such.onnx"), vkplan.ModelError),
        (lambda ort: ort.InferenceSession(b"not a model"), vkplan.ModelError),
        (lambda ort: ort.InferenceSession(3), vkplan.ModelError),
        (lambda ort: ort.InferenceSession(scaling().SerializeToString()).run(["z"], {"x": X}), vkplan.InputError),
        (running("(float[3] x) => (float[3] y)", "y = Neg(x)"), vkplan.InputError),
        (running("(float[3] x) => (float[3] y)", "y = Neg(x)", x=X), vkplan.InputError),
        (running("(float[3] x) => (float[3] y)", "y = Neg(x)", x=W, z=W), vkplan.InputError),
        (running("(float[3] x, int64[1] i) => (float[1] y)", "y = Gather(x, i)", x=W, i=[9]), vkplan.InputError),
        (running("(float[n] a, float[m] b) => (float[k] y)", "y = Add(a, b)", a=W, b=W[:2]), vkplan.ModelError),
        (terminated, vkplan.Error),
        (lambda ort: ort.RunOptions().get_run_config_entry("absent"), vkplan.Error),
        (lambda ort: ort.set_default_logger_severity(7), vkplan.Error),
    ],
)
def test_an_error_is_of_both_packages_classes(mistake, on_main):
    with pytest.raises(Exception) as theirs:
        mistake(onnxruntime)
    kind = getattr(errors, theirs.typename) if hasattr(native, theirs.typename) else theirs.type
    with pytest.raises(kind) as ours:
        mistake(vkplan)
    copy = pickle.loads(pickle.dumps(ours.value))
    assert isinstance(copy, kind) and isinstance(copy, on_main) and str(copy) == str(ours.value)


def test_a_joined_error_keeps_its_fields():
    error = errors.also(errors.as_onnxruntimes(SizeOutOfRange("too many", "n", 9)), RuntimeError)
    copy = pickle.loads(pickle.dumps(error))
    assert type(copy) is type(error) and (str(copy), copy.symbol, copy.size) == ("too many", "n", 9)


def test_run_async_reports_results_and_errors():
    session, heard = vkplan.InferenceSession(scaling()), queue.Queue()
    for tag, x in (("good", X), ("bad", X.T)):
        assert session.run_async(["y"], {"x": x}, lambda *arguments: heard.put(arguments), tag) is None
    calls = {tag: (results, error) for results, tag, error in (heard.get(timeout=60) for _ in range(2))}
    np.testing.assert_equal(calls["good"], ([X * np.float32([1, 2, 3])], ""))
    assert calls["bad"][0] == [] and "has shape [3, 2]" in calls["bad"][1]
    with pytest.raises(ValueError, match="missing input 'x'"):
        session.run_async(None, {}, print, None)


def test_a_profile_has_an_event_for_each_run(tmp_path):
    options = vkplan.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    session = vkplan.InferenceSession(scaling(), options)
    for _ in range(2):
        session.run(None, {"x": X})
    assert [event["name"] for event in json.loads(Path(session.end_profiling()).read_text())] == ["model_run"] * 2
    assert session.end_profiling() == ""


def test_the_logger_takes_a_severity_and_a_callback(process_settings):
    heard, logger = [], logging.getLogger("vkplan")
    vkplan.set_default_logger_callback(lambda severity, *rest: heard.append((severity, rest[-1])), 1)
    logger.info("one")
    vkplan.set_default_logger_severity(3)
    logger.warning("two")
    logger.error("three")
    vkplan.set_default_logger_callback(None)
    logger.error("four")
    assert heard == [(1, "one"), (3, "three")]


def test_the_seed_reaches_random_operators(process_settings):
    def drawn(seed):
        vkplan.set_seed(seed)
        return running("(float[3] x) => (float[3] y)", "y = RandomUniformLike(x)", x=W)(vkplan)[0].tolist()

    assert drawn(1) == drawn(1) != drawn(2)


@pytest.mark.parametrize("labels", [None, ["setosa", "versicolor", "virginica"]], ids=["numbers", "strings"])
def test_a_classifier_gives_its_scores_as_maps(labels):
    """The model is the example that onnxruntime comes with, which declares two of the four features that it weighs."""
    model, feeds = onnx.load(datasets.get_example("logreg_iris.onnx")), {"float_input": normal(3, 4)}
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 4
    if labels:
        model.graph.node[-1].attribute[0].CopyFrom(onnx.helper.make_attribute("classlabels_strings", labels))
        model.graph.output[1].type.sequence_type.elem_type.map_type.key_type = onnx.TensorProto.STRING
    ours, theirs = (ort.InferenceSession(model.SerializeToString()) for ort in (vkplan, onnxruntime))
    assert described(ours) == described(theirs)
    assert ours.run(["probabilities"], feeds)[0] == [pytest.approx(row, 1e-5) for row in theirs.run(None, feeds)[1]]
