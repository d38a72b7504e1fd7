"""The vocabulary of additive figures, which rounds, regions, sites and whole runs all share.

A set of sums is a flat mapping in which an absent key is zero, so a later release adds a figure without
changing the stored format. docs/storage.md lists the keys.
"""

from collections.abc import Iterable, Mapping, Sequence
from operator import add

from fedgauge.model.phases import PHASE_KEYS, PHASES

Sums = Mapping[str, float]

# Where a figure came from. A label outside this set is counted as "other", which bounds the keys.
SOURCES = frozenset(
    {"measured", "table", "declared", "estimated", "fallback", "inferred", "override", "series", "service"}
)
_BYTES = frozenset(keys.bytes for keys in PHASE_KEYS.values())


def known_source(label: str) -> str:
    """The source that a label is counted under."""
    return label if label in SOURCES else "other"


def added(parts: Iterable[Sums]) -> dict[str, float]:
    """The total of several sets of sums, added in their order."""
    total: dict[str, float] = {}
    for part in parts:
        for key, value in part.items():
            total[key] = total.get(key, 0.0) + value
    return total


def added_alike(rounds: Sequence[Sums]) -> Sums:
    """What `added` gives, at twice its speed where every round has the same keys, as in most runs."""
    keys = list(rounds[0])
    if any(list(sums) != keys for sums in rounds):
        return added(rounds)
    totals = [0.0] * len(keys)
    for sums in rounds:
        totals = list(map(add, totals, sums.values()))
    return dict(zip(keys, totals, strict=True))


def counts_after(counts: Mapping[str, int], change: Mapping[str, int] | None, most: int) -> dict[str, int] | None:
    """Some counts after a change, without zeros. None if the change is unknown, or leaves more than `most` keys."""
    if change is None:
        return None
    after = {key: count for key in {**counts, **change} if (count := counts.get(key, 0) + change.get(key, 0))}
    return after if len(after) <= most else None


def by_phase(sums: Sums, unit: str) -> dict[str, float]:
    """Energy (`kwh`) or emissions (`g`) of each phase, and their total."""
    phases = {phase: sums.get(f"{phase}_{unit}", 0.0) for phase in PHASES}
    return phases | {"total": sum(phases.values())}


def unmeasured(sums: Sums) -> list[str]:
    """The phases that have neither energy nor traffic. Their 0 is no measurement."""
    return [phase for phase, keys in PHASE_KEYS.items() if not (sums.get(keys.kwh) or sums.get(keys.bytes))]


def consumed(sums: Sums) -> dict[str, float]:
    """The sums that are energy, emissions or traffic, with their sources."""
    return {
        key: value for key, value in sums.items() if key.partition(".")[0].endswith(("_kwh", "_g")) or key in _BYTES
    }


def mean(sums: Sums, *names: str) -> float | None:
    """The pooled mean of quantities stored as `<name>.sum` and `<name>.n`; None without observations."""
    weight = sum(sums.get(f"{name}.n", 0.0) for name in names)
    return sum(sums.get(f"{name}.sum", 0.0) for name in names) / weight if weight > 0 else None


def source_shares(sums: Sums, *names: str) -> dict[str, float]:
    """The share of a quantity that came from each source, from the keys `<name>.from.<source>`."""
    weights: dict[str, float] = {}
    prefixes = tuple(f"{name}.from." for name in names)
    for key in sorted(key for key in sums if key.startswith(prefixes)):
        source = key.rpartition(".")[2]
        weights[source] = weights.get(source, 0.0) + sums[key]
    total = sum(weights.values())
    return {source: weight / total for source, weight in weights.items() if weight > 0}
