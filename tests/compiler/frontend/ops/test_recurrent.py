"""RNN, GRU and LSTM."""

import numpy as np
import pytest

import vkplan
from support.compiling import compiled
from support.oracle import assert_same, check, graph_of, reference, run, single
from vkplan.compiler.ir.control import Loop
from vkplan.compiler.ir.nodes import Contract
from vkplan.runtime.format.records import Dispatch, Repeat

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
DIRECTIONS = ["forward", "reverse", "bidirectional"]


def operands(op, direction="forward", steps=5, batch=3, features=6, hidden=5, lengths=None, bare=False):
    rng = np.random.default_rng(0)
    count, width = 1 + (direction == "bidirectional"), GATES[op] * hidden

    def normal(*shape):
        return (rng.standard_normal(shape) / 2).astype(np.float32)

    inputs = {"w": normal(count, width, features), "r": normal(count, width, hidden), "b": normal(count, 2 * width)}
    peepholes = normal(count, 3 * hidden)
    inputs = {"x": normal(steps, batch, features), **inputs}
    if bare:
        return inputs | {"b": None}
    inputs |= {"lengths": lengths and np.array(lengths, np.int32), "h": normal(count, batch, hidden)}
    return inputs | ({"c": normal(count, batch, hidden), "p": peepholes} if op == "LSTM" else {})


def layer(op, inputs, **attributes):
    return single(op, inputs, outputs=2 + (op == "LSTM"), hidden_size=inputs["r"].shape[2], **attributes)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("op", GATES)
def test_sequences_of_unequal_length(op, direction):
    inputs = operands(op, direction, batch=4, lengths=[5, 2, 0, 1])
    check(layer(op, inputs, direction=direction), inputs)


@pytest.mark.parametrize("op", GATES)
def test_optional_inputs_default_to_zeros(op):
    inputs = operands(op, "bidirectional", batch=1, bare=True)
    check(layer(op, inputs, direction="bidirectional"), inputs)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.4}),
        ("GRU", {"clip": 0.4}),
        ("LSTM", {"clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        ("RNN", {"clip": 0.4, "activations": ["Relu", "Softsign"]}),
        ("GRU", {"activations": ["HardSigmoid", "Tanh", "Sigmoid", "LeakyRelu"], "activation_alpha": [0.3, 0.1]}),
        (
            "LSTM",
            {
                "activations": ["Sigmoid", "ScaledTanh", "Elu", "HardSigmoid", "Softplus", "Affine"],
                "activation_alpha": [1.5, 0.7, 0.25, 0.5],
                "activation_beta": [0.6, 0.4, 0.1],
            },
        ),
    ],
)
def test_attributes(op, attributes):
    inputs = operands(op, "bidirectional")
    check(layer(op, inputs, direction="bidirectional", **attributes), inputs)


@pytest.mark.parametrize("op", GATES)
def test_batch_first_layout_only_moves_axes(op):
    inputs = operands(op, "bidirectional", lengths=[4, 5, 1])
    expected = reference(layer(op, inputs, direction="bidirectional"), inputs)
    moved = {name: x.swapaxes(0, 1) if name in "xhc" else x for name, x in inputs.items()}
    assert_same(
        run(layer(op, moved, direction="bidirectional", layout=1), moved),
        {name: np.moveaxis(y, -2, 0) for name, y in expected.items()},
    )


@pytest.mark.parametrize("op", GATES)
def test_one_plan_serves_any_length_and_batch(op):
    runs = [operands(op, "bidirectional", steps, batch, bare=True) for steps, batch in [(1, 1), (7, 2), (12, 5)]]
    model = layer(op, runs[0], direction="bidirectional", shapes={"x": ["t", "n", 6]})
    check(model, runs, dims={"t": (1, 12), "n": (1, 5)})


def test_half_precision_tensors():
    inputs = {name: x if x is None else x.astype(np.float16) for name, x in operands("LSTM").items()}
    check(layer("LSTM", inputs), inputs, rtol=1e-2, atol=5e-3)


def test_a_single_step_needs_no_loop():
    inputs = operands("LSTM", "bidirectional", steps=1)
    model = layer("LSTM", inputs, direction="bidirectional")
    assert not any(isinstance(node, Loop) for node in graph_of(model))
    check(model, inputs)


def test_both_directions_share_one_contraction_a_step():
    model = layer("LSTM", operands("LSTM", "bidirectional"), direction="bidirectional")
    (loop,) = (node for node in graph_of(model) if isinstance(node, Loop))
    assert sum(isinstance(node, Contract) for node in loop.body) == 1


@pytest.mark.parametrize("batch", [1, 24])
@pytest.mark.parametrize(
    ("op", "attributes", "dispatches"),
    [("RNN", {}, 1), ("LSTM", {}, 1), ("GRU", {"linear_before_reset": 1}, 1), ("GRU", {}, 2)],
)
def test_the_dispatches_of_a_step(op, attributes, dispatches, batch):
    weights = operands(op, "bidirectional", steps=6, batch=batch, hidden=16, lengths=[6] * batch)
    weights = {name: weights[name] for name in ("x", "w", "r", "b", "lengths")}
    inputs = {name: weights.pop(name) for name in ("x", "lengths")}
    order = ["x", *weights, "lengths"]
    model = single(op, inputs, weights, 2, order=order, hidden_size=16, direction="bidirectional", **attributes)
    result = compiled(model)
    (repeat,) = (step for step in result.plan.steps if isinstance(step, Repeat))
    assert repeat.count * sum(isinstance(step, Dispatch) for step in repeat.body) == 6 * dispatches
    assert_same(result.evaluate(inputs), reference(model, inputs))


def test_a_length_past_the_sequence_fails_the_run():
    inputs = operands("GRU", lengths=[5, 6, 1])
    with pytest.raises(vkplan.Error, match="sequence length is out of range"):
        run(layer("GRU", inputs), inputs)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"activations": ["Cube"]}, "Cube"), ({"direction": "bidirectional"}, "W has shape"), ({"direction": "up"}, "up")],
)
def test_refusals(attributes, message):
    inputs = operands("RNN")
    with pytest.raises(vkplan.Error, match=message):
        run(layer("RNN", inputs, **attributes), inputs)
