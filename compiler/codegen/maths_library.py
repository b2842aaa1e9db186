"""The functions of shaders/maths.glsl, doubles.glsl and words.glsl, of which a kernel gets only those that it needs."""

import re
from functools import cache
from typing import NamedTuple

from vkplan.compiler.codegen.capabilities import Capability
from vkplan.compiler.codegen.kernel import Kernel
from vkplan.compiler.codegen.templates import text_of

_FILES = ("maths.glsl", "doubles.glsl", "words.glsl")
_FUNCTION = re.compile(r"\bvk_\w+(?=\()")
_WIDE_TYPES = {Capability.INT64: r"\bu?int64_t\b", Capability.FLOAT64: r"\bdouble\b|\bdvec\d\b"}


class _Helper(NamedTuple):
    name: str
    text: str
    calls: list[str]
    capabilities: set[Capability]  # of the types that this overload takes and gives


@cache
def _library() -> list[_Helper]:
    """The files are written by hand, so what each paragraph defines and calls has to be read from them."""
    helpers = []
    for paragraph in "\n".join(map(text_of, _FILES)).split("\n\n"):
        text = re.sub(r"^\s*//.*\n", "", paragraph, flags=re.MULTILINE)
        name, *calls = _FUNCTION.findall(text)
        wide = {capability for capability, types in _WIDE_TYPES.items() if re.search(types, text.partition("{")[0])}
        helpers.append(_Helper(name, text, calls, wide))
    return helpers


def helpers_for(kernel: Kernel) -> list[str]:
    """Those that it calls, directly or not. Overloads for 64-bit types come only if it has such types."""
    wanted, chosen = set(kernel.helpers), []
    for helper in reversed(_library()):  # a function is defined before its callers
        if helper.name in wanted and helper.capabilities <= kernel.capabilities:
            wanted.update(helper.calls)
            chosen.append(helper.text)
    return chosen[::-1]
