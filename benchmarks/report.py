"""Turn the results of compare.py or on_device.py into Markdown tables and a chart. Of repeats, the last counts."""

import json
import math
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from statistics import geometric_mean
from typing import TextIO

import click

sys.path.insert(0, str(Path(__file__).parent))

from harness import HELD_OUT, SUITE, WIDE, WIDE_FURTHER, WIDE_HELD_OUT, Row

# A column shows the fastest of its engines.
COLUMNS = {
    "vkplan fp16 tuned": ["vkplan-fp16-tuned"],
    "vkplan fp16": ["vkplan-fp16"],
    "vkplan fp32": ["vkplan-fp32"],
    "ncnn": ["ncnn", "ncnn-no-winograd"],
    "WebGPU fp16": ["ort-webgpu-fp16"],
    "WebGPU fp32": ["ort-webgpu-fp32"],
    "PyTorch CUDA": ["torch-graph", "inductor-graph"],
}
VULKAN_PEER = "best Vulkan peer"
ON_DEVICE_COLUMNS = {"PyTorch eager": ["torch-graph"], "PyTorch compiled": ["inductor-graph"]}
GROUPS = COLUMNS | ON_DEVICE_COLUMNS | {VULKAN_PEER: COLUMNS["ncnn"] + COLUMNS["WebGPU fp16"] + COLUMNS["WebGPU fp32"]}

SECTIONS = {
    "The suite": SUITE,
    "Held-out architectures": HELD_OUT,
    "The wide suite": WIDE,
    "Further architectures": WIDE_FURTHER,
    "Held out from the wide suite": WIDE_HELD_OUT,
}

Results = dict[str, dict[str, Row]]  # by column, then by workload


def fastest(rows: list[Row]) -> Results:
    timed = sorted((row for row in rows if "ms" in row), key=lambda row: row["ms"], reverse=True)
    return {name: {row["workload"]: row for row in timed if row["engine"] in group} for name, group in GROUPS.items()}


def headline(results: Results) -> str:
    """The column that stands for vkplan: the tuned one if it was run."""
    return "vkplan fp16 tuned" if results["vkplan fp16 tuned"] else "vkplan fp16"


def ratios(results: Results, over: str, under: str, key: str = "ms") -> dict[str, float]:
    shared = [name for name in results[under] if name in results[over] and results[under][name][key]]
    return {name: results[over][name][key] / results[under][name][key] for name in shared}


def table(columns: dict[str, dict[str, float]], workloads: list[str], style: str, mean: bool = True) -> str:
    columns = {title: values for title, values in columns.items() if values.keys() & workloads}
    lines = [["Workload", *columns], ["---", *["---:"] * len(columns)]]
    for name in workloads:
        lines.append([name, *(style.format(values[name]) if name in values else "–" for values in columns.values())])
    if mean:
        lines.append(["**Geometric mean**"])
        for values in columns.values():
            present = [values[name] for name in workloads if name in values]
            coverage = f" ({len(present)} of {len(workloads)})" if len(present) < len(workloads) else ""
            lines[-1].append(f"**{style.format(geometric_mean(present) if all(present) else 0)}**{coverage}")
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def measured(results: Results, key: str, titles: Iterable[str] = COLUMNS) -> dict[str, dict[str, float]]:
    return {title: {name: row[key] for name, row in results[title].items()} for title in titles}


def array_tables(results: Results, workloads: list[str]) -> Iterable[str]:
    ours = headline(results)
    pairs = [(ours, VULKAN_PEER), (ours, "PyTorch CUDA"), ("vkplan fp32", "WebGPU fp32")]
    pairs.append(("vkplan fp16 tuned", "vkplan fp16"))
    yield "Median milliseconds, array in to array out:"
    yield table(measured(results, "ms"), workloads, "{:.3g}")
    yield "How many times as fast:"
    yield table({f"{a} against {b}": ratios(results, b, a) for a, b in pairs}, workloads, "{:.2f}×")
    yield "Relative L2 error against PyTorch in fp32 on the CPU:"
    yield table(measured(results, "error"), workloads, "{:.1e}", mean=False)


def device_tables(results: Results, workloads: list[str]) -> Iterable[str]:
    titles, ours = ["vkplan fp16", "vkplan fp32", *ON_DEVICE_COLUMNS], "vkplan fp16"
    compared = {
        "Speed": ratios(results, "PyTorch CUDA", ours),
        "Error": ratios(results, ours, "PyTorch CUDA", "error"),
    }
    yield "Median milliseconds, device to device:"
    yield table(measured(results, "ms", titles), workloads, "{:.3g}")
    yield "vkplan fp16 over the faster of PyTorch's two, so more speed and less error are better:"
    yield table(compared, workloads, "{:.2f}×")
    yield "Relative L2 error against PyTorch in fp32:"
    yield table(measured(results, "error", titles), workloads, "{:.1e}", mean=False)


def losses(results: Results) -> Iterable[str]:
    ours = headline(results)
    for column, rival in [(ours, VULKAN_PEER), (ours, "PyTorch CUDA"), ("vkplan fp32", "WebGPU fp32")]:
        if slower := [f"{name} ({x:.2f}×)" for name, x in sorted(ratios(results, column, rival).items()) if x > 1]:
            yield f"- {column} takes longer than {rival} on {', '.join(slower)}."
    errors = sorted(ratios(results, ours, "PyTorch CUDA", "error").items())
    if worse := [f"{name} ({x:.2f}×)" for name, x in errors if not x <= 1]:  # NaN is worse too
        yield f"- {ours} has a larger error than PyTorch in fp16 on {', '.join(worse)}."


def markdown(rows: list[Row], on_device: bool) -> str:
    results, seen = fastest(rows), {row["workload"] for row in rows}
    cards = sorted({row["gpu"] for row in rows if "gpu" in row})
    parts = [f"Measured on: {', '.join(cards) or 'an unrecorded device'}."]
    for title, group in SECTIONS.items():
        if workloads := [name for name in group if name in seen]:
            parts += [f"## {title}", *(device_tables if on_device else array_tables)(results, workloads)]
    parts += ["## Where vkplan loses", "\n".join(losses(results)) or "On none of the pairs measured."]
    if gaps := [row for row in rows if "ms" not in row]:
        reasons = (f"{row['engine']} on {row['workload']}: {row.get('failed') or row['skipped']}" for row in gaps)
        parts += ["## Not measured", "\n".join(f"- {' '.join(reason.split())}" for reason in reasons)]
    return "\n\n".join(parts)


def chart(results: Results) -> str:
    """Three bars a workload. Each workload has its own scale, since their times differ a hundredfold."""
    colours = {headline(results): "#d1495b", VULKAN_PEER: "#8d99ae", "PyTorch CUDA": "#00798c"}
    left, longest, bar, y = 120, 520, 15, 60
    shapes = ['<text x="10" y="20" font-weight="bold">Milliseconds a run: shorter is faster</text>']
    for index, (title, colour) in enumerate(colours.items()):
        x = left + 170 * index
        shapes.append(f'<rect x="{x}" y="32" width="12" height="12" fill="{colour}"/>')
        shapes.append(f'<text x="{x + 18}" y="43">{title}</text>')
    for name in chain(*SECTIONS.values()):
        times = {title: results[title][name]["ms"] for title in colours if name in results[title]}
        if len(times) < 2:
            continue
        shapes.append(f'<text x="{left - 8}" y="{y + bar * len(times) // 2 + 4}" text-anchor="end">{name}</text>')
        for title, ms in times.items():
            width = math.ceil(longest * ms / max(times.values()))
            shapes.append(f'<rect x="{left}" y="{y}" width="{width}" height="{bar - 2}" fill="{colours[title]}"/>')
            shapes.append(f'<text x="{left + width + 5}" y="{y + bar - 4}">{ms:.3g}</text>')
            y += bar
        y += 10
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{y}" font-family="sans-serif" font-size="12">'
    )
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])


@click.command(help=__doc__)
@click.argument("files", nargs=-1, required=True, type=click.File(encoding="utf-8"))
@click.option("--svg", type=click.Path(path_type=Path), help="Write the chart here.")
def main(files: tuple[TextIO, ...], svg: Path | None) -> None:
    everything = [json.loads(line) for file in files for line in file if line.strip()]
    rows = {False: {}, True: {}}
    for row in everything:
        rows[row.get("on_device", False)][row["workload"], row["engine"]] = row
    click.echo("\n\n".join(markdown(list(each.values()), on_device) for on_device, each in rows.items() if each))
    if svg:
        svg.write_text(chart(fastest(list((rows[False] or rows[True]).values()))), encoding="utf-8")


if __name__ == "__main__":
    main()
