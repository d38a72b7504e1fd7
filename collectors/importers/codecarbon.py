"""CodeCarbon's runs as batches. A run is a stream, and each batch adds what the run has used since the one before."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, timedelta, tzinfo
from pathlib import Path

from pydantic import BaseModel, ValidationError

from fedgauge.collectors.importers.codecarbon_rows import Row, read_rows
from fedgauge.collectors.importers.codecarbon_runs import runs_of, site_of
from fedgauge.collectors.importers.log_summary import IMPORTED, LogSummary
from fedgauge.collectors.importers.parts import (
    SPREADSHEET_ERROR,
    Document,
    Warn,
    checked_record,
    digest,
    grid_events,
    intensity,
)
from fedgauge.errors import InputError
from fedgauge.model.phases import Phase
from fedgauge.model.values import is_name
from fedgauge.text import brief
from fedgauge.transports.transport import Record


@dataclass(frozen=True, slots=True)
class RunOptions:
    """The user's choices for what the files do not say: the runs' phase, round, site and time zone.

    `site` takes a federation, and gives the `node` and `name` that the site has in it.
    """

    phase: Phase = "training"
    round: int | None = None
    site: Callable[[str], Document] | None = None
    zone: tzinfo | None = None


class _SoFar(BaseModel):
    """A run's totals at its last import, kept in each batch under a key that other readers ignore."""

    round: int
    phase: Phase
    seconds: float
    kwh: float
    emissions_g: float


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
    runs = runs_of([row for path in paths for row in read_rows(path, warn)], warn)
    if not runs:
        raise InputError(f"No row of {', '.join(map(str, paths))} has energy and emissions.")
    if options.zone is None and any(run.end.tzinfo is None for run in runs):
        warn("CodeCarbon's times have no zone, and are read as UTC. Totals do not depend on it; --time-zone sets it.")
    by_name: dict[str, list[Row]] = {}
    for run in runs:
        name = federation or run.project or "codecarbon"
        if not is_name(name) or "\ufffd" in name:
            raise InputError(f"{run.origin}: the project {brief(name)} cannot name a federation. Give --federation.")
        by_name.setdefault(name, []).append(run)
    return {name: list(_records(name, its_runs, options, summary_of(name))) for name, its_runs in by_name.items()}


def _records(federation: str, runs: Sequence[Row], options: RunOptions, logged: LogSummary) -> Iterator[Record]:
    site = options.site(federation) if options.site else None
    last_round = logged.last_rounds.get(site["node"], 0) if site else max(logged.last_rounds.values(), default=0)
    for position, run in enumerate(runs, 1):
        stream = f"{IMPORTED}codecarbon/{digest(run.run)}"
        if (latest := logged.latest(stream)) is None:
            last_round += 1
            round = options.round or (last_round if logged.complete else position)
            before = _SoFar(round=round, phase=options.phase, seconds=0, kwh=0, emissions_g=0)
            role = "server" if options.phase == "aggregation" else "client"
            header = (site or {"node": site_of(run)}) | {"role": role, "seq": 1}
        else:
            try:
                before = _SoFar.model_validate(latest.get("so_far"))
            except ValidationError:
                raise InputError(f"{run.origin}: {federation!r} holds this run in a form that was altered.") from None
            if not _has_grown(run, before):
                continue
            header = {key: latest[key] for key in ("node", "name", "role") if key in latest}
            header["seq"] = latest["seq"] + 1
        so_far = before.model_dump() | {"seconds": run.seconds, "kwh": run.kwh, "emissions_g": run.grams}
        batch = header | {"stream": stream, "so_far": so_far, "events": _events(run, before, options.zone or UTC)}
        yield checked_record(federation, batch, run.origin)


def _has_grown(run: Row, before: _SoFar) -> bool:
    """Whether the run has used more energy since. A figure that a spreadsheet rounded up does not count."""
    later = abs(run.seconds - before.seconds) > 0.5 or run.kwh > before.kwh * (1 + 2 * SPREADSHEET_ERROR)
    return later and run.kwh > before.kwh


def _events(run: Row, before: _SoFar, zone: tzinfo) -> list[Document]:
    kwh, seconds = run.kwh - before.kwh, max(run.seconds - before.seconds, 0.0)
    end = run.end.replace(tzinfo=run.end.tzinfo or zone).astimezone(UTC)
    context = run.machine.events() + grid_events(run.region, intensity(kwh, run.grams - before.emissions_g))
    energy: Document = {"type": "energy", "phase": before.phase, "kwh": kwh, "seconds": seconds, "pue": run.pue}
    # Any run may turn out to be the last, so each one ends the federation.
    closing = [energy | {"method": "codecarbon", "source": "estimated"}, {"type": "finish"}]
    return [
        event | {"at": at.isoformat(), "round": before.round}
        for at, events in ((end - timedelta(seconds=seconds), context), (end, closing))
        for event in events
    ]
