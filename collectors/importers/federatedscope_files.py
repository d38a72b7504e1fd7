"""The files in a FederatedScope or FederatedTrust output folder. They are data, and nothing in them is evaluated."""

import gzip
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any, TextIO

import yaml

from fedgauge.collectors.importers.parts import Document, Machine, Warn, amounts, intensity, numbers
from fedgauge.errors import InputError
from fedgauge.hardware_refs.tabular import Sheet, heading, parse_sheet
from fedgauge.model.values import MAX_G_PER_KWH, MAX_ROUND
from fedgauge.text import brief, counted, open_text, read_json, read_text

CONFIG, EMISSIONS, FACTSHEET, STATISTICS = "config.yaml", "emissions.csv", "factsheet.json", "statistics.json"
RESULTS = ("eval_results.raw.gz", "eval_results.raw")

_COLUMNS = {"role", "workload", "emissions", "energyconsumed"}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}
# Spreadsheets translate these two words.
_FLAGS |= dict.fromkeys(("wahr", "vrai", "verdadero", "vero"), True) | dict.fromkeys(("falsch", "faux", "falso"), False)

# A small compressed file can hold any amount of text. The server's lines list every client's figures.
_MAX_LINE_CHARS = 50_000_000
_MAX_RESULTS_CHARS = 2_000_000_000
_RESULT = re.compile(r"\{'Role': '(?:Client #(\d{1,9})|Server #\d*)', 'Round': (?:(\d{1,9})|'Final')[,}]")
_FIGURE = re.compile(r"'(\w{1,40})': (?:[\w.]{1,20}\()?(-?(?:\d{1,40}\.?\d{0,40}(?:e[-+]?\d{1,3})?|nan|inf))[,})]")


@dataclass(frozen=True, slots=True)
class EnergyRow:
    """A row of emissions.csv. `kwh` is None where the row has no measurement."""

    origin: str
    round: int
    role: str
    phase: str
    kwh: float | None = None
    g_per_kwh: float | None = None
    samples: int | None = None
    machine: Machine | None = None


@dataclass(frozen=True, slots=True)
class Result:
    """A line of eval_results.raw. `client` is None for the server, and `state` counts the rounds already done."""

    origin: str
    client: int | None
    state: int
    figures: dict[str, float]


def is_header(cells: Sequence[str]) -> bool:
    """Whether these cells are the header of FederatedTrust's emissions.csv."""
    return {heading(cell) for cell in cells} >= _COLUMNS


def read_energy(path: Path, warn: Warn) -> list[EnergyRow]:
    """Read FederatedTrust's emissions.csv. It has no round numbers: the server's aggregation closes each round."""
    if (sheet := parse_sheet(path, read_text(path, errors="replace"), is_header)) is None:
        raise InputError(f"{path}: not FederatedTrust's, which has role, workload, emissions and energy_consumed.")
    roles, phases = _words(sheet, "role", "client", "server"), _words(sheet, "workload", "training", "aggregation")
    used = [[_FLAGS[word] for word in _words(sheet, name, *_FLAGS)] for name in ("CPU_used", "GPU_used")]
    machines = map(Machine, sheet.cells("CPU_model"), sheet.cells("GPU_model"), *used)
    grids, samples = numbers(sheet, "energy_grid", MAX_G_PER_KWH), numbers(sheet, "sample_size", 1e15)
    rows, round = [], 1
    for i, (amount, machine) in enumerate(zip(amounts(sheet), machines, strict=True)):
        kwh, g_per_kwh = amount[0] if amount else None, intensity(*amount) if amount and amount[0] else grids[i]
        size = None if (count := samples[i]) is None else int(count)
        rows.append(
            EnergyRow(f"{path}, line {sheet.rows[i][0]}", round, roles[i], phases[i], kwh, g_per_kwh, size, machine)
        )
        round += (roles[i], phases[i]) == ("server", "aggregation")
    if blank := [row for row in rows if row.kwh is None]:
        warn(f"{blank[0].origin}: {counted(len(blank), 'row')} without energy or emissions. The totals are too low.")
    return rows


def _words(sheet: Sheet, name: str, *choices: str) -> list[str]:
    words = [cell.lower() for cell in sheet.cells(name)]
    for (line, _), word in zip(sheet.rows, words, strict=True):
        if word not in choices:
            raise sheet.error(line, sheet.column(name) or 0, f"write {_either(choices)} (got {brief(word)}).")
    return words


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


def read_results(path: Path) -> Iterator[Result]:
    """Read the plain numbers in eval_results.raw, whose lines are Python dictionaries as printed."""
    number, total = 0, 0
    try:
        with _open_results(path) as file:
            while line := file.readline(_MAX_LINE_CHARS):
                number, total, line = number + 1, total + len(line), line.strip().replace('"', "'")
                if total > _MAX_RESULTS_CHARS:
                    raise InputError(f"{path}: over {_MAX_RESULTS_CHARS:,} characters.")
                if not line:
                    continue
                if not (found := _RESULT.match(line)) or not line.endswith("}") or int(found[2] or 0) >= MAX_ROUND:
                    raise InputError(f"{path}, line {number}: not a whole line of FederatedScope's results.")
                figures = {name: float(text) for name, text in _FIGURE.findall(line.partition("'Results_raw'")[2])}
                if found[2] and figures:
                    yield Result(f"{path}, line {number}", int(found[1]) if found[1] else None, int(found[2]), figures)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}, line {number + 1}: cannot be unpacked: {error}.") from None


def _open_results(path: Path) -> AbstractContextManager[TextIO]:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path, "rt", encoding="utf-8", errors="replace") if packed else open_text(path, "replace")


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
