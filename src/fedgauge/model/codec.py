"""Rows and state as JSON, which is how every store keeps them."""

from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

T = TypeVar("T")


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def encode(value: object) -> bytes:
    """A dataclass as JSON. Floats and integers of any size read back exactly."""
    kind: type = type(value)
    return _adapter(kind).dump_json(value, by_alias=True)


def decode(kind: type[T], document: bytes | str) -> T:
    """The dataclass that `encode` wrote."""
    value: T = _adapter(kind).validate_json(document)  # type: ignore[arg-type]
    return value
