"""Deduplication: which batches of a stream have been counted, and how many are missing."""

from dataclasses import dataclass, field

from fedgauge.stream_processor.state import State

STREAMS = "stream/"  # what the key of each stream's state begins with
_BLOCK = 512
_MOST_REJECTED_AHEAD = 1000


@dataclass(slots=True)
class _Stream:
    complete: int = 0  # every batch up to this one has arrived
    highest: int = 0
    rejected_ahead: list[int] = field(default_factory=list)  # beyond a gap that no valid batch has shown yet


@dataclass(slots=True)
class _Bitmap:
    """Arrivals beyond a gap, one bit each. A stream that arrives in order has no blocks."""

    bits: int = 0


@dataclass(slots=True)
class _Rejected:
    """Marks a number under which only an invalid batch has arrived. A corrected one may still take it."""


def highest_number(state: State, stream_id: str) -> int:
    """The highest number that has arrived of a stream, or 0."""
    stream = state.read(STREAMS + stream_id, _Stream)
    return stream.highest if stream else 0


def record_arrival(state: State, stream_id: str, seq: int) -> int | None:
    """Record a valid batch, and return the change in the number missing. None means it was counted before."""
    stream = state.edit(STREAMS + stream_id, _Stream, _Stream)
    if seq == stream.complete + 1 > stream.highest and not stream.rejected_ahead:  # as nearly always
        stream.complete = stream.highest = seq
        return 0
    if (missing := _mark_arrived(state, stream_id, stream, seq)) is None:
        if state.read(f"refused/{seq}/{stream_id}", _Rejected) is None:
            return None
        state.delete(f"refused/{seq}/{stream_id}")
        return 0
    while stream.rejected_ahead and stream.rejected_ahead[0] <= stream.highest + 1:
        missing += record_rejection(state, stream_id, stream.rejected_ahead.pop(0))
    return missing


def record_rejection(state: State, stream_id: str, seq: int) -> int:
    """Record an invalid batch, which is then not missing too. Returns the change in the number missing.

    Its number may be as wrong as the rest of it, so it fills a gap but never shows one.
    """
    stream = state.edit(STREAMS + stream_id, _Stream, _Stream)
    if seq > stream.highest + 1:
        stream.rejected_ahead = sorted({*stream.rejected_ahead, seq})[:_MOST_REJECTED_AHEAD]
        return 0
    if (missing := _mark_arrived(state, stream_id, stream, seq)) is None:
        return 0
    state.edit(f"refused/{seq}/{stream_id}", _Rejected, _Rejected)
    return missing


def _mark_arrived(state: State, stream_id: str, stream: _Stream, seq: int) -> int | None:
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
        rest = following.bits >> bit
        unbroken = (rest ^ (rest + 1)).bit_length() - 1  # the ones at its low end
        stream.complete += unbroken
        if not rest >> unbroken:
            state.delete(key)
