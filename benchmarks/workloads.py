"""Real architectures with seeded weights. Nothing is downloaded.

Layers draw their weights in the order in which they are made, so that order is part of each workload.
"""

import warnings
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


def conv3x3(inputs: int, outputs: int, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel_size=3, stride=stride, padding=1, bias=bias)


def double_size(inputs: int, outputs: int, bias: bool = True) -> nn.ConvTranspose2d:
    return nn.ConvTranspose2d(inputs, outputs, kernel_size=4, stride=2, padding=1, bias=bias)


def normalised(convolution: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU()]


class UNet(nn.Module):
    """A segmentation network of four levels, from 32 to 512 channels."""

    def __init__(self) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(self.stage(*pair) for pair in pairwise([3, 32, 64, 128, 256, 512]))
        rising = list(pairwise([512, 256, 128, 64, 32]))
        self.enlargers = nn.ModuleList(nn.ConvTranspose2d(*pair, kernel_size=2, stride=2) for pair in rising)
        self.decoders = nn.ModuleList(self.stage(*pair) for pair in rising)
        self.classifier = nn.Conv2d(32, 1, kernel_size=1)

    @staticmethod
    def stage(inputs: int, outputs: int) -> nn.Module:
        first, second = conv3x3(inputs, outputs, bias=False), conv3x3(outputs, outputs, bias=False)
        return nn.Sequential(*normalised(first), *normalised(second))

    def forward(self, image: Tensor) -> Tensor:
        levels = [self.encoders[0](image)]
        for encoder in self.encoders[1:]:
            levels.append(encoder(functional.max_pool2d(levels[-1], 2)))
        features = levels.pop()
        for enlarger, decoder in zip(self.enlargers, self.decoders, strict=True):
            features = decoder(torch.cat([enlarger(features), levels.pop()], dim=1))
        return self.classifier(features)


class Upscaler(nn.Module):
    """×2 super-resolution: a plain stack of 64-channel convolutions and a pixel shuffle."""

    def __init__(self) -> None:
        super().__init__()
        self.detail = nn.Sequential()
        for pair in pairwise([3] + 17 * [64]):
            self.detail.extend([conv3x3(*pair), nn.PReLU(64)])
        self.detail.extend([conv3x3(64, 12), nn.PixelShuffle(2)])

    def forward(self, image: Tensor) -> Tensor:
        return self.detail(image) + functional.interpolate(image, scale_factor=2.0, mode="nearest")


class FlowWarp(nn.Module):
    """The shape of a frame interpolator: estimate a flow at 512×512, then sample the image along it."""

    def __init__(self) -> None:
        super().__init__()
        hidden = [conv3x3(3, 48, stride=2), conv3x3(48, 96, stride=2), *(conv3x3(96, 96) for _ in range(6))]
        self.flow = nn.Sequential()
        for layer in [*hidden, double_size(96, 48)]:
            self.flow.extend([layer, nn.LeakyReLU(0.2)])
        self.flow.append(double_size(48, 2))
        columns, rows = torch.meshgrid(2 * [torch.linspace(-1, 1, 512)], indexing="xy")
        self.identity = nn.Buffer(torch.stack([columns, rows], dim=-1).unsqueeze(0))

    def forward(self, image: Tensor) -> Tensor:
        grid = self.identity + self.flow(image).permute(0, 2, 3, 1) * 0.01
        return functional.grid_sample(image, grid, padding_mode="border", align_corners=True)


def dcgan() -> nn.Module:
    """The generator: 100 numbers to a 64×64 image."""
    layers = normalised(nn.ConvTranspose2d(100, 512, kernel_size=4, bias=False))
    for pair in pairwise([512, 256, 128, 64]):
        layers += normalised(double_size(*pair, bias=False))
    return nn.Sequential(*layers, double_size(64, 3), nn.Tanh())


class HiddenState(nn.Module):
    """A transformers encoder that returns a plain tensor."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, x: Tensor) -> Tensor:
        return self.encoder(x).last_hidden_state


def bert_base() -> nn.Module:
    """The twelve encoder layers, without the embedding."""
    from transformers import BertConfig, BertModel

    return HiddenState(BertModel(BertConfig(), add_pooling_layer=False).encoder)


def whisper_tiny() -> nn.Module:
    """The audio encoder, on 30 seconds of spectrogram."""
    from transformers import WhisperConfig, WhisperModel

    return HiddenState(WhisperModel(WhisperConfig()).encoder)


def from_torchvision(name: str, **options: float) -> nn.Module:
    from torchvision.models import get_model

    return get_model(name, **options)


def vit_b16() -> nn.Module:
    from timm import create_model

    return create_model("vit_base_patch16_224")


PHOTO, FRAME = (1, 3, 224, 224), (1, 3, 512, 512)
WORKLOADS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "resnet50": (lambda: from_torchvision("resnet50"), PHOTO),
    "resnet50-b32": (lambda: from_torchvision("resnet50"), (32, *PHOTO[1:])),
    "mobilenet-v2": (lambda: from_torchvision("mobilenet_v2"), PHOTO),
    "unet": (UNet, FRAME),
    "upscaler": (Upscaler, FRAME),
    "flow-warp": (FlowWarp, FRAME),
    "dcgan": (dcgan, (1, 100, 1, 1)),
    "vit-b16": (vit_b16, PHOTO),
    "bert-base": (bert_base, (1, 128, 768)),
    # The default layer scale, 1e-6, would hide every block's errors from the check.
    "convnext-tiny": (lambda: from_torchvision("convnext_tiny", layer_scale=0.5), PHOTO),
    "efficientnet-b0": (lambda: from_torchvision("efficientnet_b0"), PHOTO),
    "whisper-tiny": (whisper_tiny, (1, 80, 3000)),
}


@torch.no_grad()
def build(name: str) -> tuple[nn.Module, Tensor]:
    """A model and its input. Activations are kept near 1, as in a trained model, so that fp16 errors are realistic."""
    make, shape = WORKLOADS[name]
    torch.manual_seed(0)
    model = make()
    x = torch.randn(shape)
    if isinstance(model, Upscaler | FlowWarp):
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, a=0.25)
    if norms := [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]:
        for norm in norms:
            norm.momentum = None  # take the statistics of the one batch below
        model.train()(torch.randn(4, *shape[1:]))
    return model.eval(), x


def fold_batch_norms(module: nn.Module) -> None:
    """Merge each BatchNorm into the convolution before it, as the ONNX exporter does."""
    for (name, convolution), (norm_name, norm) in pairwise(list(module.named_children())):
        if isinstance(norm, nn.BatchNorm2d):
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
    np.save(path.with_name("x.npy"), x.numpy())
    np.save(path.with_name("y.npy"), model(x).numpy())
    partial = path.with_suffix(".partial")
    with warnings.catch_warnings(action="ignore"):
        options = {"dynamic_axes": {"x": axes}} if axes else {}
        torch.onnx.export(model, (x,), partial, input_names=["x"], opset_version=17, dynamo=False, **options)
    partial.replace(path)
