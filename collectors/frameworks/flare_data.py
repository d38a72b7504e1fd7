"""Reading NVIDIA FLARE's task data and results."""

from collections.abc import Mapping
from typing import Any

from fedgauge.collectors.notices import doubt


def exchanged(shareable: Any) -> tuple[str | None, Mapping[str, Any], Mapping[str, Any]]:
    """The kind, data and metadata of a Shareable's DXO; empty if it holds none."""
    from nvflare.apis.dxo import from_shareable

    try:
        dxo = from_shareable(shareable)
    except ValueError:
        return None, {}, {}
    return dxo.data_kind, dxo.data, dxo.meta


def payload_bytes(shareable: Any) -> int | None:
    """The bytes of the values in the DXO. None where they cannot be told, which is not the same as 0."""
    kind, data, _ = exchanged(shareable)
    try:
        return None if kind is None else _size(data)
    except TypeError as error:
        doubt("a transfer is not counted, since its size could not be told.", error)
        return None


def _size(value: Any) -> int:
    if hasattr(value, "nbytes"):
        return int(value.nbytes)
    if isinstance(value, Mapping | list | tuple):
        return sum(map(_size, value.values() if isinstance(value, Mapping) else value))
    if isinstance(value, str | bytes | bytearray):
        return len(value)
    if value is None or isinstance(value, int | float):
        return 0 if value is None else 1 if isinstance(value, bool) else 8
    raise TypeError(f"the size of a {type(value).__name__} is not known.")
