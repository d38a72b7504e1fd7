import re
import subprocess
from types import SimpleNamespace

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from fedgauge.alert_settings import AlertSettings
from fedgauge.dashboards.prometheus import Exposition
from fedgauge.scoring.alerts.health import HealthCheck
from support.batches import Run, lines, scenario_zero
from support.environment import eventually, http, program, service
from support.memory import Memory
from support.prometheus import HOW, scraping


def test_the_kept_text_is_what_prometheus_client_would_write_and_follows_each_change():
    names, exposition = ['a "quoted", {odd} name', "größe=1", "plain"], Exposition()
    runs, memory = [Run(name) for name in names], Memory()
    check = HealthCheck(memory, "default", AlertSettings(budget_g=1e9), memory.scorer.watcher)
    for number, run in enumerate(2 * runs, 1):
        memory.feed(run.round(number), received_at=100)
        check.of_all(100)
        kept = list(check.health.values())
        text = exposition.text(kept, 100 + number, 7, 0.5)
        assert text == Exposition().text(kept, 100 + number, 7, 0.5)

    families = list(text_string_to_metric_families(text.decode()))
    assert generate_latest(SimpleNamespace(collect=lambda: families)) == text
    samples = [sample for family in families for sample in family.samples]
    assert {one.labels["federation"]: one.value for one in samples if one.name == "fedgauge_round"} == dict(
        zip(names, (4, 5, 6), strict=True)
    )
    assert [one.value for one in samples if one.labels.get("alert") == "federation_silent"] == [6] * 3


@pytest.mark.full
def test_a_real_prometheus_scrapes_the_reports_figures(tmp_path):
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        http(f"{up.url}/v1/batches", lines(scenario_zero('the "zero" run')))
        report = http(f"{up.url}/v1/federations/the%20%22zero%22%20run/report")[1]
        text = http(f"{up.url}/metrics")[1]
        lint = subprocess.run(
            [program("promtool", HOW), "check", "metrics"], input=text, text=True, capture_output=True
        )
        assert lint.returncode == 0, lint.stderr

        with scraping(up.url, tmp_path) as query:
            pillars = eventually(lambda: query('fedgauge_pillar_score{scope="cumulative"}'))
            (emitted,) = query('sum(fedgauge_emissions_grams{scope="cumulative"})')

    assert {sample["metric"]["federation"] for sample in pillars} == {'the "zero" run'}
    assert {sample["metric"]["pillar"]: float(sample["value"][1]) for sample in pillars} == {
        name: pillar["score"] for name, pillar in report["pillars"].items() if pillar["score"] is not None
    }
    assert float(emitted["value"][1]) == pytest.approx(report["emissions_g"]["total"])


@pytest.mark.full
def test_the_figures_age_while_batches_wait_and_are_fresh_once_they_are_scored(tmp_path):
    with service("serve", "--port", 0, log=tmp_path / "log") as serve:

        def age():
            return float(re.search(r"^fedgauge_age_seconds (.*)", http(f"{serve.url}/metrics")[1], re.MULTILINE)[1])

        http(f"{serve.url}/v1/batches", lines(scenario_zero("mnist")))
        eventually(lambda: age() > 3)
        with service("process", log=tmp_path / "process.log"):
            eventually(lambda: age() < 3)
