"""A sheet's column of times, in the forms that exports and spreadsheets write."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from fedgauge.hardware_refs.tabular import Sheet
from fedgauge.text import brief

_FORM = "Write times as 2025-03-01T10:00Z"
# A cell that has lost its format shows the days since then.
_SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")
_DATE_AND_CLOCK = re.compile(r"(.*?\d),?(?:[ T](\d{1,2}:\d\d.*))?")
_YEAR_FIRST_OR_DOTTED = ("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y")
_MONTH_NAMED = ("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y")
_DAY_FIRST = ("%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y")
_MONTH_FIRST = ("%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "%H:%M%z", "%H:%M:%S%z", "%H:%M:%S %z")


def parse_time(cell: str, dates: tuple[str, ...] = _DAY_FIRST + _MONTH_FIRST) -> datetime | None:
    cell = re.sub(r" ?(UTC|GMT|z)$", "Z", " ".join(cell.split()))
    if re.fullmatch(r"\d{10}(\d{3}|\.\d+)?", cell):
        return datetime.fromtimestamp(float(cell) / (1000 if len(cell) == 13 and "." not in cell else 1), UTC)
    if re.fullmatch(r"[3-7]\d{4}([.,]\d+)?", cell):
        return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(cell.replace(",", ".")) * 86_400))
    with suppress(ValueError):
        return datetime.fromisoformat(cell)
    if not (found := _DATE_AND_CLOCK.fullmatch(cell)):
        return None
    day = _first_fit(found[1], dates + _YEAR_FIRST_OR_DOTTED + _MONTH_NAMED)
    clock = _first_fit(found[2] or "0:00", _CLOCKS)
    return datetime.combine(day, clock.timetz()) if day and clock else None


@lru_cache(maxsize=1024)
def _first_fit(text: str, formats: tuple[str, ...]) -> datetime | None:
    for each in formats:
        with suppress(ValueError):
            return datetime.strptime(text, each)  # noqa: DTZ007 (the caller deals with a missing zone)
    return None


def column_times(sheet: Sheet, column: int, warn: Callable[[str], None] | None = None) -> list[datetime]:
    """The column as a whole decides what 01/02/2025 means. Raises InputError if it cannot.

    Where no figure depends on the date, give `warn`: the likelier reading is then taken, and named.
    """
    readings = [[parse_time(row[column], dates) for _, row in sheet.rows] for dates in (_DAY_FIRST, _MONTH_FIRST)]
    fitting = [[time for time in times if time] for times in readings if all(times)]
    if not fitting:
        line, row = sheet.rows[min(readings, key=lambda times: times.count(None)).index(None)]
        raise sheet.error(line, column, f"{brief(row[column])} is not a time. {_FORM}.")
    for (line, row), first, last in zip(sheet.rows, fitting[0], fitting[-1], strict=True):
        if first != last and warn:
            # Where the month comes first, spreadsheets have a 12-hour clock or commas between cells.
            american = sheet.delimiter == "," or row[column].upper().endswith(("AM", "PM"))
            times = fitting[-1 if american else 0]
            warn(
                f"{sheet.path}: dates such as {row[column]!r} are read with the {'month' if american else 'day'} first."
            )
            return times
        if first != last:
            raise sheet.error(line, column, f"{row[column]!r} may have the day or the month first. {_FORM}.")
    return fitting[0]
