"""Reading PassMark's tables. They are the user's to load: fedgauge contains none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fedgauge.errors import InputError
from fedgauge.hardware_refs.summary_rows import is_summary
from fedgauge.hardware_refs.tabular import heading, parse_sheet
from fedgauge.model.values import ProcessorKind
from fedgauge.text import read_text

_MARK_COLUMNS: dict[str, ProcessorKind] = {"cpumark": "cpu", "g3dmark": "gpu", "passmarkg3dmark": "gpu"}
_NAME_COLUMNS = ("cpuname", "gpuname", "videocardname", "name")
_TDP_COLUMNS = ("tdp", "tdpw", "tdpwatts")

# The copies that the FederatedTrust thesis used.
PINNED_URL = (
    "https://raw.githubusercontent.com/lzumta/FederatedScope/"
    "47c88d68fcc8575c06dcd0354f9900785caa028e/federatedTrust/data"
)
PINNED_SHA256 = {
    "CPU_benchmark_v4.csv": "bb5635cb17c9024253e89fff50dc99b54a14ffbe749fa274cc97192b84dc2840",
    "GPU_benchmarks_v7.csv": "35cf96e7fffd8e710720fcdde2d12661139b8872a8ff984824fe381756670b13",
}


@dataclass(frozen=True, slots=True)
class Benchmark:
    """One processor's row in a PassMark table."""

    kind: ProcessorKind
    name: str
    mark: float
    tdp_watts: float | None


def read_table(path: Path) -> list[Benchmark]:
    """Read a PassMark table from a CSV file. Raises InputError."""
    return parse_table(path, read_text(path))


def parse_table(path: Path, text: str) -> list[Benchmark]:
    """Parse a PassMark table into the rows that have a mark. Its header says CPUs or GPUs. Raises InputError."""
    sheet = parse_sheet(path, text, lambda cells: _columns(cells) is not None)
    columns = sheet and _columns(sheet.header)
    if not sheet or not columns:
        raise InputError(
            f"{path}: not a PassMark table. It needs the columns cpuName, cpuMark and TDP, or gpuName, G3Dmark and TDP."
        )
    name, mark, tdp = columns
    sheet = replace(sheet, rows=[row for row in sheet.rows if not is_summary(row[1][name])])
    kind = _MARK_COLUMNS[heading(sheet.header[mark])]
    # The tables' own ratio column is not read: it is rounded, and some of its values are malformed.
    figures = zip(sheet.rows, sheet.numbers(mark, 1e6, whole=True), sheet.numbers(tdp, 1e4), strict=True)
    rows = [
        Benchmark(kind, " ".join(cells[name].split()), score, watts or None)
        for (_, cells), score, watts in figures
        if score and cells[name]
    ]
    if absurd := next((row for row in rows if row.tdp_watts and row.mark / row.tdp_watts > 100_000), None):
        raise InputError(f"{path}: {absurd.name} has a TDP of {absurd.tdp_watts:g}. Give TDPs in watts.")
    if not rows:
        raise InputError(f"{path}: no row under the header has a name and a mark.")
    return rows


def _columns(cells: Sequence[str]) -> list[int] | None:
    names = [heading(cell) for cell in cells]
    found = [
        [names.index(name) for name in choices if name in names]
        for choices in (_NAME_COLUMNS, _MARK_COLUMNS, _TDP_COLUMNS)
    ]
    return [indices[0] for indices in found] if all(found) else None
