"""A FederatedScope run's work, traffic and tests as drafts: batches that have no time yet."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fedgauge.collectors.importers.doubts import Doubt, Warn
from fedgauge.collectors.importers.federatedscope_files import EnergyRow
from fedgauge.collectors.importers.federatedscope_output import Output
from fedgauge.collectors.importers.federatedscope_plan import Stated
from fedgauge.collectors.importers.federatedscope_results import Result
from fedgauge.collectors.importers.federatedscope_rounds import clients_of
from fedgauge.collectors.importers.parts import SPREADSHEET_ERROR, Document, digest, grid_events
from fedgauge.errors import InputError
from fedgauge.model.units import UNNAMED_REGION
from fedgauge.model.values import LARGEST, MAX_NODES_PER_EVENT

SERVER = {"node": "server", "role": "server"}
# What an evaluation carries, by FederatedScope's name, and then the probes, with the values that each may have.
_RESULTS = {"accuracy": ("test_acc", 0, 1), "loss": ("test_avg_loss", -LARGEST, LARGEST)}
_PROBES = {"clever": "test_clever", "feature_importance": "test_feature_importance_cv"}

BY_PLACE = "No results said which client did which row, so clients go by their place in the round."
_DIVERGED = "Test results that are NaN or out of range, as those of a diverged model are, count as no evidence."
_AHEAD = "Test results of rounds after the last row of energy are left out, until an import finds those rounds."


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


def transfers(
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
