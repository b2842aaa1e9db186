"""What the page of `inspect --html` says, in a real browser."""

import re
from pathlib import Path

import onnx
import pytest

import vkplan
from support.page_models import PREFIX, classifier, control_flow, quantised_recurrence
from support.small_models import convolutions, doubling
from vkplan.runtime.statistics import Statistics

WIDE = f"{PREFIX}block.wide/layers/inner/Conv_output_0"


def small_convolutions():
    return convolutions((1, 3, 16, 16))


def test_the_page_shows_passes_dispatches_tensors_memory_and_timings(page, page_of):
    page.open(page_of(small_convolutions, "--profile"))
    assert "3 dispatches" in page.text("#summary") and page.count(".node") == 4
    page.click(".node", "2 fused: Body, Skip")
    assert "result0" in page.text("#detail pre") and page.section("Readers") == ["Contract head"]
    assert page.get(".edges.chosen", "getAttribute('d')").count("M") == 2  # from its source, and to that reader
    page.shoot("last-pass")
    page.click(".pass-list > *", "import")
    assert page.count(".node.Conv") == 3 and page.count(".node.added") == 0
    page.click(".pass-list > *", "epilogues")
    assert page.count(".node.added") == 2
    assert page.texts(".change-list .choice") == ["~ Contract rectify", "~ Contract skip", "− Map head"]

    page.open_tab("Dispatches")
    page.click("tbody td", "Skip")
    assert "#version" in page.text("#detail pre") and page.facts["time"].endswith(" µs")
    assert sum(float(share.rstrip("%")) for share in page.column("Share")) == pytest.approx(100, abs=0.2)
    page.shoot("dispatches")

    page.open_tab("Memory")
    page.click(".tensor[aria-label^=skip]")
    assert page.title == "skip" and page.count(".tensor") == 2
    page.shoot("memory")


def test_every_arena_tensor_says_why_it_has_its_storage_and_its_elempack(page, page_of):
    page.open(page_of(small_convolutions, "--profile"), "#tab=Tensors&q=arena")
    assert page.column("Name") == ["rectify", "skip"]
    for name in page.column("Name"):
        page.click("tbody td", name)
        assert page.section("Why", ":scope > * > div") == [
            "buffer: this target does not prefer images",
            "elempack 4: the widest vector of such numbers, for the fewest loads",
            "inner axis 1: along its product's columns",
        ]


def test_activations_in_images_have_bytes_a_peak_and_a_chart(page, page_of):
    page.open(page_of(small_convolutions, "--storage image"), "#tab=Memory")
    assert re.search(r" 16\.\d KiB of activations", page.text("#summary"))  # two of [8, 16, 16], and a few words
    assert "The peak is 16.0 KiB alive at once, in dispatch 1" in page.text(".peak")
    tops = {page.get(f".tensor[aria-label^={name}]", "getBoundingClientRect().top") for name in ("rectify", "skip")}
    assert len(tops) == 2
    page.click(".tensor[aria-label^=skip]")
    assert page.facts["place"].startswith("image ") and "image: by request" in page.text("#detail")


def test_the_peak_is_named_with_its_dispatch_and_its_tensors(page, page_of):
    page.open(page_of(classifier), "#tab=Memory")
    assert re.search(r"The peak is 18.0 KiB alive at once, in dispatch 12 \w+ Conv.wide", page.text(".peak p"))
    assert page.section("Alive at the peak") == [WIDE, f"{PREFIX}block.0/layers/inner/Sum_output_0"]
    assert page.count(".tensor.at-peak") == 2
    page.follow("Alive at the peak", WIDE)
    assert (page.tab, page.title, page.get(".tensor.chosen", "ariaLabel")) == ("Memory", WIDE, f"{WIDE}: 16.0 KiB")
    page.shoot("peak")
    page.click(".peak p a")
    assert page.tab == "Dispatches" and "Conv.wide" in page.text("tr.chosen")


def test_work_and_time_are_at_one_stated_size(cli, page):
    vkplan.compile(convolutions(), dims={"height": (4, 32), "width": (4, 32)}, target="portable").save("p.vkplan")
    for options, caption, pixels in [
        ("", "Work at the largest sizes: height = 32, width = 32.", 32 * 32),
        ("--profile --dim height=8", "Work and time at height = 8, width = 32.", 8 * 32),
    ]:
        cli("inspect", "p.vkplan", "--html", "p.html", *options.split())
        page.open("p.html", "#tab=Dispatches")
        assert page.text(".table > p") == caption
        page.click("tbody td", "Body")
        assert page.facts["at sizes"] in caption and page.facts["work"].startswith(f"{2 * 8 * 8 * 9 * pixels:,} FLOP")


def test_the_page_shows_estimated_registers_beside_those_that_a_driver_reports(cli, page, monkeypatch):
    reported = [Statistics({"VGPRs": 97, "Spilled VGPRs": 0})]
    monkeypatch.setattr("vkplan.cli.inspect.dispatch_statistics", lambda plan, device: reported)
    (plan := vkplan.compile(doubling(), target="portable")).save("p.vkplan")
    cli("inspect", "p.vkplan", "--html", "p.html", "--profile")
    page.open("p.html")
    estimate = plan.dispatches[0].estimated_registers
    assert [page.column(title) for title in ("Est. registers", "Registers", "Spills")] == [
        [f"{estimate}"],
        ["97"],
        ["0"],
    ]
    page.click("tbody td", "97")
    shown = [page.facts[name] for name in ("estimated registers", "registers", "spills")]
    assert shown == [f"{estimate} of {plan.target.registers}", "97", "0"]


def test_variants_state_and_operand_formats(page, page_of):
    page.open(page_of(quantised_recurrence, "--target nvidia --target mali --precision fp16 --state h=next"))
    assert page.texts("#variants option") == ["nvidia", "mali"] and "of state" in page.text("#summary")
    assert page.section("State", ":scope > * > div") == ["next becomes the next run's h, copied"]
    page.follow("State", "h")
    assert (page.tab, page.facts["role"]) == ("Tensors", "state")
    page.follow("Read by", "dispatch 0")
    codes = "float32 × 4-bit codes in blocks of 32 with scales"
    assert page.facts["formats"] == f"{codes}, multiplied as float16 on tensor cores"
    page.click("#detail a", ".codes")
    assert "uint32: holds 8 codes of 4 bits" in page.text("#detail")

    page.open_tab("Dispatches")
    page.click("#variants option", "mali")
    assert (page.tab, page.title) == ("Dispatches", "The plan") and "fp16 for mali" in page.text("#summary")
    page.click("tbody td", "Layer")
    assert page.facts["formats"].startswith(codes) and "tensor cores" not in page.facts["formats"]
    schedule = page.facts["schedule"]
    page.click("#detail a", "In Passes")
    assert f"variants: {schedule}" in page.text("#detail pre")
    page.back(3)
    assert "fp16 for nvidia" in page.text("#summary") and page.get("#variants", "value") == "nvidia"


def test_a_plan_for_mali_has_images_and_few_registers(cli, page):
    vkplan.compile(convolutions((1, 3, 64, 64)), target="mali", precision="fp16").save("p.vkplan")
    cli("inspect", "p.vkplan", "--html", "p.html")
    page.open("p.html")
    assert page.texts("nav button") == ["Dispatches", "Tensors", "Memory"] and page.get("#variants", "hidden")
    page.click("tbody td", "Body")
    assert page.facts["estimated registers"].endswith(" of 64") and page.texts(".views a") == [
        "In Dispatches",
        "In Memory",
    ]
    page.follow("Writes", "skip")
    assert page.facts["held as"] == "float16 in an image" and "this target prefers images" in page.text("#detail")
    page.click("#detail a", "In Memory")
    assert page.is_seen(".tensor.chosen") and "The peak is 128.0 KiB" in page.text(".peak")
    page.search("Rectified")
    assert "a page made from the model says which" in page.text("#notice")


def test_a_loop_and_a_branch_show_their_own_nodes(page, page_of):
    page.open(page_of(control_flow))
    assert (page.count(".node.Loop"), page.count(".node.If.within")) == (1, 1)
    page.click(".node.If")
    assert page.facts["within"] == "body of Loop Repeat" and "Softmax" not in page.text("#detail pre")
    assert {"Contract up", "Reduce down"} <= set(page.section("Sources")) and page.section("Runs in")
    page.shoot("control-flow")
    page.follow("Sources", "Contract up")
    assert page.facts["within"] == "then of If Choose" and page.section("Sources") == ["Contract scaled", "Input s"]
    (grow,) = page.section("Runs in")
    page.follow("Runs in", grow)
    assert page.facts["runs"] == "while a loop's condition holds, if a branch's condition holds"
    page.follow("Reads", "scaled")
    _, last = map(int, re.findall(r"\d+", page.facts["alive"]))
    assert page.section("Read by") == [grow] and last > int(grow.split()[1])  # the next iteration reads it again
    page.search("Shrink")
    assert page.column("Name")[0] == "down"


def test_a_plan_of_version_1_has_links_too(cli, page):
    cli("inspect", Path(__file__).parents[2] / "fixtures/version1.vkplan", "--html", "p.html")
    page.open("p.html", "#tab=Tensors")
    page.click("tbody td", "y")
    page.follow("Written by", page.section("Written by")[0])
    assert page.section("ONNX nodes") == ["Softmax(y)"] and page.section("Writes") == ["y"]
    page.open_tab("Memory")
    assert page.count(".tensor.at-peak") > 0


def test_names_stay_text(cli, page):
    name = "</script><!--<script><b id=bold>$data &amp; \"' #&q=%"
    model = doubling(source=name, result=f"{name}2")
    model.graph.node[0].name = name
    onnx.save(model, "<i>.onnx")
    cli("inspect", "<i>.onnx", "--html", "m.html")
    page.open("m.html")
    page.search(name)
    page.reload()
    assert page.driver.title == "<i>.onnx" and page.get("#search", "value") == name
    for tab, target in (("Passes", ".node.Map"), ("Dispatches", "tbody td"), ("Tensors", "tbody td")):
        page.open_tab(tab)
        page.click(target)
        assert name in page.text("#detail") and page.count("b, i") == 0 and page.count("script") == 2
    page.open_tab("Memory")
    assert "no tensor in the arena" in page.text("#view")


def test_a_fault_in_a_script_is_seen(page, page_of):
    page.open(page_of(control_flow))
    page.run("document.getElementById('notice').remove()")
    page.open_tab("Dispatches")
    with pytest.raises(AssertionError, match="null"):
        page.leave()
