"""distilgpt2 with its real weights, decoding as benchmarks/generation.py does."""

from pathlib import Path

import numpy as np
import pytest

import vkplan
from support.agreement import TOLERANCES, Reference, assert_agree

pytestmark = pytest.mark.slow


def test_distilgpt2_generates_the_same_tokens_with_its_cache_on_the_device(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from decoder import export
    from generation import CACHE, RANGES, USUAL, decode, on_vkplan

    model, caches = tmp_path / "model.onnx", []
    export(model, pretrained=True)
    with vkplan.load(vkplan.compile(model, dims=RANGES, tune_for=USUAL)) as session:

        def step(inputs):
            caches.append({type(inputs[name]) for name in CACHE})
            return on_vkplan(session)(inputs)

        found = np.stack(list(decode(step)))
    wanted = np.stack(list(decode(Reference(model).run)))

    assert caches[1:] == 63 * [{vkplan.DeviceTensor}]  # the first is empty
    assert found.argmax(1).tolist() == wanted.argmax(1).tolist()
    assert len(set(wanted.argmax(1))) > 8  # after many prompts it writes only line breaks, which proves little
    assert_agree({"logits": found}, {"logits": wanted}, TOLERANCES["fp32"])
