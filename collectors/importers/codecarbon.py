"""CodeCarbon's runs as batches. A run is a stream, and each batch adds what the run has used since the one before."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, timedelta, tzinfo
from pathlib import Path

from pydantic import BaseModel, ValidationError

from fedgauge.collectors.importers import codecarbon_artefacts as artefacts
from fedgauge.collectors.importers.codecarbon_rows import DATE_ORDER, Row, read_rows
from fedgauge.collectors.importers.codecarbon_runs import Run, end_of, has_grown, runs_of, site_of
from fedgauge.collectors.importers.doubts import Doubt, Warn
from fedgauge.collectors.importers.log_summary import LogSummary
from fedgauge.collectors.importers.parts import Document, checked_record, digest, grid_events, intensity
from fedgauge.errors import InputError
from fedgauge.model.phases import Phase
from fedgauge.model.rows import IMPORTED
from fedgauge.model.values import is_name
from fedgauge.text import brief
from fedgauge.transports.transport import Record

_ROUNDS_PER_BATCH = 500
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
    """A run's next batch without its events, what has been imported of the run, and the rows that add to that."""

    header: Document
    before: _SoFar
    new_rows: list[Row]


def import_codecarbon(
    paths: Sequence[Path],
    federation: str | None,
    options: RunOptions,
    summary_of: Callable[[str], LogSummary],
    warn: Warn,
) -> dict[str, list[Record]]:
    """Convert CodeCarbon's files into the batches that are new, by federation. Raises InputError.

    Without `federation`, each run goes to the one that its project names.
    """
    doubts: list[Doubt] = []
    rows = [row for path in paths for row in read_rows(path, doubts.append)]
    runs = artefacts.relocated(runs_of(rows, doubts.append))
    if not runs:
        raise InputError(f"No row of {', '.join(map(str, paths))} has energy and emissions.")
    doubts += artefacts.measurement_doubts(runs)
    if options.zone is None:
        doubts += [Doubt(_NO_ZONE, project=run.total.project) for run in runs if run.total.end.tzinfo is None]
    names = {row.project: _name(row, federation) for row in rows}
    by_name: dict[str, list[Run]] = {}
    for run in runs:
        by_name.setdefault(names[run.total.project], []).append(run)
    converted = {
        name: list(_records(name, its_runs, options, summary_of(name), doubts.append))
        for name, its_runs in by_name.items()
    }

    for doubt in _addressed(doubts, rows, names):
        # How times are read matters only where something is stored under them.
        if doubt.text not in (_NO_ZONE, DATE_ORDER) or converted.get(doubt.federation or ""):
            warn(doubt)
    return converted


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
    federation: str, runs: Sequence[Run], options: RunOptions, logged: LogSummary, warn: Warn
) -> Iterator[Record]:
    site = options.site(federation) if options.site else None
    last_round = logged.last_rounds.get(site["node"], 0) if site else max(logged.last_rounds.values(), default=0)
    streams = [_stream(federation, run, site, options, logged) for run in runs]
    # A run keeps its round as it grows, unless each row is one. Without the log, rounds are numbered from 1.
    in_time = sorted((end_of(row), i) for i, stream in enumerate(streams) for row in stream.new_rows)
    rounds: list[list[int]] = [[] for _ in streams]
    for position, (_, i) in enumerate(in_time, 1 + sum(not stream.new_rows for stream in streams)):
        round = streams[i].before.round
        if not round or streams[i].before.round_per_row:
            last_round += 1
            round = options.round or (last_round if logged.complete else position)
        rounds[i].append(round)

    looped = {run.total.run for run in artefacts.looped(runs)}
    for run, stream, its_rounds in zip(runs, streams, rounds, strict=True):
        if run.total.quebec:
            warn(run.total.doubt(artefacts.QUEBEC_FALLBACK if stream.before.relocated else artefacts.QUEBEC_AS_WRITTEN))
        if run.total.run in looped and not stream.before.round_per_row and not options.round:
            warn(run.total.doubt(artefacts.LOOP))
        numbered = list(zip(its_rounds, stream.new_rows, strict=True))
        yield from _batches(federation, run.total, stream, numbered, options.zone or UTC)


def _stream(federation: str, run: Run, site: Document | None, options: RunOptions, logged: LogSummary) -> _Stream:
    """Where a run's stream stands. One that was imported before goes on in the way that it began."""
    row, name = run.total, f"{IMPORTED}codecarbon/{digest(run.total.run)}"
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
    if len(rows) > _ROUNDS_PER_BATCH and not logged.complete:
        raise InputError(
            f"{row.origin}: for a run of over {_ROUNDS_PER_BATCH} rows, --round-per-row needs the whole log of "
            f"{federation!r}. Import it where the service runs, without FEDGAUGE_URL."
        )
    new_rows = [each for each in rows if latest is None or has_grown(each, before.seconds, before.kwh)]
    return _Stream(header | {"stream": name}, before, new_rows)


def _batches(
    federation: str, total: Row, stream: _Stream, rows: Sequence[tuple[int, Row]], zone: tzinfo
) -> Iterator[Record]:
    before = stream.before
    for seq, first in enumerate(range(0, len(rows), _ROUNDS_PER_BATCH), stream.header["seq"]):
        events = []
        for round, row in rows[first : first + _ROUNDS_PER_BATCH]:
            events += _events(replace(row, region=total.region), round, before, zone)
            reading = {"round": round, "seconds": row.seconds, "kwh": row.kwh, "emissions_g": row.grams}
            before = before.model_copy(update=reading)
        # Any run may turn out to be the last, so each one ends the federation.
        events.append({"type": "finish", "at": events[-1]["at"], "round": before.round})
        batch = stream.header | {"seq": seq, "so_far": before.model_dump(exclude_defaults=True), "events": events}
        yield checked_record(federation, batch, total.origin)


def _events(row: Row, round: int, before: _SoFar, zone: tzinfo) -> list[Document]:
    kwh, seconds = row.kwh - before.kwh, max(row.seconds - before.seconds, 0.0)
    end = row.end.replace(tzinfo=row.end.tzinfo or zone).astimezone(UTC)
    grid = grid_events(row.region, intensity(kwh, row.grams - before.emissions_g), is_fallback=before.relocated)
    energy: Document = {"type": "energy", "phase": before.phase, "kwh": kwh, "seconds": seconds, "pue": row.pue}
    energy |= {"method": "codecarbon", "source": "estimated"}
    return [
        event | {"at": at.isoformat(), "round": round}
        for at, events in ((end - timedelta(seconds=seconds), row.machine.events() + grid), (end, [energy]))
        for event in events
    ]
