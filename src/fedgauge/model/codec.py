"""Rows and state as JSON, which is how every store keeps them.

msgspec reads and writes the dataclasses that have only plain types, which are the many. pydantic does the others, and
whatever msgspec cannot, so a document that is no such dataclass always raises pydantic's `ValidationError`.
"""

from dataclasses import is_dataclass
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

T = TypeVar("T")

_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)


def encode(value: object) -> bytes:
    """A dataclass as JSON. Finite floats, and integers of any size, read back exactly."""
    kind: type = type(value)
    if _decoder(kind):
        try:
            return _encode(value)
        except (TypeError, ValueError):  # such as for one of NumPy's floats
            pass
    return _adapter(kind).dump_json(value, by_alias=True)


def decode(kind: type[T], document: bytes | str) -> T:
    """The dataclass that `encode` wrote."""
    value: T
    if decoder := _decoder(kind):  # type: ignore[arg-type]
        try:
            value = decoder.decode(document)
        except _UNREADABLE:
            pass
        else:
            return value
    value = _adapter(kind).validate_json(document)  # type: ignore[arg-type]
    return value


def encode_plain(value: object) -> bytes:
    """Tuples, lists, dictionaries, texts and finite numbers as JSON."""
    try:
        return _encode(value)
    except TypeError:
        return to_json(value)


def decode_plain(document: bytes | str) -> Any:
    """What `encode_plain` wrote, with lists for tuples. Raises ValueError if it is not JSON."""
    try:
        return _decode(document)
    except _UNREADABLE:
        return from_json(document)


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@cache
def _decoder(kind: type) -> msgspec.json.Decoder[Any] | None:
    return msgspec.json.Decoder(kind) if _is_plain(kind) else None


def _is_plain(kind: Any) -> bool:
    """Whether both libraries store a type alike. msgspec would pass over pydantic's aliases, limits and settings."""
    if (origin := get_origin(kind)) is not None:
        return origin is Literal or (origin is not Annotated and all(map(_is_plain, get_args(kind))))
    if is_dataclass(kind) or hasattr(kind, "_fields"):
        fields = get_type_hints(kind, include_extras=True).values()
        return not hasattr(kind, "__pydantic_config__") and all(map(_is_plain, fields))
    return kind in (bool, int, float, str, type(None), ...)
