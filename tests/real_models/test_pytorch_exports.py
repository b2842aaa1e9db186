"""Five models from Hugging Face, with their real weights, as each of PyTorch's two exporters writes them."""

import importlib
import importlib.util
import warnings

import numpy as np
import pytest

import vkplan
from support.agreement import TOLERANCES, Reference, assert_agree
from support.exported import assert_same_bytes_from_c
from support.third_party import LINES, draw_text

pytestmark = pytest.mark.slow


def require(name):
    if not importlib.util.find_spec(name):
        pytest.skip(f"{name} is not installed")
    return importlib.import_module(name)


def pretrained(kind, name, **options):
    return getattr(require("transformers"), kind).from_pretrained(name, **options)


def picture(height, width):
    pixels = np.asarray(draw_text(LINES, height, width), np.float32)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None]) / 127.5 - 1


# Each gives a model, its inputs by keyword, and the names of its outputs.
def resnet18():
    require("torchvision")
    return require("timm").create_model("resnet18.a1_in1k", pretrained=True), {"x": picture(96, 128)}, ["logits"]


def vit():
    model = pretrained("ViTForImageClassification", "google/vit-base-patch16-224")
    return model, {"pixel_values": picture(224, 224)}, ["logits"]


def detr():
    require("torchvision"), require("timm")
    model = pretrained("DetrForObjectDetection", "facebook/detr-resnet-50")
    mask = np.ones((1, 96, 160), np.int64)
    mask[..., 128:] = 0
    return model, {"pixel_values": picture(96, 160), "pixel_mask": mask}, ["logits", "pred_boxes"]


def whisper():
    model = pretrained("WhisperForConditionalGeneration", "openai/whisper-tiny", use_cache=False)
    time = np.arange(32000) / 16000
    chirp = np.sin(2 * np.pi * (200 + 300 * time) * time)
    extract = pretrained("WhisperFeatureExtractor", "openai/whisper-tiny")
    features = extract(chirp, sampling_rate=16000, return_tensors="np")["input_features"]
    ids = np.array([[50258, 50259, 50359, 50363]])  # the start of an English transcript
    # Without a mask, transformers uses an operator that the TorchScript exporter lacks.
    decoder = {"decoder_input_ids": ids, "decoder_attention_mask": np.ones_like(ids)}
    return model, {"input_features": features} | decoder, ["logits"]


def distilgpt2():
    model = pretrained("GPT2LMHeadModel", "distilbert/distilgpt2", use_cache=False)
    ids = np.array([[464, 2068, 7586, 21831, 18045, 625, 262, 50256, 50256]])
    return model, {"input_ids": ids, "attention_mask": (ids != 50256).astype(np.int64)}, ["logits"]


def export(model, inputs, outputs, path, dynamo):
    torch = require("torch")

    class Positional(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            result = self.model(**dict(zip(inputs, tensors, strict=True)))
            return result if torch.is_tensor(result) else tuple(result[name] for name in outputs)

    module, tensors = Positional().eval(), tuple(map(torch.from_numpy, inputs.values()))
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        module(*tensors)  # so that a mistake in this file is not taken for the exporter's failure
        try:
            torch.onnx.export(module, tensors, path, input_names=list(inputs), output_names=outputs, dynamo=dynamo)
        except Exception as error:
            pytest.skip(f"PyTorch's exporter fails: {type(error).__name__}: {str(error)[:200]}")


@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("make", [resnet18, vit, detr, whisper, distilgpt2])
def test_an_export_matches_onnxruntime(make, exporter, tmp_path):
    require("torch")
    if exporter == "dynamo":
        require("onnxscript")
    model, inputs, outputs = make()
    path = tmp_path / "model.onnx"
    export(model, inputs, outputs, path, dynamo=exporter == "dynamo")
    (found,) = assert_same_bytes_from_c(vkplan.compile(path), inputs)
    assert_agree(found, Reference(path).run(inputs), TOLERANCES["fp32"])
