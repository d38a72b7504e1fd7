"""Which time a row's point gets. InfluxDB opens a shard for each week that has a point, and a sender chooses its dates.

A point has its row's own time in the *usual* weeks: those in which fedgauge can have been running, and a few others
that were opened for imports and wrong clocks. Rows of any other week are *folded* into one week of 1970. A row must
never move to another time, where it would count twice. So a run keeps each week in which it has points, and the
measurement `folded` lists the weeks that it does not get, even when the calendar comes to them.
"""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from fedgauge.infra.influx.client import Influx
from fedgauge.infra.influx.connection import ANY_TIME, rows_of
from fedgauge.infra.influx.lines import series_key
from fedgauge.model.rows import AggregateRow, FederationRow, PackedRow, PartRow, RejectedRow, RoundRow, ScoreRow

OTHER_WEEKS = 32
_OTHER_WEEKS_AT_ONCE = 12
_WEEK_NS = 7 * 86_400 * 10**9
# A shard begins on a Monday. Week 0, which takes the folded rows, begins on the first one of 1970.
_MONDAY_NS = 4 * 86_400 * 10**9
# 50,000,000 rounds fit into the week, and each has room for its sites.
_NS_PER_ROUND = 10**7
_FIRST_RELEASE_NS = int(datetime(2026, 12, 1, tzinfo=UTC).timestamp()) * 10**9
# InfluxDB's time ends in 2262. No event is so late, but a producer can give its record any time in the log.
_LAST_WEEK = 15_000
_WEEKS_BACK, _WEEKS_AHEAD = 4, 1
_REMEMBERED_SECONDS = 60
_DATED = '"federation", "round", "score", "region", "site_total", "rejected", "run"'

DatedRow = AggregateRow | ScoreRow


def week_of(stamp_ns: int) -> int:
    """The number of the week that a time is in."""
    return (stamp_ns - _MONDAY_NS) // _WEEK_NS


class Times:
    """The times of some rows' points. `folded` has the weeks to fold, of each federation that has any."""

    def __init__(self, folded: Mapping[str, set[int]]) -> None:
        self._folded = folded

    def of(self, row: DatedRow) -> int:
        """The time of a row's point, in nanoseconds. Folded rounds are in their order."""
        if not self._folded or week_of(row.stamp_ns) not in self._folded.get(row.federation or "", ()):
            return row.stamp_ns
        match row:
            case RoundRow() | ScoreRow():
                return _MONDAY_NS + row.round * _NS_PER_ROUND
            case PackedRow() | PartRow():
                return _MONDAY_NS + (row.round or 0) * _NS_PER_ROUND + row.number % _NS_PER_ROUND
            case RejectedRow():
                return _MONDAY_NS + row.stamp_ns % _WEEK_NS
            case FederationRow():
                return _MONDAY_NS


class Dates:
    """Gives out the weeks. All that it knows is read from the database, so any process agrees."""

    def __init__(self, influx: Influx) -> None:
        self._influx = influx
        self._lock = threading.Lock()
        self._forget_at = -math.inf
        self._calendar = range(0)
        self._opened: set[int] = set()
        self._exceptions: set[str] = set()  # the runs that have folded a week that is usual now
        self._is_folded: defaultdict[str, dict[int, bool]] = defaultdict(dict)

    def choose(self, rows: Iterable[DatedRow]) -> Times:
        """The times at which to write some rows."""
        weeks: defaultdict[str, set[int]] = defaultdict(set)
        for name, week in {(row.federation, (row.stamp_ns - _MONDAY_NS) // _WEEK_NS) for row in rows}:
            weeks[name or ""].add(week)
        folded = {}
        with self._lock:
            self._refresh()
            for name, own in weeks.items():
                if name in self._exceptions or not all(map(self._is_usual, own)):
                    known = self._is_folded[name]
                    if unknown := own - known.keys():
                        # Folded rows are in week 0, and must not pass for a sign that the run has that week.
                        known |= self._decide(name, unknown | ({0} - known.keys()))
                    if any(map(known.get, own)):
                        folded[name] = {week for week in (0, *own) if known[week]}
            # Each time, in case the database has been lost; and before the rows, which another process may then score.
            self._influx.write(
                b"%b week=%d %d" % (series_key("folded", federation=name), week, _MONDAY_NS + 1 + week)
                for name, own in folded.items()
                for week in own
            )
        return Times(folded)

    def forget(self, federation: str) -> None:
        """Have the weeks of a run read again."""
        with self._lock:
            self._is_folded.pop(federation, None)

    def _is_usual(self, week: int) -> bool:
        return week in self._calendar or week in self._opened

    def _refresh(self) -> None:
        now = week_of(time.time_ns())
        calendar = range(min(week_of(_FIRST_RELEASE_NS), now - _WEEKS_BACK), now + _WEEKS_AHEAD + 1)
        if calendar == self._calendar and time.monotonic() < self._forget_at:
            return
        opened = self._read_opened()
        usual = [f'("week" >= {calendar[0]} AND "week" <= {calendar[-1]})', *(f'"week" = {week}' for week in opened)]
        query = f'SELECT count("week") FROM "folded" WHERE ({" OR ".join(usual)}) AND {ANY_TIME} GROUP BY "federation"'
        self._exceptions = {table.tags.get("federation", "") for table in self._influx.tables([query])[0]}
        self._calendar, self._opened, self._forget_at = calendar, opened, time.monotonic() + _REMEMBERED_SECONDS
        self._is_folded.clear()

    def _read_opened(self) -> set[int]:
        return {int(week) for _, week in self._influx.query(f'SELECT "week" FROM "opened" WHERE {ANY_TIME}')}

    def _decide(self, federation: str, weeks: set[int]) -> dict[int, bool]:
        """Whether each of a run's weeks is folded."""
        possible = {week for week in weeks if week <= _LAST_WEEK}
        used = [
            f'SELECT count("written") FROM {_DATED} WHERE "federation" = $name AND '
            f"time >= {max(0, _MONDAY_NS + min(some) * _WEEK_NS)} AND time < {_MONDAY_NS + (max(some) + 1) * _WEEK_NS} "
            "GROUP BY time(1w, 4d) fill(none)"
            for some in (possible & {0}, possible - {0})
            if some
        ]
        # In the reverse of the order of writing.
        listed = f'SELECT "week" FROM "folded" WHERE "federation" = $name AND {ANY_TIME}'
        *counts, listing = self._influx.tables([*used, listed], name=federation)
        folded = {int(week) for _, week in rows_of(listing)}
        kept = {week_of(start) for tables in counts for start, _ in rows_of(tables)} | set(self._calendar)
        if wanted := possible - folded - kept - {0}:
            kept |= self._open(wanted, most=0 if folded else _OTHER_WEEKS_AT_ONCE)
        return {week: week in folded or week not in kept for week in weeks}

    def _open(self, wanted: set[int], most: int) -> set[int]:
        """Open up to `most` weeks for everyone, the nearest to the present first. Returns all the opened ones."""
        opened, now = self._read_opened(), time.time_ns()
        nearest = sorted(wanted - opened, key=lambda week: abs(week - week_of(now)))
        new = nearest[: max(0, min(most, OTHER_WEEKS - len(opened)))]
        self._influx.write(b"opened week=%d %d" % (week, now + serial) for serial, week in enumerate(new))
        if new:
            self._forget_at = -math.inf
        return opened | set(new)
