"""The PP-OCR models, MiniLM and Magika."""

import functools
import subprocess
import sys

import numpy as np
import pytest

import vkplan
from support.agreement import TOLERANCES, Reference, assert_agree
from support.marks import slow
from support.oracle import TARGET
from support.third_party import fetch, sample_inputs

FLAGS = {
    "ocr-detector": ["--shape", "x=1,3,32:160:32,32:288:32"],
    "ocr-recogniser": ["--shape", "x=1,3,48,16:333"],
    "ocr-direction": ["--shape", "x=1,3,48,192"],
    "minilm": ["--dim", "batch_size=1:3", "--dim", "sequence_length=1:129"],
}
# Each list starts with a usual size, then has both ends of the range. The detector takes only multiples of 32, so its
# odd sizes are odd multiples.
PAGES = [(96, 224), (32, 32), (160, 288), (32, 288), (160, 32), (64, 64), (96, 96), (128, 160), (64, 256), (160, 192)]
SENTENCES = [(1, 128), (1, 1), (3, 129), (3, 1), (1, 2), (2, 7), (1, 16), (2, 17), (1, 63), (1, 65)]
SIZES = {
    "ocr-detector": [{"height": height, "width": width} for height, width in PAGES],
    "ocr-recogniser": [{"width": width} for width in (320, 16, 333, 17, 31, 48, 75, 101, 128, 257)],
    "ocr-direction": [{}],
    "minilm": [{"batch": batch, "length": length} for batch, length in SENTENCES],
}


def command(*arguments):
    done = subprocess.run([sys.executable, "-m", "vkplan", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def plan_file(tmp_path_factory):
    @functools.cache
    def compiled(name, precision):
        path = tmp_path_factory.mktemp(name) / "model.vkplan"
        command("compile", fetch(name), "-o", path, "--precision", precision, "--target", TARGET, *FLAGS[name])
        return path

    return compiled


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        *((name, "fp32") for name in FLAGS),
        *((name, "fp16") for name in ("ocr-detector", "minilm")),
        *(pytest.param(name, "fp16", marks=pytest.mark.slow) for name in ("ocr-recogniser", "ocr-direction")),
    ],
)
def test_the_commands_match_onnxruntime(plan_file, name, precision, tmp_path):
    inputs = sample_inputs(name, **SIZES[name][0])
    np.savez(tmp_path / "in.npz", **inputs)
    command("run", plan_file(name, precision), "-i", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as outputs:
        assert_agree(dict(outputs), Reference(fetch(name)).run(inputs), TOLERANCES[precision])


@pytest.mark.parametrize("precision", ["fp32", pytest.param("fp16", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["ocr-detector", "minilm", *slow("ocr-recogniser")])
def test_one_plan_serves_ten_sizes(plan_file, name, precision):
    reference = Reference(fetch(name))
    with vkplan.load(plan_file(name, precision)) as session:
        for size in SIZES[name]:
            inputs = sample_inputs(name, **size)
            assert_agree(session.run(inputs), reference.run(inputs), TOLERANCES[precision], f"at {size}")


def test_the_detector_runs_from_a_portable_plan():
    model, inputs = fetch("ocr-detector"), sample_inputs("ocr-detector")
    plan = vkplan.compile(model, shapes={"x": inputs["x"].shape}, target="portable")
    assert plan.target.name == "portable"
    with vkplan.load(plan) as session:
        assert_agree(session.run(inputs), Reference(model).run(inputs), TOLERANCES["fp32"])


def test_quantised_minilm_points_the_same_way():
    """A last-bit difference moves a rounding step, so onnxruntime's own cosine with itself can fall to 0.9954."""
    model = fetch("minilm-int8")
    reference = Reference(model)
    plan = vkplan.compile(model, dims={"batch_size": 1, "sequence_length": (1, 128)}, target=TARGET)
    assert len(plan.to_bytes()) < 1.2 * model.stat().st_size  # the weights stay 8-bit
    cosines = []
    with vkplan.load(plan) as session:
        for length in (128, *range(21, 27)):
            inputs = sample_inputs("minilm-int8", length=length)
            found, wanted = (engine.run(inputs)["last_hidden_state"] for engine in (session, reference))
            assert found.shape == wanted.shape
            cosines.append(np.vdot(found, wanted) / (np.linalg.norm(found) * np.linalg.norm(wanted)))
    assert min(cosines) >= 0.99 and np.median(cosines) >= 0.9995, cosines


@pytest.mark.parametrize("precision", TOLERANCES)
def test_magika_names_the_same_file_types(precision):
    model, inputs = fetch("magika"), sample_inputs("magika", batch=2)
    with vkplan.load(vkplan.compile(model, shapes={"bytes": (2, 2048)}, precision=precision, target=TARGET)) as session:
        assert_agree(session.run(inputs), Reference(model).run(inputs), TOLERANCES[precision])
