"""The types of options, as the public functions name them."""

import os
from collections.abc import Callable
from typing import TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]
Size: TypeAlias = int | tuple[int, int] | tuple[int, int, int]  # a range is (min, max) or (min, max, multiple)
Progress: TypeAlias = Callable[[str, int, int], None]  # the stage, the steps done and the steps in all
