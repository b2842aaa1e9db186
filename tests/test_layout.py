"""Imports point down the table in docs/architecture.md, and no files import each other."""

import ast
import re
from importlib.util import resolve_name
from pathlib import Path

import networkx as nx
import pytest

CHECKOUT = Path(__file__).parents[1]
LAYERS = [  # from the top; a file belongs to the innermost of these folders that holds it
    "vkplan/cli/",
    "vkplan/",
    "vkplan/request/",
    "compiler/",
    "compiler/tuning/",
    "compiler/plan/",
    "compiler/passes/target/",
    "compiler/codegen/",
    "compiler/passes/",
    "compiler/frontend/",
    "compiler/ir/",
    "runtime/",
    "runtime/format/",
]


@pytest.fixture(scope="module")
def sources():
    paths = (path for folder in ("vkplan", "compiler", "runtime") for path in (CHECKOUT / folder).rglob("*.py"))
    return {path.relative_to(CHECKOUT).as_posix(): path.read_text("utf-8") for path in paths}


def module_of(file):
    name = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    return name if file.startswith("vkplan/") else f"vkplan.{name}"


def modules_named(file, text):
    """Each imported name, wherever the import stands: in a function or under TYPE_CHECKING too."""
    package = module_of(file.rpartition("/")[0] + "/__init__.py")
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


def import_graph(sources):
    """Edges from each file to the files, or the names of the outside packages, that it imports."""
    files, graph = {module_of(file): file for file in sources}, nx.DiGraph()
    for file, text in sources.items():
        for name in modules_named(file, text):
            parts = name.split(".")
            *packages, module = [files[each] for each in dotted_prefixes(parts) if each in files] or parts[:1]
            # Importing a module runs its packages, but a file's own have run already.
            foreign = [each for each in packages if not f"{module_of(file)}.".startswith(f"{module_of(each)}.")]
            graph.add_edges_from((file, each) for each in [*foreign, module])
    return graph


def dotted_prefixes(parts):
    return [".".join(parts[:length]) for length in range(1, len(parts) + 1)]


def cycles(graph):
    return sorted(sorted(group) for group in nx.strongly_connected_components(graph) if len(group) > 1)


def layer_of(file):
    if file == "vkplan/__main__.py":  # the commands' entry, which Python wants here
        return 0
    return LAYERS.index(max((folder for folder in LAYERS if file.startswith(folder)), key=len))


def upward(graph):
    return [(user, used) for user, used in graph.edges if used.endswith(".py") and layer_of(used) < layer_of(user)]


def imports(graph, users, used):
    """The edges from files under one path to those under another."""
    return [edge for edge in graph.edges if edge[0].startswith(users) and edge[1].startswith(used)]


@pytest.fixture(scope="module")
def graph(sources):
    return import_graph(sources)


def test_no_files_import_each_other(graph):
    assert cycles(graph) == []


def test_no_import_points_up(graph):
    assert upward(graph) == []


def test_the_compiler_is_reached_through_one_module(graph):
    assert {used for _, used in imports(graph, "vkplan/", "compiler/")} == {"compiler/__init__.py", "compiler/api.py"}


def test_the_analyses_know_no_operator(graph):
    assert imports(graph, "compiler/frontend/ops/", "compiler/frontend/analysis/")
    assert imports(graph, "compiler/frontend/analysis/", "compiler/frontend/ops/") == []


def test_only_the_runtime_proper_calls_vulkan(graph):
    assert [user for user, _ in imports(graph, "", "vulkan")] == ["runtime/vk.py"]


def test_the_architecture_page_lists_these_layers():
    page = (CHECKOUT / "docs/architecture.md").read_text("utf-8")
    assert re.findall(r"^\| `([\w/]+/)`", page, re.MULTILINE) == LAYERS


@pytest.mark.parametrize(
    "line",
    [
        "import vkplan.compiler.plan.memory",
        "from vkplan.compiler.plan import memory",
        "from ..plan.memory import Memory",
        "def late():\n    from vkplan.compiler.plan.memory import Memory",
        "if TYPE_CHECKING:\n    from vkplan.compiler.plan.memory import Memory",
    ],
)
def test_a_planted_import_is_found_however_it_is_written(sources, line):
    user, used = "compiler/ir/values.py", "compiler/plan/memory.py"
    spoilt = import_graph({user: f"{sources[user]}\n{line}\n", used: sources[used]})
    assert cycles(spoilt) == [[user, used]]
    assert upward(spoilt) == [(user, used)]
