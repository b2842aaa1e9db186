"""`vkplan.compile(module, example=...)`: from a module and a call of it to an ONNX model."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import torch

from vkplan.pytorch.exporting import Export
from vkplan.pytorch.ranges import resized, sound_ties
from vkplan.pytorch.structures import Call, named_results
from vkplan.pytorch.tensors import array_of
from vkplan.request import checks
from vkplan.request.types import Size
from vkplan.runtime.format.errors import Error, ModelError
from vkplan.runtime.memory import Array
from vkplan.samples import sizes_of

_log = logging.getLogger("vkplan")


@dataclass(frozen=True)
class Exported:
    path: Path
    shapes: dict[str, tuple[Size, ...]]
    dims: dict[str, Size]  # those that are no input's axis
    example: dict[str, Array]  # at sizes within the shapes


@contextmanager
def exported(
    module: torch.nn.Module, example: Any, shapes: Any, dims: Any, pinned: Collection[str]
) -> Iterator[Exported]:
    """The model's file lasts as long as the block."""
    module = getattr(module, "_orig_mod", module)  # from within what torch.compile returns
    what = type(module).__name__
    if isinstance(module, torch.jit.ScriptModule):
        raise ModelError("PyTorch's exporter takes no TorchScript; give the module that it was made from")
    device = _device_of(module)
    call = Call(module, example)
    extents, dims = _extents(call.inputs, shapes, dims)
    allowed = {(name, axis): sizes_of(each) for name, shape in extents.items() for axis, each in enumerate(shape)}
    ranges = {axis: sizes for axis, sizes in allowed.items() if len(sizes) > 1}
    traced = {
        (name, axis): _size_to_trace(call.inputs[name].shape[axis], each) for (name, axis), each in allowed.items()
    }
    inputs = {name: resized(name, each.detach().to(device), traced) for name, each in call.inputs.items()}
    names: list[str] = []
    left_out: list[str] = []

    def flat(*tensors: torch.Tensor) -> list[torch.Tensor]:
        results, others = named_results(call(tensors), inputs)
        if not names:
            names[:], left_out[:] = results, others
        return list(results.values())

    with _evaluating(module):
        export = Export(what, module, flat, inputs, ranges)
        if export.changed_weights:
            raise ModelError(
                f"{what} changes its own {checks.listing(export.changed_weights)} at each call, and a plan's weights "
                "are fixed; have forward take and return such a tensor, and pair the two with `state`"
            )
        ties = sound_ties(export, flat, inputs, ranges)
    if left_out:
        _log.warning("only tensors are outputs, so the plan leaves out %s", "; ".join(left_out))
    with export.saved(names, ties) as path:
        free = [name for name in inputs if name not in pinned]
        yield Exported(
            path, {name: extents[name] for name in free}, dims, {name: array_of(inputs[name]) for name in free}
        )


def _device_of(module: torch.nn.Module) -> torch.device | None:
    weights = list(chain(module.parameters(), module.buffers()))
    if any(each.is_meta or torch.nn.parameter.is_lazy(each) for each in weights):
        raise ModelError(f"{type(module).__name__} has weights with no values yet; load or initialise them first")
    return weights[0].device if weights else None


def _extents(inputs: Mapping[str, torch.Tensor], shapes: Any, dims: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Each input's shape: from `dims`, which calls an axis INPUT.AXIS, or `shapes`, or the example. And other dims."""
    shapes, dims = checks.by_name(shapes, "shapes", checks.shape), checks.by_name(dims, "dims", checks.extent)
    checks.among(shapes, inputs, "input")
    extents = {}
    for name, tensor in inputs.items():
        if len(shape := shapes.get(name, tensor.shape)) != tensor.ndim:
            raise Error(f"shapes[{name!r}] has {len(shape)} axes, but the example's has {tensor.ndim}")
        extents[name] = tuple(dims.pop(f"{name}.{axis}", size) for axis, size in enumerate(shape))
    return extents, dims


def _size_to_trace(size: int, allowed: range) -> int:
    """The example's, if it can be. PyTorch treats sizes of 0 and 1 as special, so they serve for no other."""
    ordinary = allowed[sum(each < 2 for each in allowed[:2]) :] or allowed[-1:]
    return ordinary[min(max((size - ordinary.start) // ordinary.step, 0), len(ordinary) - 1)]


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    """Without torch.nn's fused transformer kernels, which cannot be exported."""
    modes, fuses = {each: each.training for each in module.modules()}, torch.backends.mha.get_fastpath_enabled()
    if module.training:
        _log.warning("%s is in training mode; the plan computes what it would after eval()", type(module).__name__)
    try:
        for each in modes:  # not eval(), which some modules override to merge weights
            each.training = False
        torch.backends.mha.set_fastpath_enabled(False)
        with torch.no_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fuses)
        for each, mode in modes.items():
            each.training = mode
