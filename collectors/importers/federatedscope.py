"""A FederatedScope or FederatedTrust output folder as batches.

Its rows have no ids, so a federation holds one such run, and a row's identity is its position.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from statistics import fmean

from fedgauge.collectors.importers import federatedscope_files as files
from fedgauge.collectors.importers.doubts import Doubt, Warn
from fedgauge.collectors.importers.federatedscope_files import EnergyRow, Gap
from fedgauge.collectors.importers.federatedscope_plan import Stated, plan, setting
from fedgauge.collectors.importers.federatedscope_results import Result, Results, read_results
from fedgauge.collectors.importers.federatedscope_rounds import clients_of, in_rounds
from fedgauge.collectors.importers.log_summary import LogSummary
from fedgauge.collectors.importers.parts import (
    SPREADSHEET_ERROR,
    Document,
    checked_record,
    digest,
    grid_events,
)
from fedgauge.errors import InputError
from fedgauge.model.rows import IMPORTED
from fedgauge.model.units import UNNAMED_REGION
from fedgauge.model.values import LARGEST, MAX_NODES_PER_EVENT, is_name
from fedgauge.transports.transport import Record

_STREAM = f"{IMPORTED}federatedscope"
_SERVER = {"node": "server", "role": "server"}
_YEAR_MINUTES = 525_600
# What an evaluation carries, by FederatedScope's name, and then the probes, with the values that each may have.
_RESULTS = {"accuracy": ("test_acc", 0, 1), "loss": ("test_avg_loss", -LARGEST, LARGEST)}
_PROBES = {"clever": "test_clever", "feature_importance": "test_feature_importance_cv"}

_BY_PLACE = "No results said which client did which row, so clients go by their place in the round."
_NO_TIMES = "The files have no times, so rounds are spread evenly over the run."
_UNMETERED = (
    f"There is no {files.EMISSIONS} of FederatedTrust's, so the run has no energy or emissions: they were not measured."
)
_DIVERGED = "Test results that are NaN or out of range, as those of a diverged model are, count as no evidence."
_AHEAD = "Test results of rounds after the last row of energy are left out, until an import finds those rounds."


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
    name = federation or _name(config)

    def doubt(found: Doubt) -> None:
        warn(replace(found, path=found.path or folder.path, federation=name))

    sheet = read_factsheet(path) if (path := folder.file(files.FACTSHEET)) else {}
    statistics = files.read_statistics(path) if (path := folder.file(files.STATISTICS)) else {}
    results = read_results(path, doubt) if (path := folder.file(*files.RESULTS)) else Results()
    trainings = [result for result in results.whole if result.client is not None and "train_total" in result.figures]
    lines = files.read_energy(folder.emissions, doubt) if folder.emissions else []
    has_gaps = any(isinstance(line, Gap) for line in lines)
    energy_rows = in_rounds(lines, trainings) if folder.emissions else _unmetered(trainings, doubt)
    if not energy_rows:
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
    clients = clients_of(energy_rows, trainings, is_damaged=has_gaps or results.is_damaged)
    if clients is None:
        doubt(Doubt(_BY_PLACE))
    numbers = clients or [row.place for row in energy_rows]
    senders = [_SERVER if row.role == "server" else _client(n) for row, n in zip(energy_rows, numbers, strict=True)]
    is_over = (energy_rows[-1].role, last_round) == ("server", fields.get("rounds"))
    drafts = [
        # First, so that no alert sees the run unfinished.
        _named_by_content(str(folder.path), last_round, {"type": "finish"}),
        _named_by_content(str(folder.file(files.CONFIG) or folder.path), 0, {"type": "config"} | fields | statistics),
        *_energy(energy_rows, senders),
        *_transfers(energy_rows, senders, sheet, doubt, lost_rows=has_gaps and is_over),
        *_selections(energy_rows, senders if trainings and clients else (), trainings if has_gaps and clients else ()),
        *_evaluations(results.whole, last_round, doubt),
    ]

    logged = summary_of(name)
    _refuse_another_run(folder, name, logged, energy_rows)
    clock = _clock(folder, config, sheet, zone or UTC, last_round)
    records = []
    for draft in drafts:
        events = [event | {"at": clock(draft.round), "round": max(draft.round, 1)} for event in draft.events]
        batch = draft.sender | {"stream": f"{_STREAM}/{draft.stream}", "seq": draft.seq, "events": events}
        if not logged.has(batch):
            records.append(checked_record(name, batch, draft.origin))
    if records:
        doubt(Doubt(_NO_TIMES, detail=f"It is taken to begin at {clock(0)[:16]} UTC."))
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


def _unmetered(trainings: Sequence[Result], warn: Warn) -> list[EnergyRow]:
    warn(Doubt(_UNMETERED))
    rows, places = [], Counter[int]()
    for result in sorted(trainings, key=lambda result: result.state):
        places[result.state] += 1
        size = int(total) if 0 <= (total := result.figures["train_total"]) <= LARGEST else None
        place = places[result.state]
        rows.append(EnergyRow(result.origin, "client", "training", samples=size, round=result.state + 1, place=place))
    return rows


def _client(number: int) -> Document:
    return {"node": f"client-{number}", "role": "client"}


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
    energy_rows: Sequence[EnergyRow], senders: Sequence[Document], sheet: Stated, warn: Warn, *, lost_rows: bool
) -> Iterator[_Draft]:
    """Each row's transfer: an even share, since the FactSheet has only the totals.

    With `lost_rows`, the run is over, and the rows that are left share the bytes of those that were lost.
    """
    trained_kg = math.fsum((row.kwh or 0) * (row.g_per_kwh or 0) for row in energy_rows if row.role == "client") / 1000
    stated_kg = sheet.get("sustainability/emissions_training", trained_kg)
    is_theirs = math.isclose(stated_kg, trained_kg, rel_tol=SPREADSHEET_ERROR) or (lost_rows and stated_kg > trained_kg)
    for role, direction, load in (("client", "uplink", "upload"), ("server", "downlink", "download")):
        rows = [(row, sender) for row, sender in zip(energy_rows, senders, strict=True) if row.role == role]
        total = round(sheet.get(f"system/total_{load}_bytes", 0))
        if not total or not rows or not is_theirs:
            # Shares of a total that is for other rows would not add up with those of a later import.
            warn(Doubt(f"While no FactSheet gives these rows' {direction} bytes, none are counted."))
            continue
        for seq, (row, sender) in enumerate(rows, 1):
            size = total * seq // len(rows) - total * (seq - 1) // len(rows)
            # FederatedTrust prices bytes at an intensity with two decimals.
            grid = grid_events(UNNAMED_REGION, None if row.g_per_kwh is None else round(row.g_per_kwh, 2))
            transfer = {"type": "transfer", "direction": direction, "bytes": size}
            yield _Draft(row.origin, sender, direction, seq, row.round, [*grid, transfer])


def _selections(
    energy_rows: Sequence[EnergyRow], senders: Sequence[Document], trainings: Sequence[Result]
) -> Iterator[_Draft]:
    """Each round's start and end. The senders were selected, and so were the clients of `trainings`."""
    selected: dict[int, list[str]] = {row.round: [] for row in energy_rows}
    for row, sender in zip(energy_rows, senders, strict=False):
        selected[row.round] += [sender["node"]] if row.role == "client" else []
    for result in trainings:
        nodes, node = selected.get(result.state + 1, []), _client(result.client or 0)["node"]
        nodes += [] if node in nodes else [node]
    for round, nodes in selected.items():
        for first in range(0, len(nodes), MAX_NODES_PER_EVENT):
            start = {"type": "round_start", "selected": nodes[first : first + MAX_NODES_PER_EVENT]}
            yield _named_by_content(energy_rows[0].origin, round, start)
        yield _named_by_content(energy_rows[0].origin, round, {"type": "round_end", "complete": True})


def _evaluations(results: Sequence[Result], last_round: int, warn: Warn) -> Iterator[_Draft]:
    tested = [result for result in results if any(name in result.figures for name, _, _ in _RESULTS.values())]
    if any(result.state > last_round for result in tested):
        warn(Doubt(_AHEAD))
    # A client's last line of a round stands. FederatedScope evaluates the final round twice.
    tests = {(result.client, max(result.state, 1)): result for result in tested if result.state <= last_round}
    for (client, round), result in tests.items():
        sender = _SERVER if client is None else _client(client)
        usable, unusable = _test_events(result.figures)
        yield _Draft(result.origin, sender, f"test/{sender['node']}/{round}", 1, round, usable)
        # In a batch of its own, since an earlier import may have sent the first one.
        if unusable:
            warn(Doubt(_DIVERGED, detail=f"The first is in {result.origin}."))
            yield _Draft(result.origin, sender, f"test/{sender['node']}/{round}", 2, round, unusable)


def _test_events(figures: dict[str, float]) -> tuple[list[Document], list[Document]]:
    """The events for a test's figures, and those that say which are NaN or out of range, as when a model diverges."""
    given = {key: (figures[name], low, high) for key, (name, low, high) in _RESULTS.items() if name in figures}
    values = {key: value for key, (value, low, high) in given.items() if low <= value <= high}
    usable: list[Document] = [{"type": "evaluation"} | dict.fromkeys(_RESULTS) | values]
    withdrawn = [key for key in given if key not in values]
    unusable: list[Document] = [{"type": "evaluation", "unusable": withdrawn}] if withdrawn else []
    for probe, name in _PROBES.items():
        if (value := figures.get(name)) is None:
            continue
        event = {"type": "probe", "probe": probe}
        if not 0 <= value <= LARGEST:
            unusable.append(event | {"reason": "FederatedTrust's figure is NaN or out of range"})
        elif (probe, value) == ("feature_importance", 1):
            usable.append(event | {"reason": "FederatedTrust wrote 1, as it also does when SHAP fails"})
        else:
            usable.append(event | {"value": value})
    return usable, unusable


def _differing_means(energy_rows: Sequence[EnergyRow], sheet: Stated) -> list[str]:
    observed: dict[str, list[float | None]] = {
        "participants/avg_dataset_size": [row.samples for row in energy_rows if row.role == "client"],
        "sustainability/avg_carbon_intensity_clients": [row.g_per_kwh for row in energy_rows if row.role == "client"],
        "sustainability/avg_carbon_intensity_server": [row.g_per_kwh for row in energy_rows if row.role == "server"],
    }
    means = {path: fmean(known) for path, values in observed.items() if (known := [v for v in values if v is not None])}
    return [path for path, mean in means.items() if not math.isclose(sheet.get(path, mean), mean, rel_tol=0.01)]
