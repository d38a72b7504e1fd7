"""Reading Flower's messages, and carrying text in them."""

import io
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from fedgauge.collectors.relay.formats import KEY

# The legacy API hands a strategy nothing of a reply's other records.
_LEGACY_METRICS = ("fitres.metrics", "evaluateres.metrics")


def carrying(content: Any, text: str) -> Any:
    """A shallow copy of a RecordDict, with `text` in it. The original may be shared by many messages.

    The text joins a ConfigRecord that is already there, because Flower's clipping mods refuse a second one.
    """
    from flwr.app import ConfigRecord, RecordDict

    configs = content.config_records
    name = next((name for name in _LEGACY_METRICS if name in configs), next(iter(configs), KEY))
    return RecordDict({**content, name: ConfigRecord({**configs.get(name, {}), KEY: text})})


def take_carried(content: Any) -> object:
    """Remove what `carrying` added, and return it; None if there is nothing."""
    for name, record in content.config_records.items():
        if KEY in record:
            carried = record.pop(KEY)
            if name == KEY and not record:
                del content[name]
            return carried
    return None


def exchanges_keys(content: Any) -> bool:
    """Whether a message is of one of the stages of SecAgg or SecAgg+ in which the client does not train."""
    return content.config_records.get("secaggplus_configs", {}).get("stage") in ("setup", "share_keys", "unmask")


def scalars(content: Any) -> list[Mapping[str, Any]]:
    """The metric and config records of a RecordDict."""
    return [*content.metric_records.values(), *content.config_records.values()]


def model_in(content: Any, name: str | None) -> Any:
    """A RecordDict's arrays of that name, or else its only ones; None if there is no telling which are the model."""
    arrays = content.array_records
    return arrays[name] if name in arrays else next(iter(arrays.values())) if len(arrays) == 1 else None


def good_replies(replies: Iterable[Any]) -> list[Any]:
    """The messages that have content, or the FitRes of each of the legacy API's results."""
    return [one[1] if isinstance(one, tuple) else one for one in replies if isinstance(one, tuple) or one.has_content()]


def weight_of(reply: Any, key: str) -> float:
    """The weight that FedAvg gives a good reply. A message has it under `key`."""
    is_legacy = hasattr(reply, "num_examples")
    return float(reply.num_examples if is_legacy else next(iter(reply.content.metric_records.values()))[key])


def serialised(model: Any) -> list[bytes] | None:
    """The bytes of each array of an ArrayRecord, or of the legacy API's Parameters. They are not copied."""
    if model is None:
        return None
    return list(model.tensors) if hasattr(model, "tensors") else [array.data for array in model.values()]


def payload_bytes(content: Any) -> int:
    """The bytes of a RecordDict's arrays and scalars."""
    return sum(record.count_bytes() for record in content.array_records.values()) + scalar_bytes(*scalars(content))


def legacy_payload_bytes(instruction: Any) -> int:
    """The bytes of a FitIns or EvaluateIns, whose tensors travel under their positions as keys."""
    tensors = instruction.parameters.tensors
    return sum(len(tensor) + len(str(at)) for at, tensor in enumerate(tensors)) + scalar_bytes(instruction.config)


def scalar_bytes(*records: Mapping[str, Any]) -> int:
    """The bytes of scalar records, by the rule of Flower's `count_bytes`, which raises on an empty value."""

    def size(value: Any) -> int:
        if isinstance(value, list):
            return sum(map(size, value))
        return len(value) if isinstance(value, str | bytes) else 1 if isinstance(value, bool) else 8

    return sum(len(key) + size(value) for record in records for key, value in record.items())


def shapes(arrays: Mapping[str, Any]) -> Mapping[str, Any]:
    """The arrays that hold parameters. Tree models travel as one string of bytes, whose length is not their size."""
    return {} if all(str(array.dtype) == "uint8" for array in arrays.values()) else dict(arrays)


def legacy_shapes(tensors: Iterable[bytes]) -> Mapping[str, Any]:
    """The shapes of serialised arrays, from the headers of numpy's format. Empty for any other format."""
    from numpy.lib import format as npy

    arrays = {}
    for at, tensor in enumerate(tensors):
        if not tensor.startswith(npy.MAGIC_PREFIX):
            return {}
        file = io.BytesIO(tensor)
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read(file)
        arrays[str(at)] = SimpleNamespace(shape=shape, dtype=dtype)
    return shapes(arrays)
