"""Benchmark tables and intensity series, as people save them. Every value is invented."""

import os
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgauge.errors import InputError
from fedgauge.hardware_refs.intensity import IntensitySeries, Period
from fedgauge.hardware_refs.intensity_files import read_series
from fedgauge.hardware_refs.passmark import Benchmark, read_table
from fedgauge.hardware_refs.timestamps import possible_times
from fedgauge.text import read_json, read_toml
from support.environment import python

T0, HOUR = datetime(2025, 3, 13, tzinfo=UTC).timestamp(), 3600


def saved(text, encoding="utf-8"):
    Path("file.csv").write_bytes(text.encode(encoding))
    return Path("file.csv")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("cpuName,cpuMark,TDP,powerPerf\nAcme 100,12500,12.5,oops\nAcme 200,900,,\n", "utf-8-sig"),
        ('Marks, 2022\r\n\r\nTDP (W),CPU Name,CPU Mark\r\n12.5,Acme 100,"12,500"\r\n,,\r\nNA,Acme 200,900', "utf-16"),
        ("sep=;\ncpuName;cpuMark;TDP;\nAcme  100 ;12.500;12,5;\nAcme 200;900\n", "utf-8"),
        ("cpuName\tcpuMark\tTDP\rAcme 100\t12 500\t12.5\rcpuName\tcpuMark\tTDP\rAcme 200\t900\t-\r", "utf-8"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text, encoding):
    expected = [Benchmark("cpu", "Acme 100", 12500, 12.5), Benchmark("cpu", "Acme 200", 900, None)]
    assert read_table(saved(text, encoding)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "not a PassMark table"),
        ("name,price\nx,1", "needs the columns cpuName, cpuMark and TDP"),
        ("gpuName,G3Dmark,TDP\n", "no row"),
        ("gpuName,G3Dmark,TDP\nA,1,1\nB,fast,1", r"line 3, column 'G3Dmark': .*\(got 'fast'\)"),
        ("gpuName,G3Dmark,TDP\nA,30000,0.25", "Give TDPs in watts"),
        ("gpuName,G3Dmark,TDP\nA,1,-5", "line 2, column 'TDP'"),
        ("gpuName,G3Dmark,TDP\nAcme, Inc 1,100,5", "line 2: 4 cells under 3 headings"),
        ('gpuName,G3Dmark,TDP\n"A,1,1\nB,2,2\nC,3,3\n', "Close the quote"),
    ],
)
def test_a_bad_table_is_refused_with_the_place(text, expected):
    with pytest.raises(InputError, match=f"file.csv.*{expected}"):
        read_table(saved(text))


@pytest.mark.parametrize(
    "label", ["Total", "GRAND TOTAL:", "Average of 2 CPUs", "Acme Total", "Max.", "Std dev", "Summe", "Moyenne", "合計"]
)
def test_a_summary_row_is_no_processor(label):
    rows = read_table(saved(f"cpuName,cpuMark,TDP\nAcme M1 Max,1000,10\nMedia GX,3001,20\n{label},2000.5,#DIV/0!"))
    assert [row.name for row in rows] == ["Acme M1 Max", "Media GX"]


def values(series, *hours):
    found = (series.over(T0 + hour * HOUR, T0 + hour * HOUR) for hour in hours)
    return [period and period.g_per_kwh for period in found]


OLD_EXPORT = (
    "Datetime (UTC),Country,Zone Name,Zone Id,Carbon Intensity gCO₂eq/kWh (direct),Carbon Intensity gCO₂eq/kWh (LCA),"
    "Low Carbon Percentage,Renewable Percentage,Data Source"
)
NEW_EXPORT = (
    "Datetime (UTC),Country,Zone name,Zone id,Carbon intensity gCO₂eq/kWh (direct),Carbon intensity gCO₂eq/kWh "
    "(Life cycle),Carbon-free energy percentage (CFE%),Renewable energy percentage (RE%),Data source,Data estimated,"
    "Data estimation method"
)


@pytest.mark.parametrize("header", [OLD_EXPORT, NEW_EXPORT])
def test_an_electricity_maps_export_gives_its_life_cycle_column(header):
    rows = "".join(f"\n2025-03-13 0{hour}:00:00,Namibia,Namibia,NA,3.1,2{hour}.5,99,62,x" for hour in range(2))
    warnings = []
    series = read_series(saved(header + rows), warn=warnings.append)
    assert values(series, -0.1, 0, 1.9, 2) == [None, 20.5, 21.5, None]
    assert (series.zone, series.periods[0].basis, warnings) == ("NA", "lifecycle", [])


@pytest.mark.parametrize(
    "text",
    [
        "time,g_per_kwh\n2025-03-13T00:00Z,100.5\n2025-03-13T01:00Z,1200",
        "2025-03-13T02:00+01:00,1200\n2025-03-13T01:00+01:00,100.5",
        "Our grid\n\nValue;Timestamp\n100,5;13.03.2025 00:00\n1.200;13.03.2025 01:00\n;\n",
        'datetime,intensity\n3/13/2025 12:00 AM,100.5\n3/13/2025 1:00 AM,"1,200"',
        "date,gCO2/kWh\n13/03/25,100.5\n13/03/25 01:00,1200\n13/03/25 01:00,1200",
        "Date,Time,g/kWh\n2025-03-13,00:00,100.5\n2025-03-13,01:00,1200",
        f"time,value\n{T0:.0f},100.5\n{T0 + HOUR:.0f}000,1.2e3",
    ],
)
def test_a_plain_series_reads_the_same_however_it_was_saved(text):
    assert values(read_series(saved(text)), -0.1, 0.5, 1.5, 2.1) == [None, 100.5, 1200, None]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("place", ["Läänemaa", "Lääne-Harju", "Zürich", "北京"])
def test_a_short_file_keeps_its_letters(place, encoding):
    """A statistical guess takes the first two, in UTF-8, for Chinese."""
    assert read_toml(saved(f'location = "{place}"\n', encoding)) == {"location": place}


def test_a_code_page_is_refused_and_not_guessed():
    with pytest.raises(InputError, match=r"file.csv: not UTF-8 text .* Save it as UTF-8"):
        read_toml(saved('location = "Sant Julià de Lòria"', "cp1252"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_pipe_is_read_from_its_first_byte(encoding):
    source, sink = os.pipe()
    with os.fdopen(source):
        with os.fdopen(sink, "wb") as pipe:
            pipe.write('{"site": "Zürich"}'.encode(encoding))
        assert read_json(Path(f"/dev/fd/{source}")) == {"site": "Zürich"}


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("2025/03/01", ["2025-03-01T00:00:00"]),
        ("2025.3.1 9:05:07", ["2025-03-01T09:05:07"]),
        ("01.03.25, 10:00 GMT", ["2025-03-01T10:00:00+00:00"]),
        ("1 March 2025 12:30 AM", ["2025-03-01T00:30:00"]),
        ("01-Mar-25 1:00:07 pm", ["2025-03-01T13:00:07"]),
        ("Mar 1, 2025 10:00:00 -0530", ["2025-03-01T10:00:00-05:30"]),
        ("13-03-2025T10:00+01:00", ["2025-03-13T10:00:00+01:00"]),
        ("3/13/25", ["2025-03-13T00:00:00"]),
        ("02.01.70", ["1970-01-02T00:00:00"]),
        ("31-Dec-68", ["2068-12-31T00:00:00"]),
        ("31.12.2070", ["2070-12-31T00:00:00"]),
        ("05/ 5/2025", ["2025-05-05T00:00:00"]),
        ("01/03/2025", ["2025-01-03T00:00:00", "2025-03-01T00:00:00"]),
    ],
)
def test_a_date_has_the_meanings_that_its_form_allows(cell, expected):
    assert sorted(time.isoformat() for time in possible_times(cell)) == expected


@pytest.mark.parametrize(
    "cell",
    [
        *("10:00", "13/03", "March 2025", "13/03/2", "Mon 13, 2025", "13 of 03", "7"),
        *("25-03-13", "03.13.2025", "2025/13/03", "32/03/25", "32-Mar-25", "29.02.2025", "25.Mar.13"),
        *(f"13/03/2025 10:00{zone}" for zone in (" CET", " UTC+1", " PM UTC", "+24:00")),
    ],
)
def test_no_part_of_a_time_is_filled_in_swapped_or_ignored(cell):
    assert possible_times(cell) == set()


def test_one_row_settles_the_order_of_day_and_month_for_the_column():
    for rows, hours in (("12/03/2025,1\n13/03/2025,2", (-24, 0)), ("03/13/2025,1\n04/01/2025,2", (0, 19 * 24))):
        starts = [period.start for period in read_series(saved(f"time,value\n{rows}")).periods]
        assert starts == [T0 + hour * HOUR for hour in hours]


def test_settings_and_a_series_with_iso_times_load_no_parsing_library():
    saved("time,value\n2025-03-13T00:00Z,5")
    Path("fedgauge.toml").write_text('grid_series = "file.csv"')
    code = "import sys, fedgauge; fedgauge.Collector('f').close(); print(*sys.modules)"
    loaded = set(python(code).stdout.split())
    assert "fedgauge.hardware_refs.timestamps" in loaded
    assert loaded.isdisjoint({"charset_normalizer", "dateutil", "pandas"})


def test_times_without_a_zone_are_utc_and_the_user_is_told():
    warnings = []
    assert values(read_series(saved("time,value\n2025-03-13 00:00,5"), warn=warnings.append), 0) == [5]
    assert "read as UTC" in warnings[0]


def test_a_missing_or_blank_hour_is_a_gap_and_an_irregular_value_holds_until_the_next():
    def series(*rows):
        return read_series(saved("time,value\n" + "".join(f"2025-03-13T{hour:02}:00Z,{g}\n" for hour, g in rows)))

    assert values(series((0, 1), (1, ""), (2, 3), (3, 0), (9, 5)), 1.5, 3.5, 4.5, 9.5) == [None, 0, None, 5]
    assert values(series((0, 1), (6, 2), (8, 3), (20, 4)), 5.9, 19.9) == [1, 3]


def test_one_zone_is_picked_from_several():
    path = saved("time,zone,value\n2025-03-13T00:00Z,DE,300\n2025-03-13T00:00Z,FR,50")
    assert values(read_series(path, "fr"), 0) == [50]
    with pytest.raises(InputError, match="Set grid_zone to one of: DE, FR"):
        read_series(path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b\n1,2", "not an intensity series"),
        ("time,value\n", "no row has a value"),
        ("time,value\n01/02/2025 00:00,5", "line 2.*day or the month first"),
        ("time,value\n2025-03-13,5\nsoon,5", "line 3.*'soon' is not a time"),
        ("time,value\n13/03/2025,5\n14/03/2025,5\n03/15/2025,5", "line 4.*'03/15/2025' is not a time"),
        ("time;value\n2025-03-13;1,5\n2025-03-14;2.5\n2025-03-15;3.5", "line 2.*got '1,5'"),
        ('time,value\n2025-03-13,"1,2,3"', "line 2.*got '1,2,3'"),
        ("time;value\n2025-03-13;1,234", "line 2.*may be 1234 or 1.234"),
        ("time,value\n2025-03-13,5000.1", "line 2.*from 0 to 5,000"),
        ("time,value\n2025-03-13,5\n2025-03-13,6", "line 3.*another value"),
        ("Time (CET),value\n2025-03-13 00:00,5", "line 2.*offset"),
        ("time,kgCO2/kWh\n2025-03-13,300", "line 2.*from 0 to 5 "),
        ("point_time,value\n2025-03-13T00:00Z,900", "WattTime"),
    ],
)
def test_a_bad_or_ambiguous_series_is_refused_with_the_place(text, expected):
    with pytest.raises(InputError, match=f"file.csv.*{expected}"):
        read_series(saved(text))


def test_a_slice_that_is_mostly_uncovered_has_no_value():
    series = IntensitySeries([Period(0, 10, 100), Period(10, 20, 400)])
    assert series.over(5, 20).g_per_kwh == 300
    assert (series.over(15, 24).g_per_kwh, series.over(15, 26)) == (400, None)


@given(st.lists(st.integers(0, 900), min_size=10, max_size=10), st.lists(st.integers(1, 99), unique=True))
def test_however_a_span_is_sliced_its_price_is_the_same(figures, cuts):
    series = IntensitySeries(Period(10 * i, 10 * i + 10, g) for i, g in reversed(list(enumerate(figures))))
    edges = [0, *sorted(cuts), 100]
    priced = sum(series.over(a, b).g_per_kwh * (b - a) for a, b in pairwise(edges))
    assert priced == pytest.approx(10 * sum(figures))
