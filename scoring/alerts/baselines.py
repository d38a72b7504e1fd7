"""The earlier level of a score, against which it has dropped or not."""

from collections.abc import Callable, Iterable, Sequence
from statistics import median
from typing import NamedTuple

from fedgauge.model.rows import Acceptance, ScopeScore, ScoreRow
from fedgauge.scoring.alerts.grids import CLIENT_GRIDS_SHARE, grid_score

# "Its recent past" is the median window score of this many rounds before the current window.
BASELINE_ROUNDS = 100
# A drop has recovered at this share of the size that fires its alert.
RECOVERY_SHARE = 0.8

_GRID_NOTION = "sustainability.energy_source"


def _sustainability(window: ScopeScore) -> float | None:
    score, grid = window.pillars.get("sustainability"), window.client_g_per_kwh
    if score is None or not window.ceilings:
        return score
    return None if grid is None else score + CLIENT_GRIDS_SHARE * grid_score(grid)


# The figure behind each alert on a drop.
FIGURES: dict[str, Callable[[ScopeScore], float | None]] = {
    "sustainability_dropped": _sustainability,
    "coverage_dropped": lambda window: window.coverage,
}


class Drop(NamedTuple):
    """A score with its earlier level, the size of the drop for the alert, and any notion that has fallen most."""

    before: float
    now: float
    size: float
    notion: str


class Baseline:
    """Follows one score. Its earlier level is its recent past, which stands still for as long as a drop does."""

    def __init__(self, name: str, threshold: float) -> None:
        self.drop: Drop | None = None
        self._name, self._figure, self._threshold = name, FIGURES[name], threshold
        self._held: tuple[float, ScoreRow] | None = None  # the level, and a row that had it
        self._best, self._accepted_round = 0.0, 0

    def accept(self, accepted: Iterable[Acceptance]) -> None:
        """Forget the scores from before this alert was accepted, or an incident that accounts for it."""
        names = (self._name, "cost-") if self._name == "sustainability_dropped" else (self._name,)
        self._accepted_round = max((one.round for one in accepted if one.incident.startswith(names)), default=0)
        if self._held and self._held[1].round <= self._accepted_round:
            self._held = None

    def add(self, closed: Sequence[ScoreRow], *, is_latest: bool, ignore_grids: bool) -> None:
        """Take the last of some closed rounds. With `ignore_grids`, a fall that is mostly the grids' is no drop."""
        row, self.drop = closed[-1], None
        if (now := self._figure(row.window)) is None:
            return
        self._best = max(self._best, now)
        if not is_latest and not self._held and now >= self._best - self._threshold:
            return
        if (baseline := self._held or self._recent_past(closed)) is None:
            return
        before, earlier = baseline
        falls = {
            name: value - old
            for name, value in row.window.notions.items()
            if name.startswith("sustainability.")
            and value is not None
            and name in (row.window.ceilings or row.window.notions)
            if (old := earlier.window.notions.get(name)) is not None
        }
        notion = min((name for name, fall in falls.items() if fall < 0), key=falls.__getitem__, default="")
        size = before - now
        if self._name == "sustainability_dropped":
            if ceiling := row.window.ceilings.get("sustainability"):
                before, now = (one.window.pillars["sustainability"] or 0.0 for one in (earlier, row))
                # Evidence that goes missing lowers the score and not its ceiling. That is no drop.
                size -= max(0.0, (before - now) - (earlier.window.ceilings.get("sustainability", 0.0) - ceiling))
            if ignore_grids and notion == _GRID_NOTION:
                before, size = now, 0.0
        self.drop = Drop(before, now, max(0.0, size), notion.partition(".")[2])
        self._held = baseline if size > self._threshold * (RECOVERY_SHARE if self._held else 1) else None

    def _recent_past(self, closed: Sequence[ScoreRow]) -> tuple[float, ScoreRow] | None:
        last = closed[-1]
        end = last.round - last.window_rounds
        start = max(end - BASELINE_ROUNDS, self._accepted_round and self._accepted_round + last.window_rounds - 1)
        past = [row for row in closed if start < row.round <= end]
        values = [value for row in past if (value := self._figure(row.window)) is not None]
        if not values:
            return None
        level = median(values)
        return level, min(reversed(past), key=lambda row: abs((self._figure(row.window) or 0.0) - level))
