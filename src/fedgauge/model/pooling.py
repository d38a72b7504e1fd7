"""Pooling the sites' counts over their predictions, and the figures that follow from them.

A *pool* is a flat mapping of integers. It is the sum of each site's latest share, so a round stores only its change.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import TYPE_CHECKING

from fedgauge.model.exact import SCALE, exact
from fedgauge.model.values import MIN_GROUP_ROWS, MIN_MEMBERSHIP_ROWS, Scalar

if TYPE_CHECKING:
    from fedgauge.model.events import Membership, Predictions

Pool = Mapping[str, int]

# Keeps a round's row small whatever the sites send.
MAX_POOL_KEYS = 10_000

_FIGURES = ("balanced_accuracy", "calibration_error", "equalised_odds", "membership_auc")
_OTHER_KEYS = "the clients hash their classes and groups under different keys; give them all the same FEDGAUGE_KEY"


def share_of_predictions(event: "Predictions") -> dict[str, int]:
    """What a site's predictions add to the pool."""
    share = {"sites": 1, "rows": event.rows, f"key/{event.key_id}/0": 1}
    share |= {name: exact(getattr(event, name)) for name in ("chance_gap", "calibration_gap", "brier")}
    for table, cells in (("class", event.classes), ("group", event.groups or {})):
        share |= {f"{table}/{name}/{at}": count for name, counts in cells.items() for at, count in enumerate(counts)}
    if event.groups is not None:
        share |= {"grouped_sites": 1, "grouped_rows": event.rows}
    # A lowest value cannot be taken out of a sum again, so the sites are counted under their values.
    if len(event.classes) > 1:
        share[f"site_recall/{_mean_recall(event.classes.values()):.3f}/0"] = 1
    return share


def share_of_membership(event: "Membership") -> dict[str, int]:
    """What an attack on a site's rows adds to the pool."""
    if min(event.train_rows, event.test_rows) < MIN_MEMBERSHIP_ROWS:
        return {"attacked_sites": 1}
    auc = event.pairs_won / (event.train_rows * event.test_rows)
    return {"attacked_sites": 1, "attacked_rows": event.train_rows + event.test_rows, f"auc/{auc!r}/0": 1}


def pooled_facts(pool: Pool | None) -> dict[str, Scalar]:
    """The figures of a pool, or of None for one that grew too large, each under `pooled.<name>`.

    In place of a figure that cannot be had stands the reason, which is empty if nothing was sent for it.
    """
    facts: dict[str, Scalar] = dict.fromkeys(_FIGURES, "")
    if pool is None:
        facts = dict.fromkeys(_FIGURES, "there are too many classes, groups or sites to pool")
    else:
        tables = _tables(pool)
        facts |= {name: pool.get(name, 0) for name in ("sites", "rows", "grouped_sites", "attacked_sites")}
        comparable = len(tables["key"]) == 1
        if pool.get("sites"):
            classes = list(tables["class"].values()) if comparable else []
            facts |= _balanced_accuracy(pool, classes, tables["site_recall"]) | _calibration(pool, classes)
            facts |= {} if comparable else {"balanced_accuracy": _OTHER_KEYS}
        if pool.get("grouped_sites"):
            groups = list(tables["group"].values())
            facts |= _equalised_odds(pool, groups) if comparable else {"equalised_odds": _OTHER_KEYS}
        if pool.get("attacked_sites"):
            too_few = f"no client has {MIN_MEMBERSHIP_ROWS} rows in each split"
            facts["membership_auc"] = max(map(float, tables["auc"])) if tables["auc"] else too_few
            facts["attacked_rows"] = pool.get("attacked_rows", 0)
    return {f"pooled.{name}": value for name, value in facts.items()}


def _tables(pool: Pool) -> dict[str, dict[str, list[int]]]:
    """The keys of the form `table/name/position`, as each table's rows of up to four counts."""
    tables: dict[str, dict[str, list[int]]] = defaultdict(dict)
    for key, count in pool.items():
        if "/" in key:
            table, _, rest = key.partition("/")
            name, _, at = rest.rpartition("/")
            tables[table].setdefault(name, [0] * 4)[int(at)] = count
    return tables


def _mean_recall(classes: Iterable[list[int] | tuple[int, int]]) -> float:
    return fmean(counts[1] / counts[0] for counts in classes)


def _balanced_accuracy(pool: Pool, classes: list[list[int]], site_recalls: Iterable[str]) -> dict[str, Scalar]:
    if len(classes) < 2:
        return {"balanced_accuracy": "fewer than two classes have enough rows at any client"}
    return {
        "balanced_accuracy": _mean_recall(classes),
        "classes": len(classes),
        "classes_withheld": 1 - sum(counts[0] for counts in classes) / pool["rows"],
        "worst_site_recall": min(map(float, site_recalls), default=""),
    }


def _calibration(pool: Pool, classes: list[list[int]]) -> dict[str, Scalar]:
    if not (rows := pool.get("rows")):
        return {"calibration_error": "no client has enough rows"}
    gap, chance, brier = (pool.get(name, 0) / SCALE / rows for name in ("calibration_gap", "chance_gap", "brier"))
    facts: dict[str, Scalar] = {"calibration_error": gap, "chance_error": chance, "brier": brier, "base_brier": ""}
    if len(classes) > 1:
        facts["base_brier"] = 1 - sum(counts[0] ** 2 for counts in classes) / sum(counts[0] for counts in classes) ** 2
    return facts


def _equalised_odds(pool: Pool, groups: list[list[int]]) -> dict[str, Scalar]:
    # With more than two classes there are no negatives, and the one rate is the share of rows that are right.
    totals = (0, 2) if any(counts[2] for counts in groups) else (0,)
    compared = [counts for counts in groups if all(counts[at] >= MIN_GROUP_ROWS for at in totals)]
    if len(compared) < 2:
        needed = " positives and as many negatives" if len(totals) > 1 else " rows"
        return {"equalised_odds": f"fewer than two groups have {MIN_GROUP_ROWS}{needed}"}
    rates = [[counts[at + 1] / counts[at] for counts in compared] for at in totals]
    return {
        "equalised_odds": max(max(rate) - min(rate) for rate in rates),
        "groups": len(compared),
        "groups_withheld": 1 - sum(counts[0] + counts[2] for counts in compared) / pool["grouped_rows"],
    }
