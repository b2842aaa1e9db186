"""The page's tests run in each browser. Set VKPLAN_TEST_SCREENSHOTS to a folder to keep pictures of it."""

from contextlib import ExitStack
from functools import cache

import onnx
import pytest

from support import browsers
from support.environment import unavailable
from vkplan.cli import main


@pytest.fixture(scope="session")
def reader_in():
    """Each browser starts once, whatever the order of the tests."""

    @cache
    def reader(browser):
        try:
            from support.page_reader import Reader
        except ImportError:
            unavailable("selenium is not installed")
        if missing := browsers.missing_for(browser):
            unavailable(f"{missing[0]} is not on PATH")
        return Reader(drivers.enter_context(browsers.start(browser)))

    with ExitStack() as drivers:
        yield reader


@pytest.fixture(params=browsers.BROWSERS)
def page(request, reader_in):
    yield (reader := reader_in(request.param))
    reader.leave()


@pytest.fixture(scope="session")
def page_of(tmp_path_factory):
    """Gives the page of a model that a function makes, written once. The target is `portable` unless options say."""

    @cache
    def write(make, options=""):
        onnx.save(make(), model := tmp_path_factory.mktemp("page") / "m.onnx")
        target = "" if "--target" in options else " --target portable"
        with pytest.raises(SystemExit) as exit:
            main(
                ["inspect", str(model), "--html", str(path := model.with_suffix(".html")), *(options + target).split()]
            )
        assert not exit.value.code
        return path

    return write
