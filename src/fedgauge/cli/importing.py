"""The import command, which wires the importers to the settings and the stores."""

from collections.abc import Callable
from contextlib import closing
from datetime import tzinfo
from enum import StrEnum
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, cast
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import typer

from fedgauge.cli.console import AsJson, say, show
from fedgauge.collectors.identity import Pseudonyms
from fedgauge.collectors.importers.batch_files import read_batches
from fedgauge.collectors.importers.codecarbon import RunOptions, import_codecarbon
from fedgauge.collectors.importers.federatedscope import import_federatedscope
from fedgauge.collectors.importers.log_summary import LogSummary, summarise_log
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
    settings = load_settings()
    warnings: list[str] = []
    sources = recognise(paths, warnings.append)
    if (node or phase or round) and not sources.codecarbon:
        raise InputError("--node, --phase and --round are for CodeCarbon's files, and none was given.")
    options = run_options(settings, node, cast(Phase, phase.value if phase else "training"), round, time_zone)

    # Everything is checked before anything is sent, so that a bad file leaves nothing half imported.
    converted = convert(sources, federation, options, settings, warnings.append)
    names, valid, invalid = set(converted), sum(map(len, converted.values())), 0
    for record, is_valid in read_batches(sources.batches, federation, keep_invalid=keep_going):
        names |= {record.federation} if is_valid and record.federation else set()
        valid, invalid = valid + is_valid, invalid + (not is_valid)
    for warning in dict.fromkeys(warnings):
        say(f"Warning: {warning}")
    if not names and not invalid:
        raise InputError(f"There is nothing to import in {', '.join(map(str, paths))}.")

    with closing(open_transport(settings)) as transport:
        own = (record for record, _ in read_batches(sources.batches, federation, keep_invalid=keep_going))
        for piece in in_pieces(chain(own, *converted.values()), lambda record: len(record.payload), _BYTES_PER_SEND):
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
    show(document | ({"warnings": [*dict.fromkeys(warnings)]} if converted else {}), lambda _: summary, as_json)


def run_options(
    settings: Settings, node: str | None, phase: Phase, round: int | None, time_zone: str | None
) -> RunOptions:
    """The import command's flags, as the importers take them. Raises InputError for an unknown time zone."""
    return RunOptions(phase, round, partial(_site, settings, node) if node else None, _zone(time_zone))


def convert(
    sources: Sources, federation: str | None, options: RunOptions, settings: Settings, warn: Callable[[str], None]
) -> dict[str, list[Record]]:
    """Convert other tools' files into the batches that each federation does not have yet. Raises InputError."""
    summary_of = partial(_log_summary, settings, warn)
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
    return converted


def _log_summary(settings: Settings, warn: Callable[[str], None], federation: str) -> LogSummary:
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
        warn(
            f"The whole log of {federation!r} cannot be read from here. Nothing is counted twice, but rounds are "
            "numbered from 1 again, and a run that was imported before it ended may keep its earlier total."
        )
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
