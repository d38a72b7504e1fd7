"""Parsing times in the forms that exports and spreadsheets write."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from typing import cast

from fedgauge.hardware_refs.tabular import Sheet

_FORM = "Write times as 2025-03-01T10:00Z"
_UNIX_TIME = re.compile(r"\d{10}(\d{3}|\.\d+)?")
# A cell that has lost its format shows the days since the epoch.
_SPREADSHEET_DAYS = re.compile(r"[3-7]\d{4}([.,]\d+)?")
_SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")
# Only this shape reaches dateutil, which would take 25-03-13 for 2013, ignore `CET`, and give `UTC+1` the wrong sign.
_DATE_AND_CLOCK = re.compile(
    r"""(?P<date> [12]\d{3} [-/.] \d\d? [-/.] \d\d?                   # 2025/03/13
                | \d\d? [-/.] \s? \d\d? [-/.] [12]\d{3}               # 13.03.2025
                | \d\d? [/.] \s? \d\d? [/.] \d\d                      # 13/03/25
                | \d\d? [-/\s] [a-z]+ [-/\s] ([12]\d)? \d\d           # 13-Mar-25
                | [a-z]+ \s \d\d?, \s [12]\d{3} )                     # March 13, 2025
    ,? ([\sT] (?P<clock> \d\d? (:\d\d?){1,2} (\s[AP]M | \s?Z | \s?[+-] ([01]\d|2[0-3]) :? [0-5]\d)? ))?""",
    re.IGNORECASE | re.VERBOSE,
)
_EITHER_ORDER = re.compile(r"\d\d?[-/]\s*\d")
# dateutil fills in what a date lacks from a default. A complete date comes out the same with either of these.
_DEFAULTS = datetime.fromisoformat("2000-01-01"), datetime.fromisoformat("2004-03-03")


def possible_times(cell: str) -> set[datetime]:
    """The times that a cell may mean: none, one, or two for a date such as 01/02/2025."""
    times = set()
    for day_first in (True, False):
        with suppress(ValueError):
            times.add(_time(day_first, cell))
    return times


def column_times(sheet: Sheet, column: int, warn: Callable[[str], None] | None = None) -> list[datetime]:
    """A column's times. The column as a whole decides what 01/02/2025 means, or else InputError is raised.

    Where no figure depends on the date, give `warn`: the likelier order is then taken, and named.
    """
    orders = (True, False) if any(_EITHER_ORDER.match(row[column]) for _, row in sheet.rows) else (True,)
    fitting = sheet.parsed(column, [partial(_time, order) for order in orders], f"{{}} is not a time. {_FORM}.")
    for (line, row), first, last in zip(sheet.rows, fitting[0], fitting[-1], strict=True):
        if first != last:
            if not warn:
                raise sheet.error(line, column, f"{row[column]!r} may have the day or the month first. {_FORM}.")
            # Where the month comes first, spreadsheets have a 12-hour clock or commas between cells.
            us = sheet.delimiter == "," or row[column].upper().endswith(("AM", "PM"))
            warn(f"{sheet.path}: dates such as {row[column]!r} are read with the {'month' if us else 'day'} first.")
            return fitting[-1 if us else 0]
    return fitting[0]


def _time(day_first: bool, cell: str) -> datetime:
    cell = re.sub(r" ?(UTC|GMT|z)$", "Z", " ".join(cell.split()))
    if _UNIX_TIME.fullmatch(cell):
        return datetime.fromtimestamp(float(cell) / (1000 if len(cell) == 13 and "." not in cell else 1), UTC)
    if _SPREADSHEET_DAYS.fullmatch(cell):
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(cell.replace(",", ".")) * 86_400))
    with suppress(ValueError):
        return datetime.fromisoformat(cell)
    if not (found := _DATE_AND_CLOCK.fullmatch(cell)):
        raise ValueError(cell)
    clock = _parse(f"2000-01-01 {found['clock'] or ''}", False)
    return datetime.combine(_date(found["date"], day_first), clock.timetz())


def _date(text: str, day_first: bool) -> datetime:
    leading = re.match(r"\d\d?\b", text)
    day_first = bool(leading) and (day_first or not _EITHER_ORDER.match(text))
    date = _parse(text, day_first)
    # To dateutil the order is only a hint: it swaps a day and a month that do not fit.
    if leading and int(leading[0]) != (date.day if day_first else date.month):
        raise ValueError(text)
    # It also picks a short year's century by today's date. POSIX's rule gives the same result in any year.
    return date if str(date.year) in text else date.replace(year=1969 + (date.year - 1969) % 100)


@lru_cache(maxsize=2048)  # dateutil is slow, and a column repeats its dates and its times of day
def _parse(text: str, day_first: bool) -> datetime:
    # Imported here, so that a collector whose series has ISO times never loads it.
    from dateutil.parser import parse  # type: ignore[import-untyped, unused-ignore]

    first, second = (parse(text, dayfirst=day_first, default=each, tzinfos={"UTC": UTC}) for each in _DEFAULTS)
    if first != second:
        raise ValueError(text)
    return cast(datetime, first)
