"""The types of options, as the public functions name them."""

import os
from typing import TypeAlias

from vkplan.runtime.progress import Progress as Progress

FilePath: TypeAlias = str | os.PathLike[str]
Size: TypeAlias = int | tuple[int, int] | tuple[int, int, int]  # a range is (min, max) or (min, max, multiple)
