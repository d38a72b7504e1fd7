"""Wiring the importers of other tools' files to the settings and the stores."""

from collections.abc import Callable
from contextlib import closing
from datetime import tzinfo
from functools import partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from fedgauge.collectors.identity import Pseudonyms
from fedgauge.collectors.importers.codecarbon import RunOptions, import_codecarbon
from fedgauge.collectors.importers.federatedscope import import_federatedscope
from fedgauge.collectors.importers.log_summary import LogSummary, summarise_log
from fedgauge.collectors.importers.recognition import Sources
from fedgauge.errors import InputError, SettingsError, suggestion
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.model.phases import Phase
from fedgauge.scoring.factsheet import read_factsheet
from fedgauge.settings import Settings
from fedgauge.transports.transport import Record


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
