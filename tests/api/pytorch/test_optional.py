"""PyTorch is needed only by those who bring it."""

import subprocess
import sys

import onnx
import pytest

import vkplan
from support.small_models import doubling


def test_an_onnx_model_is_compiled_and_run_without_importing_pytorch(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")  # found first, from this folder
    onnx.save(doubling([2]), tmp_path / "m.onnx")
    script = "import vkplan, vkplan.cli; print(vkplan.load(vkplan.compile('m.onnx')).run({'x': [1, 2]})['y'])"
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "[2. 4.]\n", result.stderr


@pytest.mark.parametrize("entry", [vkplan.compile, vkplan.verify])
def test_an_example_is_only_for_a_module(entry):
    with pytest.raises(vkplan.Error, match="an ONNX model takes `shapes`"):
        entry(doubling(), example=([1, 2],))
