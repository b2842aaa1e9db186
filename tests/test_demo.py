"""The bundled upscaler is what the README says it is, and the demo runs it."""

import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import onnx
import onnxruntime
import pytest
from PIL import Image

MODELS = Path(__file__).parents[1] / "models"
UPSCALER = MODELS / "upscaler.onnx"
drawings = SimpleNamespace(**runpy.run_path(str(MODELS / "drawings.py")))


def reference_psnr():
    original = drawings.draw(drawings.HELD_OUT_SEED)
    image = drawings.to_tensor(drawings.halve(original))
    (upscaled,) = onnxruntime.InferenceSession(UPSCALER).run(None, {"image": image})
    return drawings.psnr(drawings.to_image(upscaled), original)


def test_model_is_small_and_ends_in_a_transposed_convolution():
    assert UPSCALER.stat().st_size < 200_000
    assert onnx.load(UPSCALER).graph.node[-1].op_type == "ConvTranspose"


def test_demo_beats_bicubic_and_writes_a_picture(tmp_path):
    demo = subprocess.run([sys.executable, MODELS / "demo.py"], cwd=tmp_path, capture_output=True, text=True)
    assert demo.returncode == 0, demo.stderr
    scores = {name: float(score) for name, score in re.findall(r"(\w+): PSNR ([\d.]+) dB", demo.stdout)}
    assert scores["vkplan"] == pytest.approx(reference_psnr(), abs=0.01)
    assert scores["vkplan"] > scores["bicubic"] + 3
    with Image.open(tmp_path / "build/demo.png") as picture:
        assert (picture.format, picture.size) == ("PNG", (1536, 544))
