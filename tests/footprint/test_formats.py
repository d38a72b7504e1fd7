"""The statement's formats, and the command that prints them."""

import html
import json
import os
import re
from pathlib import Path

import pytest

from fedgauge.dashboards.statement.formats import FORMATS
from support.batches import Run, energy, event, grid, transfer
from support.environment import run, run_json
from support.reports import store
from support.statements import close, hospitals, redone_from_tables, rendered, statement_of, totals, work

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

PROSE = ("markdown", "html", "model-card")
NAMES = ("bern", "lagos", "oslo")


def written(statement, form):
    return FORMATS[form].render(statement)


def as_html(statement, form):
    text = written(statement, form)
    if form == "html":
        return text.partition("<body>")[2]
    return rendered(text.partition("\n---\n")[2] if form == "model-card" else text)


def words(page):
    return html.unescape(re.sub("<[^>]*>", "", page))


def table_rows(page):
    return [
        list(map(words, re.findall("<td.*?</td>", row))) for row in re.findall("(?s)<tr>.*?</tr>", page) if "<td" in row
    ]


def with_caveats():
    doubted = hospitals()
    doubted.add("c1", event("caveat", 2, text="a meter failed."), name="lagos")
    doubted.add("server", event("caveat", 1, text="The times are those of the log.", whole_run=True))
    return doubted


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_the_printed_factors_give_the_printed_figures(form):
    statement = statement_of(hospitals())
    rows = table_rows(as_html(statement, form))
    assert redone_from_tables(rows) == close(totals(statement), 1e-5)
    assert ["Total", "5.386 g", "14.27 g", "38.89 g"] in rows
    assert ["lagos", "6", "3.8 min", "1.355 g"] in rows


def test_the_figures_of_the_sample_run_by_hand():
    server_g_per_second, statement = 1e6 / 35_040 / 3600, statement_of(hospitals())
    watt_seconds_times_grid = {
        "computing": 600 * 10 * 33 + 30 * 50 * 520 + 300 * 12 * 28 + 200 * 1 * 400,
        "idle": 86 * 45 * 33 + 0.21 * 300 * 43 * 28 + 0.21 * 200 * 49 * 400,
    }
    for part, product in watt_seconds_times_grid.items():
        assert statement[f"{part}_g"]["value"] == close(6 * product / 3.6e6)
    assert statement["communication_g"]["value"] == close(6 * 2.24e-4 * (33 + 520 + 28 + 3 * 400))
    in_servers = 1.3 * 55 + 0.181 * 50 + 0.968 * 4 / 5 * 55 + 50
    assert statement["embodied_g"]["value"] == close(6 * in_servers * server_g_per_second)


@pytest.mark.parametrize("form", PROSE)
def test_each_format_gives_the_boundary_the_gaps_and_the_caveats(form):
    statement = statement_of(with_caveats())
    text = words(as_html(statement, form))
    expected = [*statement["boundary"].values(), *statement["not_measured"], statement["methods"]]
    assert all(part in text for part in [*expected, "first in round 2: a meter failed.", "The times are those"])
    assert "scenario" in text
    assert not re.search("complian|confidence", written(statement, form) + written(statement, "json"), re.IGNORECASE)


def test_the_methods_own_up_to_lost_batches_and_unmeasured_phases():
    batches = hospitals().batches
    assert "too low" not in statement_of(batches)["methods"]
    methods = statement_of(batches[:7] + batches[8:])["methods"]
    assert "may be too low" in methods
    assert "Nothing was reported of evaluation." in methods


def test_the_hubs_library_reads_the_model_card_and_keeps_it():
    from huggingface_hub import ModelCard

    statement = statement_of(with_caveats())
    text = written(statement, "model-card")
    card = ModelCard(text)
    emissions = card.data.to_dict()["co2_eq_emissions"]
    assert list(emissions) == ["emissions", "source", "training_type", "geographical_location", "hardware_used"]
    assert emissions["emissions"] == statement["total_g"]["value"]
    assert "NVIDIA A100 (1 node)" in emissions["hardware_used"]
    assert ModelCard(str(card)).data.to_dict() == card.data.to_dict()
    assert card.text.lstrip().startswith("## Environmental impact")
    assert not re.search(rf"\b({'|'.join(NAMES)}|CH|NG|NO|c\d)\b", text)


def test_a_tiny_figure_is_still_a_number_in_the_model_card():
    from huggingface_hub import ModelCard

    tiny = Run()
    tiny.add("a", grid(1, 100), energy(1, 1e-9))
    card = ModelCard(written(statement_of(tiny), "model-card")).data.to_dict()["co2_eq_emissions"]
    assert (card["emissions"], card["geographical_location"]) == (close(1e-7), "CH")


@pytest.mark.parametrize("place", [(), (grid(1, 100, "unnamed"),)])
def test_a_model_card_of_a_run_without_a_place_says_so(place):
    nowhere = Run()
    nowhere.add("a", *place, energy(1, 1.0))
    assert "  geographical_location: unknown\n" in written(statement_of(nowhere), "model-card")


def test_doubts_about_the_rating_of_the_hardware_are_the_reports_alone():
    unrated = hospitals()
    unrated.add("c0", *work(6, 1, processors=({"kind": "cpu", "name": "Homebrew 9000"},)))
    store(unrated.batches)
    assert any("no efficiency figure" in warning for warning in run_json("report", "mnist")["warnings"])
    assert run_json("statement", "mnist")["caveats"] == []


AWKWARD = [
    '</title><script>alert("x")</script>',
    "a | b || c",
    "[link](http://example.org) ![i](x) <http://example.org>",
    "**bold** _it_ `code` ~~gone~~ &amp; $x$ #",
    "1. first",
    "- item",
    "--- {title} %s",
    "Zürich 病院 🏥",
]


@pytest.mark.parametrize("name", AWKWARD)
def test_names_stay_text_in_every_format(name):
    from huggingface_hub import ModelCard

    def run_named(name):
        named = hospitals(name, 2, ("bern", name, "oslo"))
        named.add("c3", *work(1, 10, region=name, processors=[{"kind": "cpu", "name": f"{name}\n---\nx: y"}]))
        named.add("server", event("caveat", 1, text=name, whole_run=True))
        return statement_of(named, name)

    statement, plain = run_named(name), run_named("plain")
    for form in PROSE:
        page = as_html(statement, form)
        assert re.findall(r"</?\w+", page) == re.findall(r"</?\w+", as_html(plain, form))
        assert words(page).count(name) == words(as_html(plain, form)).count("plain") > 0
    assert words(re.search("<title>.*</title>", written(statement, "html"))[0]) == f"Carbon statement: {name}"
    assert json.loads(written(statement, "json"))["federation"] == name
    assert list(ModelCard(written(statement, "model-card")).data.to_dict()) == ["co2_eq_emissions"]


@pytest.mark.parametrize("form", PROSE)
def test_so_does_a_caveat_with_backslashes_and_line_breaks_which_no_name_can_have(form):
    doubted = hospitals(rounds=1)
    doubted.add("server", event("caveat", 1, text="a \\| b \\*c\\*\n# d\x1b[2J\\", whole_run=True))
    assert r"<li>a \| b \*c\*\n# d\x1b[2J\</li>" in as_html(statement_of(doubted), form)


@pytest.mark.parametrize("form", FORMATS)
def test_a_sites_copy_tells_nothing_of_the_others(form):
    doubted = with_caveats()
    doubted.add("server", event("caveat", 1, text="The rows of lagos were repeated.", whole_run=True))
    doubted.add("c2", event("caveat", 3, text="a meter failed."), name="oslo")
    statement = statement_of(doubted, site="oslo")
    assert not re.search(r"\b(bern|lagos|c0|c1|CH|NG|DE|A100|8650U|m0)\b", written(statement, form))
    assert statement["caveats"] == [
        "The times are those of the log.",
        "At this site, first in round 2: a meter failed.",
        "The whole run's statement has 1 further caveat, from or about other sites.",
    ]


def test_the_command_prints_each_format_and_finds_a_site_by_any_of_its_names():
    from fedgauge.collectors.identity import Pseudonyms
    from fedgauge.settings import load_settings

    hidden = hospitals()
    hidden.add(node := Pseudonyms("mnist", load_settings()).node("quiet clinic"), *work(1, 5))
    store(hidden.batches)
    statement = run_json("statement", "mnist")
    assert statement == statement_of(hidden)
    assert run("statement", "mnist", env={"PYTHONIOENCODING": "ascii"}).stdout == written(statement, "markdown")
    assert run("statement", "mnist", "--format", "model-card").stdout == written(statement, "model-card")
    for given, found in {"oslo": "c2", "c1": "c1", "client/c0": "c0", "server": "server", "quiet clinic": node}.items():
        assert run_json("statement", "mnist", "--site", given)["site"]["node"] == found


def test_the_command_takes_an_accuracy_a_network_model_and_a_grid_series():
    store(hospitals().batches)
    hours = (f"2026-03-{1 + hour // 24:02}T{hour % 24:02}:00Z,{100 if hour % 24 > 15 else 400}" for hour in range(48))
    Path("grid.csv").write_text("\n".join(["time,g_per_kwh", *hours]))
    text = run("statement", "mnist", "--accuracy", "70%", "--network-model", "swd4", "--grid-series", "grid.csv").stdout
    # In each round, 0.32189 g of computing, and 1.781 GB times g/kWh at 0.059 kWh/GB.
    assert "To reach 70% accuracy: 853.9 mg, by round 2." in text
    assert "were counted at 0.059 kWh/GB" in text
    assert "(75%; 100 g/kWh in place of 400), and ended 5.98 h later" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mnist", "--site", "olso"], "No site named 'olso' has reported. Did you mean 'oslo'? The sites are bern, la"),
        (["mnist", "--site", ""], "No site named '' has reported."),
        (["twins", "--site", "same"], "'same' fits several sites. Choose one: client/c0, client/c1."),
        (["mnist", "--format", "pdf"], "No format is named 'pdf'. The formats are markdown, html, json, model-card."),
        (["mnist", "--network-model", "wi-fi"], "Did you mean 'wifi'? The models are data-centre, medical-imaging, "),
        (["mnist", "--accuracy", "90"], "--accuracy is a share from 0 to 1"),
        (["mnist", "--accuracy", "0.123456"], "with up to 4 decimals"),
        (["mnist", "--site", "oslo", "--accuracy", "0.9"], "are about the whole run"),
        (["mnist", "--grid-series", "none.csv"], "none.csv: No such file"),
        (["empty"], "'empty' has reported no energy and no traffic, so there is nothing to state. Measure its work"),
        (["empty", "--site", "a"], "The site 'a' of 'empty' has reported no energy"),
        (["mnsit"], "No federation is named 'mnsit'. Did you mean 'mnist'?"),
    ],
)
def test_bad_input_names_the_cause_and_the_choices(arguments, message):
    empty = Run("empty")
    empty.add("a", grid(1), energy(1, 0.0))
    store([*hospitals(rounds=1).batches, *hospitals("twins", 1, ("same", "same", "other")).batches, *empty.batches])
    result = run("statement", *arguments, expect=2)
    assert message in result.stderr
    assert not result.stdout


def test_rescoring_takes_a_named_model_and_report_and_compare_show_computing_apart():
    heavy = Run()
    heavy.add("a", grid(1, 400), energy(1, 0.025), transfer(1, 10**9))
    store(heavy.batches)
    rescored = run_json("rescore", "mnist", "--network-model", "medical-imaging", "--save", "lean")
    assert rescored["emissions_g"]["uplink"] == close(4)
    assert [cause["change"] for cause in rescored["causes"]] == ["--network-model medical-imaging"]

    compared = run_json("compare", "mnist", "mnist@lean")["federations"]
    assert [(one["computing_g"], one["communication_g"]) for one in compared] == [close((10, 89.6)), close((10, 4))]
    assert compared[1]["dominant_assumption"] is None
    for command in (["report", "mnist"], ["compare", "mnist", "mnist@lean"], ["rescore", "mnist"]):
        text = " ".join(run(*command).stdout.split())
        assert "the energy per byte, makes 90.0% of the emissions" in text
        assert "Computing alone is 10 g." in text

    assert "is a variant" in run("statement", "mnist@lean", expect=2).stderr
    assert "The models are" in run("rescore", "mnist", "--network-model", "5g", expect=2).stderr
    assert "Give one" in run("rescore", "mnist", "--network-model", "wifi", "--kwh-per-byte", "0", expect=2).stderr
