"""The GLSL files of `shaders/`, with their includes in place."""

import re
from functools import cache
from importlib.resources import files


@cache
def text_of(name: str) -> str:
    text = files("vkplan.shaders").joinpath(name).read_text("utf-8")
    return re.sub(r'^#include "(.+)"$', lambda found: text_of(found[1]), text, flags=re.MULTILINE)
