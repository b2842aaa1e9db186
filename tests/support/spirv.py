"""Reading a compiled shader."""

import numpy as np

OP_EXTENDED, OP_EXECUTION_MODE, OP_CAPABILITY = 12, 16, 17


def instructions(shader):
    """A module starts with five words. The first word of each instruction after them has its length and its code."""
    words, at = np.frombuffer(shader.spirv, np.uint32).tolist(), 5
    while at < len(words):
        length, code = divmod(words[at], 1 << 16)
        yield code, words[at + 1 : at + length]
        at += length
