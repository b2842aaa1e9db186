"""Using the page of `inspect --html` as a reader does, with a real mouse and keyboard."""

import os
from pathlib import Path

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

_NOTE_FAULTS = """
window.faults = [];
addEventListener("error", (event) => faults.push(event.message));
addEventListener("securitypolicyviolation", (event) => faults.push(event.violatedDirective));
"""
_SECTION = """
const title = [...document.querySelectorAll("h3")].find((each) => each.textContent === arguments[0]);
const found = [...(title?.parentNode.querySelectorAll(arguments[1]) ?? [])];
"""
_IS_SEEN = """
const element = document.querySelector(arguments[0]), { left, right, top, bottom } = element.getBoundingClientRect();
return element.contains(document.elementFromPoint(Math.min(left + 20, (left + right) / 2), (top + bottom) / 2));
"""


class Reader:
    def __init__(self, driver):
        self.driver, self.run = driver, driver.execute_script
        self._is_watching, self._size = False, None

    def open(self, path, address="", height=950):
        self.leave()
        self.resize(1500, height)
        self.driver.get(Path(path).resolve().as_uri() + address)
        self._watch()

    def reload(self):
        self._assert_sound()
        self.driver.execute_async_script("setTimeout(arguments[0], 150)")  # so after the page has written its address
        self.driver.refresh()
        self._watch()

    def leave(self):
        if self._is_watching:
            self._is_watching = False
            try:
                self._assert_sound()
            finally:
                self.driver.get("about:blank")

    def _watch(self):
        self.run(_NOTE_FAULTS)
        self._is_watching = True
        assert self.count("#detail h2") == 1, "the page's script failed before it had drawn the details"

    def _assert_sound(self):
        faults = self.run("return [...faults, ...performance.getEntriesByType('resource').map((each) => each.name)]")
        assert not faults, faults

    def resize(self, width, height=950):
        if self._size != (width, height):
            self._size = width, height
            self.driver.set_window_size(width, height)
            self.wait(lambda: self.run("return innerWidth") == width)

    def back(self, steps=1):
        script = "addEventListener('popstate', () => arguments[1](), { once: true }); history.go(-arguments[0])"
        self.driver.execute_async_script(script, steps)

    def wait(self, until):
        WebDriverWait(self.driver, 20, 0.05).until(lambda _: until())

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)", selector)

    def text(self, selector):
        return self.texts(selector)[0]

    def count(self, selector):
        return len(self.texts(selector))

    def get(self, selector, path):
        """A property of the first such element."""
        return self.run(f"return document.querySelector(arguments[0]).{path}", selector)

    def is_seen(self, selector):
        """Whether it lies in view, with nothing over it."""
        return self.run(_IS_SEEN, selector)

    @property
    def title(self):
        return self.text("#detail h2")

    @property
    def tab(self):
        return self.text("nav [aria-current]")

    @property
    def facts(self):
        return dict(zip(self.texts("#detail dt"), self.texts("#detail dd"), strict=True))

    def section(self, title, selector="a"):
        return self.run(f"{_SECTION} return found.map((each) => each.textContent)", title, selector)

    def column(self, title):
        return self.texts(f"tbody td:nth-child({self.texts('th').index(title) + 1})")

    def click(self, selector, text=""):
        """The first with just this text, or else the first that has it."""
        texts = self.texts(selector)
        at = texts.index(text) if text in texts else [text in each for each in texts].index(True)
        element = self.run("return document.querySelectorAll(arguments[0])[arguments[1]]", selector, at)
        self.run("arguments[0].scrollIntoView({ block: 'center', inline: 'nearest' })", element)
        element.click()

    def follow(self, title, text):
        """The link in a section."""
        self.run(f"{_SECTION} return found", title, "a")[self.section(title).index(text)].click()

    def open_tab(self, name):
        self.click("nav button", name)

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def search(self, text):
        self.run("search.focus(); search.select()")
        self.press(Keys.BACKSPACE, text)

    def shoot(self, name):
        if folder := os.environ.get("VKPLAN_TEST_SCREENSHOTS"):
            self.driver.save_screenshot(f"{folder}/{name}-{self.driver.name}.png")
