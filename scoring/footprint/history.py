"""What a footprint needs from a run's single rounds, gathered once so that no statement reads them again."""

from collections.abc import Sequence

from fedgauge.model.readings import Reading
from fedgauge.model.rows import RoundRow
from fedgauge.model.series import Series
from fedgauge.scoring.footprint.hours import Hours
from fedgauge.scoring.footprint.learning import Learning
from fedgauge.scoring.footprint.timesheet import Timesheet
from fedgauge.scoring.incidents.by_site import Places
from fedgauge.scoring.incidents.changes import State


class History(State):
    """A run's machine time, learning curve and hourly energy, up to some round."""

    def __init__(self, places: Places) -> None:
        self.round = 0
        self.timesheet, self.learning, self.hours = Timesheet(places), Learning(), Hours()

    def add(self, row: RoundRow, readings: Sequence[Reading]) -> None:
        """Take the next round."""
        self.round = row.round
        self.timesheet.add(row, readings)
        self.learning.add(row)
        self.hours.add(row, readings)

    def completed(self, series: Series, federation: str) -> "History":
        """The history with all later rounds too, such as the open one. This one stays as it is."""
        rest = list(series.rounds(federation, self.round + 1))
        whole = self.copy() if rest else self
        for row in rest:
            whole.add(row, list(series.readings(federation, row.round, row.round)))
        return whole
