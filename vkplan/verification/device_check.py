"""Checking every family of kernel on a device, for a report that a user can send."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from time import monotonic

from vkplan.compiler.api import glsl_compiler
from vkplan.request.types import Progress
from vkplan.runtime.device import adapters, describe_device
from vkplan.runtime.format.target import Target
from vkplan.runtime.requirements import loadable_presets
from vkplan.verification.examination import Finding, examine
from vkplan.verification.kernel_families import FAMILIES, Family
from vkplan.verification.worker import CallFailed, Worker
from vkplan.version import __version__

LAST_START_SECONDS = 45  # after so long, no family is run again at a larger size
HUNG_SECONDS = 180  # SwiftShader can take a minute to compile one kernel, and is not hung


@dataclass(frozen=True)
class Report:
    ok: bool
    device: Target
    presets: list[str]
    versions: dict[str, str]
    families: list[Finding]
    seconds: float


def check_device(choice: int | str | None, progress: Progress | None = None) -> Report:
    """Every family runs at a small size first, so that on a slow device it is only figures that time cuts short."""
    start, device = monotonic(), describe_device(choice)
    number, adapter = next(pair for pair in enumerate(adapters()) if pair[1].target is device)
    versions = _versions(adapter.properties.apiVersion)
    findings, larger = {}, {}
    with Worker(HUNG_SECONDS) as worker:
        for done, family in enumerate(FAMILIES):
            if progress:
                progress(f"check {family.name}", done, len(FAMILIES))
            findings[family], batch = _examined(worker, family, number, None)
            if batch:
                larger[family] = batch
        for done, (family, batch) in enumerate(larger.items()):
            if monotonic() - start > LAST_START_SECONDS:
                break
            if progress:
                progress(f"time {family.name}", done, len(larger))
            finding, _ = _examined(worker, family, number, batch)
            if finding.status != "not offered":  # as an image or a split sum is not, beyond some size
                findings[family] = finding
    ok = all(finding.status != "failed" for finding in findings.values())
    return Report(ok, device, loadable_presets(adapter), versions, list(findings.values()), monotonic() - start)


def _examined(worker: Worker, family: Family, device: int, batch: int | None) -> tuple[Finding, int | None]:
    try:
        return worker.call(examine, family, device, batch)
    except CallFailed as error:
        return Finding(family.name, "failed", str(error), batch=batch), None


def _versions(vulkan: int) -> dict[str, str]:
    versions = {
        "vkplan": __version__,
        "Vulkan": f"{vulkan >> 22 & 0x7F}.{vulkan >> 12 & 0x3FF}.{vulkan & 0xFFF}",
        "system": platform.platform(),
        "Python": platform.python_version(),
        "GLSL compiler": Path(glsl_compiler()).name,  # its folder may hold the user's name
    }
    for package in ("slangpy", "numpy", "onnx"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
