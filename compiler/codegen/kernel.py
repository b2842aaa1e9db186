"""A kernel: the code that a schedule generates for a node, and all that its bindings and its shader must supply."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto

from vkplan.compiler.codegen.capabilities import Capability
from vkplan.compiler.ir.expr import Dim
from vkplan.compiler.ir.named_sizes import NamedSize
from vkplan.compiler.ir.values import Value
from vkplan.runtime.format.records import Symbol

STATUS = 999  # the operand that is the plan's status word


class Access(StrEnum):
    """A function that reaches the raw words of an operand. Its name in GLSL is this text and the operand's number."""

    GET1 = auto()  # and the next five: vectors of so many words
    GET2 = auto()
    GET4 = auto()
    PUT1 = auto()
    PUT2 = auto()
    PUT4 = auto()
    PUT8BITS = auto()
    PUT16BITS = auto()
    MERGE = auto()  # some bits of a word, atomically
    SWAP32 = auto()
    SWAP64 = auto()
    SEND = auto()  # and the next two: between workgroups of one dispatch
    RECEIVE = auto()
    COUNT = auto()
    PEAK = auto()  # a word, atomically, to the greater of itself and a number
    FRAGMENT = auto()  # a matrix of packed weights
    SHARE = auto()  # an invocation's part of one, from weights that have been swizzled
    UNSWIZZLED = auto()  # a matrix that this dispatch then rewrites
    LENGTH = auto()
    RAISE = auto()  # a fault, in the status word
    FETCH = auto()  # and the next: a texel
    PAINT = auto()


@dataclass(frozen=True)
class Kernel:
    """A shader that still lacks its bindings. Operands are numbered: the node's inputs, its outputs, then scratch."""

    template: str
    code: str
    accesses: tuple[tuple[int, Access], ...]  # by operand
    workgroups: Dim
    threads: int
    shared_bytes: int = 0
    subgroup_size: int = 0
    fragment: tuple[int, int, int] | None = None  # M, N and K of the template's cooperative matrices
    in_bytes: bool = False  # their factors are bytes, two for each element of that K, and their sums int32
    capabilities: frozenset[Capability] = frozenset()  # that `code` uses
    helpers: frozenset[str] = frozenset()  # that it calls, from maths.glsl
    symbols: tuple[Symbol | NamedSize, ...] = ()  # that it reads from the parameters
    uses_run_number: bool = False
    scratch: tuple[Value, ...] = ()
    ending: str = ""  # statements for every invocation, after the template has returned
    slice_multiple: int = 1  # consecutive workgroups that leave scratch in order only if all of them run
    registers: int | None = None  # these two are for people
    formats: str = ""
