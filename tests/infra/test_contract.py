"""What holds for both pipelines, each run as the real `process` and `serve` commands."""

import json
import time
from random import Random

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fedgauge import Collector
from fedgauge.scoring.profile_files import load_profile
from support import recompute
from support.batches import Run, energy, event, grid, lines, payload, scenario_zero
from support.environment import eventually, http, run, run_json
from support.memory import Memory
from support.random_runs import disordered, random_run
from support.thesis import assert_matches, case


def test_scenario_zero_comes_out_from_events(deployment, federation):
    deployment.feed(scenario_zero(federation))

    assert (
        assert_matches(run_json("report", federation, "--profile", "default-v1", env=deployment.env), case("zero"))
        == 14
    )
    by_thesis = run_json("report", federation, "--profile", "thesis", env=deployment.env)
    assert by_thesis["profile_version"] == load_profile("thesis").version
    assert assert_matches(by_thesis, case("zero")) == 14


@pytest.mark.parametrize("seed", range(3))
def test_disordered_delivery_stores_exactly_the_rows_of_an_orderly_one(deployment, federation, seed):
    random = Random(seed)
    batches = random_run(random, federation)
    delivery = disordered(random, batches)
    for piece in (delivery[0::3], delivery[1::3], delivery[2::3]):
        deployment.feed(piece)

    expected, series = Memory().feed(batches), deployment.series
    assert list(series.rounds(federation)) == list(expected.rounds(federation))
    assert list(series.scores(federation, "default")) == list(expected.scores(federation))
    for dimension in ("site", "region"):
        assert series.parts(federation, dimension) == expected.parts(federation, dimension)
        for bounds in ((1, 99), (3, 7)):
            stored, wanted = (list(one.round_parts(federation, dimension, *bounds)) for one in (series, expected))
            assert stored == wanted
    report = deployment.get(federation, "report")
    assert report == expected.report(federation)
    assert report["emissions_g"] == pytest.approx(recompute.amounts(batches, range(99), "g"), rel=1e-12)


def test_an_open_round_is_served_while_it_runs_and_a_late_event_revises_it(deployment, federation):
    run = Run(federation)
    deployment.feed(
        [run.add("server", event("round_start", 1, selected=["a", "b"])), run.add("a", grid(1, 20), energy(1, 1.0))]
    )
    (first,) = deployment.get(federation, "rounds")
    assert (first["open"], first["participants"], first["emissions_g"]["total"]) == (True, 1, 20)

    deployment.feed([run.add("a", grid(2, 20), energy(2, 1.0))])
    deployment.feed([run.add("b", grid(1, 700), energy(1, 1.0))])
    rounds = deployment.get(federation, "rounds")
    assert [(row["open"], row["cumulative"]["emissions_g"]["total"]) for row in rounds] == [(False, 720), (True, 740)]


def test_invalid_records_are_kept_with_their_reason_and_the_stream_goes_on(deployment, federation):
    run = Run(federation)
    negative = run.add("a", energy(1, -1.0))
    garbage = b"\xff\xfe" + federation.encode()
    deployment.feed([*run.round(1), negative, garbage, b"", *run.round(2), negative])

    report = deployment.get(federation, "report")
    assert (report["rounds"], report["telemetry"]["rejected_batches"]) == (2, 1)
    letters = {row.payload: row for row in deployment.series.rejected(100)}
    assert letters[payload(negative)].reason.startswith("events.0.kwh: ")
    assert (letters[garbage].federation, letters[garbage].reason[:12]) == (None, "Invalid JSON")
    assert any(json.dumps(negative) == row["payload"] for row in run_json("rejected", env=deployment.env))


@pytest.mark.parametrize(
    "name", ["a b,c=d", 'it\'s "quoted"; DROP', "a/b|c?x#y%20", " <b>Zürich</b> 🌍 ", "$federation"]
)
def test_names_stay_text(deployment, name):
    run = Run(name)
    run.add(name, grid(1, 10, name), energy(1, 1.0), name=name)
    deployment.feed(run.batches)

    assert deployment.get(name, "report") == Memory().feed(run.batches).report(name)
    samples = [
        s for family in text_string_to_metric_families(http(f"{deployment.url}/metrics")[1]) for s in family.samples
    ]
    assert [s.value for s in samples if s.name == "fedgauge_round" and s.labels["federation"] == name] == [1]


def test_rounds_far_apart_and_wrong_clocks_are_all_kept(deployment, federation):
    run = Run(federation)
    clocks = {1: "1970-01-01T00:00:00Z", 999: "2199-01-01T00:00:00Z", 1000: "2026-01-01T00:00:00Z"}
    for number, at in (clocks | {1001: clocks[1000], 50_000_000: clocks[1000]}).items():
        run.add("a", energy(1, 1.0) | {"round": number, "at": at})
    deployment.feed(run.batches)

    assert [row["round"] for row in deployment.get(federation, "rounds")] == [1, 999, 1000, 1001, 50_000_000]
    assert [row["round"] for row in deployment.get(federation, "rounds?first=1000&limit=2")] == [1000, 1001]
    assert deployment.series.last_score(federation, "default").cumulative.energy_kwh["total"] == 5


def test_more_sites_than_can_be_tagged_are_all_kept(deployment, federation):
    run = Run(federation)
    deployment.feed(run.round(1, clients=1100))

    expected = Memory().feed(run.batches)
    assert list(deployment.series.round_parts(federation, "site", 1, 1)) == expected.parts(federation, "site", 1)
    assert deployment.get(federation, "report")["site_count"] == 1101


def test_collectors_reach_it_directly_and_by_http(deployment, federation, monkeypatch, tmp_path):
    for name, value in deployment.env.items():
        monkeypatch.setenv(name, value)
    with (
        Collector(federation, node="direct") as direct,
        Collector(federation, node="remote", url=deployment.url, data_dir=tmp_path / "remote") as remote,
    ):
        direct.sent(1, 100)
        remote.sent(1, 11)
        assert direct.flush(60)
        assert remote.flush(60)
    deployment.settle()

    assert deployment.get(federation, "report")["bytes"]["uplink"] == 111


def test_the_trend_keeps_the_worst_round_of_a_long_run(deployment, federation):
    run = Run(federation)
    for number in [*range(1, 31), *range(99_971, 100_001)]:
        run.round(number, clients=1, g_per_kwh=795 if 11 <= number <= 20 else 20)
    for batches, points in ((run.batches[:60], 30), (run.batches[60:], 3)):
        deployment.feed(batches)
        trend, rounds = deployment.get(federation, "trend"), deployment.get(federation, "rounds")

        assert (len(trend["round"]), trend["round"][-1], sum(trend["rounds"])) == (
            points,
            rounds[-1]["round"],
            len(rounds),
        )
        assert min(trend["window_sustainability"]) == rounds[19]["window"]["pillars"]["sustainability"]
        uplink = sum(grams * count for grams, count in zip(trend["uplink_g"], trend["rounds"], strict=True))
        assert uplink == pytest.approx(rounds[-1]["cumulative"]["emissions_g"]["uplink"])


def test_the_trend_of_some_rounds_is_of_just_those_and_of_single_ones_has_their_times(deployment, federation):
    run = Run(federation)
    for number in [*range(995, 1006), *range(29_995, 30_006)]:
        run.add("a", grid(number, 100), energy(number, number / 100))
    deployment.feed(run.batches)

    single = deployment.get(federation, "trend?first=999&last=1001")
    assert (single["round"], single["compute_g"]) == ([999, 1000, 1001], pytest.approx([999, 1000, 1001]))
    assert single["at"] == ["2026-03-02T02:39:00Z", "2026-03-02T02:40:00Z", "2026-03-02T02:41:00Z"]
    for last in (1900, 29_996):  # InfluxDB merges the second by block
        merged = deployment.get(federation, f"trend?first=998&last={last}")
        within = [*range(998, 1006), *range(29_995, last + 1)]
        grams = sum(mean * count for mean, count in zip(merged["compute_g"], merged["rounds"], strict=True))
        assert (sum(merged["rounds"]), grams) == (len(within), pytest.approx(sum(within)))
        assert set(merged["at"]) == {None}
    whole = deployment.get(federation, "trend")
    assert (whole["round"][-2:], whole["rounds"][-1]) == ([30_004, 30_005], 1)  # the open round stands apart
    assert deployment.get(federation, "trend?first=40000")["round"] == []


def test_the_overview_follows_the_pipeline(deployment, federation):
    deployment.feed(Run(federation).round(1))
    settled_at = time.time()

    def caught_up():
        found = http(f"{deployment.url}/v1/overview?federation={federation}")[1]
        return found["service"]["age_seconds"] < time.time() - settled_at - 0.5 and found

    found = eventually(caught_up)
    assert (found["service"]["has_caught_up"], found["service"]["waiting_batches"]) == (True, 0)
    assert found["federations"][0]["emissions_g"] == deployment.get(federation, "report")["emissions_g"]["total"]


def test_export_gives_each_counted_batch_once(deployment, federation):
    batches = scenario_zero(federation)
    deployment.feed([*batches, *batches[:5], batches[0] | {"seq": 0}, *Run("neighbour").round(1)])

    assert run("export", federation, env=deployment.env).stdout.encode() == lines(batches)
    assert federation in [row["federation"] for row in run_json("list", env=deployment.env)]
