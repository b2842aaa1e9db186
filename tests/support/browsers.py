"""Headless browsers, for the tests and the benchmark of `inspect --html`."""

import os
import shutil

BROWSERS = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox", "geckodriver")}
_QUIET = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync
    --disable-component-update"""


def missing_for(browser):
    return [program for program in BROWSERS[browser] if not shutil.which(program)]


def start(browser):
    """A Selenium driver, with a new profile."""
    from selenium import webdriver

    program, driver = map(shutil.which, BROWSERS[browser])
    if browser == "firefox":
        options, kind, service = webdriver.FirefoxOptions(), webdriver.Firefox, webdriver.FirefoxService
        arguments = ["--headless"]
    else:
        options, kind, service = webdriver.ChromeOptions(), webdriver.Chrome, webdriver.ChromeService
        arguments = _QUIET.split() + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    options.binary_location = program
    for argument in arguments:
        options.add_argument(argument)
    return kind(options, service(driver))
