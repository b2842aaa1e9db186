"""Writing files so that a failure leaves the earlier one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from vkplan.runtime.format.errors import Error


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` if the block ends well. An OSError becomes an Error.

    A durable file is on the disk before it takes that place, so that it outlasts a power cut too.
    """
    final = Path(os.path.realpath(path))
    draft = final.parent / f".vkplan-{secrets.token_hex(8)}.tmp"
    try:
        if final.exists() and not final.is_file():  # a pipe or /dev/null must not be replaced
            with open(path, "wb") as file:
                yield file
            return
        with open(draft, "x+b") as file:  # a TIFF's pages are linked by reading back
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(final, draft)
        os.replace(draft, final)
    except OSError as error:
        raise Error(f"cannot write '{os.fspath(path)}': {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()
