"""Each federation's latest scores and totals, as Prometheus metrics. A score without evidence has no sample."""

from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fedgauge.model.phases import PHASES
from fedgauge.model.rows import FederationRow, ScoreRow
from fedgauge.model.units import JOULES_PER_KWH
from fedgauge.scoring.alerts.health import Health

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Name, the labels after `federation`, and help. Totals are gauges: a replay can lower them for a moment.
METRICS = {
    "trust_score": (("scope",), "Trust score, from 0 to 1."),
    "trust_ceiling": (("scope",), "The most that full evidence could make of the trust score."),
    "pillar_score": (("scope", "pillar"), "Pillar score, from 0 to 1."),
    "notion_score": (("scope", "pillar", "notion"), "Notion score, from 0 to 1."),
    "coverage_ratio": (("scope",), "Share of the profile's weight that has evidence."),
    "emissions_grams": (("scope", "phase"), "Emissions, in grams of CO2-equivalent."),
    "energy_joules": (("scope", "phase"), "Energy. One kWh is 3.6e6 joules."),
    "round": ((), "The highest round so far."),
    "round_participants": ((), "Clients that have trained in the highest round."),
    "round_dropouts": ((), "Clients that dropped out of the highest round."),
    "finished": ((), "1 once the server has ended the training."),
    "last_event_timestamp_seconds": ((), "Time of the highest round's latest event."),
    "profile_info": (("profile", "version"), "The profile behind the scores."),
    "budget_grams": ((), "The carbon budget, if one is set."),
    "forecast_grams": ((), "Emissions forecast for the last planned round."),
    "alert_signal": (("alert",), "The number that an alert compares with its threshold. None once training has ended."),
    "missing_batches": ((), "Batches that a stream has skipped, and that may still arrive."),
    "batches_total": ((), "Batches counted."),
    "repeated_batches_total": ((), "Batches that arrived again, and were not counted again."),
    "rejected_batches_total": ((), "Records sent to the dead-letter store."),
}

_Sample = tuple[str, tuple[str, ...], float | None]


class _FederationMetrics(Collector):
    def __init__(self, federations: Sequence[Health], consumer_lag: int | None, age_seconds: float) -> None:
        self._federations, self._consumer_lag, self._age_seconds = federations, consumer_lag, age_seconds

    def collect(self) -> Iterator[Metric]:
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for name, (labels, text) in METRICS.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            families[name] = kind(f"fedgauge_{name}", text, labels=("federation", *labels))
        for health in self._federations:
            totals, last = health.totals, health.last
            for name, labels, value in (
                *_telemetry(totals),
                *_budget_and_signals(health),
                *(_scores(last) if last else ()),
            ):
                if value is not None:
                    families[name].add_metric((totals.federation, *labels), value)
        yield from families.values()
        yield GaugeMetricFamily(
            "fedgauge_backlog_records", "Records that the processor has yet to count.", self._consumer_lag
        )
        yield GaugeMetricFamily(
            "fedgauge_age_seconds", "Everything that arrived longer ago has been counted and scored.", self._age_seconds
        )


def exposition(federations: Sequence[Health], consumer_lag: int | None, age_seconds: float) -> bytes:
    """The body of /metrics, in Prometheus's text format. `consumer_lag` is None if it is unknown."""
    registry = CollectorRegistry()
    registry.register(_FederationMetrics(federations, consumer_lag, age_seconds))
    return generate_latest(registry)


def _telemetry(totals: FederationRow) -> Iterator[_Sample]:
    yield "missing_batches", (), totals.missing_batches
    yield "batches_total", (), totals.batches
    yield "repeated_batches_total", (), totals.repeated_batches
    yield "rejected_batches_total", (), totals.rejected_batches


def _budget_and_signals(health: Health) -> Iterator[_Sample]:
    if health.forecast:
        yield "budget_grams", (), health.forecast.budget_g
        yield "forecast_grams", (), health.forecast.forecast_g
    for name, signal in health.signals.items():
        yield "alert_signal", (name,), signal.value


def _scores(row: ScoreRow) -> Iterator[_Sample]:
    yield "round", (), row.round
    yield "round_participants", (), row.participants
    yield "round_dropouts", (), row.dropouts
    yield "finished", (), row.finished
    yield "last_event_timestamp_seconds", (), row.at
    yield "profile_info", (row.profile, row.profile_version), 1
    for scope, scores in (("cumulative", row.cumulative), ("window", row.window)):
        yield "trust_score", (scope,), scores.trust_score
        yield "trust_ceiling", (scope,), scores.trust_ceiling
        yield "coverage_ratio", (scope,), scores.coverage
        for pillar, value in scores.pillars.items():
            yield "pillar_score", (scope, pillar), value
        for notion, value in scores.notions.items():
            yield "notion_score", (scope, *notion.split(".")), value
        for phase in PHASES:
            yield "emissions_grams", (scope, phase), scores.emissions_g[phase]
            yield "energy_joules", (scope, phase), scores.energy_kwh[phase] * JOULES_PER_KWH
