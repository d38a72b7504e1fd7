"""The stores' answers about all federations at once, and what Grafana is given while signals are unknown."""

import time
from contextlib import closing
from dataclasses import replace

import pytest

from fedgauge.alert_settings import AlertSettings
from fedgauge.infra.embedded.series import SqliteSeries
from fedgauge.scoring.alerts.health import HealthCheck, Heartbeat
from fedgauge.scoring.alerts.latest import present_scores
from fedgauge.scoring.alerts.rules import alert_rules
from fedgauge.scoring.scorer import present_score
from support.batches import Run, event
from support.environment import eventually
from support.grafana import database
from support.memory import Memory
from support.troubled import Troubled


@pytest.fixture(params=["embedded", pytest.param("InfluxDB", marks=pytest.mark.full)])
def series(request, data_dir):
    if request.param == "embedded":
        with closing((stored := SqliteSeries(data_dir)).database):
            yield stored
        return
    from fedgauge.infra.influx.series import InfluxSeries

    with database(request.getfixturevalue("cluster_env")()) as influx:
        yield InfluxSeries(influx)


def test_all_last_scores_are_those_that_are_read_singly_and_a_version_changes_with_its_row(series):
    run = Run()
    memory = Memory().feed([*run.round(1), *run.round(2), run.add("client-0", event("evaluation", 5000, accuracy=1))])
    (totals,), scores = memory.federations(), list(memory.scores())
    names = [f'it\'s "{number}", ü=1' for number in range(120)]
    series.write([replace(totals, federation=name) for name in names])
    # Without scores, with one or two rounds, and with a stray in another block.
    series.write_scores([replace(row, federation=name) for n, name in enumerate(names) for row in scores[: n % 4]])
    series.write_scores([replace(scores[1], federation=names[0], profile="other")])

    singly = {name: last for name in names if (last := present_score(series, name, "default"))}
    assert present_scores(series, "default") == singly
    assert (len(singly), {row.round for row in singly.values()}) == (90, {1, 2})

    before = series.federation_versions()
    series.write([replace(totals, federation=names[7], repeated_batches=1)])
    after = series.federation_versions()
    assert (set(before), [name for name in names if before[name] != after[name]]) == (set(names), [names[7]])


def test_grafanas_rules_keep_the_last_value_of_a_signal_that_is_unknown(cluster_env):
    from fedgauge.infra.influx.points import status_points

    troubled = Troubled().rounds(20).rounds(6, a={"g_per_kwh": 700.0})
    troubled.incidents()
    memory, rules = troubled.memory, alert_rules(AlertSettings())
    known, restarted = (HealthCheck(memory, "default", AlertSettings(), memory.scorer.watcher) for _ in range(2))
    known.of_all(0)
    restarted.look(0, scan=True)
    with database(cluster_env()) as influx:
        for check in (known, restarted):
            influx.write(status_points([check.health["mnist"]], rules, Heartbeat(time.time_ns(), 0, 0)))
        assert influx.query('SELECT count("telemetry_lost"), last("grid_dirtier") FROM "alert_signal"') == [[0, 2, 1]]


def test_grafanas_list_is_written_only_for_runs_that_change_and_none_holds_up_another(cluster_env, monkeypatch, caplog):
    from fedgauge.infra.influx import fleet

    busy = Run("busy")
    memory = Memory().feed(
        [batch for run in (Run("failing"), Run("long"), Run("idle"), busy) for batch in run.round(1)]
    )
    watcher, asked = memory.scorer.watcher, set()
    check, glance = HealthCheck(memory, "default", AlertSettings(), watcher), watcher.glance

    def troubled_glance(totals, series):
        asked.add(totals.federation)
        if totals.federation == "failing":
            raise ZeroDivisionError
        return None if totals.federation == "long" else glance(totals, series)

    monkeypatch.setattr(fleet, "_PASS_SECONDS", 0.5)
    with database(cluster_env()) as influx:
        points = fleet.FleetPoints(influx, memory.scorer)

        def published():
            check.of_all(0)
            with monkeypatch.context() as patched:
                patched.setattr(watcher, "glance", troubled_glance)
                points.publish(list(check.health.values()), [])
            return {
                name: rest
                for _, name, *rest in influx.query('SELECT "federation", "reached", "standing_incidents" FROM "run"')
            }

        eventually(lambda: published() == {"failing": [1, -1], "long": [1, -1], "idle": [1, 0], "busy": [1, 0]})
        asked.clear()
        memory.feed(busy.round(2))
        eventually(lambda: published()["busy"] == [2, 0])
    assert "idle" not in asked
    assert caplog.text.count("'failing'") == 1
