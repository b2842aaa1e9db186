"""`inspect --html`, in a real browser. Set VKPLAN_TEST_SCREENSHOTS to a folder to keep pictures of it."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import vkplan
from support.environment import unavailable
from support.oracle import model_of
from support.small_models import convolutions, doubling, node
from vkplan.runtime.statistics import Statistics

QUIET = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"


class Page:
    def __init__(self, driver):
        self.driver = driver

    def open(self, path):
        self.driver.get(Path(path).resolve().as_uri())

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def count(self, selector):
        return self.driver.execute_script("return document.querySelectorAll(arguments[0]).length", selector)

    def text(self, selector):
        return self.all(selector)[0].get_attribute("textContent")

    def click(self, selector, text):
        next(each for each in self.all(selector) if text in each.get_attribute("textContent")).click()

    def search(self, text, until):
        from selenium.webdriver.support.wait import WebDriverWait

        self.all("#search")[0].send_keys(text)
        WebDriverWait(self.driver, 20, 0.1).until(lambda _: until())

    def shoot(self, name):
        if folder := os.environ.get("VKPLAN_TEST_SCREENSHOTS"):
            self.driver.save_screenshot(f"{folder}/{name}.png")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    chromium, chromedriver = shutil.which("chromium"), shutil.which("chromedriver")
    try:
        from selenium import webdriver
    except ImportError:
        unavailable("selenium is not installed")
    if not chromium or not chromedriver:
        unavailable("chromium and chromedriver are not on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    own = ["--disable-component-update", "--window-size=1500,950", f"--user-data-dir={tmp_path_factory.mktemp('user')}"]
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for argument in QUIET.split() + own + as_root:
        options.add_argument(argument)
    with webdriver.Chrome(options, webdriver.ChromeService(chromedriver)) as driver:
        yield driver


@pytest.fixture
def page(browser):
    yield Page(browser)
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def test_the_page_shows_passes_dispatches_tensors_memory_and_timings(cli, page):
    onnx.save(convolutions((1, 3, 16, 16)), "m.onnx")
    cli("inspect", "m.onnx", "--html", "m.html", "--profile", "--target", "portable")
    page.open("m.html")
    assert "3 dispatches" in page.text("#summary") and page.count(".node") == 4
    page.click(".node", "2 fused: Body, Skip")
    assert "result0" in page.text("#detail pre") and "Read by" in page.text("#detail")
    page.shoot("last-pass")
    page.click(".pass-list button", "import")
    assert page.count(".node.Conv") == 3 and page.count(".node.added") == 0
    page.click(".pass-list button", "epilogues")
    assert page.count(".node.added") >= 2 and "Removed or replaced" in page.text("#detail")
    page.shoot("fusion")

    page.click("nav button", "Dispatches")
    page.click("tbody tr", "Skip")
    assert "#version" in page.text("#detail pre") and " µs" in page.text("#detail dl")
    page.click("th button", "Share")
    shares = [float(cell.text.rstrip("%")) for cell in page.all("td:nth-child(5)")]
    assert shares == sorted(shares, reverse=True) and sum(shares) == pytest.approx(100, abs=0.2)
    page.shoot("dispatches")

    page.click("nav button", "Memory")
    page.click(".tensor", "skip")
    assert page.text("#detail h2") == "skip" and page.count(".tensor") == 2
    page.shoot("memory")
    page.click("nav button", "Tensors")
    page.shoot("tensors")
    page.search("skip", until=lambda: page.count("tbody tr") == 1)
    assert "buffer" in page.text("tbody tr")


def test_the_page_shows_the_registers_and_spills_that_a_driver_reports(cli, page, monkeypatch):
    reported = [Statistics({"VGPRs": 97, "Spilled VGPRs": 0})]
    monkeypatch.setattr("vkplan.cli.inspect.dispatch_statistics", lambda plan, device: reported)
    onnx.save(doubling(), "m.onnx")
    cli("inspect", "m.onnx", "--html", "m.html", "--profile", "--target", "portable")
    page.open("m.html")
    page.click("nav button", "Dispatches")
    assert [cell.text for cell in page.all("th")[7:9] + page.all("td")[7:9]] == ["Registers", "Spills", "97", "0"]
    page.click("tbody tr", "97")
    assert page.text("#detail dl").endswith("registers97spills0")


def test_names_stay_text(cli, page):
    name = "</script><!--<script><b id=bold>$data &amp; \"'"
    model = doubling(source=name, result=f"{name}2")
    model.graph.node[0].name = name
    onnx.save(model, "<i>.onnx")
    cli("inspect", "<i>.onnx", "--html", "m.html")
    page.open("m.html")
    assert page.driver.title == "<i>.onnx"
    for tab, target in (("Passes", ".node.Map"), ("Dispatches", "tbody tr"), ("Tensors", "tbody tr")):
        page.click("nav button", tab)
        page.all(target)[0].click()
        assert name in page.text("#detail") and page.count("b, i") == 0 and page.count("script") == 2


def test_a_plan_has_a_page_without_passes(cli, page):
    vkplan.compile(doubling()).save("p.vkplan")
    cli("inspect", "p.vkplan", "--html", "p.html")
    page.open("p.html")
    assert [tab.text for tab in page.all("nav button")] == ["Dispatches", "Tensors", "Memory"]
    page.click("nav button", "Memory")
    assert "no tensor in the arena" in page.text("main")


def test_one_of_2000_nodes_can_be_found(cli, page):
    nodes, last = [], "x"
    for block in range(100):
        nodes.append(node("MatMul", [last, "w"], f"Mix{block}"))
        for step in range(18):
            nodes.append(node(("Neg", "Abs")[step % 2], [nodes[-1].output[0]], f"Step{block}.{step}"))
        nodes.append(node("Add", [nodes[-1].output[0], last], f"Skip{block}"))
        last = f"skip{block}"
    onnx.save(model_of(nodes, {"x": (np.float32, [8, 8])}, {"w": np.eye(8, dtype=np.float32)}), "m.onnx")
    cli("inspect", "m.onnx", "--html", "m.html")
    assert os.path.getsize("m.html") < 10 << 20
    page.open("m.html")
    page.click(".pass-list button", "import")
    assert page.count(".node") > 2000
    page.search("Skip77", until=lambda: page.count(".node.found") == 1)
    top = page.driver.execute_script("return document.querySelector('.node.found').getBoundingClientRect().top")
    assert 0 < top < 950
    page.click("#detail .link", "skip77")
    assert "%skip76" in page.text("#detail pre")
    page.shoot("large")
