"""Grouping changes into incidents, so that one cause makes one incident."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fedgauge.model.rows import Acceptance
from fedgauge.scoring.incidents.changes import FEDERATION, Change, State
from fedgauge.scoring.incidents.incident import Incident, incident_of
from fedgauge.scoring.incidents.measures import RANK, TOGETHER, TOTALS, Measure

# Changes of one family that begin within this many rounds have one cause. A model takes a while to show its harm.
_SAME_CAUSE_ROUNDS = 2
_SAME_HARM_ROUNDS = 10
# A late event may move an incident's first round, and with it the id that was accepted.
_MOVED_ROUNDS = 5

_Key = tuple[Measure, str, int]  # of a change


class _Open(NamedTuple):
    """An incident that stands, with the change that opened it."""

    first: Change
    changes: dict[_Key, Change]


class Ledger(State):
    """A run's incidents: those that have ended, and the changes of those that stand."""

    def __init__(self) -> None:
        self._ended: tuple[Incident, ...] = ()
        self._open: dict[str, _Open] = {}
        self._homes: dict[_Key, str] = {}  # the incident of each change that stands
        self._ids: dict[str, int] = {}  # how often each has been given out

    def note(self, changes: Iterable[Change]) -> None:
        """Take what the detectors reported in a round."""
        new, touched = [], set()
        for change in changes:
            if (home := self._homes.get(change.key)) is not None:
                self._update(home, change)
                if change.has_ended:
                    touched.add(home)
            elif not change.has_ended:
                new.append(change)
        for change in sorted(new, key=lambda change: (RANK[change.measure], change.first_round)):
            self._update(self._home_of(change) or self._opened(change), change)
        for home in sorted(touched):
            changes = self._open[home].changes.values()
            if all(change.has_ended for change in changes):
                self._end(home, max(change.last_round for change in changes), is_accepted=False)

    def standing(self) -> Iterator[Change]:
        """The changes that have not ended."""
        return (self._open[home].changes[key] for key, home in self._homes.items())

    def accept(self, acceptance: Acceptance) -> list[Change]:
        """End the incident that was accepted, if it stands, and return its changes that still did."""
        home = acceptance.incident
        family, _, rest = home.partition("-")
        if home not in self._ids and (number := rest.partition("-")[0]).isdecimal():
            distances = {
                name: abs(one.first.first_round - int(number))
                for name, one in self._open.items()
                if one.first.measure.kind.family == family
            }
            home = min((name for name, far in distances.items() if far <= _MOVED_ROUNDS), default=home)
        if home not in self._open:
            return []
        changes = [change for change in self._open[home].changes.values() if not change.has_ended]
        self._end(home, acceptance.round, is_accepted=True)
        return changes

    def incidents(self) -> list[Incident]:
        """Every incident, in the order of their first rounds."""
        standing = (incident_of(home, list(one.changes.values())) for home, one in self._open.items())
        return sorted((*self._ended, *standing), key=lambda incident: (incident.first_round, incident.id))

    def copy(self) -> "Ledger":
        twin = super().copy()
        twin._open = {home: _Open(one.first, one.changes.copy()) for home, one in self._open.items()}
        return twin

    def _update(self, home: str, change: Change) -> None:
        key, changes = change.key, self._open[home].changes
        if known := changes.get(key):
            # What once woke somebody stays a warning, and keeps the sites that it was blamed on.
            is_minor, suspects = change.is_minor and known.is_minor, known.suspects or change.suspects
            if (is_minor, suspects) != (change.is_minor, change.suspects):
                change = change._replace(is_minor=is_minor, suspects=suspects)
        changes[key] = change
        if change.has_ended:
            del self._homes[key]
        else:
            self._homes[key] = home

    def _home_of(self, change: Change) -> str | None:
        return next((home for home, one in self._open.items() if _has_same_cause(one, change)), None)

    def _opened(self, change: Change) -> str:
        home = f"{change.measure.kind.family}-{change.first_round}"
        self._ids[home] = count = self._ids.get(home, 0) + 1
        if count > 1:
            home = f"{home}-{count}"
            self._ids[home] = 1
        self._open[home] = _Open(change, {})
        return home

    def _end(self, home: str, last_round: int, *, is_accepted: bool) -> None:
        changes = self._open.pop(home).changes
        for key in changes:
            self._homes.pop(key, None)
        incident = incident_of(home, list(changes.values()))
        self._ended += (incident._replace(last_round=last_round, is_accepted=is_accepted),)


def _has_same_cause(incident: _Open, change: Change) -> bool:
    first, measure, family = incident.first, change.measure, change.measure.kind.family
    # When sites drop out, the work shifts to the others' grids.
    if first.measure.kind.family not in (family, "dropouts" if measure is Measure.INTENSITY else None):
        return False
    if measure is Measure.SITE_UPDATES and first.measure is measure and first.detail != change.detail:
        return False
    slack = _SAME_HARM_ROUNDS if family == "model" else _SAME_CAUSE_ROUNDS
    if change.normal_round < first.first_round + slack and first.normal_round < change.first_round + slack:
        return True
    # Noise may hide a change for long. It still belongs with its own site's, or with the one that most sites share.
    standing = (one for one in incident.changes.values() if not one.has_ended)
    if change.site == FEDERATION:
        return measure not in TOTALS and any(one.site in change.suspects[:1] for one in standing)
    is_near = family == "model" or abs(change.first_round - first.first_round) <= _SAME_HARM_ROUNDS
    return any(one.measure is TOGETHER.get(measure) or (is_near and one.site == change.site) for one in standing)
