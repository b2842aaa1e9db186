"""`vkplan devices`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from vkplan.cli.options import device_option
from vkplan.cli.terminal import bytes_text, say, say_json, say_table
from vkplan.progress import progress_line
from vkplan.request import targets
from vkplan.runtime.device import adapters, describe_device
from vkplan.runtime.format.target import Target
from vkplan.runtime.requirements import loadable_presets

if TYPE_CHECKING:
    from vkplan.verification.device_check import Report


@click.command("devices")
@click.option("--check", is_flag=True, help="Run each family of kernel on one device, and report what passed.")
@device_option
@click.option("--json", "as_json", is_flag=True, help="Print descriptions that --target accepts, or --check's report.")
def command(check: bool, device: str | None, as_json: bool) -> int:
    """List this machine's Vulkan devices, best first, or check one."""
    if check:
        return _check(device, as_json)
    chosen = [pair for pair in enumerate(adapters()) if device is None or pair[1].target is describe_device(device)]
    if as_json:
        say_json(targets.describe([adapter.target for _, adapter in chosen]))
        return 0
    for index, adapter in chosen:
        _say_device(f"{index}: ", adapter.target, loadable_presets(adapter))
    return 0


def _say_device(label: str, device: Target, presets: Sequence[str]) -> None:
    fragments, in_bytes = (
        ", ".join("×".join(map(str, shape)) for shape in shapes) for shapes in (device.fragments, device.byte_fragments)
    )
    say(f"{label}{device.name} ({device.kind})")
    say(f"   driver        {device.driver}")
    say(f"   tensor cores  {fragments or 'none'}" + (f"; in int8 {in_bytes}" if in_bytes else ""))
    say(f"   subgroup      {device.subgroup_size or 'varies'}")
    say(f"   workgroup     {device.max_invocations} invocations, {bytes_text(device.max_shared_bytes)} shared")
    say(f"   registers     {device.registers} an invocation")
    say(f"   presets       {', '.join(presets)}")
    say(f"   features      {', '.join(device.features) or 'none'}")


def _check(device: str | None, as_json: bool) -> int:
    from vkplan.verification.device_check import check_device

    with progress_line() as progress:
        report = check_device(device, progress)
    if as_json:
        say_json(asdict(report))
    else:
        _say_report(report)
    return 0 if report.ok else 1


def _say_report(report: Report) -> None:
    def figure(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    _say_device("", report.device, report.presets)
    for name, version in report.versions.items():
        say(f"   {name:<14}{version}")
    rows = (
        [
            each.family,
            "FAILED" if each.status == "failed" else each.status,
            figure(each.error, ".1e"),
            figure(each.batch, "d"),
            figure(each.gb_per_s, ".2f"),
            figure(each.tflops, ".3g"),
            each.reason,
        ]
        for each in report.families
    )
    say()
    say_table(["family", "result", ">error", ">batch", ">GB/s", ">TFLOP/s", ""], rows)
    counts = Counter(each.status for each in report.families)
    tally = ", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "not offered"))
    say(f"\n{tally}, in {report.seconds:.0f} s")
