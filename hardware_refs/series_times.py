"""The period that each row of a grid series is for, from whichever of its columns tell the time."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from itertools import pairwise
from zoneinfo import ZoneInfo

from fedgauge.errors import InputError
from fedgauge.hardware_refs.series_headings import Claim, Meaning, vocabulary, words
from fedgauge.hardware_refs.tabular import Sheet
from fedgauge.hardware_refs.timestamps import column_times, possible_times

_HOUR = vocabulary(r"hours?|hr|he|heures?|stunde|h?ora|uur|godzina|timme|time|(uhr)?zeit|tijd|tid|時刻|時間|时间")
_START = vocabulary(r"from|start\w*|begin\w*|von|debut|desde|inicio|inizio|fra")
_END = vocabulary(r"to|ende?|ending|end(time|date)|he|until|stop|bis|fine?|hasta|til")
_DATE = vocabulary(
    r"date(time)?|timestamp|ts|day|period\w*|interval|mtu|minutes\d+|datum|zeit\w+|horodat\w+|fecha|dato|^data$|utc"
    r"|日付|日時|日期"
)
_BOOKKEEPING = vocabulary(r"updated?|created|generated|published|issued?|retrieved|fetched|modified|model|version")

_RANGE = re.compile(r"\s+(?:-|to|bis|à)\s+|\s*[\u2013\u2014]\s*|(?<=[\dZ])/(?=\d{4}-)")
_TIGHT_RANGE = re.compile(r"(?P<start>(.*[ T])?(?P<clock>\d\d?(:\d\d)?))-(?P<end>\d\d?(:\d\d)?)")
_CLOCK = re.compile(r"(\d\d?)(?: ?[:.h] ?(\d\d)?(?::00)?|\.0)?(?: ?(?:uhr|h))?( ?[ap]m)?", re.IGNORECASE)
_ZONE_NOTE = re.compile(r"\s*\(([^)]*)\)")

_OFFSET = re.compile(r"(?:UTC|GMT) ?([+-]\d\d?)(?::?([0-5]\d))?", re.IGNORECASE)
_NAMED_ZONE = re.compile(r"\b[A-Z][a-z]+(?:/[A-Z][A-Za-z_]+)+")
_CENTRAL_EUROPE = re.compile(r"CET ?/ ?CEST|MEZ ?/ ?MESZ|\b(Hour|Minutes\d+)DK\b")
_UTC = vocabulary("utc|gmt")
_LOCAL = vocabulary(r"lo[ck]al\w*|ortszeit|[cew]es?t|mes?z|[bijk]st|[ecmp][sd]t|ae[sd]t")
_HARMLESS_NOTE = re.compile(r"z|iso.*|unix.*|epoch|m?s|start|end|from|to|[dmyhsjt\W]+", re.IGNORECASE)

_LONE_ROW_SECONDS = 3600
_DAY = timedelta(days=1)


def names_a_time(heading: str) -> bool:
    """Whether a heading has a word for a date, a time or a period."""
    return any(word.search(words(heading)) for word in (_HOUR, _START, _END, _DATE))


def is_time(cell: str) -> bool:
    """Whether a cell holds a date or a period."""
    return bool(possible_times(_RANGE.split(_ZONE_NOTE.sub("", cell))[0]) or _TIGHT_RANGE.fullmatch(cell))


@dataclass(frozen=True, slots=True)
class _Times:
    """A column of dates or times of day, or one side of a column of periods. `sheet` has it as its only column."""

    sheet: Sheet
    is_end: bool
    zone_hint: str

    @property
    def sample(self) -> str:
        return next((row[0] for _, row in self.sheet.rows if row[0]), "")

    @property
    def is_dated(self) -> bool:
        # A bare number is a time only under a heading that says so.
        bare = re.fullmatch(r"[\d.,]{5}\d*([.,]\d+)?", self.sample) and self.sample.count(".") < 2
        return bool(possible_times(self.sample)) and (names_a_time(self.sheet.header[0]) or not bare)

    @property
    def is_clock(self) -> bool:
        with suppress(ValueError):
            _clock(self.sample)
            return ":" in self.sample or bool(_HOUR.search(words(self.sheet.header[0])))
        return False

    @property
    def rank(self) -> tuple[bool, ...]:
        """Lower is better: one that is called a time, has its hour, has its zone, and is called the start."""
        heading, zoned = self.sheet.header[0], any(each.tzinfo for each in possible_times(self.sample))
        signs = (zoned or ":" in self.sample, zoned or _UTC.search(words(heading)), _START.search(words(heading)))
        return not names_a_time(heading), *(not sign for sign in signs)

    def times_of_day(self) -> list[tuple[timedelta, tzinfo | None]]:
        return self.sheet.parsed(0, [_clock], "{} is not a time of day. Write it as 10:00.")[0]


def row_periods(sheet: Sheet, warn: Callable[[str], None]) -> list[tuple[float, float]]:
    """Each row's start and end, in Unix seconds. Raises InputError."""
    found = [times for index in range(len(sheet.header)) for times in _sides(sheet, index)]
    found.sort(key=lambda times: times.rank)
    dated, clocks = [t for t in found if t.is_dated], [t for t in found if t.is_clock]
    if not dated:
        if found and names_a_time(found[0].sheet.header[0]):
            column_times(found[0].sheet, 0)  # names the cell that is no time
        raise InputError(f"{sheet.path}: no column holds dates. It has {', '.join(map(repr, sheet.header))}.")
    date = min(dated, key=lambda times: times.is_end)
    times, last = _joined(date, min(clocks, key=lambda times: times.is_end, default=None))
    naive = next((line for (line, _), each in zip(sheet.rows, times, strict=True) if not each.tzinfo), None)
    if naive is not None:
        stated = {f"({cell})" for name in ("time zone", "tz") for cell in sheet.cells(name) if cell}
        hint = " ".join([date.zone_hint, last.zone_hint, *(stated if len(stated) == 1 else ())])
        times = _in_zone(times, _zone(hint, date.sheet, naive, warn))
    seconds = [each.timestamp() for each in times]
    if last.is_end:
        return [(-end, -start) for start, end in _until_next([-end for end in seconds])]
    with suppress(InputError):  # an end that cannot be read is not needed
        lengths = _stated_lengths(times, *(next((t for t in group if t.is_end), None) for group in (dated, clocks)))
        if lengths and min(lengths) > 0:
            return [(start, start + length) for start, length in zip(seconds, lengths, strict=True)]
    return _until_next(seconds)


def _sides(sheet: Sheet, index: int) -> list[_Times]:
    heading = sheet.header[index]
    text, first = words(heading), next((row[index] for _, row in sheet.rows if row[index]), "")
    if _BOOKKEEPING.search(text) or Meaning(text).claim is not Claim.NONE:
        return []
    if not (names_a_time(heading) or is_time(first) or ":" in first):
        return []
    hint = " ".join([heading, *(note[0] for note in _ZONE_NOTE.finditer(first))])
    cells = [_ZONE_NOTE.sub("", row[index]) if "(" in row[index] else row[index] for _, row in sheet.rows]
    pairs = _tight_ranges(cells) if _TIGHT_RANGE.match(first) else None
    if pairs is None:
        pairs = [*map(_RANGE.split, cells)] if _RANGE.search(first) else [[cell] for cell in cells]

    def side(position: int, is_end: bool) -> _Times:
        rows = [(line, [pair[position]]) for (line, _), pair in zip(sheet.rows, pairs, strict=True)]
        return _Times(replace(sheet, header=[heading], rows=rows), is_end, hint)

    if any(len(pair) > 1 for pair in pairs):
        return [side(0, False), side(-1, True)]
    return [side(0, bool(_END.search(text) and not _START.search(text)))]


def _tight_ranges(cells: Sequence[str]) -> list[list[str]] | None:
    """Reads `10:00-11:00`. After a date that may be an offset, but a column has at most two of those."""
    found = [match for cell in cells if (match := _TIGHT_RANGE.fullmatch(cell))]
    if not found or len(found) < len(cells):
        return None
    try:
        hourly = all((_clock(m["end"])[0] - _clock(m["clock"])[0]) % _DAY <= timedelta(hours=1) for m in found)
    except ValueError:
        return None
    ends = len({match["end"] for match in found})
    if ends > 2 or found[0]["start"] == found[0]["clock"] or (hourly and (ends > 1 or "T" not in cells[0])):
        return [[match["start"], match["end"]] for match in found]
    return None


def _joined(date: _Times, clock: _Times | None) -> tuple[list[datetime], _Times]:
    """Each row's time, and the column that gave its hour. Only bare dates get the clock's times."""
    days = column_times(date.sheet, 0)
    if not clock or any(day.time() != time() for day in days):
        return days, date
    read = clock.times_of_day()
    hours = {since for since, _ in read}
    if _DAY in hours and timedelta() not in hours:  # markets count the hours from 1 to 24
        clock = replace(clock, is_end=True)
    pairs = zip(days, read, strict=True)
    return [(day + since).replace(tzinfo=zone or day.tzinfo) for day, (since, zone) in pairs], clock


def _in_zone(times: Sequence[datetime], zone: tzinfo) -> list[datetime]:
    """When the clocks go back, the second 02:00 is the later one."""
    seen: set[datetime] = set()
    placed = []
    for each in times:
        placed.append(each.replace(tzinfo=each.tzinfo or zone, fold=int(each in seen)))
        seen.add(each)
    return placed


@lru_cache(maxsize=2048)
def _clock(cell: str) -> tuple[timedelta, tzinfo | None]:
    """The time since midnight, and its zone if it has one. Raises ValueError."""
    if found := _CLOCK.fullmatch(cell):
        cell = f"{int(found[1]):02}:{found[2] or '00'} {(found[3] or '').strip()}".strip()
    if cell == "24:00":
        return _DAY, None
    (when,) = possible_times(f"2000-01-01 {cell}" if ":" in cell else "")
    return timedelta(hours=when.hour, minutes=when.minute, seconds=when.second), when.tzinfo


def _zone(hint: str, sheet: Sheet, line: int, warn: Callable[[str], None]) -> tzinfo:
    """The zone of times that carry none, from their heading. `CET` alone may or may not include summer time."""
    if (offset := _OFFSET.search(hint)) and abs(int(offset[1])) < 24:
        minutes = int(offset[1][0] + (offset[2] or "0"))
        return timezone(timedelta(hours=int(offset[1]), minutes=minutes))
    if _CENTRAL_EUROPE.search(hint):
        return ZoneInfo("Europe/Brussels")
    for name in _NAMED_ZONE.findall(hint):
        with suppress(KeyError, OSError):
            return ZoneInfo(name)
    utc = _UTC.search(words(hint)) and not offset
    notes = [note for note in _ZONE_NOTE.findall(hint) if not _HARMLESS_NOTE.fullmatch(note)]
    if _LOCAL.search(words(hint)) or offset or (notes and not utc):
        raise sheet.error(
            line, 0, "add each time's offset, as in 2025-03-01T10:00+01:00, or head the column `time (Europe/Paris)`."
        )
    if not utc:
        warn("times without a zone are read as UTC. Write 2025-03-01T10:00+01:00 for any other.")
    return UTC


def _stated_lengths(starts: Sequence[datetime], end_date: _Times | None, end_clock: _Times | None) -> list[float]:
    """The seconds from each start to the end that the file gives. A bare date is none: its day may be included."""
    if end_date and (end_clock or ":" in end_date.sample):
        pairs = zip(starts, _joined(end_date, end_clock)[0], strict=True)
        lengths = [end.replace(tzinfo=end.tzinfo or start.tzinfo) - start for start, end in pairs]
    elif end_clock:
        clocks = zip(starts, end_clock.times_of_day(), strict=True)
        lengths = [(end - timedelta(hours=start.hour, minutes=start.minute)) % _DAY for start, (end, _) in clocks]
    else:
        return []
    # "10:00 - 10:59" is the whole hour.
    return [
        length + -length % 300 if -length % 300 <= 60 else length for length in map(timedelta.total_seconds, lengths)
    ]


def _until_next(starts: Sequence[float]) -> list[tuple[float, float]]:
    """Each value's start and end. It holds until the next, but in a regular series a missing row is a gap."""
    ordered = sorted(set(starts))
    gaps = [later - earlier for earlier, later in pairwise(ordered)] or [_LONE_ROW_SECONDS]
    step, count = Counter(gaps).most_common(1)[0]
    regular = count > len(gaps) / 2
    # Months differ in length, so only a step that is half as long again is a gap.
    lengths = [step if regular and gap > 1.5 * step else gap for gap in gaps]
    length = dict(zip(ordered, [*lengths, lengths[-1]], strict=False))
    return [(start, start + length[start]) for start in starts]
