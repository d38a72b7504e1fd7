"""The counts that follow from a whole round and the settings in force, such as whether it was protected.

No single event can supply these, so they are worked out as the rounds are read, and are never stored. That also gives
them to runs that an earlier release stored.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from fedgauge.model.facts import standing
from fedgauge.model.pooling import MAX_POOL_KEYS, Pool, pooled_facts
from fedgauge.model.rows import RoundRow
from fedgauge.model.sums import Sums, counts_after
from fedgauge.model.values import LARGEST, Scalar

# The beginning of the key of each count.
TALLIED = "tally."

_SETTINGS = frozenset(
    {"dp_noise_multiplier", "site_noise_multiplier", "dp_sampling_rate", "dp_steps", "local_steps"}
    | {"robust_rule", "robust_setting", "secure_aggregation"}
)
# The latest round's part of the counts while it is open, which is not yet held against the run.
_OPEN_FACTS = ("open.expected", "open.selected", "open.unannounced", "open.settled")
# With two, each can subtract its own update from the sum.
_FEWEST_TO_HIDE_AMONG = 3
# Less noise than this is lost in the rounding of the weights.
_LEAST_NOISE = 1e-12


class Tally(NamedTuple):
    """One round's sums and facts, with those that follow from them, and what the next round needs to know."""

    sums: Sums
    facts: Mapping[str, Scalar]
    settings: Mapping[str, Any]
    pool: Pool | None  # None once it has grown too large
    in_open_round: tuple[float, ...] = ()

    def after(self, row: RoundRow) -> "Tally":
        """The tally of the next higher round."""
        settings, pool = self._settings_after(row.facts), self.pool
        counts, in_open_round = _attendance(row)
        facts: dict[str, Scalar] = {}
        if in_open_round != self.in_open_round:
            facts.update(zip(_OPEN_FACTS, in_open_round, strict=True))
        if counts["tally.rounds"]:
            counts |= _aggregation(row, settings, counts["tally.delivered"])
            if noise := _noise(settings):
                steps = _noisy_steps(row.sums, settings)
                if steps is None:
                    steps = counts["tally.uncounted_rounds"] = 1.0
                counts |= {"tally.noisy_steps": steps, "tally.squared_shift": steps / noise**2}
                settings = {**settings, "lowest_noise": min(noise, settings.get("lowest_noise", noise))}
                facts["lowest_noise"] = settings["lowest_noise"]
            else:
                counts["tally.noiseless_rounds"] = 1.0
        if "server_accuracy" in row.facts or "accuracy.usable" in row.facts or "accuracy.sum" in row.sums:
            facts["server_tested_last"] = "server_accuracy" in row.facts
        if row.predictions != {} and pool is not None:
            pool = counts_after(pool, row.predictions, MAX_POOL_KEYS)
            facts |= pooled_facts(pool)
        return Tally(row.sums | counts, row.facts | facts, settings, pool, in_open_round)

    def _settings_after(self, stated: Mapping[str, Scalar]) -> Mapping[str, Any]:
        if _SETTINGS.isdisjoint(stated):
            return self.settings
        settings = dict(self.settings)
        for name in _SETTINGS.intersection(stated):
            # Secure aggregation counts round by round, so it can be switched on again.
            older = stated[name] if name == "secure_aggregation" else settings.get(name, stated[name])
            settings[name] = standing(name, older, stated[name])
        return settings


NO_TALLY = Tally({}, {}, {}, {})


def tolerated(rule: str, setting: float, received: float) -> int:
    """The number of bad updates, among those received, that a rule of aggregation withstands."""
    minority, bad = int(received - 1) // 2, int(setting)
    match rule:
        case "median":
            return minority
        case "trimmed_mean":
            return min(minority, math.floor(setting * received))
        case "krum" if received >= 2 * bad + 3:
            return bad
        case "bulyan" if received >= 4 * bad + 3:
            return bad
    return 0


def _attendance(row: RoundRow) -> tuple[dict[str, float], tuple[float, ...]]:
    """Who was asked and who delivered; and the values of `_OPEN_FACTS`."""
    get = row.sums.get
    selected, completed, trained = get("selected", 0.0), get("participants", 0.0), get("trained", 0.0)
    asked = selected or completed + get("failed", 0.0)
    delivered = max(0.0, asked - get("dropouts", 0.0))
    if not row.ended:
        delivered = min(delivered, completed)
    # Where there is a server, only its end of the round tells whose update was lost on the way.
    settled = row.ended or not (selected or "server_rounds" in row.sums)
    unannounced = float(bool(asked) and not selected)
    expected = max(trained, asked, 0.0 if selected else get("update_bytes.n", 0.0))
    counts = {
        "tally.rounds": float(bool(delivered or (asked and row.ended))),
        "tally.delivered": delivered,
        "tally.expected": expected,
        "tally.unannounced": unannounced,
        "tally.settled": asked * settled,
        "tally.settled_delivered": delivered * settled,
    }
    is_open = not (row.ended or row.finished)
    return counts, (expected - trained, selected, unannounced, asked * settled) if is_open else (0.0, 0.0, 0.0, 0.0)


def _aggregation(row: RoundRow, settings: Mapping[str, Any], delivered: float) -> dict[str, float]:
    """What became of a round's updates. If the server has checked single ones, they were not hidden from it."""
    sums = row.sums
    survivors = delivered if row.ended or "selected" not in sums else 0
    checked, hiding = sums.get("updates.checked", 0.0), bool(settings.get("secure_aggregation"))
    counts = {}
    if "secure_aggregation" in settings:
        counts["tally.hidden_rounds"] = float(hiding and not checked)
        counts["tally.protected_rounds"] = float(hiding and not checked and survivors >= _FEWEST_TO_HIDE_AMONG)
        counts["tally.exposed_rounds"] = float(hiding and bool(checked))
    if checked and checked >= delivered:
        withstood = tolerated(settings.get("robust_rule", "mean"), settings.get("robust_setting", 0), checked)
        counts["tally.checked_rounds"] = 1.0
        counts["tally.sound_rounds"] = float(sums.get("updates.harmful", 0.0) <= withstood)
        if "robust_rule" in settings:
            counts |= {"tally.ruled_rounds": 1.0, "tally.ruled_updates": checked, "tally.tolerated": withstood}
            counts["tally.tolerated_share"] = withstood / checked
    return counts


def _noise(settings: Mapping[str, Any]) -> float | None:
    noise = min(settings.get("dp_noise_multiplier", 0.0), settings.get("site_noise_multiplier", math.inf))
    return noise if noise >= _LEAST_NOISE else None


def _noisy_steps(sums: Sums, settings: Mapping[str, Any]) -> float | None:
    """The server adds its noise once a round. A client adds it in each step of each pass, if those are known."""
    if "dp_steps" in settings or "site_noise_multiplier" not in settings:
        return float(max(1, settings.get("dp_steps", 1)))
    passes = max(settings.get("local_steps", 0), sums.get("local_steps.sum", 0.0) / sums.get("local_steps.n", 1.0))
    return float(min(LARGEST, passes / (settings.get("dp_sampling_rate") or 1.0))) if passes else None
