"""Delimited text as spreadsheets save it: any delimiter, titles above the header, local number formats."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fedgauge.errors import InputError
from fedgauge.text import brief

_HEADER_WITHIN_LINES = 50
_BLANK = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
_NUMBER = {
    ".": re.compile(r"[+-]?([1-9]\d{0,2}(,\d{3})+(\.\d*)?|\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE),
    ",": re.compile(r"[+-]?([1-9]\d{0,2}(\.\d{3})+(,\d*)?|\d+,?\d*|,\d+)(e[+-]?\d+)?", re.IGNORECASE),
}


def heading(cell: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[^a-z0-9]", "", cell.lower())


@dataclass(frozen=True, slots=True)
class Sheet:
    """`rows` holds each row's line number and cells. A short row is padded to the header's width."""

    path: Path
    delimiter: str
    header_line: int
    header: list[str]
    rows: list[tuple[int, list[str]]]

    def error(self, line: int, column: int, problem: str) -> InputError:
        return InputError(f"{self.path}, line {line}, column {self.header[column]!r}: {problem}")

    def column(self, name: str) -> int | None:
        """The first column with this heading, however it is spelt."""
        return next((i for i, cell in enumerate(self.header) if heading(cell) == heading(name)), None)

    def cells(self, name: str) -> list[str]:
        """A column's text: empty where it says that there is no value, or where there is no such column."""
        column = self.column(name)
        return ["" if column is None or row[column].lower() in _BLANK else row[column] for _, row in self.rows]

    def decimal_mark(self, *names: str) -> str | None:
        """The mark that these columns show, for use in others where `1,234` alone would not."""
        cells = [cell for name in names for cell in self.cells(name) if cell]
        fitting = [mark for mark, form in _NUMBER.items() if all(map(form.fullmatch, cells))]
        return fitting[0] if len(fitting) == 1 else None

    def numbers(
        self, column: int, highest: float, *, whole: bool = False, likely_mark: str | None = None
    ) -> list[float | None]:
        """A column's values, None where blank. The column as a whole decides what `1,234` means."""
        cells = [re.sub(r"[\s'\u2019]", "", row[column]) for _, row in self.rows]
        readings = {mark: [_number(cell, mark, highest) for cell in cells] for mark in _NUMBER}
        faults = {
            mark: [i for i, value in enumerate(values) if value is None and cells[i].lower() not in _BLANK]
            for mark, values in readings.items()
        }
        if likely_mark and not faults[likely_mark]:
            return readings[likely_mark]
        fitting = [readings[mark] for mark in _NUMBER if not faults[mark]]
        if not fitting:
            line, row = self.rows[min(faults.values(), key=len)[0]]
            raise self.error(line, column, f"write a number from 0 to {highest:,.0f} (got {brief(row[column])}).")
        if whole:
            fitting = [values for values in fitting if all(not value or value % 1 == 0 for value in values)] or fitting
        for (line, row), first, last in zip(self.rows, fitting[0], fitting[-1], strict=True):
            # Between commas, a point is a decimal point.
            if first != last and (self.delimiter != "," or "," in row[column]):
                raise self.error(
                    line, column, f"{row[column]!r} may be {first:g} or {last:g}. Write it as one of them."
                )
        return fitting[0]


def _number(cell: str, decimal_mark: str, highest: float) -> float | None:
    if not _NUMBER[decimal_mark].fullmatch(cell):
        return None
    value = float(cell.replace("," if decimal_mark == "." else ".", "").replace(",", "."))
    return value if math.isfinite(value) and 0 <= value <= highest else None


def parse_sheet(path: Path, text: str, is_header: Callable[[Sequence[str]], bool]) -> Sheet | None:
    """The rows under the first line that `is_header` accepts, or None if there is no such line."""
    lines = io.StringIO(text, newline=None).readlines()
    with _reading(path):
        for skipped, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
            if found := _header(line, is_header):
                return _sheet(path, *found, lines[skipped + 1 :], skipped + 1)
    return None


def parse_sheets(path: Path, text: str, is_header: Callable[[Sequence[str]], bool], word: str) -> list[Sheet]:
    """For files that were joined although their columns differ: a sheet for each header. Every header has `word`."""
    lines = io.StringIO(text, newline=None).readlines()
    with _reading(path):
        candidates = ((i, _header(line, is_header)) for i, line in enumerate(lines, 1) if word in line.lower())
        headers = [(number, found) for number, found in candidates if found]
        ends = [number - 1 for number, _ in headers[1:]] + [len(lines)]
        return [_sheet(path, *found, lines[n:end], n) for (n, found), end in zip(headers, ends, strict=False)]


def has_header(text: str, is_header: Callable[[Sequence[str]], bool]) -> bool:
    """Whether a file that starts with this text has such a header. It may be any kind of file."""
    with suppress(csv.Error):
        return any(_header(line, is_header) for line in text.splitlines()[:_HEADER_WITHIN_LINES])
    return False


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except csv.Error as error:
        raise InputError(f"{path}: not a CSV file ({error}). Look for a quote that is never closed.") from None


def _header(line: str, is_header: Callable[[Sequence[str]], bool]) -> tuple[str, list[str]] | None:
    """The delimiter and the headings."""
    line = line.removeprefix("\ufeff")
    for delimiter in sorted(",;\t|", key=line.count, reverse=True):
        header = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        if not line.startswith("#") and is_header(header):
            return delimiter, header
    return None


def _sheet(path: Path, delimiter: str, header: list[str], lines: list[str], skipped: int) -> Sheet:
    rows = []
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for record in reader:
        line, cells = skipped + reader.line_num, [cell.strip() for cell in record]
        # Files that were joined end to end repeat their header.
        if not any(cells) or cells[0].startswith("#") or [*map(heading, cells)] == [*map(heading, header)]:
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under {len(header)} headings. "
                f"Put quotes around any cell that holds {delimiter!r}."
            )
        if any(cell.count("\n") > 1 for cell in cells):
            raise InputError(f"{path}, line {line}: a cell runs over several rows. Close the quote above this line.")
        rows.append((line, cells + [""] * (len(header) - len(cells))))
    return Sheet(path, delimiter, skipped, header, rows)
