"""CodeCarbon's runs as batches. A run is a stream, and each batch adds what the run has used since the one before."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path

from pydantic import BaseModel, ValidationError

from fedgauge.collectors.importers import codecarbon_artefacts as artefacts
from fedgauge.collectors.importers.codecarbon_rows import DATE_ORDER, Row, read_rows
from fedgauge.collectors.importers.codecarbon_runs import Run, end_of, has_grown, runs_of, site_of
from fedgauge.collectors.importers.doubts import Doubt, Warn
from fedgauge.collectors.importers.growth import Growth, NotYetError
from fedgauge.collectors.importers.log_summary import LogSummary, has_finish
from fedgauge.collectors.importers.parts import (
    SPREADSHEET_ERROR,
    Document,
    checked_record,
    digest,
    grid_events,
    intensity,
)
from fedgauge.errors import InputError
from fedgauge.model.phases import Phase
from fedgauge.model.rows import IMPORTED
from fedgauge.model.values import is_name
from fedgauge.text import brief, read_text
from fedgauge.transports.transport import Record

STREAMS = f"{IMPORTED}codecarbon/"

_ROUNDS_PER_BATCH = 500
# pandas changes the last digits of every figure when CodeCarbon has it write a file again.
_REWRITING_ERROR = 1e-9
_CHANGED = (
    "Runs changed after they were imported: the files now give less energy, other emissions or another place. "
    "What was imported stays, so the figures differ from the files'. Import the finished files under a new name."
)
_GONE = (
    "Some runs left the followed files after they were imported, as when a file is replaced. They stay counted, so "
    "the figures are higher than the files'."
)
_UNENDED = "The last line has no end, so it may be half written, and is left out. Follow or import the file again."
_NO_ZONE = "CodeCarbon's times have no zone, and are read as UTC. Totals do not depend on it; --time-zone sets it."


@dataclass(frozen=True, slots=True)
class RunOptions:
    """The user's choices for what the files do not say: the runs' phase, round, site and time zone.

    `site` takes a federation, and gives the `node` and `name` that the site has in it.
    """

    phase: Phase = "training"
    round: int | None = None
    site: Callable[[str], Document] | None = None
    zone: tzinfo | None = None
    round_per_row: bool = False


class _SoFar(BaseModel):
    """A run's totals at its last import, kept in each batch under a key that other readers ignore."""

    round: int
    phase: Phase
    seconds: float
    kwh: float
    emissions_g: float
    round_per_row: bool = False
    relocated: bool = False


@dataclass(frozen=True, slots=True)
class _Stream:
    """A run's next batch without its events, what has been imported of the run, and the rows that add to that.

    It `is_open` if a follower has left it without a finish.
    """

    header: Document
    before: _SoFar
    new_rows: list[Row]
    is_open: bool


def import_codecarbon(
    paths: Sequence[Path],
    federation: str | None,
    options: RunOptions,
    summary_of: Callable[[str], LogSummary],
    warn: Warn,
    growth: Growth | None = None,
) -> dict[str, list[Record]]:
    """Convert CodeCarbon's files into the batches that are new, by federation. Raises InputError.

    Without `federation`, each run goes to the one that its project names. With `growth` the files are still being
    written: only whole lines count, and nothing is marked finished before the last look.
    """
    doubts: list[Doubt] = []
    growing = [path for path in paths if growth and not _lacks_only_a_line_end(path, growth)]
    rows = [row for path in paths for row in read_rows(path, doubts.append, growing=path in growing)]
    runs = artefacts.relocated(runs_of(rows, doubts.append))
    if not runs and growth:
        raise NotYetError("a row with energy and emissions")
    if not runs:
        raise InputError(f"No row of {', '.join(map(str, paths))} has energy and emissions.")
    doubts += artefacts.measurement_doubts(runs)
    if options.zone is None:
        doubts += [Doubt(_NO_ZONE, project=run.total.project) for run in runs if run.total.end.tzinfo is None]
    names = {row.project: _name(row, federation) for row in rows}
    by_name: dict[str, list[Run]] = {}
    for run in runs:
        by_name.setdefault(names[run.total.project], []).append(run)
    if growth and growth.is_last_look and (unended := [path for path in growing if _last_lines(path)[-1].strip()]):
        # Its tracker is still at work.
        growth = replace(growth, is_last_look=False)
        doubts += [Doubt(_UNENDED, path, is_stored=False) for path in unended]
    converted = {
        name: list(_records(name, its_runs, options, summary_of(name), doubts.append, growth))
        for name, its_runs in by_name.items()
    }

    for doubt in _addressed(doubts, rows, names):
        # How times are read matters only where something is stored under them.
        if doubt.text not in (_NO_ZONE, DATE_ORDER) or converted.get(doubt.federation or ""):
            warn(doubt)
    return converted


def is_imported(path: Path, federation: str | None, summary_of: Callable[[str], LogSummary]) -> bool:
    """Whether any run in a file has been imported. Raises InputError."""
    for run in runs_of(read_rows(path, lambda _: None), lambda _: None):
        logged, stream = summary_of(_name(run.total, federation)), _stream_name(run)
        if stream in logged.streams or stream in (logged.journal or ()):
            return True
    return False


def _last_lines(path: Path) -> list[str]:
    return read_text(path, errors="replace").rsplit("\n", 2)[-2:]


def _lacks_only_a_line_end(path: Path, growth: Growth) -> bool:
    """Whether a file at rest ends as the row before does. The last column is a setting, so such a row is whole."""
    if not (growth.is_quiet or growth.is_last_look):
        return False
    rows = [re.split(r"[,;\t|]", line) for line in _last_lines(path)]
    return len(rows) == 2 and len(rows[0]) == len(rows[1]) > 1 and rows[0][-1] == rows[1][-1]


def _stream_name(run: Run) -> str:
    return STREAMS + digest(run.total.run)


def _addressed(doubts: Sequence[Doubt], rows: Sequence[Row], names: dict[str, str]) -> Iterator[Doubt]:
    """Give each doubt its project's federation. A line that cannot be read may be of any project in its file."""
    in_file: dict[Path | None, set[str]] = {}
    for row in rows:
        in_file.setdefault(row.path, set()).add(names[row.project])
    for doubt in doubts:
        own = {names[doubt.project]} if doubt.project in names else in_file.get(doubt.path, set(names.values()))
        yield from (replace(doubt, federation=name) for name in sorted(own))


def _name(row: Row, federation: str | None) -> str:
    name = federation or row.project or "codecarbon"
    if not is_name(name) or "\ufffd" in name:
        raise InputError(f"{row.origin}: the project {brief(name)} cannot name a federation. Give --federation.")
    return name


def _records(
    federation: str, runs: Sequence[Run], options: RunOptions, logged: LogSummary, warn: Warn, growth: Growth | None
) -> Iterator[Record]:
    yield from _recalled(federation, runs, logged, growth)
    site = options.site(federation) if options.site else None
    last_round = logged.last_rounds.get(site["node"], 0) if site else max(logged.last_rounds.values(), default=0)
    streams = [_stream(federation, run, site, options, logged, growth) for run in runs]
    # A run keeps its round as it grows, unless each row is one. Without the log, rounds are numbered from 1.
    knows_rounds = logged.complete or logged.journal is not None
    in_time = sorted((end_of(row), i) for i, stream in enumerate(streams) for row in stream.new_rows)
    rounds: list[list[int]] = [[] for _ in streams]
    for position, (_, i) in enumerate(in_time, 1 + sum(not stream.new_rows for stream in streams)):
        round = streams[i].before.round
        if not round or streams[i].before.round_per_row:
            last_round += 1
            round = options.round or (last_round if knows_rounds else position)
        rounds[i].append(round)

    finishes = growth is None or growth.is_last_look
    if growth and _has_lost_runs(federation, streams, logged, growth):
        warn(Doubt(_GONE, project=runs[0].total.project))
    looped = {run.total.run for run in artefacts.looped(runs)}
    for run, stream, its_rounds in zip(runs, streams, rounds, strict=True):
        if run.total.quebec:
            warn(run.total.doubt(artefacts.QUEBEC_FALLBACK if stream.before.relocated else artefacts.QUEBEC_AS_WRITTEN))
        if run.total.run in looped and not stream.before.round_per_row and not options.round:
            warn(replace(run.total.doubt(artefacts.LOOP), is_stored=finishes))
        if (growth or stream.is_open) and _contradicts(run.total, stream.before, is_settled=finishes):
            warn(run.total.doubt(_CHANGED))
        numbered = list(zip(its_rounds, stream.new_rows, strict=True))
        yield from _batches(federation, run.total, stream, numbered, options.zone or UTC, finishes=finishes)


def _recalled(federation: str, runs: Sequence[Run], logged: LogSummary, growth: Growth | None) -> list[Record]:
    """The journal's batches of these runs, which are to be sent again. They are added to `logged`.

    The federation may have been deleted since, to import corrected files. So a plain import goes by the files alone
    for a run that contradicts the journal, and for all of them unless one has to be added to.
    """
    noted, is_needed = [], growth is not None
    for run in runs:
        if batches := [batch for _, batch in sorted((logged.journal or {}).get(_stream_name(run), {}).items())]:
            before = _SoFar.model_validate(batches[-1]["so_far"])
            if growth or not _contradicts(run.total, before, is_settled=True):
                noted += [(batch, run.total.origin) for batch in batches if not logged.has(batch)]
                is_whole = len(batches) == 1 and has_finish(batches[0])
                is_needed |= not is_whole or has_grown(run.total, before.seconds, before.kwh)
    records = [checked_record(federation, batch, origin) for batch, origin in noted if is_needed]
    logged.add(record.payload for record in records)
    return records


def _has_lost_runs(federation: str, streams: Sequence[_Stream], logged: LogSummary, growth: Growth) -> bool:
    """Whether a run that this follower has sent is gone from the files for good."""
    sent = {stream for name, stream in growth.streams if name == federation and stream.startswith(STREAMS)}
    gone = filter(None, map(logged.latest, sent - {stream.header["stream"] for stream in streams}))
    rounds = [batch["so_far"]["round"] for batch in gone]
    # A file that is being written again lacks its newest runs. One that lacks an older run was replaced.
    is_replaced = growth.is_quiet and any(round < stream.before.round for round in rounds for stream in streams)
    return is_replaced or (growth.is_last_look and bool(rounds))


def _contradicts(total: Row, before: _SoFar, *, is_settled: bool) -> bool:
    """Whether a run's total cannot follow from what was imported. An earlier row can, while its file may regrow."""
    tolerance = 2 * SPREADSHEET_ERROR
    if (total.quebec == "fallback") > before.relocated:
        return True
    if not is_settled and abs(total.seconds - before.seconds) > 0.5 and total.kwh < before.kwh:
        return False
    if math.isclose(total.kwh, before.kwh, rel_tol=_REWRITING_ERROR):
        return not math.isclose(total.grams, before.emissions_g, rel_tol=tolerance)
    return total.kwh < before.kwh * (1 - tolerance) or total.grams < before.emissions_g * (1 - tolerance)


def _stream(
    federation: str, run: Run, site: Document | None, options: RunOptions, logged: LogSummary, growth: Growth | None
) -> _Stream:
    """Where a run's stream stands. One that was imported before goes on in the way that it began."""
    row, name = run.total, _stream_name(run)
    if (latest := logged.latest(name)) is None:
        before = _SoFar(round=0, phase=options.phase, seconds=0, kwh=0, emissions_g=0)
        before.round_per_row, before.relocated = options.round_per_row, row.quebec == "fallback"
        role = "server" if options.phase == "aggregation" else "client"
        header = (site or {"node": site_of(row)}) | {"role": role, "seq": 1}
    else:
        try:
            before = _SoFar.model_validate(latest.get("so_far"))
        except ValidationError:
            raise InputError(f"{row.origin}: {federation!r} holds this run in a form that was altered.") from None
        header = {key: latest[key] for key in ("node", "name", "role") if key in latest} | {"seq": latest["seq"] + 1}
    rows = run.steps if before.round_per_row else [row]
    # Without the log, only the first batch of a run is sure to be counted once.
    if len(rows) > _ROUNDS_PER_BATCH and not (logged.complete or growth or (latest and logged.journal)):
        raise InputError(
            f"{row.origin}: for a run of over {_ROUNDS_PER_BATCH} rows, --round-per-row needs the whole log of "
            f"{federation!r}. Import it where the service runs, without FEDGAUGE_URL."
        )
    new_rows = [each for each in rows if latest is None or has_grown(each, before.seconds, before.kwh)]
    is_open = latest is not None and not has_finish(latest)
    if (growth or is_open) and not before.round_per_row and row.kwh > before.kwh * (1 + _REWRITING_ERROR):
        # No spreadsheet has rounded a file that is followed, so the little that `stop` adds to a flush counts too.
        new_rows = [row]
    return _Stream(header | {"stream": name}, before, new_rows, is_open)


def _batches(
    federation: str, total: Row, stream: _Stream, rows: Sequence[tuple[int, Row]], zone: tzinfo, *, finishes: bool
) -> Iterator[Record]:
    before = stream.before
    if finishes and stream.is_open and not rows:
        finish = {"type": "finish", "at": _end(total, zone).isoformat(), "round": before.round}
        batch = stream.header | {"so_far": before.model_dump(exclude_defaults=True), "events": [finish]}
        yield checked_record(federation, batch, total.origin)
    for seq, first in enumerate(range(0, len(rows), _ROUNDS_PER_BATCH), stream.header["seq"]):
        events = []
        for round, row in rows[first : first + _ROUNDS_PER_BATCH]:
            events += _events(replace(row, region=total.region), round, before, zone)
            reading = {"round": round, "seconds": row.seconds, "kwh": row.kwh, "emissions_g": row.grams}
            before = before.model_copy(update=reading)
        if finishes:
            # Any run may turn out to be the last, so each one ends the federation.
            events.append({"type": "finish", "at": events[-1]["at"], "round": before.round})
        batch = stream.header | {"seq": seq, "so_far": before.model_dump(exclude_defaults=True), "events": events}
        yield checked_record(federation, batch, total.origin)


def _end(row: Row, zone: tzinfo) -> datetime:
    return row.end.replace(tzinfo=row.end.tzinfo or zone).astimezone(UTC)


def _events(row: Row, round: int, before: _SoFar, zone: tzinfo) -> list[Document]:
    kwh, seconds = row.kwh - before.kwh, max(row.seconds - before.seconds, 0.0)
    end = _end(row, zone)
    grid = grid_events(row.region, intensity(kwh, row.grams - before.emissions_g), is_fallback=before.relocated)
    energy: Document = {"type": "energy", "phase": before.phase, "kwh": kwh, "seconds": seconds, "pue": row.pue}
    energy |= {"method": "codecarbon", "source": "estimated"}
    return [
        event | {"at": at.isoformat(), "round": round}
        for at, events in ((end - timedelta(seconds=seconds), row.machine.events() + grid), (end, [energy]))
        for event in events
    ]
