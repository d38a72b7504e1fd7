"""FederatedScope's eval_results.raw, whose lines are Python dictionaries as printed. Nothing in it is evaluated."""

import gzip
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

from fedgauge.collectors.importers.damaged_tables import CUT_OFF
from fedgauge.collectors.importers.doubts import Doubt, Warn
from fedgauge.collectors.importers.parts import digest
from fedgauge.errors import InputError
from fedgauge.model.values import MAX_ROUND
from fedgauge.text import open_text

# A small compressed file can hold any amount of text. The server's lines list every client's figures.
_MAX_LINE_CHARS = 50_000_000
_MAX_CHARS = 2_000_000_000
_MAX_DAMAGED_LINES = 100_000
_START = re.compile(r"(?=\{'Role')")
_RESULT = re.compile(r"\{'Role': '(?:Client #(\d{1,9})|Server #\d*)', 'Round': (?:(\d{1,9})|'Final')[,}]")
# A figure that we read, unless it is a list of every client's. The number is missing where there is other text.
_FIGURE = re.compile(
    r"'(train_total|test_(?:acc|avg_loss|clever|feature_importance_cv))': (?!(?:[\w.]{1,20}\()?[\[{])"
    r"(?:(?:[\w.]{1,20}\()?(-?(?:\d{1,40}\.?\d{0,40}(?:e[-+]?\d{1,3})?|nan|inf))[,})])?"
)
_DAMAGED = (
    "What is not a whole result is left out. An earlier result may stand in for it, "
    "and clients of that round may be missing or mistaken for each other."
)
_NOT_A_NUMBER = "A figure that is not a number is left out."


@dataclass(frozen=True, slots=True)
class Result:
    """A line of eval_results.raw. `client` is None for the server, and `state` counts the rounds already done."""

    origin: str
    client: int | None
    state: int
    figures: dict[str, float]


@dataclass(slots=True)
class Results:
    """A run's results, whether any may be missing, and whether the server has written its final line."""

    whole: list[Result] = field(default_factory=list)
    is_damaged: bool = False
    has_final: bool = False
    is_cut: bool = False  # of a growing file: it ends inside a line


def read_results(path: Path, warn: Warn, *, growing: bool = False) -> Results:
    """Read the whole results in a file, and warn of each line that holds anything else.

    With `growing`, a last line that has no end yet is not read. Raises InputError if there is nothing else, or if the
    file cannot be unpacked.
    """
    results, doubts, first_line = [], [], ""
    has_final = is_cut = False
    for number, line in _lines(path):
        if is_cut := growing and not line.endswith("\n"):
            break
        first_line, text = first_line or line, None
        # A line that was cut off has the next one glued to it.
        for piece in dict.fromkeys(filter(None, map(str.strip, _START.split(line.replace('"', "'"))))):
            if not (found := _whole(piece)):
                text = _DAMAGED if line.endswith("\n") else CUT_OFF
                continue
            has_final |= found[2] is None
            cells = dict(_FIGURE.findall(piece.partition("'Results_raw'")[2]))
            if found[2] and cells:
                figures = {name: float(cell or math.nan) for name, cell in cells.items()}
                results.append(
                    Result(f"{path}, line {number}", int(found[1]) if found[1] else None, int(found[2]), figures)
                )
                text = text or (None if all(cells.values()) else _NOT_A_NUMBER)
        if text:
            doubts.append(Doubt(text, path, number, mark=digest(first_line if text == CUT_OFF else (number, line))))
        if len(doubts) > _MAX_DAMAGED_LINES:
            raise InputError(f"{path}: over {_MAX_DAMAGED_LINES:,} lines are not FederatedScope's results.")
    if doubts and not results:
        raise InputError(f"{path}, line {doubts[0].line}: not a whole line of FederatedScope's results, and none is.")
    for doubt in doubts:
        warn(doubt)
    return Results(results, bool(doubts), has_final, is_cut)


def _whole(text: str) -> re.Match[str] | None:
    """The sender and the round, if this is one whole result."""
    found = _RESULT.match(text)
    is_closed = text.endswith("}") and text.count("'") % 2 == 0 and "\0" not in text
    return found if found and is_closed and int(found[2] or 0) < MAX_ROUND else None


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    number, total = 0, 0
    try:
        with _open(path) as file:
            while line := file.readline(_MAX_LINE_CHARS):
                number, total = number + 1, total + len(line)
                if total > _MAX_CHARS:
                    raise InputError(f"{path}: over {_MAX_CHARS:,} characters.")
                if len(line) == _MAX_LINE_CHARS:
                    raise InputError(f"{path}, line {number}: not a whole line in {_MAX_LINE_CHARS:,} characters.")
                yield number, line
    except EOFError:
        yield number + 1, "…"  # An archive that ends early is sound up to there, and its last line is cut off.
    except (OSError, zlib.error) as error:
        raise InputError(f"{path}, line {number + 1}: cannot be unpacked: {error}.") from None


def _open(path: Path) -> AbstractContextManager[TextIO]:
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path, "rt", encoding="utf-8", errors="replace") if packed else open_text(path, "replace")
