"""The pictures that the demo's upscaler learns from and is judged on: shapes, lines and text, drawn from a seed."""

import random
import string

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

HELD_OUT_SEED = 0  # training draws from 1 onwards


def draw(seed: int, size: int = 256) -> Image.Image:
    """A square RGB picture, drawn at twice the size and reduced so that its edges are smooth."""
    rng = random.Random(seed)
    side = 2 * size

    def colour() -> tuple[int, ...]:
        return tuple(rng.randrange(256) for _ in range(3))

    def point() -> tuple[int, int]:
        return rng.randrange(side), rng.randrange(side)

    image = Image.new("RGB", (side, side), colour())
    pen = ImageDraw.Draw(image)
    for _ in range(10):
        pen.polygon([point(), point(), point()], colour())
        pen.circle(point(), rng.randrange(8, side // 6), colour(), colour(), rng.randrange(2, 8))
    for _ in range(8):
        pen.line([point(), point()], colour(), rng.randrange(2, 8))
        word = "".join(rng.choices(string.ascii_letters + string.digits, k=8))
        pen.text(point(), word, colour(), ImageFont.load_default(rng.randrange(28, 72)), anchor="mm")
    return image.reduce(2)


def halve(image: Image.Image) -> Image.Image:
    return image.resize((image.width // 2, image.height // 2), Image.Resampling.BICUBIC)


def to_tensor(image: Image.Image) -> NDArray[np.float32]:
    """1×3×H×W, from 0 to 1."""
    return np.ascontiguousarray(np.asarray(image, np.float32).transpose(2, 0, 1)[None]) / np.float32(255)


def to_image(tensor: NDArray[np.float32]) -> Image.Image:
    return Image.fromarray(np.rint(tensor[0].clip(0, 1) * 255).astype(np.uint8).transpose(1, 2, 0))


def psnr(image: Image.Image, original: Image.Image) -> float:
    """Peak signal-to-noise ratio, in decibels."""
    return float(-10 * np.log10(np.mean((to_tensor(image) - to_tensor(original)) ** 2)))
