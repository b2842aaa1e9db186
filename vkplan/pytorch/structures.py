"""Naming the tensors within a module's arguments and results."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

import torch

from vkplan.runtime.format.errors import Error, ModelError

_PLAIN = (type(None), bool, int, float, str, Enum, torch.dtype, torch.device)


class Call:
    """An example call. Its tensors are inputs, named after `forward`'s parameters, and all else in it is fixed."""

    def __init__(self, module: torch.nn.Module, example: Any) -> None:
        if example is None:
            raise Error("a PyTorch module needs the arguments of a call, as in example=(torch.zeros(1, 3, 224, 224),)")
        positional = () if isinstance(example, Mapping) else example if isinstance(example, tuple | list) else [example]
        self._module = module
        try:
            keywords = example if isinstance(example, Mapping) else {}
            self._bound = inspect.signature(module.forward).bind(*positional, **keywords)
        except TypeError as error:
            raise Error(f"the example does not fit {type(module).__name__}.forward: {error}") from error
        self._by_keyword = isinstance(example, Mapping)
        self.inputs: dict[str, torch.Tensor] = {}
        self._arguments(lambda name, tensor: self.inputs.setdefault(unused(name, self.inputs), tensor))

    def __call__(self, tensors: Sequence[torch.Tensor]) -> Any:
        """The module's result, with these in the place of the example's tensors."""
        remaining = iter(tensors)
        positional, keywords = self._arguments(lambda name, tensor: next(remaining))
        return self._module(*positional, **keywords)

    def _arguments(self, change: Callable[[str, torch.Tensor], Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        for name, value in self._bound.arguments.items():
            kind = self._bound.signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_KEYWORD:
                keywords |= {key: _mapped(key, item, change) for key, item in value.items()}
            elif kind is inspect.Parameter.VAR_POSITIONAL:
                positional += _mapped(name, value, change)
            elif self._by_keyword:
                keywords[name] = _mapped(name, value, change)
            else:
                positional.append(_mapped(name, value, change))
        return positional, keywords


def named_results(result: Any, taken: Collection[str]) -> tuple[dict[str, torch.Tensor], list[str]]:
    """The tensors by name, and a description of each other thing but None."""
    tensors: dict[str, torch.Tensor] = {}
    others = []
    for name, leaf in _leaves("", result):
        if isinstance(leaf, torch.Tensor):
            tensors[unused(f"{name}_out" if name in taken else name, [*taken, *tensors])] = leaf
        elif leaf is not None:
            others.append(f"'{name}', a {type(leaf).__name__}")
    if not tensors:
        raise ModelError("the module returns no tensor")
    return tensors, others


def unused(name: str, taken: Collection[str]) -> str:
    return unused(f"{name}_", taken) if name in taken else name


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if (parts := _parts(value)) is None:
        yield name or "output", value
        return
    for key, part in parts.items():
        yield from _leaves(key if not name and isinstance(key, str) else f"{name or 'output'}_{key}", part)


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    return {field.name: getattr(value, field.name) for field in fields(value)} if is_dataclass(value) else None


def _mapped(name: str, value: Any, change: Callable[[str, torch.Tensor], Any]) -> Any:
    if isinstance(value, torch.Tensor):
        return change(name, value)
    if isinstance(value, _PLAIN):
        return value
    if (parts := _parts(value)) is None:  # it may hide tensors, which would become constants
        raise Error(
            f"the example's '{name}' is a {type(value).__name__}; give tensors, numbers, or collections of them"
        )
    changed = {key: _mapped(f"{name}_{key}", part, change) for key, part in parts.items()}
    if is_dataclass(value) or hasattr(value, "_fields"):
        return type(value)(**changed)  # type: ignore[misc,unused-ignore]
    return changed if isinstance(value, Mapping) else type(value)(changed.values())
