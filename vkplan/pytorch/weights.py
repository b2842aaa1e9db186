"""Knowing at each call whether a weight still has the values that a plan was made from.

A tensor's version counter misses writes through `.data`, and tensors made in inference mode have none. But a storage
that was cloned lazily is marked until the next write to it, by whatever route. With the clone dropped at once, that
write copies nothing, and the mark is a dirty bit. Memory that is shared with NumPy or a file is compared with a copy.
"""

import hashlib
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.utils.weak import WeakIdKeyDictionary

from vkplan.pytorch.tensors import array_of


@dataclass
class _Seen:
    form: tuple[Any, ...]
    copy: torch.Tensor | None
    fingerprint: Hashable


_seen = WeakIdKeyDictionary()  # by tensor
_epochs: WeakKeyDictionary[torch.UntypedStorage, object] = WeakKeyDictionary()


def fingerprint(tensor: torch.Tensor, is_frozen: bool = False) -> Hashable:
    """Equal for tensors of equal contents. Of a frozen one, only the changes that cost nothing to see are seen."""
    storage = tensor.untyped_storage()
    epoch = _epoch(tensor, storage)
    version = 0 if tensor.is_inference() else tensor._version
    form = (tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset(), version, epoch or storage.data_ptr())
    seen: _Seen | None = _seen.get(tensor)
    if seen and seen.form == form and (epoch or is_frozen or _equals(seen.copy, tensor)):
        return seen.fingerprint
    copy = tensor.detach().clone(memory_format=torch.contiguous_format)
    digest = hashlib.sha256(array_of(_words(copy)).data).digest()
    _seen[tensor] = _Seen(form, None if epoch or is_frozen else copy, found := (tensor.dtype, tensor.shape, digest))
    return found


def _epoch(tensor: torch.Tensor, storage: torch.UntypedStorage) -> object | None:
    """An object that stays the same until the storage is written; or None if a write could go unseen."""
    if not storage.resizable() or (tensor.is_cpu and storage.is_shared()):
        return None
    if not torch._C._is_cow_tensor(tensor) or storage not in _epochs:
        try:
            torch._lazy_clone(tensor)
        except RuntimeError:  # the memory is not from PyTorch's own allocator
            return None
        _epochs[storage] = object()
    return _epochs[storage]


def _equals(copy: torch.Tensor | None, tensor: torch.Tensor) -> bool:
    if copy is None:
        return False
    now = _words(tensor.detach().contiguous())
    return bool(torch.equal(_words(copy).view(now.dtype), now))


def _words(dense: torch.Tensor) -> torch.Tensor:
    """The bits, since a NaN equals nothing and -0 equals 0; in wide words where they divide, which is quicker."""
    data = dense.reshape(-1).view(torch.uint8)
    return data.view(torch.int64) if data.numel() and not data.numel() % 8 and not data.storage_offset() % 8 else data
