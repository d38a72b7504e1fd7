"""A series store as a limited token sees it: one that holds a single federation."""

from collections.abc import Callable
from typing import Any, cast

from fedgauge.errors import UnknownFederationError
from fedgauge.model.rows import FederationRow, RejectedRow, ScoreRow
from fedgauge.model.series import Series

# A store gives the newest dead letters of all federations together, and each may be nearly a megabyte.
MOST_REJECTED_SEARCHED = 4_000


def only(federation: str, series: Series) -> Series:
    """The store as if it held no other federation, so that no answer, error or hint made from it can name one."""
    return cast(Series, _OneFederation(federation, series))


class _OneFederation:
    def __init__(self, federation: str, series: Series) -> None:
        self._federation, self._series = federation, series

    def federations(self) -> list[FederationRow]:
        return [row] if (row := self.federation(self._federation)) else []

    def federation(self, federation: str) -> FederationRow | None:
        return self._series.federation(federation) if federation == self._federation else None

    def federation_versions(self) -> dict[str, int]:
        return {row.federation: hash(repr(row)) for row in self.federations()}

    def last_scores(self, profile: str) -> dict[str, ScoreRow]:
        return {self._federation: last} if (last := self._series.last_score(self._federation, profile)) else {}

    def rejected(self, limit: int) -> list[RejectedRow]:
        wanted = searched = min(limit, sum(row.rejected_batches for row in self.federations()))
        while wanted:
            newest = self._series.rejected(searched)
            own = [row for row in newest if row.federation == self._federation]
            if len(own) >= wanted or len(newest) < searched or searched >= MOST_REJECTED_SEARCHED:
                return own[:limit]
            searched = min(8 * searched, MOST_REJECTED_SEARCHED)
        return []

    def __getattr__(self, name: str) -> Callable[..., Any]:
        """Every other reading method takes the federation first. One that does not, or that writes, is refused."""
        method = getattr(self._series, name)

        def checked(federation: object, *arguments: Any, **named: Any) -> Any:
            if federation != self._federation:
                raise UnknownFederationError(str(federation), ())
            return method(federation, *arguments, **named)

        return checked
