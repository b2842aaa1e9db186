"""SmolLM2-135M and Whisper tiny's decoder, with their real weights as optimum exports them, and `state="auto"`."""

import functools

import numpy as np
import pytest

import vkplan
from support.agreement import TOLERANCES, Reference, assert_agree
from support.optimum_exports import exported
from support.third_party import fetch, sample_inputs
from vkplan.runtime.format.formulas import evaluate

pytestmark = pytest.mark.slow

TOKENS = 64
TARGETS = ["auto", "portable"]


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


def fed_back(path, state):
    """onnxruntime as a session with state. An empty present leaves its past, as optimum's merged decoders expect."""
    reference = Reference(path)

    def run(inputs):
        outputs = reference.run(inputs | state)
        presents = {name.replace("present", "past_key_values"): array for name, array in outputs.items()}
        state.update({name: presents[name] for name in state if name in presents and presents[name].size})
        return outputs

    return run


def decode(run, inputs_for, prompt, count, forced=None, banned=()):
    """The tokens, likeliest unless they are `forced`, and the logits that came before each."""
    tokens, rows, start = list(prompt), [], 0
    for step in range(count):
        rows.append(run(inputs_for(tokens[start:], start))["logits"][0, -1])
        allowed = rows[-1].copy()
        allowed[list(banned)] = -np.inf
        start = len(tokens)
        tokens.append(forced[step] if forced else int(allowed.argmax()))
    return tokens[len(prompt) :], np.stack(rows)


def assert_appended_in_place(plan, count):
    growing = [state for state in plan.states if ".encoder." not in state.past.name]
    assert [state.past.span for state in growing] == [state.present.span for state in growing]
    assert len(growing) == count


SMOLLM2_DIMS = {"batch_size": 1, "sequence_length": (1, 64), "past_sequence_length": (0, 255)}


def smollm2_inputs(tokens, start):
    end = start + len(tokens)
    positions = np.arange(start, end)[None]
    return {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, end), np.int64), "position_ids": positions}


def smollm2_reference(path):
    names = [f"past_key_values.{layer}.{kind}" for layer in range(30) for kind in ("key", "value")]
    return fed_back(path, dict.fromkeys(names, np.zeros((1, 3, 0, 64), np.float32)))


@pytest.fixture(scope="module")
def smollm2(transformers):
    """For a file of the export: its path, a prompt, and onnxruntime's tokens and logits."""
    folder = exported("smollm2-135m")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    question = [{"role": "user", "content": "Explain in detail how a rainbow forms."}]
    prompt = tokenizer.encode(tokenizer.apply_chat_template(question, tokenize=False, add_generation_prompt=True))

    @functools.cache
    def expected(file, count):
        tokens, logits = decode(smollm2_reference(folder / file), smollm2_inputs, prompt, count)
        assert "rainbow" in tokenizer.decode(tokens).lower()
        return folder / file, prompt, tokens, logits

    return expected


def smollm2_session(path, **options):
    plan = vkplan.compile(path, dims=SMOLLM2_DIMS, state="auto", **options)
    assert_appended_in_place(plan, 60)
    return vkplan.load(plan)


@pytest.mark.parametrize(("file", "in_a_layer"), [("model.onnx", 5), ("model_q4.onnx", 5), ("model_int8.onnx", 7)])
def test_a_token_of_smollm2_takes_few_dispatches_and_its_layers_share_their_shaders(file, in_a_layer):
    path = exported("smollm2-135m") / file
    plan = vkplan.compile(path, dims=SMOLLM2_DIMS, state="auto", precision="fp16", target="nvidia")
    sizes = plan.completed({"sequence_length": 1, "past_sequence_length": 100})
    assert sum(evaluate(dispatch.when, sizes) for dispatch in plan.dispatches) // 30 <= in_a_layer
    assert len(plan.shaders) < 45


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("file", "count"), [("model.onnx", TOKENS), ("model_q4.onnx", 16)])
def test_smollm2_gives_onnxruntimes_tokens(smollm2, file, count, target):
    path, prompt, tokens, logits = smollm2(file, count)
    with smollm2_session(path, target=target) as session:
        found, found_logits = decode(session.run, smollm2_inputs, prompt, count)
    assert found == tokens
    assert_agree({"logits": found_logits}, {"logits": logits}, TOLERANCES["fp32"])


@pytest.mark.parametrize(("file", "count"), [("model.onnx", TOKENS), ("model_q4.onnx", 16)])
def test_smollm2_in_fp16_stays_close(smollm2, file, count):
    path, prompt, tokens, logits = smollm2(file, count)
    with smollm2_session(path, precision="fp16") as session:
        _, found = decode(session.run, smollm2_inputs, prompt, 16, forced=tokens)
    assert_agree({"logits": found}, {"logits": logits[:16]}, TOLERANCES["fp16"])


@pytest.mark.parametrize("target", TARGETS)
def test_smollm2_in_int8_differs_far_less_from_onnxruntime_than_from_fp32(smollm2, target):
    """One activation that rounds the other way changes all that follow, so no two engines agree closely."""
    _, prompt, tokens, exact = smollm2("model.onnx", TOKENS)
    path = exported("smollm2-135m") / "model_int8.onnx"
    theirs = smollm2_reference(path)
    with smollm2_session(path, target=target) as session:
        found, wanted = (decode(run, smollm2_inputs, prompt, 16, forced=tokens)[1] for run in (session.run, theirs))
    assert np.linalg.norm(found - wanted) < 0.25 * np.linalg.norm(wanted - exact[:16])
    assert (found.argmax(1) == wanted.argmax(1)).sum() >= 13


WHISPER_PROMPT = [50258, 50259, 50359, 50363]  # an English transcript without times
WHISPER_END = 50257  # banned, so that the text goes on
WHISPER_DIMS = {"batch_size": 1, "past_decoder_sequence_length": (0, 127), "encoder_sequence_length": 1500}


@pytest.fixture(scope="module")
def heard(transformers):
    """The encoder's states for a sentence that Piper says eight times."""
    folder = exported("whisper-tiny")
    speech = Reference(fetch("piper")).run(sample_inputs("piper", length=107))["output"].ravel()
    speech = np.interp(np.arange(0, len(speech), 22050 / 16000), np.arange(len(speech)), speech)
    extract = transformers.WhisperFeatureExtractor.from_pretrained(folder)
    features = extract(np.tile(speech, 8), sampling_rate=16000, return_tensors="np")["input_features"]
    return Reference(folder / "encoder_model.onnx").run({"input_features": features})["last_hidden_state"]


def whisper_cache(kind, rows):
    names = [f"past_key_values.{layer}.{kind}.{part}" for layer in range(4) for part in ("key", "value")]
    return dict.fromkeys(names, np.zeros((1, 6, rows, 64), np.float32))


def assert_same_transcript(transformers, runs, inputs_for, prompt):
    (found, found_logits), (tokens, logits) = (
        decode(run, inputs_for, prompt, TOKENS, banned=[WHISPER_END]) for run in runs
    )
    assert "brown fox" in transformers.AutoTokenizer.from_pretrained(exported("whisper-tiny")).decode(tokens)
    assert found == tokens
    assert_agree({"logits": found_logits}, {"logits": logits}, TOLERANCES["fp32"])


@pytest.mark.parametrize("target", TARGETS)
def test_whispers_merged_decoder_gives_onnxruntimes_tokens(transformers, heard, target):
    def inputs_for(tokens, start):
        return {
            "input_ids": np.array([tokens]),
            "encoder_hidden_states": heard,
            "use_cache_branch": np.array([start > 0]),
        }

    path = exported("whisper-tiny") / "decoder_model_merged.onnx"
    theirs = fed_back(path, whisper_cache("decoder", 0) | whisper_cache("encoder", 1500))
    plan = vkplan.compile(path, dims=WHISPER_DIMS | {"decoder_sequence_length": (1, 4)}, state="auto", target=target)
    assert len(plan.states) == 16
    assert_appended_in_place(plan, 8)
    with vkplan.load(plan) as session:
        assert_same_transcript(transformers, (session.run, theirs), inputs_for, WHISPER_PROMPT)


@pytest.mark.parametrize("target", TARGETS)
def test_whispers_decoder_with_past_goes_on_from_the_first_step(transformers, heard, target):
    folder = exported("whisper-tiny")
    start = {"input_ids": np.array([WHISPER_PROMPT[:-1]]), "encoder_hidden_states": heard}
    first = Reference(folder / "decoder_model.onnx").run(start)
    own, across = (
        {name: first[name.replace("past_key_values", "present")] for name in whisper_cache(kind, 0)}
        for kind in ("decoder", "encoder")
    )
    path = folder / "decoder_with_past_model.onnx"
    plan = vkplan.compile(path, dims=WHISPER_DIMS | {"decoder_sequence_length": 1}, state="auto", target=target)
    assert_appended_in_place(plan, 8)
    with vkplan.load(plan) as session:
        session.set_state(own)
        runs = session.run, fed_back(path, own)
        assert_same_transcript(
            transformers, runs, lambda new, _: {"input_ids": np.array([new])} | across, WHISPER_PROMPT[-1:]
        )
