"""The interface of a series store, which keeps every federation's rows and scores."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from fedgauge.model.readings import Reading
from fedgauge.model.rows import (
    AggregateRow,
    Dimension,
    FederationRow,
    PartRow,
    RejectedRow,
    RoundRow,
    ScoreRow,
    TrendPoint,
    VariantRow,
)
from fedgauge.model.site_round import SiteRound


class Series(Protocol):
    """A store of rows. Every method raises UnavailableError when the store cannot be reached."""

    def federations(self) -> list[FederationRow]:
        """Every federation, by name."""

    def federation(self, federation: str) -> FederationRow | None:
        """One federation, if there is such a one."""

    def federation_versions(self) -> dict[str, int]:
        """By federation, a number that changes when its row does. It is much quicker than `federations`."""

    def rounds(self, federation: str, first: int = 1) -> Iterator[RoundRow]:
        """Rounds from `first` on, ascending, read in bounded pieces."""

    def count_rounds(self, federation: str) -> int:
        """The number of rounds that are stored, without reading them."""

    def parts(self, federation: str, dimension: Dimension) -> list[PartRow]:
        """The totals of each site or region, by key."""

    def each_part(self, federation: str, dimension: Dimension) -> Iterator[PartRow]:
        """The same totals in any order, read in bounded pieces."""

    def round_parts(self, federation: str, dimension: Dimension, first: int, last: int) -> Iterator[PartRow]:
        """The sites or regions of the rounds from `first` to `last`, by round and key, read in bounded pieces."""

    def site_rounds(self, federation: str, first: int, last: int) -> Iterator[SiteRound]:
        """The same sites as `round_parts` gives, in the form that can be priced again."""

    def readings(self, federation: str, first: int, last: int) -> Iterator[Reading]:
        """The same sites again, as the few figures that are watched for incidents."""

    def rejected(self, limit: int) -> list[RejectedRow]:
        """The newest dead letters, newest first."""

    def scores(self, federation: str, profile: str, first: int = 1) -> Iterator[ScoreRow]:
        """Scores from round `first` on, ascending, read in bounded pieces."""

    def last_score(self, federation: str, profile: str) -> ScoreRow | None:
        """The score of the highest round."""

    def last_scores(self, profile: str) -> dict[str, ScoreRow]:
        """The same for each federation that has one, in a few queries."""

    def trend(self, federation: str, profile: str, width: int, rounds: range) -> list[TrendPoint]:
        """The scored `rounds`, ascending. The store may merge those with the same `round // width`, or more."""

    def write(self, rows: Sequence[AggregateRow]) -> None:
        """Store the processor's rows, replacing earlier values of the same rows.

        A reader finds the sites' totals no sooner than the other rows, and the federation's own row last of all.
        """

    def write_scores(self, rows: Sequence[ScoreRow]) -> None:
        """Store scores, replacing those of the same federation, profile and round."""

    def variants(self, federation: str) -> list[VariantRow]:
        """The saved rescorings, by name."""

    def write_variant(self, row: VariantRow) -> None:
        """Store a saved rescoring. Call it once its scores are stored."""
