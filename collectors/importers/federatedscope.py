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
from fedgauge.collectors.importers.growth import AnotherRunError
from fedgauge.collectors.importers.log_summary import LogSummary, has_finish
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

STREAMS = f"{IMPORTED}federatedscope/"
# How the streams of a follower's plans begin. Of two plans with one time, the one with the later stream holds, and
# this sorts before the hash that names the final one.
EARLY_PLAN = "-plan/"
SERVER = {"node": "server", "role": "server"}
_YEAR_MINUTES = 525_600
# What an evaluation carries, by FederatedScope's name, and then the probes, with the values that each may have.
_RESULTS = {"accuracy": ("test_acc", 0, 1), "loss": ("test_avg_loss", -LARGEST, LARGEST)}
_PROBES = {"clever": "test_clever", "feature_importance": "test_feature_importance_cv"}

BY_PLACE = "No results said which client did which row, so clients go by their place in the round."
CHANGED = (
    "The files no longer agree with what was imported while the run went on, in a client, a round or a figure. "
    "What was imported stays, so the figures may differ from the files'. Import the finished files under a new name."
)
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
class Draft:
    """A batch whose events are all of one round, and have no time yet."""

    origin: str
    sender: Document
    stream: str
    seq: int
    round: int
    events: list[Document]


@dataclass(frozen=True, slots=True)
class Work:
    """The batches of the rows' energy, and those of each round's start and end."""

    energy: list[Draft]
    selections: list[Draft]


@dataclass(frozen=True, slots=True)
class Output:
    """What has been read from a run's folder. `lines` are those of emissions.csv."""

    folder: Folder
    config: Document
    sheet: Stated
    statistics: Document
    results: Results
    lines: list[EnergyRow | Gap]

    @property
    def trainings(self) -> list[Result]:
        """The results of clients' training, in the order of the file."""
        return [one for one in self.results.whole if one.client is not None and "train_total" in one.figures]

    @property
    def has_gaps(self) -> bool:
        """Whether rows of emissions.csv may be lost."""
        return any(isinstance(line, Gap) for line in self.lines)

    def rows(self, warn: Warn) -> list[EnergyRow]:
        """A row for each piece of work, with its round."""
        return in_rounds(self.lines, self.trainings) if self.folder.emissions else _unmetered(self.trainings, warn)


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
        *_transfers(energy_rows, senders, sheet, doubt, lost_rows=output.has_gaps and is_over),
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


def work_drafts(output: Output, energy_rows: Sequence[EnergyRow], warn: Warn) -> tuple[list[Document], Work]:
    """Who did each row, and the batches that say so."""
    trainings, has_gaps = output.trainings, output.has_gaps
    clients = clients_of(energy_rows, trainings, is_damaged=has_gaps or output.results.is_damaged)
    if clients is None:
        warn(Doubt(BY_PLACE))
    numbers = clients or [row.place for row in energy_rows]
    senders = [SERVER if row.role == "server" else _client(n) for row, n in zip(energy_rows, numbers, strict=True)]
    named, also = senders if trainings and clients else (), trainings if has_gaps and clients else ()
    return senders, Work(list(_energy(energy_rows, senders)), list(_selections(energy_rows, named, also)))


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


def named_by_content(origin: str, round: int, *events: Document) -> Draft:
    """A batch of events that add to no sum. A hash of them names its stream, which makes the import idempotent."""
    try:
        return Draft(origin, SERVER, digest(round, events), 1, round, list(events))
    except ValueError:
        raise InputError(f"{origin}: a number has thousands of digits.") from None


def _energy(energy_rows: Sequence[EnergyRow], senders: Sequence[Document]) -> Iterator[Draft]:
    for seq, (row, sender) in enumerate(zip(energy_rows, senders, strict=True), 1):
        energy = {"type": "energy", "phase": row.phase, "kwh": row.kwh or 0.0, "method": "codecarbon"}
        events = [*(row.machine.events() if row.machine else []), *grid_events(UNNAMED_REGION, row.g_per_kwh)]
        events.append(energy | {"source": "estimated", "samples": row.samples if row.role == "client" else None})
        yield Draft(row.origin, sender, "work", seq, row.round, events)


def _transfers(
    energy_rows: Sequence[EnergyRow], senders: Sequence[Document], sheet: Stated, warn: Warn, *, lost_rows: bool
) -> Iterator[Draft]:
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
            yield Draft(row.origin, sender, direction, seq, row.round, [*grid, transfer])


def _selections(
    energy_rows: Sequence[EnergyRow], senders: Sequence[Document], trainings: Sequence[Result]
) -> Iterator[Draft]:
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
            yield named_by_content(energy_rows[0].origin, round, start)
        yield named_by_content(energy_rows[0].origin, round, {"type": "round_end", "complete": True})


def is_test(result: Result) -> bool:
    """Whether a result has a test's accuracy or loss."""
    return any(name in result.figures for name, _, _ in _RESULTS.values())


def evaluations(results: Sequence[Result], last_round: int, warn: Warn) -> Iterator[Draft]:
    """The batches of each client's test in each round, up to `last_round`."""
    tested = list(filter(is_test, results))
    if any(result.state > last_round for result in tested):
        warn(Doubt(_AHEAD))
    # A client's last line of a round stands. FederatedScope evaluates the final round twice.
    tests = {(result.client, max(result.state, 1)): result for result in tested if result.state <= last_round}
    for (client, round), result in tests.items():
        sender = SERVER if client is None else _client(client)
        usable, unusable = _test_events(result.figures)
        yield Draft(result.origin, sender, f"test/{sender['node']}/{round}", 1, round, usable)
        # In a batch of its own, since an earlier import may have sent the first one.
        if unusable:
            warn(Doubt(_DIVERGED, detail=f"The first is in {result.origin}."))
            yield Draft(result.origin, sender, f"test/{sender['node']}/{round}", 2, round, unusable)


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
