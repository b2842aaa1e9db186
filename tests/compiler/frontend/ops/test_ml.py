"""The numeric operators of ai.onnx.ml."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import vkplan
from support.oracle import assert_same, graph_of, reference, run
from support.sketch import Sketch

TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"]
TYPES = [np.float32, np.float64, np.int32, np.int64]


class Pipeline(Sketch):
    def __init__(self, version=4):
        super().__init__()
        self.version = version

    def add(self, operator, *operands, **attributes):
        return super().add(operator, *operands, domain="ai.onnx.ml", **attributes)

    def model(self):
        model = super().model()
        model.opset_import.append(helper.make_opsetid("ai.onnx.ml", self.version))
        return model

    def floats(self, count, low=-1, high=1):
        return self.generator.uniform(low, high, count).tolist()


@pytest.mark.parametrize("dtype", TYPES)
def test_features_of_each_type(dtype):
    sketch = Pipeline()
    matrix, vector, cube = (sketch.input(*shape, dtype=dtype) for shape in [("n", 3), (3,), ("n", 3, 2)])
    for x in (matrix, vector, cube):
        sketch.output("Scaler", x, offset=sketch.floats(3), scale=sketch.floats(3))
        sketch.output("ArrayFeatureExtractor", x, sketch.data([[1], [0], [1]]))
    sketch.output("Scaler", cube, offset=[2.0], scale=[0.5])
    sketch.output("ArrayFeatureExtractor", matrix, 2)
    sketch.output("FeatureVectorizer", matrix, cube, matrix, inputdimensions=[3, 4, 5])
    sketch.output("FeatureVectorizer", vector, inputdimensions=[2])
    for norm in ("MAX", "L1", "L2"):
        sketch.output("Normalizer", matrix, norm=norm)
    sketch.output("Normalizer", vector)
    sketch.check({"n": (1, 6)})


def test_features_with_special_values():
    sketch = Pipeline()
    x = sketch.data([[0, 0], [-1, -2], [0, -3], [np.nan, 2], [np.inf, 0.5]], np.float32)
    for norm in ("MAX", "L1", "L2"):
        sketch.output("Normalizer", x, norm=norm)
    sketch.output("Imputer", x, imputed_value_floats=[7.0, 8.0])
    filled = sketch.output("Imputer", x, imputed_value_floats=[9.0], replaced_value_float=np.nan)
    sketch.output("Binarizer", filled)
    sketch.output("Binarizer", filled, threshold=0.5)
    sketch.output(
        "Imputer", sketch.data([[2**40, 0], [3, 2**40]]), imputed_value_int64s=[5, 6], replaced_value_int64=2**40
    )
    scores = {"coefficients": [1.0, 0, 0, 1, 0, -1], "intercepts": [0.0] * 3}
    sketch.output("LinearClassifier", x, outputs=2, classlabels_ints=[4, 5, 6], **scores)
    sketch.check()


@pytest.mark.parametrize("version", [2, 4])
def test_encoders(version):
    sketch = Pipeline(version)
    x = sketch.input("n", 5, dtype=np.int64)
    reals = sketch.data([1.5, -0.0, -0.5, np.nan, 4, -np.inf, 3], np.float32)
    for count in (1, 2, 5, 16):
        keys = sketch.generator.integers(-2, 11, count).tolist()  # unordered, and some repeat
        sketch.output("LabelEncoder", x, keys_int64s=keys, values_floats=sketch.floats(count), default_float=9.0)
        sketch.output("OneHotEncoder", x, cats_int64s=keys)
    sketch.output("LabelEncoder", reals, keys_floats=[4.0, np.nan, 0.0, -0.5], values_int64s=[2**40, 2, 3, 4])
    sketch.output("OneHotEncoder", reals, cats_int64s=[4, 0, 1])
    if version == 4:
        tables = {"keys_tensor": [3.0, 1e-60], "values_tensor": [2**40, 7], "default_tensor": [5]}
        tensors = {name: numpy_helper.from_array(np.array(table)) for name, table in tables.items()}
        sketch.output("LabelEncoder", sketch.data([0, 1e-60, 3]), **tensors)
    sketch.check({"n": (1, 8)}, rtol=0, atol=0)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(transform):
    sketch = Pipeline()
    x = sketch.input("n", 4, make=lambda shape: sketch.generator.uniform(-1, 1, shape))
    for count in (1, 2, 5):
        # Most scores are probabilities, as PROBIT needs, and one class always scores zero.
        weights, intercepts = sketch.floats(4 * count, -0.2, 0.2), sketch.floats(count, -0.1, 0.4)
        if count == 5:
            weights[:4], intercepts[0] = [0.0] * 4, 0.0
        model = {"coefficients": weights, "intercepts": intercepts, "post_transform": transform}
        sketch.output("LinearRegressor", x, targets=count, **model)
        labels = {"classlabels_ints": [7, -3, 2**40, 0, 1][: max(count, 2)]}
        if count > 1 or transform != "PROBIT":
            sketch.output("LinearClassifier", x, outputs=2, multi_class=count % 2, **labels, **model)
        if count == 1:
            sketch.output("LinearClassifier", x, outputs=2, **model)
    sketch.check({"n": (1, 20)}, atol=1e-4 if transform == "PROBIT" else 1e-5)


def test_linear_models_take_vectors_and_other_types():
    sketch = Pipeline()
    model = {"coefficients": sketch.floats(6), "intercepts": sketch.floats(3), "classlabels_ints": [3, 2, 1]}
    for dtype in TYPES:
        sketch.output("LinearClassifier", sketch.input(2, dtype=dtype), outputs=2, **model)
    sketch.output("LinearRegressor", sketch.input(3), coefficients=sketch.floats(3))
    sketch.check()


def test_the_probits_of_two_classes_with_one_score():
    """onnxruntime leaves half of this result unwritten, so it is asked for the same two scores as a regression."""
    ours, theirs = Pipeline(), Pipeline()
    x = np.float32([[0.1], [0.6], [0.999]])
    model = {"coefficients": [1.0], "intercepts": [0.0], "classlabels_ints": [0, 1], "post_transform": "PROBIT"}
    ours.output("LinearClassifier", ours.data(x), outputs=2, **model)
    model = {"coefficients": [-1.0, 1.0], "intercepts": [1.0, 0.0], "targets": 2, "post_transform": "PROBIT"}
    theirs.output("LinearRegressor", theirs.data(x), **model)
    (expected,), (_, scores) = (
        reference(theirs.model(), theirs.feed()).values(),
        run(ours.model(), ours.feed()).values(),
    )
    assert_same({"scores": scores}, {"scores": expected})


def test_support_vector_regressors():
    sketch = Pipeline()
    x, common = sketch.input("n", 3), {"rho": [0.25], "kernel_params": [0.5, -0.3, 3.0]}
    for number, kernel in enumerate(["LINEAR", "POLY", "RBF", "SIGMOID", "RBF"]):
        vectors = {"n_supports": 4, "support_vectors": sketch.floats(12), "coefficients": sketch.floats(4)}
        sketch.output("SVMRegressor", x, kernel_type=kernel, one_class=number // 4, **vectors, **common)
    sketch.output("SVMRegressor", x, coefficients=sketch.floats(3), **common)
    sketch.check({"n": (1, 9)})


@pytest.mark.parametrize(
    ("operator", "operands", "attributes", "message"),
    [
        ("ArrayFeatureExtractor", [[1, 2], [-1]], {}, "an index is out of range"),
        ("ArrayFeatureExtractor", [[1, 2], [2]], {}, "an index is out of range"),
        ("OneHotEncoder", [[1, 2]], {"cats_int64s": [1, 3], "zeros": 0}, "none of the categories"),
    ],
)
def test_bad_data_fails_the_run(operator, operands, attributes, message):
    sketch = Pipeline()
    sketch.output(operator, *map(sketch.data, operands), **attributes)
    with pytest.raises(vkplan.Error, match=f"{operator}.*{message}"):
        run(sketch.model(), sketch.feed())


@pytest.mark.parametrize(
    ("operator", "attributes", "message"),
    [
        ("LinearClassifier", {"coefficients": [1.0] * 3, "classlabels_strings": ["a", "b"]}, "with integers"),
        ("LinearClassifier", {"coefficients": [1.0] * 9, "classlabels_ints": [1, 2]}, "2 labels for 3 classes"),
        ("LabelEncoder", {"keys_floats": [1.0], "values_strings": ["a"]}, "values_strings cannot be held"),
        ("LabelEncoder", {"keys_int64s": [1], "values_floats": [1.0]}, "its keys are int64"),
        ("LinearRegressor", {"coefficients": [1.0] * 4}, "4 values, not 1 for each of 3 features"),
        ("LinearRegressor", {"coefficients": [1.0] * 3, "post_transform": "CUBE"}, "post_transform must be"),
        ("Scaler", {"offset": [1.0] * 2, "scale": [1.0] * 2}, "offset has 2 values"),
        ("Normalizer", {"norm": "L3"}, "norm must be"),
        ("ZipMap", {"classlabels_int64s": [1, 2, 3]}, "'zipmap': False"),
        ("TreeEnsembleRegressor", {}, "extract_model"),
    ],
)
def test_a_refusal_names_the_node(operator, attributes, message):
    sketch = Pipeline()
    sketch.output(operator, sketch.input(2, 3), **attributes)
    with pytest.raises(vkplan.ModelError, match=f"(?s)node '{operator}0_0'.*{message}"):
        graph_of(sketch.model())
