import json
import signal
from pathlib import Path

import pytest

from support import grafana
from support.batches import Run, lines
from support.deployment import stores
from support.environment import eventually, http, run, run_json, service
from support.mock_server import answering
from support.prometheus import scraping

SCORES = {"sustainability_low", "sustainability_dropped"}


@pytest.mark.parametrize(("profile", "overall", "dirty"), [("default", 0.64, 645), ("default-v1", 0.74, 709)])
def test_a_dirty_grid_fires_and_resolves_in_all_three(cluster_env, tmp_path, profile, overall, dirty):
    env, federation = cluster_env() | {"FEDGAUGE_PROFILE": profile}, Run()
    run("grafana", "export", "out", env=env)
    rules = json.loads(Path("out/alerting/fedgauge.yaml").read_text())["groups"][0]["rules"]

    with (
        answering(200) as (hook, notices),
        stores(env) as deployment,
        service("up", "--port", 0, env=env | {"FEDGAUGE_ALERT_WEBHOOK": hook}, log=tmp_path / "log") as up,
        scraping(up.url, tmp_path, rule_files=["out/prometheus/rules.yaml"]) as promql,
    ):

        def firing():
            return [
                {alert["name"] for alert in http(f"{up.url}/v1/alerts")[1] if alert["state"] == "firing"},
                {
                    sample["metric"]["alertname"]
                    for sample in promql('ALERTS{alertstate="firing", federation="mnist"}') or []
                },
                {rule["title"] for rule in rules if grafana.firing(env, rule) == {"mnist"}},
            ]

        def train(rounds, g_per_kwh):
            deployment.feed([batch for number in rounds for batch in federation.round(number, g_per_kwh=g_per_kwh)])
            eventually(lambda: promql(f"fedgauge_round == {rounds[-1]}"))
            assert promql("fedgauge_age_seconds < 300")

        train(range(1, 201), 33)
        assert firing() == [set()] * 3
        train(range(201, 211), dirty)
        eventually(lambda: firing() == [SCORES | {"grid_dirtier"}] * 3)
        sustainability = eventually(
            lambda: promql('fedgauge_pillar_score{scope="cumulative", pillar="sustainability"}')
        )
        assert float(sustainability[0]["value"][1]) > overall

        # Six dirty rounds in ten score 0.51: above the threshold, and short of recovery.
        train(range(211, 216), 33)
        eventually(lambda: promql('fedgauge_alert_signal{alert="sustainability_low"} > 0.5 < 0.52'))
        eventually(lambda: promql("timestamp(ALERTS) > on (federation) group_left timestamp(fedgauge_round)"))
        up.send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: promql("max_over_time(up[4s]) == 0"))  # a few scrapes have failed
        finally:
            up.send_signal(signal.SIGCONT)
        eventually(lambda: promql("fedgauge_round"))
        eventually(lambda: "grid_dirtier" not in firing()[1])
        assert firing()[:2] == [SCORES] * 2

        train(range(216, 221), 33)
        eventually(lambda: firing() == [set()] * 3)
        eventually(lambda: len(notices) == 6)
        assert 0 <= grafana.signals(env, rules[-1])[None] < 300  # the heartbeat
    assert [json.loads(notice.body)["state"] for notice in notices] == ["firing"] * 3 + ["resolved"] * 3


def test_an_alert_survives_a_kill_and_ends_when_the_federation_is_marked_finished(tmp_path):
    federation = Run()
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        http(f"{up.url}/v1/batches", lines(federation.round(1, g_per_kwh=709) + federation.round(2, g_per_kwh=709)))
        before = eventually(lambda: http(f"{up.url}/v1/alerts")[1])
        up.kill()
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        assert http(f"{up.url}/v1/alerts")[1] == before
        last_event_at = run_json("report", "mnist")["last_event_at"]
        run("finish", "mnist", env={"FEDGAUGE_URL": up.url})
        eventually(lambda: [alert["state"] for alert in http(f"{up.url}/v1/alerts")[1]] == ["resolved"])
    assert run_json("report", "mnist")["last_event_at"] == last_event_at
