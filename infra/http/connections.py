"""The service's open connections: how long each has kept it waiting, and which to close when there are too many."""

import logging
import socket
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

# A body or a reply that moves more slowly than this counts as idle, so a trickle keeps no connection open.
_SLOWEST_BYTES_PER_SECOND = 1_000
# A connection that has waited for less than this is not closed to make room, as its request may be on its way.
_GRACE_SECONDS = 0.5
# Room is made for this share of the cap at a time.
_ROOM_SHARE = 1 / 16

_log = logging.getLogger("fedgauge")


@dataclass(slots=True, eq=False)
class Connection:
    """One client's connection. While it `is_served`, the service is at work, and the client does not keep it idle."""

    socket: socket.socket
    address: str
    is_served: bool = False
    idle_seconds: float = 0.0

    def moved(self, size: int) -> None:
        """Note that this many bytes of a body or a reply have got through."""
        self.idle_seconds = max(0.0, self.idle_seconds - size / _SLOWEST_BYTES_PER_SECOND)

    def hang_up(self) -> None:
        """End it, whatever it is in the middle of. The event loop notices, and closes the socket."""
        self.idle_seconds = 0.0
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)


class Connections:
    """The open connections, of which there may be `most`. Each is closed once it has been idle for `idle_seconds`."""

    def __init__(self, most: int, idle_seconds: float) -> None:
        self._most, self._idle_seconds = most, idle_seconds
        self._open: list[Connection] = []
        self.is_crowded = False

    def add(self, connection: Connection) -> None:
        """Keep count of a new connection."""
        self._open.append(connection)

    def has_room(self) -> bool:
        """Whether another connection may be added."""
        if len(self._open) >= self._most:
            self._forget_closed()
        self.is_crowded = len(self._open) >= self._most
        return not self.is_crowded

    def pass_time(self, seconds: float) -> None:
        """Add to the idle time of each connection that waits for its client, and close those past the limit."""
        self._forget_closed()
        for connection in self._open:
            if not connection.is_served:
                connection.idle_seconds += seconds
                if connection.idle_seconds >= self._idle_seconds:
                    connection.hang_up()

    def make_room(self) -> None:
        """Close some idle connections: those of the address that has the most, and of those the longest idle."""
        waiting = [one for one in self._open if not one.is_served]
        counts = Counter(one.address for one in waiting)
        # An address with few is spared while one with many has connections that will soon be past their grace.
        many = max(counts.values(), default=0) / 2
        idle = [one for one in waiting if one.idle_seconds >= _GRACE_SECONDS and counts[one.address] >= many]
        idle.sort(key=lambda one: (counts[one.address], one.idle_seconds), reverse=True)
        for connection in idle[: 1 + int(self._most * _ROOM_SHARE)]:
            connection.hang_up()
        if idle:
            message = "At the limit of %d connections (--max-connections): closed idle ones, first those of %s."
            _log.warning(message, self._most, idle[0].address)

    def _forget_closed(self) -> None:
        self._open = [one for one in self._open if one.socket.fileno() >= 0]
