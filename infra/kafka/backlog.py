"""The records that have been read from Kafka and wait to be counted, in a queue for each federation.

The processor always reads on to the end of its partitions, so that it sees a small run behind a large import. Of a
queue that has used up its share of the memory it keeps only the offsets, and reads those records again later.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Generator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

# A queue may hold twice as much as is free of this, and always a little. So a large one leaves room for the others.
SHARED_BYTES = 64_000_000
_OWN_BYTES = 16_000
_MOST_QUEUES = 20_000
# If more of a partition's queues than this are behind, they are refilled together, or each would read it all again.
_MOST_APART = 4
_OVERHEAD_BYTES = 200  # of a record in memory

# Gives a partition's records from an offset on, and None whenever there is none for a moment.
Reader = Callable[[int, int], Generator[Any, None, None]]


def size_of(message: Any) -> int:
    """The memory that a record takes, which also stands for the work of counting it."""
    return len(message) + _OVERHEAD_BYTES


@dataclass(slots=True, eq=False)
class Queue:
    """The waiting records of one key in one partition, in their order."""

    partition: int
    key: bytes | None
    since: float  # when it began to wait for its next turn
    held: deque[Any] = field(default_factory=deque)
    held_bytes: int = 0
    # Those that follow are only in Kafka, from the first of these offsets to the last.
    first_unread: int = 0
    last_unread: int = -1
    unread_bytes: int = 0
    first_taken: int | None = None  # the lowest offset that has been taken, and not committed
    is_open: bool = False  # it is having its turn
    is_long: bool = False  # its next record asks for long work

    @property
    def has_unread(self) -> bool:
        """Whether some of its records must be read again."""
        return self.first_unread <= self.last_unread

    @property
    def size(self) -> int:
        """The bytes of all its waiting records."""
        return self.held_bytes + self.unread_bytes

    def first_uncommitted(self) -> int | None:
        """The offset at which a successor would have to begin for this queue."""
        if self.first_taken is not None:
            return self.first_taken
        if self.held:
            return int(self.held[0].offset())
        return self.first_unread if self.has_unread else None


def _due(behind: Collection[Queue]) -> list[Queue]:
    """Those of a partition's queues that are behind with which a refill may begin."""
    if len(behind) <= _MOST_APART:
        return [queue for queue in behind if not queue.held]
    if any(queue.held and not (queue.is_open or queue.is_long) for queue in behind):
        return []
    return sorted((queue for queue in behind if not queue.held), key=lambda queue: queue.first_unread)[:1]


class Backlog:
    """The queues of all the partitions that a processor has been assigned."""

    def __init__(self, reader: Reader, shared_bytes: int = SHARED_BYTES) -> None:
        self.queues: dict[tuple[int, bytes | None], Queue] = {}
        self._reader, self._shared_bytes, self._free = reader, shared_bytes, shared_bytes
        self._last_read: dict[int, int] = {}
        self._behind: defaultdict[int, dict[bytes | None, Queue]] = defaultdict(dict)  # by partition and key
        self._reading: Generator[bool, None, None] | None = None

    @property
    def is_full(self) -> bool:
        """Whether so many federations wait that no more should be read."""
        return len(self.queues) >= _MOST_QUEUES or self._free < -self._shared_bytes

    def add(self, message: Any) -> None:
        """Take in a partition's next record."""
        partition, key = place = message.partition(), message.key()
        self._last_read[partition] = offset = message.offset()
        if (queue := self.queues.get(place)) is None:
            queue = self.queues[place] = Queue(partition, key, time.monotonic())
        if queue.first_unread > queue.last_unread:
            if self._hold(queue, message):
                return
            queue.first_unread = offset
            self._behind[partition][key] = queue
        queue.last_unread = offset
        queue.unread_bytes += size_of(message)

    def take(self, queue: Queue) -> Any:
        """Remove a queue's next record, which must be in memory."""
        message = queue.held.popleft()
        size = len(message) + _OVERHEAD_BYTES
        queue.held_bytes -= size
        self._free += size
        if queue.first_taken is None:
            queue.first_taken = message.offset()
        return message

    def put_back(self, queue: Queue, message: Any) -> None:
        """Undo the last `take`."""
        queue.held.appendleft(message)
        queue.held_bytes += size_of(message)
        self._free -= size_of(message)

    def end_turn(self, queue: Queue) -> None:
        """Send a queue to the back of the line, or forget it if it is empty."""
        queue.is_open, queue.since = False, time.monotonic()
        if not queue.held and not queue.has_unread:
            del self.queues[queue.partition, queue.key]

    def low_water_marks(self) -> dict[int, int]:
        """By partition, the offset below which every record has been counted."""
        marks = {partition: offset + 1 for partition, offset in self._last_read.items()}
        for queue in self.queues.values():
            if (first := queue.first_uncommitted()) is not None and first < marks[queue.partition]:
                marks[queue.partition] = first
        return marks

    def is_refilled_apart(self, queue: Queue) -> bool:
        """Whether a queue that runs dry gets more at once, and need not wait until the others have run dry too."""
        return len(self._behind[queue.partition]) <= _MOST_APART

    def read_again(self, until: float) -> None:
        """Refill queues that have run dry, until a time at the latest."""
        if self._reading is None:
            if not (dry := [queue for behind in self._behind.values() for queue in _due(behind.values())]):
                return
            self._reading = self._refill(min(dry, key=lambda queue: queue.since))
        while next(self._reading, False):
            if time.monotonic() >= until:
                return
        self._reading = None

    def close(self) -> None:
        """Stop any reading."""
        if self._reading is not None:
            self._reading.close()

    def _hold(self, queue: Queue, message: Any) -> bool:
        if queue.held_bytes >= 2 * self._free and queue.held_bytes >= _OWN_BYTES:
            return False
        size = len(message) + _OVERHEAD_BYTES
        queue.held.append(message)
        queue.held_bytes += size
        self._free -= size
        return True

    def _refill(self, dry: Queue) -> Generator[bool, None, None]:
        """Read until `dry` is full. Other queues take their records on the way, or each would read the same stretch."""
        start, is_apart = dry.first_unread, self.is_refilled_apart(dry)
        served = {key: one for key, one in self._behind[dry.partition].items() if one.first_unread >= start}
        with closing(self._reader(dry.partition, start)) as messages:
            for number, message in enumerate(messages):
                if message is not None and (queue := served.get(message.key())) and not self._offer(queue, message):
                    del served[queue.key]
                    if not served or (queue is dry and (is_apart or dry.has_unread)):
                        return
                if message is None or number % 256 == 0:
                    yield True

    def _offer(self, queue: Queue, message: Any) -> bool:
        """Give a queue a record that has been read again. Returns whether it wants the next one too."""
        if (offset := message.offset()) < queue.first_unread:
            return True
        if offset <= queue.last_unread:
            if not self._hold(queue, message):
                queue.first_unread = offset
                return False
            queue.unread_bytes -= size_of(message)
        queue.first_unread = offset + 1
        if queue.first_unread <= queue.last_unread:
            return True
        queue.unread_bytes = 0
        del self._behind[queue.partition][queue.key]
        return False
