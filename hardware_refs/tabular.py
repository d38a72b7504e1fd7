"""Delimited text as spreadsheets save it: any delimiter, titles above the header, local number formats."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from fedgauge.errors import InputError
from fedgauge.text import brief

T = TypeVar("T")
HeaderTest = Callable[[Sequence[str]], bool]

_HEADER_WITHIN_LINES = 50
_BLANK = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
# By decimal mark. Thousands must come in threes: pandas and `locale.atof` would read `12,5` as 125.
_NUMBER = {
    ".": re.compile(r"[+-]?([1-9]\d{0,2}(,\d{3})+(\.\d*)?|\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE),
    ",": re.compile(r"[+-]?([1-9]\d{0,2}(\.\d{3})+(,\d*)?|\d+,?\d*|,\d+)(e[+-]?\d+)?", re.IGNORECASE),
}


def heading(cell: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[^a-z0-9]", "", cell.lower())


@dataclass(frozen=True, slots=True)
class Sheet:
    """A table of text. `rows` holds each row's line number and its cells, padded to the header's width."""

    path: Path
    delimiter: str
    header_line: int
    header: list[str]
    rows: list[tuple[int, list[str]]]

    def error(self, line: int, column: int, problem: str) -> InputError:
        """An error that names the file, the line and the column."""
        return InputError(f"{self.path}, line {line}, column {self.header[column]!r}: {problem}")

    def column(self, name: str) -> int | None:
        """The first column with this heading, however it is spelt."""
        return next((i for i, cell in enumerate(self.header) if heading(cell) == heading(name)), None)

    def cells(self, name: str) -> list[str]:
        """A column's text: empty where it says that there is no value, or where there is no such column."""
        column = self.column(name)
        return ["" if column is None or row[column].lower() in _BLANK else row[column] for _, row in self.rows]

    def decimal_mark(self, *names: str) -> str | None:
        """The decimal mark that these columns show, if they do. It settles what `1,234` means in other columns."""
        cells = [cell for name in names for cell in self.cells(name) if cell]
        fitting = [mark for mark, form in _NUMBER.items() if all(map(form.fullmatch, cells))]
        return fitting[0] if len(fitting) == 1 else None

    def parsed(self, column: int, parsers: Iterable[Callable[[str], T]], problem: str) -> list[list[T]]:
        """A column's values by each parser that takes all of its cells, without a ValueError.

        If there is none, raises InputError with `problem`, in which `{}` is the first cell that the best one refused.
        """
        attempts = [self._attempt(column, parse) for parse in parsers]
        if fewest := min((refused for _, refused in attempts), key=len):
            raise self.error(fewest[0][0], column, problem.format(brief(fewest[0][1])))
        return [values for values, refused in attempts if not refused]

    def _attempt(self, column: int, parse: Callable[[str], T]) -> tuple[list[T], list[tuple[int, str]]]:
        """The values that a parser finds in a column, and the lines and cells that it refuses."""
        values, refused = [], []
        for line, row in self.rows:
            try:
                values.append(parse(row[column]))
            except ValueError:
                refused.append((line, row[column]))
        return values, refused

    def not_numbers(self, column: int, highest: float) -> list[tuple[int, str]]:
        """The lines and cells that `numbers` would refuse, by the decimal mark that fits the most."""
        return min((self._attempt(column, partial(_number, mark, highest))[1] for mark in _NUMBER), key=len)

    def numbers(
        self, column: int, highest: float, *, whole: bool = False, likely_mark: str | None = None
    ) -> list[float | None]:
        """A column's values, None where blank. The column as a whole decides what `1,234` means."""
        parsers = [partial(_number, mark, highest) for mark in sorted(_NUMBER, key=lambda mark: mark != likely_mark)]
        fitting = self.parsed(column, parsers, f"write a number from 0 to {highest:,.0f} (got {{}}).")
        if likely_mark:
            return fitting[0]
        if whole:
            fitting = [values for values in fitting if all(not value or value % 1 == 0 for value in values)] or fitting
        for (line, row), first, last in zip(self.rows, fitting[0], fitting[-1], strict=True):
            # Between commas, a point is a decimal point.
            if first != last and (self.delimiter != "," or "," in row[column]):
                raise self.error(
                    line, column, f"{row[column]!r} may be {first:g} or {last:g}. Write it as one of them."
                )
        return fitting[0]


def signed_number(cell: str, likely_mark: str | None) -> float | None:
    """One cell's number, of either sign, or None if it holds none. A point is likelier than a comma, unless told."""
    for mark in sorted(_NUMBER, key=lambda mark: mark != likely_mark):
        with suppress(ValueError):
            value = _number(mark, math.inf, cell.removeprefix("-"))
            return -value if value and cell.startswith("-") else value
    return None


def _number(decimal_mark: str, highest: float, cell: str) -> float | None:
    cell = re.sub(r"[\s'\u2019]", "", cell)
    if cell.lower() in _BLANK:
        return None
    value = float(cell.replace("," if decimal_mark == "." else ".", "").replace(",", "."))
    if not (_NUMBER[decimal_mark].fullmatch(cell) and 0 <= value <= highest):
        raise ValueError(cell)
    return value


def find_header(path: Path, text: str, is_header: HeaderTest) -> Sheet | None:
    """A sheet with no rows, for the first line near the top that `is_header` accepts. The text may be of any kind."""
    return next(_headers(path, enumerate(islice(_lines(text), _HEADER_WITHIN_LINES), 1), is_header), None)


def parse_sheet(path: Path, text: str, is_header: HeaderTest) -> Sheet | None:
    """The rows under the first line that `is_header` accepts, or None if there is no such line."""
    sheet = find_header(path, text, is_header)
    return sheet and _with_rows(sheet, islice(_lines(text), sheet.header_line, None))


def find_headers(path: Path, lines: Iterable[str], is_header: HeaderTest, word: str) -> list[Sheet]:
    """A sheet with no rows for each header, in files that were joined end to end. Every header has `word`."""
    return list(_headers(path, (each for each in enumerate(lines, 1) if word in each[1].lower()), is_header))


def _lines(text: str) -> Iterable[str]:
    return io.StringIO(text, newline=None)


def _records(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        yield from ((reader.line_num, [cell.strip() for cell in record]) for record in reader)
    except csv.Error as error:
        raise InputError(f"{path}: not a CSV file ({error}). Look for a quote that is never closed.") from None


def _headers(path: Path, lines: Iterable[tuple[int, str]], is_header: HeaderTest) -> Iterator[Sheet]:
    """Find header lines, by the delimiter that gives the expected headings.

    csv.Sniffer would be misled by titles and decimal commas.
    """
    for number, line in lines:
        line = line.removeprefix("\ufeff")
        for delimiter in sorted(",;\t|", key=line.count, reverse=True):
            _, header = next(_records(path, [line], delimiter))
            if not line.startswith("#") and is_header(header):
                yield Sheet(path, delimiter, number, header, [])
                break


def _with_rows(sheet: Sheet, lines: Iterable[str]) -> Sheet:
    rows, width, headings = [], len(sheet.header), [*map(heading, sheet.header)]
    for number, cells in _records(sheet.path, lines, sheet.delimiter):
        line = sheet.header_line + number
        # Files that were joined end to end repeat their header.
        if not any(cells) or cells[0].startswith("#") or [*map(heading, cells)] == headings:
            continue
        if any(cells[width:]):
            raise InputError(
                f"{sheet.path}, line {line}: {len(cells)} cells under {width} headings. "
                f"Put quotes around any cell that holds {sheet.delimiter!r}."
            )
        if any(cell.count("\n") > 1 for cell in cells):
            raise InputError(
                f"{sheet.path}, line {line}: a cell runs over several rows. Close the quote above this line."
            )
        rows.append((line, cells + [""] * (width - len(cells))))
    return replace(sheet, rows=rows)
