"""`vkplan verify`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vkplan import api
from vkplan.cli.files.images import ImageOptions
from vkplan.cli.inputs import read_inputs
from vkplan.cli.options import PATH, compile_options, device_option, image_options, input_option
from vkplan.cli.terminal import json_option, names_text, say, say_json, say_table, shape_text, shell_word
from vkplan.progress import progress_line

if TYPE_CHECKING:
    from vkplan.verification.divergence import Divergence
    from vkplan.verification.verdict import Verdict


@click.command("verify")
@click.argument("model", type=PATH)
@input_option
@click.option("--tolerance", type=float, help="The largest relative L2 error.  [default: 1e-4, or 2e-2 in fp16]")
@compile_options
@image_options
@device_option
@json_option
def command(
    model: Path,
    files: Sequence[str],
    tolerance: float | None,
    options: dict[str, Any],
    image: ImageOptions,
    device: str | None,
    as_json: bool,
) -> int:
    """Compare a model with onnxruntime, and name the first node that differs. Inputs not given are generated."""
    from vkplan.compiler.api import load_model
    from vkplan.feeds import declared_slots

    loaded = load_model(model) if files else None
    inputs = read_inputs(files, declared_slots(loaded.description, options), image) if loaded else {}
    with progress_line() as progress:
        verdict = api.verify(loaded or model, inputs, tolerance=tolerance, device=device, **options, progress=progress)
    if as_json:
        say_json(asdict(verdict))
    else:
        _say_verdict(verdict, options)
    return 0 if verdict.ok else 1


def _say_verdict(verdict: Verdict, options: dict[str, Any]) -> None:
    rows = (
        [each.name, shape_text(each.shape), f"{each.error:.2e}", f"{each.tolerance:g}", "ok" if each.ok else "WRONG"]
        for each in verdict.outputs
    )
    say_table(["output", "shape", ">error", ">tolerance", ""], rows)
    if verdict.ok:
        say("\nThe plan matches onnxruntime.")
        return
    if verdict.divergence:
        _say_divergence(verdict.divergence)
    else:
        say("\nThe fault went away when inner tensors were copied out, which points to a barrier or to reused memory.")
    if verdict.keep_fp32:
        say()
        say_table(["node", "in fp16"], verdict.keep_fp32.items())
        names = dict.fromkeys([*options["keep_fp32"], *verdict.keep_fp32])
        say("\nWith this option, the plan matches on these inputs:")
        say("  " + " ".join(f"--keep-fp32 {shell_word(name)}" for name in names))
    elif options["precision"] == "fp16":
        say("No --keep-fp32 mends it: the plan is wrong even with every node kept in fp32.")


def _say_divergence(found: Divergence) -> None:
    node = f"{found.node!r} ({found.operator})"
    if found.narrowed:
        say(f"\nThe first node that diverges is {node}.")
    else:
        say(f"\nThe first node seen to diverge is {node}; one fused before it may be at fault.")
    say(f"Tensor {found.tensor!r} has an error of {found.error:.2e}, and its sources are within tolerance.")
    if len(found.group) > 1:
        say(f"It is computed by {names_text(found.group, most=12)}.")
