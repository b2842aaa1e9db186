"""Silero VAD, whose state is fed back, and Piper, whose output's length depends on the data."""

import numpy as np
import pytest

import vkplan
from support.agreement import TOLERANCES, Reference, assert_agree
from support.oracle import TARGET
from support.third_party import fetch, sample_inputs

CHUNKS = 100
# Its flow and vocoder amplify rounding: at 9 phonemes, turning onnxruntime's optimisations on moves it by 1.8e-4.
PIPER_TOLERANCE = 5e-4


def stream():
    """Vowels with pauses between them, so that the detector has to change its mind."""
    for chunk in range(CHUNKS):
        loudness = np.float32(1 if chunk % 25 < 12 else 0.001)
        yield loudness * sample_inputs("silero-vad", chunk=chunk)["input"]


@pytest.mark.parametrize("pinned", [True, False], ids=["rate-pinned", "rate-as-input"])
def test_silero_streams_with_its_state_on_the_device(pinned):
    """Unless the rate is pinned, the model's branches are taken at each run."""
    model, start = fetch("silero-vad"), sample_inputs("silero-vad")
    reference, rate = Reference(model), {"sr": start["sr"]}
    shapes = {name: start[name].shape for name in ("input", "state")}
    state = wanted_state = start["state"]
    speech, wanted_speech = [], []
    plan = vkplan.compile(model, shapes=shapes, constants=rate if pinned else {}, target=TARGET)
    with vkplan.load(plan) as session:
        for chunk in stream():
            found = session.run({"input": chunk, "state": state} | ({} if pinned else rate), on_device=["stateN"])
            wanted = reference.run({"input": chunk, "state": wanted_state} | rate)
            state, wanted_state = found["stateN"], wanted["stateN"]
            assert isinstance(state, vkplan.DeviceTensor)
            speech.append(found["output"].item())
            wanted_speech.append(wanted["output"].item())
        assert_agree({"state": state.numpy()}, {"state": wanted_state}, TOLERANCES["fp32"])
    assert min(wanted_speech) < 0.1 and max(wanted_speech) > 0.5
    np.testing.assert_allclose(speech, wanted_speech, rtol=0, atol=TOLERANCES["fp32"])


def test_piper_speaks_sentences_of_several_lengths_from_one_plan():
    model = fetch("piper")
    reference = Reference(model)
    plan = vkplan.compile(model, dims={"batch_size": 1, "phonemes": (3, 65), "/Cast_output_0": (1, 200)}, target=TARGET)
    durations = set()
    with vkplan.load(plan) as session:
        for length in (33, 3, 65, 9, 20):
            inputs = sample_inputs("piper", length=length)
            wanted = reference.run(inputs)
            assert_agree(session.run(inputs), wanted, PIPER_TOLERANCE, f"at {length} phonemes")
            durations.add(wanted["output"].size)
        assert len(durations) == 5

        drawl = sample_inputs("piper", length=65) | {"scales": np.float32([0, 4, 0])}
        with pytest.raises(vkplan.InputError, match=r"/Cast_output_0.*200"):
            session.run(drawl)
