"""Reading the text files that users hand us, saying what is wrong in them, and passing their words on safely."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from fedgauge.errors import InputError

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

MAX_FILE_CHARS = 100_000_000
_MAX_NESTING = 100
_PROBLEMS_SHOWN = 3
_VALUE_CHARS = 60
# A spreadsheet runs a cell that begins like this, also after spaces. Some split cells at a semicolon.
_FORMULA = r"(^|;)(?=[\s\"]*[-+=@＝＋－＠])"  # noqa: RUF001


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    """Open a file or a pipe as UTF-8, UTF-16 or UTF-32 text. Raises InputError.

    The first bytes decide. A statistical guess would take some short, valid UTF-8 for another encoding.
    """
    try:
        with path.open("rb") as file, TextIOWrapper(file, json.detect_encoding(file.peek()), errors) as text:
            yield text
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path}: not UTF-8 text ({error}). Save it as UTF-8.") from error


def read_text(path: Path, errors: str = "strict") -> str:
    """Read a whole text file, of at most MAX_FILE_CHARS. Raises InputError."""
    with open_text(path, errors) as file:
        text = file.read(MAX_FILE_CHARS + 1)
    if len(text) > MAX_FILE_CHARS:
        raise InputError(f"{path}: over {MAX_FILE_CHARS:,} characters. Split it.")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file. Raises InputError."""
    import tomllib  # a collector without a settings file never needs it

    text = read_text(path)
    try:
        document: dict[str, Any] = _within_limits(path, lambda: tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}.") from None
    return document


def read_json(path: Path, *, last_wins: bool = False) -> Any:
    """Read a JSON file. Raises InputError, also for a key with two different values unless `last_wins` is set."""
    text, hook = read_text(path), None if last_wins else lambda pairs: _unique(pairs, path)
    try:
        return _within_limits(path, lambda: json.loads(text, object_pairs_hook=hook))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}.") from None


def _within_limits(path: Path, parse: Callable[[], Any]) -> Any:
    """Parse a document and limit its depth, so that later code may walk it recursively."""
    too_deep = InputError(f"{path}: nested more than {_MAX_NESTING} levels deep.")
    try:
        document = parse()
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        raise InputError(f"{path}: a number has thousands of digits.") from None
    level = [document]
    for _ in range(_MAX_NESTING):
        inner = (item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list))
        level = [child for children in inner for child in children if isinstance(child, dict | list)]
    if level:
        raise too_deep
    return document


def _unique(pairs: list[tuple[str, Any]], path: Path) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for name, value in pairs:
        if name in merged and merged[name] != value:
            raise InputError(f"{path}: {name!r} is given twice, with different values. Keep one.")
        merged[name] = value
    return merged


def brief(value: object) -> str:
    """A value's repr, shortened for an error message."""
    text = repr(value)
    return text if len(text) <= _VALUE_CHARS else text[: _VALUE_CHARS - 1] + "…"


def printable(text: str, chars: int) -> str:
    """Someone else's text, made safe for one line of a log or a terminal."""
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[: chars + 1])
    return shown if len(shown) <= chars else shown[: chars - 1] + "…"


def digest(text: str) -> str:
    """A short hash of any text, fit for a file's name. Stored files are found by it, so it must not change."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


def describe(problems: Iterable["ErrorDetails"]) -> str:
    """Validation problems on one line: where, what is wrong, and the value found."""
    parts = []
    for problem in problems:
        field = ".".join(str(step) for step in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        if field and not isinstance(problem["input"], dict | list):
            message += f" (got {brief(problem['input'])})"
        parts.append(f"{field}: {message}" if field else message)
    more = len(parts) - _PROBLEMS_SHOWN
    return "; ".join(parts[:_PROBLEMS_SHOWN]) + (f"; and {more} more" if more > 0 else "")


def counted(count: int, one: str, several: str | None = None) -> str:
    """A count with its noun, as in `1 row` and `1,200 rows`."""
    return f"{count:,} {one if count == 1 else several or one + 's'}"


def spreadsheet_text(text: str) -> str:
    """Text for a cell of a CSV file, with an apostrophe wherever a spreadsheet would begin a formula."""
    return re.sub(_FORMULA, r"\1'", text)
