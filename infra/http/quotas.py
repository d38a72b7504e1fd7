"""Telling senders apart, and holding each to its own limits, past which it is answered 429."""

import asyncio
import json
import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from fastapi import HTTPException, Request

from fedgauge.infra.http.access import ANY_FEDERATION
from fedgauge.infra.http.limits import (
    MAX_FEDERATION_BYTES_AT_ONCE,
    MAX_SENDER_BYTES_AT_ONCE,
    SMALL_BODY_BYTES,
    Limits,
)
from fedgauge.infra.http.rates import Rate

_FEDERATION = re.compile(rb'"federation"\s{0,20}:\s{0,20}("(?:[^"\\]|\\.){1,1600}")')
# The time to find an invalid line's faults grows with its length, so a long one counts as several.
_BYTES_PER_INVALID_LINE = 2_000
_REFUSED_LINE_FACTOR = 20
_IMPORT_PIECE_BYTES = range(2_000_001, 3_000_000)
# Well within the 30 s after which a released client gives a request up.
_LONGEST_DELAY_SECONDS = 20

_log = logging.getLogger("fedgauge")


class Sender(NamedTuple):
    """One address that writes to one federation with one token. The token is known by what it may write to."""

    address: str
    federation: str | None
    writable: frozenset[str]

    @classmethod
    def of(cls, request: Request, writable: set[str], beginning: bytes | bytearray) -> "Sender":
        """A request's sender, by the first federation that the `beginning` of its body names."""
        federation = None
        if named := _FEDERATION.search(beginning, 0, SMALL_BODY_BYTES):
            with suppress(ValueError):
                federation = json.loads(named[1])
        if writable.isdisjoint((federation, ANY_FEDERATION)):
            federation = None  # or each invented name would have limits of its own
        return cls(request.client.host if request.client else "", federation, frozenset(writable))

    @property
    def team(self) -> Hashable:
        """What the senders of one federation have in common."""
        return self.federation or self.writable


class Quotas:
    """What each sender has used of its limits. Every refusal is an HTTPException that names the limit."""

    def __init__(self, limits: Limits) -> None:
        self._requests = Rate(limits.requests_per_second)
        self._megabytes = Rate(limits.megabytes_per_second)
        self._invalid_lines = Rate(limits.invalid_lines_per_second)
        self._held: Counter[Hashable] = Counter()

    def admit(self, sender: Sender) -> None:
        """Count a request, unless its sender is past the rate of requests or of bytes."""
        _check(sender, self._megabytes, "MB a second (--max-megabytes-per-second)")
        _check(sender, self._requests, "requests a second (--max-requests-per-second)")
        self._requests.charge(sender, 1)

    async def pace_an_import(self, sender: Sender, request: Request, size: int) -> None:
        """Hold back the receipt for a piece of an import until its next piece would be admitted.

        An earlier release's `import` ends at a 429 and begins again from the start, so it would never get through.
        """
        if size in _IMPORT_PIECE_BYTES and request.headers.get("content-type") == "application/x-ndjson":
            wait = max(self._megabytes.wait(sender), self._invalid_lines.wait(sender))
            await asyncio.sleep(min(wait, _LONGEST_DELAY_SECONDS))

    @contextmanager
    def body(self, sender: Sender) -> Iterator[Callable[[int], None]]:
        """Count a body as being in memory for the length of the block, which tells its size whenever that grows."""
        limits = [
            (sender, MAX_SENDER_BYTES_AT_ONCE, "sender"),
            (sender.team, MAX_FEDERATION_BYTES_AT_ONCE, "federation"),
        ]
        held = 0

        def grow_to(size: int) -> None:
            nonlocal held
            for holder, most, name in limits:
                if size > SMALL_BODY_BYTES and self._held[holder] + size - held > most:
                    raise _refusal(sender, f"A {name} may have {most:,} bytes of bodies under way at once.", 1)
            self._megabytes.charge(sender, (size - held) / 1e6)
            self._held.update({holder: size - held for holder, _, _ in limits})
            held = size

        try:
            yield grow_to
        finally:
            for holder, _, _ in limits:
                self._held[holder] -= held
                if not self._held[holder]:
                    del self._held[holder]

    def count_invalid(self, sender: Sender, line: bytes, *, is_first: bool) -> None:
        """Count an invalid line. Only the first of a body can be refused, so a body is never cut short by the rate."""
        if is_first and self._invalid_lines.wait(sender):
            # Finding that it is invalid has already cost far more than a valid line of its size does.
            self._megabytes.charge(sender, _REFUSED_LINE_FACTOR * len(line) / 1e6)
            _check(sender, self._invalid_lines, "invalid lines a second (--max-invalid-lines-per-second)")
        self._invalid_lines.charge(sender, math.ceil(len(line) / _BYTES_PER_INVALID_LINE))


def _check(sender: Sender, rate: Rate, unit: str) -> None:
    if wait := rate.wait(sender):
        raise _refusal(sender, f"A sender may send {rate.per_second:,g} {unit}.", math.ceil(wait))


def _refusal(sender: Sender, limit: str, seconds: int) -> HTTPException:
    _log.warning("Refused batches for %.130r from %.50r. %s", sender.federation, sender.address, limit)
    return HTTPException(429, f"{limit} Nothing was stored. Try again in {seconds} s.", {"Retry-After": str(seconds)})
