"""External data wherever a model can have it: as Windows names it, and when its file changes."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

import vkplan
from support.oracle import graph_of, model_of, run, single

X = np.float32([1, 2])
WEIGHTS = np.float32([[10**n, 2 * 10**n] for n in range(7)])  # so that each shows in its own digit of the sum
PLACES = np.int64([0, 1])


def scattered(folder, location, file="sub/w.bin"):
    """A model that adds each of the weights to `x`, and keeps each in another kind of place."""
    data = bytearray()

    def external(array, name=""):
        tensor = numpy_helper.from_array(array, name)
        onnx.external_data_helper.set_external_data(tensor, "", len(data), array.nbytes)
        tensor.external_data[0].value = location
        data.extend(tensor.raw_data)
        tensor.ClearField("raw_data")
        return tensor

    def sparse(array, name=""):
        return helper.make_sparse_tensor(external(array, name), external(PLACES), [2])

    result = helper.make_tensor_value_info("inner", TensorProto.FLOAT, [2])
    branch = helper.make_graph([], "branch", [], [result], [external(WEIGHTS[0], "inner")])
    by_default = node("Constant", [], ["given"])
    by_default.attribute.add(name="value", ref_attr_name="w", type=onnx.AttributeProto.TENSOR)
    body = [by_default, node("Constant", [], ["own"], value=external(WEIGHTS[1])), node("Add", ["given", "own"], ["b"])]
    default = helper.make_attribute("w", external(WEIGHTS[2]))
    function = helper.make_function(
        "local", "F", [], ["b"], body, [helper.make_opsetid("", 21)], attribute_protos=[default]
    )
    nodes = [
        node("If", ["yes"], ["a"], then_branch=branch, else_branch=branch),
        node("F", [], ["b"], domain="local"),
        node("Constant", [], ["c"], value=external(WEIGHTS[3])),
        node("Constant", [], ["d"], sparse_value=sparse(WEIGHTS[4])),
        node("Sum", [*"xabcdef"], ["y"]),
    ]
    model = model_of(nodes, {"x": X}, {"yes": True}, functions=[function], shapes={"x": ["n"]})
    model.graph.initializer.append(external(WEIGHTS[5], "e"))
    model.graph.sparse_initializer.append(sparse(WEIGHTS[6], "f"))
    (folder / file).parent.mkdir(parents=True, exist_ok=True)
    (folder / file).write_bytes(data)
    folder.mkdir(exist_ok=True)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize(
    ("location", "file"),
    [("sub\\w.bin", "sub/w.bin"), (".\\a/b\\..\\w.bin", "a/w.bin"), ("odd\\name", "odd\\name")],
)
def test_names_from_windows(tmp_path, location, file):
    path = scattered(tmp_path, location, file)
    np.testing.assert_array_equal(run(path, {"x": X}, dims={"n": 2})["y"], X + WEIGHTS.sum(0))


def test_verifying_with_a_name_from_windows(tmp_path):
    model = single("Mul", {"x": X}, {"w": WEIGHTS[1]})
    (tmp_path / "sub").mkdir()
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="sub/w.bin", size_threshold=0)
    (tmp_path / "m.onnx").write_bytes((tmp_path / "m.onnx").read_bytes().replace(b"sub/w", b"sub\\w"))
    assert vkplan.verify(tmp_path / "m.onnx")


@pytest.mark.parametrize("location", ["..\\w.bin", "sub\\..\\..\\w.bin", "{}\\w.bin", "C:\\w.bin", "C:w.bin"])
def test_names_from_windows_stay_in_the_folder(tmp_path, location):
    (tmp_path / "model/sub").mkdir(parents=True)
    path = scattered(tmp_path / "model", location.format(str(tmp_path).replace("/", "\\")), "../w.bin")
    for use in (lambda path: graph_of(path, dims={"n": 2}), vkplan.InferenceSession):
        with pytest.raises(vkplan.ModelError, match="outside the model's folder"):
            use(path)


def doubled(file):
    data = file.read_bytes()
    for weight in WEIGHTS[::-1]:
        data = data.replace(weight.tobytes(), (weight * 2).tobytes())
    return data


def replace(file):
    (other := file.with_name("new")).write_bytes(doubled(file))
    other.replace(file)


def rewrite(file):
    data = doubled(file)
    with file.open("r+b") as stream:
        stream.write(data)


@pytest.mark.parametrize("change", [replace, rewrite, lambda file: file.unlink()], ids=["replace", "rewrite", "delete"])
def test_a_session_keeps_the_weights_that_it_was_made_with(tmp_path, monkeypatch, change):
    monkeypatch.setenv("VKPLAN_CACHE", str(tmp_path / "cache"))
    path, file = scattered(tmp_path, "sub/w.bin"), tmp_path / "sub/w.bin"

    def added(session, x):
        return (session.run(None, {"x": x})[0] - x).tolist()

    unused, used = vkplan.InferenceSession(path), vkplan.InferenceSession(path)
    old = WEIGHTS.sum(0).tolist()
    assert added(used, X) == old
    change(file)
    assert added(unused, X[:1]) == old == added(used, X[:1])  # a new shape, and so a new plan
    if file.exists():
        assert added(vkplan.InferenceSession(path), X) == (2 * WEIGHTS.sum(0)).tolist()
    scattered(tmp_path, "sub/w.bin")
    assert added(vkplan.InferenceSession(path), X[:1]) == old  # from the cache


def test_a_session_is_not_reached_by_edits_to_its_proto():
    model = single("Mul", {"x": X}, {"w": WEIGHTS[1]})
    session = vkplan.InferenceSession(model)
    model.graph.initializer[0].raw_data = WEIGHTS[2].tobytes()
    np.testing.assert_array_equal(session.run(None, {"x": X})[0], X * WEIGHTS[1])


@pytest.mark.parametrize(("key", "value"), [("location", "none.bin"), ("location", "a\0b"), ("offset", "soon")])
def test_a_session_refuses_bad_external_data_at_once(tmp_path, key, value):
    model = onnx.load(path := scattered(tmp_path, "sub/w.bin"), load_external_data=False)
    next(entry for entry in model.graph.initializer[1].external_data if entry.key == key).value = value
    path.write_bytes(model.SerializeToString())
    with pytest.raises(vkplan.ModelError, match="tensor 'e'"):
        vkplan.InferenceSession(path)
