"""The tag `block`, which groups rounds so that reading recent ones does not scan the whole series.

Its value is the round's thousand, cut to two digits: 0 to 99, then 100, 110 and so on, then 1000, 1100. So a run has
321 blocks at most. Earlier releases did not cut it, and a round stays in such a thousand where its run has one.
"""

from collections.abc import Container, Iterable

ROUNDS_PER_BLOCK = 1000
FIRST_WIDE_ROUND = 100 * ROUNDS_PER_BLOCK


def block_of(round: int) -> int:
    """The block that a round is in."""
    thousand = round // ROUNDS_PER_BLOCK
    return thousand - thousand % _thousands_in(thousand)


def block_tag(round: int, stored: Container[str]) -> str:
    """The tag of a round, in a series that has the `stored` values."""
    thousand = str(round // ROUNDS_PER_BLOCK)
    return thousand if round < FIRST_WIDE_ROUND or thousand in stored else str(block_of(round))


def blocks_in(tags: Iterable[str]) -> list[int]:
    """The blocks that some values of the tag belong to, ascending."""
    return sorted({block_of(int(tag) * ROUNDS_PER_BLOCK) for tag in tags})


def rounds_in(block: int) -> range:
    """The rounds of a block."""
    return range(block * ROUNDS_PER_BLOCK, (block + _thousands_in(block)) * ROUNDS_PER_BLOCK)


def in_blocks(blocks: Iterable[int]) -> str:
    """An InfluxQL condition for the points of some blocks, whichever release tagged them."""
    patterns = [text[:2] + r"\d" * len(text[2:]) for text in map(str, sorted(set(blocks)))]
    if len(patterns) == 1 and patterns[0].isdigit():
        return f""""block" = '{patterns[0]}'"""
    return f'"block" =~ /^({"|".join(patterns)})$/'


def _thousands_in(block: int) -> int:
    return int(10 ** max(0, len(str(block)) - 2))
