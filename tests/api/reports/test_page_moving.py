"""Moving about the page: by keyboard, through a pass's changes, back, and in a narrow window."""

import pytest

from support.page_models import PREFIX, classifier

Keys = pytest.importorskip("selenium.webdriver").Keys

_IS_CUT = """return [...document.querySelectorAll("td.name")].some((cell) =>
    cell.scrollWidth > cell.clientWidth || cell.getBoundingClientRect().right > view.getBoundingClientRect().right)"""


def is_focused(page, selector):
    return page.run("return document.activeElement.matches(arguments[0])", selector)


def test_arrows_choose_a_row_and_one_key_reaches_its_details(page, page_of):
    page.open(page_of(classifier))
    page.press(Keys.TAB * 3, Keys.ENTER, Keys.DOWN, Keys.DOWN, Keys.DOWN, Keys.UP)
    assert page.title.startswith("Dispatch 1:") and is_focused(page, "tr.chosen")
    for key in (Keys.ENTER, Keys.TAB):
        page.press(key)
        assert is_focused(page, "#detail") and page.get("#detail", "scrollTop") == 0
        page.press(Keys.ESCAPE)
        assert is_focused(page, "tr.chosen")
    page.press(Keys.ENTER, Keys.TAB * 4, Keys.ENTER, Keys.END)  # by the first tensor that it reads, to the last row
    assert page.tab == "Tensors" and is_focused(page, "tbody:last-child tr:last-child") and page.is_seen("tr.chosen")
    page.press("/", "w7", Keys.ENTER)
    assert page.title == "w7" and is_focused(page, "tr.chosen")


def test_the_boxes_of_memory_and_of_the_graph_take_the_focus(page, page_of):
    page.open(page_of(classifier), "#tab=Memory")
    page.click(".peak div a")
    page.press(Keys.ESCAPE, Keys.HOME, Keys.RIGHT, Keys.DOWN)
    assert page.title == f"{PREFIX}block.9/layers/inner/Sum_output_0" and is_focused(page, ".tensor.chosen")
    page.press(Keys.ENTER)
    assert is_focused(page, "#detail")
    page.open_tab("Passes")
    page.click(".node.Input")
    page.press(Keys.ENTER, Keys.ESCAPE, Keys.END)
    assert page.title == "Reduce y" and is_focused(page, ".node.chosen") and page.is_seen(".node.chosen")


def test_the_sort_the_selection_and_the_tab_stay(page, page_of):
    def assert_all_stay():
        times = [float(each) for each in page.column("µs")]
        assert len(times) > 2 and times == sorted(times, reverse=True)
        assert (page.tab, page.texts("th[aria-sort=descending]")) == ("Dispatches", ["µs"])
        assert "Conv.wide" in page.text("tr.chosen") and page.title.startswith("Dispatch 12:")

    page.open(page_of(classifier, "--profile"), height=500)
    page.open_tab("Dispatches")
    page.click("th button", "µs")
    page.click("tbody td", "Conv.wide")
    assert_all_stay()
    page.search("Conv.")
    assert_all_stay()
    page.search("")
    page.open_tab("Tensors")
    assert page.title.startswith("Dispatch 12:") and page.is_seen("tbody tr")
    page.press(Keys.DOWN, Keys.END)
    page.open_tab("Dispatches")
    assert_all_stay()
    page.reload()
    assert_all_stay()
    assert page.is_seen("tr.chosen")
    page.click("th button", "µs")
    assert page.texts("th[aria-sort=ascending]") == ["µs"] and page.is_seen("tbody tr")


def test_the_notice_of_a_search_does_not_push_the_selection_out_of_view(page, page_of):
    page.open(page_of(classifier), "#tab=Dispatches&q=e&shown=dispatch&dispatch=11", height=500)
    assert page.count("#notice a") > 4 and page.is_seen("tr.chosen")


def test_a_tab_has_a_scroll_position_of_its_own(page, page_of):
    page.open(page_of(classifier), "#tab=Tensors", height=500)
    page.driver.execute_async_script("view.firstChild.onscrollend = arguments[0]; view.firstChild.scrollTop = 300")
    page.open_tab("Dispatches")
    assert page.get(".table", "scrollTop") == 0 and page.is_seen("tbody tr")
    page.open_tab("Tensors")
    assert page.get(".table", "scrollTop") == 300


def test_back_undoes_each_link_and_passes_over_typing_and_arrows(page, page_of):
    page.open(page_of(classifier))
    page.open_tab("Dispatches")
    page.search("Conv.1")
    page.press(Keys.ENTER, Keys.DOWN)
    page.follow("Reads", "w11")
    page.follow("Read by", "dispatch 0")
    page.click("#detail a", "In Passes")
    page.back(2)
    assert (page.tab, page.title) == ("Tensors", "w11")
    page.back()
    assert (page.tab, page.get("#search", "value")) == ("Dispatches", "Conv.1") and "Conv.11" in page.text("tr.chosen")
    page.back()
    assert (page.tab, page.title, page.get("#search", "value")) == ("Passes", "The plan", "")
    page.back(-2)
    assert (page.tab, page.title) == ("Tensors", "w11")


def test_a_key_that_is_held_down_does_not_exhaust_the_address(page, page_of):
    page.open(page_of(classifier), "#tab=Dispatches")
    page.run("for (let n = 0; n < 1100; n++) search.dispatchEvent(new Event('input'))")
    page.click("tbody td", "Conv.wide")
    page.reload()
    assert page.title.startswith("Dispatch 12:")


@pytest.mark.parametrize(
    "address",
    ["tab=x&variant=9&pass=99&shown=node&node=1e9&zoom=x", "tab=Tensors&shown=constructor&tensor=-1&tensor.sort=-x"],
)
def test_an_address_of_some_other_page_opens_this_one(page, page_of, address):
    page.open(page_of(classifier), f"#{address}")
    assert page.title == "The plan" and page.count("#view .choice") > 10


def test_names_are_whole_at_any_width(page, page_of):
    page.open(page_of(classifier, "--profile"))
    for tab in ("Dispatches", "Tensors"):
        page.open_tab(tab)
        for width in (1280, 1024, 800, 500):
            page.resize(width)
            assert page.get("td.name", "clientWidth") >= 200 and not page.run(_IS_CUT), (tab, width)
            assert page.get("html", "scrollWidth") <= width
            page.shoot(f"{tab}-{width}")
    assert f"{PREFIX}block.11/layers/inner/Relu_output_0" in page.column("Name")


def test_next_and_previous_keep_the_list_and_the_zoom_and_mark_the_changed_line(page, page_of):
    page.open(page_of(classifier))
    page.click(".pass-list > *", "choose_layouts")
    page.run("document.querySelector('[type=range]').focus()")
    page.press(Keys.LEFT * 8)
    changes, width = page.texts(".change-list .choice"), page.get(".node", "getBoundingClientRect().width")
    assert width == pytest.approx(0.6 * 236, abs=1)
    for button in ("Next", "Next", "Next", "Previous"):
        page.click(".toolbar button", button)
    assert page.text(".change-list .chosen") == changes[1] and f"2 of {len(changes)}" in page.text(".toolbar")
    assert page.texts(".change-list .choice") == changes
    assert page.texts("#detail .added mark") == ["as float32 buffer, axis 1 packed by 4 "]
    assert page.count("#detail .removed") == 1 and page.count("#detail section .ir > span") > 5
    page.shoot("change")

    page.press("n" * (len(changes) - 2))
    assert page.title == "Reduce y" and page.is_seen(".node.chosen")
    page.press("n")  # over the passes that changed nothing
    assert page.text(".pass-list .chosen").startswith("choose_schedules") and "1 of " in page.text(".toolbar")
    assert [line.split()[0] for line in page.texts("#detail .added")] == ["variants:"]
    page.press("p")
    assert page.text(".pass-list .chosen").startswith("choose_layouts") and page.title == "Reduce y"
    page.click(".pass-list > *", "import")
    page.reload()
    assert page.title == "Map y" and page.get(".node", "getBoundingClientRect().width") == width


def test_constants_do_not_widen_the_first_graph(page, page_of):
    page.open(page_of(classifier), "#pass=0")
    assert page.count(".node.Map") > 10 and page.get(".sheet", "offsetWidth") < 3 * 256
