"""The ways in which a raw value becomes a score from 0 to 1."""

import math
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Mapping, Sequence

from fedgauge.model.pointwise import pointwise


def true_score(value: float) -> float:
    """The value itself, clamped."""
    return min(1.0, max(0.0, 1.0 * value))


def scaled_score(value: float, low: float, high: float) -> float:
    """The value's position between `low` and `high`, clamped."""
    return true_score((value - low) / (high - low))


def ranges(value: float, edges: Sequence[float]) -> float:
    """A step for each edge strictly below the value. The divisor is FederatedTrust's, so 1 is never reached."""
    return bisect_left(edges, value) / (len(edges) + 1)


def log_scale(value: float, edges: Sequence[float]) -> float:
    """An equal step from each edge to the next, climbed on a logarithmic scale, and clamped.

    No logarithm reaches 0, so a step that begins there is climbed evenly.
    """
    above = bisect_left(edges, value)
    if above in (0, len(edges)):
        return float(bool(above))
    low, high = edges[above - 1 : above + 1]
    climbed = pointwise(math.log, value / low) / math.log(high / low) if low > 0 else scaled_score(value, low, high)
    return (above - 1 + climbed) / (len(edges) - 1)


def score_mapping(entry: float, table: Mapping[str, float]) -> float:
    """A table entry's position between the table's lowest and highest."""
    return scaled_score(entry, min(table.values()), max(table.values()))


def score_ranking(entry: float, table: Mapping[str, float]) -> float:
    """A table entry's rank, over the number of entries. Equal entries share the higher rank."""
    return sum(other <= entry for other in table.values()) / len(table)


def property_check(filled: Sequence[bool]) -> float:
    """The share of fields that are filled."""
    return sum(filled) / len(filled)


def name_key(name: object) -> str:
    """The key by which a name is looked up, which ignores case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", str(name)).casefold())
