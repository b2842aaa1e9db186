"""Train the demo's ×2 upscaler on drawn pictures and write models/upscaler.onnx. Needs PyTorch and one CPU core."""

import sys
from pathlib import Path

import torch
from PIL import Image
from torch import nn

sys.path.insert(0, str(Path(__file__).parent))

from drawings import HELD_OUT_SEED, draw, halve, psnr, to_image, to_tensor

WIDTH = 24
PICTURES, STEPS, BATCH, PATCH = 200, 5000, 8, 24


class Upscaler(nn.Module):
    """Four 3×3 convolutions, then a transposed one over their features and the picture itself."""

    def __init__(self) -> None:
        super().__init__()
        stages = [(nn.Conv2d(channels, WIDTH, 3, padding=1), nn.PReLU(WIDTH)) for channels in [3] + [WIDTH] * 3]
        self.features = nn.Sequential(*(layer for stage in stages for layer in stage))
        self.enlarge = nn.ConvTranspose2d(WIDTH + 3, 3, kernel_size=4, stride=2, padding=1)
        # Start as bilinear interpolation, so that only the missing detail has to be learnt.
        taps = torch.tensor([0.25, 0.75, 0.75, 0.25])
        with torch.no_grad():
            self.enlarge.weight[:WIDTH] *= 0.1
            self.enlarge.weight[WIDTH:] = torch.eye(3)[:, :, None, None] * torch.outer(taps, taps)
            self.enlarge.bias.zero_()

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.enlarge(torch.cat([self.features(image - 0.5), image], dim=1))


def train() -> Upscaler:
    pictures = [draw(HELD_OUT_SEED + 1 + index) for index in range(PICTURES)]
    small = torch.cat([torch.from_numpy(to_tensor(halve(picture))) for picture in pictures])
    large = torch.cat([torch.from_numpy(to_tensor(picture)) for picture in pictures])
    model = Upscaler().to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, max_lr=5e-3, total_steps=STEPS, pct_start=0.1)
    for step in range(1, STEPS + 1):
        chosen = torch.randint(PICTURES, (BATCH,))
        top, left = torch.randint(small.shape[-1] - PATCH + 1, (2,)).tolist()
        inputs = small[chosen, :, top : top + PATCH, left : left + PATCH]
        targets = large[chosen, :, 2 * top : 2 * (top + PATCH), 2 * left : 2 * (left + PATCH)]
        loss = nn.functional.mse_loss(model(inputs), targets).sqrt()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 500 == 0:
            print(f"step {step}: root mean square error {loss.item():.4f}", flush=True)
    return model.eval().requires_grad_(False)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = train()
    original = draw(HELD_OUT_SEED)
    small = halve(original)
    image = torch.from_numpy(to_tensor(small))
    torch.onnx.export(
        model,
        (image,),
        Path(__file__).with_name("upscaler.onnx"),
        input_names=["image"],
        output_names=["upscaled"],
        dynamic_axes={"image": {2: "height", 3: "width"}, "upscaled": {2: "double_height", 3: "double_width"}},
        opset_version=17,
        dynamo=False,
    )
    bicubic = small.resize(original.size, Image.Resampling.BICUBIC)
    print(
        f"held out: {psnr(to_image(model(image).numpy()), original):.2f} dB, bicubic {psnr(bicubic, original):.2f} dB"
    )


if __name__ == "__main__":
    main()
