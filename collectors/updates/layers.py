"""A model's arrays, whatever holds them, read without a copy and without importing the library that made them."""

import io
import math
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy

from fedgauge.collectors.models import learned_arrays, made_by

# Floats that NumPy computes with as they are, floats of 16 bits or fewer, and integers or truth values.
Kind = Literal["float", "half", "whole"]

_FLOATS = frozenset(map(np.dtype, (np.float32, np.float64)))


class Layer(NamedTuple):
    """One array of a model. `name` is None where the model is a plain list."""

    name: str | None
    values: Any  # a NumPy array, or a tensor that NumPy cannot view
    kind: Kind

    @property
    def size(self) -> int:
        """Its number of values."""
        return int(math.prod(self.values.shape))

    def fits(self, other: "Layer") -> bool:
        """Whether two layers have one shape, but for axes of length 1, which serialising and averaging add and drop."""
        ours, theirs = self.values.shape, other.values.shape
        return bool(ours == theirs) or [n for n in ours if n != 1] == [n for n in theirs if n != 1]

    def is_same(self, other: "Layer") -> bool:
        """Whether another layer has this one's name and values."""
        ours, theirs = self.values, other.values
        if (self.name, type(ours), ours.shape, ours.dtype) != (other.name, type(theirs), theirs.shape, theirs.dtype):
            return False
        if not isinstance(ours, np.ndarray):
            return bool(ours.device == theirs.device and ours.equal(theirs))
        return ours.__array_interface__ == theirs.__array_interface__ or np.array_equal(ours, theirs)


def layers_of(model: object) -> list[Layer]:
    """The arrays of a model, in order. Raises TypeError if it holds something else."""
    found: list[Layer] = []
    _gather(model, None, found)
    return found


def is_difference(reply: object) -> bool:
    """Whether a reply says that it holds the update itself, as FLARE's FLModel and DXO can."""
    kind = getattr(reply, "params_type", getattr(reply, "data_kind", None)) if made_by(reply, "nvflare") else None
    return getattr(kind, "value", kind) in ("DIFF", "WEIGHT_DIFF")


def stretch(flat: Any, start: int, stop: int) -> Any:
    """Part of a flattened layer, in single or double precision. Only that part is fetched from a GPU, or converted."""
    part = flat[start:stop]
    if type(part) is not np.ndarray:
        part = part.cpu()
        part = (part.float() if part.element_size() <= 2 else part).numpy()
    return part if part.dtype in _FLOATS else part.astype(np.float32 if part.itemsize <= 2 else np.float64)


def _gather(value: Any, name: str | None, found: list[Layer]) -> None:
    if type(value) is np.ndarray and value.dtype in _FLOATS:  # by far the most common, in thousands a round
        found.append(Layer(name, value, "float"))
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            # A PyTorch module may keep anything at all as its extra state.
            if not (isinstance(inner, str) or str(key).endswith("_extra_state")):
                _gather(inner, str(key) if name is None else f"{name}.{key}", found)
    elif isinstance(value, list | tuple):
        if (array := _numbers(value)) is not None:
            found.append(_layer(name, array))
        else:
            for at, inner in enumerate(value):
                _gather(inner, name and f"{name}.{at}", found)
    elif (held := _held_by(value)) is not None:
        _gather(held, name, found)
    elif value is not None:
        found.append(_layer(name, value))


def _held_by(model: Any) -> Any:
    """The arrays of a library's model or container; None for anything else."""
    if hasattr(model, "get_weights"):  # Keras
        return model.get_weights()
    if isinstance(model, bytes) or hasattr(model, "shape"):
        return None
    if made_by(model, "torch") and hasattr(model, "state_dict"):
        return model.state_dict()
    if made_by(model, "sklearn"):
        return learned_arrays(model.steps[-1][1] if hasattr(model, "steps") else model)
    if made_by(model, "flwr"):
        return getattr(model, "tensors", None)
    if made_by(model, "nvflare"):
        return getattr(model, "params", getattr(model, "data", None))
    return None


def _numbers(items: list[Any] | tuple[Any, ...]) -> Any:
    """Nested lists of numbers as one array; None if they are anything else, or ragged."""
    first: Any = items
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, float | int | np.floating):
        with suppress(ValueError):
            return np.asarray(items, dtype=float)
    return None


def _layer(name: str | None, value: Any) -> Layer:
    if made_by(value, "torch"):
        tensor = value.detach()
        tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
        try:
            value = tensor.numpy()
        except (TypeError, RuntimeError):  # on a GPU, or in bfloat16
            return Layer(name, tensor, _kind(tensor.is_floating_point(), tensor.element_size()))
    elif isinstance(value, bytes) or made_by(value, "flwr"):
        value = _saved_array(value if isinstance(value, bytes) else value.data)
    array = np.asarray(value)
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag])
    # JAX and Keras hold bfloat16 in a type of their own.
    if array.dtype.kind not in "biuf" and "float" not in array.dtype.name:
        raise TypeError(f"a model must consist of arrays of numbers, and this holds a {type(value).__name__}")
    return Layer(name, array, _kind(array.dtype.kind not in "biu", array.itemsize))


def _kind(is_float: bool, width: int) -> Kind:
    return "whole" if not is_float else "half" if width <= 2 else "float"


def _saved_array(saved: bytes) -> Any:
    """A view of an array in NumPy's file format, in which Flower sends them. `numpy.load` would copy it."""
    if not saved.startswith(npy.MAGIC_PREFIX):
        raise TypeError("a serialised array must be in NumPy's format")
    start = 10 if saved[6:7] == b"\x01" else 12  # after the version comes the header's length, in 2 or 4 bytes
    end = start + int.from_bytes(saved[8:start], "little")
    shape, is_fortran, dtype = _header(saved[:end])
    return np.frombuffer(saved, dtype, math.prod(shape), end).reshape(shape, order="F" if is_fortran else "C")


@lru_cache(maxsize=512)
def _header(header: bytes) -> tuple[tuple[int, ...], bool, Any]:
    """Every reply has the same headers, and parsing one takes longer than checking a small layer."""
    file = io.BytesIO(header)
    return (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)
