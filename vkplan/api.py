"""`compile`, `load` and `verify`. The compiler is imported at first use, so that a plan can run without it."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Protocol, cast

from vkplan.installation import needing_all
from vkplan.request.types import FilePath, Progress, Size
from vkplan.runtime.format.errors import Error
from vkplan.runtime.format.target import Target
from vkplan.runtime.loader import load as load
from vkplan.runtime.plan import Plan

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from vkplan.compiler.api import ModelSource
    from vkplan.verification.verdict import Verdict


class Module(Protocol):
    """A torch.nn.Module, in terms that a type checker knows without PyTorch."""

    def named_parameters(self) -> Any: ...


def compile(
    model: ModelSource | Module,
    *,
    example: Any = None,
    shapes: Mapping[str, Sequence[Size]] | None = None,
    dims: Mapping[str, Size] | None = None,
    constants: Mapping[str, Any] | None = None,
    state: Literal["auto"] | Mapping[str, str] | None = None,
    precision: Literal["fp32", "fp16"] = "fp32",
    keep_fp32: str | Collection[str] = (),
    target: FilePath | Target | Sequence[FilePath | Target] = "auto",
    sample: Mapping[str, Any] | ArrayLike | None = None,
    strip: bool = False,
    storage: Literal["auto", "buffer", "image"] = "auto",
    elempack: Literal["auto", 1, 4, 8] = "auto",
    algorithm: str | Collection[str] = (),
    tune: bool = False,
    tune_for: Mapping[str, int] | None = None,
    tune_seconds: float | None = None,
    records: FilePath | None = None,
    export_records: FilePath | None = None,
    dump_ir: FilePath | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Plan:
    """Compile an ONNX model, given as a path, bytes or a ModelProto, or a PyTorch module. Only tuning needs a GPU.

    Args:
        example: for a module, the arguments of a call: a tensor, a tuple, or a dictionary of keyword arguments.
        shapes: the shape of each input. An axis is a size, (min, max) or (min, max, multiple).
        dims: the same by dimension name. Under a tensor's name, a bound on a size that depends on the data.
        constants: inputs to pin to a value. They are not inputs of the plan.
        state: for each input that the session is to keep, the output that follows it. "auto" pairs past with present.
        precision: "fp16" stores tensors as halves and multiplies them, on tensor cores if any. Totals stay fp32.
        keep_fp32: ONNX nodes that "fp16" must leave alone; `verify` finds them.
        target: "auto" (the best device here), a preset such as "portable" or "amd-rdna3", a Target, or a file
            that `vkplan devices --json` printed. A list gives a variant for each; `load` takes the first that suits.
        sample: inputs by name. The plan holds their right outputs, and checks each new driver with them.
        strip: leave out the GLSL, which only `vkplan inspect` reads.
        storage, elempack, algorithm: force a choice wherever it is legal.
        tune: time the candidate kernels on the device, and keep the records in the user's cache.
        tune_for: the usual value of each ranged dimension, by name.
        tune_seconds: the time that tuning may take.
        records: exported tuning records to apply.
        export_records: where to write the tuning records.
        dump_ir: a folder for the IR after each pass.
        seed: for random operators that have none of their own.
        progress: called with a stage's name, the steps done and the steps in all.
    """
    with needing_all("compiling"):
        from vkplan.building import build
        from vkplan.request.variants import requests_for

    requests = partial(
        requests_for,
        constants=constants,
        state=state,
        precision=precision,
        keep_fp32=keep_fp32,
        target=target,
        storage=storage,
        elempack=elempack,
        algorithm=algorithm,
        tune=tune,
        tune_for=tune_for,
        tune_seconds=tune_seconds,
        records=records,
        export_records=export_records,
        dump_ir=dump_ir,
        seed=seed,
        progress=progress,
    )
    checked = requests(shapes=shapes, dims=dims)  # before an export, which is slow
    if not _is_module(model, example):
        return build(cast("ModelSource", model), checked, sample, strip)
    from vkplan.pytorch.modules import exported

    if progress:
        progress("export", 0, 1)
    with exported(model, example, shapes, dims, constants or ()) as made:
        return build(made.path, requests(shapes=made.shapes, dims=made.dims), sample, strip)


def verify(
    model: ModelSource | Module,
    inputs: Mapping[str, Any] | None = None,
    *,
    tolerance: float | None = None,
    device: int | str | None = None,
    **options: Any,
) -> Verdict:
    """Compile and run a model, compare it with onnxruntime, and find where and why they differ, if they do.

    Inputs that are not given are generated. `tolerance` bounds each output's relative L2 error: by default 1e-4, and
    2e-2 in fp16. The options are those of `compile`; of several targets, the one that the device takes is verified.
    A module's inputs are by default its `example`, and it is its export that onnxruntime runs.
    """
    with needing_all("verifying"):
        from vkplan.verification.verdict import reach_verdict

    example = options.pop("example", None)
    if not _is_module(model, example):
        return reach_verdict(cast("ModelSource", model), {} if inputs is None else inputs, tolerance, device, options)
    from vkplan.pytorch.modules import exported

    with exported(model, example, options.get("shapes"), options.get("dims"), options.get("constants") or ()) as made:
        options |= {"shapes": made.shapes, "dims": made.dims}
        return reach_verdict(made.path, made.example if inputs is None else inputs, tolerance, device, options)


def _is_module(model: object, example: object) -> bool:
    torch = sys.modules.get("torch")  # whoever has a module has imported it
    if torch is not None and isinstance(model, torch.nn.Module):
        return True
    if example is not None:
        raise Error(f"an example is for a torch.nn.Module, not a {type(model).__name__}; an ONNX model takes `shapes`")
    return False
