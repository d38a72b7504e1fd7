"""No GET route writes, and each still answers for the present. No background loop runs unless a test runs it."""

import sqlite3
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from fastapi.routing import iter_route_contexts
from fastapi.testclient import TestClient

from fedgauge.infra.alerting.alerts import AlertEvaluator
from fedgauge.infra.alerting.monitor import Monitor
from fedgauge.infra.http.access import Access
from fedgauge.infra.http.api import create_app
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.scoring.listing import Listing
from fedgauge.scoring.overview import overview
from fedgauge.settings import load_settings
from fedgauge.transports.transport import Record
from support.batches import Run, event, lines, payload
from support.environment import eventually
from support.large import troubled_run


@pytest.fixture
def served():
    """The routes, over a run whose alerts are due to fire and have not been evaluated."""
    # The webhook makes the monitor store notices. Its loop is never run, so nothing is sent.
    settings = load_settings(budget_g=1, alert_webhook="http://127.0.0.1/never-called")
    with closing(open_pipeline(settings)) as pipeline:
        pipeline.prepare()
        monitor, run = Monitor(pipeline, settings), Run()
        app = create_app(pipeline.log, pipeline, settings, monitor, Access(settings, "127.0.0.1"), dict, lambda _: None)
        with TestClient(app, base_url="http://localhost") as client:

            def post(*batches):
                assert client.post("/v1/batches", content=lines(batches)).status_code == 200
                pipeline.catch_up(scores=True)

            post(*run.round(1, g_per_kwh=709), run.add("server", event("round_end", 1)))
            yield SimpleNamespace(app=app, client=client, get=client.get, post=post, run=run, monitor=monitor)


def run_once(monitor):
    stop = threading.Event()
    stop.set()
    monitor.run(stop)


def files(folder):
    """Each file's size and time of change. SQLite's readers mark themselves in the -shm files, which hold no data."""
    paths = [path for path in folder.rglob("*") if path.is_file() and not path.name.endswith("-shm")]
    return {path.name: (path.stat().st_size, path.stat().st_mtime_ns) for path in paths}


def states(alerts):
    return {alert["name"]: alert["state"] for alert in alerts}


def test_no_get_route_writes(served, data_dir):
    paths = [route.path_format for route in iter_route_contexts(served.app.routes) if "GET" in route.methods]
    assert {"/", "/metrics", "/v1/alerts", "/v1/federations/{federation}/forecast"} < set(paths)
    before = files(data_dir)
    for path in paths:
        assert served.get(path.format(federation="mnist")).status_code == 200, path
        assert files(data_dir) == before, f"GET {path} wrote"

    run_once(served.monitor)
    assert files(data_dir) != before, "there was nothing to write, so this test has shown nothing"


def test_the_overview_tells_a_run_in_trouble_from_one_that_fell_silent_and_puts_incidents_first(monkeypatch):
    settings = load_settings(alert_silent_seconds=60)
    with closing(open_pipeline(settings)) as pipeline:
        ended, planned = Run("ended"), Run("planned")
        batches = [*Run("silent").round(1), *troubled_run("troubled"), *ended.round(1)]
        batches.append(ended.add("server", event("finish", 1)))
        batches += [*planned.round(1), planned.add("server", event("config", 1, rounds=1), event("round_end", 1))]
        pipeline.log.send([Record(batch["federation"], payload(batch)) for batch in batches])
        pipeline.catch_up(scores=True)
        later = time.time() + 3600
        monkeypatch.setattr(time, "time", lambda: later)
        latest = Monitor(pipeline, settings).latest()

    listed = overview(latest.federations, latest.alerts, Listing())["federations"]
    assert [(row["federation"], row["state"], row["troubles"]) for row in listed] == [
        ("troubled", "warning", ["energy_rose"]),
        ("silent", "silent", []),
        ("ended", "finished", []),
        ("planned", "finished", []),
    ]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://localhost:3000", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://page.example", "Host": "page.example"}, 403),  # a name that was pointed at loopback
        ({"Origin": "http://localhost"}, 200),
        ({"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}, 200),
    ],
)
def test_only_the_services_own_page_may_accept_and_no_page_may_post_batches(served, headers, status):
    assert served.client.post("/v1/federations/mnist/incidents/budget-1/accept", headers=headers).status_code == status
    assert served.client.post("/v1/batches", content=lines(served.run.round(2)), headers=headers).status_code == 403


def test_the_answers_are_of_the_latest_batches(served):
    assert states(served.get("/v1/alerts").json()) == {"budget_spent": "firing", "sustainability_low": "firing"}

    served.post(*served.run.round(2))
    emitted = served.get("/v1/federations/mnist/report").json()["emissions_g"]["total"]
    assert served.get("/v1/federations/mnist/forecast").json()["emitted_g"] == emitted
    assert f'fedgauge_alert_signal{{alert="budget_spent",federation="mnist"}} {emitted}' in served.get("/metrics").text


def test_what_a_reader_has_seen_is_stored_and_notified_by_the_monitor(served, data_dir):
    served.get("/v1/alerts")
    served.post(served.run.add("server", event("finish", 1)))
    shown = served.get("/v1/alerts").json()
    assert states(shown) == {"budget_spent": "firing", "sustainability_low": "resolved"}

    run_once(served.monitor)
    assert served.get("/v1/alerts").json() == shown
    with closing(sqlite3.connect(data_dir / "alerts.db")) as stored:
        notices = stored.execute("SELECT json_extract(alert, '$.state') FROM notices ORDER BY id").fetchall()
    assert notices == [("firing",)] * 2 + [("resolved",)]


def test_alerts_are_served_while_another_process_holds_the_write_lock(served, data_dir):
    with closing(sqlite3.connect(data_dir / "alerts.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert states(served.get("/v1/alerts").json())["budget_spent"] == "firing"


def test_an_alert_is_stored_before_the_route_shows_it(served, data_dir):
    on_disk, stop = AlertEvaluator(data_dir, "default", [], notify=False), threading.Event()
    loop = threading.Thread(target=served.monitor.run, args=[stop])
    loop.start()
    try:
        first = eventually(on_disk.alerts)  # the loop has made a pass, and now waits for its next
        served.post(served.run.add("server", event("finish", 1)))
        shown = served.get("/v1/alerts").json()
        assert on_disk.alerts() == shown != first
    finally:
        stop.set()
        loop.join()
