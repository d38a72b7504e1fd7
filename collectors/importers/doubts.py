"""What an import doubts: as warnings for the terminal, and as caveats that are stored with the run.

A stored caveat can never be withdrawn. So it holds no count, and is worded to stay true as its files grow.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from pathlib import Path
from textwrap import shorten

from fedgauge.collectors.importers.log_summary import LogSummary
from fedgauge.collectors.importers.parts import checked_record, digest
from fedgauge.model.rows import IMPORTED
from fedgauge.model.values import MAX_CAVEAT_CHARS
from fedgauge.text import counted, printable
from fedgauge.transports.transport import Record

_COUNTABLE = re.compile(r"^(Row|Run)s\b")
_FILE_NAME_CHARS = 100


@dataclass(frozen=True, slots=True)
class Doubt:
    """One case of something that a reader of the figures should know. Cases with the same `text` are told together.

    Only a doubt with a `mark` has its file's name and its line stored. The mark stands for what the line holds, so
    that no copy of the file has it named again.
    """

    text: str
    path: Path | None = None
    line: int | None = None
    detail: str = ""  # for the terminal alone, since it may quote a cell or a path
    mark: str | None = None
    project: str | None = None  # CodeCarbon's name for the run that it is about
    federation: str | None = None  # None for all that the import writes to
    is_stored: bool = True  # one that the rest of a growing file may settle is only said


Warn = Callable[[Doubt], None]


def warnings(doubts: Iterable[Doubt]) -> list[str]:
    """The terminal's warnings: one for each kind of doubt, with every path and line."""
    return [_warning(text, cases) for text, cases in _by_text(doubts).items()]


def _warning(text: str, cases: Sequence[Doubt]) -> str:
    count = len({(case.path, case.line) for case in cases})
    text = _COUNTABLE.sub(lambda found: counted(count, found[1].lower()), text)
    where = "; ".join(_place(str(path), its) for path, its in _by_path(cases).items())
    return " ".join(filter(None, [where and f"{where}:", text, cases[0].detail]))


def with_caveats(federation: str, records: list[Record], doubts: Iterable[Doubt], logged: LogSummary) -> list[Record]:
    """A federation's new batches, with the caveats that it does not have yet."""
    stored = (each for each in doubts if each.is_stored and each.federation in (None, federation))
    caveats = dict(_new_caveats(stored, logged))
    if not caveats:
        return records
    # Where the log cannot be read, any of the records may be a repeat, and would be dropped with its caveats.
    if records and logged.complete:
        batch, records = json.loads(records[0].payload), records[1:]
        at = batch["events"][-1]["at"]
    else:
        batch = {"node": "import", "role": "server", "stream": f"{IMPORTED}caveats/{digest(caveats)}", "seq": 1}
        batch["events"], at = [], "1970-01-01T00:00:00+00:00"
    batch["events"] += [{"type": "caveat", "at": at, "round": 1, "text": text, "whole_run": True} for text in caveats]
    batch["named"] = [mark for marks in caveats.values() for mark in marks]
    return [checked_record(federation, batch, "The import's warnings"), *records]


def _new_caveats(doubts: Iterable[Doubt], logged: LogSummary) -> Iterator[tuple[str, list[str]]]:
    """Each caveat's text, and for each file a mark of how far its lines have now been named."""
    for text, cases in _by_text(doubts).items():
        places, named = [], []
        for path, its in _by_path(case for case in cases if case.mark).items():
            marks = list(accumulate((case.mark for case in its), digest, initial=text))[1:]
            known = max((count for count, mark in enumerate(marks, 1) if mark in logged.named), default=0)
            if its[known:]:
                places.append(_place(printable(path.name, _FILE_NAME_CHARS), its[known:]))
                named.append(str(marks[-1]))
        if places:
            room = MAX_CAVEAT_CHARS - len(text) - 2
            where = shorten("; ".join(dict.fromkeys(places)), room, placeholder=" and more, which `import` lists")
            yield f"{where}: {text}", named
        elif not cases[0].mark and text not in logged.caveats:
            yield text, []


def _by_text(doubts: Iterable[Doubt]) -> dict[str, list[Doubt]]:
    kinds: dict[str, list[Doubt]] = {}
    for doubt in doubts:
        kinds.setdefault(doubt.text, []).append(doubt)
    return kinds


def _by_path(doubts: Iterable[Doubt]) -> dict[Path, list[Doubt]]:
    """Each file's doubts, one for a line, in the order of the lines."""
    files: dict[Path, dict[int, Doubt]] = {}
    for doubt in doubts:
        if doubt.path:
            files.setdefault(doubt.path, {})[doubt.line or 0] = doubt
    return {path: [by_line[line] for line in sorted(by_line)] for path, by_line in files.items()}


def _place(file: str, doubts: Sequence[Doubt]) -> str:
    """A file and its lines, as in `a.csv, lines 5, 9 and 12 to 20`."""
    lines, spans = [doubt.line for doubt in doubts if doubt.line], []
    for _, neighbours in groupby(enumerate(lines), lambda each: each[1] - each[0]):
        span = [str(line) for _, line in neighbours]
        spans += [f"{span[0]} to {span[-1]}"] if span[2:] else span
    listed = " and ".join(filter(None, [", ".join(spans[:-1]), *spans[-1:]]))
    return f"{file}, line{'s' if lines[1:] else ''} {listed}" if lines else file
