import pytest

from vkplan.runtime import vk


@pytest.fixture(autouse=True)
def poison_and_own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("VKPLAN_POISON", "1")
    monkeypatch.setenv("VKPLAN_CACHE", str(tmp_path / "cache"))


class Driver:
    """Stands between the runtime and Vulkan, to list the calls and to make a chosen one fail."""

    def __init__(self, lib):
        self._lib = lib
        self._failure = None
        self.calls = []

    def fail(self, name, outcome, *, after=0, times=1):
        """Once `after` more calls have passed, return the outcome or, if it is an exception, raise it."""
        first = self.calls.count(name) + after
        self._failure = (name, range(first, first + times), outcome)

    def __getattr__(self, name):
        def call(*arguments):
            failing = self._failure and self._failure[0] == name and self.calls.count(name) in self._failure[1]
            self.calls.append(name)
            if not failing:
                return getattr(self._lib, name)(*arguments)
            if isinstance(self._failure[2], BaseException):
                raise self._failure[2]
            return self._failure[2]

        return call


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.setattr(vk, "lib", Driver(vk.lib))
    return vk.lib
