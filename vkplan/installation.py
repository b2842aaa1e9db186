"""Saying what to install, where only NumPy and vulkan are there."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from vkplan.runtime.format.errors import Error

_PACKAGES = {"click": "click", "PIL": "pillow", "ml_dtypes": "ml_dtypes", "networkx": "networkx", "onnx": "onnx"}


class NotInstalled(Error, ModuleNotFoundError):
    """A program that tests for the compiler may catch either."""


@contextmanager
def needing_all(purpose: str) -> Iterator[None]:
    """Around imports of what a light install lacks."""
    try:
        yield
    except ModuleNotFoundError as error:
        if isinstance(error, NotInstalled) or error.name not in _PACKAGES:
            raise
        absent = ", ".join(package for module, package in _PACKAGES.items() if find_spec(module) is None)
        raise NotInstalled(
            f"{purpose} needs the full install, and this one lacks {absent}. Install vkplan again without --no-deps, "
            "as with `pip install .` in its folder",
            name=error.name,
        ) from error
