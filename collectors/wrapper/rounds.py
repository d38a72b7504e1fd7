"""Turns matching lines into the boundaries between rounds."""

import re
from dataclasses import dataclass

from fedgauge.collectors.wrapper.lines import Sighting
from fedgauge.model.values import MAX_ROUND

# A step of over this many times the widest so far is taken back, if the next line goes on from before it.
# So is the first step, since a heading may give the planned number of rounds.
_FAR = 10
_NUMBER = re.compile(r"\s*(\d{1,3}(?:,\d{3}){1,2}|\d{1,18})\s*")
_TOGETHER_ROUNDS = 3
_SILENT_SECONDS = 0.5

NO_NUMBER = "a line matched the round pattern without a usable round number in its first group, and was passed over."
WENT_BACK = "a line named an earlier round, and was passed over. The work after it counts in the round under way."
CAME_TOGETHER = (
    "the lines of several rounds came at once, so the total is right but its split among rounds may not be. "
    "If the command buffers its output, have it flush each line."
)


@dataclass(frozen=True, slots=True)
class Boundary:
    """A change of round. The work up to `at` belongs to `ended`, or if that is None, to `begun` as well."""

    at: float
    ended: int | None
    begun: int


class RoundCounter:
    """Follows a command's rounds, which are stored from 1, through its matching lines.

    `first_round` is the number that the command gives its first round, or None to tell from its first line.
    With `line_ends_round`, a line comes after its round's work, and otherwise before.
    """

    def __init__(self, *, first_round: int | None = None, line_ends_round: bool = False) -> None:
        self._first_round, self._line_ends_round = first_round, line_ends_round
        self._latest = self._before = 0
        self._widest_step = 1
        self._seen_at = 0.0
        self.has_matched = False
        self.doubts: set[str] = set()

    @property
    def has_rounds(self) -> bool:
        """Whether any line has given a round."""
        return bool(self._latest)

    def boundaries(self, sightings: list[Sighting]) -> list[Boundary]:
        """The changes of round in one read's lines."""
        found = [boundary for one in sightings if (boundary := self._follow(one))]
        if found:
            if len(found) >= _TOGETHER_ROUNDS and found[-1].at - self._seen_at > _SILENT_SECONDS:
                self.doubts.add(CAME_TOGETHER)
            self._seen_at = found[-1].at
        return found

    def _follow(self, line: Sighting) -> Boundary | None:
        self.has_matched = True
        round = self._latest + 1 if line.number is None else self._stored(line.number)
        if round is None or round > MAX_ROUND:
            self.doubts.add(NO_NUMBER)
            return None
        ended, step = self._latest or None, self._latest - self._before
        if round > self._latest:
            self._before, self._widest_step = self._latest, max(self._widest_step, step)
        elif self._before <= round < self._latest and (not self._before or step > _FAR * self._widest_step):
            ended = self._before if 0 < self._before < round else None
        else:
            if round < self._latest:
                self.doubts.add(WENT_BACK)
            return None
        self._latest = round
        if self._line_ends_round:
            return Boundary(line.at, round, min(round + 1, MAX_ROUND))
        return Boundary(line.at, ended, round)

    def _stored(self, text: str) -> int | None:
        if not (digits := _NUMBER.fullmatch(text)):
            return None
        number = int(digits[1].replace(",", ""))
        if self._first_round is None and number == 0 and not self._before:
            self._first_round = 0
        return max(1, number + (self._first_round == 0))
