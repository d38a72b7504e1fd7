"""Finds the lines of a program's output that match the round pattern."""

import re
from dataclasses import dataclass

from fedgauge.errors import InputError
from fedgauge.text import brief

# Of a longer line, this much of each end is searched.
_END_BYTES = 32_768
# Colours and cursor movements, and titles and links. The last may be cut off, where a read ended.
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]?|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~]?)")


@dataclass(frozen=True, slots=True)
class Sighting:
    """A matching line, and when it was first seen. `number` is its group's text, or None if the pattern has none."""

    at: float
    number: str | None


def round_pattern(text: str) -> re.Pattern[str]:
    """Compile the user's pattern. Raises InputError."""
    example = r"For lines such as `Round 3`, write 'Round (\d+)'."
    if not text:
        raise InputError(f"--round-pattern is empty. {example}")
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"--round-pattern {brief(text)} is not a valid regular expression: {error}. {example}"
        ) from None


class LineScanner:
    """Searches one stream, line by line, in whatever pieces it comes. A carriage return ends a line too.

    A line counts once, as soon as more text cannot change its match: a progress bar ends a line only to draw the next.
    """

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern
        self._unfinished = b""
        self._is_counted = False
        self._early: Sighting | None = None  # a match that reached the end of the unfinished line

    def feed(self, data: bytes, at: float) -> list[Sighting]:
        """The matches that these bytes settle."""
        first, *others = data.replace(b"\r", b"\n").split(b"\n")
        found = self._extend(first, at, is_whole=bool(others))
        if others:
            matches = (self._pattern.search(_plain(line)) for line in others[:-1] if line)
            found += [Sighting(at, _number(match)) for match in matches if match]
            found += self._extend(others[-1], at, is_whole=False)
        return found

    def _extend(self, piece: bytes, at: float, *, is_whole: bool) -> list[Sighting]:
        found = []
        self._unfinished += piece
        if len(self._unfinished) > 2 * _END_BYTES:
            self._unfinished = self._unfinished[:_END_BYTES] + b" " + self._unfinished[1 - _END_BYTES :]
        if self._unfinished and not self._is_counted and (match := self._pattern.search(_plain(self._unfinished))):
            if not self._early or self._early.number != _number(match):
                self._early = Sighting(at, _number(match))
            if is_whole or match.end() < len(match.string):
                found, self._is_counted = [self._early], True
        if is_whole:
            self._unfinished, self._is_counted, self._early = b"", False, None
        return found


def _plain(line: bytes) -> str:
    text = line.decode(errors="replace")
    return _ESCAPES.sub("", text) if "\x1b" in text else text


def _number(match: re.Match[str]) -> str | None:
    """The text of the first group that took part, so that each alternative of a pattern may have its own."""
    return next((group for group in match.groups() if group is not None), "") if match.re.groups else None
