"""The numbers that alerts watch, each with its cause in words. One that does not apply is absent."""

from collections.abc import Mapping
from dataclasses import dataclass

from fedgauge.amounts import GRAMS, scaled
from fedgauge.model.rows import FederationRow, ScoreRow
from fedgauge.scoring.alerts.baselines import Drop
from fedgauge.scoring.alerts.grids import grid_score
from fedgauge.scoring.alerts.rules import CLIENTS_SILENT

LOSS_REMEMBERED_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class Signal:
    """The number that a rule compares with its threshold, and the alert's summary if it fires."""

    value: float
    cause: str


@dataclass(frozen=True, slots=True)
class Forecast:
    """Emissions so far, their forecast for the last planned round, and the budget.

    `forecast_g` is None unless the number of rounds is declared.
    """

    emitted_g: float
    forecast_g: float | None
    budget_g: float | None


def is_over(last: ScoreRow) -> bool:
    """Whether the run has ended: it is marked finished, or its last planned round has closed."""
    return last.finished or (not last.open and last.round == last.planned_rounds)


def forecast(last: ScoreRow, closed: ScoreRow | None, budget_g: float | None) -> Forecast:
    """Forecast a run's emissions, taking each remaining round to emit the mean of the last `closed` round's window."""
    emitted = last.cumulative.emissions_g["total"]
    if is_over(last):
        return Forecast(emitted, emitted, budget_g)
    if closed is None or not last.planned_rounds:
        return Forecast(emitted, None, budget_g)
    to_come = max(0, last.planned_rounds - closed.round) * closed.window.emissions_g["total"] / closed.window.rounds
    return Forecast(emitted, max(emitted, closed.cumulative.emissions_g["total"] + to_come), budget_g)


def has_an_end(last: ScoreRow, *, has_server: bool) -> bool:
    """Whether a run would say that it has finished, or is plainly short of its plan. Clients alone never say so."""
    return has_server or last.round < (last.planned_rounds or 0)


def of_telemetry(totals: FederationRow, now: float, *, has_an_end: bool) -> dict[str, Signal]:
    """The signals on silence and on lost batches."""
    lost = totals.missing_batches + totals.rejected_batches
    cause = (
        f"telemetry is being lost: {totals.missing_batches:,} missing and {totals.rejected_batches:,} rejected batches"
    )
    found = {"telemetry_lost": Signal(lost if now - totals.last_loss_at < LOSS_REMEMBERED_SECONDS else 0, cause)}
    if totals.batches:
        name = "federation_silent" if has_an_end else CLIENTS_SILENT
        found[name] = of_silence(name, totals, now)
    return found


def of_silence(name: str, totals: FederationRow, now: float) -> Signal:
    """One of the two signals on silence. It goes by the log's clock, which a site's wrong one cannot move."""
    quiet = max(0.0, now - totals.last_received_at)
    advice = "; if it has finished, say so with `fedgauge finish`" if name == CLIENTS_SILENT else ""
    return Signal(quiet, f"nothing has arrived for {quiet / 60:.0f} minutes{advice}")


def of_budget(ahead: Forecast, last: ScoreRow, accepted_g: float) -> dict[str, Signal]:
    """The signals on the budget, unless there is none, or it was spent by `accepted_g`, which were accepted."""
    if (budget := ahead.budget_g) is None or accepted_g > budget:
        return {}
    limit = f"of a budget of {scaled(budget, GRAMS)}"
    cause = f"{scaled(ahead.emitted_g, GRAMS)} emitted, {limit}"
    found = {"budget_spent": Signal(ahead.emitted_g / budget, cause)}
    if ahead.forecast_g is not None and not is_over(last):
        cause = f"{scaled(ahead.forecast_g, GRAMS)} forecast by round {last.planned_rounds}, {limit}"
        found["budget_forecast"] = Signal(ahead.forecast_g / budget, cause)
    return found


def of_scores(last: ScoreRow, drops: Mapping[str, Drop | None]) -> dict[str, Signal]:
    """The signals on the window's scores, as of the last closed round."""
    now, found = last.window, {}
    grid = f"; the clients' grids average {now.client_g_per_kwh:.0f} g/kWh" if now.client_g_per_kwh else ""
    # Where a score is only what has been shown, it is low if even full evidence would leave it so.
    trust, parts, is_ = now.trust_score, now.pillars | now.notions, "is"
    if now.ceilings:
        trust, parts, is_ = now.trust_ceiling, dict(now.ceilings), "is at most"
    if trust is not None:
        found["trust_low"] = Signal(trust, f"trust {is_} {trust:.2f} in round {last.round}{_weakest(parts, '')}")
    if (score := parts.get("sustainability")) is not None:
        cause = f"sustainability {is_} {score:.2f} in round {last.round}{_weakest(parts, 'sustainability')}{grid}"
        if now.ceilings and now.client_g_per_kwh and (of_grids := grid_score(now.client_g_per_kwh)) < score:
            score, cause = of_grids, f"sustainability is low in round {last.round}: grids score {of_grids:.2f}{grid}"
        found["sustainability_low"] = Signal(score, cause)
    if drop := drops["sustainability_dropped"]:
        mostly = f", mostly in {drop.notion}" if drop.notion else ""
        cause = f"sustainability fell from {drop.before:.2f} to {drop.now:.2f} by round {last.round}{mostly}{grid}"
        found["sustainability_dropped"] = Signal(drop.size, cause)
    if drop := drops["coverage_dropped"]:
        cause = f"coverage fell from {drop.before:.0%} to {drop.now:.0%}; the report lists the missing evidence"
        found["coverage_dropped"] = Signal(drop.size, cause)
    return found


def _weakest(scores: dict[str, float | None], parent: str) -> str:
    """The lowest of a pillar's notions, or for "" the lowest pillar."""
    named = ((value, *name.rpartition(".")[::2]) for name, value in scores.items() if value is not None)
    known = [(value, name) for value, within, name in named if within == parent]
    return f", weakest in {min(known)[1]} ({min(known)[0]:.2f})" if known else ""
