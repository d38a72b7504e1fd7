"""Rows as InfluxDB points. docs/storage.md describes the measurements.

The field `doc` holds the whole row, and is all that fedgauge reads back: InfluxDB merges the fields of a
rewritten point, so only one field can be replaced as a whole. The other fields are for dashboards.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from influxdb_client.client.write.point import Point
from pydantic_core import to_json

from fedgauge.infra.influx.dates import Times
from fedgauge.infra.influx.lines import Numbers, number_fields, quoted, series_key
from fedgauge.infra.influx.tags import Tagged, measurement_of
from fedgauge.model.codec import encode
from fedgauge.model.phases import PHASES
from fedgauge.model.rows import (
    SERIES_VERSION,
    AggregateRow,
    FederationRow,
    PackedRow,
    PartRow,
    RoundRow,
    ScoreRow,
    VariantRow,
)
from fedgauge.model.sums import by_phase, mean
from fedgauge.scoring.alerts.health import Health, Heartbeat
from fedgauge.scoring.alerts.rules import CLIENTS_SILENT, Rule
from fedgauge.scoring.alerts.signals import Forecast
from fedgauge.scoring.trend import trend_point

# A field cannot be removed from a point, so a score that loses its evidence is overwritten with this.
WITHDRAWN = -1.0
_PAYLOAD_BYTES = 16_000
_KWH, _GRAMS = ([f"{phase}_{unit}" for phase in PHASES] for unit in ("kwh", "g"))

PointFields = dict[str, float | bool | str | None]
NumberFields = dict[str, float | bool | None]


def aggregate_lines(
    rows: Iterable[AggregateRow], times: Times, tagged: Tagged, block: Callable[[RoundRow], str]
) -> Iterator[bytes]:
    """The processor's rows as lines. `block` gives a round's tag."""
    marks = _marks()

    @cache
    def site(federation: str, key: str) -> bytes:
        tag = key if key in tagged[federation, "site"] else None
        return b'%b %b,key="%b"' % (series_key("site", federation=federation, site=tag), marks, quoted(key.encode()))

    for row in rows:
        if isinstance(row, PackedRow):
            federation, key, round, _, _, kwh, grams, doc = row
            yield b'%b,round=%d,total_kwh=%b,total_g=%b,doc="%b" %d' % (
                *(site(federation, key), round, to_json(kwh), to_json(grams), quoted(doc), times.of(row)),
            )
            continue
        if isinstance(row, PartRow):
            (series, fields), doc = _part(row, tagged), encode(row)
        elif isinstance(row, RoundRow):
            series = series_key("round", federation=row.federation, block=block(row))
            fields, doc = number_fields(_round_fields(row)), encode(row)
        elif isinstance(row, FederationRow):
            series = series_key("federation", federation=row.federation)
            fields, doc = number_fields(_counters(row)), encode(row)
        else:
            series = series_key("rejected", federation=row.federation)
            fields = b'reason="%b"' % quoted(row.reason.encode())
            doc = encode(replace(row, payload=row.payload[:_PAYLOAD_BYTES]))
        yield b'%b %b,%b,doc="%b" %d' % (series, marks, fields, quoted(doc), times.of(row))


def score_line(row: ScoreRow, fields: Numbers, block: str, stamp_ns: int) -> bytes:
    """A round's scores as a line, with the plain `fields` that `score_fields` gives."""
    series = series_key("score", federation=row.federation, profile=row.profile, block=block)
    plain = b'%b,profile_version="%b"' % (number_fields(fields), quoted(row.profile_version.encode()))
    return b'%b %b,%b,doc="%b" %d' % (series, _marks(), plain, quoted(encode(row)), stamp_ns)


def score_fields(row: ScoreRow) -> NumberFields:
    """A round's scores as plain fields. The name of each that can lose its evidence begins with its scope."""
    point = trend_point(row)
    fields: NumberFields = {"round": row.round, "open": row.open, "finished": row.finished, "reached": row.reached}
    fields |= {"compute_g": point.compute_g, "uplink_g": point.uplink_g, "downlink_g": point.downlink_g}
    for scope, scores in (("cumulative", row.cumulative), ("window", row.window)):
        fields[f"{scope}_trust"] = scores.trust_score
        fields[f"{scope}_trust_ceiling"] = scores.trust_ceiling
        fields[f"{scope}_trust_low"], fields[f"{scope}_trust_high"] = scores.bounds
        fields[f"{scope}_coverage"] = scores.coverage
        fields[f"{scope}_kwh"] = scores.energy_kwh["total"]
        fields[f"{scope}_g"] = scores.emissions_g["total"]
        for name, value in scores.pillars.items():
            fields[f"{scope}_pillar_{name}"], fields[f"{scope}_ceiling_{name}"] = value, scores.ceilings.get(name)
    return fields


def variant_line(row: VariantRow) -> bytes:
    """A saved rescoring as a line."""
    series = series_key("variant", federation=row.federation, variant=row.name)
    return b'%b %b,doc="%b" %d' % (series, _marks(), quoted(encode(row)), row.stamp_ns)


def status_points(federations: Sequence[Health], rules: Sequence[Rule], beat: Heartbeat) -> Iterator[bytes]:
    """The points that Grafana's rules watch. They are stamped with the present, however old a run's events are.

    Signals have the time of the last heartbeat, so that after the last one they all leave a rule's range together.
    Grafana keeps a rule's state while it has no data at all, but resolves the alert of a series that goes alone.
    """
    now, quiet = time.time_ns(), {rule.signal: rule.quiet_value for rule in rules}
    yield from _number_line(
        "pipeline", None, {"age_seconds": beat.age_seconds, "backlog": beat.consumer_lag}, beat.at_ns
    )
    for health in federations:
        name, signals = health.totals.federation, health.signals
        fields = _counters(health.totals) | budget_fields(health.forecast)
        if "federation_silent" not in health.unknown:
            silence = signals.get("federation_silent") or signals.get(CLIENTS_SILENT)
            fields["silent_seconds"] = silence.value if silence else 0
        yield from _number_line("status", name, fields, now)
        # A signal that is unknown for now is left out, so that its rule goes on with the last value.
        values = {
            key: signals[key].value if key in signals else value
            for key, value in quiet.items()
            if key not in health.unknown
        }
        yield from _number_line("alert_signal", name, values, beat.at_ns)


def budget_fields(ahead: Forecast | None) -> NumberFields:
    """The emissions so far and their forecast, each over the budget."""
    if not (ahead and ahead.budget_g):
        return {"budget_spent": None, "budget_forecast": None}
    forecast = ahead.forecast_g and ahead.forecast_g / ahead.budget_g
    return {"budget_spent": ahead.emitted_g / ahead.budget_g, "budget_forecast": forecast}


def plain_point(measurement: str, stamp_ns: int, tags: Mapping[str, str | None], fields: PointFields) -> Point:
    """A point of some fields, without those that are None."""
    point: Point = Point(measurement).time(stamp_ns)
    for name, tag in tags.items():
        point.tag(name, tag)
    for name, value in fields.items():
        # The first write fixes a field's type, so every number is a float.
        point.field(name, value if value is None or isinstance(value, bool | str) else float(value))
    return point


def _marks() -> bytes:
    return b"v=%di,written=%di" % (SERIES_VERSION, time.time_ns())


def _part(row: PartRow, tagged: Tagged) -> tuple[bytes, bytes]:
    """The series and the plain fields of a site's or a region's row."""
    measurement, sums = measurement_of(row), row.sums
    tag = row.key if row.key in tagged[row.federation, measurement] else None
    kwh, grams = sum([sums.get(key, 0.0) for key in _KWH]), sum([sums.get(key, 0.0) for key in _GRAMS])
    fields = b'key="%b",total_kwh=%b,total_g=%b' % (quoted(row.key.encode()), to_json(kwh), to_json(grams))
    if row.round:
        fields += b",round=%d,number=%d" % (row.round, row.number)
    # A dashboard shows a site's name and its tag, so one that has neither is called by its key.
    if name := row.site and (row.site.name or (tag is None and row.key)):
        fields += b',name="%b"' % quoted(name.encode())
    return series_key(measurement, federation=row.federation, **{row.dimension: tag}), fields


def _round_fields(row: RoundRow) -> NumberFields:
    sums = row.sums
    fields: NumberFields = {
        f"{phase}_{unit}": value for unit in ("kwh", "g") for phase, value in by_phase(sums, unit).items()
    }
    fields |= {"round": row.round, "ended": row.ended}
    fields |= {key: sums.get(key, 0.0) for key in ("selected", "participants", "dropouts")}
    for side in ("client", "server"):
        fields[f"{side}_g_per_kwh"] = mean(sums, f"{side}_intensity")
        fields[f"{side}_mark_per_watt"] = mean(sums, f"{side}_cpu", f"{side}_gpu")
    return fields


def _counters(row: FederationRow) -> NumberFields:
    return {name: getattr(row, name) for name in ("batches", "missing_batches", "repeated_batches", "rejected_batches")}


def _number_line(measurement: str, federation: str | None, fields: Numbers, stamp_ns: int) -> Iterator[bytes]:
    """A line of numbers, if any is finite."""
    if text := number_fields(fields):
        yield b"%b %b %d" % (series_key(measurement, federation=federation), text, stamp_ns)
