"""Whole rows that mislead, and files that come through a pipe."""

import os
from pathlib import Path
from threading import Thread

import pytest

from fedgauge.errors import InputError
from support.batches import Run, lines
from support.codecarbon_files import row, table, write
from support.importing import caveats, imported, report, resaved, totals, warnings_of, work
from support.memory import metrics

INPUTS = Path(__file__).parent / "inputs"
IN_UTC = ("--time-zone", "UTC")
QUEBEC = {"country_iso_code": "CAN", "region": "quebec", "emissions": 0.0024, "latitude": "", "longitude": ""}


def intensity():
    return metrics(report())["carbon_intensity_clients"]["value"]


def only_caveat(*arguments):
    imported(*arguments, *IN_UTC)
    (caveat,) = caveats()
    assert imported(*arguments, *IN_UTC)["batches"] == 0
    return caveat


def test_the_quebec_fallback_is_no_second_client_and_no_evidence():
    assert "taken for CodeCarbon's fallback" in only_caveat(INPUTS / "quebec.csv")
    assert totals() == pytest.approx((0.1, 0.007216, 2))
    assert (report()["clients"], intensity()) == (1, pytest.approx(700))


def test_the_fallback_is_known_by_its_coordinates_alone():
    file = write("a.csv", row(1, 60, 1.0, **QUEBEC | {"latitude": 46.8, "longitude": -71.2}))
    assert "taken for CodeCarbon's fallback" in only_caveat(file)
    assert (totals()[0], intensity()) == (1, None)


def test_a_site_that_was_located_in_quebec_keeps_its_grid():
    imported(
        write("a.csv", row(1, 60, 1.0), row(2, 60, 1.0, **QUEBEC | {"latitude": 45.5, "longitude": -73.6})), *IN_UTC
    )
    assert (report()["clients"], intensity(), caveats()) == (2, pytest.approx(21.2), [])


def test_a_site_that_may_be_in_quebec_keeps_its_grid_with_a_warning_that_stays_true():
    assert "counted as written" in only_caveat(write("a.csv", row(1, 60, 1.0, **QUEBEC)))
    assert intensity() == pytest.approx(2.4)
    assert "counted as written" in only_caveat(write("a.csv", row(1, 60, 1.0, **QUEBEC), row(2, 60, 1.0)))
    assert totals()[0] == 2


def test_a_busy_gpu_without_energy_is_shown_and_said_to_be_unmeasured():
    assert "not measured the GPU" in only_caveat(INPUTS / "gpu_zero.csv")
    assert (totals()[0], report()["factsheet"]["sustainability"]["gpu_share_clients"]) == (0.05, 0.5)


def test_a_gpu_that_was_idle_or_measured_needs_no_warning():
    gpu = {"gpu_model": "1 x Tesla T4", "gpu_utilization_percent": 0}
    assert warnings_of(write("a.csv", row(1, 60, 1.0, **gpu), row(2, 60, 1.0, gpu_energy=0.5, **gpu)), *IN_UTC) == ""


def test_processes_that_share_a_gpu_are_counted_with_a_warning():
    assert "overlapped others on the same model of GPU" in only_caveat(INPUTS / "shared_gpu.csv")
    assert totals()[0] == 0.01


@pytest.mark.parametrize(("mode", "warns"), [("process", False), ("machine", True)])
def test_a_process_without_a_gpu_overlaps_only_a_whole_machine(mode, warns):
    first = row(1, 60, 1.0, tracking_mode="process")
    file = write("a.csv", first, row(2, 60, 1.0, tracking_mode=mode, timestamp=first["timestamp"]))
    assert ("overlapped" in warnings_of(file)) == warns


def test_a_tracker_in_a_loop_is_one_round_with_a_warning_that_names_the_flag():
    assert "--round-per-row" in only_caveat(INPUTS / "loop.csv")
    assert imported(INPUTS / "loop.csv", "--round-per-row", *IN_UTC)["batches"] == 0
    assert totals() == pytest.approx((3, 1.2, 1))


def test_on_request_each_rows_growth_is_a_round_also_as_the_file_grows():
    Path("early.csv").write_text("".join((INPUTS / "loop.csv").read_text().splitlines(keepends=True)[:3]))
    imported("early.csv", "--round-per-row", *IN_UTC)
    imported(INPUTS / "loop.csv", resaved(INPUTS / "loop.csv", "copy.csv"), "--round-per-row", *IN_UTC)

    assert [(round, kwh) for round, _, kwh in work()] == [(1, 1), (2, 1), (3, 1)]
    assert (totals(), report()["finished"], caveats()) == (pytest.approx((3, 1.2, 3)), True, [])
    assert imported(INPUTS / "loop.csv", *IN_UTC)["batches"] == 0


def test_a_tracker_that_starts_its_clock_again_in_each_of_many_rounds_gives_them_all():
    rows = [row(n, 60, float(n), run_id="one") for n in range(1, 503)]
    assert "--round-per-row" in warnings_of(write("two.csv", *rows[:2]))
    assert imported(write("a.csv", *rows), "--round-per-row", federation="f")["batches"] == 2
    assert [(round, kwh) for round, _, kwh in work("f")] == [(n, 1) for n in range(1, 503)]


def test_the_rows_of_several_trackers_become_rounds_in_order_of_time():
    rows = [row(1, 60, 1.0), row(1, 9000, 3.0), row(2, 60, 4.0)]
    imported(write("a.csv", *rows), "--round-per-row")
    assert sorted((round, kwh) for round, _, kwh in work()) == [(1, 1), (2, 4), (3, 2)]
    with pytest.raises(InputError, match="Give one of them"):
        imported("a.csv", "--round-per-row", "--round", 2)


def test_a_run_without_energy_says_so_in_its_report():
    assert len(imported(INPUTS / "no_energy")["warnings"]) == len(caveats()) == 4
    assert any("not measured" in caveat for caveat in caveats())
    assert imported(INPUTS / "no_energy")["batches"] == 0


def pipe(name, content):
    os.mkfifo(name)
    Thread(target=Path(name).write_bytes, args=[content], daemon=True).start()
    return name


def test_batches_and_tables_may_come_through_pipes():
    assert imported(pipe("batches", lines(Run().round(1))), federation="f")["rejected"] == 0
    assert report("f")["rounds"] == 1
    assert warnings_of(pipe("rows", (table(row(1, 60, 1.0)) + ".0\n").encode())).startswith("rows, line 3: ")
    assert totals()[0] == 1
    with pytest.raises(InputError, match=r"^other: neither batches"):
        imported(pipe("other", b"a,b\n"))
