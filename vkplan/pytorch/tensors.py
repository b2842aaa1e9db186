"""Between PyTorch's tensors and NumPy's arrays."""

import ml_dtypes
import numpy as np
import torch

from vkplan.runtime.memory import Array


def array_of(tensor: torch.Tensor) -> Array:
    """Through DLPack, since `numpy()` would leave the tensor's storage unable to grow, and has no bfloat16."""
    tensor = tensor.detach().cpu().resolve_neg().contiguous()
    if tensor.dtype == torch.bfloat16:
        halves: Array = array_of(tensor.view(torch.int16)).view(ml_dtypes.bfloat16)
        return halves
    return np.from_dlpack(tensor)


def tensor_of(array: Array) -> torch.Tensor:
    """A copy that PyTorch owns, as any of its results is."""
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).clone()
    return torch.from_numpy(array).clone()
