"""Deciding which of a round's updates are unusual, from their summaries and each site's earlier ones."""

import math
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median
from typing import Any, TypeVar

import numpy as np

from fedgauge.collectors.notices import doubt
from fedgauge.collectors.updates.angles import cosines_with_the_others, gap, nearest_gaps
from fedgauge.collectors.updates.sketches import HALF_ROUNDING, SINGLE_ROUNDING, Update
from fedgauge.model.values import UpdateFlag

_FEWEST_SITES = 4
_IDLE_BELOW, _SCALED_ABOVE = 0.01, 5.0  # times the median norm
_COPIED_GAP = 1 - 0.999
_OPPOSED_COSINE, _OPPOSED_CHECKS = -0.2, 3

# Honest training crosses those lines too. These tell it apart, and docs/updates.md says how.
_CLOSER_THAN_USUAL = 100
_DRIFT = 1.5
_SATURATED_GAP = 1e-4
_AGREEING_COSINE, _STILL_AGREEING_COSINE = 0.5, 0.2

_MOST_DIRECTIONS_KEPT, _MOST_SUSPECTS_KEPT = 5_000, 50_000

_Kept = TypeVar("_Kept")


@dataclass(frozen=True, slots=True)
class _LastUpdate:
    direction: Any
    turn: float = math.inf  # its gap to the one before, the last time that it was no replay
    original: Any = None  # the direction that it replays, if it does


@dataclass(frozen=True, slots=True)
class _Suspect:
    round: int = 0
    times_opposed: int = 0
    is_broken: bool = False


class UpdateHistory:
    """What a server remembers of its sites' updates, in bounded memory. Those seen longest ago are forgotten first."""

    def __init__(self) -> None:
        self._last: OrderedDict[str, _LastUpdate] = OrderedDict()
        self._suspects: OrderedDict[str, _Suspect] = OrderedDict()

    def flag(self, round: int, updates: Mapping[str, Update]) -> dict[str, list[UpdateFlag]]:
        """Check one round's updates, and give the flags of each site that could be checked."""
        broken, usable = self._sorted_out(updates)
        flags: dict[str, list[UpdateFlag]] = {site: ["broken"] if site in broken else [] for site in (*usable, *broken)}
        opposing: set[str] = set()
        if len(usable) >= _FEWEST_SITES and _is_training(usable):
            for site, flag in _by_norm(usable):
                flags[site].append(flag)
            # What direction an idle update has may be all rounding.
            moved = {
                site: one for site, one in usable.items() if one.direction is not None and "idle" not in flags[site]
            }
            with np.errstate(all="ignore"):
                any_is_scaled = any("scaled" in found for found in flags.values())
                for site in {*_copies(moved), *self._replays(moved, any_is_scaled=any_is_scaled)}:
                    flags[site].append("copied")
                opposing.update(self._opposing(moved))

        for site in flags:
            earlier = self._suspects.pop(site, _Suspect())
            times = max(1, earlier.times_opposed + (earlier.round != round)) if site in opposing else 0
            if times >= _OPPOSED_CHECKS:
                flags[site].append("opposed")
            if times or site in broken:
                _keep(self._suspects, site, _Suspect(round, times, site in broken), _MOST_SUSPECTS_KEPT)
        return flags

    def _sorted_out(self, updates: Mapping[str, Update]) -> tuple[set[str], dict[str, Update]]:
        """The broken sites, and the updates that can be compared. What most replies share is no one site's fault."""
        most_are_whole = 2 * sum(update.fit == "whole" for update in updates.values()) > len(updates)
        misfits = ("part", "other") if most_are_whole else ("other",)
        fitting = {site: update for site, update in updates.items() if update.fit not in misfits}
        broken = updates.keys() - fitting.keys()
        if broken and len(broken) >= len(fitting):
            doubt("some updates were not checked, since their layers are not those of the model that was sent.")
            broken = set()
        usable = {site: update for site, update in fitting.items() if update.is_finite}
        spoilt = fitting.keys() - usable.keys()
        if len(spoilt) >= len(usable) and not all(fitting[site].sent_is_finite for site in spoilt):
            # One NaN spoils the average, and so every later reply. Only its source stays flagged.
            doubt("some updates were not checked, since the model that was sent has values that are not finite.")
            spoilt = {site for site in spoilt if self._suspects.get(site, _Suspect()).is_broken}
        return broken | spoilt, usable

    def _replays(self, updates: Mapping[str, Update], *, any_is_scaled: bool) -> list[str]:
        """Remember each update, and give the sites whose own has kept its direction while the others' turned."""
        known = {
            site: last
            for site, update in updates.items()
            if (last := self._last.get(site)) and len(last.direction) == len(update.direction)
        }
        turns = {site: float(gap(last.direction, updates[site].direction)) for site, last in known.items()}
        usual = median(turns.values()) if len(turns) >= _FEWEST_SITES - 1 else 0.0
        if any_is_scaled and usual < _SATURATED_GAP:
            # A scaled update can drive a model so far out that honest gradients stop changing. So no replay begins.
            known = {site: last for site, last in known.items() if last.original is not None or last.turn == math.inf}
        found = []
        for site, update in updates.items():
            now = _LastUpdate(update.direction, turns.get(site, math.inf))
            if (last := known.get(site)) and _is_replay(last, update, now.turn, usual):
                found.append(site)
                original = last.direction if last.original is None else last.original
                now = _LastUpdate(update.direction, last.turn, original)
            _keep(self._last, site, now, _MOST_DIRECTIONS_KEPT)
        return found

    def _opposing(self, updates: Mapping[str, Update]) -> Iterator[str]:
        """The sites that pull against the others, if those agree. Near convergence, honest updates cancel out."""
        if len(updates) < _FEWEST_SITES - 1:
            return
        norms = np.array([update.norm for update in updates.values()])
        cosines = cosines_with_the_others(_directions(updates), np.minimum(norms / np.median(norms), 1e30))
        agreement = np.median(np.sort(cosines)[1:])  # for a site in the lower half, that of the others
        for site, cosine in zip(updates, cosines, strict=True):
            if cosine < _OPPOSED_COSINE:
                is_flagged = self._suspects.get(site, _Suspect()).times_opposed >= _OPPOSED_CHECKS
                if agreement > (_STILL_AGREEING_COSINE if is_flagged else _AGREEING_COSINE):
                    yield site


def _keep(kept: OrderedDict[str, _Kept], site: str, value: _Kept, most: int) -> None:
    kept.pop(site, None)
    kept[site] = value
    while len(kept) > most:
        kept.popitem(last=False)


def _is_training(updates: Mapping[str, Update]) -> bool:
    """Whether the updates are more than rounding, which is all that is left of them once a model has converged."""
    changes = [update.norm > 8 * SINGLE_ROUNDING * update.sent_norm for update in updates.values() if update.norm]
    return 2 * sum(changes) > len(changes)


def _by_norm(updates: Mapping[str, Update]) -> Iterator[tuple[str, UpdateFlag]]:
    """The idle and the scaled updates. Local steps can only excuse a norm, since it grows more slowly than they do."""
    norms = [{site: update.norm for site, update in updates.items()}]
    if all(update.steps for update in updates.values()):
        norms.append({site: update.norm / (update.steps or 1) for site, update in updates.items()})
    # Without the zeros, or enough idle sites would make the others look scaled.
    medians = [median(filter(None, each.values())) for each in norms]
    for site in updates:
        ratios = [each[site] / middle for each, middle in zip(norms, medians, strict=True)]
        if max(ratios) < _IDLE_BELOW:
            yield site, "idle"
        elif min(ratios) > _SCALED_ABOVE:
            yield site, "scaled"


def _copies(updates: Mapping[str, Update]) -> Iterator[str]:
    """The sites whose update is the same as another's, or far nearer to it than is usual in this round."""
    if len(updates) < 2:
        return
    gaps = nearest_gaps(_directions(updates))
    limit = min(_COPIED_GAP, float(np.median(gaps)) / _CLOSER_THAN_USUAL)
    marks = [(update.norm, hash(update.direction.tobytes())) for update in updates.values()]
    counts = Counter(marks)
    yield from (site for site, own, mark in zip(updates, gaps, marks, strict=True) if own < limit or counts[mark] > 1)


def _is_replay(last: _LastUpdate, update: Update, turn: float, usual_turn: float) -> bool:
    # The gap that rounding the reply's values can make by itself.
    rounding = min(1.0, update.rounding * (update.sent_norm / update.norm + 8)) ** 2
    if not (turn < min(_COPIED_GAP, usual_turn / _CLOSER_THAN_USUAL) and usual_turn > rounding):
        return False
    if turn <= rounding and update.rounding < HALF_ROUNDING:
        return True
    # A small site that trains on all its data at once turns slowly too. But it does so always, and it drifts away.
    stays = last.original is None or gap(last.original, update.direction) <= _DRIFT * turn
    return bool(stays and turn < last.turn / _CLOSER_THAN_USUAL)


def _directions(updates: Mapping[str, Update]) -> Any:
    return np.stack([update.direction for update in updates.values()])
