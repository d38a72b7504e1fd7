"""Each run's present state and its incidents, as the points that Grafana's tables list.

They are overwritten as they change. InfluxDB keeps a field that is left out, so each is always written.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from influxdb_client.client.write.point import Point

from fedgauge.infra.influx.client import Influx
from fedgauge.infra.influx.dates import Dates
from fedgauge.infra.influx.points import WITHDRAWN, PointFields, budget_fields, plain_point
from fedgauge.model.rows import FederationRow
from fedgauge.pieces import in_pieces
from fedgauge.scoring.alerts.health import Health
from fedgauge.scoring.alerts.study import SITES_PER_SLICE, blamed, caught_up
from fedgauge.scoring.alerts.turns import Failures, Turns
from fedgauge.scoring.incidents.incident import Incident
from fedgauge.scoring.incidents.wording import incident_document, shown_names
from fedgauge.scoring.overview import EVALUATION_FAILED, STATES, overview_row
from fedgauge.scoring.scorer import Scorer

INCIDENTS_LISTED = 200
# A call with work left over takes longer than the pause between calls, so that the next follows at once.
_PASS_SECONDS = 2.0
_TURNS_SECONDS = 0.05
# Looking for lost points means counting all, which is done the less often the more there are.
_COUNTED_PER_SECOND = 50
_REFUSED_SECONDS = 600


class _State(NamedTuple):
    """What a run's points are made from, with the alerts that are firing."""

    health: Health
    alerts: list[dict[str, Any]]


class FleetPoints:
    """Keeps the measurements `run` and `incident` current. The runs that have changed take turns."""

    def __init__(self, influx: Influx, scorer: Scorer) -> None:
        self._influx, self._scorer, self._dates = influx, scorer, Dates(influx)
        self._states: dict[str, _State] = {}
        self._runs: dict[str, PointFields] = {}
        self._incidents: dict[str, list[Incident]] = {}
        self._readings: dict[str, Iterator[None]] = {}
        self._outdated: set[str] = set()
        self._turns = Turns(self._step)
        self._failures = Failures(scorer.series, "Grafana's points of %r cannot be written")
        self._given: tuple[object, object] = (None, None)  # the last lists, which need no second look
        self._count_at = 0.0
        self._lacked = (0, 0.0)  # how many points were last found to be lost, and when

    def publish(self, federations: Sequence[Health], alerts: Sequence[dict[str, Any]]) -> None:
        """Write what has changed, the latest runs first. After a few seconds it leaves the rest to the next call."""
        self._forget_if_lost()
        deadline = time.monotonic() + _PASS_SECONDS
        if federations is not self._given[0] or alerts is not self._given[1]:
            self._take(federations, alerts)
        for name in self._failures.due(time.time()):
            self._turns.add(name)
        while self._turns and time.monotonic() < deadline:
            self._turns.take(_TURNS_SECONDS, _TURNS_SECONDS)

    def forget(self, federation: str) -> None:
        """Have a federation's points written again, if it has any from now on."""
        for known in (self._states, self._runs, self._incidents, self._readings):
            known.pop(federation, None)
        self._outdated.discard(federation)
        self._given = (None, None)
        self._turns.drop(federation)
        self._dates.forget(federation)
        self._failures.clear(federation)

    def _take(self, federations: Sequence[Health], alerts: Sequence[dict[str, Any]]) -> None:
        """Queue the runs that have changed."""
        firing = defaultdict(list)
        for alert in alerts:
            if alert["state"] == "firing":
                firing[alert["federation"]].append({key: alert[key] for key in ("name", "state", "severity")})
        states = {
            one.totals.federation: _State(one, firing[one.totals.federation]) for one in federations if one.has_totals
        }
        for name in self._states.keys() - states.keys():
            self.forget(name)
        changed = [name for name, state in states.items() if state != self._states.get(name)]
        is_backlog, self._states, self._given = not self._states, states, (federations, alerts)
        for name in sorted(changed, key=self._age):
            self._outdated.add(name)
            self._turns.add(name, is_backlog=is_backlog)

    def _stamp_ns(self, totals: FederationRow) -> int:
        return self._dates.choose([totals]).of(totals)

    def _age(self, federation: str) -> float:
        return -self._states[federation].health.totals.last_received_at

    def _forget_if_lost(self) -> None:
        """Have everything written again if points have gone, as with a database that was dropped and rebuilt."""
        if time.monotonic() < self._count_at:
            return
        query = 'SELECT count("urgency") FROM "run" WHERE "profile" = $profile AND time >= 0'
        stored = sum(count for _, count in self._influx.query(query, profile=self._scorer.profile.name))
        lacking, now = len(self._runs) - stored, time.monotonic()
        self._count_at = now + len(self._runs) // _COUNTED_PER_SECOND
        if lacking <= 0:
            self._lacked = (0, now)
        # As many as the last time may be points that InfluxDB refuses.
        elif lacking != self._lacked[0] or now > self._lacked[1] + _REFUSED_SECONDS:
            self._lacked = (lacking, now)
            for name in list(self._states):
                self.forget(name)

    def _step(self, name: str) -> bool:
        """Do a slice of finding a run's incidents, and write its row as it stands. True if there is more to do."""
        health, alerts = self._states[name]
        has_more = False
        with self._failures.caught(name, time.time()):
            if (reading := self._readings.pop(name, None)) is None:
                reading = self._write_incidents(health.totals)
                self._outdated.discard(name)
            try:
                for _ in islice(reading, 1):
                    self._readings[name] = reading
            finally:
                self._write_run(health, alerts)
            if not (has_more := name in self._readings or name in self._outdated):
                self._failures.clear(name)
        return has_more

    def _write_run(self, health: Health, alerts: list[dict[str, Any]]) -> None:
        name = health.totals.federation
        if (fields := _run_fields(health, alerts, self._incidents.get(name))) != self._runs.get(name):
            tags = {"federation": name, "profile": self._scorer.profile.name}
            self._influx.write(
                [plain_point("run", self._stamp_ns(health.totals), tags, fields | {"written": time.time_ns()})]
            )
            self._runs[name] = fields

    def _write_incidents(self, totals: FederationRow) -> Iterator[None]:
        """Find a run's incidents and write them if they have changed, yielding after each slice of that work."""
        name, series = totals.federation, self._scorer.series
        incidents = (yield from caught_up(self._scorer.watcher, totals, series)).incidents
        if incidents == self._incidents.get(name):
            return
        ranked = sorted(incidents, key=lambda one: (one.last_round is not None, -one.first_round))[:INCIDENTS_LISTED]
        wanted, names = blamed(ranked), dict[str, str]()
        for piece in in_pieces(series.each_part(name, "site"), lambda _: 1, SITES_PER_SLICE) if wanted else ():
            names |= shown_names(part for part in piece if part.key in wanted)
            yield
        self._influx.write(self._incident_points(name, self._stamp_ns(totals), ranked, names))
        self._incidents[name] = incidents

    def _incident_points(
        self, federation: str, stamp_ns: int, ranked: list[Incident], names: dict[str, str]
    ) -> Iterator[Point]:
        """A point for each place in the list. A late event can shorten it, and the places beyond are then unlisted."""
        tags = {"federation": federation}
        for place, incident in enumerate(ranked):
            document = incident_document(incident, names)
            fields = {key: document[key] for key in ("id", "name", "severity", "first_round", "excess_g", "summary")}
            fields |= {"last_round": incident.last_round or WITHDRAWN, "place": place, "listed": True}
            yield plain_point("incident", stamp_ns + place, tags, fields)
        query = 'SELECT "place" FROM "incident" WHERE "federation" = $federation AND "listed" = true AND time >= 0'
        for stamped, _ in self._influx.query(query, federation=federation):
            if not stamp_ns <= stamped < stamp_ns + len(ranked):
                yield plain_point("incident", stamped, tags, {"listed": False})


def _run_fields(health: Health, alerts: list[dict[str, Any]], incidents: list[Incident] | None) -> PointFields:
    """A run's row, from the alerts that are firing. `incidents` is None until they have been found."""
    row = overview_row(health, alerts)
    standing = [one.kind.name for one in incidents or () if one.last_round is None and one.severity != "info"]
    firing = [alert["name"] for alert in alerts] + [EVALUATION_FAILED] * health.has_failed
    last = health.last
    fields: PointFields = {
        "state": row["state"],
        "urgency": STATES.index(row["state"]),
        "troubles": ", ".join(sorted({*firing, *standing})),
        "standing_incidents": None if incidents is None else len(standing),
        "reached": last.reached if last else None,
        "trust": row["trust_score"],
        "trust_high": last.cumulative.bounds[1] if last else None,
        "sustainability": row["sustainability"],
        "sustainability_ceiling": row["sustainability_ceiling"],
        "emitted_g": row["emissions_g"],
        "last_received_ms": 1000 * health.totals.last_received_at or None,
        **budget_fields(health.forecast),
    }
    return {name: WITHDRAWN if value is None else value for name, value in fields.items()}
