"""distilgpt2 as one step of decoding, with its key-value cache as inputs and outputs."""

import warnings
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import DynamicCache, GPT2Config, GPT2LMHeadModel


class Step(nn.Module):
    """From new tokens and the cache so far to the next token's logits and the longer cache."""

    def __init__(self, model: GPT2LMHeadModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = DynamicCache()
        for layer, (key, value) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(key, value, layer)
        seen = torch.arange(past[0].shape[2] + input_ids.shape[1])
        positions = seen[past[0].shape[2] :]
        # Made here because the masks of some transformers releases cannot be traced.
        mask = torch.where(seen <= positions[:, None], 0.0, torch.finfo(torch.float32).min)[None, None]
        # The cache goes by position because its keyword differs between releases.
        hidden = self.model.transformer(input_ids, cache, attention_mask=mask, position_ids=positions[None])[0]
        present = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
        return self.model.lm_head(hidden[:, -1]), *present


def seeded() -> GPT2LMHeadModel:
    torch.manual_seed(0)
    # With the default spread of weights, the model would repeat one token whatever its cache held.
    return GPT2LMHeadModel(GPT2Config(n_layer=6, initializer_range=0.05))


@torch.no_grad()
def export(path: Path, pretrained: bool) -> None:
    """The model's dimensions are `new`, for the tokens given, and `past`, for those in the cache."""
    model = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2") if pretrained else seeded()
    config = model.config
    entries = [f"{layer}.{kind}" for layer in range(config.n_layer) for kind in ("key", "value")]
    past = {f"past.{entry}": torch.zeros(1, config.n_head, 3, config.n_embd // config.n_head) for entry in entries}
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Step(model).eval(),
            (torch.zeros(1, 2, dtype=torch.int64), *past.values()),
            partial,
            input_names=["input_ids", *past],
            output_names=["logits", *(f"present.{entry}" for entry in entries)],
            dynamic_axes={"input_ids": {1: "new"}} | {name: {2: "past"} for name in past},
            opset_version=17,
            dynamo=False,
        )
    partial.replace(path)
