"""Reading an intensity series from CSV: a grid operator's or a service's export, or plain times and values."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fedgauge.errors import InputError
from fedgauge.hardware_refs.intensity import IntensitySeries, Period
from fedgauge.hardware_refs.series_columns import Column, intensity_columns
from fedgauge.hardware_refs.series_headings import Claim, Meaning, words
from fedgauge.hardware_refs.series_times import is_time, names_a_time, row_periods
from fedgauge.hardware_refs.series_zones import ZoneChoice
from fedgauge.hardware_refs.summary_rows import is_summary
from fedgauge.hardware_refs.tabular import HeaderTest, Sheet, parse_sheet
from fedgauge.text import brief, counted, read_text

Warn = Callable[[str], None]


def read_series(
    path: Path, zone: str | None = None, warn: Warn = lambda _: None, column: str | None = None
) -> IntensitySeries:
    """Read an intensity series from a CSV file. Raises InputError.

    `zone` picks from a file that holds several, and `column` names the intensity. `warn` is told what was assumed,
    in sentences that give the file's name but not its folder.
    """
    doubts: list[str] = []
    zones = ZoneChoice(zone, doubts.append)
    sheet, row_zone = zones.rows(_sheet(path))
    (chosen, *forecasts), column_zone = intensity_columns(sheet, column, zones)
    periods = _periods(chosen, doubts.append)
    if not periods:
        raise InputError(f"{path}: no row has a value under {chosen.name!r}.")
    doubts += _doubts(chosen)
    for forecast in forecasts:
        with suppress(InputError):  # the actual values do not depend on it
            if filling := {at: each for at, each in _periods(forecast, lambda _: None).items() if at not in periods}:
                doubts.append(f"the forecast stands in for {counted(len(filling), 'period')} without an actual value.")
                periods |= filling
    for doubt in doubts:
        warn(f"{path.name}: {doubt}")
    return IntensitySeries(periods.values(), column_zone or row_zone)


def read_named_series(
    files: Iterable[tuple[str | None, Path]], columns: Mapping[str | None, str], warn: Warn
) -> list[tuple[str, Path, IntensitySeries]]:
    """Read the files of --grid-series, each with the name of what it is for: its own, its zone's, or else `all`.

    `columns` names the intensity in the file of each name, and under None, in all the others.
    """
    files = list(files)
    for name in columns.keys() - {name for name, _ in files} - ({None} if files else set()):
        raise InputError(f"--grid-column goes with --grid-series {f'{name}=' if name else ''}FILE.")
    read = [(name, path, read_series(path, name, warn, columns.get(name, columns.get(None)))) for name, path in files]
    return [(name or series.zone or "all", path, series) for name, path, series in read]


def _sheet(path: Path) -> Sheet:
    """The table, without the titles above it or the sums and notes among its rows."""
    text = read_text(path)
    sheet = next(filter(None, (parse_sheet(path, text, test) for test in _HEADER_TESTS)), None)
    if sheet and sheet.header_line == 1 and is_time(sheet.header[0]):
        sheet = replace(sheet, header=["time", "value"], rows=[(1, sheet.header), *sheet.rows])
    if sheet is None:
        raise InputError(f"{path}: not an intensity series. Give the columns time and g_per_kwh.")
    rows = [(line, row) for line, row in sheet.rows if not _is_summary(row)]
    while rows and _is_footnote(rows[-1][1]):
        rows.pop()
    if rows and _is_units(rows[0][1]):
        units = zip(sheet.header, rows.pop(0)[1], strict=False)
        sheet = replace(sheet, header=[f"{name} ({unit})" if unit else name for name, unit in units])
    return replace(sheet, rows=rows)


def _has_time(cells: Sequence[str]) -> bool:
    return any(names_a_time(cell) and not _is_intensity(cell) for cell in cells)


def _is_intensity(cell: str) -> bool:
    return Meaning(words(cell)).claim >= Claim.PLAIN


def _are_headings(cells: Sequence[str]) -> bool:
    return any(cells[1:]) and not any(map(is_time, cells))


# The surest sign of a header comes first, since a title may have some of its words.
_HEADER_TESTS: tuple[HeaderTest, ...] = (
    lambda cells: _has_time(cells) and any(map(_is_intensity, cells)) and _are_headings(cells),
    lambda cells: _are_headings(cells) and _has_time(cells),
    lambda cells: _are_headings(cells) and any(map(_is_intensity, cells)),
    lambda cells: _are_headings(cells) or (len(cells) == 2 and is_time(cells[0])),
)


def _is_summary(row: Sequence[str]) -> bool:
    label = next(filter(None, row), "")
    return is_summary(label) and not any(map(is_time, row))


def _is_units(row: Sequence[str]) -> bool:
    return not any(re.match(r"[-+.]?\d", cell) or is_time(cell) for cell in row)


def _is_footnote(row: Sequence[str]) -> bool:
    return not any(row[1:]) and not re.match(r"\d", row[0])


def _periods(column: Column, warn: Warn) -> dict[float, Period]:
    """A column's values by their start. Of two for one time, the later line is taken as the revision."""
    sheet, values, basis = column.sheet, column.g_per_kwh(), column.meaning.basis
    if not sheet.rows:
        return {}
    periods: dict[float, Period] = {}
    revised: dict[float, int] = {}
    for (line, _), (start, end), value in zip(sheet.rows, row_periods(sheet, warn), values, strict=True):
        if value is None:
            continue
        if (earlier := periods.get(start)) and earlier.g_per_kwh != value:
            revised[start] = line
        periods[start] = Period(start, end, value, basis)
    if len(revised) > len(periods) / 2:
        raise InputError(
            f"{sheet.path}, line {min(revised.values())}: an earlier line gives this time another value, as for "
            "most times. Keep one series, head the column that tells them apart `zone`, or add each row's time of day."
        )
    if revised:
        warn(
            f"it gives {counted(len(revised), 'time')} more than one value, first on line {min(revised.values())}. "
            "The last value is used."
        )
    return periods


def _doubts(column: Column) -> Iterator[str]:
    meaning, name = column.meaning, brief(column.name)
    if meaning.marginal:
        yield f"{name} holds marginal intensities, which do not compare with the averages that a footprint calls for."
    if meaning.forecast:
        yield f"{name} holds forecasts, and not actual intensities."
    if meaning.claim < Claim.PLAIN and not meaning.has_unit:
        yield f"{name} does not say what it holds, and is read as an intensity in g/kWh."
