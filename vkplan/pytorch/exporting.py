"""A function of tensors, as PyTorch's exporter writes it in ONNX."""

import logging
import re
import tempfile
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any, TypeAlias

import torch

from vkplan.installation import needing_extra
from vkplan.pytorch.assumptions import Assumptions, Axis, Ties
from vkplan.runtime.format.errors import Error, ModelError

Function: TypeAlias = Callable[..., Sequence[torch.Tensor]]

_LONGEST_CAUSE = 300


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """The exporter takes for weights only what a module owns."""

    def __init__(self, owner: torch.nn.Module, function: Function) -> None:
        super().__init__()
        self.model, self._function, self.training = owner, function, False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self._function(*tensors))


class Export:
    """`function` takes the inputs in order, and its weights are `owner`'s. The `varying` axes keep their sizes open."""

    def __init__(
        self,
        what: str,
        owner: torch.nn.Module,
        function: Function,
        inputs: Mapping[str, torch.Tensor],
        varying: Collection[Axis],
    ) -> None:
        with needing_extra("torch", "onnxscript", "PyTorch's ONNX exporter"):
            import onnxscript  # noqa: F401

        self._names = list(inputs)
        dynamic = tuple({axis: torch.export.Dim.AUTO for of, axis in varying if of == name} for name in inputs)
        try:
            with _quietly(), torch.inference_mode(False), torch.no_grad():
                # Copies, since one tensor given twice would become one input.
                tensors = tuple(each.detach().clone(memory_format=torch.contiguous_format) for each in inputs.values())
                self._program = torch.onnx.export(
                    _Flat(owner, function),
                    tensors,
                    dynamo=True,
                    dynamic_shapes=(dynamic,) if varying else None,
                    verbose=False,
                )
        except torch.onnx.OnnxExporterError as error:
            raise _explained(what, error) from error
        traced = self._program.exported_program
        if any(map(_updates_statistics, traced.graph.nodes)):
            raise ModelError(f"{what} updates a norm's running statistics, which PyTorch exports wrongly; call eval()")
        signature, nodes = traced.graph_signature, {node.name: node for node in traced.graph.nodes}
        places = dict(zip(signature.user_inputs, inputs, strict=True))
        self.assumptions = Assumptions({name: nodes[place].meta["val"] for place, name in places.items()}, varying)
        self.changed_inputs = [places[place] for place in signature.user_inputs_to_mutate.values()]
        changed = [*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()]
        self.changed_weights = [name.removeprefix("model.") for name in changed]

    def replay(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """What the traced graph gives in PyTorch, whether or not the sizes are as it assumed."""
        traced = self._program.exported_program
        weights, given = {**traced.state_dict, **traced.constants}, iter(inputs)
        specs = traced.graph_signature.input_specs
        arguments = [next(given) if spec.target is None else weights[spec.target] for spec in specs]
        results = torch.fx.Interpreter(traced.graph_module).run(*arguments)
        return list(results[len(results) - len(traced.graph_signature.user_outputs) :])

    @contextmanager
    def saved(self, outputs: Sequence[str], ties: Ties) -> Iterator[Path]:
        """As a file, since a protocol buffer cannot hold weights of over 2 GiB."""
        _rename(self._program.model.graph, self._names, outputs, ties)
        with tempfile.TemporaryDirectory(prefix="vkplan-", ignore_cleanup_errors=True) as folder:
            with _quietly():
                self._program.save(path := Path(folder, "model.onnx"), external_data=True)
            yield path


def _updates_statistics(node: torch.fx.Node) -> bool:
    if node.target is torch.ops.aten.instance_norm.default:
        running_mean, uses_own_statistics = node.args[3], node.args[5]
        return running_mean is not None and bool(uses_own_statistics)
    return node.target is torch.ops.aten._native_batch_norm_legit_functional.default


def _rename(graph: Any, inputs: Sequence[str], outputs: Sequence[str], ties: Ties) -> None:
    """The exporter's own renaming lets a name meet an inner one. An open axis is called INPUT.AXIS, as in any model."""
    ports, wanted = [*graph.inputs, *graph.outputs], [*inputs, *outputs]
    inner = [*graph.initializers.values(), *(value for node in graph.all_nodes() for value in node.outputs)]
    for value in inner:
        if value.name in wanted:
            value.name = f"{value.name}#inner"
    axes: dict[str, str] = {}
    for value, name in zip(ports, wanted, strict=True):
        value.name = name
    for value in graph.inputs:
        for axis, size in enumerate(value.shape):
            if not isinstance(size, int):
                axes.setdefault(size.value, "{}.{}".format(*ties[value.name, axis]))
    for value in {*graph.inputs, *inner}:
        if value.shape is not None:
            sizes = [size if isinstance(size, int) else axes.get(size.value) for size in value.shape]
            value.shape = type(value.shape)(sizes)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own deprecations, and prints whole graphs when it fails."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "torch.export", "torch.fx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _explained(what: str, error: BaseException) -> Error:
    """The exporter wraps its cause in a page of advice."""
    while error.__cause__ and not isinstance(error, Error):
        error = error.__cause__
    if isinstance(error, Error):
        return ModelError(str(error))
    if isinstance(error, torch.fx.experimental.symbolic_shapes.GuardOnDataDependentSymNode):
        return ModelError(
            f"PyTorch cannot export {what}: its Python code depends on the values in a tensor. "
            "Use torch.where or torch.cond there, or torch.compile, which can split the graph"
        )
    cause = re.sub(r"\s+", " ", str(error).strip().partition("\n")[0])[:_LONGEST_CAUSE]
    return ModelError(f"PyTorch cannot export {what}: {type(error).__name__}: {cause}")
