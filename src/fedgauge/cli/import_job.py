"""One import, with its options: other tools' files to the batches that are new, and those to their destination."""

import json
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from fedgauge.collectors.importers import codecarbon
from fedgauge.collectors.importers.codecarbon import RunOptions, import_codecarbon
from fedgauge.collectors.importers.doubts import Doubt, with_caveats
from fedgauge.collectors.importers.federatedscope import import_federatedscope
from fedgauge.collectors.importers.federatedscope_live import follow_federatedscope
from fedgauge.collectors.importers.growth import Growth
from fedgauge.collectors.importers.journal import Journal
from fedgauge.collectors.importers.log_summary import LogSummary, summarise_log
from fedgauge.collectors.importers.parts import digest
from fedgauge.collectors.importers.recognition import Sources
from fedgauge.errors import InputError, SettingsError
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.pieces import in_pieces
from fedgauge.scoring.factsheet import read_factsheet
from fedgauge.settings import Settings
from fedgauge.transports.transport import Record, Transport

_BYTES_PER_SEND = 2_000_000
_NO_LOG = (
    "The federation's whole log could not be read for the import. Nothing is counted twice, but rounds are numbered "
    "from 1 again, and a run that was imported before it ended may keep its earlier total."
)


@dataclass(slots=True)
class Converted:
    """The batches that each federation does not have yet, and whether a followed run has written all that it will."""

    records: dict[str, list[Record]] = field(default_factory=dict)
    has_ended: bool = False


@dataclass(slots=True)
class Imported:
    """What an import has sent and said. It `is_converted` if any of that came from another tool's files."""

    federations: set[str] = field(default_factory=set)
    batches: int = 0
    rejected: int = 0
    warnings: list[str] = field(default_factory=list)
    is_converted: bool = False
    is_unfinished: bool = False  # a FederatedScope run that was followed has not been seen to end


@dataclass(frozen=True, slots=True)
class ImportJob:
    """The settings and the command's options. `is_for_codecarbon` says that one of CodeCarbon's own was given."""

    settings: Settings
    federation: str | None = None
    options: RunOptions = field(default_factory=RunOptions)
    is_for_codecarbon: bool = False
    keep_going: bool = False

    def check(self, sources: Sources) -> None:
        """Raise InputError if an option is for a kind of file that was not given."""
        if self.is_for_codecarbon and not sources.codecarbon:
            raise InputError("--node, --phase, --round and --round-per-row are for CodeCarbon's files: none was given.")

    def convert(
        self,
        sources: Sources,
        summary_of: Callable[[str], LogSummary],
        doubts: list[Doubt],
        growth: Growth | None = None,
    ) -> Converted:
        """Convert other tools' files, and add to `doubts`. With `growth`, they are still being written."""
        warn, federation, zone = doubts.append, self.federation, self.options.zone

        @cache
        def logged(name: str) -> LogSummary:
            if not (summary := summary_of(name)).complete:
                warn(Doubt(_NO_LOG, detail=f"That of {name!r} cannot be read from here.", federation=name))
            return summary

        converted, ends = {}, []
        if sources.codecarbon:
            converted = import_codecarbon(sources.codecarbon, federation, self.options, logged, warn, growth)
        for folder in sources.folders:
            if growth:
                name, records, has_ended = follow_federatedscope(
                    folder, federation, zone, _stated, logged, warn, growth
                )
                ends.append(has_ended)
            else:
                name, records = import_federatedscope(folder, federation, zone, _stated, logged, warn)
            if name in converted:
                raise InputError(
                    f"{folder.path} would share the federation {name!r} with other files, and their rounds would be "
                    "added up. Import it by itself, with --federation."
                )
            converted[name] = records
        return Converted(
            {name: with_caveats(name, records, doubts, logged(name)) for name, records in converted.items()},
            has_ended=bool(ends) and all(ends) and not (sources.codecarbon or sources.batches),
        )

    def summary(self, federation: str) -> LogSummary:
        """What a federation holds, by its log, or where that cannot be read by the journal."""
        if self.settings.destination != "http":
            try:
                pipeline = open_pipeline(self.settings)
            except SettingsError:
                # A site that sends to Kafka need not have the cluster extra, or InfluxDB's address.
                if self.settings.destination == "folder":
                    raise
            else:
                with closing(pipeline):
                    pipeline.prepare()
                    pipeline.catch_up(scores=False)
                    totals = [row.batches for row in pipeline.series.federations() if row.federation == federation]
                    return summarise_log(pipeline.payloads(federation), sum(totals))
        return LogSummary(journal=self.journal(federation).streams())

    def journal(self, federation: str) -> Journal:
        """The journal of what this machine has sent to a federation at this destination."""
        settings, options = self.settings, self.options
        site = options.site(federation) if options.site else None
        shape = digest(options.phase, options.round, site, str(options.zone), options.round_per_row)
        return Journal(settings.data_dir, f"{settings.url} {settings.topic('events')}", federation, shape)

    def note(self, converted: Converted, summary_of: Callable[[str], LogSummary]) -> None:
        """Put CodeCarbon's batches in the journal, where the log cannot be read. Raises UnavailableError."""
        for name, records in converted.records.items():
            if summary_of(name).journal is not None:
                batches = (json.loads(record.payload) for record in records)
                self.journal(name).add(batch for batch in batches if batch["stream"].startswith(codecarbon.STREAMS))

    def send(self, transport: Transport, records: Iterable[Record]) -> None:
        """Deliver batches, and in the data folder count and score them too. Raises UnavailableError."""
        for piece in in_pieces(records, lambda each: len(each.payload), _BYTES_PER_SEND):
            transport.send(piece)
        if self.settings.destination == "folder":
            with closing(open_pipeline(self.settings)) as pipeline:
                pipeline.catch_up(scores=True)


def _stated(path: Path) -> dict[str, Any]:
    return {field: evidence.value for field, evidence in read_factsheet(path, "declared")[0].items()}
