"""Processor names, as machines and tables spell them, reduced to what identifies the part."""

import re
from functools import lru_cache

_NOISE = re.compile(
    r"""\((r|tm)\) | [®™]
    | @\s*[\d.]+\s*ghz
    | \b\d+th\ gen\b
    | \b(\d+|dual|triple|quad|six|eight|twelve|sixteen)-cores?\b
    | \b(with|w/)\ radeon.*
    | \b(intel|amd|nvidia|cpu|processor)\b""",
    re.VERBOSE,
)


@lru_cache(maxsize=4096)
def part_key(name: str) -> str:
    """Equal for two spellings of one part. Suffixes stay, since a Gold 6330N is not a Gold 6330."""
    return " ".join(_NOISE.sub(" ", name.lower()).replace("-", " ").split())
