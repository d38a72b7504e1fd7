"""Scoring a stored federation again, and saying what made the difference."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import pairwise, repeat, takewhile
from typing import Any

import pandas as pd

from fedgauge.errors import InputError
from fedgauge.model.rows import FederationRow
from fedgauge.model.series import Series
from fedgauge.model.sums import Sums, by_phase
from fedgauge.model.tally import TALLIED
from fedgauge.model.values import MAX_ROUND
from fedgauge.scoring.engine import score
from fedgauge.scoring.evidence import factsheet
from fedgauge.scoring.factsheet import FactSheet, overridden
from fedgauge.scoring.lost_rows import lost_rows
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.report import Report, federation_report
from fedgauge.scoring.rescoring.changes import Change
from fedgauge.scoring.rescoring.repricing import UNCHANGED, NewSums, Repricing
from fedgauge.scoring.rescoring.vectorised.run import RunColumns, RunRecorder
from fedgauge.scoring.rescoring.vectorised.scored import SCOPES, Scored
from fedgauge.scoring.rescoring.vectorised.sum_table import SumTable
from fedgauge.scoring.rescoring.what_if import WhatIf
from fedgauge.scoring.timeline import Snapshot

EVERY_ROUND = (1, MAX_ROUND)
_ROUNDS_PER_TICK = 200
_COMPARED = ("profile", "profile_version", "trust_score", "without_sustainability", "coverage", "bounds", "pillars")
_BEFORE_COLUMNS = ("total_g", "cumulative_g", *(f"{s}_{n}" for s in SCOPES for n in ("trust", "pillar_sustainability")))
_PRICES = {f"sustainability/avg_carbon_intensity_{side}": side for side in ("clients", "server")}


@dataclass(frozen=True, slots=True)
class Rescored:
    """The result of a rescoring. `unused` has the changes that applied nowhere, each with the reason."""

    report: Report
    frame: pd.DataFrame
    scored: Scored
    unused: dict[str, str]


class _TwinRecorder(RunRecorder):
    """Records a run before and after its changes. These touch no fact and no count of sites, so all that is shared."""

    def __init__(self) -> None:
        super().__init__()
        self._revised = SumTable()

    def revise(self, new: NewSums) -> None:
        """Record what the changes make of the round that was just added."""
        self._revised.add(new.over(self._tally.sums))

    def revised(self) -> RunRecorder:
        """The run after the changes, once every round is recorded."""
        self._revised.finish()
        after = copy(self)
        after.sums = self._revised
        return after


@dataclass(frozen=True, slots=True)
class Rescorer:
    """Scores stored federations again, with the changes of `what_if`. `live` is the profile of the scores before."""

    series: Series
    live: Profile
    window_rounds: int
    what_if: WhatIf
    rounds: tuple[int, int] = EVERY_ROUND

    def rescore(
        self, totals: FederationRow, pseudonym: Callable[[str], str], progress: Callable[[int, int], object]
    ) -> Rescored | None:
        """Rescore one federation; None if it has no round in the range. `progress` gets (round, last round)."""
        series, name, (first, last) = self.series, totals.federation, self.rounds
        sites, regions = series.parts(name, "site"), series.parts(name, "region")
        lost = lost_rows(series, totals, sites, regions)
        changes = self.what_if.changes(sites, pseudonym)
        end = min(last, max((p.site.attendance.last_round for p in sites if p.site and p.site.attendance), default=1))
        before, after, repricing, stages = self._read(name, changes, lambda round: progress(min(round, end), end))
        then, now = before.latest(), after.latest()
        if then is None or now is None or now.row.round < first:
            return None
        if repricing:
            sites, regions = list(repricing.sites(sites)), repricing.regions(name)
        scored, frame = self._scores(name, before, after)

        report = federation_report(totals, now, sites, regions, self.what_if.profile, self.what_if.values)
        old = federation_report(totals, then, [], [], self.live, {})
        report["before"] = {key: old[key] for key in (*_COMPARED, "energy_kwh", "emissions_g")}
        report["causes"] = self._causes(then, now, changes, stages)
        report["range"] = {
            "first_round": int(frame["round"].iloc[0]),
            "last_round": now.row.round,
            "emissions_g": float(frame["total_g"].sum()),
            "before_emissions_g": float(frame["before_total_g"].sum()),
        }
        report["warnings"] = [*lost, *report["warnings"], *self._notes(changes)]
        return Rescored(report, frame, scored, {one.option: why for one in changes if (why := one.why_unused())})

    def _read(
        self, federation: str, changes: Sequence[Change], reached: Callable[[int], object]
    ) -> tuple[RunColumns, RunColumns, Repricing | None, list[Sums]]:
        """The run before and after the changes, what applied them, and the run's sums after each."""
        series, last = self.series, self.rounds[1]
        goes_on = next(series.rounds(federation, last + 1), None) is not None
        # The stored totals of sites and regions are those of the whole run, as it was reported.
        repricing = Repricing(changes, series.site_rounds(federation, 1, last)) if changes or goes_on else None
        recorder = _TwinRecorder()
        rows = takewhile(lambda row: row.round <= last, series.rounds(federation))
        for count, (row, new) in enumerate(repricing.rounds(rows) if repricing else zip(rows, repeat(UNCHANGED))):
            recorder.add(row)
            if changes:
                recorder.revise(new)
            if repricing or count % _ROUNDS_PER_TICK == 0:
                reached(row.round)
        if goes_on:
            recorder.close_round()
        run = RunColumns(recorder, self.window_rounds)
        if not (changes and repricing):
            return run, run, repricing, []
        after = recorder.revised()
        total = {key: value for key, value in after.sums.totals().items() if not key.startswith(TALLIED)}
        return run, RunColumns(after, self.window_rounds), repricing, [*repricing.totals, total]

    def _scores(self, federation: str, before: RunColumns, after: RunColumns) -> tuple[Scored, pd.DataFrame]:
        profile = self.what_if.profile.parametrised(self.what_if.values)
        scored = Scored(after, profile, self.rounds[0])
        frame = old = scored.frame(federation)
        if before is not after or profile.version != self.live.version:
            old = Scored(before, self.live, self.rounds[0]).frame(federation)
        return scored, beside(frame, old)

    def _causes(self, then: Snapshot, now: Snapshot, changes: Sequence[Change], totals: Sequence[Sums]) -> list[Report]:
        """Makes the changes one after another, so that their effects add up to the difference."""
        profile, values = self.what_if.profile, self.what_if.values
        stages = [("", _outcome(then, self.live, {}))]
        if profile.version != self.live.version:
            stages.append((f"--profile {profile.name}", _outcome(then, profile, {})))
        tallied = {key: count for key, count in now.cumulative.items() if key.startswith(TALLIED)}
        for change, sums in zip(changes, totals, strict=True):
            stages.append((change.option, _outcome(replace(now, cumulative={**sums, **tallied}), profile, {})))
        for count, (path, evidence) in enumerate(values.items(), 1):
            so_far = dict(list(values.items())[:count])
            stages.append((f"--set {path}={evidence.value}", _outcome(now, profile, so_far)))
        return [
            {"change": option} | {key: None if None in (new[key], old[key]) else new[key] - old[key] for key in new}
            for (_, old), (option, new) in pairwise(stages)
        ]

    def _notes(self, changes: Sequence[Change]) -> Iterator[str]:
        yield from self.what_if.notes
        yield from (f"{change.option}: {note}" for change in changes for note in change.notes())
        for path in sorted(self.what_if.values.keys() & _PRICES.keys()):
            option = f"--move {_PRICES[path]}={self.what_if.values[path].value:g}"
            yield f"{path} changes the score alone. {option} reprices the emissions too."


def beside(frame: pd.DataFrame, old: pd.DataFrame) -> pd.DataFrame:
    """A frame of scores, with the main figures of the same rounds before the changes."""
    return frame.assign(**{f"before_{name}": old.get(name, float("nan")) for name in _BEFORE_COLUMNS})


def _outcome(snapshot: Snapshot, profile: Profile, values: FactSheet) -> dict[str, Any]:
    scores = score(overridden(factsheet(snapshot, snapshot.cumulative, profile), values), profile)
    green = scores.pillars.get("sustainability")
    return {
        "trust_score": scores.trust.value,
        "sustainability": green and green.value,
        "energy_kwh": by_phase(snapshot.cumulative, "kwh")["total"],
        "emissions_g": by_phase(snapshot.cumulative, "g")["total"],
    }


def check_rounds(first: int, last: int) -> tuple[int, int]:
    """A range of rounds that the user gave, if it is valid."""
    if not 1 <= first <= last:
        raise InputError(f"Rounds count from 1, and a range goes upwards (got {first} to {last}).")
    return first, min(last, MAX_ROUND)
