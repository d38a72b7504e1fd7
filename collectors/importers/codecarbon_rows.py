"""The rows of CodeCarbon's CSV files, from version 1.0 on. Only the columns named here are ever read."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from fedgauge.collectors.importers.parts import UNNAMED_REGION, Machine, Warn, amounts, numbers
from fedgauge.errors import InputError, SettingsError
from fedgauge.hardware_refs.places import find_place
from fedgauge.hardware_refs.tabular import Sheet, heading, parse_sheets
from fedgauge.hardware_refs.timestamps import column_times, possible_times
from fedgauge.text import counted, read_text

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


@dataclass(frozen=True, slots=True)
class Row:
    """One row of a CodeCarbon file.

    `run` is empty where the file does not say. `task` is set for a row that is an amount, and not a running total.
    """

    origin: str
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


def is_header(cells: Sequence[str]) -> bool:
    """Whether these cells are the header of a CodeCarbon file."""
    return {heading(cell) for cell in cells} >= _REQUIRED


def read_rows(path: Path, warn: Warn) -> list[Row]:
    """Read the rows of a CodeCarbon file that have energy and emissions. Raises InputError."""
    # Old versions write in the system's code page. No figure and no identity rests on a letter outside ASCII.
    sheets = parse_sheets(path, read_text(path, errors="replace"), is_header, "duration")
    rows = [row for sheet in sheets for part in _by_layout(sheet, warn) for row in _rows(part, warn)]
    if not rows:
        warn(f"{path}: no row has energy and emissions.")
    return rows


def _by_layout(sheet: Sheet, warn: Warn) -> Iterator[Sheet]:
    """The rows under the headings that they were written for."""
    layouts: dict[str | None, list[tuple[int, list[str]]]] = {}
    has_runs, mode = sheet.column("run_id") is not None, sheet.column("tracking_mode")
    for line, row in sheet.rows:
        layout = None
        if has_runs and len(row) > 14 and (mode is None or row[mode].lower() not in ("machine", "process")):
            if _UUID.fullmatch(row[1]) and not any(row[12:]) and possible_times(row[0]):
                layout = _VERSION_1
            elif mode is not None and _UUID.fullmatch(row[3]) and possible_times(row[0]):
                layout = _SHORT_ROW
        layouts.setdefault(layout, []).append((line, row))
    if short := layouts.get(_SHORT_ROW):
        warn(
            f"{sheet.path}: the later cells of {counted(len(short), 'row')}, from line {short[0][0]}, are out of "
            "place, as CodeCarbon 3.2.9 and 3.3.0 write them. Their energy counts, and their hardware is not read."
        )
    for layout, rows in layouts.items():
        header = layout.split(",") if layout else sheet.header
        yield replace(sheet, header=header, rows=[(line, row + [""] * (len(header) - len(row))) for line, row in rows])


def _rows(sheet: Sheet, warn: Warn) -> Iterator[Row]:
    ends = column_times(sheet, sheet.column("timestamp") or 0, warn)
    seconds, pues = numbers(sheet, "duration", 1e9), numbers(sheet, "pue", 100)
    gpu_kwh, cpus, gpus = numbers(sheet, "gpu_energy", 1e7), sheet.cells("cpu_model"), sheet.cells("gpu_model")
    countries, areas = sheet.cells("country_iso_code"), sheet.cells("region")
    projects, modes = sheet.cells("project_name"), sheet.cells("tracking_mode")
    if any(area.casefold() == "quebec" for area in areas):
        warn(
            f"{sheet.path}: CodeCarbon also writes Quebec when it fails to find the place. "
            "If these runs were elsewhere, their emissions are too low."
        )
    unusable = []
    for i, (amount, (run, task)) in enumerate(zip(amounts(sheet), _identities(sheet), strict=True)):
        origin = f"{sheet.path}, line {sheet.rows[i][0]}"
        if amount is None:
            unusable.append(sheet.rows[i][0])
            continue
        if not 1971 <= ends[i].year < 2199:
            raise InputError(f"{origin}: the year {ends[i].year} cannot be right.")
        machine = Machine(cpus[i], gpus[i], gpu_used=bool(gpu_kwh[i]))
        region, whole = _region(countries[i], areas[i]), modes[i].lower() != "process"
        figures = (seconds[i] or 0.0, *amount, max(pues[i] or 1.0, 1.0))
        yield Row(origin, projects[i], run, task, ends[i], *figures, region, machine, whole)
    if unusable:
        warn(
            f"{sheet.path}: {counted(len(unusable), 'row')} without energy or emissions, from line {unusable[0]}, "
            "cannot be counted."
        )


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
    """A state where it has a grid figure of its own, as a collector's would, and otherwise only the country."""
    if not re.fullmatch("[A-Za-z]{3}", country):
        return UNNAMED_REGION
    with suppress(SettingsError):
        if place := find_place(f"{area}, {country}") or find_place(country):
            return place.grid
    return UNNAMED_REGION
