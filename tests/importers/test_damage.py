"""A damaged file keeps its good rows, and the report names each line that was left out."""

import json
import re
from pathlib import Path

import pytest

from fedgauge.errors import InputError
from support.codecarbon_files import row, table, write
from support.federatedscope_run import EMISSIONS
from support.importing import caveats, imported, logged, report, totals, warnings_of, work

INPUTS = Path(__file__).parent / "inputs"
IN_UTC = ("--time-zone", "UTC")

# What becomes of a line, with its line end.
DAMAGE = {
    "only its end": lambda line: line[-6:],
    "only its start": lambda line: line[:30] + "\n",
    "zeroed": lambda line: "\0" * len(line) + "\n",
    "zeroed inside": lambda line: line[:25] + "\0\0\0" + line[28:],
    "stray quote": lambda line: line.replace(",", ',"', 1),
    "twice without a line end": lambda line: line.rstrip() + line,
    "noise": lambda line: "\ufffd\x07 Killed\n",
}


def damage(path, number, how):
    lines = Path(path).read_text().splitlines(keepends=True)
    lines[number - 1] = how(lines[number - 1])
    Path(path).write_text("".join(lines))


def named(federation="old"):
    return [found[1] for caveat in caveats(federation) if (found := re.match(r"(.*, lines? \d.*?): ", caveat))]


@pytest.mark.parametrize(("name", "grams", "line"), [("fragment", 12, 3), ("glued_rows", 16, 2), ("negative", 20, 3)])
def test_the_good_rows_count_and_the_report_names_the_line(name, grams, line):
    imported(INPUTS / f"{name}.csv")
    assert report()["emissions_g"]["total"] == pytest.approx(grams)
    assert named() == [f"{name}.csv, line {line}"]
    assert str(INPUTS) not in json.dumps(logged())


@pytest.mark.parametrize("how", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_codecarbon_line_takes_no_other_with_it(how):
    for number in (2, 3, 4):
        damage(write("a.csv", row(1, 60, 1.0), row(2, 60, 2.0), row(3, 60, 4.0)), number, how)
        imported("a.csv", federation=f"f{number}")
        assert totals(f"f{number}")[0] == 7 - 2 ** (number - 2)
        assert (named(f"f{number}"), report(f"f{number}")["clients"]) == ([f"a.csv, line {number}"], 1)


@pytest.mark.parametrize("line_end", ["", "\n"])
def test_a_row_cut_anywhere_never_gives_a_wrong_figure_or_another_site(line_end):
    start, last = table(row(1, 60, 1.0)), table(row(2, 60, 2.25)).splitlines()[1]
    for length in range(1, last.index(",N,"), 7):
        Path("a.csv").write_text(start + last[:length] + line_end)
        assert "a.csv, line 3: " in warnings_of("a.csv")
    assert (totals()[0], report()["clients"]) == (1, 1)


def test_two_stray_quotes_do_not_make_one_row_of_several_and_a_cell_may_hold_a_line_break():
    rows = [row(1, 60, 1.0, os='"Linux'), row(2, 60, 2.0, os='"Linux'), row(3, 60, 4.0, os='"Linux\n6.1"')]
    imported(write("a.csv", *rows, row(4, 60, 8.0)))
    assert (totals()[0], named()) == (12, ["a.csv, lines 2 and 3"])


def test_a_row_that_was_appended_after_a_crash_counts():
    damage(write("a.csv", row(1, 60, 1.0), row(2, 60, 2.0)), 3, lambda line: "\0" * 200_000 + line)
    imported("a.csv")
    assert (totals()[0], named()) == (3, ["a.csv, line 3"])


def test_a_row_above_the_header_is_named():
    Path("a.csv").write_text(table(row(1, 60, 1.0)).splitlines(keepends=True)[1] + table(row(2, 60, 2.0)))
    imported("a.csv")
    assert (totals()[0], named()) == (2, ["a.csv, line 1"])


def test_grams_throughout_are_refused_although_a_clean_grids_row_would_pass():
    rows = [row(1, 60, 1.0, emissions=2.4), row(2, 60, 1.0, emissions=400), row(3, 60, 1.0, emissions=400)]
    with pytest.raises(InputError, match="`emissions` must be in kg"):
        imported(write("a.csv", *rows))


@pytest.mark.parametrize(
    "cells",
    [{"cpu_energy": 1.5, "gpu_energy": -0.5}, {"gpu_energy": "ERR"}, {"cpu_energy": 0.001}, {"energy_consumed": 900.0}],
)
def test_a_doubtful_figure_counts_and_is_named(cells):
    imported(write("a.csv", row(1, 60, 1.0, **cells)), *IN_UTC)
    assert (totals()[0], named()) == (cells.get("energy_consumed", 1), ["a.csv, line 2"])


def test_lines_are_named_together_and_once_however_the_file_grows_or_is_renamed():
    rows = [row(n, 60, -1.0 if n in (4, 8, 11, 12, 13, 16) else 1.0) for n in range(1, 19)]
    for count in (14, 15, 17, 18):
        Path("a.csv").write_text(table(*rows[:count])[:-40])
        imported("a.csv", *IN_UTC)
    imported(write("a.csv", *rows), *IN_UTC)

    assert sorted(named()) == ["a.csv, line 15", "a.csv, line 17", "a.csv, lines 5, 9 and 12 to 14"]
    assert totals()[0] == 12
    assert imported(Path("a.csv").rename("a.csv.bak"), *IN_UTC)["batches"] == 0


def test_more_lines_than_a_caveat_holds_are_all_in_the_terminal():
    file = write("a.csv", *(row(1, 60, -1.0 if n % 2 else 1.0) for n in range(1000)))
    assert "997, 999 and 1001: " in warnings_of(file, *IN_UTC)
    (caveat,) = caveats()
    assert "and more, which `import` lists" in caveat
    assert imported(file, *IN_UTC)["batches"] == 0


def test_a_caveat_goes_to_the_federation_that_it_concerns():
    damage(write("a.csv", row(1, 60, 1.0), row(2, 60, 1.0)), 3, DAMAGE["noise"])
    write("b.csv", row(3, 60, 1.0, project_name="faces"), row(4, 60, 1.0, project_name="cats", gpu_model="1 x T4"))
    imported("a.csv", "b.csv", *IN_UTC, federation=None)
    assert [[text[:15] for text in caveats(name)] for name in ("digits", "faces", "cats")] == [
        ["a.csv, line 3: "],
        [],
        ["Runs with a GPU"],
    ]


def test_a_caveat_by_itself_adds_no_site_round_or_time():
    imported(write("a.csv", row(1, 60, 1.0)), *IN_UTC)
    before = report()
    assert imported(write("a.csv", row(1, 60, 1.0), row(2, 60, -1.0)), *IN_UTC)["batches"] == 1
    assert [key for key, value in report().items() if value != before[key]] == ["telemetry", "warnings"]


def federatedtrust_run(*, same_sizes=False, results=True):
    """Three rounds, in each of which three of five clients train."""
    rows, lines = EMISSIONS.splitlines(keepends=True)[:1], []
    for state, clients in enumerate([(1, 2, 3), (4, 2, 5), (3, 5, 1)]):
        for client in clients:
            kwh, size = 10.0 * state + client, 10 if same_sizes else 10 + client
            rows.append(f"client,100.0,{kwh / 10},training,AMD FX-9590,,True,False,{kwh},{size}.0\n")
            lines.append(
                f"{{'Role': 'Client #{client}', 'Round': {state}, 'Results_raw': {{'train_total': {size}}}}}\n"
            )
        rows.append("server,100.0,0.05,aggregation,AMD FX-9590,,True,False,0.5,0.0\n")
    Path("exp").mkdir(exist_ok=True)
    Path("exp/emissions.csv").write_text("".join(rows))
    if results:
        Path("exp/eval_results.raw").write_text("".join(lines))


@pytest.mark.parametrize("how", DAMAGE.values(), ids=DAMAGE)
@pytest.mark.parametrize("form", [{}, {"same_sizes": True}, {"results": False}], ids=str)
def test_a_lost_federatedtrust_row_moves_no_other_to_another_round_or_client(how, form):
    federatedtrust_run(**form)
    imported("exp")
    for number in (2, 5, 7):
        federatedtrust_run(**form)
        damage("exp/emissions.csv", number, how)
        imported("exp", federation=f"f{number}")
        assert work(f"f{number}") == work()[: number - 2] + work()[number - 1 :]
        assert named(f"f{number}") == [f"emissions.csv, line {number}"]


@pytest.mark.parametrize("number", [4, 5])
def test_a_client_glued_to_the_server_closes_the_round(number):
    federatedtrust_run(same_sizes=True)
    imported("exp", federation="whole")
    damage("exp/emissions.csv", number, str.rstrip)
    imported("exp")
    assert work() == work("whole")[: number - 2] + work("whole")[number:]


def test_a_stray_piece_of_an_aggregation_closes_no_round():
    federatedtrust_run()
    imported("exp", federation="whole")
    damage("exp/emissions.csv", 6, lambda line: line + "aggregation,AMD\n")
    imported("exp")
    assert work() == work("whole")


def test_a_lost_row_leaves_the_selection_and_the_bytes_as_they_were():
    federatedtrust_run()
    Path("exp/config.yaml").write_text("federate: {client_num: 5, total_round_num: 3}")
    sheet = {"system": {"total_upload_bytes": 900}, "sustainability": {"emissions_training": 11.6}}
    Path("exp/factsheet.json").write_text(json.dumps(sheet))
    imported("exp", federation="whole")
    damage("exp/emissions.csv", 7, DAMAGE["noise"])
    imported("exp")
    assert report()["bytes"]["uplink"] == 900
    assert report()["factsheet"]["fairness"] == report("whole")["factsheet"]["fairness"]


@pytest.mark.parametrize("how", [*DAMAGE.values(), lambda line: line[:50]], ids=[*DAMAGE, "glued to the next"])
def test_a_damaged_result_moves_no_row_to_another_client(how):
    federatedtrust_run()
    imported("exp", federation="whole")
    damage("exp/eval_results.raw", 5, how)
    imported("exp")
    assert work() == work("whole")
    assert named() == ([] if how is DAMAGE["twice without a line end"] else ["eval_results.raw, line 5"])
