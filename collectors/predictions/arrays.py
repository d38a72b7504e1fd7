"""Lists, NumPy arrays, pandas objects and tensors as plain arrays, read without importing pandas or PyTorch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedgauge.collectors.models import made_by

Array = NDArray[Any]


class UnusableError(Exception):
    """An argument that cannot be used. The message leaves the machine, so it holds nothing of the argument."""


def as_array(value: Any, argument: str) -> Array:
    """An argument as an array of one or two axes, by position. It may be the caller's own, so never write to it."""
    # Reading an iterator would leave the training code an empty one.
    if isinstance(value, str | bytes) or not (isinstance(value, Sequence) or hasattr(value, "__array__")):
        raise UnusableError(f"{argument} must be a list, an array, a pandas object or a tensor")
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        raise UnusableError(f"{argument} must have no missing values")
    try:
        array = _converted(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UnusableError(f"{argument} must be readable as an array, with rows of one length") from error
    if array.ndim not in (1, 2):
        raise UnusableError(f"{argument} must have one value or one row for each sample")
    return array[:, 0] if array.shape[1:] == (1,) else array


def as_floats(array: Array, argument: str) -> Array:
    """An array in single or double precision."""
    if array.dtype in (np.float32, np.float64):
        return array
    try:
        if array.dtype.kind not in "cmMSU":
            return array.astype(np.float32 if array.itemsize <= 2 else np.float64)
    except (TypeError, ValueError, OverflowError):
        pass
    raise UnusableError(f"{argument} must be numbers, with none missing")


def distinct(column: Array, argument: str) -> tuple[list[Any], Array]:
    """A column's distinct values, with whole numbers and truth values as ints, and each row's place among them."""
    if column.dtype.kind in "biuf":
        found, places = np.unique(column, return_inverse=True)
        values = found.tolist()
    else:
        # Sorting a million strings takes several times as long as hashing them.
        rows = column.tolist()
        try:
            place_of = {value: place for place, value in enumerate(dict.fromkeys(rows))}
        except TypeError as error:
            raise UnusableError(f"{argument} must have one value for each sample") from error
        values, places = list(place_of), np.fromiter(map(place_of.__getitem__, rows), np.intp, len(rows))
    if any(map(_is_missing, values)):
        raise UnusableError(f"{argument} must have no missing values")
    return [plain(value) for value in values], places


def plain(value: Any) -> Any:
    """A label or a group as a Python value, such that 1, 1.0 and True are one, and so are bytes and their text."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return int(value) if isinstance(value, int) or (isinstance(value, float) and value.is_integer()) else value


def _converted(value: Any) -> Array:
    if made_by(value, "torch"):
        tensor = value.detach().cpu()
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        is_narrow = tensor.is_floating_point() and tensor.element_size() <= 2  # NumPy has no bfloat16
        return np.asarray((tensor.float() if is_narrow else tensor).numpy())
    if not isinstance(value, Sequence):
        return np.asarray(value)
    if value and made_by(value[0], "torch"):
        value = [_converted(row) for row in value]
    if value and isinstance(value[0], str):
        return np.array(value, dtype=object)
    array = np.asarray(value)
    # Beside a string, NumPy would turn a NaN into the text "nan", and 3.0 into "3.0".
    return np.array(value, dtype=object) if array.dtype.kind in "SU" else array


def _is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA
        return True
