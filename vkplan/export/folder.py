"""Writing the project: the fixed files under the model's name, the generated one, and the weights."""

import re
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from vkplan.export.syntax import Code, array, initialiser
from vkplan.export.variant import source_of
from vkplan.export.weights import Checksum, Weights
from vkplan.runtime.format.atomic_write import atomic_write
from vkplan.runtime.format.errors import Error, PlanError
from vkplan.runtime.plan import Plan

GENERATED = "src/model.c"
_MARK = b"Written by `vkplan export`"
_NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_LONGEST_NAME = 64
# How the C files spell what is to follow the model's name. A literal is matched first, and kept: it may be a user's.
_SPELLINGS = re.compile(r"""'(?:[^'\\\n]|\\.)'|"(?:[^"\\\n]|\\.)*"|(?<![\w$])(vkplan_|VKPLAN_|vkplan/model\b)""")
_INTERNAL = "vkp"  # starts the names within the library


def name_for(stem: str) -> str:
    """The name for the C identifiers of a plan whose file has this stem."""
    words = "_".join(re.findall(r"[a-z0-9]+", stem.lower()))
    return next(filter(_is_name, (each[:_LONGEST_NAME].rstrip("_") for each in (words, f"model_{words}"))))


def _is_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name)) and len(name) <= _LONGEST_NAME and name.split("_")[0] != _INTERNAL


def export(plan: Plan, folder: Path, name: str) -> Path:
    """Write the project, and return its weights' path. It may replace an earlier export, but no other file."""
    if not _is_name(name):
        raise Error(f"{name!r:.80} cannot start C's names; use lower-case words and digits, joined by _")
    if len(set(map(_interface_of, plan.variants))) > 1:
        raise PlanError("the plan is damaged: its variants differ in their inputs, outputs or state")
    weights = Weights()
    variants = "\n".join(source_of(each, f"vkp_variant{n}", weights) for n, each in enumerate(plan.variants))
    sources = {_renamed_path(path, name): _renamed(path, text, name) for path, text in _fixed_files()}
    _make_room(folder, [*sources, GENERATED, f"{name}.weights"])
    identity = weights.identity("".join([variants, *sources.values()]))
    for path, text in sources.items():
        _write(folder / path, text)
    with atomic_write(weights_path := folder / f"{name}.weights") as file:
        checksum = weights.write(file, identity)
    model = _model(variants, len(plan.variants), identity, weights.nbytes, checksum)
    _write(folder / GENERATED, _renamed(GENERATED, model, name))
    return weights_path


def _interface_of(plan: Plan) -> object:
    groups = plan.inputs, plan.outputs, [state.past for state in plan.states]
    return tuple(tuple((port.name, port.dtype) for port in ports) for ports in groups)


def _model(variants: str, count: int, identity: str, nbytes: int, checksum: Checksum) -> str:
    table = array("vkp_variant *const", "vkp_variants", [Code(f"&vkp_variant{n}") for n in range(count)])
    plan = initialiser((identity, nbytes, checksum, Code("vkp_variants"), count))
    head = f'// The plan. {_MARK.decode()}.\n#include "plan.h"\n'
    return "\n".join([head, variants, table, f"const vkp_plan vkp_model = {plan};\n"])


def _fixed_files(folder: Traversable | None = None, prefix: str = "") -> Iterator[tuple[str, str]]:
    for entry in sorted((folder or files(__package__) / "project").iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _fixed_files(entry, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.read_text("utf-8")


def _renamed_path(path: str, name: str) -> str:
    return path.replace("vkplan/model", f"vkplan/{name}")


def _renamed(path: str, text: str, name: str) -> str:
    """Each name that the linker or the application sees starts with the model's, so that two exports can meet."""
    if path == "CMakeLists.txt":
        return text.replace("set(name model)", f"set(name {name})")
    spelt = {"vkplan_": f"{name}_", "VKPLAN_": f"{name.upper()}_", "vkplan/model": f"vkplan/{name}"}
    return _SPELLINGS.sub(lambda match: spelt.get(match[1], match[0]), text)


def _make_room(folder: Path, paths: list[str]) -> None:
    build_file = folder / "CMakeLists.txt"
    try:
        is_export = build_file.is_file() and _MARK in build_file.read_bytes()
        if not is_export and (taken := [path for path in paths if (folder / path).exists()]):
            raise Error(f"'{folder}' has a {taken[0]} that no export wrote; name another folder")
        for path in paths:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        raise Error(f"cannot write to '{folder}': {getattr(error, 'strerror', None) or error}") from error


def _write(path: Path, text: str) -> None:
    with atomic_write(path, durable=False) as file:
        file.write(text.encode())
