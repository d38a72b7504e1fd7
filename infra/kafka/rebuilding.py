"""The command's part in `fedgauge rebuild`: finding the federations, asking the processor, and waiting for it.

Quix's state cannot be listed from outside, but its changelog can.
"""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from fedgauge.errors import UnavailableError
from fedgauge.infra.kafka import topics as kafka_topics
from fedgauge.infra.kafka.rebuilds import Outcome, Rebuild, Rebuilds
from fedgauge.model.values import Name
from fedgauge.pieces import in_pieces
from fedgauge.settings import Settings
from fedgauge.transports.kafka import routing_key
from fedgauge.transports.transport import Transport

_STALLED_SECONDS = 60
# A federation's new events wait behind its request. So only small runs are asked for together, and only a few.
_RECORDS_AT_ONCE, _RUNS_AT_ONCE = 5000, 10
_NAME: TypeAdapter[str] = TypeAdapter(Name)


@dataclass(slots=True)
class _Stretch:
    """Where a partition has a key's records, and how many."""

    first: int
    end: int = 0
    records: int = 0


def rebuild(
    settings: Settings, events: Transport, federation: str | None, stored: Iterable[str], *, reprice: bool
) -> Iterator[tuple[str, Outcome]]:
    """Have the processor rebuild one federation, or with None each of the log's, its state's and the `stored` ones."""
    with kafka_topics.consumer(settings, "export") as client:
        partitions = len(kafka_topics.partitions(client, settings.topic("events")))
    only = None if federation is None else kafka_topics.partition_of(routing_key(federation), partitions)
    stretches, searched = dict[tuple[int, bytes | None], _Stretch](), defaultdict[int, int](int)
    for message in _all_records(settings, settings.topic("events"), only):
        place, offset = (message.partition(), message.key()), message.offset()
        stretch = stretches.get(place) or stretches.setdefault(place, _Stretch(offset))
        stretch.end = searched[place[0]] = offset + 1
        stretch.records += 1

    def home(name: str | None) -> tuple[int, bytes]:
        return kafka_topics.partition_of(routing_key(name), partitions), routing_key(name)

    def stretch_of(name: str | None) -> _Stretch:
        return stretches.get(home(name), _Stretch(0))

    logged = {name for place in stretches if (name := _name_of(place[1])) and home(name) == place}
    known = logged | set(stored)
    if federation not in known:
        known |= state_keys(settings, federation).keys()
    names: list[str | None] = [name for name in sorted(known) if federation in (None, name)]
    names += [None] if federation is None and home(None) in stretches else []

    least = _RECORDS_AT_ONCE / _RUNS_AT_ONCE
    with closing(Rebuilds(settings)) as rebuilds:
        for group in in_pieces(names, lambda name: max(least, stretch_of(name).records), _RECORDS_AT_ONCE):
            requests = [
                Rebuild(name, secrets.token_hex(16), reprice, found.first, found.end, searched[home(name)[0]])
                for name, found in zip(group, map(stretch_of, group), strict=True)
            ]
            rebuilds.ask_for(requests)
            events.send([request.record() for request in requests])
            yield from _outcomes(settings, rebuilds, requests)


def _outcomes(settings: Settings, rebuilds: Rebuilds, requests: list[Rebuild]) -> Iterator[tuple[str, Outcome]]:
    def are_done() -> bool:
        return all(map(rebuilds.read().outcome, requests))

    if not wait_for_group(settings, kafka_topics.PROCESSOR_GROUP, settings.topic("events"), are_done):
        raise UnavailableError("The processor is not getting on: see its log. It will rebuild the run once it does.")
    rebuilds.read()
    for request in requests:
        if (outcome := rebuilds.outcome(request)) is None:
            raise UnavailableError(
                "A processor of an earlier release passed the request over. Upgrade it, and try again."
            )
        if request.federation is not None:
            yield request.federation, outcome


def _name_of(key: bytes | None) -> str | None:
    try:
        return _NAME.validate_python((key or b"").decode())
    except (UnicodeDecodeError, ValidationError):
        return None


def state_keys(settings: Settings, federation: str | None) -> dict[str, set[str]]:
    """The keys of the processor's state of one federation, or with None of each."""
    found = defaultdict[str, set[str]](set)
    topic = f"changelog__{settings.topic_prefix}.{kafka_topics.PROCESSOR_GROUP}--{settings.topic('events')}--default"
    for message in _all_records(settings, topic):
        record_key, has_value = message.key() or b"", message.value() is not None
        # Quix joins the two with a bar, and our own keys have a backslash in place of theirs.
        owner, _, key = record_key.rpartition(b"|")
        if (name := _name_of(owner)) and federation in (None, name):
            (found[name].add if has_value else found[name].discard)(key.decode().replace("\\", "|"))
    return {name: keys for name, keys in sorted(found.items()) if "federation" in keys}


def _all_records(settings: Settings, topic: str, only: int | None = None) -> Iterator[Any]:
    """The records of a topic, or of `only` one of its partitions."""
    # Or a transaction that a killed processor left open would hide all that came after it.
    options = {"isolation.level": "read_uncommitted", "fetch.queue.backoff.ms": 10, **kafka_topics.TELL_THE_END}
    with kafka_topics.consumer(settings, "export", options) as client:
        for place in kafka_topics.partitions(client, topic):
            if only in (None, place.partition):
                offsets = range(*client.get_watermark_offsets(place, timeout=kafka_topics.TIMEOUT_SECONDS))
                yield from kafka_topics.messages(settings, client, place, offsets)


def wait_for_group(settings: Settings, group: str, topic: str, is_done: Callable[[], bool] = lambda: False) -> bool:
    """Wait until a consumer group has committed what the topic holds now, or `is_done`. False if it stops working."""
    ends = {number: offsets.stop for number, offsets in kafka_topics.backlog(settings, group, topic).items()}

    furthest: dict[int, tuple[int, int]] = {}
    deadline = 0.0
    while not is_done():
        waiting = kafka_topics.progress(settings, group, topic)
        reached = {one: (at.start, commits) for one, (at, commits) in waiting.items() if at.start < ends.get(one, 0)}
        if not reached:
            break
        # A processor that fails again and again counts its commits anew each time, and so gets no further.
        if further := {one: place for one, place in reached.items() if place > furthest.get(one, (-1, 0))}:
            furthest, deadline = furthest | further, time.monotonic() + _STALLED_SECONDS
        elif time.monotonic() > deadline:
            return False
        time.sleep(0.25)
    return True
