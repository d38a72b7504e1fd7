"""The six ways in which a raw value becomes a score from 0 to 1."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Mapping, Sequence


def true_score(value: float) -> float:
    return min(1.0, max(0.0, 1.0 * value))


def scaled_score(value: float, low: float, high: float) -> float:
    return true_score((value - low) / (high - low))


def ranges(value: float, edges: Sequence[float]) -> float:
    """By the number of edges strictly below the value. The divisor is FederatedTrust's: 1 is never reached."""
    return bisect_left(edges, value) / (len(edges) + 1)


def score_mapping(entry: float, table: Mapping[str, float]) -> float:
    return scaled_score(entry, min(table.values()), max(table.values()))


def score_ranking(entry: float, table: Mapping[str, float]) -> float:
    """Equal entries share the higher rank."""
    return sum(other <= entry for other in table.values()) / len(table)


def property_check(filled: Sequence[bool]) -> float:
    return sum(filled) / len(filled)


def name_key(name: object) -> str:
    """Names are looked up without regard to case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())
