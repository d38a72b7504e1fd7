"""Each federation's latest score, without asking the store about thousands of idle ones every second."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from heapq import nsmallest

from fedgauge.model.rows import FederationRow, ScoreRow
from fedgauge.model.series import Series
from fedgauge.scoring.scorer import present_score

# Scores can also change without a batch, as in a rebuild. So each pass reads this many in any case, in turn.
_READ_ANYWAY = 50


@dataclass(slots=True)
class _Known:
    totals: FederationRow
    last: ScoreRow | None = None
    read_at: float = 0.0
    arrived_by: float = math.inf  # the time of a pass that began after these totals were seen
    is_final: bool = False


class LatestScores:
    """Reads a federation's score until the scorer has got past its last batch, and from then on only now and then."""

    def __init__(self, series: Series, profile: str) -> None:
        self._series, self._profile = series, profile
        self._known: dict[str, _Known] = {}

    def of(self, federations: Sequence[FederationRow], now: float, scored_at: float) -> list[ScoreRow | None]:
        """The score of each. Everything that had arrived by the Unix time `scored_at` has been scored."""
        before, self._known = self._known, {}
        in_turn = set(nsmallest(_READ_ANYWAY, before, key=lambda name: before[name].read_at))
        for totals in federations:
            name = totals.federation
            if (known := before.get(name)) and known.totals == totals:
                known.arrived_by = min(known.arrived_by, now)
            else:
                known = _Known(totals)
            if not known.is_final or name in in_turn:
                known.last = present_score(self._series, name, self._profile)
                known.read_at, known.is_final = now, scored_at > known.arrived_by
            self._known[name] = known
        return [known.last for known in self._known.values()]
