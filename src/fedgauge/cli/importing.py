"""The import command, which wires the importers to the settings and the stores."""

from contextlib import closing
from datetime import tzinfo
from enum import StrEnum
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, cast
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import typer

from fedgauge.cli.console import AsJson, say, show
from fedgauge.collectors.identity import Pseudonyms
from fedgauge.collectors.importers.batch_files import read_batches
from fedgauge.collectors.importers.codecarbon import RunOptions, import_codecarbon
from fedgauge.collectors.importers.doubts import Doubt, Warn, warnings, with_caveats
from fedgauge.collectors.importers.federatedscope import import_federatedscope
from fedgauge.collectors.importers.log_summary import LogSummary, summarise_log
from fedgauge.collectors.importers.pipes import rereadable
from fedgauge.collectors.importers.recognition import Sources, recognise
from fedgauge.errors import InputError, SettingsError, suggestion
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.model.phases import COMPUTE_PHASES, Phase
from fedgauge.model.values import MAX_ROUND, NAME_RULE, is_name
from fedgauge.pieces import in_pieces
from fedgauge.scoring.factsheet import read_factsheet
from fedgauge.settings import Settings, load_settings
from fedgauge.text import counted
from fedgauge.transports import open_transport
from fedgauge.transports.transport import Record

_BYTES_PER_SEND = 2_000_000
_NO_LOG = (
    "The federation's whole log could not be read for the import. Nothing is counted twice, but rounds are numbered "
    "from 1 again, and a run that was imported before it ended may keep its earlier total."
)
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
    doubts: list[Doubt] = []
    with rereadable(paths) as (files, as_given):
        sources = recognise(files, doubts.append)
        if (node or phase or round or round_per_row) and not sources.codecarbon:
            raise InputError("--node, --phase, --round and --round-per-row are for CodeCarbon's files: none was given.")

        # Everything is checked before anything is sent, so that a bad file leaves nothing half imported.
        converted = _convert(sources, federation, options, settings, doubts)
        names, valid, invalid = set(converted), sum(map(len, converted.values())), 0
        for record, is_valid in read_batches(sources.batches, federation, keep_invalid=keep_going):
            names |= {record.federation} if is_valid and record.federation else set()
            valid, invalid = valid + is_valid, invalid + (not is_valid)
        said = [as_given(warning) for warning in warnings(doubts)]
        for warning in said:
            say(f"Warning: {warning}")
        if not names and not invalid:
            raise InputError(f"There is nothing to import in {', '.join(map(str, paths))}.")

        with closing(open_transport(settings)) as transport:
            own = (record for record, _ in read_batches(sources.batches, federation, keep_invalid=keep_going))
            for piece in in_pieces(chain(own, *converted.values()), lambda each: len(each.payload), _BYTES_PER_SEND):
                transport.send(piece)
    if settings.destination == "folder":
        with closing(open_pipeline(settings)) as pipeline:
            pipeline.catch_up(scores=True)

    listed = ", ".join(sorted(names)) or "no federation"
    summary = f"Imported {counted(valid, 'batch', 'batches')} of {listed}."
    if invalid:
        summary += f" {counted(invalid, 'line')} rejected; `fedgauge rejected` says why."
    elif not valid:
        summary = f"Nothing is new: {listed} already had all of it."
    document = {"federations": sorted(names), "batches": valid, "rejected": invalid}
    show(document | ({"warnings": said} if converted else {}), lambda _: summary, as_json)


def _convert(
    sources: Sources, federation: str | None, options: RunOptions, settings: Settings, doubts: list[Doubt]
) -> dict[str, list[Record]]:
    """Convert other tools' files into the batches that each federation does not have yet, and add to `doubts`."""
    warn = doubts.append
    summary_of = cache(partial(_log_summary, settings, warn))
    converted = (
        import_codecarbon(sources.codecarbon, federation, options, summary_of, warn) if sources.codecarbon else {}
    )
    for folder in sources.folders:
        name, records = import_federatedscope(folder, federation, options.zone, _stated, summary_of, warn)
        if name in converted:
            raise InputError(
                f"{folder.path} would share the federation {name!r} with other files, and their rounds would be "
                "added up. Import it by itself, with --federation."
            )
        converted[name] = records
    return {name: with_caveats(name, records, doubts, summary_of(name)) for name, records in converted.items()}


def _log_summary(settings: Settings, warn: Warn, federation: str) -> LogSummary:
    logged = LogSummary()
    if settings.destination != "http":
        try:
            pipeline = open_pipeline(settings)
        except SettingsError:
            # A site that sends to Kafka need not have the cluster extra, or InfluxDB's address.
            if settings.destination == "folder":
                raise
        else:
            with closing(pipeline):
                pipeline.prepare()
                pipeline.catch_up(scores=False)
                totals = [row.batches for row in pipeline.series.federations() if row.federation == federation]
                logged = summarise_log(pipeline.payloads(federation), sum(totals))
    if not logged.complete:
        warn(Doubt(_NO_LOG, detail=f"That of {federation!r} cannot be read from here.", federation=federation))
    return logged


def _stated(path: Path) -> dict[str, Any]:
    return {field: evidence.value for field, evidence in read_factsheet(path, "declared")[0].items()}


def _site(settings: Settings, node: str, federation: str) -> dict[str, Any]:
    """The site's id and name, as a collector on this machine would send them."""
    return {"node": Pseudonyms(federation, settings).node(node)} | ({"name": node} if settings.show_name else {})


def _zone(name: str | None) -> tzinfo | None:
    try:
        return None if name is None else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        hint = suggestion(name or "", available_timezones())
        raise InputError(f"--time-zone: {name!r} is not a zone such as Europe/Zurich.{hint}") from None
