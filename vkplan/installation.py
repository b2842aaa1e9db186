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


@contextmanager
def needing_extra(extra: str, module: str, purpose: str) -> Iterator[None]:
    """Around imports of a module that an extra brings."""
    try:
        yield
    except ModuleNotFoundError as error:
        if isinstance(error, NotInstalled) or (error.name or "").partition(".")[0] != module:
            raise
        raise NotInstalled(
            f"{purpose} needs the package {module}, which the extra '{extra}' brings; run: pip install {module}",
            name=module,
        ) from error
