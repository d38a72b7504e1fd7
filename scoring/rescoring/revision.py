"""A site's stored round, as the changes of a rescoring leave it."""

from collections.abc import Iterable

from fedgauge.model.consumption import GridUse
from fedgauge.model.rows import UsedProcessor
from fedgauge.model.site_round import SiteRound
from fedgauge.model.units import WORLD_REGION


class Revision:
    """One version of a site's round, which never changes.

    `uses` is its energy at each price, and `origins` has the region that each of them was reported in.
    """

    __slots__ = ("_uses", "origins", "work")

    def __init__(self, work: SiteRound, uses: list[GridUse] | None, origins: list[str]) -> None:
        self.work, self._uses, self.origins = work, uses, origins

    @classmethod
    def of(cls, work: SiteRound) -> "Revision":
        """The round as it was stored."""
        if (price := work.consumption.price) is not None:  # as in most rounds, of which many are never changed
            return cls(work, None, [price.region])
        uses = work.consumption.uses(work.region)
        return cls(work, uses, [use.price.region for use in uses])

    @property
    def uses(self) -> list[GridUse]:
        """Its energy at each price."""
        if self._uses is None:
            self._uses = self.work.consumption.uses(self.work.region)
        return self._uses

    def with_uses(self, uses: list[GridUse], *, estimated: bool = False) -> "Revision":
        """A copy with a successor for each of `uses`. The site is shown wherever its last region has moved to."""
        work, home = self.work.with_uses(uses, estimated=estimated), self.work.region or WORLD_REGION
        for old, new in zip(self.uses, uses, strict=True):
            if old.price.region == home != new.price.region:
                work = work.with_region(new.price.region)
        return Revision(work, uses, self.origins)

    def with_processors(self, processors: Iterable[UsedProcessor], source: str | None = None) -> "Revision":
        """A copy with other processors, and with `source` as their origin if it is given."""
        return Revision(self.work.with_processors(processors, source), self._uses, self.origins)
