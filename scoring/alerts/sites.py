"""What the alerts need to know of a federation's sites, gathered in one pass that keeps none of them."""

from collections.abc import Collection
from dataclasses import dataclass, field

from fedgauge.model.rows import PartRow
from fedgauge.scoring.alerts.signals import Signal
from fedgauge.text import counted

# Without selections, a site is expected in every round only if it has been in nearly all of them.
_REGULAR_SHARE = 0.9
_SITES_NAMED = 3


@dataclass(slots=True)
class _Silent:
    """The number of silent sites, and the key and description of the first few."""

    count: int = 0
    named: list[tuple[str, str]] = field(default_factory=list)

    def add(self, key: str, description: str) -> None:
        self.count += 1
        self.named = sorted([*self.named, (key, description)])[:_SITES_NAMED]


class SiteTally:
    """Takes the sites' totals in any order. It counts the silent ones, and keeps the shown names of those `wanted`."""

    def __init__(self, closed_round: int, missed_rounds: int, wanted: Collection[str]) -> None:
        self.count, self.has_server = 0, False
        self.names: dict[str, str] = {}
        self._closed_round, self._missed_rounds, self._wanted = closed_round, missed_rounds, wanted
        # Which of the two counts holds is known only at the end.
        self._has_selections, self._if_selected, self._if_regular = False, _Silent(), _Silent()

    def add(self, part: PartRow) -> None:
        """Take one site's totals."""
        self.count += 1
        self._has_selections |= "selected" in part.sums
        if (site := part.site) is None:
            return
        self.has_server |= site.role != "client"
        if site.name and part.key in self._wanted:
            self.names[part.key] = site.name
        if (seen := site.attendance) is None or site.role == "server":
            return
        closed, limit = self._closed_round, self._missed_rounds
        attended = part.sums.get("client_rounds", 0)
        is_regular = attended >= max(limit, _REGULAR_SHARE * (seen.last_round - seen.first_round + 1))
        for silent, missed in (
            (self._if_selected, sum(round <= closed for round in seen.unanswered)),
            (self._if_regular, closed - seen.last_round if is_regular else 0),
        ):
            if missed >= limit:
                silent.add(part.key, f"{site.name or site.node} (last in round {seen.last_round})")

    def silent(self) -> Signal:
        """The silent sites. Only rounds that expected a site count, since an unselected one has nothing to send."""
        silent = self._if_selected if self._has_selections else self._if_regular
        named = ", ".join(description for _, description in silent.named)
        more = ", ..." if silent.count > _SITES_NAMED else ""
        return Signal(silent.count, f"{counted(silent.count, 'site')} stopped reporting: {named}{more}")
