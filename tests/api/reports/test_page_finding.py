"""Searching the page, and following its links."""

import random

import numpy as np
import pytest

from support.oracle import model_of
from support.page_models import PREFIX, classifier, control_flow
from support.small_models import node

READ, WRITTEN = (f"{PREFIX}block.{number}/layers/inner/Relu_output_0" for number in (5, 4))

# Clicks something that each pair of numbers picks. Gives the links to a tab after which nothing is chosen there.
_WANDER = """
const pick = (items, part) => items[Math.floor(part * items.length)], astray = [];
for (const [kind, which] of arguments[0]) {
    const kinds = ["#detail a", "#detail a", "#detail a", "main a", "#view .choice", ".pass-list > *", "nav button"];
    const target = pick(document.querySelectorAll(pick(kinds, kind)), which), address = target?.hash ?? "";
    target?.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true }));
    const isCursor = /shown=dispatch.*tab=Memory/.test(address);
    const marked = isCursor ? ".cursor[width='1']" : "#view :not(.pass-list) > .choice.chosen";
    if (address.includes("tab=") && !document.querySelector(marked)) astray.push(address);
}
return astray;
"""


def long_chain():
    nodes, last = [], "x"
    for block in range(100):
        nodes.append(node("MatMul", [last, "w"], f"Mix{block}"))
        for step in range(18):
            nodes.append(node(("Neg", "Abs")[step % 2], [nodes[-1].output[0]], f"Step{block}.{step}"))
        nodes.append(node("Add", [nodes[-1].output[0], last], f"Skip{block}"))
        last = f"skip{block}"
    return model_of(nodes, {"x": (np.float32, [8, 8])}, {"w": np.eye(8, dtype=np.float32)})


def test_a_node_leads_to_its_dispatch_and_its_tensors_and_back(page, page_of):
    page.open(page_of(classifier), "#tab=Dispatches")
    page.search("Conv.4")
    page.click("tbody td")
    assert page.section("Writes") == [WRITTEN] and {READ, "w4"} <= set(page.section("Reads"))
    page.follow("Writes", WRITTEN)
    assert (page.tab, page.title) == ("Tensors", WRITTEN) and WRITTEN in page.text("tr.chosen")
    assert (page.section("Written by"), page.section("Read by")) == (["dispatch 7"], ["dispatch 8"])
    page.follow("Written by", "dispatch 7")
    assert page.tab == "Dispatches" and "Conv.4" in page.text("tr.chosen")

    page.click("#detail a", "In Passes")
    assert (
        page.is_seen(".node.chosen")
        and page.title == f"Contract {WRITTEN}"
        and page.section("Runs in") == ["dispatch 7"]
    )
    page.follow("Tensors read there", READ)
    page.click("#detail a", "In Memory")
    assert page.tab == "Memory" and page.get(".tensor.chosen", "ariaLabel").startswith(READ)
    page.follow("Written by", "dispatch 6")  # which the search would hide
    assert page.get("#search", "value") == "" and "Conv.5" in page.text("tr.chosen")


def test_a_node_before_fusion_leads_to_the_dispatch_that_took_its_work(page, page_of):
    page.open(page_of(classifier), "#pass=0&q=Relu.4")
    page.click(".node.found")
    assert page.section("Runs in") == ["dispatch 7"] and page.section("Tensors written there") == [WRITTEN]
    page.follow("ONNX nodes", "Relu.4")
    assert page.section("Passes that changed it")[:2] == ["import", "attach_epilogues"]
    assert page.section("Results") == [WRITTEN]


def test_tensors_and_memory_find_a_nodes_operands_under_its_name(page, page_of):
    page.open(page_of(classifier), "#tab=Tensors")
    page.search("Conv.4")
    first, *others = page.column("Name")
    assert first == WRITTEN and {READ, "w4"} < set(others) and len(others) == 3
    page.open_tab("Memory")
    assert page.get(".chart .found", "getAttribute('d')").count("Z") == 2 and page.text("#notice").startswith(
        "2 activations found."
    )


def test_the_exact_match_comes_first_and_spaces_around_a_name_do_not_count(page, page_of):
    page.open(page_of(classifier), "#tab=Dispatches")
    for text in ("Conv.1", " conv.1 "):
        page.search(text)
        assert [names.split(", ")[1] for names in page.column("ONNX nodes")] == ["Conv.1", "Conv.11", "Conv.10"]
    for text in ("Pool", "Pool "):  # the model has it with the space
        page.search(text)
        assert page.column("ONNX nodes") == ["Pool "] and "runs in dispatch 14" in page.text("#notice")
    page.search("Conv.1")
    page.open_tab("Passes")
    assert page.texts(".change-list .choice")[0].endswith("block.1/layers/inner/Relu_output_0")


def test_a_search_says_what_became_of_a_node_that_is_gone(page, page_of):
    page.open(page_of(classifier), "#tab=Dispatches")
    for name, fate in {
        "Identity.1": "was folded away at import",
        "Abs.unused": "was left out at import, since no output needs it",
        "Reshape.1": "was removed by fold_constants",
    }.items():
        page.search(name)
        assert page.texts("#notice > * > div")[0].startswith(f"{name} {name.split('.')[0]} {fate}")
    page.click("#notice a", "fold_constants")
    assert page.text(".pass-list .chosen").startswith("fold_constants") and '"Reshape.1"' in page.text(
        "#detail .removed"
    )
    assert page.text(".change-list .chosen").endswith("block.1/layers/inner/Reshape_output_0")
    page.shoot("removed")
    page.search("no such name")
    assert page.text("#notice") == "No node matches “no such name”."


@pytest.mark.parametrize(("make", "text"), [(control_flow, ""), (classifier, ".1")])
def test_wherever_a_reader_wanders_each_link_leads_to_its_thing(page, page_of, make, text):
    draw = random.Random(0).random
    page.open(page_of(make), f"#q={text}")
    assert page.run(_WANDER, [(draw(), draw()) for _ in range(120)]) == []
    assert page.run("return location.hash").count("&") > 3


def test_one_of_2000_nodes_can_be_found_and_only_what_is_in_view_is_built(page, page_of):
    assert page_of(long_chain).stat().st_size < 10 << 20
    page.open(page_of(long_chain))
    page.click(".pass-list > *", "import")
    assert page.text(".lists h3").endswith("of 2002 nodes") and page.count(".node") < 100
    page.search("Skip77")
    assert page.count(".node.found") == 1 and page.is_seen(".node.found")
    page.click(".change-list .choice", "skip77")
    assert "%skip76" in page.text("#detail pre")
    page.run("document.querySelector('.canvas').scrollTop = 1e6")
    page.wait(lambda: any("Skip99" in text for text in page.texts(".node")))
    page.shoot("large")
