"""The monitor evaluates only what has changed or is due, and its alerts and metrics are right all the same."""

import json
import re
import sqlite3
import threading
import time
from contextlib import closing

import pytest
from fastapi.testclient import TestClient

from fedgauge.infra.alerting.alerts import AlertEvaluator
from fedgauge.infra.alerting.monitor import Monitor
from fedgauge.infra.http.access import Access
from fedgauge.infra.http.api import create_app
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.settings import load_settings
from fedgauge.transports.transport import Record
from support.batches import Run, event, payload
from support.environment import eventually
from support.large import troubled_run


class Served:
    """The routes and the monitor on a clock that the tests turn. No loop runs unless a test runs it."""

    def __init__(self, pipeline, settings):
        self.pipeline, self.settings, self.later = pipeline, settings, 0
        self.restart()

    def restart(self):
        settings, pipeline = self.settings, self.pipeline
        self.monitor = Monitor(pipeline, settings)
        access = Access(settings, "127.0.0.1")
        app = create_app(pipeline.log, pipeline, settings, self.monitor, access, dict, lambda _: None)
        self.get = TestClient(app, base_url="http://localhost").get

    def post(self, *batches):
        self.pipeline.log.send([Record(batch["federation"], payload(batch)) for batch in batches])
        self.pipeline.catch_up(scores=True)

    def firing(self):
        """One pass of the loop, and then the summary of each alert that is firing."""
        stop = threading.Event()
        stop.set()
        self.monitor.run(stop)
        alerts = self.monitor.latest().alerts
        return {(one["federation"], one["name"]): one["summary"] for one in alerts if one["state"] == "firing"}

    def notices(self):
        with closing(sqlite3.connect(self.settings.data_dir / "alerts.db")) as stored:
            return [json.loads(row) for (row,) in stored.execute("SELECT alert FROM notices ORDER BY id")]


@pytest.fixture
def served(monkeypatch):
    # The webhook makes the monitor store notices. Its loop is never run, so nothing is sent.
    settings, clock = load_settings(alert_webhook="http://127.0.0.1/never-called"), time.time
    with closing(open_pipeline(settings)) as pipeline:
        pipeline.prepare()
        served = Served(pipeline, settings)
        monkeypatch.setattr(time, "time", lambda: clock() + served.later)
        yield served


def test_a_silence_fires_and_grows_without_being_evaluated_or_stored_again(served, monkeypatch):
    run = Run()
    served.post(*run.round(1))
    assert served.firing() == {}
    served.later = 901
    assert served.firing() == {("mnist", "federation_silent"): "mnist: nothing has arrived for 15 minutes."}
    served.firing()

    with monkeypatch.context() as patched:
        patched.delattr(AlertEvaluator, "evaluate")
        served.later = 6000
        assert list(served.firing().values()) == ["mnist: nothing has arrived for 100 minutes."]
        seconds = re.search(r'alert="federation_silent",federation="mnist"} (.*)', served.get("/metrics").text)[1]
        assert 6000 <= float(seconds) < 6060

    served.post(run.add("server", event("finish", 1)))
    assert served.firing() == {}
    assert [(one["state"], one["summary"][-12:]) for one in served.notices()] == [
        ("firing", " 15 minutes."),
        ("resolved", "100 minutes."),
    ]


def test_a_rejected_batch_fires_after_a_minute_and_resolves_after_an_hour_although_nothing_is_scored(served):
    run = Run()
    served.post(*run.round(1))
    served.firing()
    served.post(run.add("client-0", {"type": "energy"}))
    lost = []
    for served.later in (0, 30, 61, 3500, 3601):
        lost.append(("mnist", "telemetry_lost") in served.firing())
    assert lost == [False, False, True, True, False]


def test_while_a_runs_incidents_are_being_found_its_alerts_stand_and_the_others_go_on(served, monkeypatch):
    served.post(*troubled_run("long"))
    assert list(served.firing()) == [("long", "energy_rose")]

    served.restart()
    watcher, stop = served.pipeline.scorer.watcher, threading.Event()
    glance, is_found = watcher.glance, threading.Event()
    monkeypatch.setattr(
        watcher,
        "glance",
        lambda run, series: glance(run, series) if is_found.is_set() or run.federation != "long" else None,
    )
    loop = threading.Thread(target=served.monitor.run, args=[stop])
    loop.start()
    try:
        dirty = Run("dirty")
        served.post(*dirty.round(1, g_per_kwh=709), dirty.add("server", event("round_end", 1)))
        eventually(lambda: len(served.notices()) == 2)
        assert 'fedgauge_alert_signal_unknown{alert="energy_rose",federation="long"} 1' in served.get("/metrics").text
        is_found.set()
        eventually(lambda: 'signal{alert="energy_rose",federation="long"} 1' in served.get("/metrics").text)
    finally:
        is_found.set()
        stop.set()
        loop.join()
    assert [(one["federation"], one["state"]) for one in served.notices()] == [("long", "firing"), ("dirty", "firing")]


@pytest.mark.parametrize("table", ["federations", "scores", "parts"])
def test_a_damaged_federation_keeps_its_alerts_and_stops_no_other(served, table, caplog):
    served.post(*troubled_run("damaged"))
    served.firing()
    with closing(sqlite3.connect(served.settings.data_dir / "series.db")) as stored, stored:
        stored.execute(f"UPDATE {table} SET doc = x'00'")
    served.restart()
    dirty = Run("dirty")
    served.post(*dirty.round(1, g_per_kwh=709), dirty.add("server", event("round_end", 1)))

    assert set(served.firing()) == {("damaged", "energy_rose"), ("dirty", "sustainability_low")}
    assert [one["state"] for one in served.notices()] == ["firing", "firing"]
    assert "'damaged'" in caplog.text
    assert 'fedgauge_evaluation_failed{federation="damaged"} 1' in served.get("/metrics").text
    rows = {row["federation"]: row["troubles"] for row in served.get("/v1/overview").json()["federations"]}
    assert rows == {"damaged": ["energy_rose", "evaluation_failed"], "dirty": ["sustainability_low"]}


def test_a_run_that_is_deleted_while_it_is_watched_loses_its_alerts_and_metrics(served):
    served.post(*troubled_run("gone"), *Run("kept").round(1))
    served.firing()
    served.pipeline.delete("gone")
    assert served.firing() == {}
    assert served.get("/v1/alerts").json() == []
    assert "gone" not in served.get("/metrics").text
    assert [row["federation"] for row in served.get("/v1/federations").json()] == ["kept"]


@pytest.mark.parametrize(
    "route", ["report", "forecast", "rounds", "trend", "sites", "incidents", "totals", "statement", "table"]
)
def test_a_route_about_one_federation_does_not_list_the_others(served, monkeypatch, route):
    served.post(*Run().round(1), *Run("other").round(1))
    for method in ("federations", "federation_versions", "last_scores"):
        monkeypatch.delattr(type(served.pipeline.series), method)
    assert served.get(f"/v1/federations/mnist/{route}").status_code == 200


def test_the_metrics_are_compressed_only_if_that_is_asked_for(served):
    served.post(*Run().round(1))
    plain, zipped = (served.get("/metrics", headers={"Accept-Encoding": one}) for one in ("identity", "gzip"))
    assert (plain.headers.get("content-encoding"), zipped.headers["content-encoding"]) == (None, "gzip")
    assert [line.split(" ")[0] for line in zipped.text.splitlines()] == [
        line.split(" ")[0] for line in plain.text.splitlines()
    ]


def test_with_many_federations_the_idle_ones_skip_heartbeats_and_all_signals_share_one_time(served, monkeypatch):
    for name, value in (("_REFRESHED_PER_BEAT", 1), ("_STATUS_SECONDS", 0), ("_CHECK_SECONDS", 0)):
        monkeypatch.setattr(f"fedgauge.infra.alerting.monitor.{name}", value)
    busy, stop, calls = Run("busy"), threading.Event(), []
    served.post(*busy.round(1), *Run("a").round(1), *Run("b").round(1))
    served.firing()

    def publish_status(federations, rules, beat):
        calls.append((sorted(one.totals.federation for one in federations), beat.at_ns))
        if len(calls) == 1:
            served.post(*busy.round(2))
        if len(calls) > 1 and "a" in calls[-1][0]:
            stop.set()

    monkeypatch.setattr(served.pipeline, "publish_status", publish_status)
    served.monitor.run(stop)
    (everyone, first), *between, (again, last) = calls
    assert everyone == again == ["a", "b", "busy"]
    assert {(*names, at) for names, at in between if names} == {("busy", first)}
    assert [first < at < last for names, at in between if not names] == [True, True]
