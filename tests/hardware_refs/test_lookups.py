import pytest

from fedgauge import SettingsError
from fedgauge.hardware_refs import codecarbon_data
from fedgauge.hardware_refs.grid import GridFigure, grid_figure
from fedgauge.hardware_refs.processors import efficiency


def test_codecarbons_internals_are_where_we_expect():
    countries, watts = codecarbon_data.country_g_per_kwh(), codecarbon_data.cpu_tdp_watts()
    assert len(countries) > 200
    assert countries["CHE"] < 100 < 500 < countries["ZAF"]
    assert len(watts) > 4000
    assert watts["Intel Core i7-8650U"] == 15
    name, sockets = codecarbon_data.detect_cpu()
    assert name
    assert sockets >= 1


@pytest.mark.parametrize("place", ["CH", "ch", "CHE", " Switzerland ", "swiss confederation"])
def test_a_country_may_be_written_in_any_usual_way(place):
    assert grid_figure(place) == GridFigure("CH", codecarbon_data.country_g_per_kwh()["CHE"], "table", "declared")


def test_na_is_namibia():
    assert grid_figure("NA").g_per_kwh == codecarbon_data.country_g_per_kwh()["NAM"]


def test_a_misspelt_place_is_refused_with_a_suggestion():
    with pytest.raises(SettingsError, match="Did you mean 'Switzerland'"):
        grid_figure("Swizerland")


def test_a_country_without_a_figure_does_not_become_the_world_average():
    with pytest.raises(SettingsError, match="g_per_kwh"):
        grid_figure("Antarctica")


def test_a_declared_intensity_takes_any_label():
    assert grid_figure("Our solar farm", 0) == GridFigure("Our solar farm", 0, "declared", "declared")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Intel(R) Core(TM) i7-8650U CPU @ 1.90GHz", 423.89),
        ("12th Gen Intel(R) Core(TM) i7-1250U", 1447),
        ("Intel(R) Xeon(R) CPU E5-2650 v2 @ 2.60GHz", 105.21),
        ("AMD FX(tm)-9590 Eight-Core Processor", 30.76),
        ("Intel(R) Xeon(R) CPU E5-2650 v3 @ 2.30GHz", None),
        ("Intel(R) Xeon(R) CPU E5-2650L v2 @ 1.70GHz", None),
        ("Intel(R) Xeon(R) CPU @ 2.20GHz", None),
    ],
)
def test_a_processor_matches_exactly_or_not_at_all(name, expected):
    assert efficiency("cpu", name).mark_per_watt == expected
