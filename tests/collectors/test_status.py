"""`Collector.status`: a loop stops itself wherever it sends, and the figures end as the report's."""

import _thread
import json
import os
import pickle
import re
import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgauge import Collector, SettingsError
from fedgauge.collectors.delivery.spool import Spool
from fedgauge.collectors.frameworks.site import FrameworkSite
from fedgauge.collectors.published import Published, Usage
from fedgauge.collectors.relay.formats import Note
from fedgauge.collectors.status.estimate import learn
from fedgauge.collectors.status.folder import FolderSource
from fedgauge.collectors.status.influx import InfluxSource
from fedgauge.collectors.status.totals import Totals
from fedgauge.errors import UnavailableError
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.settings import load_settings
from fedgauge.transports.folder import FolderLog
from fedgauge.transports.transport import Record
from support.batches import Run, energy, grid, payload
from support.deployment import deployed
from support.environment import ROOT, eventually, http, python, run, run_json, service
from support.mock_server import answering, serving

# At 100 g/kWh and the default energy of a byte, this many bytes emit a gram.
GRAM = round(1 / (100 * 2.24e-10))
READ, WRITE, LIMITED, SITE, OTHERS = (f"the token of {name:>10}" for name in ("all", "writers", "mnist", "a", "others"))
FIGURES = ("emissions_g", "energy_kwh", "round", "budget_g", "remaining_g", "budget_spent", "age_seconds")


def client(name="mnist", node="a", **settings):
    return Collector(name, node=node, location="here", g_per_kwh=100, watts=0.001, **settings)


def loop(collector, first=1):
    """Emits a gram a round, as fast as it can. Returns the round in which it stopped."""
    for round in range(first, first + 200):
        with collector.training(round):
            pass
        collector.sent(round, GRAM)
        if collector.status()["budget_spent"]:
            return round
    return None


def elsewhere(grams, name="mnist", node="far"):
    """Another process emits some grams."""
    if (child := os.fork()) == 0:
        try:
            with client(name, node) as other:
                other.sent(1, grams * GRAM)
                other.flush(60)
        finally:
            os._exit(0)
    os.waitpid(child, 0)


def when(collector, **expected):
    """The status, once it has these values."""
    wanted = {key: pytest.approx(one, rel=1e-5) if key.endswith("_g") else one for key, one in expected.items()}
    return eventually(lambda: (now := collector.status()) and {key: now[key] for key in wanted} == wanted and now)


def assert_stops_with_the_federation(name="mnist", env=None):
    """With a budget of 20.5 g, of which another process has emitted 12."""
    elsewhere(12, name)
    with client(name) as ours:
        when(ours, covers="federation", emissions_g=12, budget_g=20.5, remaining_g=8.5, budget_spent=False)
        assert loop(ours) == 9
        assert ours.flush(60)
        eventually(lambda: run_json("report", name, env=env)["bytes"]["uplink"] == 21 * GRAM)
        report = run_json("report", name, env=env)
        # A read that has all of the loop's batches too, and so must add nothing.
        (poller,) = ours._publisher.contributor.account.pollers.values()
        eventually(lambda: ours.status() and poller.known.totals.emissions_g > 20.9)
        now = ours.status()
    for key in ("emissions_g", "energy_kwh"):
        assert now[key] == pytest.approx(report[key]["total"], rel=1e-12)
    assert (now["round"], now["remaining_g"], now["budget_spent"], now["reason"]) == (9, 0, True, None)


@pytest.fixture
def budget(monkeypatch):
    monkeypatch.setenv("FEDGAUGE_BUDGET_G", "20.5")


def setenv(monkeypatch, **settings):
    for name, value in settings.items():
        monkeypatch.setenv(f"FEDGAUGE_{name.upper()}", value)


def test_the_documented_loop_stops_in_the_round_that_passes_the_budget():
    page = (ROOT / "docs/collector.md").read_text()
    code = re.search(r"## Stopping at a budget.*?```python\n(.*?)```", page, re.DOTALL)[1]
    last = int(
        python(f"from fedgauge import Collector\ntrain = dict\n{code}print(round)", {"FEDGAUGE_BUDGET_G": "1"}).stdout
    )
    report = run_json("report", "mnist")
    total = report["emissions_g"]["total"]
    assert report["rounds"] == last + 1
    assert total - report["emissions_g"]["uplink"] / report["rounds"] <= 1 < total


def test_a_loop_stops_in_the_data_folder_without_a_service(budget):
    assert_stops_with_the_federation()


def test_a_loop_stops_in_the_data_folder_beside_a_service(budget, tmp_path):
    with service("up", "--port", 0, log=tmp_path / "up.log"):
        assert_stops_with_the_federation()


def test_a_loop_stops_over_http_at_the_services_budget(tmp_path, monkeypatch):
    env = {"FEDGAUGE_DATA_DIR": str(tmp_path / "far"), "FEDGAUGE_BUDGETS_G": '{"a/b ..?": 20.5}'}
    with service("up", "--port", 0, env=env, log=tmp_path / "up.log") as up:
        setenv(monkeypatch, url=up.url)
        assert_stops_with_the_federation("a/b ..?")


@pytest.fixture
def guarded(tmp_path, monkeypatch):
    """A service with a budget and every kind of token. Collectors have the write token."""
    limited = [{"token": LIMITED, "federation": "mnist"}, {"token": SITE, "federation": "mnist", "site": "a"}]
    env = {"FEDGAUGE_DATA_DIR": str(tmp_path / "far"), "FEDGAUGE_BUDGET_G": "20.5", "FEDGAUGE_READ_TOKEN": READ}
    env["FEDGAUGE_READ_TOKENS"] = json.dumps(limited)
    env["FEDGAUGE_WRITE_TOKENS"] = json.dumps({"mnist": WRITE, "other": OTHERS})
    with service("up", "--port", 0, env=env, log=tmp_path / "up.log") as up:
        setenv(monkeypatch, url=up.url, token=WRITE)
        yield up.url


def test_a_loop_stops_with_a_token_that_is_limited_to_its_federation(guarded, monkeypatch):
    setenv(monkeypatch, status_token=LIMITED)
    assert_stops_with_the_federation(env={"FEDGAUGE_TOKEN": READ})
    assert LIMITED.encode() not in pickle.dumps(client())

    def status(name, token):
        return http(f"{guarded}/v1/federations/{name}/totals", token=token)[0]

    assert [status("mnist", token) for token in (None, WRITE, SITE, LIMITED, READ)] == [401, 401, 403, 200, 200]
    assert [status("other", token) for token in (SITE, LIMITED, READ)] == [403, 404, 200]


@pytest.mark.parametrize("token", [WRITE, SITE, "a token that nobody has"])
def test_without_the_right_to_read_a_loop_stops_on_its_own_emissions_and_says_so(guarded, budget, monkeypatch, token):
    elsewhere(12)
    setenv(monkeypatch, status_token=token)
    with client() as ours:
        ours.sent(1, GRAM)
        now = eventually(lambda: "Set status_token" in (now := ours.status())["reason"] and now)
        assert (now["covers"], now["emissions_g"]) == ("process", pytest.approx(1))
        assert (now["remaining_g"], now["budget_spent"], now["age_seconds"]) == (None, None, None)
        assert loop(ours, first=2) == 21


def test_traffic_is_priced_as_the_service_prices_it(tmp_path, monkeypatch):
    env = {"FEDGAUGE_DATA_DIR": str(tmp_path / "far"), "FEDGAUGE_KWH_PER_BYTE": "1.12e-10", "FEDGAUGE_BUDGET_G": "90"}
    with service("up", "--port", 0, env=env, log=tmp_path / "up.log") as up:
        setenv(monkeypatch, url=up.url, budget_g="5.2")
        with client() as ours:
            nothing = when(ours, covers="federation", budget_g=5.2, remaining_g=5.2, budget_spent=False)
            assert (nothing["emissions_g"], nothing["energy_kwh"], nothing["round"]) == (None, None, None)
            assert loop(ours) == 11


def test_the_last_totals_stand_while_the_service_is_away(tmp_path, monkeypatch, budget):
    with service("up", "--port", 0, env={"FEDGAUGE_DATA_DIR": str(tmp_path / "far")}, log=tmp_path / "up.log") as up:
        setenv(monkeypatch, url=up.url, flush_seconds="0")
        elsewhere(12)
        ours = client()
        when(ours, emissions_g=12)
    with ours:
        before = eventually(lambda: (now := ours.status())["reason"] and now)
        assert loop(ours) == 9
        after = ours.status()
    assert (after["covers"], "Cannot reach" in after["reason"]) == ("federation", True)
    assert after["age_seconds"] > before["age_seconds"]


@pytest.mark.parametrize(
    ("status", "body", "reason"),
    [
        (404, b'{"detail": "Not Found"}', "its release is too old"),
        (200, b"<html>Log in</html>", "not as a fedgauge service"),
        (200, b"{}", "not as a fedgauge service"),
        (200, b'{"budget_spent": false, "emissions_g": "lots"}', "not as a fedgauge service"),
        (200, b'{"budget_spent": false, "emissions_g": NaN}', "not as a fedgauge service"),
        (503, b'{"detail": "The store is away."}', "The store is away."),
    ],
)
def test_another_servers_answer_is_never_taken_for_the_totals(monkeypatch, status, body, reason):
    with answering(status, body) as (url, _):
        setenv(monkeypatch, status_url=url)
        with client() as ours:
            assert eventually(lambda: reason in (now := ours.status())["reason"] and now)["covers"] == "process"


def test_a_server_that_never_answers_holds_up_neither_the_loop_nor_the_exit():
    code = (
        "from fedgauge import Collector\nclient = Collector('mnist', location='here', g_per_kwh=100)\n"
        f"for round in range(1, 100):\n client.sent(round, {GRAM})\n if client.status()['budget_spent']: break\n"
        "print(round, client.status()['reason'])"
    )
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {"FEDGAUGE_URL": f"http://127.0.0.1:{silent.getsockname()[1]}", "FEDGAUGE_FLUSH_SECONDS": "0"}
        ended = python(code, env | {"FEDGAUGE_BUDGET_G": "20.5"})
    # A request that had been waited for would have ended in a failure.
    assert (ended.stdout, ended.stderr) == ("21 The federation's totals have not been read yet.\n", "")


@pytest.mark.parametrize("through", ["influx_url", "status_url"])
def test_a_loop_stops_on_kafka(cluster_env, tmp_path, monkeypatch, through):
    env = cluster_env() | {"FEDGAUGE_BUDGET_G": "20.5"}
    with deployed(env, tmp_path) as deployment:
        known = (
            env if through == "influx_url" else {name: env[name] for name in ("FEDGAUGE_URL", "FEDGAUGE_TOPIC_PREFIX")}
        )
        for name, value in known.items():
            monkeypatch.setenv(name, value)
        if through == "status_url":
            setenv(monkeypatch, status_url=deployment.url)
        assert_stops_with_the_federation("it's, a=b", env)


def test_with_kafka_alone_a_loop_stops_on_its_own_emissions_and_says_what_to_set(cluster_env, monkeypatch, budget):
    env = cluster_env()
    setenv(monkeypatch, url=env["FEDGAUGE_URL"], topic_prefix=env["FEDGAUGE_TOPIC_PREFIX"])
    with client() as ours:
        assert loop(ours) == 21
        assert (ours.status()["covers"], "Set status_url" in ours.status()["reason"]) == ("process", True)


def test_influxdbs_refusal_is_the_reason_without_its_password():
    with answering(200, b'{"results": [{"error": "no user has hunter2"}]}') as (url, requests):
        settings = load_settings(influx_url=url, influx_user="site", influx_password="hunter2")
        with pytest.raises(UnavailableError, match=r"no user has \*\*\*"):
            InfluxSource("mnist", settings).read()
    assert requests[0].headers["Authorization"] == "Basic c2l0ZTpodW50ZXIy"


def test_a_relayed_site_does_not_take_its_empty_data_folder_for_the_federations():
    site = FrameworkSite(
        Note(federation="mnist", node="a" * 16, round=1, phase="training", turn=1, received={}), relay=True
    )
    site.collector.sent(1, GRAM)
    now = site.collector.status()
    assert (now["covers"], "sends through its server" in now["reason"], now["emissions_g"] > 0) == (
        "process",
        True,
        True,
    )


def test_the_first_answer_has_all_of_the_processs_collectors_and_nothing_that_is_rejected(budget):
    with client() as one, client(node="b") as two, Collector("mnist", role="server", g_per_kwh=300) as server:
        one.sent(1, GRAM)
        two.sent(2, GRAM)
        server.sent(1, GRAM)
        for round, size in ((0, GRAM), (1.5, GRAM), (None, GRAM), (1, -1), (1, 0.5), (1, None)):
            one.sent(round, size)
        with client("another") as another:
            another.sent(7, GRAM)
        assert server.status() == {
            "covers": "process",
            "emissions_g": pytest.approx(5),
            "energy_kwh": pytest.approx(0.03),
            "round": 2,
            "budget_g": 20.5,
            "remaining_g": None,
            "budget_spent": None,
            "age_seconds": None,
            "reason": "The federation's totals have not been read yet.",
        }
        when(server, covers="federation", emissions_g=5, round=2)


def test_computing_counts_with_its_pue_and_each_grid():
    with Collector("mnist", location="ZA", watts=500, pue=1.5) as ours:
        for round, place in enumerate(("CH", "PL"), 1):
            with ours.training(round):
                ours.move(place)
        first = ours.status()
    report = run_json("report", "mnist")
    assert (first["covers"], first["budget_g"], first["budget_spent"]) == ("process", None, None)
    for key in ("emissions_g", "energy_kwh"):
        assert first[key] == pytest.approx(report[key]["total"], rel=1e-9, abs=0)


def test_a_collector_for_each_round_stops_too(budget):
    def round_is_last(round):
        with client() as ours:
            ours.sent(round, GRAM)
            return ours.status()["budget_spent"]

    assert next(filter(round_is_last, range(1, 100))) == 21


def test_a_run_that_is_deleted_and_run_again_has_its_whole_budget(budget):
    with client() as first:
        assert loop(first) == 21
        when(first, covers="federation")
    run("delete", "mnist", "--yes")
    with client() as second:
        assert not second.status()["budget_spent"]
        assert loop(second) == 21
        when(second, covers="federation", emissions_g=21)


def test_an_open_collector_learns_that_its_run_was_deleted(budget):
    with client() as ours:
        assert loop(ours) == 21
        assert ours.flush(60)
        run("delete", "mnist", "--yes")
        assert when(ours, budget_spent=False)["emissions_g"] is None


def test_a_forked_child_and_a_pickle_read_for_themselves(budget):
    with client() as ours:
        ours.sent(1, 12 * GRAM)
        when(ours, covers="federation")
        if (child := os.fork()) == 0:
            code = 0
            try:
                assert ours.status()["emissions_g"] is None
                when(ours, emissions_g=12)
                code = loop(ours, first=2)
            finally:
                os._exit(code)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 10
        when(ours, emissions_g=21, budget_spent=True)
        Path("pickled").write_bytes(pickle.dumps(ours))
    python(
        "import pickle, time\nours = pickle.load(open('pickled', 'rb'))\n"
        "while not ours.status()['budget_spent']: time.sleep(0.01)"
    )


def test_only_a_program_that_asks_has_the_imports_and_the_thread_and_close_gives_all_back():
    code = """
import os, sys, threading, time
from fedgauge import Collector
def held(): return threading.active_count(), len(os.listdir("/proc/self/fd"))
def has(): return "fedgauge.collectors.status" in sys.modules, "fedgauge-status" in str(threading.enumerate())
before = held()
with Collector("mnist", location="CH") as client:
    with client.training(1):
        client.sent(1, 5)
    print(*has())
    while client.status()["covers"] != "federation": time.sleep(0.01)
    print(*has())
while held() != before: time.sleep(0.01)
"""
    assert python(code).stdout.split() == ["False", "False", "True", "True"]


def test_it_answers_while_every_lock_is_held(budget, data_dir):
    with client() as ours:
        ours.sent(1, 21 * GRAM)
        assert ours.flush(60)
        with closing(sqlite3.connect(data_dir / "log.db")) as log, ours._publisher.contributor.account.lock:
            log.execute("BEGIN EXCLUSIVE")
            assert ours.status()["budget_spent"]


def test_it_never_raises_without_a_thread_or_an_import(budget, monkeypatch):
    def refuse(*_):
        raise RuntimeError("can't start new thread")

    with client() as ours:
        ours.sent(1, 21 * GRAM)
        with monkeypatch.context() as patch:
            patch.setattr(_thread, "start_new_thread", refuse)
            alone = ours.status()
            patch.setitem(sys.modules, "fedgauge.collectors.status.answer", None)
            failed = ours.status()
        assert (alone["budget_spent"], "can't start new thread" in alone["reason"]) == (True, True)
        assert (failed.keys(), {failed[key] for key in FIGURES}) == (alone.keys(), {None})
        when(ours, covers="federation")


def test_a_damaged_series_is_the_reason_and_is_left_as_it_is(data_dir):
    (data_dir / "series.db").write_bytes(b"no database" * 100)
    with client() as ours:
        assert eventually(lambda: "Cannot use" in (now := ours.status())["reason"] and now)["covers"] == "process"
    assert (data_dir / "series.db").read_bytes() == b"no database" * 100


def test_a_wrong_status_url_fails_at_construction(monkeypatch):
    setenv(monkeypatch, status_url="kafka://127.0.0.1:9")
    with pytest.raises(SettingsError, match="FEDGAUGE_STATUS_URL"):
        client()


def test_the_folders_totals_count_each_batch_once_wherever_it_is(data_dir):
    """Counted and pruned, in the log, repeated, late, invalid, or left in the spool by a process that was killed."""
    made = Run()
    batches = [payload(made.add("a", grid(n, 100), energy(n, 2.0**n))) for n in range(1, 9)]
    settings = load_settings(log_retention_days=1e-12)
    source = FolderSource("mnist", settings)

    def send(*numbers):
        with closing(FolderLog(data_dir)) as log:
            log.send([Record("mnist", batches[n - 1]) for n in numbers] + [Record("mnist", b'{"federation": "mnist"}')])
            log.send([Record("other", payload(one)) for one in Run("other").round(1)])

    def count():
        with closing(open_pipeline(settings)) as pipeline:
            pipeline.catch_up(scores=False)

    def found():
        totals = source.read()
        assert (totals.emissions_g, totals) == (100 * totals.energy_kwh, FolderSource("mnist", settings).read())
        return [n for n in range(1, 9) if int(totals.energy_kwh) >> n & 1], totals.round

    assert (found(), list(data_dir.glob("*.db"))) == (([], 0), [])
    send(1, 2, 1)
    assert found() == ([1, 2], 2)
    count()
    send(2, 6, 4, 6, 4)
    assert found() == ([1, 2, 4, 6], 6)
    count()
    send(3, 4, 3)
    assert found() == ([1, 2, 3, 4, 6], 6)
    with closing(Spool.of(data_dir, "mnist")) as spool:
        spool.extend("mnist", [batches[5], batches[7]], local=True)
    assert found() == ([1, 2, 3, 4, 6, 8], 8)
    send(5, 7, 8)
    assert found() == ([*range(1, 9)], 8)
    count()
    assert found() == ([*range(1, 9)], 8)


@given(st.lists(st.tuples(st.sampled_from(["ours", "theirs", "count", "read"]), st.integers(1, 9)), max_size=40))
def test_the_estimate_never_passes_the_truth_or_falls_and_ends_as_the_truth(steps):
    ours, theirs, counted, waiting, known, before = 0, 0, 0, [], None, 0
    for step, size in [*steps, ("count", 100), ("read", 0)]:
        if step in ("ours", "theirs"):
            ours, theirs = (ours + size, theirs) if step == "ours" else (ours, theirs + size)
            waiting.append(size)
        elif step == "count":
            counted, waiting = counted + sum(waiting[:size]), waiting[size:]
        else:
            known = learn(known, Totals(counted, counted), 0, Published(begun=Usage(ours, ours)), None, 0)
        estimate = ours + (known.rest[1] if known else 0)
        assert max(before, ours) <= estimate <= ours + theirs
        before = estimate
    assert estimate == ours + theirs


def test_what_was_delivered_and_never_counted_leaves_the_estimate():
    def respond(request):
        totals = {"energy_kwh": 0.01, "emissions_g": 1, "budget_spent": None, "lag_seconds": 0.1}
        return 200, json.dumps({"stored": request.body.count(b"\n")} if request.body else totals).encode(), ()

    with serving(respond) as (url, _), client(url=url) as ours:
        ours.sent(1, 5 * GRAM)
        when(ours, emissions_g=1)
