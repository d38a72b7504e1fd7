"""Deduplication: which batches of a stream have been counted, and how many are missing."""

from dataclasses import dataclass

from fedgauge.stream_processor.state import State

_BLOCK = 512


@dataclass(slots=True)
class _Stream:
    complete: int = 0  # every batch up to this one has arrived
    highest: int = 0


@dataclass(slots=True)
class _Bitmap:
    """Arrivals beyond a gap, one bit each. A stream that arrives in order has no blocks."""

    bits: int = 0


def record_arrival(state: State, stream_id: str, seq: int) -> int | None:
    """Record a batch, and return the change in the number missing. None means it was counted before."""
    stream = state.edit(f"stream/{stream_id}", _Stream, _Stream)
    if seq <= stream.complete:
        return None
    if seq == stream.complete + 1 == stream.highest + 1:
        stream.complete = stream.highest = seq
        return 0

    block = state.edit(f"seen/{seq // _BLOCK}/{stream_id}", _Bitmap, _Bitmap)
    if block.bits >> seq % _BLOCK & 1:
        return None
    block.bits |= 1 << seq % _BLOCK
    missing = seq - stream.highest - 1 if seq > stream.highest else -1
    stream.highest = max(stream.highest, seq)

    while True:
        index, bit = divmod(stream.complete + 1, _BLOCK)
        key = f"seen/{index}/{stream_id}"
        following = state.read(key, _Bitmap)
        if following is None or not following.bits >> bit & 1:
            return missing
        stream.complete += 1
        if following.bits >> bit == 1:
            state.delete(key)
