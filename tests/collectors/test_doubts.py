"""What a collector doubts is in the run's report, in words that give nothing of the site away."""

import math
from pathlib import Path

import pytest

from fedgauge import Collector
from support.environment import run
from support.logged import events, logged, report
from support.memory import metrics, outcome


@pytest.fixture(autouse=True)
def placed(monkeypatch):
    monkeypatch.setenv("FEDGAUGE_LOCATION", "CH")
    monkeypatch.setenv("FEDGAUGE_FLUSH_SECONDS", "60")


def caveats(data_dir):
    return [warning for warning in report(data_dir)["warnings"] if warning.startswith("At ")]


@pytest.mark.parametrize("role", ["client", "server"])
@pytest.mark.parametrize("later", [[math.nan, math.nan], [12, 35], [-0.1], [math.inf], ["high"]])
def test_a_result_that_cannot_be_used_is_no_evidence(data_dir, role, later):
    with Collector("mnist", role=role) as node:
        for round, accuracy in enumerate([0.9, *later], 1):
            node.evaluated(round, accuracy=accuracy, loss=0.5)
    result = report(data_dir)
    assert outcome(metrics(result)["performance"]) == {"value": None, "score": None, "source": None}
    assert result["factsheet"]["performance"]["test_loss_avg"] == 0.5
    assert ["The latest accuracy" in warning for warning in result["warnings"]] == [True]


def test_the_untrained_model_may_be_tested_in_round_0(data_dir, caplog):
    with Collector("mnist", role="server") as server:
        with server.evaluation(0):
            server.evaluated(0, accuracy=0.1)
        assert server.flush()
        assert metrics(report(data_dir))["performance"]["value"] == 0.1
        server.evaluated(1, accuracy=0.6)
    result = report(data_dir)
    assert (metrics(result)["performance"]["value"], result["last_round"], caplog.text) == (0.6, 1, "")
    assert (result["telemetry"]["missing_batches"], result["telemetry"]["rejected_batches"]) == (0, 0)


@pytest.mark.parametrize("rounds", [0, 1, 3])
@pytest.mark.parametrize("tested", [False, True])
def test_a_server_that_follows_no_round_finishes_the_run(data_dir, rounds, tested):
    with Collector("mnist", role="server") as server, Collector("mnist") as client:
        server.configure(rounds=10)
        for round in range(1, rounds + 1):
            client.sent(round, 1)
            if tested and round == 2:
                server.evaluated(round, accuracy=0.5)
    assert report(data_dir)["finished"]
    client.sent(rounds + 1, 1)
    assert client.flush()
    assert not report(data_dir)["finished"]


def test_a_collector_does_not_go_on_from_its_own_stray_round(data_dir):
    with Collector("mnist", role="server") as server:
        for round in (1, 2, 5000, 3):
            server.sent(round, 1)
        server.configure(algorithm="FedAvg")
    assert [one["round"] for one in events(data_dir, "config") + events(data_dir, "finish")] == [3, 3]


def test_a_meter_that_fails_is_in_the_report_of_each_span_that_it_touched(data_dir):
    def meter():
        if broken:
            raise OSError("/home/alice/plug")
        return 0.0

    broken = False
    a, b, later = (Collector("mnist", node=name, show_name=True, meter=meter) for name in "abc")
    with a, b, a.training(4), b.training(4):
        broken = True
    broken = False
    with later, later.training(5):
        pass
    assert caveats(data_dir) == ["At a, b, first in round 4: the own_meter meter failed, so CPU time stands in."]
    assert b"alice" not in b"".join(logged(data_dir))
    assert "CPU time stands in" in run("report", "mnist").stdout
    run("report", "mnist", "--html")
    assert "CPU time stands in" in Path("mnist-report.html").read_text()


@pytest.mark.parametrize(
    ("call", "caveat"),
    [
        (lambda client: client.dataset(iter(["alice"])), "dataset failed with TypeError"),
        (lambda client: client.configure(dp_epsilon=math.inf), "dp_epsilon must be a number"),
        (lambda client: client.training(1, samples=-1), "samples must be a whole number"),
        (lambda client: client.move("alice's house"), "move failed with SettingsError"),
        (lambda client: (client.move("DE-BY"), client.sent(1, 1)), "has no figure of its own, so DE's is used"),
    ],
    ids=["a call", "a plan", "a count", "a move", "a country's figure"],
)
def test_what_was_left_out_or_assumed_is_in_the_report_once(data_dir, call, caveat):
    with Collector("mnist") as client:
        for _ in range(3):
            call(client)
    assert [caveat in one for one in caveats(data_dir)] == [True]
    assert len(events(data_dir, "caveat")) == 1
    assert b"alice" not in b"".join(logged(data_dir))


def test_a_series_that_has_no_value_for_now_is_in_the_report(data_dir, tmp_path):
    (tmp_path / "grid.csv").write_text("time,g_per_kwh\n2020-01-01 10:00,100\n2020-01-01 11:00,200\n")
    with Collector("mnist", grid_series=tmp_path / "grid.csv") as client:
        client.sent(1, 1)
    assert any("has no value for some times, so 3" in caveat for caveat in caveats(data_dir))
    assert any("grid.csv" in caveat for caveat in caveats(data_dir))
    assert tmp_path.name.encode() not in b"".join(logged(data_dir))


def test_a_peer_that_only_tests_the_model_still_finishes_its_part(data_dir):
    with Collector("mnist", role="peer") as peer, peer.evaluation(2):
        pass
    assert report(data_dir)["finished"]
