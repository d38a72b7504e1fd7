"""Grid series, read by what their columns mean. The layouts follow real exports, and every value is invented."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from fedgauge.errors import InputError
from fedgauge.hardware_refs.intensity_files import read_series

TEN = datetime(2025, 3, 1, 10, tzinfo=UTC).timestamp()


def read(text, zone="DE", column=None):
    """The series and its warnings. `@` stands for 10:00 UTC."""
    path, warnings = Path("private/grid.csv").absolute(), []
    path.parent.mkdir(exist_ok=True)
    path.write_text(text.replace("@", "2025-03-01T10:00Z"), encoding="utf-8")
    series = read_series(path, zone, warnings.append, column)
    assert all(warning.startswith("grid.csv: ") for warning in warnings)
    return series, " ".join(warnings)


def spans(series):
    """Each period's minutes after 10:00 UTC, and its value."""
    return [((each.start - TEN) / 60, (each.end - TEN) / 60, each.g_per_kwh) for each in series.periods]


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("Marginal carbon intensity (gCO2/kWh),Average carbon intensity (gCO2/kWh)", "750,300"),
        ("Actual Carbon Intensity (gCO2/kWh),Index", "300,moderate"),
        ("Local carbon intensity,Indirect costs", "300,4"),
        ("price_per_kwh,carbon_intensity", "0.25,300"),
        ("intensity.forecast,intensity.actual,intensity.index", "180,300,low"),
        ("forecast,actual,index", "180,300,low"),
        ("intensity.max,intensity.average,intensity.min", "400,300,200"),
        ("GAS,LOW_CARBON,CARBON_INTENSITY,LOW_CARBON_perc", "50000,900,300,40"),
        ("demand_kWh,CO2 emissions (tCO2/hr),carbonIntensity,Renewable share (%)", "12,900,300,40"),
        ("value,Carbon price (EUR/tCO2),CO2PerkWh", "1,80,300"),
        ("Solar intensity,NOx (g/kWh),Carbon intensity of generation", "800,1,300"),
        ("co2_moer,co2_aoer_g_per_kwh", "900,300"),
        ("Strompreis (ct/kWh),CO₂-Intensität Prognose,CO₂-Intensität", "30,180,300"),
        ("Verbrauch (kWh),Emissionsfaktor", "12,300"),
        ("Consommation (MW),Prévision J-1 (MW),Taux de Co2", "50000,50100,300"),
        ("Precio,Intensidad de carbono", "80,300"),
        ("需要,排出係数", "80,300"),
        ("Intensity (kg/kWh),Intensity (g/kWh)", "0.3,300"),
        ("carbonintensitygco2eqperkwh,updatedAt", "300,2025-04-01T00:00Z"),
        ("carbon_intensity_direct_avg,carbon_intensity_avg", "200,300"),
        ("forecast intensity,actual intensity", "#DIV/0!,300"),
        ("CI (gCO2/kWh),state", "300,final"),
    ],
)
def test_the_average_actual_intensity_is_found_among_other_columns(headings, cells):
    series, warnings = read(f"time,{headings}\n@,{cells}")
    assert (spans(series), series.periods[0].basis, warnings) == ([(0, 60, 300)], None, "")


@pytest.mark.parametrize(
    ("headings", "cells", "expected"),
    [
        ("kgCO2/kWh", "0.3", 300),
        ("carbonIntensityKgPerKwh", "0.123", 123),
        ("CO2 per kWh (kg)", "0.3", 300),
        ("Emission factor (kg CO2e/MWh)", "300", 300),
        ("pounds per megawatt-hour", "1000", 453.59237),
        ("Intensity (G Co2/K Wh)", "300", 300),
        ("intensity\n,kg/kWh", "0.3", 300),
        ("tCO2eq/MWh", "0.3", 300),
        ("g CO2-Äq./kWh", "300", 300),
        ("intensity (lb/MWh)", "1000", 453.59237),
        ("value,unit", "0.3,kg/kWh", 300),
        ("value,signal_type,units", "1000,co2_aoer,lbs_co2_per_mwh", 453.59237),
        ("FieldName,Value", "SYSTEM_DEMAND,4000\n@,CO2_INTENSITY,300", 300),
    ],
)
def test_other_units_are_converted(headings, cells, expected):
    series, warnings = read(f"time,{headings}\n@,{cells}")
    assert (spans(series), warnings) == ([(0, 60, expected)], "")


@pytest.mark.parametrize(
    ("text", "value", "basis", "warning"),
    [
        ("time,Marginal intensity\n@,750", 750, "marginal", "holds marginal intensities"),
        ("timestamp,MOER,MOER version\n@,1000,3.2", 453.59237, "marginal", "holds marginal intensities"),
        ("time,intensity_forecast\n@,180", 180, "forecast", "holds forecasts"),
        ("time,intensity_actual,intensity_forecast\n@,,180", 180, "forecast", "holds forecasts"),
        ("time,marginal_intensity,forecast_intensity\n@,750,180", 180, "forecast", "holds forecasts"),
        ("time,FR (gCO2/kWh)\n@,40", 40, None, "seems to be that of FR, and not of DE"),
    ],
)
def test_a_second_best_column_is_used_with_a_warning(text, value, basis, warning):
    series, warnings = read(text)
    assert (spans(series), series.periods[0].basis) == ([(0, 60, value)], basis)
    assert warning in warnings


def test_a_forecast_fills_the_hours_that_have_no_actual_value_yet():
    series, warnings = read("from,intensity.forecast,intensity.actual\n@,180,205\n2025-03-01T11:00Z,190,")
    assert [(each.g_per_kwh, each.basis) for each in series.periods] == [(205, None), (190, "forecast")]
    assert "forecast stands in for 1 period" in warnings


@pytest.mark.parametrize(
    "heading",
    [
        *("demand_kWh", "price_per_kwh", "Day-ahead Price [EUR/MWh]", "Renewable share", "Generation (MWh)", "co2"),
        *("CO2 emissions (t)", "low_carbon_kwh", "energy intensity", "load value", "Intensity index", "CO2 (ppm)"),
    ],
)
def test_without_a_clear_intensity_the_columns_are_listed(heading):
    with pytest.raises(InputError, match=r"no column is clearly a carbon intensity.*grid_column") as raised:
        read(f"timestamp,{heading}\n@,12.5")
    assert f"'timestamp', {heading!r}" in str(raised.value)


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("time,intensity_a,intensity_b\n@,1,200", None, "several columns .* 'intensity_a', 'intensity_b'. Name one"),
        ("time,intensity_a,intensity_b\n@,1,200", "intensity", "several columns are named 'intensity'"),
        ("time,intensity\n@,200", "co2", "no column is named 'co2'. It has 'time', 'intensity'"),
        ("time,price\n@,200", "price", "names some other quantity"),
        ("time,value,unit\n@,200,EUR/MWh", None, "no column is clearly"),
        ("time,intensity\n@,0.3", None, "too small for g/kWh"),
        ("time,carbon intensity (g/MJ)\n@,80", None, "no unit that is known"),
        ("time,carbon intensity (short tons/MWh)\n@,0.3", None, "no unit that is known"),
        ("time,CO2 per MWh\n@,300", None, "no unit that is known"),
        ("time,intensity_fr,intensity_pl\n@,40,700", None, "Set grid_zone to one of: FR, PL"),
        ("time,country,intensity\n@,France,40\n@,Poland,700", None, "Set grid_zone to one of: FRANCE, POLAND"),
        ("time,site,intensity\n@,a,300\n@,b,310", None, "line 3: .* another value"),
        ("date,period,intensity\n2025-03-01,1,40\n2025-03-01,2,60", None, "time of day"),
        ("date,hour,intensity\n2025-03-01,1,40\n2025-03-01,25,60", None, "line 3.*'25' is not a time of day"),
        ("time_cet,intensity\n2025-03-01 10:00,40", None, "offset"),
        ("name,intensity\nx,40", None, "no column holds dates"),
    ],
)
def test_a_doubtful_series_is_refused_with_the_fix(text, column, expected):
    with pytest.raises(InputError, match=f"grid.csv.*{expected}"):
        read(text, column=column)


@pytest.mark.parametrize(
    ("text", "column", "warning"),
    [
        ("time,intensity_a,intensity_b\n@,1,300", "Intensity B", ""),
        ("time,Intensity (LCA),Intensity (direct)\n@,1,300", "direct", ""),
        ("time,intensity,marginal (kg/kWh)\n@,1,0.3", "marginal", "marginal"),
        ("time,North Scotland,Yorkshire\n@,1,300", "yorkshire", "is read as an intensity in g/kWh"),
    ],
)
def test_the_user_may_name_the_column(text, column, warning):
    series, warnings = read(text, column=column)
    assert (spans(series), warning in warnings, bool(warnings)) == ([(0, 60, 300)], True, bool(warning))


@pytest.mark.parametrize(
    ("headings", "first", "second"),
    [
        ("PeriodFrom;PeriodTo", "2025-03-01 10:00:00;2025-03-01 11:00:00", "2025-03-01 11:00:00;2025-03-01 12:00:00"),
        ("end_time;start_time", "2025-03-01T11:00Z;@", "2025-03-01T12:00Z;2025-03-01T11:00Z"),
        ("from;to", "@;2025-03-01T10:59:59Z", "2025-03-01T11:00Z;2025-03-01T11:59:59Z"),
        ("period_end", "2025-03-01T11:00Z", "2025-03-01T12:00Z"),
        ("updated_at;time", "2025-04-01T00:00Z;@", "2025-04-01T00:00Z;2025-03-01T11:00Z"),
        (
            "Date;Heure;Date - Heure",
            "2025-03-01;11:00;2025-03-01T11:00+01:00",
            "2025-03-01;12:00;2025-03-01T12:00+01:00",
        ),
        ("HourDK;HourUTC", "2025-03-01 11:00;2025-03-01 10:00", "2025-03-01 12:00;2025-03-01 11:00"),
        ("Date;Heures", "2025-03-01;10h", "2025-03-01;11h00"),
        ("Uhrzeit;Datum", "10 Uhr;01.03.2025", "11 Uhr;01.03.2025"),
        ("Fecha;Hora", "2025-03-01 00:00:00;10", "2025-03-01 00:00:00;11"),
        ("Päivä;Kello", "1.3.2025;10:00", "1.3.2025;11:00"),
        ("Date;Time", "2025-03-01;10:00 AM", "2025-03-01;12:00+01:00"),
        ("Date;Hour ending", "2025-03-01;11", "2025-03-01;12"),
        ("Datum;bis;von", "01.03.2025;11:00;10:00", "01.03.2025;12:00;11:00"),
        ("Date;Period", "2025-03-01;10:00 - 11:00", "2025-03-01;11:00 - 12:00"),
        ("Date;Hour", "2025-03-01;10-11", "2025-03-01;11-12"),
        ("Period", "2025-03-01 10:00-11:00", "2025-03-01 11:00-12:00"),
        ("Interval", "@/2025-03-01T11:00Z", "2025-03-01T11:00Z/2025-03-01T12:00Z"),
        ("MTU (CET/CEST)", "01.03.2025 11:00 - 01.03.2025 12:00", "01.03.2025 12:00 - 01.03.2025 13:00"),
        ("MTU", "01.03.2025 11:00 - 01.03.2025 12:00 (CET/CEST)", "01.03.2025 12:00 - 01.03.2025 13:00 (CET/CEST)"),
        ("time", "2025-03-01T04:00-06:00", "2025-03-01T05:00-06:00"),
        ("time UTC-3:30", "2025-03-01 06:30", "2025-03-01 07:30"),
        ("time (America/New_York)", "2025-03-01 05:00", "2025-03-01 06:00"),
        ("time;timezone", "2025-03-01 11:00;Europe/Berlin", "2025-03-01 12:00;Europe/Berlin"),
        ("date;hour", "2025-03-01;10.0", "2025-03-01;11.0"),
        ("DATE & TIME", "1 March 2025 10:00", "1 March 2025 11:00"),
    ],
)
def test_a_value_holds_from_the_start_of_its_period(headings, first, second):
    series, _ = read(f"{headings};CarbonIntensity\n{first};160\n{second};165")
    assert spans(series) == [(0, 60, 160), (60, 120, 165)]


def test_a_stated_end_is_kept_and_may_be_on_the_next_day():
    series, _ = read("date,period,g/kWh\n2025-03-01,10:00 - 10:30,160\n2025-03-01,23:00 - 00:00,165")
    assert spans(series) == [(0, 30, 160), (780, 840, 165)]


def test_hours_from_1_to_24_are_named_by_their_end():
    series, _ = read("date,hour,g/kWh\n" + "".join(f"2025-03-01,{hour},{hour}\n" for hour in range(1, 25)))
    assert spans(series)[10] == (0, 60, 11)


def test_the_hour_that_autumn_repeats_is_two_hours():
    rows = "".join(f"\n2025-10-26 0{hour}:00,{g}" for hour, g in ((1, 10), (2, 20), (2, 30), (3, 40)))
    series, warnings = read(f"time (Europe/Berlin),g/kWh{rows}")
    assert ([(end - start, g) for start, end, g in spans(series)], warnings) == (
        [(60, g) for g in (10, 20, 30, 40)],
        "",
    )


def test_of_a_repeated_time_the_last_value_is_used_with_a_warning():
    series, warnings = read("time,g_per_kwh\n@,300\n@,\n2025-03-01T11:00Z,195\n2025-03-01T11:00Z,194")
    assert spans(series) == [(0, 60, 300), (60, 120, 194)]
    assert "1 time more than one value, first on line 5" in warnings


def test_sums_and_notes_below_the_rows_are_left_out():
    text = "Date;Heures;Taux de Co2\n2025-03-01;10:00;31\n2025-03-01;10:15;ND\nMoyenne;;31\nDonnées provisoires."
    assert spans(read(text)[0]) == [(0, 15, 31)]


@pytest.mark.parametrize(
    ("text", "zone", "code", "warning"),
    [
        ("time,country,intensity\n@,France,1\n@,Deutschland,300", "DE", "DE", ""),
        ("time,Country,Zone id,intensity\n@,Sweden,SE-SE2,1\n@,Sweden,SE-SE3,300", "SE3", "SE-SE3", ""),
        ("Minutes5UTC,PriceArea,CO2Emission\n@,DK1,1\n@,DK2,300", "DK-DK2", "DK-DK2", ""),
        ("time,REGION,CO2 INTENSITY (gCO2/kWh)\n@,ALL,1\n@,NI,2\n@,ROI,300", "IE", "IE", ""),
        ("time,state,intensity\n@,TX,1\n@,CA,300", "US-CA", "US-CA", ""),
        ("from,regionid,shortname,intensity\n@,1,North Scotland,1\n@,5,Yorkshire,300", "Yorkshire", None, ""),
        ("time,zone,intensity\n@,FR,1\n@,DE-LU,300", "DE", "DE-LU", "no zone DE, so DE-LU stands in"),
        ("time,zone,intensity\n@,FR,1\n@,US,300", "US-TX", "US", "no zone US-TX, so US stands in"),
        ("time,intensity_fr,intensity_de_forecast,intensity_de\n@,1,2,300", "DE", "DE", ""),
        ("time,France (gCO2/kWh),Germany (gCO2/kWh)\n@,1,300", "DE", "DE", ""),
        ("time,Taux de CO2 FR,Taux de CO2 DE\n@,1,300", "DE", "DE", ""),
        ("time,SE2 g/kWh,SE3 g/kWh\n@,1,300", "SE-SE3", "SE-SE3", ""),
        ("time,FR,DE\n@,1,300", "DE", "DE", "is read as an intensity in g/kWh"),
    ],
)
def test_the_wanted_zone_is_picked_from_rows_or_columns(text, zone, code, warning):
    series, warnings = read(text, zone)
    assert (spans(series), series.zone) == ([(0, 60, 300)], code)
    assert (warning in warnings, bool(warnings)) == (True, bool(warning))


@pytest.mark.parametrize("zone", ["DK", "US-NY", None])
def test_no_zone_is_guessed(zone):
    with pytest.raises(InputError, match="Set grid_zone to one of: DK1, DK2, US-CAL-CISO"):
        read("time,zone,intensity\n@,DK1,1\n@,DK2,2\n@,US-CAL-CISO,3", zone)
