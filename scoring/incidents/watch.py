"""Finding a run's incidents, by showing its closed rounds to the detectors in order.

The result depends on the stored rounds and acceptances alone, so a restart, a replay or an import gives the same.
"""

from collections.abc import Sequence

from fedgauge.model.progress import Progress
from fedgauge.model.readings import Reading
from fedgauge.model.rows import Acceptance, RoundRow
from fedgauge.scoring.footprint.history import History
from fedgauge.scoring.incidents.by_site import BySite, Places
from fedgauge.scoring.incidents.changes import FEDERATION, Change, Detector, Round
from fedgauge.scoring.incidents.costs import Costs
from fedgauge.scoring.incidents.dropouts import Dropouts
from fedgauge.scoring.incidents.ledger import Ledger
from fedgauge.scoring.incidents.measures import Measure
from fedgauge.scoring.incidents.protections import Protections
from fedgauge.scoring.incidents.results import Results
from fedgauge.scoring.incidents.updates import Updates

# A site has left, and its changes with it, once it has been away for this many of its usual turns.
_TURNS_AWAY = 10
_OUTLAST_A_SITE = frozenset({"dropouts", "protection"})


class _Budget(Detector):
    """Watches the emissions so far, if there is a budget for them."""

    def __init__(self, budget_g: float | None) -> None:
        self._budget_g, self._emitted_g = budget_g, 0.0
        self._change: Change | None = None

    def add(self, round: Round) -> None:
        self._emitted_g = emitted = self._emitted_g + round.emitted_g
        if (budget := self._budget_g) is not None and emitted > budget:
            change = self._change or round.change(Measure.BUDGET, FEDERATION, round.number - 1, budget, emitted)
            self._change = change._replace(last_round=round.number, after=emitted, excess_g=emitted - budget)
            round.changes.append(self._change)

    def close(self, change: Change, *, accept: bool) -> None:
        if change.measure is Measure.BUDGET:
            self._budget_g = None


class Watch(Detector):
    """All that is known of a run's incidents after some round."""

    def __init__(self, budget_g: float | None = None) -> None:
        self.round, self.progress = 0, Progress()
        self.budget_g = budget_g
        self.accepted: tuple[Acceptance, ...] = ()  # those that it has been shown
        self.checksum = 0  # of the rounds that it has been shown, which its reader keeps up
        places: Places = {}
        self.history = History(places)  # which its reader keeps up too, so that the sites' rounds are read only once
        self.ledger, self.costs = Ledger(), Costs(places)
        self.last_seen: BySite[int] = BySite(places)
        self._others: tuple[Detector, ...] = (
            *(Results("accuracy", places), Results("loss", places), Updates()),
            *(Dropouts(places), Protections(), _Budget(budget_g)),
        )

    def look_at(self, row: RoundRow, readings: Sequence[Reading], accepted: Sequence[Acceptance] = ()) -> None:
        """Take the next closed round, and then the acceptances that were given after it."""
        round = Round(row, readings)
        for detector in (*self._others, self.costs):
            detector.add(round)
        for reading in readings:
            self.last_seen[reading.key] = row.round
        if round.changes:
            self.ledger.note(round.changes)
        if readings:
            self._end_changes_of_leavers(row.round, (row.round - self.round) * len(self.last_seen) / len(readings))
        self.accepted += tuple(accepted)
        for acceptance in accepted:
            for change in self.ledger.accept(acceptance):
                self.close(change, accept=True)
        self.round = row.round

    def close(self, change: Change, *, accept: bool) -> None:
        for detector in (self.costs, *self._others):
            detector.close(change, accept=accept)

    def copy(self) -> "Watch":
        twin = super().copy()
        twin._others = tuple(detector.copy() for detector in self._others)
        return twin

    def _end_changes_of_leavers(self, round: int, rounds_per_turn: float) -> None:
        left_by = round - _TURNS_AWAY * rounds_per_turn
        gone = [
            change._replace(has_ended=True)
            for change in self.ledger.standing()
            if self.last_seen.get(change.site, round) < left_by and change.measure.kind.family not in _OUTLAST_A_SITE
        ]
        for change in gone:
            self.close(change, accept=False)
        if gone:
            self.ledger.note(gone)
