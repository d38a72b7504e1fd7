"""The docs' examples run, and their references are complete."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from fedgauge.cli.main import app
from fedgauge.dashboards.prometheus import METRICS
from fedgauge.scoring.alerts.rules import alert_rules
from fedgauge.scoring.profile_files import load_profile
from fedgauge.settings import Settings, load_settings
from support.environment import ROOT, python, run_json
from support.memory import Memory

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_readmes_training_loop_gives_a_report():
    set_up = "from sklearn import datasets, linear_model\nx, y = datasets.load_iris(return_X_y=True)\n"
    python(set_up + "model = linear_model.RidgeClassifier()\n" + example("README.md", "python"))
    report = run_json("report", "mnist")
    assert (report["rounds"], report["bytes"]["uplink"]) == (3, 3 * 12 * 8)
    assert report["emissions_g"]["training"] > 0


def test_the_example_batch_fits_the_schema_and_counts():
    batch = json.loads(example("docs/wire-format.md", "json"))
    schema = json.loads((ROOT / "docs/batch.schema.json").read_text())
    jsonschema.validate(batch, schema)
    assert Memory().feed([batch]).report()["emissions_g"]["uplink"] == pytest.approx(22_920_000 * 2.24e-10 * 32.87)

    batch["events"][2]["kwh"] = -1
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(batch, schema)


def test_the_example_profile_and_settings_load():
    Path("ours.toml").write_text(example("docs/profiles.md", "toml"))
    Path("fedgauge.toml").write_text(example("docs/settings.md", "toml"))
    assert (load_profile("ours.toml").pillars["sustainability"].weight, load_settings().budget_of("mnist")) == (2, 5000)


def test_generated_pages_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/generate_docs.py", tmp_path], check=True)
    for name in ("metrics.md", "batch.schema.json"):
        assert (tmp_path / name).read_text() == (ROOT / "docs" / name).read_text(), "run `make docs`"


def test_every_setting_command_alert_and_metric_is_documented():
    text = "\n".join(page.read_text() for page in PAGES)
    commands = [command.name or command.callback.__name__ for command in app.registered_commands]
    names = [*Settings.model_fields, *commands, *(rule.name for rule in alert_rules(load_settings()))]
    assert [name for name in [*names, *(f"fedgauge_{metric}" for metric in METRICS)] if f"`{name}" not in text] == []


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
