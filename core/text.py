"""Reading the text files that users hand us, and saying what is wrong in them."""

import json
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from pydantic_core import ErrorDetails

from fedgauge.errors import InputError

_PROBLEMS_SHOWN = 3
_VALUE_CHARS = 60


def open_text(path: Path, errors: str = "strict") -> TextIO:
    """Open a file in the Unicode form that its first bytes show: UTF-8, or UTF-16 as PowerShell writes it."""
    try:
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.read(4))
        return path.open(encoding=encoding, errors=errors)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error


def not_unicode(path: Path, error: UnicodeError) -> InputError:
    return InputError(f"{path}: not UTF-8 text ({error}). Save it as UTF-8.")


def read_text(path: Path, errors: str = "strict") -> str:
    with open_text(path, errors) as file:
        try:
            return file.read()
        except UnicodeError as error:
            raise not_unicode(path, error) from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}.") from error


def read_json(path: Path, *, last_wins: bool = False) -> Any:
    """A key that is given twice, with different values, is refused unless `last_wins` is set."""
    try:
        return json.loads(read_text(path), object_pairs_hook=None if last_wins else lambda pairs: _unique(pairs, path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}.") from None


def _unique(pairs: list[tuple[str, Any]], path: Path) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for name, value in pairs:
        if name in merged and merged[name] != value:
            raise InputError(f"{path}: {name!r} is given twice, with different values. Keep one.")
        merged[name] = value
    return merged


def brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _VALUE_CHARS else text[: _VALUE_CHARS - 1] + "…"


def describe(problems: Iterable[ErrorDetails]) -> str:
    """Validation problems on one line: where, what is wrong, and the value found."""
    parts = []
    for problem in problems:
        place = ".".join(str(step) for step in problem["loc"])
        message = problem["msg"].removeprefix("Value error, ")
        if place and not isinstance(problem["input"], dict | list):
            message += f" (got {brief(problem['input'])})"
        parts.append(f"{place}: {message}" if place else message)
    more = len(parts) - _PROBLEMS_SHOWN
    return "; ".join(parts[:_PROBLEMS_SHOWN]) + (f"; and {more} more" if more > 0 else "")


def counted(count: int, one: str, several: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else several or one + 's'}"
