"""Public names, signatures and flags are promises: a change here is a change to what users may rely on."""

import dataclasses
import inspect
import subprocess
import sys
import tomllib
from pathlib import Path

import ml_dtypes
import onnx
import pytest

import vkplan
from support.small_models import doubling
from vkplan import cli
from vkplan.compat.ort import interface

CHECKOUT = Path(__file__).parents[2]

NAMES = """DeviceError DeviceTensor Error InputError ModelError Plan PlanError Session Target __version__ compile
devices load patch_onnxruntime verify"""  # and onnxruntime's, which compat/ort/test_interface.py holds

SIGNATURES = {
    vkplan.compile: "(model, *, example=None, shapes=None, dims=None, constants=None, state=None, precision='fp32', "
    "keep_fp32=(), target='auto', sample=None, strip=False, storage='auto', elempack='auto', algorithm=(), "
    "tune=False, tune_for=None, tune_seconds=None, records=None, export_records=None, dump_ir=None, seed=0, "
    "progress=None)",
    vkplan.load: "(plan, device=None, variant=None)",
    vkplan.verify: "(model, inputs=None, *, tolerance=None, device=None, **options)",
    vkplan.devices: "()",
    vkplan.Plan.save: "(self, path)",
    vkplan.Session.run: "(self, inputs, *, on_device=(), out=None)",
    vkplan.Session.submit: "(self, inputs, *, on_device=(), out=None)",
    vkplan.InferenceSession: "(path_or_bytes, sess_options=None, providers=None, provider_options=None, *, "
    "device=None, precision=None, keep_fp32=None, tune=None, **kwargs)",
    vkplan.patch_onnxruntime: "(precision='fp32', *, device=None, keep_fp32=(), tune=False, providers=())",
    vkplan.InferenceSession.run: "(self, output_names, input_feed, run_options=None)",
}

METHODS = {
    vkplan.Session: "close empty get_state profile reset run run_tiled set_state submit to_device",
}

COMPILING = """--shape --dim --const --state --precision --keep-fp32 --target --storage --elempack --algorithm --tune
--tune-for --tune-seconds --records --export-records --dump-ir --seed --sample --strip"""
READING = "-i --input --layout --resize --mean --scale --bgr"
FLAGS = {
    "compile": f"-o --output {COMPILING} --json",
    "run": f"{READING} -o --output --format --save-state --tile --tile-overlap --output-range --device "
    "--variant --json",
    "inspect": f"--glsl --dispatch --html --profile {COMPILING} --device --variant --json",
    "export": "-o --output --name --json",
    "devices": "--check --device --json",
    "bench": f"{READING} --dim --runs --profile --trace --device --variant --json",
    "verify": f"{READING} --tolerance {COMPILING} --device --json",
}


def test_names():
    assert vkplan.__all__ == NAMES.split() + interface.__all__
    assert all(hasattr(vkplan, name) for name in vkplan.__all__)
    assert all(issubclass(getattr(vkplan, name), vkplan.Error) for name in vkplan.__all__ if name.endswith("Error"))
    for owner, methods in METHODS.items():
        assert sorted(name for name in vars(owner) if not name.startswith("_")) == methods.split()


def test_signatures():
    for function, expected in SIGNATURES.items():
        bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
        assert str(inspect.Signature(bare)) == expected


def test_the_fields_of_a_verdict():
    from vkplan.verification.divergence import Divergence
    from vkplan.verification.verdict import Comparison, Verdict

    assert [[field.name for field in dataclasses.fields(each)] for each in (Verdict, Comparison, Divergence)] == [
        ["ok", "outputs", "divergence", "keep_fp32"],
        ["name", "shape", "error", "tolerance", "ok"],
        ["node", "operator", "tensor", "error", "group", "narrowed"],
    ]


def flags_of(command):
    return {flag for option in command.params for flag in option.opts if flag.startswith("-")}


def test_flags():
    assert {name: flags_of(command) for name, command in cli.vkplan.commands.items()} == {
        name: set(flags.split()) for name, flags in FLAGS.items()
    }


def test_every_flag_and_name_is_documented():
    commands, api = ((CHECKOUT / "docs" / page).read_text(encoding="utf-8") for page in ("cli.md", "python-api.md"))
    assert [flag for flags in FLAGS.values() for flag in flags.split() if flag not in commands] == []
    assert [name for name in (*NAMES.split(), *inspect.signature(vkplan.compile).parameters) if name not in api] == []


def test_the_version_is_the_projects():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert vkplan.__version__ == project["version"]


@pytest.mark.parametrize(
    ("dtype", "script", "allowed"),
    [
        ("float32", "vkplan.load('p.vkplan').run({'x': [1, 2]})", []),
        ("float32", "import vkplan.cli; vkplan.cli.vkplan(['bench', 'p.vkplan', '--runs=1'], standalone_mode=0)", []),
        (ml_dtypes.bfloat16, "vkplan.load('p.vkplan').run({'x': [1, 2]})", ["ml_dtypes"]),
    ],
    ids=["api", "cli", "bfloat16"],
)
def test_running_a_plan_imports_nothing_of_the_compilers(dtype, script, allowed, tmp_path):
    onnx.save(doubling([2], dtype=dtype), tmp_path / "m.onnx")
    vkplan.compile(tmp_path / "m.onnx").save(tmp_path / "p.vkplan")
    heavy = ["ml_dtypes", "networkx", "onnx", "onnxruntime", "slangpy", "vkplan.compiler"]
    script = f"import sys, vkplan; {script}; print([name for name in {heavy} if name in sys.modules])"
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert result.stdout.splitlines()[-1] == str(allowed)
