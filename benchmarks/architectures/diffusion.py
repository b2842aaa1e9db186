"""The shapes of Stable Diffusion: its image decoder, and the first two levels of its U-Net."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from architectures.images import conv3x3

GROUPS = 32
TOKENS, TEXT_WIDTH, TIME_WIDTH = 77, 768, 1280


def normed_conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(GROUPS, inputs), nn.SiLU(), conv3x3(inputs, outputs))


def doubling(width: int) -> nn.Module:
    return nn.Sequential(nn.Upsample(scale_factor=2.0), conv3x3(width, width))


class NormedBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = normed_conv(inputs, outputs), normed_conv(outputs, outputs)
        self.skip = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, shift: Tensor | None = None) -> Tensor:
        skipped, inner = self.skip(x), self.first(x)
        return skipped + self.second(inner if shift is None else inner + shift)


class PixelAttention(nn.Module):
    """One head, as wide as the map."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(GROUPS, width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        rows = self.qkv(self.norm(x).flatten(2).transpose(1, 2))
        queries, keys, values = rows.reshape(x.shape[0], -1, 3, 1, x.shape[1]).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
        return x + self.out(mixed).transpose(1, 2).reshape(x.shape)


def latent_decoder() -> nn.Module:
    layers = [conv3x3(4, 512), NormedBlock(512, 512), PixelAttention(512), NormedBlock(512, 512)]
    for inputs, outputs in [(512, 512), (512, 512), (512, 256), (256, 128)]:
        layers += [NormedBlock(inputs, outputs), NormedBlock(outputs, outputs), NormedBlock(outputs, outputs)]
        layers += [doubling(outputs)] if outputs > 128 else []
    return nn.Sequential(*layers, normed_conv(128, 3))


class Attention(nn.Module):
    """Eight heads, over a context if there is one and otherwise over the rows themselves."""

    def __init__(self, width: int, context_width: int) -> None:
        super().__init__()
        self.norm, self.query = nn.LayerNorm(width), nn.Linear(width, width, bias=False)
        self.key, self.value = (nn.Linear(context_width, width, bias=False) for _ in range(2))
        self.out = nn.Linear(width, width)

    def forward(self, rows: Tensor, context: Tensor | None = None) -> Tensor:
        normed = self.norm(rows)
        context = normed if context is None else context
        projected = self.query(normed), self.key(context), self.value(context)
        heads = [each.reshape(each.shape[0], each.shape[1], 8, -1).transpose(1, 2) for each in projected]
        return rows + self.out(functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))


class Stage(nn.Module):
    """A residual block that knows the time step, and then a transformer layer that reads the text."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.shift, self.block = nn.Linear(TIME_WIDTH, width), NormedBlock(inputs, width)
        self.enter = nn.Sequential(nn.GroupNorm(GROUPS, width), nn.Conv2d(width, width, 1))
        self.to_pixels, self.to_text = Attention(width, width), Attention(width, TEXT_WIDTH)
        self.widen = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 8 * width))
        self.narrow, self.leave = nn.Linear(4 * width, width), nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor, time: Tensor, text: Tensor) -> Tensor:
        x = self.block(x, self.shift(time)[:, :, None, None])
        rows = self.to_text(self.to_pixels(self.enter(x).flatten(2).transpose(1, 2)), text)
        values, gates = self.widen(rows).chunk(2, dim=-1)
        rows = rows + self.narrow(values * functional.gelu(gates))
        return x + self.leave(rows.transpose(1, 2).reshape(x.shape))


class DiffusionUNet(nn.Module):
    """A workload has one input, so the planes after the latent's four hold the text and the time step's code."""

    def __init__(self) -> None:
        super().__init__()
        self.time = nn.Sequential(nn.Linear(TEXT_WIDTH, TIME_WIDTH), nn.SiLU())
        self.enter, self.down, self.up = conv3x3(4, 320), conv3x3(320, 320, stride=2), doubling(640)
        self.stages = nn.ModuleList(
            Stage(*pair) for pair in [(320, 320), (320, 640), (640, 640), (1280, 640), (960, 320)]
        )
        self.leave = normed_conv(320, 4)

    def forward(self, planes: Tensor) -> Tensor:
        codes = planes[:, 4:].reshape(planes.shape[0], -1, TEXT_WIDTH)
        given = self.time(codes[:, TOKENS]), codes[:, :TOKENS]
        fine = self.stages[0](self.enter(planes[:, :4]), *given)
        coarse = self.stages[1](self.down(fine), *given)
        coarse = self.stages[3](torch.cat([self.stages[2](coarse, *given), coarse], dim=1), *given)
        return self.leave(self.stages[4](torch.cat([self.up(coarse), fine], dim=1), *given))
