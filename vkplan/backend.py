"""vkplan as a standard `onnx.backend`.

A model is compiled when it is run, for the shapes of that run. An input's value is compiled in only where it
decides a shape, an axis or the structure of a sequence.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import vkplan
from vkplan.compiler.api import check_support, item_name, load_model, need_behind
from vkplan.feeds import Feeder
from vkplan.runtime.format.errors import InputError, ModelError
from vkplan.runtime.memory import Array
from vkplan.runtime.signature import as_array, quoted

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    """A model that is ready to run. It keeps the plan of its last run, and is for one thread at a time."""

    def __init__(self, model: onnx.ModelProto, **options: Any) -> None:
        self._model, self._options = load_model(model), options
        self._description = self._model.description
        check_support(self._model)
        self._pinned: set[str] = set()
        self._session: Any = None
        self._compiled_for: object = None

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Inputs go in the model's order or by name. A sequence is a list, and an empty optional is None."""
        arrays, empty = self._flatten(inputs)
        while True:
            pinned = {name: array for name, array in arrays.items() if name in self._pinned}
            feeds = {name: array for name, array in arrays.items() if name not in pinned}
            shapes = {name: array.shape for name, array in feeds.items()}
            key = shapes, empty, {name: (array.shape, array.tobytes()) for name, array in pinned.items()}
            try:
                if key != self._compiled_for:
                    self._session, self._compiled_for = self._open(shapes, pinned | empty), key
                break
            except ModelError as error:
                needed = set(need.inputs) if (need := need_behind(error)) else set()
                if needed <= self._pinned:
                    raise
                self._pinned |= needed
        ports = self._session.run(feeds)
        outputs = self._description.outputs
        values: list[Any] = [Feeder.output(each, ports) for each in outputs]
        results: tuple[Any, ...] = base.namedtupledict("Outputs", [each.name for each in outputs])(*values)
        return results

    def _open(self, shapes: Mapping[str, tuple[int, ...]], constants: Mapping[str, Any]) -> Any:
        plan = vkplan.compile(self._model, shapes=shapes, constants=constants, **self._options)
        session = vkplan.load(plan)
        if self._session is not None:
            self._session.close()
        return session

    def _flatten(self, inputs: Any) -> tuple[dict[str, Array], dict[str, Any]]:
        """The tensors by port, and the sequences and optionals that hold none."""
        declared = {each.name: each for each in self._description.inputs + self._description.overridable}
        needed = [each.name for each in self._description.inputs]
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(needed):
                raise InputError(f"{len(values)} inputs were given, but the model's are {quoted(needed)}")
            inputs = dict(zip(needed, values, strict=True))
        if not set(needed) <= inputs.keys() <= declared.keys():
            raise InputError(f"the inputs given are {quoted(inputs)}, but the model's are {quoted(needed)}")
        tensors, empty = {}, dict[str, Any]()
        for name, value in inputs.items():
            if value is None and declared[name].optional:
                empty[name] = None
            elif declared[name].kind != "sequence":
                tensors[name] = value
            elif len(value) == 0:
                empty[name] = []
            else:
                tensors |= {item_name(name, position): item for position, item in enumerate(value)}
        if wrong := [each for each in declared.values() if each.kind == "other" or each.dtype == "string"]:
            raise ModelError(f"input '{wrong[0].name}' does not hold numbers, which is not supported")
        return {name: as_array(value, f"input '{name}'") for name, value in tensors.items()}, empty


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        """ONNX has no name for a Vulkan device. "CPU" is its default, and says where the arrays are."""
        return device.partition(":")[0] in ("CPU", "VULKAN")

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            check_support(load_model(model))
        except ModelError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Keyword arguments that `vkplan.compile` knows, such as `precision`, go to it."""
        if not cls.supports_device(device):
            raise vkplan.Error(f"the device '{device}' is not supported; give 'CPU' or 'VULKAN'")
        # ONNX's test runner passes its tolerances along.
        return BackendRep(model, **{name: value for name, value in kwargs.items() if name not in ("rtol", "atol")})

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise InputError(f"{len(inputs)} inputs were given, but the node's are {quoted(names)}")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: as_array(value, f"input '{name}'") for name, value in inputs.items()}
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [
                onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in arrays.items()
            ],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opsets = {node.domain: 1, "": kwargs.pop("opset_version", onnx.defs.onnx_opset_version())}
        model = onnx.helper.make_model(
            graph, opset_imports=[onnx.helper.make_opsetid(*each) for each in opsets.items()]
        )
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
