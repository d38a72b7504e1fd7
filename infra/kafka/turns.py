"""How federations take turns in the processor, so that one with much to count does not hold up one with little.

A turn counts the records of some federations that have about as much waiting, and ends with a commit. It keeps its
changes in memory until then. So it can *give way* at any moment: a federation with much less waiting then has a whole
turn of its own in the middle of it, and the large commit stays large.

A partition's committed offset is that of its first record that is not counted yet. For a federation that has got
further, the state has the offset that it has *reached*, written in the same transaction. A successor skips to there.
"""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Protocol, TypeVar

from fedgauge.infra.kafka.backlog import Backlog, Queue, size_of

T = TypeVar("T")
Changes = dict[bytes, bytes | None]  # None removes a key

# A queue's rank is the number of these sizes that it exceeds, and a turn gives way to lower ranks.
_RANK_BYTES = (64_000, 1_500_000, 12_000_000)
_LONG = len(_RANK_BYTES) + 1  # the rank of a deletion or a rebuild
# By rank, a turn is joined by no further queue once it has this much.
_TURN_BYTES = (250_000, 1_500_000, 0, 0, 0)
# A few records wait this long for more, unless the processor is busy anyway.
_LINGER_SECONDS = 0.15
_LONGEST_TURN_SECONDS = 5.0
# A few bytes can be much work. So after this long, a turn of the lowest rank gives way too.
_SHORT_SECONDS = 0.1
_DEEPEST = 6
_LOOK_EVERY_SECONDS = 0.02
_READ_SECONDS = 0.05
_IDLE_SECONDS = 0.25


class AbandonedError(Exception):
    """The open turns cannot be committed. Their records will come again, here or to another instance."""


class Host(Protocol):
    """The Kafka consumer, the state and the transactions that turns run on."""

    def read_into(self, backlog: Backlog, wait_seconds: float, until: float) -> None:
        """Add the records that have arrived, until a time at the latest. Raises AbandonedError after a rebalance."""

    def stored(self, partition: int) -> Callable[[bytes], bytes | None]:
        """The look-up of a partition's committed state."""

    def stored_keys(self, partition: int, first: bytes, end: bytes, most: int) -> list[bytes]:
        """The first keys of a partition's committed state within a range, in order."""

    def commit(self, changes: Mapping[int, Changes], offsets: Mapping[int, int]) -> None:
        """Make changes of state and the next offsets to read durable together, or raise. Both are by partition."""

    def is_stopping(self) -> bool:
        """Whether the processor has been told to stop."""


class Turns:
    """Gives the queues of a backlog their turns. `work` does a turn's work, and commits it."""

    def __init__(self, host: Host, backlog: Backlog, work: Callable[["Turn"], None], log_id: str) -> None:
        self.host, self.backlog, self._work, self.log_id = host, backlog, work, log_id.encode()

    def step(self) -> bool:
        """Read, and give a turn to whoever has waited longest. Returns False if nothing waits."""
        self.read(0 if self.backlog.queues else _IDLE_SECONDS)
        if not (waiting := self.waiting()):
            return bool(self.backlog.queues)
        first = waiting[0]
        is_small = all(rank_of(queue) < 2 for queue in waiting)
        if is_small and (early := first.since + _LINGER_SECONDS - time.monotonic()) > 0:
            time.sleep(early)
            self.read(0)
            waiting = self.waiting()
        self.run(rank_of(first), waiting, None)
        return True

    def read(self, wait_seconds: float) -> None:
        """Fill the queues for a moment."""
        self.host.read_into(self.backlog, wait_seconds, time.monotonic() + _READ_SECONDS)
        self.backlog.read_again(time.monotonic() + _LOOK_EVERY_SECONDS)

    def waiting(self) -> list[Queue]:
        """The queues that could have a turn, from the one that has waited longest."""
        found = (queue for queue in self.backlog.queues.values() if queue.held and not queue.is_open)
        return sorted(found, key=lambda queue: queue.since)

    def run(self, rank: int, waiting: list[Queue], within: "Turn | None") -> None:
        """Give a turn to the first waiting queues of a rank."""
        chosen, size = [], 0
        for queue in (queue for queue in waiting if rank_of(queue) == rank):
            chosen.append(queue)
            queue.is_open = True
            if (size := size + queue.size) > _TURN_BYTES[rank]:
                break
        self._work(Turn(self, chosen, rank, within))
        for queue in chosen:
            self.backlog.end_turn(queue)


def rank_of(queue: Queue, taken_bytes: int = 0) -> int:
    """How much work a queue has, from 0 for little."""
    return _LONG if queue.is_long else bisect_left(_RANK_BYTES, queue.size + taken_bytes)


class Turn:
    """One turn, with a lane for each of its federations. `is_long` is that of a record that `put_off` has left."""

    def __init__(self, turns: Turns, queues: list[Queue], rank: int, within: "Turn | None") -> None:
        self.turns, self.rank, self.is_long = turns, rank, rank == _LONG
        self.ceiling: int = within.rank if within else _LONG
        self._depth: int = within._depth + 1 if within else 0
        self.began = time.monotonic()
        self.look_at = self.began + (0 if rank else _SHORT_SECONDS)
        self._rests_until = [0.0] * _LONG
        self.was_interrupted = False  # by an error that is not its own
        self.lanes = [Lane(self, queue, is_alone=len(queues) == 1) for queue in queues]

    def give_way(self) -> None:
        """Let those with less waiting have their turns, if it is time to look for any. Raises AbandonedError."""
        if time.monotonic() < self.look_at:
            return
        turns, self.was_interrupted = self.turns, True
        if self.is_long and turns.host.is_stopping():
            raise AbandonedError
        turns.read(0)
        waiting = turns.waiting() if self._depth < _DEEPEST else []
        ranks = set(map(rank_of, waiting))
        for rank in range(max(1, self.rank)):
            if rank in ranks and (began := time.monotonic()) >= self._rests_until[rank]:
                turns.run(rank, waiting, self)
                self._rests_until[rank] = 2 * time.monotonic() - began  # so no rank takes over half of its time
                break
        self.look_at, self.was_interrupted = time.monotonic() + _LOOK_EVERY_SECONDS, False

    def fill(self, queue: Queue) -> None:
        """Read what has arrived, and wait until a queue has any of its unread records again."""
        self.was_interrupted = True
        self.turns.read(0)
        self.was_interrupted = False
        backlog, host = self.turns.backlog, self.turns.host
        while queue.has_unread and not queue.held and backlog.is_refilled_apart(queue) and not host.is_stopping():
            self.look_at = 0.0
            self.give_way()

    def wait_for(self, call: Callable[[], T]) -> T:
        """Make a call that waits for a server on another thread, and give way meanwhile. It must not use the state."""
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(call)
            while not wait([result], max(0.0, self.look_at - time.monotonic())).done:
                self.give_way()
            return result.result()

    def commit(self) -> None:
        """Make the lanes' changes durable, and count the records that they have taken as done."""
        for lane in self.lanes:
            lane.queue.first_taken = None
        offsets = self.turns.backlog.low_water_marks()
        changes: dict[int, Changes] = {}
        for lane in self.lanes:
            partition = lane.queue.partition
            changes.setdefault(partition, {}).update(lane.closing_changes(offsets[partition]))
        self.turns.host.commit(changes, offsets)


class Lane:
    """One federation's part in a turn: its records, and a Store of its state, which gives way as it is used.

    Quix joins keys with a bar, so ours get a backslash, which no name holds, instead.
    """

    def __init__(self, turn: Turn, queue: Queue, *, is_alone: bool) -> None:
        self.turn, self.queue, self._is_alone = turn, queue, is_alone
        self._stored = turn.turns.host.stored(queue.partition)
        self._prefix = (queue.key or b"") + b"|"
        self._changes: Changes = {}
        # The slash keeps the last part from ever being one of a federation's own keys.
        self._reached_key = b"\\reached|" + (queue.key or b"") + b"/"
        self._reached_value = self._stored(self._reached_key)
        offset, _, log_id = (self._reached_value or b"").partition(b" ")
        self._reached = int(offset) if log_id == turn.turns.log_id and offset.isdigit() else -1
        # A key that is no federation's gets nothing in the state. Its records are only sent on, which may be repeated.
        self.has_state = queue.is_long or self._reached_value is not None

    def messages(self) -> Iterator[Any]:
        """Take the records that are not counted yet. A lane that is alone goes on with those that arrive meanwhile."""
        turn, queue, turns = self.turn, self.queue, self.turn.turns
        take, held, monotonic = turns.backlog.take, queue.held, time.monotonic
        queue.is_long, planned, taken = False, queue.held_bytes, 0
        while held:
            message = take(queue)
            taken += size_of(message)
            if (offset := message.offset()) > self._reached:
                self._reached = offset
                yield message
            if taken >= planned and not self._is_alone:
                return
            if not held or monotonic() >= turn.look_at:
                if not self._goes_on(taken):
                    return
                turn.give_way()

    def put_off(self, message: Any) -> None:
        """Leave the last record that was taken, which asks for long work, for a turn of its own. Take no more."""
        self.turn.turns.backlog.put_back(self.queue, message)
        self._reached, self.queue.is_long = message.offset() - 1, True

    def next_message(self) -> Any:
        """The record that was put off, without taking it. Until it is taken, a failure has it come again."""
        return self.queue.held[0]

    def get(self, key: str) -> bytes | None:
        if time.monotonic() >= self.turn.look_at:
            self.turn.give_way()
        joined = self._prefix + key.replace("|", "\\").encode()
        return self._changes[joined] if joined in self._changes else self._stored(joined)

    def set(self, key: str, value: bytes | None) -> None:
        if time.monotonic() >= self.turn.look_at:
            self.turn.give_way()
        self._changes[self._prefix + key.replace("|", "\\").encode()] = value

    def delete(self, key: str) -> None:
        self.set(key, None)

    def stored_keys(self) -> Iterator[str]:
        """The committed keys of the federation's state."""
        first = prefix = self._prefix
        while keys := self.turn.turns.host.stored_keys(self.queue.partition, first, prefix[:-1] + b"}", 2000):
            first = keys[-1] + b"\0"
            self.turn.give_way()
            owned = (joined[len(prefix) :] for joined in keys)
            # What has a second bar is the state of a longer name.
            yield from (own.decode().replace("\\", "|") for own in owned if b"|" not in own)

    def discard(self) -> None:
        """Forget the changes since the last commit."""
        self._changes = {}

    def closing_changes(self, next_offset: int) -> Changes:
        """Hand over the changes for a commit after which the partition would be read from `next_offset`."""
        changes, self._changes = self._changes, {}
        is_ahead = self.has_state and self._reached >= next_offset
        value = b"%d %b" % (self._reached, self.turn.turns.log_id) if is_ahead else None
        if value != self._reached_value:
            changes[self._reached_key] = self._reached_value = value
        return changes

    def _goes_on(self, taken_bytes: int) -> bool:
        """Whether to take more, which is then in memory if there is any."""
        turn, queue, turns = self.turn, self.queue, self.turn.turns
        if self._is_alone and not queue.held:
            turn.fill(queue)
        if self._is_alone and (rank := rank_of(queue, taken_bytes)) > turn.rank:
            if rank >= turn.ceiling:
                return False
            turn.rank = rank
        return time.monotonic() - turn.began < _LONGEST_TURN_SECONDS and not turns.host.is_stopping()
