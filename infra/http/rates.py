"""A limit on how fast each sender may use something."""

import threading
import time
from collections.abc import Callable, Hashable

from fedgauge.infra.http.limits import BURST_SECONDS

_FEWEST_KEPT = 1024


class Rate:
    """A token bucket for each sender, which refills at `per_second`. A rate of 0 limits nothing.

    A sender may overdraw it, and then waits until the debt is paid. So a request of any size passes in the end, and
    its cost need not be known before it is let in.
    """

    def __init__(self, per_second: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.per_second, self._clock = per_second, clock
        self._full_at: dict[Hashable, float] = {}
        self._most_kept = _FEWEST_KEPT
        self._lock = threading.Lock()

    def __len__(self) -> int:
        """The number of senders that are remembered."""
        return len(self._full_at)

    def wait(self, sender: Hashable) -> float:
        """The seconds until a sender is within the limit, or 0 if it is now."""
        now = self._clock()
        return max(0.0, self._full_at.get(sender, now) - now - BURST_SECONDS)

    def charge(self, sender: Hashable, amount: float) -> None:
        """Take an amount out of a sender's bucket."""
        if not self.per_second:
            return
        with self._lock:
            now = self._clock()
            self._full_at[sender] = max(self._full_at.get(sender, now), now) + amount / self.per_second
            if len(self._full_at) > self._most_kept:
                self._full_at = {one: at for one, at in self._full_at.items() if at > now}
                self._most_kept = max(_FEWEST_KEPT, 2 * len(self._full_at))
