"""With only the patch, packages that are built on onnxruntime give the results that they give on it."""

import shutil
import wave

import numpy as np
import pytest

from support import stand_in_models
from support.environment import unavailable
from support.optimum_exports import exported
from support.oracle import reference
from support.package_environments import run_program
from support.third_party import LINES, MODELS, draw_text, fetch, sample_inputs

pytestmark = pytest.mark.slow


@pytest.fixture
def agreed(tmp_path, monkeypatch):
    """Runs a program on both, compares all that it returns, and gives that."""
    monkeypatch.setenv("VKPLAN_CACHE", str(tmp_path / "vkplan"))

    def compare(environment, program, *arguments, tolerance=1e-4, precision="fp32", with_real=False):
        theirs = run_program(environment, program, arguments, tmp_path, precision=None, with_real=True)
        ours = run_program(environment, program, arguments, tmp_path, precision=precision, with_real=with_real)
        assert any((tmp_path / "vkplan/plans").iterdir())
        assert ours.keys() == theirs.keys()
        for name, expected in theirs.items():
            if isinstance(expected, np.ndarray):
                assert (ours[name].shape, ours[name].dtype) == (expected.shape, expected.dtype), name
                error = np.linalg.norm(ours[name].astype(float) - expected) / (np.linalg.norm(expected) or 1)
                print(f"{program}: {name}: {error:.1e}")
                assert error <= tolerance, name
            else:
                print(f"{program}: {name}: {ours[name]!r}")
                assert ours[name] == expected, name
        return ours

    return compare


def from_hub(name, *files):
    """The files that go with one of the third-party models."""
    from huggingface_hub import hf_hub_download

    try:
        return [hf_hub_download(MODELS[name]["repository"], file) for file in files]
    except OSError as error:
        unavailable(f"cannot download the files of {name}: {error}")


@pytest.fixture
def minilm(tmp_path):
    (folder := tmp_path / "MiniLM-L6/onnx").mkdir(parents=True)
    (folder / "model.onnx").symlink_to(fetch("minilm"))
    for file in from_hub("minilm", "config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        shutil.copy(file, folder.parent)
    return folder.parent


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    """The quick brown fox jumps over the lazy dog, as Piper says it on onnxruntime."""
    audio = reference(str(fetch("piper")), sample_inputs("piper", length=107))["output"].ravel()
    with wave.open(str(path := tmp_path_factory.mktemp("speech") / "fox.wav"), "wb") as file:
        file.setparams((1, 2, 22050, 0, "NONE", ""))
        file.writeframes((audio / np.abs(audio).max() * 30000).astype("<i2").tobytes())
    return path


@pytest.mark.parametrize("with_real", [False, True], ids=["alone", "beside onnxruntime"])
def test_optimum_extracts_features(agreed, minilm, with_real):
    assert len(agreed("torch", "optimum_features", minilm, with_real=with_real)) == 3


def test_optimum_generates_text(agreed):
    assert all("Paris" in text for text in agreed("torch", "optimum_generation", exported("smollm2-135m")).values())


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 2e-2)])
def test_fastembed(agreed, minilm, precision, tolerance):
    results = agreed("numpy", "fastembed", minilm, precision=precision, tolerance=tolerance)
    assert results["in workers"].shape == (6, 384)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_onnx_asr(agreed, speech, precision):
    assert "brown fox" in agreed("numpy", "onnx_asr", exported("whisper-tiny"), speech, precision=precision)["text"]


def test_insightface(agreed, tmp_path):
    """A face is cropped to whole levels of grey by the detector's points, which turns their rounding into steps."""
    faces = agreed("numpy", "insightface", stand_in_models.insightface_pack(tmp_path / "pack"), tolerance=1e-3)
    assert faces["embedding"].shape == (3, 512) and {"age", "pose", "landmark_2d_106"} <= faces.keys()


def test_rembg(agreed, tmp_path):
    """The mask is rounded down to bytes, so a few pixels differ by one."""
    alpha = agreed("numpy", "rembg", stand_in_models.u2net(tmp_path / "u2net.onnx"), tolerance=1e-3)["alpha"]
    assert len(np.unique(alpha)) > 100


def test_sentence_transformers(agreed, minilm):
    assert agreed("torch", "sentence_transformers", minilm)["embeddings"].shape == (3, 384)


def test_magika(agreed):
    assert agreed("numpy", "magika")["labels"] == ["python", "c"]


def test_piper(agreed):
    (configuration,) = from_hub("piper", MODELS["piper"]["file"] + ".json")
    assert agreed("numpy", "piper", fetch("piper"), configuration, tolerance=5e-4)["audio"].size > 22050


def test_rapidocr(agreed, tmp_path):
    draw_text(LINES[:2], 96, 320, font_size=22).save(page := tmp_path / "page.png")
    assert "20417" in agreed("numpy", "rapidocr", page)["text"][1]


@pytest.mark.parametrize(("environment", "program"), [("numpy", "faster_whisper_vad"), ("torch", "silero_vad")])
def test_voice_detectors(agreed, speech, environment, program):
    assert len(agreed(environment, program, speech)["spans"]) == 1
