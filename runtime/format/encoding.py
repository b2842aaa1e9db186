"""Frozen dataclasses as JSON values, and back again with every type checked against the annotations."""

import dataclasses
import reprlib
from collections.abc import Callable, Collection
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

TAG = "type"  # the key that tells apart the dataclasses of a union
_PLAIN = frozenset((int, float, str, bool, NoneType))


class _Formula:
    """Stands for the recursive alias of that name, which annotations cannot resolve."""


def encode(value: Any, store: Callable[[bytes | memoryview], str], tagged: Collection[type]) -> Any:
    """`store` keeps bytes elsewhere and names them. The classes in `tagged` are those that share a union."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, tuple):
        return [encode(item, store, tagged) for item in value]
    if isinstance(value, bytes | memoryview):
        return store(value)
    if not dataclasses.is_dataclass(value):
        return value
    kind: Any = type(value)
    record = {TAG: kind.__name__.lower()} if kind in tagged else {}
    return record | {field.name: encode(getattr(value, field.name), store, tagged) for field in _stored_fields(kind)}


def decode(kind: Any, value: Any, fetch: Callable[[str, bool], bytes | memoryview], where: str) -> Any:
    """`fetch` is the inverse of `store`, and is told whether a view will do.

    A field with a default may be left out. A wrong value raises ValueError.
    """
    plain, options = _options(kind)
    if type(value) in plain:
        return value
    kind = next((option for option in options if _fits(option, value, kind)), None)
    if kind is None:
        raise ValueError(f"{where} cannot be {reprlib.repr(value)}")
    if kind is bytes:
        return fetch(value, memoryview in options)
    if type(value) is list:
        items = (_Formula, ...) if kind is _Formula else get_args(kind)
        items = items[:1] * len(value) if items[-1] is ... else items
        if len(items) != len(value):
            raise ValueError(f"{where} must have {len(items)} items")
        return tuple([decode(item, part, fetch, where) for item, part in zip(items, value, strict=True)])
    if type(value) is not dict:
        return value
    hints, required = _fields(kind)
    if unknown := value.keys() - hints.keys() - {TAG}:
        raise ValueError(f"{where} has the unknown field {reprlib.repr(min(unknown))}")
    if missing := required - value.keys():
        raise ValueError(f"{where} lacks the field '{min(missing)}'")
    return kind(**{name: decode(hints[name], part, fetch, f"'{name}'") for name, part in value.items() if name != TAG})


@cache
def _fields(kind: Any) -> tuple[dict[str, Any], set[str]]:
    hints, stored = get_type_hints(kind, localns={"Formula": _Formula}), _stored_fields(kind)
    required = {field.name for field in stored if field.default is dataclasses.MISSING}
    return {field.name: hints[field.name] for field in stored}, required


@cache
def _stored_fields(kind: Any) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(kind) if field.compare]


@cache
def _options(kind: Any) -> tuple[frozenset[object], tuple[Any, ...]]:
    """The types of the values that stand for themselves, and all the members of a union."""
    options = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    return _PLAIN.intersection(options) | ({int, str} if _Formula in options else set()), options


def _fits(option: Any, value: Any, union: Any) -> bool:
    if option is _Formula:
        return type(value) is list
    if option is bytes:
        return type(value) is str
    if type(value) is dict and isinstance(option, type) and dataclasses.is_dataclass(option):
        alone = sum(map(dataclasses.is_dataclass, _options(union)[1])) == 1
        return bool(value.get(TAG) == option.__name__.lower() or (alone and TAG not in value))
    if get_origin(option) is Literal:
        return value in get_args(option)
    return get_origin(option) is tuple and type(value) is list
