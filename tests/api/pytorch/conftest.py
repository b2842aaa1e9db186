import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest


@pytest.fixture
def torch():
    """With the back end under the name that pyproject.toml gives it, even in a checkout that was never installed."""
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text("utf-8"))["project"]
    for name, value in project["entry-points"]["torch_dynamo_backends"].items():
        if name not in torch.compiler.list_backends():
            torch._dynamo.register_backend(EntryPoint(name, value, "").load(), name)
    torch.compiler.reset()
    torch.manual_seed(0)
    return torch


@pytest.fixture(params=["cpu", "cuda"])
def device(request, torch):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("PyTorch has no CUDA device")
    return request.param


@pytest.fixture
def module_of(torch):
    """Makes a module of a function whose first parameter is `self`, and of its attributes."""

    def make(forward, **attributes):
        module = type("Net", (torch.nn.Module,), {"forward": forward})()
        for name, value in attributes.items():
            (module.register_buffer if type(value) is torch.Tensor else module.__setattr__)(name, value)
        return module.eval()

    return make


@pytest.fixture
def resnet18(torch):
    model = pytest.importorskip("torchvision").models.resnet18()
    with torch.no_grad():
        model(torch.randn(4, 3, 32, 32))  # so that the running statistics are not those of a new layer
    return model.eval()


@pytest.fixture(params=["bert", "gpt2"])
def transformer(request, torch):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 100, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    if request.param == "bert":
        return transformers.BertForMaskedLM(transformers.BertConfig(**sizes, intermediate_size=64)).eval()
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).eval()


@pytest.fixture
def tokens(torch):
    def make(batch, length):
        mask = torch.ones(batch, length, dtype=torch.int64)
        mask[-1, length // 2 + 1 :] = 0
        return {"input_ids": torch.randint(100, (batch, length)), "attention_mask": mask}

    return make
