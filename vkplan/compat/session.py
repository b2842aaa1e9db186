"""onnxruntime's InferenceSession."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from vkplan.compat.settings import PROVIDER
from vkplan.installation import needing_all
from vkplan.request.checks import listing
from vkplan.runtime.format.errors import Error, InputError

if TYPE_CHECKING:
    from vkplan.compiler.api import Declaration, ModelSource

_IGNORED_KEYWORDS = {"disabled_optimizers", "enable_fallback", "read_config_from_model"}


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str  # such as "tensor(float)"
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Runs a model at whatever sizes it is given, compiling as needed. Threads may share it.

    `sess_options`, `providers` and `provider_options` are accepted so that calls need no change, and have no effect.
    `device` is as for `load`; `precision`, `keep_fp32` and `tune` are as for `compile`.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: object = None,
        providers: object = None,
        provider_options: object = None,
        *,
        device: int | str | None = None,
        precision: Literal["fp32", "fp16"] = "fp32",
        keep_fp32: str | Collection[str] = (),
        tune: bool = False,
        **kwargs: object,
    ) -> None:
        with needing_all("InferenceSession, which compiles,"):
            from vkplan.compat.planner import Planner
            from vkplan.compat.pool import PlanPool
            from vkplan.compiler.api import FrozenModel, load_model
            from vkplan.feeds import Feeder

        if unknown := kwargs.keys() - _IGNORED_KEYWORDS:
            raise Error(f"InferenceSession has no option {listing(sorted(unknown))}")
        model = FrozenModel.of(load_model(path_or_bytes))  # plans are compiled later, from the weights of now
        self._description = model.description
        self._feeder = Feeder(self._description)
        self._outputs = {each.name: each for each in self._description.outputs}
        self._plans = PlanPool(Planner(model, device, precision=precision, keep_fp32=keep_fp32, tune=tune))

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: object = None
    ) -> list[Any]:
        """The named outputs, or with None all of them."""
        if isinstance(output_names, str | Mapping) or not isinstance(output_names, Iterable | None):
            raise InputError("run takes a list of output names, or None, and then the inputs: run(None, inputs)")
        names = output_names or self._outputs
        if unknown := [name for name in names if name not in self._outputs]:
            raise InputError(f"unknown output {listing(unknown)}; the model's outputs are {listing(self._outputs)}")
        results = self._plans.run(self._feeder.complete(input_feed))
        return [self._feeder.output(self._outputs[name], results) for name in names]

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._description.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._description.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(map(_node_arg, self._description.overridable))

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_modelmeta(self) -> ModelMetadata:
        model = self._description
        return ModelMetadata(
            model.producer,
            model.graph_name,
            model.graph_doc,
            model.domain,
            model.doc,
            model.version,
            dict(model.metadata),
        )


def _node_arg(declared: Declaration) -> NodeArg:
    from onnx import TensorProto

    kind = f"tensor({TensorProto.DataType.Name(declared.element_type).lower()})"  # type: ignore[arg-type,unused-ignore]
    kind = f"seq({kind})" if declared.kind == "sequence" else kind
    shape = declared.shape if declared.kind == "tensor" else None
    return NodeArg(declared.name, f"optional({kind})" if declared.optional else kind, list(shape or ()))
