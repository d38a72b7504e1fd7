"""A site's state over the whole run, and the row that it becomes."""

from bisect import bisect_left
from dataclasses import dataclass, field
from functools import lru_cache

from fedgauge.alert_settings import MOST_MISSED_ROUNDS
from fedgauge.model.beginnings import Beginning
from fedgauge.model.exact import rounded, unpacked
from fedgauge.model.layouts import REPORTED, Rated
from fedgauge.model.packed_sums import PackedSums
from fedgauge.model.rows import Attendance, PartRow, Site, UsedProcessor, site_key
from fedgauge.model.site_round import SiteRound
from fedgauge.model.values import Role

# One more than an alert can ask for, since the newest may be an open round.
SELECTIONS_KEPT = MOST_MISSED_ROUNDS + 1


@dataclass(slots=True)
class SiteState:
    """One site's totals over the run, with its latest name, place and hardware.

    Those three are tuples that begin with the time or the round that decides which is the latest.
    """

    role: Role
    node: str
    number: int
    stamp_ns: int
    sums: PackedSums = ("", "")
    name: tuple[float, str] | None = None
    place: tuple[int, float, str, str] | None = None
    hardware: tuple[int, str, tuple[Rated, ...]] | None = None
    first_rounds: dict[str, int] = field(default_factory=dict)
    reported: tuple[int, int] | None = None
    highest_round: int = 0  # no later one has a page
    # The latest rounds that selected it, ascending. The earlier ones are in this many chunks.
    selections: list[int] = field(default_factory=list)
    chunks: int = 0
    began: Beginning | None = None
    finished_at: float | None = None

    def show_latest(self, work: SiteRound) -> None:
        """Note a changed round, whose place and hardware are shown unless a higher round has them."""
        round = work.round
        if round > self.highest_round:
            self.highest_round = round
        if not work.flags & REPORTED:
            return
        first, last = self.reported or (round, round)
        self.reported = (round if round < first else first, round if round > last else last)
        if work.place and (self.place is None or round >= self.place[0]):
            self.place = (round, *work.place)
        if work.hardware and (self.hardware is None or round >= self.hardware[0]):
            self.hardware = (round, work.hardware[1], work.processors)

    def row(self, federation: str, sums: dict[str, float] | None = None) -> PartRow:
        """The site's totals as a row of the series. A caller that has its rounded `sums` saves unpacking them."""
        region, place_source = self.place[2:] if self.place else (None, None)
        _, hardware_source, processors = self.hardware or (0, None, ())
        name, attendance = self.name[1] if self.name else None, None
        if self.reported:
            unanswered = self.selections[bisect_left(self.selections, self.reported[1] + 1) :]
            attendance = Attendance(*self.reported, unanswered[-SELECTIONS_KEPT:])
        course = (attendance, self.began, self.finished_at)
        site = Site(self.role, self.node, name, region, place_source, hardware_source, [*_used(processors)], *course)
        key, sums = site_key(self.role, self.node), sums or rounded(unpacked(self.sums))
        return PartRow(federation, "site", key, None, sums, site, None, self.number, self.stamp_ns)


@lru_cache(maxsize=1024)
def _used(processors: tuple[Rated, ...]) -> tuple[UsedProcessor, ...]:
    return tuple(UsedProcessor(*rated) for rated in processors)
