"""A site's stored round, as the changes of a rescoring leave it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from fedgauge.model.consumption import GridUse
from fedgauge.model.exact import rounded
from fedgauge.model.rows import UsedProcessor
from fedgauge.model.site_round import SiteRound
from fedgauge.model.sums import Sums
from fedgauge.model.units import WORLD_REGION


@dataclass(frozen=True)
class Revision:
    """One version of a site's round.

    `uses` is its energy at each price, and `origins` has the region that each of them was reported in.
    """

    work: SiteRound
    uses: list[GridUse]
    origins: list[str]

    @classmethod
    def of(cls, work: SiteRound) -> "Revision":
        """The round as it was stored."""
        uses = work.consumption.uses(work.region)
        return cls(work, uses, [use.price.region for use in uses])

    @cached_property
    def sums(self) -> Sums:
        """What it adds to its round, as the processor would work that out."""
        return rounded(self.work.sums())

    def with_uses(self, uses: list[GridUse], *, estimated: bool = False) -> "Revision":
        """A copy with a successor for each of `uses`. The site is shown wherever its last region has moved to."""
        work, home = self.work.with_uses(uses, estimated=estimated), self.work.region or WORLD_REGION
        for old, new in zip(self.uses, uses, strict=True):
            if old.price.region == home != new.price.region:
                work = work.with_region(new.price.region)
        return Revision(work, uses, self.origins)

    def with_processors(self, processors: Iterable[UsedProcessor], source: str | None = None) -> "Revision":
        """A copy with other processors, and with `source` as their origin if it is given."""
        return replace(self, work=self.work.with_processors(processors, source))
