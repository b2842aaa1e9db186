"""distilgpt2 with its real weights, decoding as benchmarks/generation.py does."""

from pathlib import Path

import numpy as np
import pytest

import vkplan
from support.agreement import TOLERANCES, assert_agree

pytestmark = pytest.mark.slow


def test_distilgpt2_generates_the_same_tokens_with_its_cache_as_state(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from decoder import export
    from generation import RANGES, USUAL, decode, on_onnxruntime, on_vkplan

    export(model := tmp_path / "model.onnx", pretrained=True)
    with vkplan.load(vkplan.compile(model, dims=RANGES, tune_for=USUAL, state="auto")) as session:
        found = np.stack(list(decode(on_vkplan(session))))
    wanted = np.stack(list(decode(on_onnxruntime(model))))

    assert found.argmax(1).tolist() == wanted.argmax(1).tolist()
    assert len(set(wanted.argmax(1))) > 8  # after many prompts it writes only line breaks, which proves little
    assert_agree({"logits": found}, {"logits": wanted}, TOLERANCES["fp32"])
