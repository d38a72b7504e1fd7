"""Shares one process's energy among its open spans, so that clients run as threads count it once."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from fedgauge.collectors.meters.idle import IdlePower, IdleWatch
from fedgauge.collectors.meters.meter import Device, Draw, Meter
from fedgauge.collectors.meters.time_share import TimeShare
from fedgauge.collectors.notices import doubt, listening


@dataclass(eq=False)
class Account:
    """What one span has used and not yet reported, and the meters' doubts about it."""

    draws: dict[Device, Draw] = field(default_factory=dict)
    doubts: set[str] = field(default_factory=set)


class Ledger:
    """One process's meters, whose readings it splits evenly among the open spans' accounts.

    `time_share` is told whether any span is open, for the meters that share by it. `doubts` hold for every reading.
    `idle` is told too, and measures the gaps.
    """

    def __init__(
        self,
        meters: Sequence[Meter],
        time_share: TimeShare | None = None,
        doubts: Sequence[str] = (),
        idle: IdleWatch | None = None,
    ) -> None:
        self.meters, self._time_share, self._doubts = meters, time_share, doubts
        self._idle = idle
        self._accounts: list[Account] = []
        self._read_at = [0.0] * len(meters)
        self._lock = threading.RLock()
        self.poll_seconds = min(meter.poll_seconds for meter in meters)

    def open(self) -> Account:
        """Open an account for a span, which shares in every reading from now on."""
        with self._lock:
            self.poll()
            account = Account(doubts=set(self._doubts))
            if self._time_share and not self._accounts:
                self._time_share.set_working(True)
            if self._idle and not self._accounts:
                self._idle.start_work()
            self._accounts.append(account)
            return account

    def poll(self) -> None:
        """Read the meters, and split the reading evenly. With no span open, it belongs to nobody."""
        with self._lock:
            for index in range(len(self.meters)):
                self._read(index)

    def keep_up(self) -> None:
        """Read only the meters that cannot wait for the next call."""
        with self._lock:
            for index, meter in enumerate(self.meters):
                if time.monotonic() - self._read_at[index] >= meter.poll_seconds - self.poll_seconds / 2:
                    self._read(index)
            if self._idle and self._accounts:
                self._idle.keep_working()

    def take(self, account: Account, *, close: bool) -> Account:
        """What the account has used since the last take."""
        with self._lock:
            try:
                self.poll()
            finally:
                if self._idle:
                    self._idle.keep_working(account.draws)
                if close:
                    self._accounts.remove(account)
                    if self._idle and not self._accounts:
                        self._idle.stop_work()
                    if self._time_share and not self._accounts:
                        self._time_share.set_working(False)
            taken, account.draws, account.doubts = Account(account.draws, account.doubts), {}, set()
            return taken

    def idle_power(self) -> IdlePower | None:
        """The machine's idle power, if it has been measured."""
        with self._lock:
            return self._idle.power() if self._idle else None

    def _read(self, index: int) -> None:
        self._read_at[index] = time.monotonic()
        with listening(self._share_doubt):
            try:
                draws = self.meters[index].read()
            except Exception as error:  # the other meters' readings still count
                doubt("a meter failed, so some energy is missing.", error)
                return
        for draw in draws:
            for account in self._accounts:
                before = account.draws.get(draw.device, Draw(draw.device, 0.0, worked=False))
                kwh = before.kwh + draw.kwh / len(self._accounts)
                account.draws[draw.device] = Draw(draw.device, kwh, before.worked or draw.worked)

    def _share_doubt(self, caveat: str) -> None:
        for account in self._accounts:
            account.doubts.add(caveat)
