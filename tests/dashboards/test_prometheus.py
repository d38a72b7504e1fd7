import re
import subprocess

import pytest

from support.batches import lines, scenario_zero
from support.environment import eventually, http, program, service
from support.prometheus import HOW, scraping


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
