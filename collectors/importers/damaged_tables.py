"""Reading a table that a program appended to, and that may be damaged: good rows are kept, and the rest are named."""

import csv
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from fedgauge.collectors.importers.doubts import Doubt, Warn
from fedgauge.errors import InputError
from fedgauge.hardware_refs.tabular import HeaderTest, Sheet, find_headers
from fedgauge.model.values import MAX_G_PER_KWH
from fedgauge.text import brief, read_text

_MAX_KWH = 1e7

DAMAGED = "Left out as damaged. The totals may be too low, and later rounds may have moved."
CUT_OFF = "A last line that is cut off is left out, until an import finds it whole."
IMPOSSIBLE = (
    "Left out for a figure that is negative, impossible or not a number. "
    "The totals may be too low, and later rounds may have moved."
)
_ZEROED = "NUL bytes stand before the row, where a crash may have lost others. The totals may be too low."
_AMOUNTS = {"energy_consumed": _MAX_KWH, "emissions": 5 * _MAX_KWH}
_UNITS = "`emissions` must be in kg, and `energy_consumed` in kWh with all its digits."


class Table:
    """A file's sheets, one for each header, and the lines that have been left out of them so far.

    Every header has `word`. With `growing`, a last row that has no line end yet is not read. Raises InputError.
    """

    def __init__(self, path: Path, is_header: HeaderTest, word: str, *, growing: bool = False) -> None:
        self.path = path
        self.left_out: dict[int, Doubt] = {}
        self._zeroed: list[int] = []
        self.widths: dict[int, int] = {}  # how many cells each line had, before it was padded
        # Old versions write in the system's code page. No figure and no identity rests on a letter outside ASCII.
        self._lines = read_text(path, errors="replace").split("\n")
        if growing:
            self._lines[-1] = ""
            # A line end inside a quoted cell is not the row's. The line that closes such a cell has an odd quote too.
            if [line.count('"') % 2 for line in self._lines[-3:-1]] == [0, 1]:
                self._lines[-2] = ""
        headers = find_headers(path, [line.lstrip("\0") for line in self._lines], is_header, word)
        ends = [sheet.header_line for sheet in headers[1:]] + [len(self._lines) + 1]
        self._first_row = self._lines[headers[0].header_line :][:1] if headers else []
        self.sheets = [
            replace(sheet, rows=list(self._rows(sheet, end))) for sheet, end in zip(headers, ends, strict=False)
        ]
        for line in range(1, headers[0].header_line if headers else 0):
            cells = _cells(self.text(line), headers[0].delimiter) or []
            if 2 * sum(any(map(str.isdigit, cell)) for cell in cells) > max(len(cells), 4):
                self.leave_out(line, "it has no header above it.")

    def text(self, line: int) -> str:
        """A line as it is in the file."""
        return self._lines[line - 1]

    def is_unfinished(self, line: int) -> bool:
        """Whether this is the last line, and has no line end."""
        return line == len(self._lines)

    def leave_out(self, line: int, problem: str, text: str = DAMAGED) -> None:
        """Note that a line is no good row. Its first problem stands."""
        # A file that is being written is cut off at each import, in another line. That is said once.
        mark = repr(self._first_row) if text == CUT_OFF else f"{line} {self.text(line)}"
        self.left_out.setdefault(line, Doubt(text, self.path, line, f"Line {line}: {problem}", mark))

    def kept(self, sheet: Sheet) -> Sheet:
        """A sheet without the lines that have been left out."""
        return replace(sheet, rows=[each for each in sheet.rows if each[0] not in self.left_out])

    def whole(self, sheet: Sheet) -> Sheet:
        """A sheet without a last line that stops short of its last column."""
        if sheet.rows and self.is_unfinished(line := sheet.rows[-1][0]) and self.widths[line] < len(sheet.header):
            self.leave_out(line, "it is cut off.", CUT_OFF)
        return self.kept(sheet)

    def with_figures(self, sheet: Sheet, highest: Mapping[str, float]) -> Sheet:
        """A sheet without the rows whose energy, emissions or other named figures are impossible.

        Raises InputError where most rows emit too much, since the units are then wrong in the others too.
        """
        for name, limit in (_AMOUNTS | dict(highest)).items():
            if (column := sheet.column(name)) is not None:
                for line, cell in self.kept(sheet).not_numbers(column, limit):
                    problem = f"{sheet.header[column]} is {brief(cell)}, not a number from 0 to {limit:,.0f}."
                    self.leave_out(line, problem, IMPOSSIBLE)
        sheet = self.kept(sheet)
        used = {line: each for (line, _), each in zip(sheet.rows, amounts(sheet), strict=True) if each and any(each)}
        too_high = {line: (kwh, grams) for line, (kwh, grams) in used.items() if grams > MAX_G_PER_KWH * kwh}
        for line, (kwh, grams) in too_high.items():
            problem = f"{grams / 1000:g} kg from {kwh:g} kWh is over {MAX_G_PER_KWH:,} g/kWh. {_UNITS}"
            if 2 * len(too_high) > len(used) > 1:
                raise InputError(f"{self.path}, line {line}: {problem}")
            self.leave_out(line, problem, IMPOSSIBLE)
        return self.kept(sheet)

    def report(self, warn: Warn, *, has_rows: bool) -> None:
        """Warn of each damaged line. Raises InputError if they were all that the file had."""
        if self.left_out and not has_rows:
            raise InputError(f"{self.path} has no row that can be counted. {self.left_out[min(self.left_out)].detail}")
        for line in sorted(self.left_out):
            warn(self.left_out[line])
        for line in self._zeroed:
            if line not in self.left_out:
                warn(Doubt(_ZEROED, self.path, line, mark=str(line)))

    def gaps(self) -> dict[int, str]:
        """The lines at which, or just before which, rows may be missing, with what is left of those rows."""
        cut_off = {line for line, doubt in self.left_out.items() if doubt.text == CUT_OFF}
        return dict.fromkeys(self._zeroed, "") | {line: self.text(line) for line in self.left_out.keys() - cut_off}

    def _rows(self, sheet: Sheet, end: int) -> Iterator[tuple[int, list[str]]]:
        """Read line by line, so that a stray quote takes no other row with it."""
        width, lines = len(sheet.header), iter(range(sheet.header_line + 1, end))
        for line in lines:
            text = self.text(line).lstrip("\0")
            if text != self.text(line):
                self._zeroed.append(line)
            cells = _cells(text, sheet.delimiter)
            if cells is None and line + 1 < end and self.text(line + 1).count(sheet.delimiter) < width - 1:
                # A spreadsheet's cell may hold a line break.
                joined = _cells(f"{text}\n{self.text(line + 1)}", sheet.delimiter)
                if joined and len(joined) == width:
                    cells = joined
                    next(lines)
            if text.startswith("#"):
                continue
            if "\0" in text or (self.text(line) and not text):
                self.leave_out(line, "it holds NUL bytes.")
            elif cells is None:
                self.leave_out(line, "a quote is never closed.", CUT_OFF if self.is_unfinished(line) else DAMAGED)
            elif any(cells[width:]):
                self.leave_out(line, f"{len(cells)} cells under {width} headings.")
            elif any(cells) and not cells[0].startswith("#"):
                self.widths[line] = len(cells)
                yield line, cells + [""] * (width - len(cells))


def _cells(text: str, delimiter: str) -> list[str] | None:
    """The cells of one row, or None if a quote is left open."""
    reader = csv.reader([text, ""], delimiter=delimiter, skipinitialspace=True)
    try:
        cells = [cell.strip() for cell in next(reader)]
    except csv.Error:
        return None
    return cells if reader.line_num == 1 else None


def amounts(sheet: Sheet) -> list[tuple[float, float] | None]:
    """Each row's kWh and grams, from the columns that CodeCarbon names. None for a row that lacks either."""
    columns = (numbers(sheet, name, highest) for name, highest in _AMOUNTS.items())
    return [None if kwh is None or kg is None else (kwh, 1000 * kg) for kwh, kg in zip(*columns, strict=True)]


def numbers(sheet: Sheet, name: str, highest: float) -> list[float | None]:
    """A column's values, by the decimal mark that energy and emissions show. None where blank or missing."""
    column = sheet.column(name)
    if column is None:
        return [None] * len(sheet.rows)
    return sheet.numbers(column, highest, likely_mark=sheet.decimal_mark(*_AMOUNTS))
