"""The commands, on a plan with state."""

import numpy as np
import onnx
import pytest

from support.decoders import NEW, PAST, TOTAL, FedBack, decoder, tokens

DIMS = ["--dim", "batch=1", "--dim", f"{NEW}=1:4", "--dim", f"{PAST}=0:8", "--dim", f"{TOTAL}=1:10"]


def test_compile_inspect_run_and_bench(cli):
    onnx.save(model := decoder("grouped", 1), "m.onnx")
    said = [cli(command, "m.onnx", "--state", "auto", *DIMS).out for command in ("compile", "inspect")]
    for text in (*said, cli("inspect", "m.vkplan").out):
        assert ["past_key_values.0.key", "present.0.key"] in [line.split()[:2] for line in text.split("\n")]
    assert cli("inspect", "m.vkplan", "--json").json["state"][1]["update"] == "in place"

    oracle, earlier = FedBack.of_decoder(model), []
    for inputs in (tokens(3, 3), tokens(1, 4)):
        np.savez("in.npz", **inputs)
        cli("run", "m.vkplan", "-i", "in.npz", *earlier, "-o", "y.npy", "--save-state", "state.npz")
        np.testing.assert_allclose(np.load("y.npy"), oracle.run(inputs)["logits"], atol=1e-4)
        earlier = ["-i", "state.npz"]

    report = cli(
        "bench", "m.vkplan", "--dim", f"{NEW}=1", "--dim", f"{PAST}=5", "--runs", 20, "--profile", "--json"
    ).json
    assert (report["runs"], report["shapes"]["attention_mask"]) == (20, [1, 6])
    assert cli("bench", "m.vkplan", "--runs", 1, "--json").json["shapes"]["attention_mask"] == [1, 10]


@pytest.mark.parametrize("past", ["0:8", pytest.param("8", marks=pytest.mark.slow)])
def test_verify_compares_the_state_too(cli, past):
    onnx.save(decoder("grouped", 1), "m.onnx")
    pairs = [f"--state=past_key_values.0.{kind}=present.0.{kind}" for kind in ("key", "value")]
    outputs = cli("verify", "m.onnx", *pairs, *DIMS[:4], "--dim", f"{PAST}={past}", "--json").json["outputs"]
    assert [(each["name"], each["ok"]) for each in outputs] == [
        (name, True) for name in ("logits", "present.0.key", "present.0.value")
    ]


@pytest.mark.parametrize("states", [["past"], ["auto", "a=b"], ["a="]])
def test_a_malformed_pair_is_wrong_usage(cli, states):
    assert "h=next_h" in cli("compile", "m.onnx", *(f"--state={each}" for each in states), code=2).err
