"""Model files as people have them."""

import random
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

import vkplan
from support import node_cases
from support.oracle import assert_same, check, graph_of, model_of, reference, run, single
from vkplan import ModelError
from vkplan.compiler.frontend import registry, support
from vkplan.compiler.frontend.loading import load_model

X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
W = np.arange(12, dtype=np.float32).reshape(3, 4)


def product():
    return single("MatMul", {"x": X}, {"w": W})


def refusal(model):
    with pytest.raises(ModelError) as caught:
        graph_of(model)
    return str(caught.value)


def save_external(folder, model=None):
    folder.mkdir(exist_ok=True)
    path = folder / "the modèl.onnx"
    onnx.save(model or product(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def redirect(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())


def test_every_kind_of_source_gives_the_same_answer(tmp_path):
    model, path = product(), save_external(tmp_path)
    before = model.SerializeToString()
    for source in (model, before, path, str(path)):
        np.testing.assert_array_equal(run(source, {"x": X})["y0"], X @ W)
    assert model.SerializeToString() == before


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"", "is empty"),
        (b"\x89PNG\r\n\x1a\n" + bytes(40), "not an ONNX model"),
        (product().SerializeToString()[:-30], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html>\n<html></html>", "HTML page"),
        (b"\xef\xbb\xbf<html lang='en'>", "HTML page"),
    ],
    ids=["empty", "image", "truncated", "lfs", "html", "html with a mark"],
)
def test_a_wrong_file_is_named_for_what_it_is(tmp_path, content, named):
    path = tmp_path / "m.onnx"
    path.write_bytes(content)
    assert named in refusal(path) and "m.onnx" in refusal(path)
    assert named in refusal(content)


def test_paths_that_hold_no_model(tmp_path):
    assert "does not exist" in refusal(tmp_path / "none.onnx")
    assert "is a directory" in refusal(tmp_path)
    assert "not as int" in refusal(3)
    with zipfile.ZipFile(tmp_path / "m.onnx", "w") as archive:
        archive.writestr("archive/data.pkl", "{}")
    assert "ZIP archive" in refusal(tmp_path / "m.onnx")
    vkplan.compile(single("Relu", {"x": W}), target="portable").save(tmp_path / "m.onnx")
    assert "compiled plan" in refusal(tmp_path / "m.onnx")


def test_faults_of_external_data(tmp_path):
    path, data = save_external(tmp_path), tmp_path / "weights.bin"
    assert "give the model as a path" in refusal(path.read_bytes())
    data.write_bytes(W.tobytes()[:-1])
    assert "cut short at 47 of 48 bytes" in refusal(path)
    data.write_bytes(b"version https://git-lfs.github.com/spec/v1\n" + bytes(60))
    assert "Git LFS pointer" in refusal(path)
    data.unlink()
    assert "'weights.bin', which is missing" in refusal(path)
    assert load_model(path).description.inputs[0].shape == (2, 3)
    redirect(path, length="8")
    assert "do not give the 48 bytes" in refusal(path)


def test_external_data_stays_in_the_folder(tmp_path):
    path, outside = save_external(tmp_path / "model"), tmp_path / "other.bin"
    (path.parent / "weights.bin").rename(outside)
    (path.parent / "link.bin").symlink_to(outside)
    (path.parent / "up").symlink_to(tmp_path)
    for location in ("../other.bin", str(outside), "link.bin", "up/other.bin"):
        redirect(path, location=location)
        assert "outside the model's folder" in refusal(path)


def test_a_cache_that_links_model_and_data_to_one_folder(tmp_path):
    blob, snapshot = save_external(tmp_path / "blobs"), tmp_path / "snapshot"
    snapshot.mkdir()
    (snapshot / "model.onnx").symlink_to(blob)
    (snapshot / "weights.bin").symlink_to((blob.parent / "weights.bin").rename(blob.parent / "3f2a"))
    np.testing.assert_array_equal(run(snapshot / "model.onnx", {"x": X})["y0"], X @ W)


def test_external_data_of_four_bits(tmp_path):
    nibbles = np.array([-8, 7, 1], helper.tensor_dtype_to_np_dtype(TensorProto.INT4))
    nodes = [node("Cast", ["q"], ["f"], to=1), node("Mul", ["x", "f"], ["p"]), node("MatMul", ["p", "w"], ["y"])]
    model = model_of(nodes, {"x": X}, {"q": nibbles, "w": W})
    np.testing.assert_array_equal(run(save_external(tmp_path, model), {"x": X})["y"], (X * [-8, 7, 1]) @ W)


@pytest.mark.parametrize("places", [[1, 11], [[0, 1], [2, 3]]])
def test_sparse_initializers(places):
    model = model_of([node("MatMul", ["x", "w"], ["y"])], {"x": X})
    values, indices = numpy_helper.from_array(np.float32([2, 5]), "w"), numpy_helper.from_array(np.int64(places))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3, 4]))
    check(model, {"x": X})


def test_unsorted_and_unneeded_nodes():
    nodes = [node("Add", ["a", "b"], ["y"]), node("Neg", ["a"], ["b"]), node("Relu", ["x"], ["a"])]
    model = model_of([*nodes, node("NoSuchThing", ["x"], ["unused"])], {"x": X}, outputs=["y", "a", "x"])
    assert_same(run(model, {"x": X}), {"y": 0 * np.abs(X), "a": np.maximum(X, 0), "x": X})


def test_forms_of_constant():
    forms = {"value": numpy_helper.from_array(W), "value_int": 3, "value_ints": [1, 2], "value_floats": [0.5]}
    nodes = [node("Constant", [], [form], **{form: value}) for form, value in forms.items()]
    check(model_of(nodes, {}, outputs=list(forms)), {})


def test_results_and_nodes_carry_their_onnx_names():
    nodes = [node("Relu", ["x"], ["a:0"], name="first"), node("Identity", ["a:0"], ["b"]), node("Neg", ["b"], ["y"])]
    graph = graph_of(model_of(nodes, {"x": X}, outputs=["y", "b"]))
    assert [(each.origin, each.outputs[0].name) for each in graph][:2] == [(("first",), "a:0"), (("Neg(y)",), "y")]
    assert [value.name for value in graph.outputs] == ["y", "b"]


def function(name, nodes, inputs=("a",), outputs=("b",), **rest):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, outputs, nodes, opsets, **rest)


def referring(call, **references):
    for name, source in references.items():
        call.attribute.append(onnx.AttributeProto(name=name, ref_attr_name=source, type=onnx.AttributeProto.FLOAT))
    return call


def test_local_functions():
    leak = referring(node("LeakyRelu", ["a"], ["b"]), alpha="slope")
    functions = [
        function("Leak", [leak], attribute_protos=[helper.make_attribute("slope", 0.25)]),
        function("Leak", [node("Neg", ["a"], ["b"])], overload="other"),
        function("Bare", [leak], attributes=["slope"]),
        function("Outer", [referring(node("Leak", ["a"], ["b"], domain="local"), slope="k")], attributes=["k"]),
        function("Cap", [node("Clip", ["a", "", "top"], ["b"])], inputs=["a", "top"]),
    ]
    nodes = [
        node("Leak", ["x"], ["default"], domain="local"),
        node("Leak", ["x"], ["overloaded"], domain="local", overload="other"),
        node("Bare", ["x"], ["unset"], domain="local"),
        node("Outer", ["x"], ["nested"], domain="local", k=0.5),
        node("Cap", ["x"], ["omitted"], domain="local"),
    ]
    model = model_of(nodes, {"x": X}, outputs=[each.output[0] for each in nodes], functions=functions)
    slopes = {"default": 0.25, "overloaded": None, "unset": 0.01, "nested": 0.5, "omitted": 1}
    assert_same(run(model, {"x": X}), {name: np.where(X < 0, X * k, X) if k else -X for name, k in slopes.items()})


def test_an_operator_falls_back_on_its_function_body(monkeypatch):
    support.register_lowerings()
    for operator in ("HardSigmoid", "LayerNormalization"):  # a fixed body with defaults, and one built for the node
        monkeypatch.setitem(registry.LOWERINGS, ("", operator), [])
    nodes = [node("HardSigmoid", ["x"], ["h"], beta=0.25), node("LayerNormalization", ["h", "g", ""], ["y"])]
    model = model_of(nodes, {"x": X}, {"g": W[:, 1]})
    assert_same(run(model, {"x": X}), reference(model, {"x": X}), atol=1e-4)
    assert {each.origin for each in graph_of(model)} == {
        ("HardSigmoid(h)",),
        ("LayerNormalization(y)",),
        (),
    }


def test_unsupported_operators_are_listed_together():
    side = helper.make_graph([node("Inner", ["x"], ["z"])], "side", [], [helper.make_empty_tensor_value_info("z")])
    nodes = [
        node("Strange", ["x"], ["a"], name="one"),
        node("Strange", ["a"], ["b"]),
        node("StringSplit", ["b"], ["c"]),
        node("Call", ["c"], ["d"], domain="local"),
        node("Adam", ["d"], ["e"], domain="ai.onnx.preview.training"),
        node("If", ["e"], ["y"], then_branch=side, else_branch=side),
    ]
    message = refusal(model_of(nodes, {"x": X}, functions=[function("Call", [node("Hidden", ["a"], ["b"])])]))
    for part in ("Strange: node 'one' and 1 more", "Inner", "Hidden", "StringSplit (strings", "Adam (training"):
        assert part in message


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([node("Relu", ["x"], ["y"], name="n", slope=2)], "node 'n' (Relu): Relu has no attribute 'slope'"),
        ([node("Softmax", ["x"], ["y"], axis=1.0)], "node 'Softmax(y)': its attribute 'axis' must have the type int"),
        ([node("Concat", ["x"], ["y"])], "its attribute 'axis' is missing"),
        ([node("Add", ["x"], ["y"])], "it has 1 inputs, but Add takes at least 2"),
        ([node("Add", ["", "x"], ["y"])], "its input A is missing"),
        ([node("Relu", ["x"], ["z", "y"])], "its output 'y'"),
        ([node("Softmax", ["x"], ["y"], axis=5)], "node 'Softmax(y)': axis 5 is out of range"),
        ([node("Add", ["x", "ghost"], ["y"])], "nothing in the model defines 'ghost'"),
        ([node("Neg", ["y"], ["a"]), node("Neg", ["a"], ["y"])], "depends on its own result"),
        ([node("Neg", ["x"], ["y"]), node("Abs", ["x"], ["y"])], "which another node also writes"),
        ([node("SequenceConstruct", ["x"], ["s"]), node("Neg", ["s"], ["y"])], "must be a tensor"),
        ([node("Constant", [], ["y"], value_string="a")], "strings are not supported"),
    ],
)
def test_an_invalid_node_is_named(nodes, expected):
    assert expected in refusal(model_of(nodes, {"x": X}))


def test_an_opset_from_the_future():
    assert "upgrade onnx" in refusal(single("Relu", {"x": X}, opset=onnx.defs.onnx_opset_version() + 1))


def test_a_damaged_model_imports_or_is_refused():
    rng, names, refused = random.Random(0), node_cases.names(), 0
    for _ in range(1000):
        data = bytearray(node_cases.load(rng.choice(names))[0].SerializeToString())
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        try:
            graph_of(bytes(data))
        except ModelError:
            refused += 1
    assert 500 < refused < 1000
