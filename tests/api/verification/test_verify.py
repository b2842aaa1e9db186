import shlex
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

import vkplan
from support.oracle import model_of, reference, run, single
from support.small_models import convolutions, node, normal, perceptron
from vkplan.compiler.codegen.spirv import compile_glsl
from vkplan.request.compilation import Request
from vkplan.verification.difference import error_of


@pytest.fixture
def plant(monkeypatch):
    """Spoil the GLSL of each kernel that does the work of all these nodes."""
    compile_imported = Request.compile_imported

    def planting(nodes, right, wrong):
        def spoiled(request, imported, **options):
            plan = compile_imported(request, imported, **options)
            shaders = list(plan.shaders)
            for index in {each.shader for each in plan.dispatches if set(nodes) <= set(each.nodes)}:
                glsl = shaders[index].glsl.replace(right, wrong)
                shaders[index] = replace(shaders[index], glsl=glsl, spirv=compile_glsl(glsl))
            return replace(plan, shaders=tuple(shaders))

        monkeypatch.setattr(Request, "compile_imported", spoiled)

    return planting


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_right_plan_passes_on_generated_inputs(cli, precision):
    onnx.save(convolutions(), "m.onnx")
    report = cli("verify", "m.onnx", "--shape", "x=1,3,4:8,6", "--precision", precision, "--json").json
    assert report["ok"] and report["outputs"][0]["shape"] == [1, 3, 8, 6]
    assert 0 < report["outputs"][0]["error"] < {"fp32": 1e-5, "fp16": 1e-2}[precision]


def test_real_inputs_settle_open_sizes_and_external_data_is_found(cli, tmp_path):
    (tmp_path / "models").mkdir()
    onnx.save(convolutions(), "models/m.onnx", save_as_external_data=True, size_threshold=0)
    np.save("x.npy", normal(1, 3, 5, 7))
    text = cli("verify", "models/m.onnx", "-i", "x.npy", "--dim", "width=1:9").out
    assert "[1, 3, 5, 7]" in text and "matches onnxruntime" in text
    assert "WRONG" in cli("verify", "models/m.onnx", "-i", "x.npy", "--tolerance", "1e-12", code=1).out


def test_pinned_inputs_reach_onnxruntime():
    model = single("Reshape", {"x": normal(6), "to": np.int64([2, 3])})
    assert vkplan.verify(model, constants={"to": [3, 2]}).outputs[0].shape == (3, 2)


def test_a_planted_wrong_kernel_is_narrowed_to_its_node(cli, plant):
    plant(["Fold"], "abs(", "sign(")
    onnx.save(perceptron(), "m.onnx")
    found = cli("verify", "m.onnx", "--json", code=1).json["divergence"]
    assert found.pop("error") > 0.1
    assert found == {
        "node": "Fold",
        "operator": "Abs",
        "tensor": "shift",
        "group": ["Second", "Fold", "Shift"],
        "narrowed": True,
    }
    assert "The first node that diverges is 'Fold' (Abs)" in cli("verify", "m.onnx", code=1).out


def test_a_fault_of_the_fusion_alone_is_not_hidden_by_looking(plant):
    plant(["Second", "Fold", "Shift"], "abs(", "sign(")
    found = vkplan.verify(perceptron()).divergence
    assert (found.node, found.group) == ("Shift", ("Second", "Fold", "Shift"))


def test_a_fault_that_no_cut_reproduces_is_not_claimed_to_be_narrowed(plant):
    plant(["Fold"], "abs(", "sign(")
    spoiled = Request.compile_imported

    def only_when_whole(request, imported, **options):
        whole = imported.graph.outputs[0].name == "squash"
        return (spoiled if whole else UNSPOILED)(request, imported, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Request, "compile_imported", only_when_whole)
        found = vkplan.verify(perceptron()).divergence
    assert (found.tensor, found.narrowed) == ("shift", False)


UNSPOILED = Request.compile_imported


def test_a_wrong_kernel_is_not_blamed_on_fp16(plant):
    plant(["Fold"], "abs(", "sign(")
    verdict = vkplan.verify(perceptron(), precision="fp16")
    assert not verdict and verdict.divergence.node == "Fold" and verdict.keep_fp32 == {}


def test_a_planted_overflow_is_found_and_the_printed_option_mends_it(cli):
    model, x = perceptron(scale=1e4), normal(4, 16)
    onnx.save(model, "m.onnx")
    np.save("x.npy", x)
    text = cli("verify", "m.onnx", "-i", "x.npy", "--precision", "fp16", code=1).out
    option = shlex.split(text.splitlines()[-1])
    assert "The first node that diverges is 'Second'" in text
    assert "overflows" in text and option[0] == "--keep-fp32" and not {"First", "Rectify"} & set(option)
    cli("compile", "m.onnx", "--precision", "fp16", *option)
    cli("run", "m.vkplan", "-i", "x.npy", "-o", "y.npy")
    np.testing.assert_allclose(np.load("y.npy"), reference(model, {"x": x})["squash"], atol=1e-2)


def test_lost_precision_is_traced_to_the_node_that_rounds():
    """A small signal rides on a large offset, which a later node takes away again."""
    nodes = [
        node("MatMul", ["x", "w0"], "Harmless"),
        node("MatMul", ["harmless", "w1"], "Signal"),
        node("Add", ["signal", "offset"], "Raise"),
        node("LayerNormalization", ["raise", "gain"], "Centre"),
        node("MatMul", ["centre", "w2"], "Last"),
    ]
    weights = {f"w{n}": normal(16, 16, seed=n) / 4 for n in range(3)}
    weights |= {"offset": np.float32(2000), "gain": np.ones(16, np.float32)}
    model, inputs = model_of(nodes, {"x": normal(8, 16)}, weights), {"x": normal(8, 16)}
    verdict = vkplan.verify(model, inputs, precision="fp16")
    assert not verdict.ok and set(verdict.keep_fp32) in ({"Signal"}, {"Raise"})
    corrected = run(model, inputs, precision="fp16", keep_fp32=verdict.keep_fp32)
    np.testing.assert_allclose(corrected["last"], reference(model, inputs)["last"], atol=2e-2)


def test_without_onnxruntime_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(vkplan.Error, match="pip install"):
        vkplan.verify(perceptron())


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([3.0, 5.0], [3.0, 4.0], 0.2),
        ([1e300, 2e300], [1e300, 2e300], 0),
        ([np.nan, -np.inf, 1], [np.nan, -np.inf, 1], 0),
        ([np.nan, 1], [0.0, 1], np.inf),
        ([np.inf], [-np.inf], np.inf),
        ([0.5], [0.0], 0.5),
        ([[1.0]], [1.0], np.inf),
        ([], [], 0),
        ([1 << 60, 2], [(1 << 60) + 1, 2], 0.5),
    ],
)
def test_the_measure_of_error(actual, expected, error):
    assert error_of(np.array(actual), np.array(expected)) == pytest.approx(error)
