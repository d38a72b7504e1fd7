"""Which federations have records waiting in the log, and whose turn is next."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter

# A quick lane lets later ones pass for this long for each record that it has, up to a limit.
_SECONDS_PER_RECORD, _MOST_SECONDS = 0.01, 2.0


@dataclass(slots=True, eq=False)
class Lane:
    """A federation's waiting records, none of which is before the position `first` or after `last`."""

    name: str
    first: int
    last: int
    due: float = 0.0  # its place among the quick lanes
    erasing: tuple[object, Iterator[None]] | None = None  # what tells a deletion apart, and the rest of its steps
    aside_until: float = 0.0


class Lanes:
    """Two queues: the `quick` lanes, which have just begun to wait, and the `slow` ones, that one turn did not empty.

    The quick go first, and the short among them, so a live run waits for one turn however many others have a backlog.
    A lane is in neither queue during its turn, or while it is set aside. One with nothing waiting is not kept.
    """

    def __init__(self) -> None:
        self.seen = 0  # the lanes cover the log up to here
        self.by_name: dict[str, Lane] = {}
        self.quick: list[Lane] = []
        self.slow: deque[Lane] = deque()
        self.aside: list[Lane] = []

    def add(self, name: str, first: int, last: int, count: int, now: float) -> None:
        """Note that a federation has `count` records from the position `first` to `last`."""
        if (lane := self.by_name.get(name)) is None:
            lane = self.by_name[name] = Lane(name, first, last)
            self.quick.append(lane)
        lane.last = max(lane.last, last)
        lane.due = lane.due or now + min(count * _SECONDS_PER_RECORD, _MOST_SECONDS)

    def next_quick(self) -> Lane:
        """Take the quick lane whose turn it is."""
        self.quick.remove(lane := min(self.quick, key=attrgetter("due")))
        lane.due = 0.0
        return lane

    def emptied(self, lane: Lane, up_to: int) -> None:
        """End a turn after which a lane is counted up to `up_to`, which was its last record when the turn began."""
        if lane.last <= up_to:
            del self.by_name[lane.name]
        else:
            lane.first = max(lane.first, up_to + 1)
            self.quick.append(lane)

    def put_back(self, lane: Lane, counted: int = 0) -> None:
        """End a turn that has left work. The lane is known to be counted up to `counted`."""
        lane.first = max(lane.first, counted + 1)
        self.slow.append(lane)

    def set_aside(self, lane: Lane, until: float) -> None:
        """End a turn in which nothing could be done, and give the lane no other before a time."""
        lane.aside_until = until
        self.aside.append(lane)

    def bring_back(self, now: float) -> None:
        """Queue the lanes whose time aside is over."""
        self.slow.extend(lane for lane in self.aside if lane.aside_until <= now)
        self.aside = [lane for lane in self.aside if lane.aside_until > now]

    def counted(self) -> int:
        """The position up to which nothing waits."""
        return min((lane.first - 1 for lane in self.by_name.values()), default=self.seen)
