"""Patterns, groups, their tables and their figure."""

import csv
import io
import math
import re
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import fedgauge
from fedgauge import FedgaugeError
from fedgauge.dashboards.comparison.figure import draw, lines
from fedgauge.infra.results import open_results
from fedgauge.scoring.results.comparison import comparison
from support.batches import Run, energy, event, grid
from support.environment import run
from support.reports import command, store
from support.sweeps import sweep, tagged

NAN = math.nan
TRAFFIC_G = 3e6 * 2.24e-10 * 100  # in each round
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def compared(*names, by=(), accuracy=None):
    with open_results() as results:
        return comparison(results, names, accuracy, by)


def names(*wanted, by=()):
    return [entry["federation"] for entry in compared(*wanted, by=by).document["federations"]]


def warnings_of(*wanted, by=()):
    return compared(*wanted, by=by).document["warnings"]


def test_patterns_match_in_natural_order_and_count_a_run_once():
    store([batch for name in ("r10", "r2", "R3", "r[2]", "other") for batch in tagged(name, {"x": "1"})])
    assert names("r*") == ["r2", "r10", "r[2]"]
    assert names("r[2]") == ["r[2]"]
    assert names("r?", "r1*", "r10", "r*") == ["r2", "r10", "r[2]"]
    assert (names("r2", "r2"), names("r2", "r2", by=["x"])) == (["r2", "r2"], ["r2"])
    assert "No federation matches 'q*'" in run("compare", "r2", "q*", expect=2).stderr


def test_only_a_pattern_with_an_at_sign_finds_variants():
    store(sweep())
    fedgauge.rescore(move={"all": 10}, save="green")
    assert names("s-FedProx*") == ["s-FedProx-1", "s-FedProx-2"]
    frame = fedgauge.compare("s-*@gr*", by="strategy")
    assert frame["computing_g_mean"].tolist() == pytest.approx([60, 90])


def test_a_group_has_the_mean_the_sample_deviation_and_the_count():
    store(sweep())
    frame = fedgauge.compare("s-*", by="strategy", accuracy="80%")
    expected = {
        "strategy": ["FedAvg", "FedProx"],
        "runs": [3, 2],
        "computing_g_mean": [600, 900],
        "computing_g_std": [300, 300 * math.sqrt(2)],
        "emissions_g_mean": [600 + 3 * TRAFFIC_G, 900 + 3 * TRAFFIC_G],
        "accuracy_mean": [0.8, 0.92],
        "accuracy_std": [0.1, 0.02 * math.sqrt(2)],
        # The third seed of FedAvg never gets there.
        "to_accuracy_g_mean": [350 + 2.5 * TRAFFIC_G, 600 + 2 * TRAFFIC_G],
        "to_accuracy_g_count": [2, 2],
    }
    assert {name: frame[name].tolist() for name in expected} == {n: pytest.approx(v) for n, v in expected.items()}
    assert (frame.attrs["accuracy"], warnings_of("s-*", by=["strategy"])) == (0.8, [])


def test_one_run_has_no_spread_and_what_nobody_measured_joins_no_mean():
    unmetered = Run("b").add("server", event("config", 1, tags={"x": "1"}), event("evaluation", 1, accuracy=0.2))
    store([*tagged("a", {"x": "1"}), unmetered])
    (row,) = fedgauge.compare("?", by="x").to_dict("records")
    found = [row[f"{name}_{kind}"] for name in ("emissions_g", "to_accuracy_g") for kind in ("mean", "std", "count")]
    assert found == pytest.approx([100 + TRAFFIC_G, NAN, 1] * 2, nan_ok=True)


def test_groups_go_by_number_then_by_name_and_runs_without_the_tag_come_last():
    values = ["nan", "0.5", "1e-05", "10", "-1", "0.25", "B", "a"]
    store([*(b for n, value in enumerate(values) for b in tagged(f"r{n}", {"lr": value})), *tagged("r9", {})])
    document = compared("r*", by=["lr"]).document
    assert [one["tags"]["lr"] for one in document["groups"]] == [
        "-1",
        "1e-05",
        "0.25",
        "0.5",
        "10",
        "a",
        "B",
        "nan",
        None,
    ]
    assert document["warnings"] == ["The runs without the tag lr are a group of their own: r9."]
    with pytest.raises(FedgaugeError, match=r"None of these runs has the tag 'LR'.*Did you mean 'lr'"):
        compared("r*", by=["LR"])


@pytest.mark.parametrize(
    ("other", "said"),
    [
        ({"method": "cpu_time"}, "found in different ways. a: measured; b: estimated."),
        ({"source": "series"}, "come from different sources. a: declared; b: series."),
        ({"tester": "client"}, "come from different tests. a: on the server; b: on the clients."),
        ({"phase": "evaluation"}, "a: all but aggregation and evaluation; b: all but training and aggregation."),
        ({"accuracies": [None]}, "different amounts of evidence."),
    ],
)
def test_runs_that_were_measured_in_different_ways_are_pointed_out(other, said):
    store([*tagged("a", {}), *tagged("b", {}, **other), *tagged("c", {}, [0.9], kwh=5.0)])
    assert [warning for warning in warnings_of("a", "b") if said in warning]
    assert warnings_of("a", "c") == []


def test_another_profile_or_price_of_a_byte_is_pointed_out():
    store(tagged("a", {}))
    fedgauge.rescore("a", profile="thesis", kwh_per_byte=1e-11, save="old")
    said = " ".join(warnings_of("a", "a@old"))
    assert re.search(r"different profiles. a: default \(\w+\); a@old: thesis", said)
    assert "a: 2.24e-10 kWh per byte; a@old: 1e-11 kWh per byte." in said


def test_a_group_whose_runs_are_not_repeats_is_pointed_out():
    store(tagged("a", {"s": "X", "seed": "1", "lr": "0.1"}) + tagged("b", {"s": "X", "seed": "1", "lr": "0.1"}))
    store(tagged("c", {"s": "X", "seed": "2", "lr": "0.2"}, [0.5, 0.6], finish=False))
    assert [warning for warning in warnings_of("?", by=["s"]) if " of X " in warning] == [
        "The runs of X differ in length. a, b: 1 round; c: 2 rounds.",
        "The runs of X differ in state. a, b: finished; c: not finished.",
        "The mean of X is over lr and seed at once. To keep one apart, group by it too.",
        "Some runs of X have all the same tags, and each of them counts: a, b.",
    ]


def printed(form, *arguments):
    return run("compare", *arguments, "--format", form, env={"COLUMNS": "80"})


def test_each_format_has_the_same_figures():
    store(sweep())
    arguments = ("s-*", "--by", "strategy", "--accuracy", "0.85")
    text, markdown, latex, table = (printed(form, *arguments).stdout for form in ("text", "markdown", "latex", "csv"))
    assert "CO2e to 85% (g) 600 (1 of 3) 600 ± 283" in " ".join(text.split())
    assert (
        "| FedAvg | 3 | 80.0 ± 10.0 | 600 ± 300 | 600 ± 300 | 0.202 ± 0.000 | 600 (1 of 3) | 6.00 ± 3.00 |" in markdown
    )
    assert "| strategy | Runs | Accuracy (%) | CO2e (g) | Computing (g) | Communication (g) |" in markdown
    assert r"FedProx & 2 & 92.0 $\pm$ 2.8 & 900 $\pm$ 424 & " in latex
    rows, frame = list(csv.DictReader(io.StringIO(table))), fedgauge.compare("s-*", "strategy", accuracy=0.85)
    assert list(rows[0]) == list(frame)
    assert [float(row["emissions_g_std"]) for row in rows] == frame["emissions_g_std"].tolist()
    groups = command("compare", *arguments)["groups"]
    assert [one["figures"]["emissions_g"]["std"] for one in groups] == frame["emissions_g_std"].tolist()


def test_many_runs_get_a_row_each_in_the_terminal():
    store(sweep())
    assert re.search(r"^s-FedProx-2 +3 +94\.0 +1\.200 ", printed("text", "s-*").stdout, re.MULTILINE)


def test_a_warning_goes_with_every_format():
    store([*tagged("a", {}), *tagged("b", {}, method="cpu_time")])
    said = "found in different ways"
    assert said in printed("text", "a", "b").stdout
    assert said in printed("markdown", "a", "b").stdout
    assert said in printed("csv", "a", "b").stderr
    assert re.search(f"^% Warning: .*{said}", printed("latex", "a", "b").stdout, re.MULTILINE)


def test_tags_stay_text_in_every_format():
    name, value = "=x|[b]", "=1+1 | <b>*_$a^b$ & 5% \\input{x}\n[--"
    store(tagged("a", {name: value}) + tagged("b", {name: "_under"}))
    arguments = ("a", "b", "--by", name)
    assert [row[0] for row in csv.reader(io.StringIO(printed("csv", *arguments).stdout))] == [
        *(f"'{name}", f"'{value}", "_under")
    ]
    page = MarkdownIt().enable("table").render(printed("markdown", *arguments).stdout)
    assert "<td>=1+1 | &lt;b&gt;*_$a^b$ &amp; 5% \\input{x}\\n[--</td>" in page
    assert (
        r"=1+1 \textbar{} \textless{}b\textgreater{}{*}\_\$a\textasciicircum{}b\$ \& 5\% "
        r"\textbackslash{}input\{x\}\textbackslash{}n{[}-{}- & 1 &"
    ) in printed("latex", *arguments).stdout
    assert "=x|[b]" in printed("text", *arguments).stdout
    fedgauge.compare(["a", "b"], by=name, plot="figure.svg")
    parser = ET.XMLParser(target=ET.TreeBuilder(insert_comments=True))  # which hold the texts, as they were drawn
    drawn = " ".join(one.text for one in ET.parse("figure.svg", parser).iter(ET.Comment))
    assert "$a^b$" in drawn
    assert "_under" in drawn


def test_the_figure_shows_each_groups_mean_and_spread():
    store(sweep())
    figure = draw(lines(compared("s-*", by=["strategy"])))
    against, accuracy, emissions = figure.axes
    grams, percent = [(200 + TRAFFIC_G) * n for n in (1, 2, 3)], [50, 70, 80]
    assert [list(values) for values in against.lines[0].get_data()] == [pytest.approx(grams), pytest.approx(percent)]
    assert accuracy.lines[1].get_ydata() == pytest.approx([70, 90, 92])
    assert (list(emissions.lines[0].get_xdata()), emissions.get_ylabel()) == (
        [1, 2, 3],
        "Emissions so far (g CO₂e)",
    )
    band = accuracy.collections[0].get_paths()[0].vertices
    assert sorted({round(y, 9) for x, y in band if x == 3}) == [70, 90]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["FedAvg", "FedProx"]


def test_a_mean_line_ends_with_its_shortest_run_and_has_no_stray_or_untested_round():
    store(tagged("a", {"x": "1"}, [0.2, None, 0.4]) + tagged("b", {"x": "1"}, [0.4, None, 0.6, 0.9], finish=False))
    store([Run("b").add("typo", *(one | {"round": 4_000_000} for one in (grid(2), energy(2))))])
    (line,) = lines(compared("a", "b", by=["x"]))
    assert (line.name, line.mean["accuracy"].dropna().to_dict()) == ("x 1", pytest.approx({1: 0.3, 3: 0.5}))
    assert list(lines(compared("b"))[0].mean.index) == [1, 2, 3, 4]


@pytest.mark.parametrize(("name", "start"), [("f.pdf", b"%PDF"), ("f.SVG", b"<?xml"), ("f.png", b"\x89PNG")])
def test_a_plot_replaces_only_a_plot_and_is_the_same_each_time(name, start):
    store(sweep())
    fedgauge.compare("s-*", by="strategy", plot=name)
    first = Path(name).read_bytes()
    fedgauge.compare("s-*", by="strategy", plot=name)
    assert (first.startswith(start), b"/Type3" in first, Path(name).read_bytes() == first) == (True, False, True)
    Path(name).write_bytes(start + b" my paper")
    with pytest.raises(FedgaugeError, match="is not a fedgauge plot"):
        fedgauge.compare("s-*", plot=name)
    assert Path(name).read_bytes().endswith(b"my paper")


def test_a_plot_says_what_it_lacks_or_why_it_cannot_be_saved():
    store(tagged("a", {}, [None, None]))
    assert "The plot has no accuracy for a." in run("compare", "a", "--plot", "f.png").stderr
    for name, said in (("f.jpg", "ends in .pdf, .svg, .png"), ("nowhere/f.pdf", "No such file")):
        with pytest.raises(FedgaugeError, match=said):
            fedgauge.compare("a", plot=name)
