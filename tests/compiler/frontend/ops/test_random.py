import math

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_empty_tensor_value_info, make_graph, make_node

from support.oracle import ON_EVALUATOR, check, declare, model_of, run, session, single
from vkplan.compiler.frontend.analysis.static_values import static_value
from vkplan.compiler.frontend.bindings import Bindings
from vkplan.compiler.frontend.builder import Builder
from vkplan.compiler.frontend.ops.random import philox
from vkplan.compiler.frontend.registry import find_lowering
from vkplan.compiler.ir.dtypes import U32
from vkplan.compiler.ir.expr import const

COUNT = 40_000


def assert_distributed(samples, cumulative):
    """Kolmogorov's test, at a level of 0.001, and no likeness between neighbours."""
    ranks = np.sort(cumulative(samples.ravel().astype(float)))
    assert np.abs(ranks - np.linspace(0, 1, samples.size)).max() < 1.95 / math.sqrt(samples.size)
    assert_unrelated(samples.ravel()[1:], samples.ravel()[:-1])


def assert_unrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 4 / math.sqrt(a.size)


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        (0, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        (2**32 - 1, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    ],
)
def test_philox_gives_its_published_answers(word, expected):
    assert [each.value for each in philox([const(word, U32)] * 4, (word, word))] == expected


@pytest.mark.parametrize(("dtype", "code"), [(np.float32, TensorProto.FLOAT), (np.float64, TensorProto.DOUBLE)])
def test_distributions(dtype, code):
    inputs = {"x": np.zeros((COUNT // 8, 8), dtype)}
    nodes = [
        make_node("RandomUniform", [], ["uniform"], shape=[COUNT], low=-1.0, high=3.0, dtype=code),
        make_node("RandomUniformLike", ["x"], ["unit"]),
        make_node("RandomNormal", [], ["normal"], shape=[COUNT], mean=5.0, scale=2.0, dtype=code),
        make_node("RandomNormalLike", ["x"], ["standard"]),
    ]
    y = run(model_of(nodes, inputs, outputs=[node.output[0] for node in nodes]), inputs)
    gaussian = np.vectorize(lambda z: (1 + math.erf(z / math.sqrt(2))) / 2)
    assert {each.dtype for each in y.values()} == {np.dtype(dtype)}
    assert y["unit"].shape == y["standard"].shape == inputs["x"].shape
    assert_distributed(y["uniform"], lambda x: (x + 1) / 4)
    assert_distributed(y["unit"], lambda x: x)
    assert_distributed(y["normal"], lambda x: gaussian((x - 5) / 2))
    assert_distributed(y["standard"], gaussian)
    assert_unrelated(y["uniform"], y["unit"])


def test_the_seed_decides_the_numbers():
    first, again, other = (run(single("RandomUniform", {}, shape=[999], seed=s), {})["y0"] for s in (1.0, 1.0, 1.5))
    np.testing.assert_array_equal(first, again)
    assert_unrelated(first, other)


@pytest.mark.skipif(ON_EVALUATOR, reason="runs are counted by the runtime")
@pytest.mark.parametrize("size", [3, 999])
def test_each_run_draws_afresh_and_each_session_repeats_them(size):
    nodes = [make_node("RandomNormal", [], ["noise"], shape=[size]), make_node("Neg", ["noise"], ["y"])]
    draws = []
    for _ in range(2):
        with session(model_of(nodes, {})) as opened:
            draws.append([opened.run({})["y"] for _ in range(3)])
    np.testing.assert_array_equal(*draws)
    assert len(np.unique(draws[0])) > 0.99 * 3 * size


def looped(node, name, trips):
    ports = [declare(f"{name} i", np.int64(0)), declare(f"{name} go", np.array(True))]
    nodes = [node, make_node("Identity", [f"{name} go"], [f"{name} on"])]
    results = [make_empty_tensor_value_info(each) for each in (f"{name} on", node.output[0])]
    return make_node("Loop", [trips, "true"], [name], body=make_graph(nodes, name, ports, results))


@pytest.mark.parametrize("counts", [(2, 2), (200,), (70, 70)])
def test_each_iteration_of_a_loop_draws_afresh(counts):
    node = make_node("RandomUniform", [], ["u"], shape=[2])
    for depth in range(len(counts)):
        node = looped(node, f"loop{depth}", f"count{depth}")
    constants = {f"count{depth}": np.int64(count) for depth, count in enumerate(counts)} | {"true": np.array(True)}
    (y,) = run(model_of([node], {}, constants), {}).values()
    assert len(np.unique(y)) > 0.99 * y.size


def test_a_draw_is_not_known_at_compile_time():
    with Builder(Bindings()).active():
        assert static_value(find_lowering("", "RandomUniform", 22).function(shape=[1])) is None


def test_bernoulli():
    inputs = {"p": np.tile(np.float32([0, 0.1, 0.7, 1]), (COUNT, 1))}
    y = run(single("Bernoulli", inputs, dtype=TensorProto.BOOL), inputs)["y0"]
    assert y.dtype == bool
    np.testing.assert_allclose(y.mean(0), inputs["p"][0], atol=0.01)
    assert y[:, 3].all()
    assert not y[:, 0].any()


def test_multinomial_never_draws_an_impossible_class():
    chances = np.float32([[0, 0.2, 0, 0.8, 0], [0.5, 0.1, 0.1, 0.1, 0.2]])
    with np.errstate(divide="ignore"):
        inputs = {"logits": np.log(chances) + 200}
    y = run(single("Multinomial", inputs, sample_size=COUNT), inputs)["y0"]
    shares = np.array([np.bincount(row, minlength=5) for row in y]) / COUNT
    assert y.dtype == np.int32
    np.testing.assert_allclose(shares, chances, atol=0.01)
    np.testing.assert_array_equal(shares == 0, chances == 0)


def test_dropout_drops_only_in_training():
    x = np.arange(1, COUNT, dtype=np.float32)
    inputs = {"x": x, "ratio": np.float32(0.25), "training": np.array(False)}
    model = single("Dropout", inputs, outputs=2)
    check(model, inputs, 0, 0)
    check(single("Dropout", {"x": x}, opset=9, ratio=0.3), {"x": x}, 0, 0)
    y, kept = run(model, inputs | {"training": np.array(True)}).values()
    assert kept.mean() == pytest.approx(0.75, abs=0.01)
    np.testing.assert_allclose(y, x * kept / 0.75, rtol=1e-6)
