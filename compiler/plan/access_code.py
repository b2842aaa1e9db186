"""The GLSL behind each of a kernel's accesses to a buffer."""

from enum import StrEnum
from typing import NamedTuple

from vkplan.compiler.codegen.capabilities import Capability
from vkplan.compiler.codegen.kernel import Access


class Use(StrEnum):
    """How a buffer is used, as its qualifiers."""

    READ = "restrict readonly"
    WRITE = "restrict writeonly"
    EXCHANGE = "coherent"  # between invocations of one dispatch
    ATOMIC = ""


class AccessCode(NamedTuple):
    element: str
    nbytes: int
    use: Use
    returns: str
    arguments: str
    statement: str  # over the array {name} and the index {at}
    capabilities: tuple[Capability, ...] = ()

    def needing(self, *capabilities: Capability) -> "AccessCode":
        return self._replace(capabilities=capabilities)


def _get(element: str, nbytes: int, use: Use = Use.READ) -> AccessCode:
    return AccessCode(element, nbytes, use, element, "", "return {name}[{at}];")


def _put(element: str, nbytes: int, given: str = "", use: Use = Use.WRITE) -> AccessCode:
    statement = f"{{name}}[{{at}}] = {element}(value);"
    return AccessCode(element, nbytes, use, "void", f", {given or element} value", statement)


def _swap(element: str, nbytes: int) -> AccessCode:
    arguments, statement = f", {element} expected, {element} value", "atomicCompSwap({name}[{at}], expected, value);"
    return AccessCode(element, nbytes, Use.ATOMIC, element, arguments, f"return {statement}")


def _fragment(use: Use) -> AccessCode:
    statement = "RIGHT whole; coopMatLoad(whole, {name}, {at}, FRAGMENT_K / 8, COLUMN_MAJOR); return whole;"
    return AccessCode("uvec4", 16, use, "RIGHT", "", statement)


_MERGE = "atomicAnd({name}[{at}], ~bits.x); atomicOr({name}[{at}], bits.y);"
_COUNT = "return atomicAdd({name}[{at}], amount);"

ACCESS_CODE = {
    Access.GET1: _get("uint", 4),
    Access.GET2: _get("uvec2", 8),
    Access.GET4: _get("uvec4", 16),
    Access.PUT1: _put("uint", 4),
    Access.PUT2: _put("uvec2", 8),
    Access.PUT4: _put("uvec4", 16),
    Access.PUT8BITS: _put("uint8_t", 1, "uint").needing(Capability.STORAGE_8BIT),
    Access.PUT16BITS: _put("uint16_t", 2, "uint").needing(Capability.STORAGE_16BIT),
    Access.MERGE: AccessCode("uint", 4, Use.ATOMIC, "void", ", uvec2 bits", _MERGE),
    Access.SWAP32: _swap("uint", 4),
    Access.SWAP64: _swap("uint64_t", 8).needing(Capability.INT64, Capability.INT64_ATOMICS),
    Access.SEND: _put("uvec4", 16, use=Use.EXCHANGE),
    Access.RECEIVE: _get("uvec4", 16, Use.EXCHANGE),
    Access.COUNT: AccessCode("uint", 4, Use.EXCHANGE, "uint", ", uint amount", _COUNT, (Capability.WORKGROUP_FENCES,)),
    Access.PEAK: AccessCode("int", 4, Use.ATOMIC, "void", ", int value", "atomicMax({name}[{at}], value);"),
    Access.FRAGMENT: _fragment(Use.READ),
    Access.SHARE: _get("uvec4", 16).needing(Capability.UNSHARED_FRAGMENTS),
    Access.UNSWIZZLED: _fragment(Use.EXCHANGE),
    Access.LENGTH: AccessCode("uvec4", 16, Use.EXCHANGE, "int", "", "return {name}.length();"),
    Access.RAISE: AccessCode("uint", 4, Use.ATOMIC, "void", ", uint fault", "atomicMax({name}[{at}], fault);"),
}
