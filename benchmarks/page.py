"""How soon the page of `inspect --html` answers, on models of many nodes. It needs Selenium and a browser."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import click
import onnx
from selenium.webdriver.remote.webdriver import WebDriver

sys.path.insert(0, str(Path(__file__).parent))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from generated import GRAPHS, Writer
from harness import record

from support import browsers

OPEN_BAR_MS, SEARCH_BAR_MS = 1000, 100  # the usual limits for keeping a reader's attention, and for seeming instant
TABS = ("Dispatches", "Tensors", "Memory", "Passes")

# Runs some statements, and gives the milliseconds until the frame after the one that shows their effect has begun.
_UNTIL_SHOWN = """
const [start, done] = [{start}, arguments[arguments.length - 1]];
{statements};
requestAnimationFrame(() => requestAnimationFrame(() => done(performance.now() - start)));
"""
_TYPE = "search.value = arguments[0]; search.dispatchEvent(new Event('input'))"
_OPEN_TAB = "[...document.querySelectorAll('nav button')].find((tab) => tab.textContent === arguments[0]).click()"
_PRESS = "document.activeElement.dispatchEvent(new KeyboardEvent('keydown', {key: arguments[0], bubbles: true}))"
_OPEN_PASS = "document.querySelector('.pass-list').children[arguments[0]].click()"


def unfused_model(nodes: int) -> onnx.ModelProto:
    """Each node is a dispatch with weights of its own, so the tables are as long as they can be."""
    net, x = Writer(), "x"
    for _ in range(nodes):
        x = net.add("MatMul", x, net.weights(8, 8))
    return net.model([onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [8, 8])], [x])


MODELS = {**GRAPHS, "unfused": unfused_model}


def shown_ms(driver: WebDriver, statements: str, *arguments: object, start: str = "performance.now()") -> float:
    return driver.execute_async_script(_UNTIL_SHOWN.format(start=start, statements=statements), *arguments)


def text_of(driver: WebDriver, selector: str) -> str:
    return driver.find_element("css selector", selector).get_attribute("textContent")


def visit(driver: WebDriver, page: Path, wanted: str) -> Iterator[tuple[str, float]]:
    """Open the page, type a node's name in each tab, and open what is found first, which must be of that node."""
    driver.get("about:blank")
    driver.get(page.as_uri())
    yield "open", shown_ms(driver, "", start="0")
    for tab in TABS:
        yield "tab", shown_ms(driver, _OPEN_TAB, tab)
        for length in range(1, len(wanted) + 1):
            yield "search", shown_ms(driver, _TYPE, wanted[:length])
        driver.execute_script("search.focus()")
        yield "choose", shown_ms(driver, _PRESS, "Enter")
        if text_of(driver, "#detail h2") == "The plan" or wanted not in text_of(driver, "#detail"):
            raise click.ClickException(f"{tab} did not find {wanted}")
        yield "search", shown_ms(driver, _TYPE, "")
    for number in range(len(driver.find_elements("css selector", ".pass-list > *"))):
        yield "pass", shown_ms(driver, _OPEN_PASS, number)


def write_page(model: onnx.ModelProto, page: Path, target: str) -> float:
    onnx.save(model, source := page.with_suffix(".onnx"))
    start = time.perf_counter()
    command = [sys.executable, "-m", "vkplan", "inspect", source, "--html", page, "--target", target]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("models", nargs=-1, type=click.Choice(list(MODELS)))
@click.option("--nodes", default=5000)
@click.option("--browser", "names", multiple=True, type=click.Choice(list(browsers.BROWSERS)), default=["chromium"])
@click.option("--visits", default=5, help="A figure is the median over these of a visit's slowest step of its kind.")
@click.option("--target", default="portable", help="As for vkplan compile.")
@click.option("-o", "--output", type=click.Path(path_type=Path), default="build/page.jsonl", help="Appended to.")
def main(models: tuple[str, ...], nodes: int, names: tuple[str, ...], visits: int, target: str, output: Path) -> None:
    for name in models or MODELS:
        model = MODELS[name](nodes)
        products = [node.name for node in model.graph.node if node.op_type in ("Conv", "MatMul")]
        with tempfile.TemporaryDirectory(prefix="vkplan-page-") as folder:
            seconds = write_page(model, page := Path(folder, "page.html"), target)
            made = {
                "nodes": len(model.graph.node),
                "write_s": round(seconds, 1),
                "mb": round(page.stat().st_size / 1e6, 1),
            }
            for browser in names:
                slowest = defaultdict(lambda: [0.0] * visits)
                with browsers.start(browser) as driver:
                    driver.set_window_size(1500, 950)
                    for number in range(visits):
                        for kind, ms in visit(driver, page, products[len(products) * 3 // 4]):
                            slowest[kind][number] = max(slowest[kind][number], ms)
                row = {f"{kind}_ms": round(statistics.median(times)) for kind, times in slowest.items()}
                holds = row["open_ms"] <= OPEN_BAR_MS and row["search_ms"] <= SEARCH_BAR_MS
                record(output, {"workload": name, "browser": browser, **made, **row, "holds": holds})


if __name__ == "__main__":
    main()
