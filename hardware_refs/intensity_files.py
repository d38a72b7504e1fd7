"""Reading an intensity series from CSV: an Electricity Maps export, or plain times and values."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC
from itertools import pairwise
from pathlib import Path

from fedgauge.errors import InputError
from fedgauge.hardware_refs.intensity import IntensitySeries, Period
from fedgauge.hardware_refs.tabular import Sheet, heading, parse_sheet
from fedgauge.hardware_refs.timestamps import column_times, possible_times
from fedgauge.model.values import MAX_G_PER_KWH
from fedgauge.text import read_text

_TIME = re.compile(r"datetime|timestamp|time|pointtime|date|start|from")
_VALUE = re.compile(r"intensity|kwh|mwh|^value")
_LIFECYCLE = re.compile(r"lca|lifecycle")
_OTHER_UNIT = re.compile(r"lb|pound|kg.*kwh|(?<![k])g(co2?e?q?)?(per)?mwh|t(onnes?)?(co2?e?q?)(per)?mwh")
_OTHER_ZONE = re.compile(r"\((?!utc\)|gmt\)|z\)|iso)[^)]*\)|local", re.IGNORECASE)
_LONE_ROW_SECONDS = 3600


def read_series(path: Path, zone: str | None = None, warn: Callable[[str], None] = lambda _: None) -> IntensitySeries:
    """Read an intensity series from a CSV file. Raises InputError.

    `zone` picks from a file that holds several. `warn` is told what was assumed.
    """
    sheet = _with_clock(_one_zone(_sheet(path), zone))
    names = [heading(cell) for cell in sheet.header]
    time_column, value_column = _columns(sheet.header) or (0, 1)
    if _OTHER_UNIT.search(names[value_column]) or names[time_column] == "pointtime":
        raise InputError(
            f"{path}: the values under {sheet.header[value_column]!r} are not in g/kWh (WattTime's are lb/MWh, "
            "of 0.4536 g/kWh each). Convert them, and name the columns time and g_per_kwh."
        )
    times = column_times(sheet, time_column)
    if (naive := next((i for i, time in enumerate(times) if not time.tzinfo), None)) is not None:
        if _OTHER_ZONE.search(sheet.header[time_column]):
            raise sheet.error(
                sheet.rows[naive][0], time_column, "add each time's offset, as in 2025-03-01T10:00+01:00."
            )
        if not re.search("utc|gmt", names[time_column]):
            warn(f"{path}: times without a zone are read as UTC. Write 2025-03-01T10:00+01:00 for any other.")

    values: dict[float, float | None] = {}
    for (line, _), time, value in zip(sheet.rows, times, sheet.numbers(value_column, MAX_G_PER_KWH), strict=True):
        start = time.replace(tzinfo=time.tzinfo or UTC).timestamp()
        if values.setdefault(start, value) != value:
            raise sheet.error(line, time_column, "an earlier line gives this time another value. Keep one of them.")
    basis = (
        "lifecycle" if _LIFECYCLE.search(names[value_column]) else "direct" if "direct" in names[value_column] else None
    )
    periods = [
        Period(start, end, g, basis) for start, end in _intervals(sorted(values)) if (g := values[start]) is not None
    ]
    if not periods:
        raise InputError(f"{path}: no row has a value under {sheet.header[value_column]!r}.")
    return IntensitySeries(periods, next(iter(_zones(sheet)), None) or None)


def _sheet(path: Path) -> Sheet:
    text = read_text(path)
    if sheet := parse_sheet(path, text, lambda cells: _columns(cells) is not None):
        return sheet
    bare = parse_sheet(path, text, lambda cells: len(cells) == 2 and bool(possible_times(cells[0])))
    if bare is None or bare.header_line != 1:
        raise InputError(
            f"{path}: not an intensity series. Give the columns time and g_per_kwh, or an Electricity Maps export."
        )
    return replace(bare, header=["time", "g_per_kwh"], rows=[(1, bare.header), *bare.rows])


def _columns(cells: Sequence[str]) -> tuple[int, int] | None:
    names = [heading(cell) for cell in cells]
    times = [i for i, name in enumerate(names) if _TIME.match(name)]
    values = [i for i, name in enumerate(names) if _VALUE.search(name) and i not in times[:1]]
    # Life-cycle figures are the ones that compare with the countries' yearly figures.
    values.sort(key=lambda i: (not _LIFECYCLE.search(names[i]), not re.search("intensity|perkwh|^g", names[i])))
    return (times[0], values[0]) if times and values else None


def _with_clock(sheet: Sheet) -> Sheet:
    """Where the date and the time of day have a column each, both columns get the two together."""
    names = [re.sub("utc|gmt", "", heading(cell)) for cell in sheet.header]
    if not {"date", "time"} <= set(names):
        return sheet
    both = names.index("date"), names.index("time")
    rows = [
        (line, [" ".join(row[part] for part in both) if i in both else cell for i, cell in enumerate(row)])
        for line, row in sheet.rows
    ]
    return replace(sheet, rows=rows)


def _zones(sheet: Sheet) -> list[str]:
    """Each row's zone, or nothing if the file names none."""
    columns = [i for i, cell in enumerate(sheet.header) if heading(cell) in ("zoneid", "zone")]
    return [row[columns[0]].upper() for _, row in sheet.rows] if columns else []


def _one_zone(sheet: Sheet, zone: str | None) -> Sheet:
    zones = _zones(sheet)
    if len(set(zones) - {""}) <= 1:
        return sheet
    rows = [row for row, its_zone in zip(sheet.rows, zones, strict=True) if its_zone == (zone or "?").upper()]
    if not rows:
        raise InputError(f"{sheet.path} holds several zones. Set grid_zone to one of: {', '.join(sorted(set(zones)))}.")
    return replace(sheet, rows=rows)


def _intervals(starts: list[float]) -> list[tuple[float, float]]:
    """Each value's start and end. It holds until the next, but in a regular series a missing row is a gap."""
    gaps = [later - earlier for earlier, later in pairwise(starts)] or [_LONE_ROW_SECONDS]
    step, count = Counter(gaps).most_common(1)[0]
    regular = count > len(gaps) / 2
    # Months differ in length, so only a step that is half as long again is a gap.
    lengths = [step if regular and gap > 1.5 * step else gap for gap in gaps]
    return [(start, start + length) for start, length in zip(starts, [*lengths, lengths[-1]], strict=False)]
