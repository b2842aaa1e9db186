"""A one-stage detector of YOLOv8s's size: a backbone, a pooled pyramid, a two-way neck and three heads."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def unit(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class SplitBlock(nn.Module):
    """Half of the channels pass through bottlenecks, and every stage is concatenated."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.enter, self.leave = unit(inputs, outputs), unit((2 + depth) * half, outputs)
        self.stages = nn.ModuleList(nn.Sequential(unit(half, half, 3), unit(half, half, 3)) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, dim=1))
        for stage in self.stages:
            parts.append(parts[-1] + stage(parts[-1]))
        return self.leave(torch.cat(parts, dim=1))


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        stem = unit(3, 32, 3, stride=2), unit(32, 64, 3, stride=2), SplitBlock(64, 64)
        self.to_fine = nn.Sequential(*stem, unit(64, 128, 3, stride=2), SplitBlock(128, 128, depth=2))
        self.to_medium = nn.Sequential(unit(128, 256, 3, stride=2), SplitBlock(256, 256, depth=2))
        self.to_coarse = nn.Sequential(unit(256, 512, 3, stride=2), SplitBlock(512, 512), unit(512, 256))
        self.pooled = unit(1024, 512)
        self.neck = nn.ModuleList(SplitBlock(*pair) for pair in [(768, 256), (384, 128), (384, 256), (768, 512)])
        self.down = nn.ModuleList(unit(width, width, 3, stride=2) for width in (128, 256))
        self.heads = nn.ModuleList(
            nn.Sequential(unit(width, 128, 3), unit(128, 128, 3), nn.Conv2d(128, 84, 1)) for width in (128, 256, 512)
        )

    def forward(self, image: Tensor) -> Tensor:
        fine = self.to_fine(image)
        medium = self.to_medium(fine)
        pools = [self.to_coarse(medium)]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, stride=1, padding=2))
        coarse = self.pooled(torch.cat(pools, dim=1))
        medium = self.neck[0](torch.cat([functional.interpolate(coarse, scale_factor=2.0), medium], dim=1))
        fine = self.neck[1](torch.cat([functional.interpolate(medium, scale_factor=2.0), fine], dim=1))
        medium = self.neck[2](torch.cat([self.down[0](fine), medium], dim=1))
        coarse = self.neck[3](torch.cat([self.down[1](medium), coarse], dim=1))
        levels = zip(self.heads, (fine, medium, coarse), strict=True)
        return torch.cat([head(level).flatten(2) for head, level in levels], dim=2)
