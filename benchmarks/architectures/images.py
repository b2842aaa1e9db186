"""Convolutional networks that give an image."""

from itertools import pairwise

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


class DenseBlock(nn.Module):
    """Each convolution reads the input and all that came before it."""

    def __init__(self) -> None:
        super().__init__()
        self.growers = nn.ModuleList(conv3x3(inputs, 32) for inputs in range(64, 192, 32))
        self.last = conv3x3(192, 64)

    def forward(self, x: Tensor) -> Tensor:
        parts = [x]
        for grower in self.growers:
            parts.append(functional.leaky_relu(grower(torch.cat(parts, dim=1)), 0.2))
        return x + 0.2 * self.last(torch.cat(parts, dim=1))


def dense_upscaler() -> nn.Module:
    """Eighteen residual dense blocks and a ×4 tail, the size of Real-ESRGAN's anime model."""
    blocks = [DenseBlock() for _ in range(18)]
    model = nn.Sequential(conv3x3(3, 64), *blocks)
    for _ in range(2):
        model.extend([nn.Upsample(scale_factor=2.0), conv3x3(64, 64), nn.LeakyReLU(0.2)])
    return model.append(conv3x3(64, 3))
