"""The reports of `vkplan inspect` as text."""

import difflib
from collections.abc import Iterable
from itertools import islice, pairwise
from typing import Any

from vkplan.cli.terminal import bytes_text, counted, names_text, say, say_table, shape_text
from vkplan.progress import printable
from vkplan.reports.plan import STRIPPED


def say_model(report: dict[str, Any]) -> None:
    opsets = ", ".join(f"{domain or 'ai.onnx'} {version}" for domain, version in report["opsets"].items())
    say(f"{counted(report['node_count'], 'node')}; opset {opsets}; made by {report['producer'] or 'an unnamed tool'}")
    say(", ".join(f"{operator} {count}" for operator, count in report["operators"].items()))
    _say_ports(report)
    say()
    say(report["ir"].rstrip() if report["ir"] else "To see the IR, give the open sizes with --shape or --dim.")


def say_dumps(report: dict[str, Any]) -> None:
    """The first in full, and each of the others as a difference."""
    passes = report["passes"]
    say(f"== {passes[0]['name']}\n{passes[0]['ir'].rstrip()}")
    for before, after in pairwise(passes):
        lines = difflib.unified_diff(before["ir"].split("\n"), after["ir"].split("\n"), n=2, lineterm="")
        say(f"\n== {after['name']}")
        say("\n".join(islice(lines, 2, None)) or "no change")


def say_plan(report: dict[str, Any]) -> None:
    """With only `dispatches` in the report, show only those."""
    if "tensors" in report:
        if len(report["variants"]) > 1:
            say_variants(report)
            say(f"\nShowing {report['target']}; --variant shows another.\n")
        say(f"{report['precision']} for {report['target']}; needs {', '.join(report['features']) or 'only Vulkan 1.1'}")
        say(", ".join(counted(report[f"{noun}_count"], noun) for noun in ("dispatch", "barrier", "shader")))
        say_memory(report)
        say_sample(report)
        _say_ports(report)
        for symbol in report["symbols"]:
            say("range: {name}={low}:{high}:{multiple}".format_map(symbol).removesuffix(":1"))
        for name, formula in report["derived"].items():
            say(f"size: {name} = {formula}")
        for port in report["outputs"]:
            if "rank" in port:
                say(f"rank of {port['name']}: {port['rank']}")
        for tiling in report["tilings"]:
            _say_tiling(tiling)
        _say_tensors(report["tensors"])
    shown: dict[int, int] = {}
    for dispatch in report["dispatches"]:
        _say_dispatch(dispatch)
        if "glsl" in dispatch:
            first = shown.setdefault(dispatch["shader"], dispatch["index"])
            text = dispatch["glsl"] or STRIPPED
            say(f"\n{text}" if first == dispatch["index"] else f"    glsl       as dispatch {first}")


def say_memory(report: dict[str, Any]) -> None:
    memory = report["memory_bytes"]
    parts = (f"{bytes_text(nbytes)} of {part}" for part, nbytes in memory.items() if nbytes and part != "total")
    say(f"a load takes up to {bytes_text(memory['total'])}: {', '.join(parts)}")
    if peak := report["peak"]:
        place = f"dispatch {peak['dispatch']}" + f" ({names_text(peak['nodes'])})" * bool(peak["nodes"])
        say(printable(f"activations peak at {bytes_text(peak['bytes'])}, in {place}: {names_text(peak['tensors'])}"))


def say_variants(report: dict[str, Any]) -> None:
    variants = report["variants"]
    parts = [part for part in variants[0]["memory_bytes"] if any(each["memory_bytes"][part] for each in variants)]
    rows = (
        [each["target"], each["dispatch_count"], *(bytes_text(each["memory_bytes"][part]) for part in parts)]
        for each in variants
    )
    say_table(["variant", ">dispatches", *(f">{part}" for part in parts)], rows)


def say_sample(report: dict[str, Any]) -> None:
    if sample := report["sample"]:
        values = counted(sum(each["compared"] for each in sample["outputs"]), "output value")
        say(f"a sample of {bytes_text(sample['bytes'])} checks each new driver, by {values}")


def _say_ports(report: dict[str, Any]) -> None:
    say()
    rows = (
        [role, port["name"], port["dtype"], "unknown" if port["shape"] is None else shape_text(port["shape"])]
        for role in ("input", "output")
        for port in report[f"{role}s"]
    )
    say_table(["", "name", "type", "shape"], rows)
    say_state(report)


def say_state(report: dict[str, Any]) -> None:
    if report["state"]:
        say()
        rows = ([each["input"], each["output"], shape_text(each["shape"]), each["update"]] for each in report["state"])
        say_table(["state", "from output", "shape", "update"], rows)


def _say_tiling(tiling: dict[str, Any]) -> None:
    axes, fields = ", ".join(f"{name}.{axis}" for name, axis in tiling["inputs"]), tiling["fields"]
    if tiling["reason"]:
        node = f"{tiling['obstacle']} " * bool(tiling["obstacle"])
        say(f"tiles of {axes}: {'only blended' if fields else 'none'}, since {node}{tiling['reason']}")
    else:
        before, after = (max((field[side] for field in fields), default=0) for side in ("before", "after"))
        say(f"tiles of {axes}: exact, with margins of {before} and {after}, at multiples of {tiling['alignment']}")


def _say_tensors(tensors: Iterable[dict[str, Any]]) -> None:
    say()
    header = ["tensor", "role", "shape", "format", "storage", ">elempack", ">inner axis", ">size", "why"]
    plain = ("format", "storage", "elempack", "inner_axis")
    rows = (
        [t["name"], t["role"], shape_text(t["shape"]), *(t[key] for key in plain), bytes_text(t["bytes"]), t["reason"]]
        for t in tensors
    )
    say_table(header, rows)


def _say_dispatch(dispatch: dict[str, Any]) -> None:
    say(f"\ndispatch {dispatch['index']}: {dispatch['kernel']}, {shape_text(dispatch['grid'])} workgroups")
    facts = {
        "nodes": ", ".join(dispatch["nodes"]),
        "algorithm": dispatch["algorithm"],
        "schedule": dispatch["schedule"],
        "why": dispatch["reason"],
        "runs": ", ".join(dispatch["within"]),
        "runs if": dispatch["when"],
        "reads": ", ".join(dispatch["reads"]),
        "writes": ", ".join(dispatch["writes"]),
        "formats": dispatch["formats"],
        "registers": dispatch["estimated_registers"] and f"about {dispatch['estimated_registers']}",
        "constants": "glsl" in dispatch and ", ".join(map(str, dispatch["constants"])),
    }
    for label, text in facts.items():
        if text:
            say(f"    {label:<10} {printable(text)}")
