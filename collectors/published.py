"""Running sums of the energy and traffic that this process has published, from which `Collector.status` starts."""

import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from fedgauge.settings import Settings

_KEPT_WITHOUT_COLLECTORS = 32


class Usage(NamedTuple):
    """Computing, and traffic that is not priced yet, since the service may have its own figure for a byte."""

    kwh: float = 0.0
    grams: float = 0.0
    bytes: float = 0.0
    bytes_by_intensity: float = 0.0  # each byte times its grid's g/kWh

    def plus(self, other: "Usage") -> "Usage":
        """The sum of the two."""
        return Usage(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def priced(self, kwh_per_byte: float) -> tuple[float, float]:
        """The kWh and the grams, with those of the traffic."""
        return self.kwh + self.bytes * kwh_per_byte, self.grams + self.bytes_by_intensity * kwh_per_byte


class Published(NamedTuple):
    """A process's sums at one moment.

    No batch is in the spool before it is in `begun`, or in `spooled` before it is in the spool. `attempt` rises, and
    the sums start again, when the process runs the federation anew.
    """

    attempt: int = 0
    round: int = 0
    begun: Usage = Usage()
    spooled: Usage = Usage()


class Account:
    """What all of a process's collectors have published for one federation and destination.

    `now` is replaced as a whole, so it can be read without the lock.
    """

    def __init__(self) -> None:
        self.now, self.lock = Published(), threading.Lock()
        self.last_rounds: dict[str, int] = {}  # by site
        self.pollers: dict[object, Any] = {}  # made by `status`, so that they last as long as the sums


class Contributor:
    """One collector's access to its process's account.

    A second collector for a site either goes on with the run or, as when a notebook's cell is run again, starts it
    anew, perhaps after `fedgauge delete`. Its first round tells which. Until then `undecided_at` has the sums that it
    found.
    """

    def __init__(self, federation: str, site: str, settings: Settings) -> None:
        self.pid, self._site, self.is_closed, self.joined_at = os.getpid(), site, False, time.monotonic()
        self.account = _account((self.pid, federation, settings.url or settings.data_dir, settings.topic_prefix))
        self.undecided_at = self.account.now if site in self.account.last_rounds else None

    @contextmanager
    def publishing(self, round: int, usage: Usage) -> Iterator[None]:
        """Add the usage of the batch that the block spools."""
        account = self.account
        with account.lock:
            now = account.now
            if self.undecided_at and round < account.last_rounds.get(self._site, 0):
                now, account.last_rounds = Published(now.attempt + 1), {}
            account.last_rounds[self._site] = max(round, account.last_rounds.get(self._site, 0))
            account.now = now._replace(round=max(round, now.round), begun=now.begun.plus(usage))
            self.undecided_at, self.is_closed = None, False
        yield
        with account.lock:
            if account.now.attempt == now.attempt:
                account.now = account.now._replace(spooled=account.now.spooled.plus(usage))

    def close(self) -> None:
        """Stop any reading of the totals on this collector's behalf."""
        self.is_closed = True
        for poller in list(self.account.pollers.values()):
            poller.release(self)


# The key has the process's id, since a forked child has published nothing.
_ACCOUNTS: WeakValueDictionary[object, Account] = WeakValueDictionary()
# A loop may make a collector for each round.
_RECENT: deque[Account] = deque(maxlen=_KEPT_WITHOUT_COLLECTORS)


def _account(key: object) -> Account:
    new = Account()
    if (account := _ACCOUNTS.setdefault(key, new)) is new:
        _RECENT.append(account)
    return account
