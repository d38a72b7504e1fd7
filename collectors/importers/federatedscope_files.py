"""The files in a FederatedScope or FederatedTrust output folder. They are data, and nothing in them is evaluated."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import yaml

from fedgauge.collectors.importers.damaged_tables import CUT_OFF, Table, amounts, numbers
from fedgauge.collectors.importers.doubts import Doubt, Warn
from fedgauge.collectors.importers.parts import Document, Machine, intensity
from fedgauge.errors import InputError
from fedgauge.hardware_refs.tabular import Sheet, heading
from fedgauge.model.values import MAX_G_PER_KWH
from fedgauge.text import brief, read_json, read_text

CONFIG, EMISSIONS, FACTSHEET, STATISTICS = "config.yaml", "emissions.csv", "factsheet.json", "statistics.json"
RESULTS = ("eval_results.raw.gz", "eval_results.raw")
# FederatedTrust's own scores. Nothing is read from it, but it is the last file that a run writes.
SCORES = "federatedtrust_results.json"

_COLUMNS = {"role", "workload", "emissions", "energyconsumed"}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}
# Spreadsheets translate these two words.
_FLAGS |= dict.fromkeys(("wahr", "vrai", "verdadero", "vero"), True) | dict.fromkeys(("falsch", "faux", "falso"), False)
_WORDS = {
    "role": ("client", "server"),
    "workload": ("training", "aggregation"),
    "CPU_used": (*_FLAGS,),
    "GPU_used": (*_FLAGS,),
}
_HIGHEST = {"energy_grid": MAX_G_PER_KWH, "sample_size": 1e15}
_BLANK = "Rows without energy or emissions cannot be counted. The totals are too low."


@dataclass(frozen=True, slots=True)
class EnergyRow:
    """A row of emissions.csv. `kwh` is None where the row has no measurement."""

    origin: str
    role: str
    phase: str
    kwh: float | None = None
    g_per_kwh: float | None = None
    samples: int | None = None
    machine: Machine | None = None
    round: int = 0
    place: int = 0  # among the round's clients, from 1


@dataclass(frozen=True, slots=True)
class Gap:
    """A place in emissions.csv where rows may be lost, and whose they were by what is left of them."""

    names_client: bool
    names_server: bool


def is_header(cells: Sequence[str]) -> bool:
    """Whether these cells are the header of FederatedTrust's emissions.csv."""
    return {heading(cell) for cell in cells} >= _COLUMNS


def read_energy(path: Path, warn: Warn, *, growing: bool = False) -> list[EnergyRow | Gap]:
    """Read the good rows of FederatedTrust's emissions.csv, and the gaps between them. Raises InputError."""
    table = Table(path, is_header, "workload", growing=growing)
    if not table.sheets:
        raise InputError(f"{path}: not FederatedTrust's, which has role, workload, emissions and energy_consumed.")
    rows = dict(row for sheet in table.sheets for row in _rows(_undamaged(table, sheet)))
    table.report(warn, has_rows=bool(rows))
    for position, (line, row) in enumerate(rows.items()):
        if row.kwh is None:
            warn(Doubt(_BLANK, path, line, mark=str(position)))
    gaps = {
        line: Gap("client" in text or "training" in text, "server" in text or "aggregation" in text)
        for line, text in table.gaps().items()
    }
    lines: list[tuple[int, EnergyRow | Gap]] = [*gaps.items(), *rows.items()]
    return [each for _, each in sorted(lines, key=lambda entry: entry[0])]


def _undamaged(table: Table, sheet: Sheet) -> Sheet:
    sheet = table.whole(sheet)
    # The last cell is a figure. FederatedTrust writes it with a point, so without one it has lost digits.
    *earlier, last = [row[-1] for _, row in sheet.rows] or [""]
    if earlier and table.is_unfinished(sheet.rows[-1][0]) and "." not in last and all("." in cell for cell in earlier):
        table.leave_out(sheet.rows[-1][0], "it is cut off.", CUT_OFF)
    for name, choices in _WORDS.items():
        for (line, _), word in zip(sheet.rows, sheet.cells(name), strict=True):
            if word.lower() not in choices:
                table.leave_out(line, f"{name} is {brief(word)}, not {_either(choices)}.")
    # A row that ends at or before its last amount may have lost digits of it.
    needed = min(max(sheet.column(name) or 0 for name in _COLUMNS) + 2, len(sheet.header))
    for line, _ in sheet.rows:
        if table.widths[line] < needed:
            table.leave_out(line, "it is cut off.")
    return table.with_figures(sheet, _HIGHEST)


def _rows(sheet: Sheet) -> Iterator[tuple[int, EnergyRow]]:
    roles, phases, *used = ([cell.lower() for cell in sheet.cells(name)] for name in _WORDS)
    machines = map(
        Machine, sheet.cells("CPU_model"), sheet.cells("GPU_model"), *(map(_FLAGS.__getitem__, words) for words in used)
    )
    grids, samples = (numbers(sheet, name, highest) for name, highest in _HIGHEST.items())
    for i, (amount, machine) in enumerate(zip(amounts(sheet), machines, strict=True)):
        kwh, g_per_kwh = amount[0] if amount else None, intensity(*amount) if amount and amount[0] else grids[i]
        line, size = sheet.rows[i][0], None if (count := samples[i]) is None else int(count)
        yield line, EnergyRow(f"{sheet.path}, line {line}", roles[i], phases[i], kwh, g_per_kwh, size, machine)


def _either(choices: Sequence[str]) -> str:
    return "True or False" if "true" in choices else " or ".join(choices)


def read_config(path: Path) -> Document:
    """Read FederatedScope's config.yaml, as plain YAML. Raises InputError."""
    try:
        document = yaml.safe_load(read_text(path, errors="replace"))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: not plain YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, AttributeError, LookupError, RecursionError) as error:
        # PyYAML lets the errors of its own conversions through, such as that of a 13th month.
        raise InputError(f"{path}: not plain YAML: {str(error).partition(chr(10))[0]}.") from None
    if not isinstance(document, dict) or not isinstance(document.get("federate"), dict):
        raise InputError(f"{path}: not FederatedScope's configuration, which has a section `federate`.")
    return document


def read_statistics(path: Path) -> Document:
    """Read statistics.json into fields of a `config` event.

    The file's ids can be decoded to the classes and clients, so none is kept.
    """
    document = read_json(path)
    counts, bits = (_figures(path, document, name) for name in ("class_distribution", "entropy_distribution"))
    if len(counts) < 2 or not any(counts):
        return {}
    fields: Document = {"classes": len(counts), "class_imbalance": min(1.0, pstdev(counts) / fmean(counts))}
    return fields | ({"avg_entropy": min(1.0, fmean(bits) / math.log2(len(counts)))} if bits else {})


def _figures(path: Path, document: Any, name: str) -> list[float]:
    values = document.get(name) or {} if isinstance(document, dict) else None
    if not isinstance(values, dict):
        raise InputError(f"{path}: not FederatedTrust's statistics, where {name} gives a number for each id.")
    for key, value in values.items():
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1e15:
            raise InputError(f"{path}: {name}, {brief(key)}: write a number from 0 (got {brief(value)}).")
    return [float(value) for value in values.values()]
