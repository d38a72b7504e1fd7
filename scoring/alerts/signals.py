"""The numbers that alerts watch, each with its cause in words."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from fedgauge.alert_settings import AlertSettings
from fedgauge.model.rows import FederationRow, PartRow, ScopeScore, ScoreRow
from fedgauge.text import counted

# "Its recent past" is the median window score of this many rounds before the current window.
BASELINE_ROUNDS = 100
_LOSS_REMEMBERED_SECONDS = 3600
# Without selections, a site is expected in every round only if it has been in nearly all of them.
_REGULAR_SHARE = 0.9
_SITES_NAMED = 3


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


def forecast(recent: Sequence[ScoreRow], budget_g: float | None) -> Forecast:
    """Forecast a run's emissions, taking each remaining round to emit the mean of the last window."""
    last = recent[-1]
    emitted = last.cumulative.emissions_g["total"]
    closed = next((row for row in reversed(recent) if not row.open), None)
    if is_over(last):
        return Forecast(emitted, emitted, budget_g)
    if closed is None or not closed.window.rounds or not last.planned_rounds:
        return Forecast(emitted, None, budget_g)
    to_come = max(0, last.planned_rounds - closed.round) * closed.window.emissions_g["total"] / closed.window.rounds
    return Forecast(emitted, max(emitted, closed.cumulative.emissions_g["total"] + to_come), budget_g)


def signals(
    totals: FederationRow, recent: Sequence[ScoreRow], sites: Sequence[PartRow], settings: AlertSettings, now: float
) -> dict[str, Signal]:
    """One federation's signals, by the name of their rule.

    One that does not apply is absent, and none applies to a finished federation.
    """
    if recent and is_over(recent[-1]):
        return {}
    found = dict(_telemetry(totals, now))
    if recent:
        found |= _budget(forecast(recent, settings.budget_of(totals.federation)), recent[-1])
    # An open round's figures swing while its sites report one by one.
    if closed := [row for row in recent if not row.open and row.window.rounds]:
        found |= _scores(closed)
        found["site_silent"] = _silent_sites(sites, closed[-1].round, settings.alert_missed_rounds)
    return found


def _telemetry(totals: FederationRow, now: float) -> Iterator[tuple[str, Signal]]:
    # By the log's clock, which a site's wrong one cannot move.
    if totals.batches:
        quiet = max(0.0, now - totals.last_received_at)
        yield "federation_silent", Signal(quiet, f"nothing has arrived for {quiet / 60:.0f} minutes")
    lost = totals.missing_batches + totals.rejected_batches
    cause = (
        f"telemetry is being lost: {totals.missing_batches:,} missing and {totals.rejected_batches:,} rejected batches"
    )
    yield "telemetry_lost", Signal(lost if now - totals.last_loss_at < _LOSS_REMEMBERED_SECONDS else 0, cause)


def _budget(ahead: Forecast, last: ScoreRow) -> Iterator[tuple[str, Signal]]:
    if (budget := ahead.budget_g) is None:
        return
    yield (
        "budget_spent",
        Signal(ahead.emitted_g / budget, f"{ahead.emitted_g:.4g} g emitted, of a budget of {budget:g} g"),
    )
    if ahead.forecast_g is not None:
        cause = f"{ahead.forecast_g:.4g} g forecast by round {last.planned_rounds}, of a budget of {budget:g} g"
        yield "budget_forecast", Signal(ahead.forecast_g / budget, cause)


def _scores(closed: Sequence[ScoreRow]) -> Iterator[tuple[str, Signal]]:
    last = closed[-1]
    now, end = last.window, last.round - last.window_rounds
    past = [row.window for row in closed if end - BASELINE_ROUNDS < row.round <= end]

    def usual(figure: Callable[[ScopeScore], float | None]) -> float | None:
        values = [value for window in past if (value := figure(window)) is not None]
        return median(values) if values else None

    if (trust := now.trust_score) is not None:
        yield "trust_low", Signal(trust, f"trust is {trust:.2f} in round {last.round}{_weakest(now.pillars, '')}")
    if (score := now.pillars.get("sustainability")) is not None:
        grid = f"; the clients' grids average {now.client_g_per_kwh:.0f} g/kWh" if now.client_g_per_kwh else ""
        weakest = _weakest(now.notions, "sustainability.")
        yield "sustainability_low", Signal(score, f"sustainability is {score:.2f} in round {last.round}{weakest}{grid}")
        if (before := usual(lambda window: window.pillars.get("sustainability"))) is not None:
            falls = {
                name: value - old
                for name, value in now.notions.items()
                if value is not None and (old := past[-1].notions.get(name)) is not None
            }
            worst = min(
                (name for name in falls if name.startswith("sustainability.")), key=falls.__getitem__, default=""
            )
            mostly = f", mostly in {worst.partition('.')[2]}" if falls.get(worst, 0) < 0 else ""
            cause = f"sustainability fell from {before:.2f} to {score:.2f} by round {last.round}{mostly}{grid}"
            yield "sustainability_dropped", Signal(max(0.0, before - score), cause)
    if (covered := usual(lambda window: window.coverage)) is not None:
        cause = f"coverage fell from {covered:.0%} to {now.coverage:.0%}; the report lists the missing evidence"
        yield "coverage_dropped", Signal(max(0.0, covered - now.coverage), cause)


def _weakest(scores: dict[str, float | None], prefix: str) -> str:
    known = [(value, name) for name, value in scores.items() if value is not None and name.startswith(prefix)]
    return f", weakest in {min(known)[1].removeprefix(prefix)} ({min(known)[0]:.2f})" if known else ""


def _silent_sites(sites: Sequence[PartRow], closed_round: int, missed_rounds: int) -> Signal:
    """Count the silent sites. Only rounds that expected a site count, since an unselected one has nothing to send."""
    selections = any("selected" in part.sums for part in sites)
    silent = []
    for part in sites:
        if part.site is None or (seen := part.site.attendance) is None or part.site.role == "server":
            continue
        if selections:
            missed = sum(round <= closed_round for round in seen.unanswered)
        else:
            attended = part.sums.get("client_rounds", 0)
            regular = attended >= max(missed_rounds, _REGULAR_SHARE * (seen.last_round - seen.first_round + 1))
            missed = closed_round - seen.last_round if regular else 0
        if missed >= missed_rounds:
            silent.append(f"{part.site.name or part.site.node} (last in round {seen.last_round})")
    more = ", ..." if len(silent) > _SITES_NAMED else ""
    return Signal(
        len(silent), f"{counted(len(silent), 'site')} stopped reporting: {', '.join(silent[:_SITES_NAMED])}{more}"
    )
