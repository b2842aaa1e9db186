"""`torch.compile(..., backend="vkplan")` gives what eager PyTorch gives, with the same effects."""

import copy

import pytest

import vkplan

pytestmark = pytest.mark.slow


@pytest.fixture
def compiled(torch, counts):
    with torch.no_grad():
        yield lambda function, **settings: torch.compile(function, backend="vkplan", **settings)
    assert counts["runs"], "nothing reached the device"


@pytest.fixture
def counts(torch, monkeypatch):
    from vkplan.pytorch.specialising import Specialised

    counts = {"exports": 0, "runs": 0}

    def count(owner, name, key):
        original = getattr(owner, name)

        def counted(*arguments, **keywords):
            counts[key] += 1
            return original(*arguments, **keywords)

        monkeypatch.setattr(owner, name, counted)

    count(Specialised, "__init__", "exports")
    count(vkplan.Session, "run", "runs")
    return counts


@pytest.fixture
def same(torch):
    return lambda got, wanted, within=1e-4: torch.testing.assert_close(got, wanted, rtol=within, atol=within)


def test_resnet18(torch, compiled, counts, same, resnet18, capfd):
    fast = compiled(resnet18)
    for batch in 1, 1, 2, 3:
        same(fast(x := torch.randn(batch, 3, 32, 32)), resnet18(x))
    assert (counts["exports"], counts["runs"], capfd.readouterr().out) == (2, 4, "")


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_transformer(compiled, counts, same, transformer, tokens, dynamic):
    fast = compiled(transformer, dynamic=dynamic)
    for length in 8, 13, 21:
        inputs = tokens(2, length)
        same(fast(**inputs).logits, transformer(**inputs).logits)
    assert counts["exports"] < counts["runs"]


@pytest.mark.parametrize(
    ("settings", "masks"),
    [
        ({}, []),
        ({"norm_first": True, "activation": "gelu"}, ["src_key_padding_mask"]),
        ({}, ["mask", "src_key_padding_mask"]),
    ],
)
def test_pytorchs_own_transformer(torch, compiled, same, settings, masks):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, **settings)
    module, x = torch.nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval(), torch.randn(2, 5, 16)
    for parameter in module.parameters():
        parameter.normal_(0, 0.5)
    hidden = {"mask": torch.ones(5, 5).triu(1) > 0, "src_key_padding_mask": torch.arange(5) >= torch.tensor([[5], [3]])}
    given = {name: hidden[name] for name in masks}
    same(compiled(module)(x, **given), module(x, **given))
    attention = module.layers[0].self_attn
    same(compiled(lambda x: attention(x, x, x))(x), attention(x, x, x))


@pytest.mark.parametrize("memory", ["own", "numpy's", "inference"])
def test_no_change_of_a_weight_goes_unseen(torch, compiled, counts, same, memory):
    with torch.inference_mode(memory == "inference"), torch.no_grad():
        module, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
        array = module.weight.detach().numpy() if memory == "numpy's" else None
        fast = compiled(module)
        for change in [
            lambda: None,
            lambda: module.weight.data.mul_(2) if array is None else array.fill(3),
            lambda: module.load_state_dict(torch.nn.Linear(4, 3).state_dict()),
            lambda: setattr(module.bias, "data", torch.ones(3)),
            lambda: setattr(module, "weight", torch.nn.Parameter(torch.randn(3, 4))),
        ]:
            change()
            for _ in range(2):
                same(fast(x), module(x))
    assert counts["exports"] == 5


def test_weights_are_read_only_when_they_may_have_changed(torch, compiled, monkeypatch):
    from vkplan.pytorch import weights

    module, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
    mapped = copy.deepcopy(module).share_memory()
    for fast in compiled(module), compiled(mapped, options={"frozen": True}):
        first = fast(x)
        with monkeypatch.context() as patch:
            patch.setattr(weights, "_words", lambda _: pytest.fail("a weight was read"))
            assert torch.equal(fast(x), first)


def test_instances_of_a_class_keep_their_own_weights(torch, compiled, counts, same):
    modules, x = [torch.nn.Sequential(torch.nn.Linear(4, 3)) for _ in range(2)], torch.randn(2, 4)
    for module in modules * 2:
        same(compiled(module)(x), module(x))
    assert counts["exports"] == 2


def test_graph_breaks_keep_views_and_writes(torch, compiled, same):
    def function(x, y):
        row, made = x[1], (y * 2).t()
        part, count = made[1:], y.shape[0]
        torch._dynamo.graph_break()
        row.add_(count)
        torch._dynamo.graph_break()
        part.mul_(3)
        torch._dynamo.graph_break()
        return (made.sum() + x if y.sum() > 0 else x - 1), count

    fast = compiled(function, dynamic=True)
    for rows in 3, 5:
        x, y = torch.randn(rows + 1, 4)[1:], torch.rand(rows, 2)
        twin = x.clone()
        same(fast(x, y), function(twin, y))
        same(x, twin)


def test_a_write_to_memory_that_two_inputs_share_is_refused(torch, compiled):
    x = torch.zeros(4)
    with pytest.raises(vkplan.ModelError, match="shares its memory"):
        compiled(lambda a, b: a.add_(1) + b)(x[:3], x[1:])
    assert not x.any()


@pytest.mark.parametrize("how", ["in place", "replaced"])
def test_buffers_may_be_state(torch, compiled, counts, same, module_of, how):
    def forward(self, x):
        if how == "in place":
            self.total += x
        else:
            self.total = self.total + x
        return self.total * 2

    fast, eager = compiled(module := module_of(forward, total=torch.zeros(2))), module_of(forward, total=torch.zeros(2))
    for _ in range(4):
        same(fast(x := torch.randn(2)), eager(x))
    same(module.total, eager.total)
    assert counts["exports"] <= 2


@pytest.mark.parametrize("norm", ["BatchNorm1d", "InstanceNorm1d"])
def test_a_norm_in_training_is_refused(torch, compiled, same, norm):
    module, x = torch.nn.Sequential(getattr(torch.nn, norm)(4, track_running_stats=True)), torch.randn(5, 4, 3)
    with pytest.raises(vkplan.ModelError, match=r"call eval\(\)"):
        compiled(module)(x)
    same(compiled(module.eval())(x), module(x))


def test_python_numbers_may_change(torch, compiled, counts, same):
    def function(x, count, scale):
        return x[:count] * scale + count

    fast, x = compiled(function, dynamic=True), torch.randn(9)
    for count, scale in (3, 0.5), (4, 0.5), (7, 0.5), (7, 2.5), (-2, 2.5):
        same(fast(x, count, scale), function(x, count, scale))
    assert counts["exports"] == 3


def test_a_backward_pass_fails_instead_of_missing_a_gradient(torch, compiled, same):
    module, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
    with torch.enable_grad():
        same(y := compiled(module)(x), module(x))
        with pytest.raises(vkplan.Error, match="no gradients"):
            (y.relu_().sum() + module.bias.sum()).backward()
        compiled(lambda total: total.add_(module.bias))(total := torch.zeros(3))
        with pytest.raises(vkplan.Error, match="no gradients"):
            (total.sum() + module.bias.sum()).backward()


def test_results_have_their_types_and_device(torch, device, compiled, same):
    linear = torch.nn.Linear(3, 2, device=device)

    def function(x, half):
        return linear(x), x.argmax(), x > 0, half * 2, x.half(), x.int().cpu(), x[:0] + 1

    x = torch.randn(3, 4, device=device).t()
    same(compiled(function)(x, x.bfloat16()), function(x, x.bfloat16()))
    with torch.autocast(device, torch.bfloat16):
        same(compiled(linear)(x), linear(x), 3e-2)


def test_options(torch, compiled, same):
    module, x = torch.nn.Linear(64, 64), torch.randn(16, 64)
    y = compiled(module, options={"precision": "fp16", "device": 0})(x)
    same(y, module(x), 1e-2)
    assert (y - module(x)).abs().max() > 1e-5
    with pytest.raises(Exception, match="no option of the vkplan back end 'fp16'"):
        compiled(module, options={"fp16": True})(x)


def test_what_cannot_be_compiled_is_an_error_and_does_not_run_elsewhere(torch):
    with pytest.raises(vkplan.ModelError, match="eigh"):
        torch.compile(lambda x: torch.linalg.eigh(x)[0], backend="vkplan")(torch.eye(2))
