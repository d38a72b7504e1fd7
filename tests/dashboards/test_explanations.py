"""A reader can tell why a score is what it is, in the report's JSON, in the terminal and on the live page."""

import re
from pathlib import Path
from random import Random

import pytest

from fedgauge.amounts import number
from fedgauge.scoring.alerts.signals import forecast, of_budget
from fedgauge.scoring.factsheet import parse_assignments
from fedgauge.scoring.profile_files import BUILT_IN, load_profile
from support import codecarbon_files
from support.batches import Run, energy, event, grid, lines
from support.environment import http, run, run_json, service
from support.evidenced import evidenced_run
from support.memory import DEFAULT, Memory, metrics
from support.pages import PHONE, assert_fits_and_is_accessible
from support.reports import command, metric, rows, store, terms, text
from support.troubled import Troubled


def printed(*arguments):
    return " ".join(run(*arguments, env={"COLUMNS": "200"}).stdout.split())


def probed():
    """Twenty rounds at 100 g/kWh and then ten at 700, with a probe of robustness."""
    federation = Troubled().rounds(20).rounds(10, everyone={"g_per_kwh": 700.0}).run
    federation.add("server", event("probe", 30, probe="clever", value=0.4094))
    return federation


@pytest.mark.parametrize(
    ("profile", "name", "scale"),
    [
        ("default", "certified_robustness", "0 scores 0 and 4 scores 1, in a straight line."),
        ("thesis", "certified_robustness", "0 scores 0 and 1 scores 1, in a straight line."),
        ("default", "calibration", "0% scores 1 and 25% scores 0, in a straight line."),
        ("default", "personalization", "Yes scores 1, and no scores 0."),
        ("default", "carbon_intensity_clients", "10 g/kWh scores 1 and 1,000 g/kWh scores 0, on a logarithmic scale."),
        ("default", "aggregation_emissions", "0.1 µg scores 1, 10 kg scores 0.5 and 100 t scores 0, on a logarithmic"),
        ("thesis", "model_size", "up to 50 scores 0.6; up to 100 scores 0.4; and more scores 0.2."),
        ("default", "algorithmic_transparency", "0.25 for SVM; 0 for MLP, Sequential, CNN. Any other name is no evid"),
        ("default", "client_selector", "a name with “uniform”. Any other name scores 1."),
        ("default", "project_specs", "The share of these that are known: overview, purpose, background."),
        ("default", "avg_power_performance_server", "from its own scale of 1 to 204."),
    ],
)
def test_a_metric_says_how_its_value_becomes_its_score(profile, name, scale):
    assert scale in metrics(Memory(load_profile(profile)).feed(Run().round(1)).report())[name]["scale"]


def test_the_scale_of_privacy_quotes_the_scores_that_those_epsilons_get():
    memory = Memory().feed(Run().round(1))
    quoted = re.findall(r"(\d+) scores ([\d.]+)", metrics(memory.report())["privacy_spent"]["scale"])
    assert len(quoted) == 3
    for epsilon, score in quoted:
        values = parse_assignments(["differential_privacy=true", f"dp_epsilon={epsilon}"])
        assert round(metrics(memory.report(overrides=values))["privacy_spent"]["score"], 3) == float(score)


def test_the_scale_and_the_method_follow_a_users_profile():
    Path("ours.toml").write_text(
        'extends = "thesis"\n[pillars.sustainability]\nmean = "geometric"\n'
        '[pillars.sustainability.notions.energy_source.metrics.carbon_intensity_clients]\ntype = "log_scale"\n'
        "scale = [0, 400]\nmidpoint = 50\n"
    )
    report = Memory(load_profile("ours.toml")).feed(Run().round(1)).report()
    assert metrics(report)["carbon_intensity_clients"]["scale"] == (
        "0 g/kWh scores 1, 50 g/kWh scores 0.5 and 400 g/kWh scores 0, on a logarithmic scale from 50 g/kWh up."
    )
    method = " ".join(report["method"])
    for rule in ("pulls it down, for sustainability.", "not divided by their sum", "without evidence scores 0"):
        assert rule in method


@pytest.mark.parametrize("profile", ["default", "thesis"])
def test_the_weights_of_each_level_give_the_trust_score(profile):
    report = Memory(load_profile(profile)).feed(evidenced_run(Random(4))).report()
    nodes = list(report["pillars"].values())
    for below in ("notions", "metrics", None):
        assert sum(node["weight"] * (node["score"] or 0) for node in nodes) == pytest.approx(report["trust_score"])
        nodes = [child for node in nodes for child in node.get(below, {}).values()]


@pytest.mark.parametrize("profile", BUILT_IN)
def test_advice_names_only_what_the_pillars_name(profile):
    for batches in (Run().round(1), evidenced_run(Random(4))):
        report = Memory(load_profile(profile)).feed(batches).report()
        notions = [notion for pillar in report["pillars"].values() for notion in pillar["notions"].values()]
        pillars = " ".join(f"{name} {one['scale']}" for notion in notions for name, one in notion["metrics"].items())
        names = [name for one in report["missing"] + report["improvements"] for name in one["name"].split(" and ")]
        assert names
        assert [name for name in names if name.replace("_", " ") not in pillars.replace("_", " ")] == []


def test_the_terminal_explains_a_metric_and_advises_under_its_name():
    store(probed().batches)
    report = printed("report", "mnist", "--explain")
    assert (
        "certified_robustness 0.10 Meaning CLEVER: an estimate of the smallest change to an input that alters the "
        "prediction. Value 0.4094 L2 distance between inputs Source measured Scale 0 scores 0 and 4 scores 1, in a "
        "straight line. Weight 2% of trust"
    ) in report
    assert "certified_robustness 0.4094 4 +0.018" in report
    assert "test_clever" not in report


def test_the_terminal_says_in_words_that_a_metric_does_not_apply():
    store([Run().add("a", grid(1), energy(1), role="peer")])
    report = printed("report", "mnist", "--explain")
    assert ("carbon_intensity_server · does not apply" in report, "not_applicable" in report) == (True, False)


@pytest.mark.parametrize(
    ("value", "written"),
    [(2.4e6, "2,400,000"), (999.96, "1,000"), (1.25e-7, "0.000000125"), (0, "0"), (1e300, "1e+300")],
)
def test_a_number_is_written_without_an_exponent(value, written):
    assert number(value) == written


def test_the_terminal_names_dropouts_and_gives_the_emissions_of_the_sites_that_it_leaves_out():
    store(Troubled("abcdefghijklmnopqrst").rounds(1).rounds(2, b=None).run.batches)
    report = printed("report", "mnist")
    assert ("2 dropouts at b (2)" in report, "8 lighter sites 2.2 kg" in report) == (True, True)


def test_an_alert_gives_a_large_budget_in_tonnes():
    last = Memory().feed(Troubled().rounds(3, everyone={"kwh": 2000.0}).run.batches).last_score()
    assert of_budget(forecast(last, last, 2e6), last, 0)["budget_spent"].cause == "2.4 t emitted, of a budget of 2 t"


def test_the_report_lists_what_was_overridden_and_what_the_run_showed():
    profile = DEFAULT.parametrised(parse_assignments(["client_num=9", "test_clever=3"]))
    memory = Memory(profile).feed(Run().round(1))
    found = memory.report(overrides=parse_assignments(["client_num=5000"]))["overrides"]
    assert [(one["name"], one["from"], one["to"], one["by"]) for one in found] == [
        ("client_num", 2, 5000, "user"),
        ("certified_robustness", None, 3, "profile"),
    ]
    store(Run().round(1))
    line = "Overridden: participants/client_num is 5,000 clients, in place of 2 clients"
    assert line in printed("report", "mnist", "--set", "client_num=5000")


def test_an_imported_run_is_advised_what_it_can_follow():
    unplaced = codecarbon_files.row(2, 60, 1.0, emissions=0.475)
    run("import", codecarbon_files.write("emissions.csv", codecarbon_files.row(1, 60, 1.0), unplaced))
    before = run_json("report", "digits")
    assert [gap["call"] for gap in before["missing"] if not gap["call"].startswith("--set ")] == []
    assert not re.search(r"server\.|client\.|collector", printed("report", "digits"))

    (gap,) = (gap for gap in before["missing"] if gap["name"] == "overview")
    after = run_json("report", "digits", *gap["call"].replace("...", "Digits").split())
    assert after["trust_score"] == pytest.approx(before["trust_score"] + gap["gain"])
    assert (after["clients"], after["last_event_at"]) == (1, before["last_event_at"])


def test_a_live_run_with_one_imported_site_is_still_advised_calls():
    federation = Run()
    federation.round(1)
    federation.add("old", grid(1), energy(1), stream="import/codecarbon/1")
    report = Memory().feed(federation.batches).report()
    assert (report["imported"], [gap for gap in report["missing"] if "--set" in gap["call"]]) == (False, [])


def test_a_variant_of_some_rounds_is_listed_beside_the_same_round_and_keeps_its_profile():
    store(probed().batches)
    run("rescore", "mnist", "--rounds", "5-20", "--move", "all=50", "--save", "half")
    # Four sites used 1 kWh in each of 20 rounds. The whole run has emitted 36 kg.
    assert re.search(r"mnist@half --move all=50 20 0\.\d\d → 0\.\d\d 8 kg → 4 kg", printed("report", "mnist"))
    assert "In round 20 the original had emitted 8 kg" in printed("compare", "mnist", "mnist@half")

    for form in ("--json", "--html"):
        assert "stands as it was saved" in run("report", "mnist@half", "--profile", "thesis", form, expect=2).stderr
    assert run_json("report", "mnist@half", "--profile", "default")["profile"] == "default"


def test_the_live_page_explains_a_metric_on_a_phone_by_keyboard(tab, tmp_path):
    page, federation = tab.page, probed()
    federation.add("server", event("finish", 30))
    page.set_viewport_size(PHONE)
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        http(f"{up.url}/v1/batches", lines(federation.batches))
        page.goto(f"{up.url}/#mnist")
        page.get_by_text("Finished after round 30").wait_for()
        report = command("report", "mnist")
        overall, recent = (f"{one['pillars']['sustainability']['score']:.2f}" for one in (report, report["window"]))
        assert overall != recent
        assert page.locator(".figure").all_inner_texts()[:2] == [f"{report['trust_score']:.2f}", overall]
        assert f"{recent} in the last 10 rounds" in text(page, ".tile >> nth=1")

        assert not metric(page, "certified robustness").is_visible()
        for pillar in ("robustness", "sustainability"):
            page.locator(f"[data-pillar={pillar}] summary").press("Enter")
        assert "smallest change to an input" in metric(page, "certified robustness").inner_text()
        assert terms(metric(page, "certified robustness")) == {
            "Value": "0.4094 (L2 distance between inputs)",
            "Source": "measured during the run",
            "Scale": "0 scores 0 and 4 scores 1, in a straight line.",
            "Weight": "2% of trust",
        }
        grids = terms(metric(page, "carbon intensity clients"))
        assert (grids["Value"], grids["Last 10"], grids["Weight"]) == ("300 g/kWh", "700 g/kWh", "0.55% of trust")
        assert terms(metric(page, "training energy"))["Value"] == "120 kWh"
        assert rows(page, "#advice")[0] == [
            "certified robustness",
            "0.4094 → 4 (L2 distance between inputs)",
            "+0.018",
        ]
        assert "clever" not in text(page, "#advice")
        assert "This run is over, so the calls are for the next one." in text(page, "#advice")
        assert_fits_and_is_accessible(page)


def test_the_live_page_sets_a_variant_beside_the_originals_same_round(tab, tmp_path):
    page = tab.page
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        http(f"{up.url}/v1/batches", lines(probed().batches))
        saved = command("rescore", "mnist", "--rounds", "5-20", "--move", "all=50", "--save", "half")
        page.goto(f"{up.url}/#mnist")
        page.click("#variants a:has-text('half')")
        page.locator("h1", has_text="mnist@half").wait_for()

        assert "a rescoring with --move all=50" in text(page, "#alerts")
        trust = f"Trust {saved['before']['trust_score']:.3f} → {saved['trust_score']:.3f}"
        assert re.search(f"Up to round 20 {trust} .* CO₂e 8 kg → 4 kg$", text(page, "#variants"))
        page.wait_for_function("charts.emissions.data.length === 3")
        rounds, after, before = page.evaluate("charts.emissions.data")
        assert (rounds, after[:4]) == (list(range(1, 31)), [None] * 4)
        assert (after[4:20], before[4:20]) == (pytest.approx([200] * 16, 1e-4), pytest.approx([400] * 16, 1e-4))

        page.click("#variants a:has-text('original')")
        page.locator("#heading").get_by_text("In round 30").wait_for()
        assert (page.locator(".uplot").count(), page.evaluate("charts.emissions.data.length")) == (2, 4)
