"""Importing a FederatedScope or FederatedTrust output folder: dating its batches, and finding those that are new.

Its rows have no ids, so a federation holds one such run, and a row's identity is its position.
"""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from statistics import fmean

from fedgauge.collectors.importers import federatedscope_files as files
from fedgauge.collectors.importers.doubts import Doubt, Warn
from fedgauge.collectors.importers.federatedscope_drafts import (
    Draft,
    evaluations,
    named_by_content,
    transfers,
    work_drafts,
)
from fedgauge.collectors.importers.federatedscope_files import EnergyRow
from fedgauge.collectors.importers.federatedscope_output import Folder, Output
from fedgauge.collectors.importers.federatedscope_plan import Stated, plan, setting
from fedgauge.collectors.importers.federatedscope_results import Results, read_results
from fedgauge.collectors.importers.growth import AnotherRunError
from fedgauge.collectors.importers.log_summary import LogSummary, has_finish
from fedgauge.collectors.importers.parts import SPREADSHEET_ERROR, Document, checked_record, digest
from fedgauge.errors import InputError
from fedgauge.model.rows import IMPORTED
from fedgauge.model.values import is_name
from fedgauge.transports.transport import Record

STREAMS = f"{IMPORTED}federatedscope/"
# How the streams of a follower's plans begin. Of two plans with one time, the one with the later stream holds, and
# this sorts before the hash that names the final one.
EARLY_PLAN = "-plan/"
_YEAR_MINUTES = 525_600

CHANGED = (
    "The files no longer agree with what was imported while the run went on, in a client, a round or a figure. "
    "What was imported stays, so the figures may differ from the files'. Import the finished files under a new name."
)
_NO_TIMES = "The files have no times, so rounds are spread evenly over the run."


def import_federatedscope(
    folder: Folder,
    federation: str | None,
    zone: tzinfo | None,
    read_factsheet: Callable[[Path], Stated],
    summary_of: Callable[[str], LogSummary],
    warn: Warn,
    *,
    followed: bool = False,
) -> tuple[str, list[Record]]:
    """Convert an output folder into its federation's name and the batches that are new. Raises InputError.

    `followed` says that a follower is at work, which may have sent a part of the run.
    """
    config = files.read_config(path) if (path := folder.file(files.CONFIG)) else {}
    name = federation or name_of(config)
    doubt = addressed(warn, folder, name)
    sheet = read_factsheet(path) if (path := folder.file(files.FACTSHEET)) else {}
    statistics = files.read_statistics(path) if (path := folder.file(files.STATISTICS)) else {}
    results = read_results(path, doubt) if (path := folder.file(*files.RESULTS)) else Results()
    lines = files.read_energy(folder.emissions, doubt) if folder.emissions else []
    output = Output(folder, config, sheet, statistics, results, lines)
    if not (energy_rows := output.rows(doubt)):
        hint = " `fedgauge score` reads a FactSheet by itself." if sheet else ""
        raise InputError(f"{folder.path}: there are no rounds in {files.EMISSIONS} or {files.RESULTS[0]}.{hint}")

    fields, differing = plan(config, sheet)
    if differing := differing + _differing_means(energy_rows, sheet):
        doubt(
            Doubt(
                f"At the import, the FactSheet differed from what ran in {', '.join(differing)}. What ran is "
                "imported; `fedgauge report --factsheet` scores it with the FactSheet's values."
            )
        )
    last_round = energy_rows[-1].round
    senders, work = work_drafts(output, energy_rows, doubt)
    is_over = (energy_rows[-1].role, last_round) == ("server", fields.get("rounds"))
    drafts = [
        # First, so that no alert sees the run unfinished.
        named_by_content(str(folder.path), last_round, {"type": "finish"}),
        named_by_content(str(folder.file(files.CONFIG) or folder.path), 0, {"type": "config"} | fields | statistics),
        *work.energy,
        *transfers(energy_rows, senders, sheet, doubt, lost_rows=output.has_gaps and is_over),
        *work.selections,
        *evaluations(results.whole, last_round, doubt),
    ]
    if followed:
        drafts.append(drafts.pop(0))

    logged = summary_of(name)
    refuse_another_run(folder, name, logged, energy_rows)
    length = timedelta(minutes=min(sheet.get("system/avg_time_minutes", 0), _YEAR_MINUTES))
    # A follower that cannot read the log does not know whether it has begun the run, and must date it as if it had.
    is_begun = was_followed(logged) or (followed and (bool(logged.streams) or not logged.complete))
    start = start_of(output, zone, logged, None if is_begun else length)
    if is_begun and differ(drafts, logged):
        doubt(Doubt(CHANGED))
    return name, new_records(name, drafts, logged, lambda round: start + length * round / last_round, doubt)


def addressed(warn: Warn, folder: Folder, name: str) -> Warn:
    """A `warn` that gives each doubt the run's federation, and its folder if it has no file."""
    return lambda found: warn(replace(found, path=found.path or folder.path, federation=name))


def new_records(
    name: str, drafts: Sequence[Draft], logged: LogSummary, clock: Callable[[int], datetime], warn: Warn
) -> list[Record]:
    """The drafts that the log lacks, as batches. `clock` says when each round ended."""
    records = []
    for draft in drafts:
        batch = draft.sender | {"stream": STREAMS + draft.stream, "seq": draft.seq}
        if not logged.has(batch):
            when = {"at": clock(draft.round).isoformat(), "round": max(draft.round, 1)}
            records.append(checked_record(name, batch | {"events": [one | when for one in draft.events]}, draft.origin))
    if records:
        warn(Doubt(_NO_TIMES, detail=f"It is taken to begin at {clock(0).isoformat()[:16]} UTC."))
    return records


def was_followed(logged: LogSummary) -> bool:
    """Whether a follower has sent a part of the run while it went on."""
    return any(stream.startswith(STREAMS + EARLY_PLAN) for stream in logged.streams)


def is_unfinished(logged: LogSummary) -> bool:
    """Whether a follower has begun the run, and nothing has marked it finished."""
    batches = (batch for stream in logged.streams.values() for batch in stream.values())
    return was_followed(logged) and not any(map(has_finish, batches))


def differ(drafts: Sequence[Draft], logged: LogSummary) -> bool:
    """Whether the log has any of these batches with another sender, round or figure."""
    for draft in drafts:
        if stored := logged.streams.get(STREAMS + draft.stream, {}).get(draft.seq):
            events = [event for event in stored["events"] if event["type"] != "caveat"]
            if (stored["node"], len(events)) != (draft.sender["node"], len(draft.events)):
                return True
            for ours, theirs in zip(draft.events, events, strict=True):
                wanted = ours | {"round": max(draft.round, 1)}
                if not all(_agree(key, value, theirs.get(key)) for key, value in wanted.items()):
                    return True
    return False


def _agree(key: str, ours: object, theirs: object) -> bool:
    if key in ("kwh", "g_per_kwh") and isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=2 * SPREADSHEET_ERROR)
    return ours == theirs


def name_of(config: Document) -> str:
    """A federation's name from the experiment's, with a hash of the output folder, since experiments share names."""
    title, folder = (value if isinstance(value := setting(config, key), str) else "" for key in ("expname", "outdir"))
    name = f"{title[:100]}-{digest(folder)[:6]}"
    return name if title and is_name(name) else f"federatedscope-{digest(folder)[:6]}"


def start_of(output: Output, zone: tzinfo | None, logged: LogSummary, length: timedelta | None) -> datetime:
    """When the run began. FederatedScope names an output folder after that, if another is in the way.

    Otherwise it is `length` before the last row was written. A run that is followed has no length when its first
    batches are dated. It keeps their time, which is that of its configuration.
    """
    folder, outdir = output.folder, setting(output.config, "outdir")
    dated = (folder.file(files.CONFIG) if length is None else None) or folder.emissions or folder.path
    start = datetime.fromtimestamp(int(dated.stat().st_mtime), UTC) - (length or timedelta())
    if stamp := re.search(r"sub_exp_(20\d{12})", outdir if isinstance(outdir, str) else ""):
        with suppress(ValueError):
            start = datetime.strptime(stamp[1], "%Y%m%d%H%M%S").replace(tzinfo=zone or UTC).astimezone(UTC)
    if length is None:
        firsts = (batches[min(batches)] for stream, batches in logged.streams.items() if stream.startswith(STREAMS))
        start = min((datetime.fromisoformat(batch["events"][0]["at"]) for batch in firsts), default=start)
    return max(start, datetime.fromtimestamp(0, UTC))


def refuse_another_run(folder: Folder, name: str, logged: LogSummary, energy_rows: Sequence[EnergyRow]) -> None:
    """Raise AnotherRunError if a row's energy is not what the federation has for that row."""
    for seq, batch in logged.streams.get(f"{STREAMS}work", {}).items():
        stored = next((event["kwh"] for event in batch["events"] if event["type"] == "energy"), None)
        row = energy_rows[seq - 1] if seq <= len(energy_rows) else None
        if row and not math.isclose(row.kwh or 0.0, stored or 0.0, rel_tol=2 * SPREADSHEET_ERROR):
            raise AnotherRunError(
                f"{row.origin}: {name!r} holds a run whose row {seq} differs from this one. "
                f"If {folder.path} is another run, give it a name of its own with --federation.",
                name,
            )


def _differing_means(energy_rows: Sequence[EnergyRow], sheet: Stated) -> list[str]:
    observed: dict[str, list[float | None]] = {
        "participants/avg_dataset_size": [row.samples for row in energy_rows if row.role == "client"],
        "sustainability/avg_carbon_intensity_clients": [row.g_per_kwh for row in energy_rows if row.role == "client"],
        "sustainability/avg_carbon_intensity_server": [row.g_per_kwh for row in energy_rows if row.role == "server"],
    }
    means = {path: fmean(known) for path, values in observed.items() if (known := [v for v in values if v is not None])}
    return [path for path, mean in means.items() if not math.isclose(sheet.get(path, mean), mean, rel_tol=0.01)]
