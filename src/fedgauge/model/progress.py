"""How far a run has got, and whether it has finished, in spite of stray events.

The highest round cannot answer either: one event for round 5,000 in a run of 40 would stay the highest for weeks.
Everything here follows from the stored rounds, read in ascending order, so the order of arrival cannot matter.
"""

import math
from dataclasses import dataclass, field

from fedgauge.model.rows import RoundRow

# A round is far from the rest if its step from them is over this many times their widest.
_FAR = 10
# The same for a round with work in it, unless the run went on below it. The sites that report may have sat rounds out.
_FAR_WITH_WORK = 100
STRAYS_NAMED = 5


@dataclass(slots=True)
class _Stretch:
    """Rounds that follow one another with no far step. Times are when its lowest and its highest round began."""

    highest: int
    worked_rounds: int
    first_at: float
    newest_at: float
    widest_step: int = 0  # 0 while it has one round

    def extend(self, row: RoundRow, worked: bool) -> bool:
        """Add a round, unless it is far from the others, and say whether it was added."""
        if (step := row.round - self.highest) > self.widest_step:
            far = _FAR_WITH_WORK if worked and row.first_at >= self.newest_at else _FAR
            # A run may count its rounds in hundreds, so a first round stands for the step that led to it.
            if step > far * (self.widest_step or self.highest):
                return False
            self.widest_step = step
        self.highest, self.newest_at = row.round, row.first_at
        self.worked_rounds += worked
        return True

    def takes_over_from(self, earlier: "_Stretch") -> bool:
        """Whether the run is in this stretch: it jumped here and went on, or most of its work is here."""
        jumped = self.worked_rounds >= 2 and self.first_at >= earlier.newest_at
        return jumped or self.worked_rounds >= 2 * earlier.worked_rounds

    def copy(self) -> "_Stretch":
        return _Stretch(self.highest, self.worked_rounds, self.first_at, self.newest_at, self.widest_step)


@dataclass(slots=True)
class _Ending:
    """The latest finish, and the latest start of a round. Times are the events'."""

    in_last_round: bool = False  # no round above the finish has work in it
    finished_at: float = -math.inf
    any_round_finished_at: float = -math.inf  # of a finish that ends the rounds above its own too
    started_at: float = 0.0

    @property
    def finished(self) -> bool:
        """Whether no round has started since a finish."""
        return (self.finished_at if self.in_last_round else self.any_round_finished_at) >= self.started_at

    def add(self, row: RoundRow, worked: bool) -> None:
        if worked:
            # A restarted server starts a round again. A client's late work in a round that was under way does not.
            self.in_last_round = False
            if (started_at := row.server_at or row.first_at) > self.started_at:
                self.started_at = started_at
        if row.finished:
            stated = row.finished_at or 0.0
            # Clients go on reporting a round for a moment after its server has closed.
            self.in_last_round, self.finished_at = True, max(self.finished_at, stated, row.last_at)
            if row.finished_or_later:
                self.any_round_finished_at = max(self.any_round_finished_at, stated)
                # That server may have only stated the plan, and closed before the first round's work.
                if row.round == 1 and worked and row.last_at > stated:
                    self.finished_at = -math.inf

    def copy(self) -> "_Ending":
        return _Ending(self.in_last_round, self.finished_at, self.any_round_finished_at, self.started_at)


@dataclass(slots=True)
class Progress:
    """A run's position after the rounds that have been added to it.

    A *stray* is a round far above the run. It stops being one when the run reaches it, or goes on from it.
    """

    strays: tuple[int, ...] = ()  # the lowest, one more than are named
    left_behind: int | None = None  # a round far below the run, which was worked in while the run went on above
    _run: _Stretch | None = None
    _ending: _Ending = field(default_factory=_Ending)
    # The highest stretch of strays, and the ending if they turn out to be the run's.
    _ahead: tuple[_Stretch, _Ending] | None = None

    @property
    def finished(self) -> bool:
        """Whether the run has been marked as finished, and has not gone on since."""
        return self._ending.finished

    def add(self, row: RoundRow) -> None:
        """Add the next higher round."""
        run, worked = self._run, "rounds" in row.sums
        if run and not self._ahead and run.extend(row, worked):
            self._ending.add(row, worked)
            return

        stretch, ending = self._ahead or (None, self._ending.copy())
        if stretch is None or not stretch.extend(row, worked):
            stretch = _Stretch(row.round, worked, row.first_at, row.first_at)
        ending.add(row, worked)
        if run is None or stretch.takes_over_from(run):
            if run and run.worked_rounds and run.newest_at > stretch.first_at:
                self.left_behind = run.highest
            self._run, self._ending, self._ahead, self.strays = stretch, ending, None, ()
            return

        self._ahead, self.strays = (stretch, ending), (*self.strays, row.round)[: STRAYS_NAMED + 1]
        # A collector finishes in the highest round that it was given, stray or not. A finish alone is itself the stray.
        if row.sums or row.facts:
            self._ending.add(row, worked=False)

    def after(self, row: RoundRow) -> "Progress":
        """A copy with one more round."""
        ahead = self._ahead and (self._ahead[0].copy(), self._ahead[1].copy())
        later = Progress(self.strays, self.left_behind, self._run and self._run.copy(), self._ending.copy(), ahead)
        later.add(row)
        return later
