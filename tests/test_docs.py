"""The docs' examples run, and their references are complete."""

import ast
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from typer.main import get_command

from fedgauge import Collector
from fedgauge.cli.main import app
from fedgauge.dashboards.prometheus import METRICS
from fedgauge.scoring.alerts.rules import alert_rules
from fedgauge.scoring.incidents.measures import KINDS
from fedgauge.scoring.profile_files import load_profile
from fedgauge.settings import Settings, load_settings
from support.environment import ROOT, python, run_json
from support.memory import Memory
from support.sources import source_modules

# What the docs ask the reader to write.
USERS_FILES = {"train.py", "infra/settings.env"}


def project_files(folder):
    """Every file and folder, but for hidden ones, links and what a build leaves."""
    for path in sorted(folder.iterdir()):
        if not (path.name.startswith(".") or path.name in ("__pycache__", "build", "dist") or path.is_symlink()):
            yield path
            yield from project_files(path) if path.is_dir() else ()


FILES = list(project_files(ROOT))
PAGES = [path for path in FILES if path.suffix == ".md"]


def prose(page):
    """A page without its blocks of code."""
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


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


def code_spans(page):
    return re.findall(r"`([^`]+)`", prose(ROOT / page))


def first_cells(page):
    """The code in the first column of a page's tables."""
    cells = re.findall(r"^\| (.*?) \|", prose(ROOT / page), re.MULTILINE)
    return [code for cell in cells for code in re.findall(r"`([^`]+)`", cell)]


def test_the_table_of_settings_has_every_setting_and_no_other():
    assert sorted(first_cells("docs/settings.md")) == sorted(Settings.model_fields)


def test_the_table_of_settings_says_which_ones_the_constructor_takes():
    rows = re.findall(r"^\| (`.*?) \|.*\| yes \|", prose(ROOT / "docs/settings.md"), re.MULTILINE)
    listed = {name for row in rows for name in re.findall(r"`(\w+)`", row)}
    assert listed == inspect.signature(Collector).parameters.keys() & Settings.model_fields.keys()


def test_the_table_of_commands_has_every_command_and_no_other():
    commands = set()
    for name, command in get_command(app).commands.items():
        commands |= {f"{name} {inner}" for inner in getattr(command, "commands", ())} or {name}
    listed = set()
    for usage in first_cells("docs/commands.md"):
        if found := re.match(r"([a-z]+)( [a-z\\|]+\b)?", usage):  # such as `stack up\|down` or `report F`
            listed |= {f"{found[1]} {inner}".strip() for inner in (found[2] or "").strip().split("\\|")}
    assert listed == commands


def test_the_table_of_alerts_has_every_alert_and_no_other():
    assert first_cells("docs/alerts.md") == list(dict.fromkeys(rule.name for rule in alert_rules(load_settings())))


def test_the_table_of_incidents_has_every_kind_and_no_other():
    assert sorted(first_cells("docs/incidents.md")) == sorted(kind.name for kind in KINDS)


def test_every_prometheus_metric_is_documented():
    assert {f"fedgauge_{metric}" for metric in METRICS} - set(code_spans("docs/api.md")) == set()


def test_every_key_of_the_report_is_documented():
    report = Memory().feed([json.loads(example("docs/wire-format.md", "json"))]).report()
    assert report.keys() - set(first_cells("docs/api.md")) == set()


def test_every_route_is_documented():
    sources = [tree for name, tree in source_modules().items() if name.startswith("fedgauge.infra.http.")]
    calls = [call for tree in sources for node in ast.walk(tree) for call in getattr(node, "decorator_list", ())]
    routes = {f"{call.func.attr.upper()} {call.args[0].value}" for call in calls if is_route(call)}
    assert {re.sub("{.*?}", "{id}", route) for route in routes} == {
        code for code in first_cells("docs/api.md") if code.startswith(("GET ", "POST "))
    }


def is_route(decorator):
    return isinstance(decorator, ast.Call) and getattr(decorator.func, "attr", None) in ("get", "post")


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def missing_paths(text):
    """The paths that start with one of our folders or name a Python file, and that nothing in the project ends with."""
    folders = {path.name for path in [*ROOT.iterdir(), *(ROOT / "src/fedgauge").iterdir()] if path.is_dir()}
    for path in re.findall(r"(?<![\w./*:$}-])[\w.-]+(?:/[\w.-]*)+|(?<=`)\w+\.py(?=`)", text):
        path = path.rstrip("./")
        ours = path.endswith(".py") or (path.split("/")[0] in folders and not path.startswith("."))
        if ours and path not in USERS_FILES and not any(str(one).endswith(f"/{path}") for one in FILES):
            yield path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_paths_lead_somewhere(page):
    assert list(broken_links(page)) == []
    assert list(missing_paths(page.read_text())) == []


def test_the_pages_that_the_source_names_exist():
    named = {name for tree in source_modules().values() for name in re.findall(r"docs/[\w.-]*\w", ast.unparse(tree))}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_a_broken_link_anchor_or_path_is_noticed():
    page = Path("page.md").absolute()
    page.write_text("# A `b`, c\n[1](#a-b-c) [2](page.md#a-b) [3](gone.md)\n```\n# d\n```\n[4](#d)")
    assert list(broken_links(page)) == ["page.md#a-b", "gone.md", "#d"]
    text = "`model/events.py`, model/event.py, `infra/kafka/`, `infra/kafk`, `events.py` and `vents.py`, in g/kWh."
    assert list(missing_paths(text)) == ["model/event.py", "infra/kafk", "vents.py"]


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\(([^)#]+)", prose(ROOT / "README.md"))
    assert {str(page.relative_to(ROOT)) for page in PAGES} - {"README.md", *linked} == set()
