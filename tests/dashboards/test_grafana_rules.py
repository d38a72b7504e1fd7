"""The rules of Grafana and Prometheus when scoring stops, their texts, and what Grafana's login may do."""

import base64
import json
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlencode

import pytest

from fedgauge.alert_settings import AlertSettings
from fedgauge.dashboards.prometheus_rules import prometheus_rules
from fedgauge.infra.stack.servers import INFLUXDB
from fedgauge.scoring.alerts.health import HealthCheck, Heartbeat
from fedgauge.scoring.alerts.rules import alert_rules
from fedgauge.settings import load_settings
from support.batches import Run
from support.environment import http, program
from support.grafana import database, draw, exported, firing, rules_in, signals, source_in, with_environment
from support.local_stack import stack_on_own_ports
from support.memory import Memory
from support.prometheus import HOW

STOPPED = "Scoring has stopped, or cannot be reached. The other alerts keep their last state"


def test_without_the_service_the_heartbeat_fires_and_the_other_rules_keep_their_state(cluster_env):
    from fedgauge.infra.influx.points import status_points

    env, memory = cluster_env(), Memory().feed([*Run("a").round(1), *Run("b").round(1)])
    rules, beat = rules_in(exported(env)), Heartbeat(time.time_ns() - 9 * 10**9, 301.0, None)
    heartbeat, silent, at = rules.pop("scoring_stopped"), rules["federation_silent"], beat.at_ns / 1e9
    both = HealthCheck(memory, "default", AlertSettings(), memory.scorer.watcher).of_all(1234)
    with database(env) as influx:
        influx.write(status_points(both[:1], alert_rules(AlertSettings()), replace(beat, age_seconds=299.0)))
        assert firing(env, heartbeat) == set()
        influx.write(status_points(both[1:], alert_rules(AlertSettings()), beat))  # it changed after the last beat

    assert firing(env, heartbeat) == {None}
    assert (signals(env, heartbeat, at + 119), signals(env, heartbeat, at + 121)) == ({None: 301}, {})
    assert (heartbeat["noDataState"], heartbeat["execErrState"]) == ("Alerting", "Alerting")
    # Grafana would resolve the alert of a federation that left the range before the others.
    assert (signals(env, silent, at + 599), signals(env, silent, at + 601)) == ({"a": 1234, "b": 1234}, {})
    assert {(rule["noDataState"], rule["execErrState"]) for rule in rules.values()} == {("KeepLast", "KeepLast")}


def test_the_heartbeat_can_be_switched_off():
    files = exported({"FEDGAUGE_ALERTS_OFF": '["scoring_stopped"]'})
    assert files["alerting/fedgauge.yaml"]["deleteRules"] == [{"orgId": 1, "uid": "fedgauge-scoring_stopped"}]
    assert "scoring_stopped" not in json.dumps([rules_in(files), files["prometheus/rules.yaml"]])


def assert_in_prometheus(rule_file, series, expected):
    """Runs rules on some series, with one sample a minute. `expected` has a time, a rule's name and its alerts."""
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "alert_rule_test": [{"eval_time": at, "alertname": name, "exp_alerts": found} for at, name, found in expected],
    }
    Path("rules.yaml").write_text(json.dumps(rule_file))
    Path("test.yaml").write_text(json.dumps({"rule_files": ["rules.yaml"], "tests": [case]}))
    result = subprocess.run([program("promtool", HOW), "test", "rules", "test.yaml"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def alert(summary, **labels):
    return {"exp_labels": labels, "exp_annotations": {"summary": summary}}


@pytest.mark.full
def test_prometheus_says_that_scoring_has_stopped_and_holds_the_other_alerts_until_it_is_back():
    # The service is away from minute 10 to minute 70, and far behind from minute 80. One run had ended in minute 8.
    series = {
        "fedgauge_age_seconds": "1+0x9 stale _x59 1+0x9 1234+0x9",
        'fedgauge_batches_total{federation="a"}': "5+0x9 stale _x59 5+0x19",
        'fedgauge_batches_total{federation="ended"}': "5+0x9 stale _x59 5+0x19",
        'fedgauge_alert_signal{federation="a", alert="federation_silent"}': "1234.5+0x9 stale _x59 0+0x19",
        'fedgauge_alert_signal{federation="ended", alert="federation_silent"}': "1000+0x7 stale",
    }
    labels = {"federation": "a", "severity": "critical"}
    silent = alert("a has sent nothing for 1234 seconds", **labels)
    expected = [
        ("9m", "scoring_stopped", []),
        ("9m", "federation_silent", [silent]),
        ("11m", "scoring_stopped", [alert(STOPPED, severity="critical")]),
        ("11m", "federation_silent", [silent]),
        ("69m", "federation_silent", [alert("a had federation_silent firing when scoring stopped", **labels)]),
        ("69m", "trust_low", []),
        ("70m", "federation_silent", []),
        ("70m", "scoring_stopped", []),
        ("81m", "scoring_stopped", [alert("Scoring is 1234 seconds behind", severity="critical")]),
    ]
    assert_in_prometheus(prometheus_rules(AlertSettings()), series, expected)


@pytest.mark.full
def test_prometheus_holds_an_alert_while_its_signal_is_unknown_and_fires_none_for_that():
    series = {"fedgauge_age_seconds": "1+0x30"}
    for name, value in (("a", 0.25), ("b", 0.75)):
        labels = f'federation="{name}", alert="trust_low"'
        series[f'fedgauge_batches_total{{federation="{name}"}}'] = "5+0x30"
        series[f"fedgauge_alert_signal{{{labels}}}"] = f"{value}+0x4 stale _x14 0.75+0x9"
        series[f"fedgauge_alert_signal_unknown{{{labels}}}"] = "_x5 1+0x14 stale"
    held = alert("a had trust_low firing when scoring stopped", federation="a", severity="warning")
    expected = [("5m", "trust_low", [held]), ("19m", "trust_low", [held]), ("20m", "trust_low", [])]
    assert_in_prometheus(prometheus_rules(AlertSettings()), series, expected)


@pytest.mark.full
def test_grafanas_texts_have_plain_numbers_and_words_for_no_value():
    """Grafana expands them with Prometheus's own code, so promtool can too. Its map has the key arg0, and not B."""
    rules, cases = rules_in(exported()), {}
    for name, value, text in [
        ("federation_silent", "1234", "a has sent nothing for 1234 seconds"),
        ("budget_spent", "1234.567", "a has emitted 1234.57 times its carbon budget"),
        ("trust_low", "0.0000123", "a has a window trust score of 0.000, below 0.4"),
        ("trust_low", "NaN", "trust_low has no current figure"),
        ("trust_low", None, "trust_low has no current figure"),
        ("scoring_stopped", "1234", "Scoring is 1234 seconds behind"),
        ("scoring_stopped", None, STOPPED),
    ]:
        found = f'(query "vector({value})" | first)' if value else ""
        template = rules[name]["annotations"]["summary"].replace("$values.B", "$values.arg0")
        cases[f"case{len(cases)}"] = (f"{{{{ $values := args {found} }}}}{template}", text)
    made = [{"alert": key, "expr": "one", "annotations": {"summary": one}} for key, (one, _) in cases.items()]
    expected = [("0m", key, [alert(text, federation="a")]) for key, (_, text) in cases.items()]
    assert_in_prometheus({"groups": [{"name": "texts", "rules": made}]}, {'one{federation="a"}': "1"}, expected)


def basic(user, password):
    return {"Authorization": f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"}


def test_a_login_that_only_reads_serves_every_panel_and_can_change_nothing(cluster_installed, tmp_path):
    def with_logins(launch):
        command, config = INFLUXDB.command(launch), launch.folder / INFLUXDB.config
        config.write_text(config.read_text().replace("[http]", "[http]\nauth-enabled = true"))
        return command

    stack = stack_on_own_ports(tmp_path)
    stack.up(load_settings(), print, [replace(INFLUXDB, command=with_logins)])
    try:
        url, root = stack.status()["influxdb"].url, basic("root", "root")

        def status_of(statement, login):
            return http(f"{url}/query?db=fedgauge", urlencode({"q": statement}).encode(), headers=login)[0]

        status_of("CREATE USER root WITH PASSWORD 'root' WITH ALL PRIVILEGES", root)
        status_of("CREATE DATABASE fedgauge; CREATE USER viewer WITH PASSWORD 'a$b'", root)
        status_of("GRANT READ ON fedgauge TO viewer", root)
        http(f"{url}/write?db=fedgauge", b"federation,federation=mnist batches=1", headers=root)
        env = {"FEDGAUGE_INFLUX_URL": url, "FEDGAUGE_INFLUX_USER": "root", "FEDGAUGE_INFLUX_PASSWORD": "root"}
        env |= {"FEDGAUGE_GRAFANA_INFLUX_USER": "viewer", "FEDGAUGE_GRAFANA_INFLUX_PASSWORD": "a$b"}
        files = exported(env)
        source = with_environment(source_in(files), env)
        login = basic(source["user"], source["secureJsonData"]["password"])

        for statement in ("DROP DATABASE fedgauge", "DELETE FROM federation", "SELECT * INTO score FROM federation"):
            assert status_of(statement, login) == 403
        assert draw(files, headers=login)["overview"]["choices"]["federation"] == ["mnist"]
    finally:
        stack.down(purge=True)
