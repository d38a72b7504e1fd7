"""Checksums of a run's rounds, by which a reader can trust what it has cached without reading those rounds again.

Each round has a *mark*, which is a hash of its row. The checksum up to a round is the sum of the marks so far, so the
processor can keep one current under late events. It publishes that of all but the latest rounds, as the run's *seal*.
"""

from array import array
from dataclasses import dataclass, field
from hashlib import blake2b

from fedgauge.model.rows import RoundRow

# The last two blocks of rounds are left unsealed, since they may be changing while a reader looks.
_ROUNDS_PER_BLOCK = 32
# Any JSON reader keeps a number below this exact.
MODULUS = 1 << 48


def mark(row: RoundRow) -> int:
    """A hash of all that a round's row holds, but for its place in the store."""
    numbers = array("d", (row.round, row.arrivals, row.first_at, row.last_at, row.ended, *row.sums.values()))
    rest = repr((row.facts, row.classes, row.predictions)).encode()
    return int.from_bytes(blake2b(numbers.tobytes() + rest, digest_size=6).digest())


@dataclass(slots=True)
class Marks:
    """The sums of a run's marks: that of its sealed rounds, and by block those of the others."""

    sealed: int = 0
    blocks: dict[int, int] = field(default_factory=dict)

    def add(self, round: int, change: int) -> None:
        """Add the change in a round's mark."""
        block = round // _ROUNDS_PER_BLOCK
        self.blocks[block] = (self.blocks.get(block, 0) + change) % MODULUS
        if len(self.blocks) > 2:
            self.sealed = (self.sealed + self.blocks.pop(min(self.blocks))) % MODULUS

    def seal(self) -> tuple[int, int]:
        """The last sealed round, and the checksum up to it."""
        return max(0, min(self.blocks, default=0) * _ROUNDS_PER_BLOCK - 1), self.sealed
