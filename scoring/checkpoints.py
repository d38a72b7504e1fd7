"""Checkpoints: what was worked out from a run's rounds up to some round, kept so that it need not be done again."""

from collections.abc import Callable, Generator, Mapping, Sequence
from itertools import takewhile
from typing import Protocol, TypeVar

from fedgauge.model.rows import FederationRow
from fedgauge.model.seals import MODULUS, mark
from fedgauge.model.series import Series

T = TypeVar("T")


class Cache(Protocol[T]):
    """Somewhere to keep checkpoints between processes. It may lose them at any time."""

    def load(self, federation: str) -> list[T]:
        """The checkpoints that were saved last, or none."""

    def save(self, federation: str, checkpoints: list[T]) -> None:
        """Replace a federation's checkpoints."""


def thinned(checkpoints: Sequence[T], round_of: Callable[[T], int]) -> list[T]:
    """Ascending checkpoints without those that save little: going back then costs at most about twice the distance."""
    kept, newest = list(checkpoints), round_of(checkpoints[-1])
    for index in range(len(kept) - 3, 0, -1):
        later = round_of(kept[index + 1])
        if later - round_of(kept[index - 1]) <= newest - later:
            del kept[index]
    return kept


def last_true(series: Series, totals: FederationRow, checksums: Mapping[int, int]) -> Generator[None, None, int]:
    """Of some rounds with the checksums that they had, return the highest that still has its own, or else 0.

    It reads only the rounds between that one and the run's seal, and yields after each.
    """
    sealed, at_seal = totals.seal
    found, checksum, highest = 0, at_seal, max(checksums, default=0)
    for row in series.rounds(totals.federation, sealed + 1) if highest > sealed else ():
        if row.round > highest:
            break
        checksum = (checksum + mark(row)) % MODULUS
        if checksums.get(row.round) == checksum:
            found = row.round
        yield
    if found:
        return found

    checksum, above = at_seal, sealed
    for round in sorted((round for round in checksums if round <= sealed), reverse=True):
        for row in takewhile(lambda row: row.round <= above, series.rounds(totals.federation, round + 1)):  # noqa: B023
            checksum = (checksum - mark(row)) % MODULUS
            yield
        if checksum == checksums[round]:
            return round
        above = round
    return 0
