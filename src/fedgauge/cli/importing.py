"""The import command, which wires the importers to the settings and the stores."""

from contextlib import closing, suppress
from datetime import tzinfo
from enum import StrEnum
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, cast
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import typer

from fedgauge.cli.console import AsJson, say, show
from fedgauge.cli.import_follower import follow_files
from fedgauge.cli.import_job import Imported, ImportJob
from fedgauge.collectors.identity import Pseudonyms
from fedgauge.collectors.importers.batch_files import read_batches
from fedgauge.collectors.importers.codecarbon import RunOptions
from fedgauge.collectors.importers.doubts import Doubt, warnings
from fedgauge.collectors.importers.pipes import rereadable
from fedgauge.collectors.importers.recognition import recognise
from fedgauge.errors import InputError, UnavailableError, suggestion
from fedgauge.model.phases import COMPUTE_PHASES, Phase
from fedgauge.model.values import MAX_ROUND, NAME_RULE, is_name
from fedgauge.settings import Settings, load_settings
from fedgauge.text import counted
from fedgauge.transports import open_transport

# Typer takes an option's choices from an enumeration.
PhaseChoice = StrEnum("PhaseChoice", COMPUTE_PHASES)  # type: ignore[misc]


def import_batches(
    paths: Annotated[
        list[Path], typer.Argument(help="Batches as .jsonl, CodeCarbon's files, FederatedScope runs, or folders.")
    ],
    federation: Annotated[str | None, typer.Option(help="Store them under this name instead.")] = None,
    node: Annotated[
        str | None, typer.Option(help="CodeCarbon: the site that did the runs. Each site's rounds count from 1.")
    ] = None,
    phase: Annotated[
        PhaseChoice | None, typer.Option(help="CodeCarbon: what the runs were. By default, training.")
    ] = None,
    round: Annotated[
        int | None, typer.Option(min=1, max=MAX_ROUND, help="CodeCarbon: put every run in this round.")
    ] = None,
    round_per_row: Annotated[
        bool,
        typer.Option("--round-per-row", help="CodeCarbon: make each row's growth a round, for a tracker in a loop."),
    ] = False,
    time_zone: Annotated[
        str | None, typer.Option(help="The zone of times that have none, such as Europe/Zurich. By default, UTC.")
    ] = None,
    keep_going: Annotated[
        bool,
        typer.Option("--keep-going", help="Send invalid batches to the dead-letter store, and import the rest."),
    ] = False,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep importing as the files grow, until the run ends or Ctrl-C.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Import batches, CodeCarbon's files or FederatedScope's. Importing the same data again changes nothing."""
    for option, name in (("--federation", federation), ("--node", node)):
        if name is not None and not is_name(name):
            raise InputError(f"{option}: a name is {NAME_RULE} (got {name!r}).")
    if round and round_per_row:
        raise InputError("--round puts every run in one round, and --round-per-row in many. Give one of them.")
    settings = load_settings()
    site = partial(_site, settings, node) if node else None
    options = RunOptions(
        cast(Phase, phase.value if phase else "training"), round, site, _zone(time_zone), round_per_row
    )
    job = ImportJob(settings, federation, options, bool(node or phase or round or round_per_row), keep_going)
    imported = follow_files(paths, job, say) if follow else _import_once(paths, job)

    listed = ", ".join(sorted(imported.federations)) or "no federation"
    summary = f"Imported {counted(imported.batches, 'batch', 'batches')} of {listed}."
    if imported.rejected:
        summary += f" {counted(imported.rejected, 'line')} rejected; `fedgauge rejected` says why."
    elif not imported.federations:
        summary = "Nothing was imported."
    elif not imported.batches:
        summary = f"Nothing is new: {listed} already had all of it."
    if imported.is_unfinished:
        summary += " The run has not been seen to end. Follow it again, or if it is over, import it without --follow."
    document = {"federations": sorted(imported.federations), "batches": imported.batches, "rejected": imported.rejected}
    has_warnings = follow or imported.is_converted
    show(document | ({"warnings": imported.warnings} if has_warnings else {}), lambda _: summary, as_json)


def _import_once(paths: list[Path], job: ImportJob) -> Imported:
    doubts: list[Doubt] = []
    with rereadable(paths) as (files, as_given):
        sources = recognise(files, doubts.append)
        job.check(sources)

        # Everything is checked before anything is sent, so that a bad file leaves nothing half imported.
        summary_of = cache(job.summary)
        converted = job.convert(sources, summary_of, doubts)
        lines = partial(read_batches, sources.batches, job.federation, keep_invalid=job.keep_going)
        names, valid, invalid = set(converted.records), sum(map(len, converted.records.values())), 0
        for record, is_valid in lines():
            names |= {record.federation} if is_valid and record.federation else set()
            valid, invalid = valid + is_valid, invalid + (not is_valid)
        said = [as_given(warning) for warning in warnings(doubts)]
        for warning in said:
            say(f"Warning: {warning}")
        if not names and not invalid:
            raise InputError(f"There is nothing to import in {', '.join(map(str, paths))}.")

        # Only a follower depends on the journal, so a machine that sends its files once needs no data folder.
        with suppress(UnavailableError):
            job.note(converted, summary_of)
        with closing(open_transport(job.settings)) as transport:
            job.send(transport, chain((record for record, _ in lines()), *converted.records.values()))
    return Imported(names, valid, invalid, said, is_converted=bool(converted.records))


def _site(settings: Settings, node: str, federation: str) -> dict[str, Any]:
    """The site's id and name, as a collector on this machine would send them."""
    return {"node": Pseudonyms(federation, settings).node(node)} | ({"name": node} if settings.show_name else {})


def _zone(name: str | None) -> tzinfo | None:
    try:
        return None if name is None else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        hint = suggestion(name or "", available_timezones())
        raise InputError(f"--time-zone: {name!r} is not a zone such as Europe/Zurich.{hint}") from None
