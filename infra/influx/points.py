"""Rows as InfluxDB points. docs/storage.md describes the measurements.

The field `doc` holds the whole row, and is all that fedgauge reads back: InfluxDB merges the fields of a
rewritten point, so only one field can be replaced as a whole. The other fields are for dashboards.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from influxdb_client.client.write.point import Point
from pydantic_core import to_json

from fedgauge.model.codec import encode
from fedgauge.model.phases import PHASES
from fedgauge.model.rows import (
    SERIES_VERSION,
    AggregateRow,
    FederationRow,
    PackedRow,
    PartRow,
    RejectedRow,
    RoundRow,
    ScoreRow,
    VariantRow,
)
from fedgauge.model.sums import Sums, by_phase, mean
from fedgauge.scoring.alerts.health import Health, Heartbeat
from fedgauge.scoring.alerts.rules import CLIENTS_SILENT, Rule
from fedgauge.scoring.alerts.signals import Forecast
from fedgauge.scoring.trend import trend_point

# Rounds are tagged in blocks, so that reading recent ones does not scan the whole series.
ROUNDS_PER_BLOCK = 1000
# InfluxDB refuses points past 100,000 values of a tag. Later sites and regions are stored without one.
TAGGED_PARTS = 1000
# A field cannot be removed from a point, so a score that loses its evidence is overwritten with this.
WITHDRAWN = -1.0
_PAYLOAD_BYTES = 16_000
_TAG_ESCAPES = str.maketrans({character: f"\\{character}" for character in ", ="})
_TOTALS = [[f"{phase}_{unit}" for phase in PHASES] for unit in ("kwh", "g")]

PointFields = dict[str, float | bool | str | None]


def aggregate_lines(rows: Iterable[AggregateRow]) -> Iterator[Point | bytes]:
    """The processor's rows as points.

    Those of sites and regions are many, and Point would take longer to write one than we take to make it. So they are
    written as line protocol directly.
    """
    marks = b"v=%di,written=%di" % (SERIES_VERSION, time.time_ns())
    for row in rows:
        if isinstance(row, PackedRow):
            federation, key, round, number, stamp_ns, kwh, grams, doc = row
            series = _series("site", federation, key if number <= TAGGED_PARTS else None)
            plain = b"round=%d" % round
        elif isinstance(row, PartRow):
            measurement = row.dimension if row.round else f"{row.dimension}_total"
            series = _series(measurement, row.federation, row.key if row.number <= TAGGED_PARTS else None)
            stamp_ns, doc = row.stamp_ns, encode(row)
            kwh, grams = (sum([row.sums.get(key, 0.0) for key in keys]) for keys in _TOTALS)
            plain = b"round=%d" % row.round if row.round else b""
            # A site without a tag has nothing else that a dashboard could call it.
            if name := row.site and (row.site.name or (row.number > TAGGED_PARTS and row.key)):
                plain = b'name="%b"' % _quoted(name.encode())
        else:
            yield _aggregate_point(row)
            continue
        yield b'%b %b,total_kwh=%b,total_g=%b,doc="%b"%b%b %d' % (
            *(series, marks, to_json(kwh), to_json(grams), _quoted(doc)),
            *(plain and b",", plain, stamp_ns),
        )


@lru_cache(maxsize=20 * TAGGED_PARTS)
def _series(measurement: str, federation: str, key: str | None) -> bytes:
    """A series key in line protocol. No name holds a backslash or a line break, so neither is escaped."""
    tags = {"federation": federation} | ({measurement.removesuffix("_total"): key} if key else {})
    return ",".join([measurement, *(f"{name}={tag.translate(_TAG_ESCAPES)}" for name, tag in tags.items())]).encode()


def _quoted(text: bytes) -> bytes:
    return text.replace(b"\\", b"\\\\").replace(b'"', b'\\"')


def _aggregate_point(row: RoundRow | FederationRow | RejectedRow) -> Point:
    if isinstance(row, RoundRow):
        fields = _amounts(row.sums) | {"round": row.round, "ended": row.ended}
        fields |= {key: row.sums.get(key, 0.0) for key in ("selected", "participants", "dropouts")}
        for side in ("client", "server"):
            fields[f"{side}_g_per_kwh"] = mean(row.sums, f"{side}_intensity")
            fields[f"{side}_mark_per_watt"] = mean(row.sums, f"{side}_cpu", f"{side}_gpu")
        return _point("round", row, {"block": block(row.round)}, fields)
    if isinstance(row, FederationRow):
        return _point("federation", row, {}, _counters(row))
    return _point("rejected", replace(row, payload=row.payload[:_PAYLOAD_BYTES]), {}, {"reason": row.reason})


def score_point(row: ScoreRow, replaces: ScoreRow | None) -> Point:
    """A round's scores as a point. Those that `replaces` had, and it lacks, are marked as withdrawn."""
    fields = _score_fields(row)
    for name, before in _score_fields(replaces).items() if replaces else ():
        if before is not None and fields.get(name) is None:
            fields[name] = WITHDRAWN
    return _point("score", row, {"profile": row.profile, "block": block(row.round)}, fields)


def variant_point(row: VariantRow) -> Point:
    """A saved rescoring as a point."""
    return _point("variant", row, {"variant": row.name}, {})


def status_points(federations: Sequence[Health], rules: Sequence[Rule], beat: Heartbeat) -> Iterator[Point]:
    """The points that Grafana's rules watch. They are stamped with the present, however old a run's events are.

    Signals have the time of the last heartbeat, so that after the last one they all leave a rule's range together.
    Grafana keeps a rule's state while it has no data at all, but resolves the alert of a series that goes alone.
    """
    now = time.time_ns()
    yield plain_point("pipeline", beat.at_ns, {}, {"age_seconds": beat.age_seconds, "backlog": beat.consumer_lag})
    for health in federations:
        tags, signals = {"federation": health.totals.federation}, health.signals
        fields = _counters(health.totals) | budget_fields(health.forecast)
        fields["silent_seconds"] = (
            silence.value if (silence := signals.get("federation_silent") or signals.get(CLIENTS_SILENT)) else 0
        )
        yield plain_point("status", now, tags, fields)
        if rules:
            values: PointFields = {
                rule.signal: signals[rule.signal].value if rule.signal in signals else rule.quiet_value
                for rule in rules
            }
            yield plain_point("alert_signal", beat.at_ns, tags, values)


def budget_fields(ahead: Forecast | None) -> PointFields:
    """The emissions so far and their forecast, each over the budget."""
    if not (ahead and ahead.budget_g):
        return {"budget_spent": None, "budget_forecast": None}
    forecast = ahead.forecast_g and ahead.forecast_g / ahead.budget_g
    return {"budget_spent": ahead.emitted_g / ahead.budget_g, "budget_forecast": forecast}


def block(round: int) -> str:
    """The value of the tag `block` for a round."""
    return str(round // ROUNDS_PER_BLOCK)


def _counters(row: FederationRow) -> PointFields:
    return {name: getattr(row, name) for name in ("batches", "missing_batches", "repeated_batches", "rejected_batches")}


def _amounts(sums: Sums) -> PointFields:
    return {f"{phase}_{unit}": value for unit in ("kwh", "g") for phase, value in by_phase(sums, unit).items()}


def _score_fields(row: ScoreRow) -> PointFields:
    fields: PointFields = {"round": row.round, "open": row.open, "finished": row.finished, "reached": row.reached}
    point = trend_point(row)
    fields |= {"profile_version": row.profile_version, "compute_g": point.compute_g}
    fields |= {"uplink_g": point.uplink_g, "downlink_g": point.downlink_g}
    for scope, scores in (("cumulative", row.cumulative), ("window", row.window)):
        fields[f"{scope}_trust"] = scores.trust_score
        fields[f"{scope}_trust_ceiling"] = scores.trust_ceiling
        fields[f"{scope}_trust_low"], fields[f"{scope}_trust_high"] = scores.bounds
        fields[f"{scope}_coverage"] = scores.coverage
        fields[f"{scope}_kwh"] = scores.energy_kwh["total"]
        fields[f"{scope}_g"] = scores.emissions_g["total"]
        fields |= {f"{scope}_pillar_{name}": value for name, value in scores.pillars.items()}
        fields |= {f"{scope}_ceiling_{name}": scores.ceilings.get(name) for name in scores.pillars}
    return fields


def _point(
    measurement: str, row: AggregateRow | ScoreRow | VariantRow, tags: Mapping[str, str], fields: PointFields
) -> Point:
    point = plain_point(measurement, row.stamp_ns, {"federation": row.federation, **tags}, fields)
    point.field("v", SERIES_VERSION).field("written", time.time_ns()).field("doc", encode(row).decode())
    return point


def plain_point(measurement: str, stamp_ns: int, tags: Mapping[str, str | None], fields: PointFields) -> Point:
    """A point of some fields, without those that are None."""
    point: Point = Point(measurement).time(stamp_ns)
    for name, tag in tags.items():
        point.tag(name, tag)
    for name, value in fields.items():
        # The first write fixes a field's type, so every number is a float.
        point.field(name, value if value is None or isinstance(value, bool | str) else float(value))
    return point
