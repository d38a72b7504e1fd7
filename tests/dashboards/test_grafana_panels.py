"""What Grafana's panels would draw, from a real InfluxDB. support/grafana_panels.cjs says how near that comes."""

import json
import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit
from zipfile import ZipFile

import pytest

from fedgauge.alert_settings import AlertSettings
from fedgauge.model.phases import PHASES
from fedgauge.scoring.alerts.health import HealthCheck
from support.batches import Run, energy, event, grid
from support.deployment import deployed
from support.environment import ROOT, eventually, run_json, service
from support.grafana import database, draw, exported
from support.troubled import Troubled

NAME = "it's a/b (v1.0) & $x #1 +%41"
GREY = "#8e8e8e"


def values(figures):
    return {name: one["value"] for name, one in figures.items()}


def looks(figures):
    return [(one["text"], one["colour"]) for one in figures.values()]


def texts(rows, *columns):
    return [tuple(row[name]["text"] for name in columns) for row in rows]


def lines(chart):
    """Each line of a chart, as its values by round."""
    rounds = chart["Round"]["values"]
    return {name: dict(zip(rounds, one["values"], strict=True)) for name, one in chart.items() if name != "Round"}


def test_the_demo_shows_in_full_with_the_reports_figures(cluster_env):
    env = cluster_env() | {"FEDGAUGE_BUDGET_G": "2"}
    report = run_json("demo", "--rounds", 12, "--no-probes", env=env)
    moved = run_json("rescore", "demo", "--move", "all=790", "--save", "coal", env=env)
    drawn, grams = draw(exported(env)), report["emissions_g"]
    overview, sustainability, variants = (drawn[name] for name in ("overview", "sustainability", "variants"))

    def per_round(column):
        return pytest.approx({row["round"]: row[column] for row in moved["per_round"]})

    stats = {title: list(values(one).values()) for title, one in overview["stat"].items()}
    assert 0 <= stats.pop("Age of the figures")[0] < 300
    assert stats == {
        "Trust": [report["trust_score"], report["bounds"][1]],
        "Trust, window": [report["window"]["trust_score"], report["window"]["bounds"][1]],
        "Coverage": [report["window"]["coverage"]],
        "Emitted": [grams["total"]],
        "Budget spent": [grams["total"] / 2],
        "Budget forecast": [grams["total"] / 2],
    }
    for title, field in (("Trust", "trust"), ("Sustainability", "pillar_sustainability")):
        chart = lines(overview["trend"][title])
        assert list(chart["window"]) == list(range(1, 13))
        for scope in ("window", "cumulative"):
            assert chart[scope] == per_round(f"before_{scope}_{field}")
        assert lines(variants["trend"][title]) == {"default": chart["window"], "@coal": per_round(f"window_{field}")}
    assert overview["trend"]["Trust"]["Round"]["range"] == [None, None]
    assert overview["trend"]["Trust"]["window"]["range"] == [0, 1]
    assert overview["trend"]["Trust"]["window, at most"]["values"][-1] == report["window"]["bounds"][1]

    stacked = lines(sustainability["trend"]["Emissions per round"])
    assert {phase: sum(one.values()) for phase, one in stacked.items()} == pytest.approx({p: grams[p] for p in PHASES})
    assert sustainability["trend"]["Emissions per round"]["training"]["unit"] == "massg"
    assert lines(sustainability["trend"]["Grid intensity by region"]).keys() == report["regions"].keys()
    efficiency = lines(sustainability["trend"]["Hardware efficiency"])
    sheet = report["factsheet"]["sustainability"]
    assert efficiency["client"][12] == pytest.approx(sheet["avg_power_performance_clients"])
    assert efficiency["server"][12] == pytest.approx(sheet["avg_power_performance_server"])
    assert [(row["Name"]["text"], row["CO2e"]["value"]) for row in overview["table"]["Heaviest sites"]] == sorted(
        ((site["name"], site["emissions_g"]["total"]) for site in report["sites"]), key=lambda site: -site[1]
    )
    listed = texts(overview["table"]["Incidents"], "Incident", "What happened")
    assert sorted(listed) == sorted((one["id"], one["summary"]) for one in report["incidents"]) != []

    totals = {row["profile"]["text"]: values(row) for row in variants["table"]["Over all rounds"]}
    emitted = lines(variants["trend"]["Emitted"])
    for name, one in (("default", report), ("@coal", moved)):
        assert (totals[name]["Trust"], totals[name]["Trust, at most"]) == (one["trust_score"], one["bounds"][1])
        assert totals[name]["Sustainability"] == one["pillars"]["sustainability"]["score"]
        assert totals[name]["Emitted"] == emitted[name][12] == pytest.approx(one["emissions_g"]["total"])
    assert texts(drawn["fleet"]["table"]["Runs"], "Run", "State", "Round") == [("demo", "finished", "12")]

    health = drawn["pipeline"]
    assert [looks(health["stat"][kind]) for kind in ("Missing", "Rejected")] == [[("0", "green")]] * 2
    assert looks(health["stat"]["Silent for"]) == [("0 s", "green")]
    assert {kind: set(one["values"]) for kind, one in health["timeseries"]["Telemetry faults"].items()} == {
        kind: {0} for kind in ("missing", "rejected", "repeated")
    }
    assert 0 <= max(health["timeseries"]["Lag"]["records"]["values"]) <= 2 * report["telemetry"]["batches"]


def finished(troubled):
    troubled.run.add("server", event("finish", troubled.number, 30))
    return troubled


def troubled_runs():
    """Runs from long ago, in the order of their arrival."""
    main = Troubled(["3", "007", "oslo", "lyon"], NAME).rounds(20).rounds(10, lyon={"kwh": 5.0}).rounds(10)
    main.rounds(6, oslo={"g_per_kwh": 700.0, "region": "PL"})
    for batch in main.run.batches:
        batch["name"] = batch["node"]
        if batch["events"][0]["round"] == 2:  # by a clock that is ahead of every other
            at = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
            batch["events"] = [one | {"at": at} for one in batch["events"]]
    main.run.add("lyon", grid(5000, 100.0), energy(5000, 0.5), name="lyon")  # a stray
    exposed = Troubled(federation="exposed").rounds(5, a={"differential_privacy": True})
    exposed.rounds(5, a={"differential_privacy": False})
    ended_badly = finished(Troubled(federation="ended badly").rounds(20).rounds(6, a={"g_per_kwh": 700.0}))
    lookalike = finished(Troubled(federation=NAME.replace(".", "x")).rounds(2))
    wide = Run("wide")
    for number in range(1, 1101):
        wide.add(f"site-{number}", grid(1, 100.0), energy(1, number / 1e6))
    wide.add("server", event("finish", 1))
    quiet = Troubled(federation="007").rounds(3)
    return [one.batches for one in (exposed.run, main.run, quiet.run, ended_badly.run, wide, lookalike.run)]


@pytest.fixture(scope="module")
def fleet(cluster_env, tmp_path_factory):
    env = cluster_env() | {"FEDGAUGE_ALERT_SUSTAINABILITY_BELOW": "0", "FEDGAUGE_ALERT_SUSTAINABILITY_DROP": "1"}
    files = exported(env)
    with deployed(env, tmp_path_factory.mktemp("fleet")) as deployment:
        for batches in troubled_runs():
            deployment.send(batches)
        deployment.settle()
        report, last = deployment.get(NAME, "report"), next(deployment.series.scores(NAME, "default", 46))
    # The service has written its last figures as it stopped.
    return SimpleNamespace(files=files, report=report, window=last.window, drawn=draw(files, federation=NAME))


def test_the_fleet_puts_the_runs_that_need_attention_first(fleet):
    rows = fleet.drawn["fleet"]["table"]["Runs"]
    assert texts(rows, "Run", "State", "Standing incidents", "Because of")[:4] == [
        ("exposed", "critical", "1", "protection_off"),
        (NAME, "warning", "1", "grid_dirtier"),
        ("007", "running", "0", ""),
        ("ended badly", "finished", "1", "grid_dirtier"),
    ]
    assert [row["State"]["colour"] for row in rows] == ["red", "orange", *["text"] * 4]
    assert rows[4]["Last batch"]["value"] >= rows[5]["Last batch"]["value"] > 1000 * (time.time() - 3600)
    main, report = values(rows[1]), fleet.report
    assert (main["Round"], main["Emitted"]) == (46, report["emissions_g"]["total"])
    assert (main["Trust"], main["Trust, at most"]) == (report["trust_score"], report["bounds"][1])
    assert rows[1]["Budget spent"]["text"] == "no budget"


def test_each_runs_link_names_it_and_the_list_has_it_however_old(fleet):
    rows = fleet.drawn["fleet"]["table"]["Runs"]
    for row in rows:
        (link,) = map(urlsplit, row["Run"]["links"])
        wanted = {"var-federation": [row["Run"]["text"]], "var-profile": ["default"]}
        assert (link.path, parse_qs(link.query)) == ("/d/fedgauge-overview", wanted)
    choices = fleet.drawn["overview"]["choices"]
    assert (sorted(choices["federation"]), len(rows)) == (sorted(row["Run"]["text"] for row in rows), 6)


def test_the_latest_figures_are_the_runs_whatever_a_clock_or_a_stray_says(fleet):
    overview, window = fleet.drawn["overview"], fleet.window
    # 46 rounds of four sites at 100 g, ten with 400 g more, six with 600 g more, and the stray's 50 g.
    assert overview["stat"]["Emitted"]["Emitted"]["value"] == pytest.approx(26_050)
    assert looks(overview["stat"]["Emitted"]) == [("26.1 kg", "text")]
    assert values(overview["stat"]["Trust, window"]) == {"score": window.trust_score, "at most": window.trust_ceiling}
    for chart in (*overview["trend"].values(), fleet.drawn["sustainability"]["trend"]["Emissions per round"]):
        assert chart["Round"]["values"] == list(range(1, 47))
    regions = lines(fleet.drawn["sustainability"]["trend"]["Grid intensity by region"])
    assert regions["CH"] == pytest.approx(dict.fromkeys(range(1, 47), 100))
    assert regions["PL"] == pytest.approx(dict.fromkeys(range(1, 41)) | dict.fromkeys(range(41, 47), 700))


def test_every_score_has_its_upper_end_and_nothing_unknown_is_green(fleet):
    overview, window = fleet.drawn["overview"], fleet.window
    assert [colour for _, colour in looks(overview["stat"]["Trust"])] == ["text", GREY]
    ends = {f"{name}, at most": window.ceilings[name] for name in window.pillars if name in window.ceilings}
    assert values(overview["bargauge"]["Pillars"]) == window.pillars | ends
    assert looks(overview["bargauge"]["Pillars"])[2:4] == [("no evidence", "blue"), ("1.00", GREY)]  # privacy
    assert overview["trend"]["Sustainability"]["window, at most"]["values"][-1] == window.ceilings["sustainability"]
    assert looks(overview["stat"]["Budget spent"]) == [("no budget", "text")]
    assert looks(overview["stat"]["Budget forecast"]) == [("none", "text")]


def test_a_run_lists_its_incidents_and_its_heaviest_sites(fleet):
    tables = fleet.drawn["overview"]["table"]
    assert texts(tables["Incidents"], "Name", "From round", "To round", "Excess") == [
        ("grid_dirtier", "41", "stands", "3.60 kg"),
        ("energy_rose", "21", "30", "4 kg"),
    ]
    heaviest = texts(tables["Heaviest sites"], "Name", "CO2e")
    assert heaviest[:2] == [("lyon", "8.65 kg"), ("oslo", "8.20 kg")]
    assert sorted(heaviest[2:4]) == [("007", "4.60 kg"), ("3", "4.60 kg")]


def test_the_heaviest_sites_may_all_be_beyond_those_with_a_tag(fleet):
    rows = draw(fleet.files, "overview", federation="wide")["overview"]["table"]["Heaviest sites"]
    assert texts(rows, "Name") == [(f"client/site-{number}",) for number in range(1100, 1080, -1)]


def test_an_incident_that_late_events_undo_leaves_the_list(cluster_env):
    from fedgauge.infra.influx.fleet import FleetPoints
    from fedgauge.infra.influx.series import InfluxSeries

    env, troubled = cluster_env(), Troubled().rounds(40)
    files, memory = exported(env), troubled.memory
    late = [one for one in troubled.run.batches if one["node"] == "a" and one["events"][0]["round"] > 20]
    listed = []
    with database(env) as influx:
        for batches in ([one for one in troubled.run.batches if one not in late], late):
            memory.feed(batches)
            InfluxSeries(influx).write(memory.federations())
            health = HealthCheck(memory, "default", AlertSettings(), memory.scorer.watcher).of_all(0)
            FleetPoints(influx, memory.scorer).publish(health, [])  # a new one, as after a restart
            listed.append(texts(draw(files, "overview")["overview"]["table"]["Incidents"], "Name"))
    assert listed == [[("dropouts_rose",)], []]


def test_the_fleet_comes_back_after_its_points_are_lost(cluster_env):
    from fedgauge.infra.influx.fleet import FleetPoints

    troubled = Troubled().rounds(20).rounds(6, a={"g_per_kwh": 700.0})
    (incident,), memory = troubled.incidents(), troubled.memory
    health = HealthCheck(memory, "default", AlertSettings(), memory.scorer.watcher).of_all(0)
    with database(cluster_env()) as influx:
        points = FleetPoints(influx, memory.scorer)
        points.publish(health, [])
        influx.query("DELETE FROM /^(run|incident)$/")
        points.publish(health, [])
        stored = influx.query('SELECT "troubles" FROM "run"') + influx.query('SELECT "id" FROM "incident"')
    assert [value for _, value in stored] == ["grid_dirtier", incident["id"]]


def test_a_month_long_run_is_a_few_hundred_true_points_with_its_worst_round(cluster_env):
    env, start = cluster_env(), int(time.time()) - 400 * 86_400

    def trust(round):
        return {54_321: 0.1, 70_002: -1}.get(round, 0.5 + round / 1e6)

    def points(round):
        tags, stamp, tested = f"federation=long,block={round // 1000}", (start + 26 * round) * 10**9, round % 10 == 0
        yield f"score,{tags},profile=default round={round},window_trust={trust(round)} {stamp}".encode()
        yield f"round,{tags} round={round},evaluation_g={int(tested)},total_g={1 + (round == 777)} {stamp}".encode()

    with database(env) as influx:
        influx.write(
            [b"federation,federation=long v=1", *(one for round in range(1, 100_001) for one in points(round))]
        )
    files = exported(env)
    whole = draw(files, "overview", "sustainability")
    drawn = lines(whole["overview"]["trend"]["Trust"])["window"]

    assert 500 <= len(drawn) <= 610
    assert {1, 54_321, 100_000} <= drawn.keys()
    assert max(later - earlier for earlier, later in pairwise(drawn)) <= 400
    assert drawn == {round: trust(round) for round in drawn}
    tests = lines(whole["sustainability"]["trend"]["Emissions per round"])["evaluation"]
    assert 777 in tests
    sample = [value for round, value in tests.items() if round % 1000]  # equal totals make each block's first the worst
    assert sum(sample) / len(sample) == pytest.approx(0.1, abs=0.02)

    narrow = draw(files, "overview", first="69900", last="70300")["overview"]["trend"]["Trust"]
    assert lines(narrow)["window"] == {round: trust(round) for round in range(69_900, 70_301)} | {70_002: None}


def test_the_first_releases_series_draw_and_gain_their_bounds_once_the_service_starts(cluster_env, tmp_path):
    from fedgauge.infra.influx.series import InfluxSeries

    with ZipFile(ROOT / "tests/formats/1.zip") as archive:
        stored = json.loads(archive.read("cluster.json"))["lines"]
    env = cluster_env() | {"FEDGAUGE_PROFILE": "default-v1"}
    files = exported(env)
    with database(env) as influx:
        influx.write(map(str.encode, stored))
        rows = list(InfluxSeries(influx).scores("mnist", "default"))
    whole = rows[-1].cumulative

    before = draw(files, federation="mnist", profile="default")
    overview = before["overview"]
    assert values(overview["stat"]["Trust"]) == {"score": whole.trust_score, "at least": None, "at most": None}
    assert overview["trend"]["Trust"]["Round"]["values"] == [row.round for row in rows]
    assert len(overview["table"]["Heaviest sites"]) == 4
    assert lines(before["variants"]["trend"]["Trust"]).keys() == {"default", "@clean"}
    assert looks(before["pipeline"]["stat"]["Silent for"]) == [("not watched", "text")]
    for board in ("fleet", "overview", "pipeline"):
        assert looks(before[board]["stat"]["Age of the figures"]) == [("scoring has stopped", "red")]

    with service("serve", "--port", 0, env=env, log=tmp_path / "log"):
        eventually(lambda: draw(files, "overview")["overview"]["stat"]["Trust"].get("at most", {}).get("value"))
    after = draw(files, federation="mnist")
    trust, pillars = after["overview"]["stat"]["Trust"], after["overview"]["bargauge"]["Pillars"]
    low, high = whole.bounds
    assert values(trust) == {"score": whole.trust_score, "at least": low, "at most": high}
    assert (whole.provisional, trust["score"]["colour"]) == (True, "text")
    assert values(pillars) == rows[-1].window.pillars
    assert "no evidence" in dict(looks(pillars))
    assert ("mnist",) in texts(after["fleet"]["table"]["Runs"], "Run")
    assert looks(after["fleet"]["stat"]["Age of the figures"])[0][1] == "green"
