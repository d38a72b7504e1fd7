import csv
import io
from pathlib import Path

import pytest

import fedgauge
from fedgauge.hardware_refs.grid import grid_figure
from support.batches import Run, energy, event, grid, lines
from support.environment import run, run_json

FORMULA = '=HYPERLINK("x");+1'
SWISS = grid_figure("CH").g_per_kwh


def store(name, g_per_kwh, region, accuracies):
    """One kWh in each round."""
    stored = Run(name)
    for number, accuracy in enumerate(accuracies, 1):
        stored.add("a", grid(number, g_per_kwh, region), energy(number, 1.0, samples=10))
        stored.add("server", event("evaluation", number, accuracy=accuracy))
    Path("run.jsonl").write_bytes(lines(stored.batches))
    run("import", "run.jsonl")


@pytest.fixture(autouse=True)
def _stored():
    store("cape", 700, "ZA", [0.5, 0.8, 0.9, 0.95])


def test_the_table_shows_before_after_and_the_cause_and_the_original_stays():
    report = run_json("report", "cape")
    text = run("rescore", "cape", "--move", "ZA=100").stdout

    rows = [line.split() for line in text.splitlines()]
    assert ["CO2e", "2.8", "kg", "400", "g", "-2.4", "kg"] in rows
    assert any(row[:3] == ["carbon_intensity_clients", "700", "100"] for row in rows)
    assert any(row[:2] == ["--move", "ZA=100"] for row in rows)
    assert run_json("report", "cape") == report


def test_json_csv_and_python_give_the_same_rounds():
    options = ("cape", "--move", "ZA=CH", "--rounds", "2-3", "--set", "personalization=yes")
    document = run_json("rescore", *options)
    rows = list(csv.DictReader(io.StringIO(run("rescore", *options, "--format", "csv").stdout)))
    frame = fedgauge.rescore("cape", move={"ZA": "CH"}, rounds=(2, 3), values={"personalization": True})

    assert list(frame.columns) == list(rows[0]) == ["federation", *document["per_round"][0]]
    assert list(frame["cumulative_g"]) == pytest.approx([2 * SWISS, 3 * SWISS])
    for column in ("round", "cumulative_trust", "window_trust", "total_g", "before_total_g"):
        assert [float(row[column]) for row in rows] == [row[column] for row in document["per_round"]]
        assert [float(row[column]) for row in rows] == list(frame[column])
    assert (document["rounds"], document["range"]["before_emissions_g"]) == (3, 1400)


def test_the_report_warns_of_what_a_series_and_a_place_assume():
    Path("grid.csv").write_text("from,to,intensity,marginal intensity\n2000-01-01T00:00Z,2100-01-01T00:00Z,10,50")
    series = ("--grid-series", f"DE={Path('grid.csv').absolute()}", "--grid-column", "DE=marginal")
    report = run_json("rescore", "cape", "--move", "ZA=Munich, Germany", *series)
    assert report["emissions_g"]["total"] == 200
    assert any(warning.endswith("so DE's is used.") for warning in report["warnings"])
    assert any(warning.startswith("grid.csv: 'marginal intensity' holds marginal") for warning in report["warnings"])
    with pytest.warns(UserWarning, match="^cape: "):
        assert fedgauge.rescore("cape", grid_series="grid.csv", grid_column="marginal")["total_g"].sum() == 200


def test_a_town_does_not_name_every_site_of_its_country():
    assert "no site is left" in run("rescore", "cape", "--move", "Stellenbosch, ZA=CH", expect=2).stderr


def test_python_is_warned_of_what_the_report_warns_of():
    with pytest.warns(UserWarning, match="^cape: .* changes the score alone"):
        frame = fedgauge.rescore(values={"avg_carbon_intensity_clients": 20})
    assert list(frame["total_g"]) == [700] * 4


def test_all_federations_go_into_one_csv_in_which_no_name_is_a_formula():
    store(FORMULA, 50, "FR", [0.5])
    rows = list(csv.DictReader(io.StringIO(run("rescore", "--all", "--move", "ZA=1", "--format", "csv").stdout)))

    expected = [("'=HYPERLINK(\"x\");'+1", 50), *[("cape", 1)] * 4]
    assert [(row["federation"], float(row["total_g"])) for row in rows] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Name one federation, or give --all"),
        (("capee",), "Did you mean 'cape'"),
        (("cape", "--move", "ZA"), "--move needs FROM=TO"),
        (("cape", "--move", "DE=CH", "--save", "x"), "no site is left that 'DE' names"),
        (("cape", "--rounds", "9-"), "has no rounds from 9"),
        (("cape", "--rounds", "3-1"), "a range goes upwards"),
        (("cape", "--grid-series", "none.csv"), "none.csv"),
        (("cape", "--grid-column", "DE=actual"), "goes with --grid-series DE=FILE"),
        (("cape", "--save", "a b"), "a name has up to 63"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_saved(arguments, message):
    assert message in " ".join(run("rescore", *arguments, expect=2).stderr.split())
    assert run_json("report", "cape")["variants"] == []


def test_a_variant_can_be_read_but_not_worked_on():
    assert "Warning" not in run("rescore", "cape", "--move", "ZA=100", "--save", "green").stderr
    assert run_json("watch", "cape@green")["emissions_g"]["total"] == 400
    for command in ("rescore", "export", "finish"):
        assert "is a variant" in run(command, "cape@green", expect=2).stderr


def test_compare_gives_grams_per_round_and_to_an_accuracy():
    store("alps", 30, "CH", [0.3, 0.5, 0.7, 0.8, 0.85])
    run("rescore", "cape", "--move", "ZA=100", "--save", "green")
    names = ("cape", "cape@green", "alps")

    found = run_json("compare", *names)
    assert found["accuracy"] == pytest.approx(0.85)
    assert [(one["emissions_g_per_round"], one["to_accuracy"]) for one in found["federations"]] == [
        (700, {"round": 3, "emissions_g": 2100}),
        (100, {"round": 3, "emissions_g": 300}),
        (30, {"round": 5, "emissions_g": 150}),
    ]
    text = " ".join(run("compare", *names, "--accuracy", "95%").stdout.split())
    assert "to accuracy 0.95 2.8 kg (round 4) 400 g (round 4) not reached" in text
    assert "from 0 to 1" in run("compare", *names, "--accuracy", "high", expect=2).stderr
