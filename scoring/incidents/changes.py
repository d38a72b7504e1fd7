"""What a detector is given in each round, and what it reports."""

import math
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple, Self

from fedgauge.model.readings import Reading
from fedgauge.model.rows import RoundRow
from fedgauge.model.sums import by_phase
from fedgauge.scoring.incidents.by_site import BySite
from fedgauge.scoring.incidents.measures import Measure

# Stands where a site's key would, for a change in the whole federation.
FEDERATION = ""

# The tests of a round share one false alarm in this many rounds: half for the sites, and half for the federation.
QUIET_ROUNDS = 5000
_TESTS_OF_A_SITE = 6
_TESTS_OF_THE_FEDERATION = 12

# A change must be seen this often to be a lasting one, and be absent as often to have ended.
LASTING = 3


class Change(NamedTuple):
    """A lasting change in one measure, at one site or in the whole federation.

    It began after `normal_round`, which for a site that is seldom selected is long before `first_round`.
    """

    measure: Measure
    site: str
    normal_round: int
    first_round: int
    first_at: float
    last_round: int
    before: float
    after: float
    excess_g: float = 0.0
    is_minor: bool = False  # too small to wake anybody
    has_ended: bool = False
    detail: str = ""
    suspects: tuple[str, ...] = ()  # the sites that account for most of a change in the federation

    @property
    def key(self) -> tuple[Measure, str, int]:
        """What stays the same for as long as it goes on."""
        return self.measure, self.site, self.first_round


class Round:
    """A closed round as the detectors see it. They add each change that is new, goes on or has ended to `changes`.

    The two thresholds are the evidence that a change needs, as the negative logarithm of its chance.
    """

    __slots__ = (
        "at",
        "changes",
        "emitted_g",
        "federation_threshold",
        "has_absences",
        "number",
        "readings",
        "row",
        "site_threshold",
        "time",
    )

    def __init__(self, row: RoundRow, readings: Sequence[Reading]) -> None:
        self.row, self.readings, self.number, self.at = row, readings, row.round, row.first_at
        self.time = row.round, row.first_at  # one value for all its sites to share
        self.emitted_g = by_phase(row.sums, "g")["total"]
        self.site_threshold = math.log(2 * QUIET_ROUNDS * _TESTS_OF_A_SITE * (len(readings) or 1))
        self.federation_threshold = math.log(2 * QUIET_ROUNDS * _TESTS_OF_THE_FEDERATION)
        self.has_absences = False  # whether sites are dropping out, whose return will be no rise
        self.changes: list[Change] = []

    def change(self, measure: Measure, site: str, normal_round: int, before: float, after: float) -> Change:
        """A change that begins in this round."""
        return Change(measure, site, normal_round, self.number, self.at, self.number, before, after)


class State:
    """Something that rounds alter. It holds immutables, mappings of those and other states: a copy is cheap."""

    def copy(self) -> Self:
        """A copy that later rounds do not alter."""
        twin = copy(self)
        for name, part in vars(self).items():
            if isinstance(part, dict | State | BySite):
                setattr(twin, name, part.copy())
        return twin

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)


class Detector(State):
    """Finds the changes in some measures, round by round."""

    def add(self, round: Round) -> None:
        """Look at the next round."""

    def close(self, change: Change, *, accept: bool) -> None:
        """Stop reporting a change, if it is one of this detector's. With `accept`, it is the new normal."""
