"""Finding the rows that InfluxDB refuses, and keeping a note of them in the measurement `refused`.

That has no tags, so a database without room for another series still takes a note.
"""

import logging
import math
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from fedgauge.errors import UnavailableError
from fedgauge.infra.influx.connection import ANY_TIME, TOO_LARGE, Connection, RefusedError
from fedgauge.infra.influx.lines import owner, quoted
from fedgauge.model.rows import RejectedRow

# The measurements whose rows a run's figures are made of. A note on any other is about all federations together.
_OF_A_RUN = ("federation", "round", "site", "region", "site_total", "region_total", "score", "rejected")
_SAMPLE_BYTES = 4_000
# Whatever finds a request of this size too large is out of order, and the rows must wait for it.
_SMALL_BYTES = 16_000
_LOG_SECONDS = 60
_RESERVE_SECONDS = 3600

_log = logging.getLogger("fedgauge")


class Refusal(NamedTuple):
    """That at least `rows` writes to a measurement were refused. `sample` is the start of a line that was sent."""

    federation: str
    measurement: str
    rows: int
    cause: str
    sample: str = ""

    def __str__(self) -> str:
        return f"InfluxDB refused {self.rows:,} or more rows of `{self.measurement}`: {self.cause}."


class Refusals:
    """A database's notes: one for each federation and measurement that has had a refusal, until it is forgotten."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._reserve_at = -math.inf
        self._logged_at = -math.inf

    def reserve(self) -> None:
        """Make the notes' series while there is room for it, and again in case the database has been lost."""
        if time.monotonic() > self._reserve_at:
            with suppress(RefusedError):
                self._connection.store([b"refused rows=0"])
            self._reserve_at = time.monotonic() + _RESERVE_SECONDS

    def set_aside(self, lines: Sequence[bytes], error: RefusedError) -> None:
        """After `error`, store all of `lines` that can be stored, and report the others."""
        by_note: dict[tuple[str, str], Refusal] = {}
        for one in self._search(sorted(lines, key=owner), error):
            key = (one.federation if one.measurement in _OF_A_RUN else "", one.measurement)
            by_note[key] = one._replace(federation=key[0], rows=one.rows + (by_note[key].rows if key in by_note else 0))
        if by_note:
            with self._lock:
                self._report(list(by_note.values()))

    def of(self, federation: str) -> list[Refusal]:
        """The notes on a federation."""
        return [note for _, note in self._notes('"name" = $name', name=federation)]

    def newest(self, limit: int) -> list[RejectedRow]:
        """The newest notes, as dead letters."""
        return [
            RejectedRow(
                note.federation or None, f"refused/{stamp_ns}", str(note), note.sample.encode(), stamp_ns=stamp_ns
            )
            for stamp_ns, note in self._notes(order=f"ORDER BY time DESC LIMIT {int(limit)}")
        ]

    def forget(self, federation: str) -> None:
        """Blank a federation's notes. DELETE cannot choose by a field."""
        notes = self._notes('"name" = $name', name=federation)
        self._connection.store(_line(Refusal("", "", 0, ""), stamp_ns) for stamp_ns, _ in notes)

    def _search(self, lines: Sequence[bytes], error: RefusedError) -> Iterator[Refusal]:
        """Halve refused lines, which are sorted by owner, until it is clear whose they are."""
        if error.cause == TOO_LARGE and len(lines) == 1 and len(lines[0]) < _SMALL_BYTES:
            raise UnavailableError(str(error))
        # Where it counts the lines that it dropped, it has stored the others.
        if error.dropped >= len(lines) or len(lines) == 1 or (error.dropped and owner(lines[0]) == owner(lines[-1])):
            for (measurement, federation), grouped in groupby(lines, owner):
                own = list(grouped)
                sample = own[0][:_SAMPLE_BYTES].decode(errors="ignore")
                yield Refusal(federation, measurement, min(len(own), error.dropped or 1), error.cause, sample)
            return
        middle = _boundary(lines)
        for half in (lines[:middle], lines[middle:]):
            try:
                self._connection.store(half)
            except RefusedError as again:
                yield from self._search(half, again)

    def _report(self, refusals: Sequence[Refusal]) -> None:
        query = f'SELECT "name", "of", "rows" FROM "refused" WHERE "rows" > 0 AND {ANY_TIME}'
        known = {(name or "", of): (stamp_ns, rows) for stamp_ns, name, of, rows in self._connection.query(query)}
        new = [one for one in refusals if one[:2] not in known]
        now, lines = time.time_ns(), []
        for serial, one in enumerate(refusals):
            stamp_ns, rows = known.get(one[:2], (now + serial, 0))
            lines.append(_line(one._replace(rows=one.rows + int(rows)), stamp_ns))
        try:
            self._connection.store(lines)
        except RefusedError:
            new = []  # or each write would be logged
        if new or time.monotonic() - self._logged_at > _LOG_SECONDS:
            self._logged_at, first = time.monotonic(), (new or refusals)[0]
            whose = f"{first.federation!r}: " if first.federation else ""
            more = f" There were {len(refusals) - 1:,} more such refusals." if len(refusals) > 1 else ""
            _log.warning("%s%s They are set aside: see `fedgauge rejected`.%s", whose, first, more)

    def _notes(self, condition: str = "true", order: str = "", **parameters: str) -> list[tuple[int, Refusal]]:
        where = f'"rows" > 0 AND {condition} AND {ANY_TIME} {order}'
        query = f'SELECT "name", "of", "rows", "cause", "sample" FROM "refused" WHERE {where}'
        return [
            (stamp_ns, Refusal(name or "", of, int(rows), cause, sample or ""))
            for stamp_ns, name, of, rows, cause, sample in self._connection.query(query, **parameters)
            if of and rows and cause  # or else it is still being written
        ]


def _boundary(lines: Sequence[bytes]) -> int:
    """Where to halve some lines: between two owners, if they have several."""
    middle = len(lines) // 2
    between = (index for index in range(1, len(lines)) if owner(lines[index - 1]) != owner(lines[index]))
    return min(between, key=lambda index: abs(index - middle), default=middle)


def _line(note: Refusal, stamp_ns: int) -> bytes:
    texts = tuple(quoted(text.encode()) for text in (note.federation, note.measurement, note.cause, note.sample))
    return b'refused name="%b",of="%b",cause="%b",sample="%b"' % texts + b",rows=%d %d" % (note.rows, stamp_ns)
