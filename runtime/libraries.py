"""Where installers put shared libraries. The system does not search all of these places, and macOS searches none."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

_PREFIX_VARIABLES = ("VULKAN_SDK", "HOMEBREW_PREFIX")
# Homebrew on arm64; the SDK's system-wide copy, and Homebrew on x86-64; MacPorts.
_MACOS_PREFIXES = ("/opt/homebrew", "/usr/local", "/opt/local")


def installed(names: Iterable[str]) -> Iterator[str]:
    """The paths of the files with these names, in the names' order."""
    prefixes = [*filter(None, map(os.environ.get, _PREFIX_VARIABLES)), sys.prefix]
    if sys.platform == "darwin":
        prefixes += _MACOS_PREFIXES
    subfolders = ("Bin", "Library/bin") if sys.platform == "win32" else ("lib",)  # the SDK's and conda's
    for name in names:
        paths = (Path(prefix, subfolder, name) for prefix in prefixes for subfolder in subfolders)
        yield from map(str, filter(os.path.isfile, paths))
