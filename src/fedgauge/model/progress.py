"""How far a run has got, and whether it has finished, in spite of stray events.

The highest round cannot answer either: one event for round 5,000 in a run of 40 would stay the highest for weeks.
Everything here follows from the stored rounds, read in ascending order, so the order of arrival cannot matter.
"""

import math
from typing import NamedTuple

from fedgauge.model.rows import RoundRow

# A round is far from the rest if its step from them is over this many times their widest.
_FAR = 10
# The same for a round with work in it, unless the run went on below it. The sites that report may have sat rounds out.
_FAR_WITH_WORK = 100
STRAYS_NAMED = 5


class _Stretch(NamedTuple):
    """Rounds that follow one another with no far step. Times are when its lowest and its highest round began."""

    highest: int
    widest_step: int  # 0 while it has one round
    worked_rounds: int
    first_at: float
    newest_at: float

    @classmethod
    def of(cls, row: RoundRow) -> "_Stretch":
        return cls(row.round, 0, "rounds" in row.sums, row.first_at, row.first_at)

    def extended(self, row: RoundRow) -> "_Stretch | None":
        """With one more round, or None if that is far from the others."""
        highest, widest, worked_rounds, first_at, newest_at = self
        step, worked = row.round - highest, "rounds" in row.sums
        if step > widest:
            # A run may count its rounds in hundreds, so a first round stands for the step that led to it.
            if step > (_FAR_WITH_WORK if worked and row.first_at >= newest_at else _FAR) * (widest or highest):
                return None
            widest = step
        return _Stretch(row.round, widest, worked_rounds + worked, first_at, row.first_at)

    def takes_over_from(self, earlier: "_Stretch") -> bool:
        """Whether the run is in this stretch: it jumped here and went on, or most of its work is here."""
        jumped = self.worked_rounds >= 2 and self.first_at >= earlier.newest_at
        return jumped or self.worked_rounds >= 2 * earlier.worked_rounds


class _Ending(NamedTuple):
    """The latest finish, and the latest start of a round. Times are the events'."""

    in_last_round: bool = False  # no round above the finish has work in it
    finished_at: float = -math.inf
    any_round_finished_at: float = -math.inf  # of a finish that ends the rounds above its own too
    started_at: float = 0.0

    @property
    def finished(self) -> bool:
        """Whether no round has started since a finish."""
        return (self.finished_at if self.in_last_round else self.any_round_finished_at) >= self.started_at

    def after_work(self, row: RoundRow) -> "_Ending":
        # A restarted server starts a round again. A client's late work in a round that was under way does not.
        started_at = max(self.started_at, row.first_at, row.server_at or 0.0)
        return _Ending(False, self.finished_at, self.any_round_finished_at, started_at)

    def after_finish(self, row: RoundRow) -> "_Ending":
        stated = row.finished_at or 0.0
        # Clients go on reporting a round for a moment after its server has closed.
        latest = max(self.finished_at, stated, row.last_at)
        if not row.finished_or_later:
            return _Ending(True, latest, self.any_round_finished_at, self.started_at)
        if row.round == 1 and "rounds" in row.sums and row.last_at > stated:
            # That server may have only stated the plan, and closed before the first round's work.
            return _Ending(True, -math.inf, stated, self.started_at)
        return _Ending(True, latest, max(self.any_round_finished_at, stated), self.started_at)


class Progress(NamedTuple):
    """A run's position after some of its rounds. Begin with `Progress()`, and add each round with `after`.

    A *stray* is a round far above the run. It stops being one when the run reaches it, or goes on from it.
    """

    run: _Stretch | None = None
    ending: _Ending = _Ending()
    # The highest stretch of strays, and the ending if they turn out to be the run's.
    ahead: tuple[_Stretch, _Ending] | None = None
    strays: tuple[int, ...] = ()  # the lowest, one more than are named
    left_behind: int | None = None  # a round far below the run, which was worked in while the run went on above

    @property
    def finished(self) -> bool:
        """Whether the run has been marked as finished, and has not gone on since."""
        return self.ending.finished

    def after(self, row: RoundRow) -> "Progress":
        """The position after the next higher round."""
        run, ending, ahead, strays, left_behind = self
        stretch, if_real = ahead or (run, ending)
        if "rounds" in row.sums:
            if_real = if_real.after_work(row)
        if row.finished:
            if_real = if_real.after_finish(row)
        extended = stretch and stretch.extended(row)
        if extended and not ahead:
            return Progress(extended, if_real, None, (), left_behind)

        extended = extended or _Stretch.of(row)
        if run is None or extended.takes_over_from(run):
            if run and run.worked_rounds and run.newest_at > extended.first_at:
                left_behind = run.highest
            return Progress(extended, if_real, None, (), left_behind)
        # A collector finishes in the highest round that it was given, stray or not. A finish alone is itself the stray.
        if row.finished and (row.sums or row.facts):
            ending = ending.after_finish(row)
        return Progress(run, ending, (extended, if_real), (*strays, row.round)[: STRAYS_NAMED + 1], left_behind)
