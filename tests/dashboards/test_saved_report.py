"""The one file that `report --html` writes, in Chromium."""

import json
import re
import shutil
import zlib
from pathlib import Path
from random import Random

import pytest

from support import codecarbon_files
from support.batches import Run, energy, event, grid, hardware
from support.environment import ROOT, run
from support.evidenced import evidenced_run
from support.pages import PHONE, assert_accessible, assert_fits_and_is_accessible
from support.reports import NAME, SITE, command, metric, open_saved, rows, store, terms, text
from support.troubled import Troubled

# A4's 210 mm, less two margins of 14, in CSS pixels.
PRINTED_WIDTH = 688
# The elements that pass the page's edge, or that hide some of their content.
CUT_OFF = """(width) => [...document.querySelectorAll("main *:not(.unseen, .bar)")].filter((one) => {
    const hides = getComputedStyle(one).overflow !== "visible" && one.tagName !== "CANVAS";
    const isLarger = one.scrollWidth > one.clientWidth + 1 || one.scrollHeight > one.clientHeight + 1;
    return one.getBoundingClientRect().right > width + 0.5 || (hides && isLarger);
}).map((one) => one.outerHTML.slice(0, 100))"""
HEIGHT_WITH_CHART = """async (width) => {
    await charts.scores.setSize({ width, height: charts.scores.height });
    return document.body.scrollHeight;
}"""
# The first solid colour in the strip of a canvas where its axis is labelled.
AXIS_INK = """(canvas) => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, 40, canvas.height);
    const opaque = data.findIndex((alpha, index) => index % 4 === 3 && alpha > 200);
    return [...data.slice(opaque - 3, opaque)];
}"""


def troubled(name="mnist"):
    """45 rounds of four sites, with two incidents. Round 46 is open, and one site has reported in it."""
    federation = Troubled(federation=name).rounds(20).rounds(10, a={"kwh": 5}).rounds(10).rounds(5, b=None).run
    federation.add("server", event("config", 1, overview=SITE, algorithm="FedAvg", learning_rate=2.5e-7))
    odd = hardware(46, {"kind": "cpu", "name": SITE + "x" * 120})
    federation.add("a", grid(46, 100, SITE), odd, energy(46, 0.25), event("caveat", 46, text=SITE), name=SITE)
    return federation.batches


def test_a_saved_report_stands_alone(tab):
    page = tab.page
    store(troubled(NAME))
    file, report = open_saved(page, NAME), command("report", NAME)

    assert json.loads(page.text_content("#snapshot"))["report"] == report
    assert (page.inner_text("h1"), page.locator("img, main b:has-text('Anna')").count()) == (NAME, 0)
    assert terms(page.locator("#run")) | {"Batches": None} == {
        "Time": "2026-03-01 10:01 UTC to 2026-03-01 10:46 UTC",
        "Rounds": "46, and round 46 was still open",
        "Clients": "4, with 5 dropouts",
        "Traffic": "175 kB uplink",
        "Overview": SITE,
        "Algorithm": "FedAvg",
        "Learning rate": "0.00000025",
        "Batches": None,
    }
    assert page.inner_text(".figure >> nth=0") == f"{report['trust_score']:.2f}"
    green = report["pillars"]["sustainability"]
    assert rows(page, "#scores")[-1] == ["sustainability 10% of trust", *(f"{end:.2f}" for end in green["bounds"])]
    assert rows(page, "#phases")[0] == ["training", "215.3 kWh", "21.53 kg"]
    assert [row[1] for row in rows(page, "#incidents")] == ["standing since 41", "21 to 30 ended"]
    assert f"At {SITE}, first in round 46: {SITE}" in text(page, "#alerts")
    method = terms(page.locator("#method"))
    assert "224 Wh per GB" in method["Traffic"]
    assert "Nobody measured aggregation, evaluation, downlink" in method["Left out"]
    assert f"default, version {report['profile_version']}" in method["Scores"]
    assert page.locator("#changes").is_hidden()

    rounds, computing, *_ = page.evaluate("charts.emissions.data")
    assert (rounds[-1], computing[-2:]) == (46, [300, None])  # the open round is no fall
    assert page.evaluate("charts.scores.data[2].at(-1)") == report["trust_score"]
    assert_fits_and_is_accessible(page)
    assert (file.parent, tab.requests) == (Path.cwd(), [file.as_uri()])


def test_it_says_what_was_overridden_and_what_the_run_scores_without_that(tab):
    page = tab.page
    store(troubled())
    command("rescore", "mnist", "--move", "all=50", "--save", "half")
    Path("ours.toml").write_text('extends = "default"\n[values]\ntest_clever = 3\n')
    Path("sheet.json").write_text('{"performance": {"test_acc_avg": 0.9}}')
    options = ["--profile", Path("ours.toml").absolute(), "--factsheet", Path("sheet.json").absolute()]
    file = open_saved(page, "mnist", *options, "--set", "client_num=5000", "--between", 20, 45)
    plain, changed = command("report", "mnist"), json.loads(page.text_content("#snapshot"))["report"]

    assert changed["trust_score"] > plain["trust_score"] + 0.18
    assert "made with --profile ours.toml --factsheet sheet.json --set client_num=5000." in text(page, "#changes")
    assert str(Path.cwd()) not in file.read_text()
    trust, *_, profile = rows(page, "#changes")
    assert trust == ["Trust", f"{plain['trust_score']:.3f}", f"{changed['trust_score']:.3f}"]
    assert profile == ["Profile", "default", "ours"]
    assert page.locator(".overrides li").all_inner_texts() == [
        "certified robustness: 3 (L2 distance between inputs), in place of no evidence (by the profile) "
        "performance/test_clever",
        "performance: 90%, in place of no evidence performance/test_acc_avg",
        "client num: 5,000 clients, in place of 4 clients participants/client_num",
    ]
    assert terms(page.locator("#run"))["Test accuracy"] == "0.9 (overridden)"
    assert terms(metric(page, "number of clients"))["Source"] == "overridden, and not from the run"
    assert f"Trust {plain['trust_score']:.3f} → " in text(page, "#variants")
    assert ["sustainability: training energy", "80 → 215 kWh"] in [row[:2] for row in rows(page, "#moved")]
    assert page.evaluate("charts.scores.data[2].at(-1)") == changed["trust_score"]
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert_accessible(page)


def test_a_variants_report_says_what_was_changed_beside_the_same_round(tab):
    page = tab.page
    store(troubled())
    saved = command("rescore", "mnist", "--rounds", "5-20", "--move", "all=50", "--set", "test_clever=2", "--save", "x")
    open_saved(page, "mnist@x")

    assert "a rescoring with --move all=50 --set performance/test_clever=2" in text(page, "#alerts")
    trust, _, emitted, in_range, move, value = rows(page, "#changes")
    assert trust == ["Trust", f"{saved['before']['trust_score']:.3f}", f"{saved['trust_score']:.3f}"]
    assert (emitted, in_range) == (["CO₂e", "8 kg", "4 kg"], ["CO₂e from round 5 on", "6.4 kg", "3.2 kg"])
    assert (move[::2], value[1:]) == (["--move all=50", "\N{MINUS SIGN}4 kg"], ["+0.013", "\N{EN DASH}"])
    assert "The report of mnist lists the run's" in text(page, "#incidents")
    assert page.evaluate("charts.emissions.data[1].at(-1)") == 200


def test_a_variant_that_the_first_release_saved_still_shows(tab, tmp_path):
    shutil.unpack_archive(ROOT / "tests/formats/1.zip", tmp_path)
    report = command("report", "mnist@clean")
    open_saved(tab.page, "mnist@clean")

    assert "method" not in report
    assert tab.page.inner_text(".figure >> nth=0") == f"{report['trust_score']:.2f}"
    assert "a rescoring with --move all=10" in text(tab.page, "#alerts")
    assert terms(metric(tab.page, "carbon intensity clients")) == {
        "Value": "10",
        "Source": "overridden, and not from the run",
    }
    assert not re.search(r"undefined|NaN|null|\[object", text(tab.page, "main"))
    assert "carbon_intensity_clients 1.00 Value 10" in " ".join(
        run("report", "mnist@clean", "--explain").stdout.split()
    )


def test_it_says_why_a_score_is_not_its_values_and_shows_no_raw_text(tab):
    page, peers = tab.page, Run("peers")
    for number in (1, 2):
        peers.add("a", grid(number, 800), energy(number, 3000.0), role="peer")
    peers.add("b", event("evaluation", 2, accuracy=0.8), event("config", 2, differential_privacy=False), role="peer")
    store([*peers.batches, *evidenced_run(Random(4))])

    open_saved(page, "peers")
    assert terms(metric(page, "performance"))["Value"].startswith("80%. It covers 50% of the sites or rounds")
    assert terms(metric(page, "carbon intensity server"))["Source"] == "does not apply to this federation"
    assert terms(metric(page, "privacy spent"))["Value"] == "none"
    assert rows(page, "#phases")[-1] == ["total", "6 MWh", "4.8 t"]
    assert not re.search(r"not_applicable|\de[-+]\d+\b|undefined|NaN", text(page, "#pillars"))

    open_saved(page, "mnist")
    recall = command("report", "mnist")["pillars"]["robustness"]["notions"]["algorithm_robustness"]["metrics"]
    value, score = (f"{100 * recall['balanced_accuracy'][key]:.4g}%" for key in ("value", "score"))
    assert terms(metric(page, "balanced accuracy"))["Value"] == f"{value}, which is scored as {score}"


def test_an_imported_runs_report_advises_no_call(tab):
    command("import", codecarbon_files.write("emissions.csv", codecarbon_files.row(1, 60, 1.0)))
    open_saved(tab.page, "digits")
    assert ["overview", "--set overview=...", "+0.004"] in rows(tab.page, "#advice")
    assert not re.search(r"server\.|client\.", text(tab.page, "#advice"))
    assert text(tab.page, "#incidents") == "Incidents None was found."


def inks(pdf):
    """The red, green and blue, from 0 to 1, of each colour that a PDF sets its text in."""
    streams = (
        zlib.decompress(found) for found in re.findall(rb"FlateDecode[^>]*>> stream\n(.*?)\nendstream", pdf, re.S)
    )
    colours = set()
    for stream in streams:
        colour = None
        for found in re.finditer(rb"([\d.]+) ([\d.]+) ([\d.]+) rg|^BT$", stream, re.M):
            if found[1]:
                colour = tuple(map(float, found.groups()))
            elif colour:
                colours.add(colour)
    return colours


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_prints_whole_on_a4_in_dark_ink(tab, scheme):
    page = tab.page
    store(troubled(NAME))
    page.emulate_media(color_scheme=scheme)
    open_saved(page, NAME, "--set", "provenance=" + "y" * 200)
    page.click("[data-pillar=privacy] summary")
    assert not metric(page, "entropy").is_visible()

    pdf = page.pdf(prefer_css_page_size=True)
    assert metric(page, "entropy").is_visible()
    sizes = {tuple(round(float(side)) for side in box) for box in re.findall(rb"MediaBox \[0 0 (\S+) (\S+)\]", pdf)}
    assert sizes == {(595, 842)}
    assert len(inks(pdf)) > 2
    assert max(sum(colour) / 3 for colour in inks(pdf)) < 0.4

    page.set_viewport_size({"width": PRINTED_WIDTH, "height": 1000})
    page.emulate_media(media="print")
    page.wait_for_function("(width) => charts.emissions.width === width", arg=PRINTED_WIDTH)
    assert page.evaluate(CUT_OFF, PRINTED_WIDTH) == []
    assert max(page.locator("canvas").first.evaluate(AXIS_INK)) < 100
    # The browser counts the pages while the charts still have the screen's width, and prints no more than it counted.
    assert page.evaluate(HEIGHT_WITH_CHART, 300) == page.evaluate(HEIGHT_WITH_CHART, PRINTED_WIDTH)


def test_the_listed_sites_and_the_remainder_add_up_to_the_total(tab):
    federation = Run()
    for site in range(1, 1501):
        federation.add(f"site-{site}", grid(1, 100), energy(1, site / 1000))
    store(federation.batches)
    open_saved(tab.page, "mnist")

    *listed, remainder, total, _region = (row[:2] for row in rows(tab.page, "#sites"))
    assert [emitted for _, emitted in listed] == [f"{site / 10:g} g" for site in range(1500, 500, -1)]
    # The 500 lightest emitted 12,525 g, and the others 100,050 g.
    assert (remainder[0], float(remainder[1].removesuffix(" kg"))) == ("500 other sites", pytest.approx(12.525, 1e-3))
    assert total == ["All sites", "112.6 kg"]


def test_a_run_of_20000_rounds_makes_a_small_file(tab):
    federation = Run()
    for first in range(1, 20_001, 500):
        federation.add("a", grid(first, 100), *(energy(number, 0.01) for number in range(first, first + 500)))
    store(federation.batches)
    file = open_saved(tab.page, "mnist")

    assert file.stat().st_size < 300_000
    rounds, computing, *_ = tab.page.evaluate("charts.emissions.data")
    assert (rounds[-1], computing[:-1]) == (20_000, pytest.approx([1.0] * (len(rounds) - 1)))
    assert rows(tab.page, "#phases")[-1] == ["total", "200 kWh", "20 kg"]
