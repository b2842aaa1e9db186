"""Each model's export gives the Python runtime's bytes. PyTorch's exports are in test_pytorch_exports.py."""

import pytest

import vkplan
from support.exported import assert_same_bytes_from_c
from support.marks import slow
from support.third_party import fetch, sample_inputs

SENTENCES = {"dims": {"batch_size": (1, 2), "sequence_length": (1, 128)}}, [{}, {"batch": 2, "length": 7}]
CASES = {  # the options, and the sizes of each run
    "magika": ({"shapes": {"bytes": (1, 2048)}}, [{}]),
    "silero-vad": (
        {"shapes": {"input": (1, 576), "state": (2, 1, 128)}, "state": {"state": "stateN"}},
        [{"chunk": n} for n in range(5)],
    ),
    "ocr-direction": ({"shapes": {"x": (1, 3, 48, 192)}}, [{}]),
    "ocr-detector": ({"shapes": {"x": (1, 3, (32, 160, 32), (32, 320, 32))}}, [{}, {"height": 160, "width": 32}]),
    "ocr-recogniser": ({"shapes": {"x": (1, 3, 48, (16, 333))}}, [{}, {"width": 75}]),
    "minilm": SENTENCES,
    "minilm-int8": SENTENCES,
    "piper": ({"dims": {"batch_size": 1, "phonemes": (3, 65), "/Cast_output_0": (1, 200)}}, [{}, {"length": 9}]),
}


@pytest.mark.parametrize("precision", ["fp32", *slow("fp16")])
@pytest.mark.parametrize("name", [*list(CASES)[:2], *slow(*list(CASES)[2:])])
def test_the_same_bytes(name, precision):
    options, sizes = CASES[name]
    plan = vkplan.compile(fetch(name), precision=precision, **options)
    samples = [sample_inputs(name, **each) for each in sizes]
    assert_same_bytes_from_c(plan, *({port.name: sample[port.name] for port in plan.inputs} for sample in samples))
