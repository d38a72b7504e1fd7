"""A site's state over the whole run, and the row that it becomes."""

from bisect import bisect_left
from dataclasses import dataclass, field

from fedgauge.alert_settings import MOST_MISSED_ROUNDS
from fedgauge.model.beginnings import Beginning
from fedgauge.model.exact import StoredSums, rounded
from fedgauge.model.layouts import REPORTED, Rated
from fedgauge.model.rows import Attendance, PartRow, Site, UsedProcessor, site_key
from fedgauge.model.site_round import SiteRound
from fedgauge.model.values import Role
from fedgauge.stream_processor.state import State

# One more than an alert can ask for, since the newest may be an open round.
_SELECTIONS_KEPT = MOST_MISSED_ROUNDS + 1
_SELECTIONS_PER_CHUNK = 32


@dataclass(slots=True)
class _Chunk:
    rounds: list[int] = field(default_factory=list)


@dataclass(slots=True)
class SiteState:
    """One site's totals over the run, with its latest name, place and hardware.

    Those three are tuples that begin with the time or the round that decides which is the latest.
    """

    role: Role
    node: str
    number: int
    stamp_ns: int
    sums: StoredSums = field(default_factory=dict)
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

    def select(self, state: State, round: int) -> tuple[int, list[int]]:
        """Add a selection. Returns its rank, from 1, and the rounds of the later ones."""
        rounds = self.selections
        while self.chunks and round < rounds[0]:
            self.chunks -= 1
            rounds[:0] = self._chunk(state).rounds
        position = bisect_left(rounds, round)
        rank, later = self.chunks * _SELECTIONS_PER_CHUNK + position + 1, rounds[position:]
        rounds.insert(position, round)
        while len(rounds) >= _SELECTIONS_KEPT + _SELECTIONS_PER_CHUNK:
            self._chunk(state).rounds = rounds[:_SELECTIONS_PER_CHUNK]
            self.chunks += 1
            del rounds[:_SELECTIONS_PER_CHUNK]
        return rank, later

    def _chunk(self, state: State) -> _Chunk:
        return state.edit(f"selections/{self.chunks}/{site_key(self.role, self.node)}", _Chunk, _Chunk)

    def show_latest(self, changed: list[SiteRound]) -> None:
        """Show the place and hardware of the highest round that has them. `changed` ascends."""
        self.highest_round = max(self.highest_round, changed[-1].round)
        if not (reported := [work for work in changed if work.flags & REPORTED]):
            return
        rounds = (reported[0].round, reported[-1].round, *(self.reported or ()))
        self.reported = (min(rounds), max(rounds))
        for work in reversed(reported):
            if work.place:
                if self.place is None or work.round >= self.place[0]:
                    self.place = (work.round, *work.place)
                break
        for work in reversed(reported):
            if work.hardware:
                if self.hardware is None or work.round >= self.hardware[0]:
                    self.hardware = (work.round, work.hardware[1], work.processors)
                break

    def row(self, federation: str) -> PartRow:
        """The site's totals as a row of the series."""
        region, place_source = self.place[2:] if self.place else (None, None)
        _, hardware_source, processors = self.hardware or (0, None, ())
        name, attendance = self.name[1] if self.name else None, None
        if self.reported:
            unanswered = self.selections[bisect_left(self.selections, self.reported[1] + 1) :]
            attendance = Attendance(*self.reported, unanswered[-_SELECTIONS_KEPT:])
        used = [UsedProcessor(*rated) for rated in processors]
        course = (attendance, self.began, self.finished_at)
        site = Site(self.role, self.node, name, region, place_source, hardware_source, used, *course)
        key = site_key(self.role, self.node)
        return PartRow(federation, "site", key, None, rounded(self.sums), site, None, self.number, self.stamp_ns)
