"""Real architectures with seeded weights. Nothing is downloaded."""

import warnings
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from architectures.detector import Detector
from architectures.diffusion import DiffusionUNet, latent_decoder
from architectures.images import FlowWarp, UNet, Upscaler, dcgan, dense_upscaler
from harness import WIDE, WIDE_FURTHER, WIDE_HELD_OUT
from torch import Tensor, nn

BATCH_NORM = nn.BatchNorm2d | nn.BatchNorm3d
CONVOLUTION = nn.Conv2d | nn.Conv3d | nn.ConvTranspose2d


class Picked(nn.Module):
    """A model, with one tensor picked from what it returns."""

    def __init__(self, model: nn.Module, key: int | str = 0) -> None:
        super().__init__()
        self.model, self.key = model, key

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)[self.key]


def bert_base() -> nn.Module:
    """The twelve encoder layers, without the embedding."""
    from transformers import BertConfig, BertModel

    return Picked(BertModel(BertConfig(), add_pooling_layer=False).encoder)


def whisper(**sizes: int) -> nn.Module:
    """The audio encoder, on 30 seconds of spectrogram. It is the tiny one by default."""
    from transformers import WhisperConfig, WhisperModel

    return Picked(WhisperModel(WhisperConfig(**sizes)).encoder)


def whisper_small() -> nn.Module:
    return whisper(d_model=768, encoder_layers=12, encoder_attention_heads=12, encoder_ffn_dim=3072, decoder_layers=1)


def vocoder() -> nn.Module:
    """HiFi-GAN. The library's own first weights are so small that the signal would die away."""
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    model = SpeechT5HifiGan(SpeechT5HifiGanConfig())
    for layer in model.modules():
        if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
            layer.reset_parameters()
    return model


def mlp() -> nn.Module:
    return nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(4096, 4096), nn.GELU())))


def from_torchvision(name: str, **options: Any) -> nn.Module:
    from torchvision.models import get_model

    return get_model(name, **options)


def from_timm(name: str) -> nn.Module:
    from timm import create_model

    return create_model(name)


PHOTO, FRAME = (1, 3, 224, 224), (1, 3, 512, 512)
WORKLOADS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "resnet50": (lambda: from_torchvision("resnet50"), PHOTO),
    "resnet50-b32": (lambda: from_torchvision("resnet50"), (32, *PHOTO[1:])),
    "mobilenet-v2": (lambda: from_torchvision("mobilenet_v2"), PHOTO),
    "unet": (UNet, FRAME),
    "upscaler": (Upscaler, FRAME),
    "flow-warp": (FlowWarp, FRAME),
    "dcgan": (dcgan, (1, 100, 1, 1)),
    "vit-b16": (lambda: from_timm("vit_base_patch16_224"), PHOTO),
    "bert-base": (bert_base, (1, 128, 768)),
    # The default layer scale, 1e-6, would hide every block's errors from the check.
    "convnext-tiny": (lambda: from_torchvision("convnext_tiny", layer_scale=0.5), PHOTO),
    "efficientnet-b0": (lambda: from_torchvision("efficientnet_b0"), PHOTO),
    "whisper-tiny": (whisper, (1, 80, 3000)),
    "mlp-4096": (mlp, (4096, 4096)),
    "bert-b32-s512": (bert_base, (32, 512, 768)),
    "whisper-small": (whisper_small, (1, 80, 3000)),
    "swin-t": (lambda: from_torchvision("swin_t"), PHOTO),
    "detector": (Detector, (1, 3, 640, 640)),
    "deeplab-v3": (lambda: Picked(from_torchvision("deeplabv3_resnet50", weights_backbone=None), "out"), FRAME),
    "resnext50-b16": (lambda: from_torchvision("resnext50_32x4d"), (16, *PHOTO[1:])),
    "convnext-b16": (lambda: from_torchvision("convnext_tiny", layer_scale=0.5), (16, *PHOTO[1:])),
    "dense-upscaler": (dense_upscaler, (1, 3, 256, 256)),
    "latent-decoder": (latent_decoder, (1, 4, 64, 64)),
    "vocoder": (vocoder, (1, 400, 80)),
    "bilstm": (lambda: Picked(nn.LSTM(256, 256, num_layers=2, bidirectional=True)), (200, 1, 256)),
    "diffusion-unet": (DiffusionUNet, (2, 19, 64, 64)),
    "video-r3d-b4": (lambda: from_torchvision("r3d_18"), (4, 3, 16, 112, 112)),
    "efficientnet-b16": (lambda: from_torchvision("efficientnet_b0"), (16, *PHOTO[1:])),
    "beit-b16": (lambda: from_timm("beit_base_patch16_224"), (16, *PHOTO[1:])),
    "mobilevit-b16": (lambda: from_timm("mobilevit_s"), (16, 3, 256, 256)),
    "res2net-b16": (lambda: from_timm("res2net50_26w_4s"), (16, *PHOTO[1:])),
}


@torch.no_grad()
def build(name: str) -> tuple[nn.Module, Tensor]:
    """A model and its input. Activations are kept near 1, as in a trained model, so that fp16 errors are realistic.

    The wide workloads would take minutes on a CPU, so they are on the GPU, in true fp32.
    """
    (make, shape), is_wide = WORKLOADS[name], name in WIDE + WIDE_FURTHER + WIDE_HELD_OUT
    device = "cuda" if is_wide and torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    model = make().eval()
    x = torch.randn(shape)
    if isinstance(model, Upscaler | FlowWarp):
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, a=0.25)
    model.to(device)
    if norms := [layer for layer in model.modules() if isinstance(layer, BATCH_NORM)]:
        for norm in norms:
            norm.train().momentum = None  # take the statistics of the one batch below
        model(torch.randn(8 if is_wide else 4, *shape[1:]).to(device))
    return model.eval(), x.to(device)


def fold_batch_norms(module: nn.Module) -> None:
    """Merge each BatchNorm into the convolution before it, as the ONNX exporter does."""
    for (name, convolution), (norm_name, norm) in pairwise(list(module.named_children())):
        is_plain_norm = type(norm) in get_args(BATCH_NORM)  # a subclass may hold an activation too
        if is_plain_norm and isinstance(convolution, CONVOLUTION):
            module.add_module(name, nn.utils.fuse_conv_bn_eval(convolution, norm, transpose=convolution.transposed))
            module.add_module(norm_name, nn.Identity())
    for child in module.children():
        fold_batch_norms(child)


@torch.no_grad()
def export(name: str, axes: dict[int, str], path: Path) -> None:
    """Write the model, with the given axes of its input left dynamic, and beside it x.npy and y.npy."""
    torch.set_num_threads(2)
    model, x = build(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path.with_name("x.npy"), x.cpu().numpy())
    np.save(path.with_name("y.npy"), model(x).cpu().numpy())
    partial = path.with_suffix(".partial")
    with warnings.catch_warnings(action="ignore"):
        options = {"dynamic_axes": {"x": axes}} if axes else {}
        torch.onnx.export(model, (x,), partial, input_names=["x"], opset_version=17, dynamo=False, **options)
    partial.replace(path)
