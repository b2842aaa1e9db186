"""`vkplan.compile` of a PyTorch module gives what the module gives."""

from collections import namedtuple

import numpy as np
import pytest

import vkplan

pytestmark = pytest.mark.slow


def assert_close(array, tensor, tolerance=1e-4):
    wanted = tensor.detach().cpu().float().numpy()
    assert array.shape == wanted.shape
    assert np.linalg.norm(np.float32(array) - wanted) <= tolerance * np.linalg.norm(wanted)


def test_resnet18(torch, resnet18, capfd):
    plan = vkplan.compile(resnet18, example=(torch.zeros(1, 3, 64, 64),), shapes={"x": ((1, 4), 3, (32, 96), 64)})
    assert capfd.readouterr().out == ""
    with vkplan.load(plan) as session:
        for x in torch.randn(1, 3, 64, 64), torch.randn(3, 3, 45, 64):
            assert_close(session.run({"x": x})["output"], resnet18(x))


def test_a_transformer(transformer, tokens):
    shapes = dict.fromkeys(tokens(1, 1), ((1, 4), (1, 32)))
    with vkplan.load(vkplan.compile(transformer, example=tokens(1, 8), shapes=shapes)) as session:
        assert [port.name for port in session.outputs] == ["logits"]
        for inputs in tokens(1, 1), tokens(1, 8), tokens(3, 21):
            assert_close(session.run(inputs)["logits"], transformer(**inputs).logits)


def test_inputs_and_outputs_are_named_as_in_the_code(torch, module_of):
    Pair = namedtuple("Pair", "low high")

    def forward(self, add, pair, *rest, scale=1, **more):
        total = add + pair[0] * scale - pair[1] * more["mul"] + rest[0]
        return {"add": total, "list": [total, None, self.mul], "ends": Pair(total.min(), add), "note": "text"}

    module, x = module_of(forward, mul=torch.ones(2)), torch.ones(2)
    plan = vkplan.compile(module_of(lambda self, x, y: (x - y, x)), example=(x, x))  # one tensor, given twice
    results = vkplan.load(plan).run({"x": [5, 7], "y": [1, 2]})
    assert {name: each.tolist() for name, each in results.items()} == {"output_0": [4, 5], "output_1": [5, 7]}
    module.forward = lambda add, pair, scale, **more: forward(module, add, pair, 1, scale=scale, **more)
    plan = vkplan.compile(module, example={"add": x, "pair": (x, x), "scale": 3, "mul": x})
    results = vkplan.load(plan).run({"add": [1, 2], "pair_0": [3, 4], "pair_1": [5, 6], "mul": [1, 2]})
    expected = {"add_out": [6, 3], "list_0": [6, 3], "list_2": [1, 1], "ends_low": 3, "ends_high": [1, 2]}
    assert {name: each.tolist() for name, each in results.items()} == expected


def test_a_module_in_training_is_compiled_for_inference_and_left_as_it_was(torch, device, caplog):
    module = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout()).to(device)
    module[0].eval()
    plan = vkplan.compile(module, example=(x := torch.randn(3, 4)))
    assert "training mode" in caplog.text
    assert [each.training for each in module] == [False, True, True] and module[1].num_batches_tracked == 0
    assert module[0].weight.device.type == device
    assert_close(vkplan.load(plan).run({"input": x})["output"], module.eval()(x.to(device)))


@pytest.mark.parametrize(
    ("code", "sound", "unsound"),
    [
        (lambda self, x: x * 2 if x.shape[0] > 5 else x * 3, (6, 40), (2, 40)),
        (lambda self, x: x * 2 if x.shape[0] < 900 else x * 3, (1, 40), (1, 2000)),
        (lambda self, x: x[:-1] if x.shape[0] % 4 else x * 2, (4, 40, 4), (4, 40)),
        (lambda self, x: x * 2 if x.shape[0] == 1 else x * 3, (2, 40), (1, 40)),
        (lambda self, x: sum(row for row in x), 12, (2, 40)),
    ],
    ids=["above", "below", "multiple", "one", "loop"],
)
def test_a_range_over_which_the_code_takes_two_paths_is_refused(torch, module_of, code, sound, unsound):
    module, example = module_of(code), torch.zeros(8, 2)
    with pytest.raises(vkplan.ModelError, match="another path where axis 0 of 'x' is"):
        vkplan.compile(module, example=example, dims={"x.0": unsound})
    x = torch.randn(12, 2)
    plan = vkplan.compile(module, example=example, dims={"x.0": sound})
    assert_close(vkplan.load(plan).run({"x": x})["output"], module(x))


def test_state_and_pinned_inputs(torch, module_of):
    module = module_of(lambda self, x, h, by: {"y": x + h, "next": h + by})
    plan = vkplan.compile(module, example=(torch.zeros(1),) * 3, state={"h": "next"}, constants={"by": [2]})
    with vkplan.load(plan) as session:
        assert [session.run({"x": [1]})["y"].item() for _ in range(3)] == [1, 3, 5]


def test_a_session_takes_tensors_as_pytorch_has_them(torch):
    module = torch.nn.Linear(3, 2).bfloat16().eval()
    x = torch.randn(3, 4, dtype=torch.bfloat16, requires_grad=True).t()
    assert_close(vkplan.load(vkplan.compile(module, example=x)).run({"input": x})["output"], module(x), 2e-2)


def test_verify_takes_a_module(torch):
    verdict = vkplan.verify(torch.nn.Conv1d(2, 3, 3).eval(), example=torch.randn(1, 2, 9), dims={"input.2": (3, 20)})
    assert [(each.name, each.shape, each.ok) for each in verdict.outputs] == [("output", (1, 3, 7), True)]


def test_mistakes_get_short_errors(torch, module_of, capfd):
    x, linear = torch.ones(2, 2), torch.nn.Linear(2, 2).eval()
    for module, options, message in [
        (linear, {}, "needs the arguments of a call"),
        (linear, {"example": (x, x)}, "does not fit Linear.forward"),
        (linear, {"example": x.numpy()}, "'input' is a ndarray"),
        (linear, {"example": x, "shapes": {"x": (2, 2)}}, "no input 'x'; the choices are: 'input'"),
        (linear, {"example": torch.ones(2, 3)}, "cannot export Linear"),
        (torch.nn.Linear(2, 2, device="meta"), {"example": x}, "no values yet"),
        (module_of(lambda self, x: x if x.sum() > 0 else -x), {"example": x}, "depends on the values"),
        (module_of(lambda self, x: torch.linalg.eigh(x)[0]), {"example": x}, "eigh"),
        (module_of(lambda self, x: x + self.n.add_(1), n=torch.zeros(1)), {"example": x}, "changes its own 'n'"),
        (module_of(lambda self, x: None), {"example": x}, "returns no tensor"),
    ]:
        with pytest.raises(vkplan.Error, match=message) as raised:
            vkplan.compile(module, **options)
        assert len(str(raised.value)) < 400
    assert capfd.readouterr() == ("", "")
