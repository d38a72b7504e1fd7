import json
import re
import uuid
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedgauge.errors import InputError
from support.codecarbon_files import NOON, row, run_id, table, task, write
from support.environment import http, reference, run, run_json, service
from support.importing import caveats, imported, logged, report, resaved, totals, warnings_of
from support.memory import metrics

REAL = [
    (["v1_cp1252.csv"], 0.0688497251578, 0.019909521036, 20),
    (["v2.1_cumulative.csv"], 0.0320896445327, 0.0197387640073, 14),
    (["v2.3.1_run.csv", "v2.3.1_tasks.csv"], 0.00633530401812, 0.000879022315294, 1),
    (["v2.4.3_flush_blanks.csv"], 0.00804458649584, 0.000191493047696, 18),
    (["v2.8_v3.0_mixed_overlap.csv"], 0.701281681599, 0.490545834997, 11),
    (["v3.2.1_38col.csv"], 0.000215975415946, 8.50371889595e-07, 10),
]
SPREADSHEETS = [
    {},
    {"delimiter": ",", "dates": "%m/%d/%Y %I:%M:%S %p"},
    {"delimiter": "\t", "dates": "%d/%m/%Y %H:%M", "encoding": "utf-16"},
]


@pytest.mark.full
@pytest.mark.parametrize(("names", "kwh", "kg", "rounds"), REAL, ids=[case[0][0] for case in REAL])
def test_real_files_give_their_totals_however_they_were_saved(names, kwh, kg, rounds):
    files = [reference(f"codecarbon/{name}") for name in names]
    imported(*files)
    assert totals() == pytest.approx((kwh, kg, rounds), rel=1e-10)

    for number, form in enumerate([*SPREADSHEETS, {"digits": 3}]):
        copies = [resaved(file, f"copy-{i}.txt", **form) for i, file in enumerate(files)]
        imported(*copies, federation=f"copy-{number}")
        assert totals(f"copy-{number}") == pytest.approx((kwh, kg, rounds), rel=5e-3 if "digits" in form else 1e-10)
        if "digits" not in form:
            assert imported(*copies)["batches"] == 0
    assert imported(*(resaved(file, f"{i}.csv", digits=9) for i, file in enumerate(files)))["batches"] == 0


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("v2.8_v3.0_mixed_overlap.csv", "2 runs overlapped"),
        ("v2.4.3_flush_blanks.csv", "3 rows without a run id"),
        ("v2.4.3_flush_blanks.csv", "2 rows without energy"),
        ("v3.2.1_38col.csv", "Quebec"),
        ("v1_cp1252.csv", "no zone"),
    ],
)
def test_what_a_file_cannot_settle_is_said(name, warning):
    assert warning in warnings_of(reference(f"codecarbon/{name}"))
    assert any(warning.split()[-1] in caveat for caveat in caveats())


def test_a_clean_file_with_its_zone_needs_no_warning():
    file = write("a.csv", row(1, 60, 0.5), row(2, 60, 0.25))
    assert warnings_of(file, "--time-zone", "Europe/Stockholm") == ""
    assert logged()[0]["events"][-1]["at"] == "2025-03-14T12:01:07+00:00"


def test_a_date_that_lost_its_format_or_may_be_read_two_ways_still_counts():
    imported(write("a.csv", row(1, 60, 0.5, timestamp="45730.75")))
    assert "month first" in warnings_of(write("b.csv", row(2, 60, 0.5, timestamp="04/03/2025 10:00")))
    assert [batch["events"][-1]["at"][:16] for batch in logged()] == ["2025-03-14T18:00", "2025-04-03T10:00"]


def test_a_figure_that_a_spreadsheet_rounded_up_is_not_more_energy():
    file = write("a.csv", row(1, 60, 0.0001226))
    imported(file)
    assert imported(resaved(file, "b.csv", digits=3))["batches"] == 0


@settings(max_examples=15)
@given(st.data())
def test_any_imports_of_any_parts_of_a_history_add_up_to_each_runs_highest_reading(data):
    history = [
        row(number, 100 * flush, (number + flush) * flush / 8) for number in range(1, 5) for flush in range(1, 4)
    ]
    name, seen = f"run-{uuid.uuid4().hex}", []
    for rows in data.draw(st.lists(st.lists(st.sampled_from(history), min_size=1, max_size=6), min_size=1, max_size=4)):
        file = write("a.csv", *rows)
        imported(resaved(file, "b.csv") if data.draw(st.booleans()) else file, "--time-zone", "UTC", federation=name)
        seen += rows
    highest = {each["run_id"]: each["energy_consumed"] for each in sorted(seen, key=lambda each: each["duration"])}
    assert totals(name) == pytest.approx((sum(highest.values()), 0.04 * sum(highest.values()), len(highest)))
    assert report(name)["finished"]
    assert [warning for warning in report(name)["warnings"] if "--round-per-row" not in warning] == []


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_run_and_its_tasks_count_once_in_either_order(order):
    files = [write("tasks.csv", task("load", 30, 0.25), task("fit", 20, 0.5)), write("run.csv", row(1, 20, 1.0))]
    imported(files[0], files[0], federation="tasks")
    for which in order:
        imported(files[which])
    assert (totals("tasks"), totals()) == ((0.75, 0.03, 1), (1.0, 0.04, 1))


def test_tasks_that_lost_their_names_are_pointed_out():
    later = row(1, 20, 2.0, timestamp=(NOON + timedelta(hours=1, seconds=30)).isoformat())
    assert "needs its task_name column" in warnings_of(write("tasks.csv", row(1, 10, 1.0), later))
    assert "task_name" not in warnings_of(write("flushed.csv", row(2, 10, 1.0), row(2, 30, 2.0)))


def test_running_totals_that_lost_their_run_id_column_are_not_added_up():
    rows = [row(1, seconds, kwh, experiment_id=run_id(9)) for seconds, kwh in ((10, 1.0), (30, 2.0))]
    trimmed = [{name: cell for name, cell in each.items() if name != "run_id"} for each in rows]
    assert "without a run id" in warnings_of(write("trimmed.csv", *trimmed))
    assert totals() == pytest.approx((2.0, 0.08, 1))


def test_a_run_without_an_id_that_goes_on_is_still_one_run():
    rows = [row(1, seconds, seconds / 64, run_id="") for seconds in (16, 48)] + [row(2, 16, 2.0, run_id="")]
    imported(write("a.csv", rows[0]))
    imported(write("a.csv", *rows), resaved("a.csv", "b.csv"))
    assert totals() == pytest.approx((2.75, 0.11, 2))


def test_a_folder_with_backups_and_files_that_were_joined_is_read_by_column_name():
    Path("runs").mkdir()
    write("runs/emissions.csv.bak_0.bak", row(1, 10, 0.25))
    reordered = dict(sorted(row(2, 10, 2.0).items()))
    Path("runs/emissions.csv").write_text(table(row(1, 20, 0.5)) + "\ufeff" + table(reordered))
    Path("runs/notes.csv").write_text("a,b\n1,2\n")

    assert "notes.csv is not read" in warnings_of("runs")
    assert totals() == pytest.approx((2.5, 0.1, 2))


def test_rows_that_other_versions_appended_by_position_are_read_in_their_own_order():
    old = f"2025-03-13T08:00:00,{run_id(7)},digits,5.0,0.08,2.0,Sweden,SWE,uppsala,N,,\n"
    short = ",".join(str(value) for name, value in row(3, 10, 4.0).items() if name not in ("region", "gpu_model"))
    for number, first in enumerate([row(1, 10, 1.0), dict(sorted(row(1, 10, 1.0).items()))]):
        Path("a.csv").write_text(table(first) + old + short + "\n")
        assert "out of place" in "".join(imported("a.csv", federation=f"f{number}")["warnings"])
        assert totals(f"f{number}") == pytest.approx((7.0, 0.28, 3))
        assert "17.6389" not in json.dumps(logged(f"f{number}"))


def test_only_figures_processors_and_the_grid_are_stored():
    gpus = {"gpu_model": "1 x Tesla T42 x NVIDIA A10", "gpu_energy": 0.5}
    imported(write("alices-laptop.csv", row(1, 10, 1.0, pue=1.5, **gpus)), "--node", "hospital-a")
    (batch,) = logged()
    hardware, grid, energy, *_ = batch["events"]

    assert [(each["count"], each["name"]) for each in hardware["processors"]] == [
        (1, "AMD FX-9590"),
        (1, "Tesla T4"),
        (2, "NVIDIA A10"),
    ]
    assert (grid["region"], grid["g_per_kwh"], energy["kwh"], energy["pue"]) == ("SE", 40, 1, 1.5)
    private = ["alice", "hospital", "secrethost", "uppsala", "17.63", "59.85", run_id(1)]
    assert [text for text in private if text in json.dumps(batch)] == []


def test_the_world_average_prices_a_run_and_is_no_evidence():
    imported(write("a.csv", row(1, 10, 2.0, emissions=0.95, country_iso_code="")))
    assert (totals()[1], metrics(report())["carbon_intensity_clients"]["score"]) == (0.95, None)


def test_sites_share_rounds_and_a_server_aggregates():
    imported(write("a.csv", row(1, 10, 1.0), row(2, 10, 1.0)), "--node", "a")
    imported(write("b.csv", row(3, 10, 1.0), row(4, 10, 1.0)), "--node", "b")
    imported(write("s.csv", row(5, 10, 0.25), row(6, 10, 0.25)), "--node", "s", "--phase", "aggregation")
    imported(write("e.csv", row(7, 10, 2.0), row(8, 10, 1.0)), "--node", "a", "--phase", "evaluation", "--round", 2)

    found = report()
    assert (found["rounds"], metrics(found)["number_of_clients"]["value"]) == (2, 2)
    assert [found["energy_kwh"][phase] for phase in ("training", "aggregation", "evaluation")] == [4, 0.5, 3]


def test_each_project_is_a_federation():
    file = write("a.csv", row(1, 10, 1.0), row(2, 10, 2.0, project_name="faces"))
    assert imported(file, federation=None)["federations"] == ["digits", "faces"]
    assert totals("faces")[0] == 2


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"energy_consumed": "lots"}, "energy_consumed is 'lots'"),
        ({"emissions": -1.0}, "emissions is '-1.0'"),
        ({"emissions": "inf"}, "emissions is 'inf'"),
        ({"emissions": 40.0}, "40 kg from 1 kWh"),
        ({"energy_consumed": 5e6}, "no machine uses 5e.06 kWh in 10 seconds"),
        ({"duration": "long"}, "duration is 'long'"),
        ({"timestamp": "yesterday"}, "the timestamp 'yesterday'"),
        ({"timestamp": "0001-01-01T00:00:00"}, "the timestamp '0001"),
        ({"pue": "1.0,2"}, "27 cells"),
    ],
)
def test_a_bad_row_is_left_out_and_a_file_of_nothing_else_is_refused(cells, message):
    good, bad = write("a.csv", row(3, 10, 1.0)), row(2, 10, 1.0, **cells)
    with pytest.raises(InputError, match=f"b.csv has no row that can be counted. Line 2: {message}"):
        imported(good, write("b.csv", bad))
    assert logged() == []

    assert re.search(
        f"b.csv, line 3: Left out .* Line 3: {message}", warnings_of(good, write("b.csv", row(1, 10, 2.0), bad))
    )
    assert totals() == pytest.approx((3, 0.12, 2))


def test_a_file_of_another_kind_is_refused_with_what_would_do():
    Path("a.csv").write_text("timestamp,watts\n2025-01-01,3\n")
    assert "duration, emissions and energy_consumed" in run("import", "a.csv", expect=2).stderr


def test_over_http_a_grown_file_counts_nothing_twice_and_raises_no_alert(tmp_path):
    rows = [row(number, 10, 1.0, emissions=0.9) for number in (1, 2, 3)]
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        remote = {"FEDGAUGE_URL": up.url}
        for count in (2, 3):
            warnings = run_json("import", write("a.csv", *rows[:count]), env=remote)["warnings"]
        found = run_json("report", "digits", env=remote)
        assert http(f"{up.url}/v1/alerts") == (200, [])
    assert (found["energy_kwh"]["total"], found["rounds"], found["finished"]) == (3, 3, True)
    assert any("cannot be read from here" in warning for warning in warnings)
    assert sum("log could not be read" in warning for warning in found["warnings"]) == 1


def test_on_kafka_a_run_that_went_on_is_topped_up(cluster_env, monkeypatch):
    for name, value in cluster_env().items():
        monkeypatch.setenv(name, value)
    assert imported(write("a.csv", row(1, 10, 1.0)))["batches"] == 1
    assert imported(write("a.csv", row(1, 30, 3.0)))["batches"] == 1
    assert imported("a.csv")["batches"] == 0
    assert [(batch["seq"], batch["events"][2]["kwh"]) for batch in logged()] == [(1, 1.0), (2, 2.0)]
