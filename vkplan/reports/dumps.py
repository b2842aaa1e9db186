"""What --dump-ir wrote, read back."""

from pathlib import Path
from typing import Any

from vkplan.request.checks import listing
from vkplan.request.dumps import SUFFIX
from vkplan.runtime.format.errors import Error

_PATTERN = f"[0-9][0-9]-*{SUFFIX}"


def read(path: Path) -> dict[str, Any]:
    """One file, or a folder of them."""
    files = sorted(path.glob(_PATTERN)) if path.is_dir() else [path]
    if not files and (variants := sorted({str(file.parent) for file in path.glob(f"*/{_PATTERN}")})):
        raise Error(f"'{path}' holds the IR of several variants; give one of {listing(variants)}")
    if not files:
        raise Error(f"'{path}' is a folder without IR; fill one with: vkplan compile MODEL --dump-ir FOLDER")
    try:
        return {"passes": [{"name": file.stem, "ir": file.read_text("utf-8-sig")} for file in files]}
    except (OSError, ValueError) as error:
        raise Error(f"cannot read '{path}' as IR: {getattr(error, 'strerror', 'it is not UTF-8 text')}") from error
