"""Write docs/operators.md from the table of lowerings: python docs/operator_table.py"""

from collections import defaultdict
from pathlib import Path

import onnx

from vkplan.compiler.frontend.registry import LOWERINGS, find_lowering
from vkplan.compiler.frontend.support import REFUSED, is_supported, register_lowerings

PAGE = Path(__file__).with_name("operators.md")

INTRODUCTION = """\
# Operators

`python docs/operator_table.py` writes this page from the compiler's own table, with onnx {version}.

An operator is supported from the opset shown up to the newest. The last column names the file in
`compiler/frontend/ops/` that lowers it. "Function body" means that its definition in the ONNX standard is compiled
instead. Some inputs, such as axes, must be known at compile time; [models.md](models.md) explains. The node tests of
ONNX that do not pass are in `tests/conformance_failures.toml`, each with its reason. Every operator works on every
target, unless it computes in [fp64](models.md#64-bit-numbers).
"""


def row(domain, operator, versions):
    first = min(version for version in versions if is_supported(domain, operator, version))
    lowering = find_lowering(domain, operator, max(versions))
    source = f"`{lowering.function.__module__.rpartition('.')[2]}.py`" if lowering else "function body"
    return f"| {operator} | {first} | {source} |"


def page():
    register_lowerings()
    versions = defaultdict(set)
    for schema in onnx.defs.get_all_schemas_with_history():
        versions[schema.domain, schema.name].add(schema.since_version)
    for key, lowerings in LOWERINGS.items():
        versions[key] = versions[key] or {lowering.since for lowering in lowerings}
    lines = [INTRODUCTION.format(version=".".join(onnx.__version__.split(".")[:2]))]
    for domain in sorted({domain for domain, _ in versions}):
        names = sorted(name for each, name in versions if each == domain)
        supported = [name for name in names if is_supported(domain, name, max(versions[domain, name]))]
        missing = defaultdict(list)
        for name in names:
            if name not in supported:
                reason = REFUSED.get((domain, name))
                missing[f"Refused, since {reason}" if reason else "Not supported"].append(name)
        lines += [f"## {domain or 'ai.onnx'}", ""]
        lines += [f"{heading}: {', '.join(listed)}.\n" for heading, listed in sorted(missing.items())]
        if supported:
            lines += [f"{len(supported)} supported:", "", "| Operator | From opset | Lowered by |", "|---|---|---|"]
            lines += [*(row(domain, name, versions[domain, name]) for name in supported), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
