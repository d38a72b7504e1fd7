"""The HTTP service's limits on size, rate and connections. docs/security.md states them."""

import math
import sys
from dataclasses import dataclass

from fedgauge.errors import SettingsError

MAX_BODY_BYTES = 16_000_000
MAX_BODY_LINES = 100_000
# Released collectors send 500 lines at most and cannot split a body, so a lower limit could block their spools.
MAX_INVALID_LINES = 1_000
# A body up to this size takes a few milliseconds, so it waits for no large one and is not limited as they are.
SMALL_BODY_BYTES = 65_536
MAX_SENDER_BYTES_AT_ONCE = 64_000_000
MAX_FEDERATION_BYTES_AT_ONCE = 256_000_000
# A sender that has been quiet may use this many seconds of each rate at once.
BURST_SECONDS = 10

_DEFAULT_CONNECTIONS = 4096
# For the stores, the brokers and the files that a request opens.
_RESERVED_DESCRIPTORS = 128


@dataclass(frozen=True, slots=True)
class Limits:
    """The limits that an operator may change. Each rate is for one sender, and 0 switches it off."""

    requests_per_second: float = 200
    megabytes_per_second: float = 8
    invalid_lines_per_second: float = 200
    connections: int | None = None  # None for as many as `ulimit -n` leaves room for
    idle_seconds: float = 15

    def __post_init__(self) -> None:
        rates = (self.requests_per_second, self.megabytes_per_second, self.invalid_lines_per_second)
        if not all(map(math.isfinite, (*rates, self.idle_seconds))):
            raise SettingsError("A limit must be a finite number. A rate of 0 is no limit.")
        if self.connections:
            self.most_connections()

    def most_connections(self) -> int:
        """The cap on open connections. Raises SettingsError if the process may not open the number that was set."""
        if (descriptors := _descriptor_limit()) is None:
            return self.connections or _DEFAULT_CONNECTIONS
        room = max(descriptors - _RESERVED_DESCRIPTORS, descriptors // 4)
        if self.connections and self.connections > room:
            raise SettingsError(
                f"--max-connections: this process may open {descriptors:,} files, which leaves room for {room:,} "
                "connections. Raise `ulimit -n`, or ask for fewer."
            )
        return self.connections or min(_DEFAULT_CONNECTIONS, descriptors * 3 // 4, room)


def _descriptor_limit() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return None if soft == resource.RLIM_INFINITY else soft


DEFAULT_LIMITS = Limits()
