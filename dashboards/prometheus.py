"""Each federation's latest scores and totals, as Prometheus metrics. A score without evidence has no sample."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from weakref import WeakKeyDictionary

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from fedgauge.model.phases import PHASES
from fedgauge.model.rows import FederationRow, ScoreRow
from fedgauge.model.units import JOULES_PER_KWH
from fedgauge.scoring.alerts.health import Health
from fedgauge.scoring.alerts.rules import SILENCES
from fedgauge.scoring.alerts.signals import of_silence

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
    "alert_signal_unknown": (("alert",), "1 while a signal is yet to be worked out. Its alert keeps its state."),
    "evaluation_failed": ((), "1 while an error keeps the alerts from being evaluated. The service's log has it."),
    "missing_batches": ((), "Batches that a stream has skipped, and that may still arrive."),
    "batches_total": ((), "Batches counted."),
    "repeated_batches_total": ((), "Batches that arrived again, and were not counted again."),
    "rejected_batches_total": ((), "Records sent to the dead-letter store."),
}

_Sample = tuple[str, tuple[str, ...], float | None]
_number: Callable[[float], str] = floatToGoString


class Exposition:
    """Makes the body of /metrics, in Prometheus's text format. A federation's lines are kept until it changes.

    prometheus-client takes a millisecond for each federation and can keep nothing, so it writes only the rest.
    """

    def __init__(self) -> None:
        self._kept: WeakKeyDictionary[Health, tuple[bytes, ...]] = WeakKeyDictionary()

    def prepare(self, federations: Iterable[Health]) -> list[tuple[bytes, ...]]:
        """Each federation's lines, by metric. Call it as they change, and no scrape has to make them."""
        return [self._kept.get(one) or self._kept.setdefault(one, _lines_by_metric(one)) for one in federations]

    def text(self, federations: Sequence[Health], now: float, consumer_lag: int | None, age_seconds: float) -> bytes:
        """The metrics at the Unix time `now`. `consumer_lag` is None if it is unknown."""
        kept, pieces = self.prepare(federations), []
        for place, (name, (_, text)) in enumerate(METRICS.items()):
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            pieces.append(_written(kind(f"fedgauge_{name}", text)))
            pieces += [lines[place] for lines in kept]
            if name == "alert_signal":
                pieces.append("".join(_silences(federations, now)).encode())
        backlog = "Records that the processor has yet to count."
        age = "Everything that arrived longer ago has been counted and scored."
        pieces.append(_written(GaugeMetricFamily("fedgauge_backlog_records", backlog, consumer_lag)))
        pieces.append(_written(GaugeMetricFamily("fedgauge_age_seconds", age, age_seconds)))
        return b"".join(pieces)


class _One(Collector):
    def __init__(self, metric: Metric) -> None:
        self._metric = metric

    def collect(self) -> list[Metric]:
        return [self._metric]


def _written(metric: Metric) -> bytes:
    registry = CollectorRegistry()
    registry.register(_One(metric))
    return generate_latest(registry)


def _lines_by_metric(health: Health) -> tuple[bytes, ...]:
    """A federation's lines for each of METRICS, but for its silence, which grows."""
    federation, last = _escaped(health.totals.federation), health.last
    lines: dict[str, list[str]] = {name: [] for name in METRICS}
    for name, labels, value in chain(
        _telemetry(health.totals) if health.has_totals else (),
        _budget_and_signals(health),
        _scores(last) if last else (),
    ):
        if value is not None:
            before, after = _around_federation(name, labels)
            lines[name].append(f"{before}{federation}{after}{_number(value)}\n")
    return tuple("".join(own).encode() for own in lines.values())


def _silences(federations: Sequence[Health], now: float) -> Iterator[str]:
    for health in federations:
        if name := health.silence:
            before, after = _around_federation("alert_signal", (name,))
            seconds = of_silence(name, health.totals, now).value
            yield f"{before}{_escaped(health.totals.federation)}{after}{_number(seconds)}\n"


@lru_cache(maxsize=4096)
def _around_federation(name: str, values: tuple[str, ...]) -> tuple[str, str]:
    """A sample's line before the federation's name, and from there to the value. Labels are in order of name."""
    labels = sorted(zip(METRICS[name][0], map(_escaped, values), strict=False))
    before = "".join(f'{label}="{value}",' for label, value in labels if label < "federation")
    after = "".join(f',{label}="{value}"' for label, value in labels if label > "federation")
    return f'fedgauge_{name}{{{before}federation="', f'"{after}}} '


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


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
        if name not in SILENCES:
            yield "alert_signal", (name,), signal.value
    for name in sorted(health.unknown):
        yield "alert_signal_unknown", (name,), 1
    if health.has_failed:
        yield "evaluation_failed", (), 1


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
