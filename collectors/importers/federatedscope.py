"""A FederatedScope or FederatedTrust output folder as batches.

Its rows have no ids, so a federation holds one such run, and a row's identity is its position.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from statistics import fmean

from fedgauge.collectors.importers import federatedscope_files as files
from fedgauge.collectors.importers.federatedscope_files import EnergyRow, Result
from fedgauge.collectors.importers.federatedscope_plan import Stated, plan, setting
from fedgauge.collectors.importers.log_summary import IMPORTED, LogSummary
from fedgauge.collectors.importers.parts import (
    SPREADSHEET_ERROR,
    UNNAMED_REGION,
    Document,
    Warn,
    checked_record,
    digest,
    grid_events,
)
from fedgauge.errors import InputError
from fedgauge.model.values import MAX_NODES_PER_EVENT, is_name
from fedgauge.transports.transport import Record

_STREAM = f"{IMPORTED}federatedscope"
_SERVER = {"node": "server", "role": "server"}
_YEAR_MINUTES = 525_600


@dataclass(frozen=True, slots=True)
class Folder:
    """A run's output folder. `emissions` is FederatedTrust's file, under whatever name."""

    path: Path
    emissions: Path | None

    def file(self, *names: str) -> Path | None:
        """The first of these files that the folder has."""
        return next((self.path / name for name in names if (self.path / name).is_file()), None)


@dataclass(frozen=True, slots=True)
class _Draft:
    """A batch whose events are all of one round, and have no time yet."""

    origin: str
    sender: Document
    stream: str
    seq: int
    round: int
    events: list[Document]


def import_federatedscope(
    folder: Folder,
    federation: str | None,
    zone: tzinfo | None,
    read_factsheet: Callable[[Path], Stated],
    summary_of: Callable[[str], LogSummary],
    warn: Warn,
) -> tuple[str, list[Record]]:
    """Convert an output folder into its federation's name and the batches that are new. Raises InputError."""
    config = files.read_config(path) if (path := folder.file(files.CONFIG)) else {}
    sheet = read_factsheet(path) if (path := folder.file(files.FACTSHEET)) else {}
    statistics = files.read_statistics(path) if (path := folder.file(files.STATISTICS)) else {}
    results = list(files.read_results(path)) if (path := folder.file(*files.RESULTS)) else []
    trainings = [result for result in results if result.client is not None and "train_total" in result.figures]
    energy_rows = files.read_energy(folder.emissions, warn) if folder.emissions else _unmetered(folder, trainings, warn)
    if not energy_rows:
        hint = " `fedgauge score` reads a FactSheet by itself." if sheet else ""
        raise InputError(f"{folder.path}: there are no rounds in {files.EMISSIONS} or {files.RESULTS[0]}.{hint}")

    fields, differing = plan(config, sheet)
    if differing := differing + _differing_means(energy_rows, sheet):
        warn(
            f"{folder.path}: the FactSheet differs from what ran in {', '.join(differing)}. What ran is imported; "
            "`fedgauge report --factsheet` scores it with the FactSheet's values."
        )
    last_round, senders = energy_rows[-1].round, _senders(energy_rows, trainings)
    known = trainings and senders is not None
    if senders is None:
        warn(f"{folder.path}: no results say which client did which row, so clients go by their place in the round.")
    senders = senders or _by_position(energy_rows)
    drafts = [
        # First, so that no alert sees the run unfinished.
        _named_by_content(str(folder.path), last_round, {"type": "finish"}),
        _named_by_content(str(folder.file(files.CONFIG) or folder.path), 0, {"type": "config"} | fields | statistics),
        *_energy(energy_rows, senders),
        *_transfers(energy_rows, senders, sheet, warn),
        *_selections(energy_rows, senders if known else None),
        *_evaluations(results, last_round),
    ]

    name = federation or _name(config)
    logged = summary_of(name)
    _refuse_another_run(folder, name, logged, energy_rows)
    clock = _clock(folder, config, sheet, zone or UTC, last_round)
    warn(f"{folder.path}: the files have no times, so rounds are spread evenly from {clock(0)[:16]} UTC.")
    records = []
    for draft in drafts:
        events = [event | {"at": clock(draft.round), "round": max(draft.round, 1)} for event in draft.events]
        batch = draft.sender | {"stream": f"{_STREAM}/{draft.stream}", "seq": draft.seq, "events": events}
        if not logged.has(batch):
            records.append(checked_record(name, batch, draft.origin))
    return name, records


def _name(config: Document) -> str:
    """A federation's name from the experiment's, with a hash of the output folder, since experiments share names."""
    title, folder = (value if isinstance(value := setting(config, key), str) else "" for key in ("expname", "outdir"))
    name = f"{title[:100]}-{digest(folder)[:6]}"
    return name if title and is_name(name) else f"federatedscope-{digest(folder)[:6]}"


def _clock(folder: Folder, config: Document, sheet: Stated, zone: tzinfo, rounds: int) -> Callable[[int], str]:
    """When each round ended. FederatedScope names an output folder after its start, if another is in the way."""
    length = timedelta(minutes=min(sheet.get("system/avg_time_minutes", 0), _YEAR_MINUTES))
    start = datetime.fromtimestamp(int((folder.emissions or folder.path).stat().st_mtime), UTC) - length
    outdir = setting(config, "outdir")
    if stamp := re.search(r"sub_exp_(20\d{12})", outdir if isinstance(outdir, str) else ""):
        with suppress(ValueError):
            start = datetime.strptime(stamp[1], "%Y%m%d%H%M%S").replace(tzinfo=zone).astimezone(UTC)
    start = max(start, datetime.fromtimestamp(0, UTC))
    return lambda round: (start + length * round / rounds).isoformat()


def _refuse_another_run(folder: Folder, name: str, logged: LogSummary, energy_rows: Sequence[EnergyRow]) -> None:
    for seq, batch in logged.streams.get(f"{_STREAM}/work", {}).items():
        stored = next((event["kwh"] for event in batch["events"] if event["type"] == "energy"), None)
        row = energy_rows[seq - 1] if seq <= len(energy_rows) else None
        if row and not math.isclose(row.kwh or 0.0, stored or 0.0, rel_tol=2 * SPREADSHEET_ERROR):
            raise InputError(
                f"{row.origin}: {name!r} holds a run whose row {seq} differs from this one. "
                f"If {folder.path} is another run, give it a name of its own with --federation."
            )


def _unmetered(folder: Folder, trainings: Sequence[Result], warn: Warn) -> list[EnergyRow]:
    if trainings:
        warn(f"{folder.path} has no {files.EMISSIONS} of FederatedTrust's, so the run has no energy or emissions.")
    sizes = [size if 0 <= (size := result.figures["train_total"]) <= 1e15 else None for result in trainings]
    rows = [
        EnergyRow(result.origin, result.state + 1, "client", "training", samples=None if size is None else int(size))
        for result, size in zip(trainings, sizes, strict=True)
    ]
    return sorted(rows, key=lambda row: row.round)


def _client(number: int) -> Document:
    return {"node": f"client-{number}", "role": "client"}


def _senders(energy_rows: Sequence[EnergyRow], trainings: Sequence[Result]) -> list[Document] | None:
    """The node behind each row, or None unless the sample counts confirm it.

    Clients write their row and their result in the same order.
    """
    waiting = defaultdict(list)
    for result in reversed(trainings):
        waiting[result.state + 1].append(result)
    senders = []
    for row in energy_rows:
        if row.role == "server":
            senders.append(_SERVER)
            continue
        match = waiting[row.round].pop() if waiting[row.round] else None
        if match is None or row.samples not in (None, match.figures["train_total"]):
            return None
        senders.append(_client(match.client or 0))
    return senders


def _by_position(energy_rows: Sequence[EnergyRow]) -> list[Document]:
    positions: dict[int, int] = defaultdict(int)
    senders = []
    for row in energy_rows:
        positions[row.round] += row.role == "client"
        senders.append(_SERVER if row.role == "server" else _client(positions[row.round]))
    return senders


def _named_by_content(origin: str, round: int, *events: Document) -> _Draft:
    """A batch of events that add to no sum. A hash of them names its stream, which makes the import idempotent."""
    try:
        return _Draft(origin, _SERVER, digest(round, events), 1, round, list(events))
    except ValueError:
        raise InputError(f"{origin}: a number has thousands of digits.") from None


def _energy(energy_rows: Sequence[EnergyRow], senders: Sequence[Document]) -> Iterator[_Draft]:
    for seq, (row, sender) in enumerate(zip(energy_rows, senders, strict=True), 1):
        energy = {"type": "energy", "phase": row.phase, "kwh": row.kwh or 0.0, "method": "codecarbon"}
        events = [*(row.machine.events() if row.machine else []), *grid_events(UNNAMED_REGION, row.g_per_kwh)]
        events.append(energy | {"source": "estimated", "samples": row.samples if row.role == "client" else None})
        yield _Draft(row.origin, sender, "work", seq, row.round, events)


def _transfers(
    energy_rows: Sequence[EnergyRow], senders: Sequence[Document], sheet: Stated, warn: Warn
) -> Iterator[_Draft]:
    """Each row's transfer: an even share, since the FactSheet has only the totals."""
    trained_kg = math.fsum((row.kwh or 0) * (row.g_per_kwh or 0) for row in energy_rows if row.role == "client") / 1000
    stated_kg = sheet.get("sustainability/emissions_training", trained_kg)
    for role, direction, load in (("client", "uplink", "upload"), ("server", "downlink", "download")):
        rows = [(row, sender) for row, sender in zip(energy_rows, senders, strict=True) if row.role == role]
        total = round(sheet.get(f"system/total_{load}_bytes", 0))
        if not total or not rows or not math.isclose(stated_kg, trained_kg, rel_tol=SPREADSHEET_ERROR):
            folder = Path(energy_rows[0].origin).parent
            # Shares of a total that is for other rows would not add up with those of a later import.
            warn(f"{folder}: no FactSheet gives these rows' {direction} bytes, so none are counted.")
            continue
        for seq, (row, sender) in enumerate(rows, 1):
            size = total * seq // len(rows) - total * (seq - 1) // len(rows)
            # FederatedTrust prices bytes at an intensity with two decimals.
            grid = grid_events(UNNAMED_REGION, None if row.g_per_kwh is None else round(row.g_per_kwh, 2))
            transfer = {"type": "transfer", "direction": direction, "bytes": size}
            yield _Draft(row.origin, sender, direction, seq, row.round, [*grid, transfer])


def _selections(energy_rows: Sequence[EnergyRow], senders: Sequence[Document] | None) -> Iterator[_Draft]:
    selected: dict[int, list[str]] = {row.round: [] for row in energy_rows}
    for row, sender in zip(energy_rows, senders or (), strict=False):
        selected[row.round] += [sender["node"]] if row.role == "client" else []
    for round, nodes in selected.items():
        for first in range(0, len(nodes), MAX_NODES_PER_EVENT):
            start = {"type": "round_start", "selected": nodes[first : first + MAX_NODES_PER_EVENT]}
            yield _named_by_content(energy_rows[0].origin, round, start)
        yield _named_by_content(energy_rows[0].origin, round, {"type": "round_end", "complete": True})


def _evaluations(results: Sequence[Result], last_round: int) -> Iterator[_Draft]:
    # A client's last line of a round stands. FederatedScope evaluates the final round twice.
    tests = {
        (result.client, max(result.state, 1)): result
        for result in results
        if result.state <= last_round and not result.figures.keys().isdisjoint(("test_acc", "test_avg_loss"))
    }
    for (client, round), result in tests.items():
        # A model that diverged has no loss to report.
        figures = {name: value for name, value in result.figures.items() if abs(value) <= 1e15}
        events: list[Document] = [
            {"type": "evaluation", "accuracy": figures.get("test_acc"), "loss": figures.get("test_avg_loss")}
        ]
        if "test_clever" in figures:
            events.append({"type": "probe", "probe": "clever", "value": figures["test_clever"]})
        if (spread := figures.get("test_feature_importance_cv")) is not None:
            failed = {"reason": "FederatedTrust wrote 1, as it also does when SHAP fails"}
            events.append(
                {"type": "probe", "probe": "feature_importance"} | (failed if spread == 1 else {"value": spread})
            )
        sender = _SERVER if client is None else _client(client)
        yield _Draft(result.origin, sender, f"test/{sender['node']}/{round}", 1, round, events)


def _differing_means(energy_rows: Sequence[EnergyRow], sheet: Stated) -> list[str]:
    observed: dict[str, list[float | None]] = {
        "participants/avg_dataset_size": [row.samples for row in energy_rows if row.role == "client"],
        "sustainability/avg_carbon_intensity_clients": [row.g_per_kwh for row in energy_rows if row.role == "client"],
        "sustainability/avg_carbon_intensity_server": [row.g_per_kwh for row in energy_rows if row.role == "server"],
    }
    means = {path: fmean(known) for path, values in observed.items() if (known := [v for v in values if v is not None])}
    return [path for path, mean in means.items() if not math.isclose(sheet.get(path, mean), mean, rel_tol=0.01)]
