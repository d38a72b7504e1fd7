"""The rows of CodeCarbon's CSV files, from version 1.0 on. Only the columns named here are ever read."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Literal

from fedgauge.collectors.importers.damaged_tables import IMPOSSIBLE, Table, amounts, numbers
from fedgauge.collectors.importers.doubts import Doubt, Warn
from fedgauge.collectors.importers.parts import Machine
from fedgauge.errors import SettingsError
from fedgauge.hardware_refs.places import listed_place
from fedgauge.hardware_refs.tabular import Sheet, heading, signed_number
from fedgauge.hardware_refs.timestamps import column_times, possible_times
from fedgauge.model.units import UNNAMED_REGION
from fedgauge.text import brief

_REQUIRED = {"timestamp", "duration", "emissions", "energyconsumed"}
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_EVERYONES_EXPERIMENT = "5b0fa12a-3dd7-45bb-9766-cc326314d9f1"

# Two versions append rows in their own order, whatever header the file has.
_VERSION_1 = (
    "timestamp,experiment_id,project_name,duration,emissions,energy_consumed,country_name,country_iso_code,region,"
    "on_cloud,cloud_provider,cloud_region"
)
# 3.2.9 and 3.3.0 also leave empty values out, so that only these first columns keep their positions.
_SHORT_ROW = (
    "timestamp,project_name,run_id,experiment_id,duration,emissions,emissions_rate,cpu_power,gpu_power,ram_power,"
    "cpu_energy,gpu_energy,ram_energy,energy_consumed,water_consumed,country_name,country_iso_code"
)
_MODES = ("machine", "process")
_PARTS = ("cpu_energy", "gpu_energy", "ram_energy")
_WORDS = ("project_name", "cpu_model", "gpu_model", "country_iso_code", "region", "tracking_mode")
# No total rests on these, so a bad cell in one costs no row.
_HINTS = (*_PARTS, "gpu_utilization_percent", "latitude", "longitude")
_HIGHEST = {"duration": 1e9, "pue": 100.0}
# No one tracker draws this much. It is not enough to condemn a row, since a task or a restart resets `duration`.
_MOST_KW = 1000
_DOUBTFUL_KWH, _ABSURD_KWH = 100, 10_000
_FALLBACK_COORDINATES = (46.8, -71.2)

_OUT_OF_PLACE = (
    "Rows with their later cells out of place, as CodeCarbon 3.2.9 and 3.3.0 write them: "
    "their energy counts, and their hardware is not read."
)
DATE_ORDER = "Dates that may have the day or the month first were read in the likelier order, which orders the rounds."
_BLANK = "Rows without energy or emissions cannot be counted. The totals may be too low."
_EMPTY = "A file that had no row with energy and emissions added nothing."
_BAD_PART = "Counted as written, but a part of the energy is negative or not a number. The totals may be too low."
_IMPLAUSIBLE = "Counted as written, but the energy does not fit its parts or its duration. Check that it is in kWh."


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a CodeCarbon file.

    `run` is empty where the file does not say. `task` is set for a row that is an amount, and not a running total.
    `quebec` is set where that place is, or may be, only what CodeCarbon writes when it finds none.
    """

    path: Path
    line: int
    project: str
    run: str
    task: tuple[str, int] | None  # its name, and how many rows of the sheet have had that name
    end: datetime
    seconds: float
    kwh: float
    grams: float
    pue: float
    region: str
    machine: Machine
    whole_machine: bool
    gpu_kwh: float
    gpu_unmeasured: bool
    quebec: Literal["fallback", "unsure"] | None

    @property
    def origin(self) -> str:
        """The file and the line, for an error."""
        return f"{self.path}, line {self.line}"

    def doubt(self, text: str, *, named: bool = False) -> Doubt:
        """A doubt about this row. With `named`, the report names its line too."""
        mark = f"{self.run} {self.end:%M} {self.seconds:.0f}" if named else None
        return Doubt(text, self.path, self.line, mark=mark, project=self.project)


def is_header(cells: Sequence[str]) -> bool:
    """Whether these cells are the header of a CodeCarbon file."""
    return {heading(cell) for cell in cells} >= _REQUIRED


def read_rows(path: Path, warn: Warn, *, growing: bool = False) -> list[Row]:
    """Read the good rows of a CodeCarbon file, and warn of each other line. Raises InputError if none is good."""
    table = Table(path, is_header, "duration", growing=growing)
    sheets = [_undamaged(table, part) for sheet in table.sheets for part in _by_layout(sheet, warn)]
    rows = [row for sheet in sheets for row in _rows(table, sheet, warn)]
    table.report(warn, has_rows=bool(rows))
    if not rows and not growing:
        warn(Doubt(_EMPTY, path))
    return rows


def _by_layout(sheet: Sheet, warn: Warn) -> Iterator[Sheet]:
    """The rows under the headings that they were written for."""
    layouts: dict[str | None, list[tuple[int, list[str]]]] = {}
    has_runs, mode = sheet.column("run_id") is not None, sheet.column("tracking_mode")
    for line, row in sheet.rows:
        layout = None
        if has_runs and len(row) > 14 and (mode is None or row[mode].lower() not in _MODES):
            if _UUID.fullmatch(row[1]) and not any(row[12:]) and possible_times(row[0]):
                layout = _VERSION_1
            elif mode is not None and _UUID.fullmatch(row[3]) and any(cell.lower() in _MODES for cell in row[17:]):
                layout = _SHORT_ROW
                warn(Doubt(_OUT_OF_PLACE, sheet.path, line, project=row[1]))
        layouts.setdefault(layout, []).append((line, row))
    for layout, rows in layouts.items():
        header = layout.split(",") if layout else sheet.header
        yield replace(sheet, header=header, rows=[(line, row + [""] * (len(header) - len(row))) for line, row in rows])


def _undamaged(table: Table, sheet: Sheet) -> Sheet:
    """A sheet without fragments, rows that stop short, and rows whose cells cannot be read."""
    sheet, time = table.whole(sheet), sheet.column("timestamp") or 0
    # CodeCarbon always fills these columns, which are near the end, unless someone has cleared one throughout.
    filled = [sheet.column(name) or 0 for name in ("tracking_mode", "on_cloud") if any(sheet.cells(name))]
    last = max(filled, default=0)
    for line, row in sheet.rows:
        if not any(1971 <= end.year < 2199 for end in possible_times(row[time])):
            table.leave_out(line, f"the timestamp {brief(row[time])} is not a time from 1971 on.")
        elif not any(row[last:]) or table.widths[line] <= (sheet.column("tracking_mode") or 0):
            table.leave_out(line, "it is cut off.")
    return table.with_figures(sheet, _HIGHEST)


def _rows(table: Table, sheet: Sheet, warn: Warn) -> Iterator[Row]:
    time = sheet.column("timestamp") or 0
    ends = column_times(sheet, time, lambda how: warn(Doubt(DATE_ORDER, sheet.path, detail=f"({how})")))
    seconds, pues = (numbers(sheet, name, highest) for name, highest in _HIGHEST.items())
    text = {name: sheet.cells(name) for name in (*_WORDS, *_HINTS)}
    mark = sheet.decimal_mark("emissions", "energy_consumed")
    for i, (amount, (run, task)) in enumerate(zip(amounts(sheet), _identities(sheet), strict=True)):
        line, duration = sheet.rows[i][0], seconds[i] or 0.0
        project, cpu, gpus, country, area, mode = (text[name][i] for name in _WORDS)
        *parts, busy, latitude, longitude = (signed_number(text[name][i], mark) for name in _HINTS)
        if amount is None:
            warn(Doubt(_BLANK, sheet.path, line, mark=f"{run} {ends[i]:%M} {duration:.0f}", project=project))
            continue
        excess_kwh, gpu_kwh = (amount[0] - _MOST_KW * duration / 3600) if duration else 0, parts[1]
        if excess_kwh > _ABSURD_KWH:
            table.leave_out(line, f"no machine uses {amount[0]:g} kWh in {duration:g} seconds.", IMPOSSIBLE)
            continue
        row = Row(
            *(sheet.path, line, project, run, task, ends[i], duration, *amount),
            pue=max(pues[i] or 1.0, 1.0),
            region=_region(country, area),
            machine=Machine(cpu, gpus, gpu_used=bool(gpu_kwh or busy)),
            whole_machine=mode.lower() != "process",
            gpu_kwh=gpu_kwh or 0.0,
            # Even an idle GPU draws power, so no energy at all means that it was not read.
            gpu_unmeasured=not gpu_kwh and bool(busy or (gpus and busy is None and gpu_kwh == 0)),
            quebec=_quebec(area, latitude, longitude),
        )
        known = [part for part in parts if part is not None]
        summed = sum(known) if len(known) == len(parts) else 0
        if min(known, default=0) < 0 or len(known) < sum(bool(text[name][i]) for name in _PARTS):
            warn(row.doubt(_BAD_PART, named=True))
        elif excess_kwh > _DOUBTFUL_KWH or (summed and not summed / 10 < row.kwh < summed * 10):
            warn(row.doubt(_IMPLAUSIBLE, named=True))
        yield row


def _quebec(area: str, latitude: float | None, longitude: float | None) -> Literal["fallback", "unsure"] | None:
    if area.casefold() != "quebec":
        return None
    if (latitude, longitude) == _FALLBACK_COORDINATES:
        return "fallback"
    # Any other point in the province is one that CodeCarbon did find.
    return None if 44.9 < (latitude or 0) < 63 and -80 < (longitude or 0) < -57 else "unsure"


def _identities(sheet: Sheet) -> Iterator[tuple[str, tuple[str, int] | None]]:
    # A later version's file whose run_id was deleted still holds running totals, and must not pass for version 1.
    has_runs = any(sheet.column(name) is not None for name in ("run_id", "emissions_rate", "cpu_energy"))
    has_tasks = sheet.column("task_name") is not None
    ids = [cell.lower() for cell in sheet.cells("run_id" if has_runs else "experiment_id")]
    # Version 1 writes one row for each run, under an id of its own. Should an id come again, that is another run.
    names = sheet.cells("task_name") if has_runs else [""] * len(ids)
    seen: Counter[tuple[str, str]] = Counter()
    repeats: dict[tuple[str, ...], int] = {}
    for run, name, (_, row) in zip(ids, names, sheet.rows, strict=True):
        if tuple(row) not in repeats:
            seen[run, name] += 1
        nth = repeats.setdefault(tuple(row), seen[run, name])
        if has_runs:
            yield run, (name, nth) if has_tasks else None
        else:
            yield ("" if run in ("", _EVERYONES_EXPERIMENT) else f"{run}/{nth}"), None


@lru_cache(maxsize=256)
def _region(country: str, area: str) -> str:
    """A state where it has a grid figure of its own, as a collector's would, and otherwise only the country.

    Stored sites, and runs without an id, are named by this. So it keeps to the names in ISO 3166.
    """
    if not re.fullmatch("[A-Za-z]{3}", country):
        return UNNAMED_REGION
    with suppress(SettingsError):
        if place := listed_place(f"{area}, {country}") or listed_place(country):
            return place.grid
    return UNNAMED_REGION
