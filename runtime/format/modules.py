"""A variant's SPIR-V modules as one run of words that compresses well.

Modules repeat much code, but with other ids. So an id is written as its distance from the last short-lived one, where
that is near, and the repeats become equal. No instruction is parsed: any small word is taken for an id, and comes back.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_BOUND = 3  # the word of a module's header that all its ids are below
_DISTANCE, _LEADS = 0x7FFF, 0x8000  # the low half of a marked word
_FEW_USES, _NEAR = 4, 64


def joined(modules: Sequence[bytes]) -> bytes:
    """A mark, the number of modules, the length of each, and then their words."""
    each = [np.frombuffer(module, "<u4") for module in modules]
    words = np.concatenate([np.empty(0, "<u4"), *each])
    unused = np.flatnonzero(np.bincount(words >> 16, minlength=1 << 16)[1:] == 0)
    if mark := int(unused[-1]) + 1 if unused.size and each else 0:
        uses = np.concatenate([_uses_as_ids(module) for module in each])
        places = np.flatnonzero(uses)
        ids, leads = words[places].astype(np.int32), uses[places] <= _FEW_USES
        leaders = np.append(0, ids[leads])
        distances = ids - leaders[np.cumsum(leads) - leads]
        is_marked = leads | (np.abs(distances) < _NEAR)
        words[places[is_marked]] = (mark << 16 | distances & _DISTANCE | leads * _LEADS)[is_marked]
    return np.array([mark, len(each), *map(len, each)], "<u4").tobytes() + words.tobytes()


def parted(data: bytes) -> list[bytes]:
    """The inverse of `joined`. Raises ValueError for damaged data."""
    whole = np.frombuffer(data, "<u4")
    mark, count = whole[:2].tolist()
    lengths, words = whole[2 : 2 + count].tolist(), whole[2 + count :].copy()
    if len(lengths) != count or sum(lengths) != len(words) or mark >> 16:
        raise ValueError("its shaders do not add up to their entry")
    if mark:
        places = np.flatnonzero(words.view("<u2")[1::2] == mark)
        distances = words[places].astype(np.uint16)
        steps = distances * (distances >= _LEADS)
        words[places] = (np.cumsum(steps, dtype=np.uint16) - steps + distances) & _DISTANCE
    return [module.tobytes() for module in np.split(words, np.cumsum(lengths, dtype=np.int64))[:-1]]


def _uses_as_ids(module: NDArray[np.uint32]) -> NDArray[np.intp]:
    """How often each word occurs, or 0 where it is too large for an id."""
    bound = min(int(module[_BOUND]), _DISTANCE + 1)
    ids = np.minimum(module, bound)
    counts = np.bincount(ids, minlength=bound + 1)
    counts[bound] = 0
    return counts[ids]
