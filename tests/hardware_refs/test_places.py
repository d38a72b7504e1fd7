import pytest

from fedgauge import SettingsError
from fedgauge.hardware_refs import codecarbon_data
from fedgauge.hardware_refs.cloud_regions import CLOUD_PLACES
from fedgauge.hardware_refs.grid import WORLD, GridFigure, grid_figure, local_figure

COUNTRIES, STATES = codecarbon_data.country_g_per_kwh(), codecarbon_data.subdivision_g_per_kwh()


@pytest.mark.parametrize(
    ("region", "g_per_kwh", "spellings"),
    [
        ("CH", COUNTRIES["CHE"], ["CH", "ch", "CHE", " Switzerland ", "swiss confederation"]),
        ("NA", COUNTRIES["NAM"], ["NA", "namibia"]),
        ("GB", COUNTRIES["GBR"], ["UK", "U.K.", "United Kingdom"]),
        ("CI", COUNTRIES["CIV"], ["Côte d\u2019Ivoire", "cote d'ivoire", "Ivory Coast"]),
        ("GM", COUNTRIES["GMB"], ["The Gambia", "gambia"]),
        ("KR", COUNTRIES["KOR"], ["South Korea"]),
        ("CA", COUNTRIES["CAN"], ["CA"]),
        ("XK", 769, ["Kosovo", "XK", "xkx"]),
        ("US-CA", STATES["US-CA"], ["US-CA", "us_ca", "California", "California, USA", "CA, US", "USA/California"]),
        ("US-GA", STATES["US-GA"], ["Georgia, US"]),
        ("US-FL", STATES["US-FL"], ["Florida"]),
        ("CA-QC", STATES["CA-QC"], ["Québec", "QUEBEC"]),
        ("CN-GD", STATES["CN-GD"], ["Guangdong"]),
        ("SE-SE3", STATES["SE-SE3"], ["SE3", "se-se3"]),
        ("aws:us-east-1", STATES["US-VA"], ["us-east-1", "AWS us-east-1", "aws/us-east-1a"]),
        ("azure:westeurope", COUNTRIES["NLD"], ["westeurope", "Azure West Europe"]),
        ("gcp:us-east1", codecarbon_data.google_cloud_regions()["us-east1"][1], ["us-east1", "gcp-us-east1-b"]),
    ],
)
def test_a_place_may_be_written_in_any_usual_way(region, g_per_kwh, spellings):
    for place in (*spellings, region):
        assert grid_figure(place) == GridFigure(region, g_per_kwh, "table", "declared"), place


def test_every_listed_place_has_its_own_figure():
    assert {code: grid_figure(code).g_per_kwh for code in COUNTRIES} == COUNTRIES
    assert {code: grid_figure(code).g_per_kwh for code in STATES} == STATES
    assert [grid_figure(region).region for region in CLOUD_PLACES] == list(CLOUD_PLACES)


@pytest.mark.parametrize(("place", "country"), [("Zürich", "CHE"), ("GB-KEN", "GBR"), ("Wales", "GBR")])
def test_an_area_that_is_no_grid_gets_its_countrys_figure_and_says_so(place, country):
    figure = grid_figure(place)
    assert figure.g_per_kwh == COUNTRIES[country]
    assert "no figure of its own" in figure.note


def test_georgia_is_the_country_and_says_so():
    assert (grid_figure("Georgia").region, "US-GA" in grid_figure("Georgia").note) == ("GE", True)


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        ("Swizerland", "Did you mean 'Switzerland'"),
        ("Califronia", "Did you mean 'California'"),
        ("eu-centrl-1", "Did you mean 'eu-central-1'"),
        ("azure:us-east-1", "not a country, state or cloud region"),
        ("Ontario, USA", "not a country, state or cloud region"),
        (" ", "not a country, state or cloud region"),
        ("Punjab", "Write IN-PB or PK-PB"),
        ("Antarctica", "State g_per_kwh"),
    ],
)
def test_a_doubtful_place_is_refused_and_never_becomes_the_world_average(place, expected):
    with pytest.raises(SettingsError, match=expected):
        grid_figure(place)


@pytest.mark.parametrize("label", ["Our solar farm", "Punjab"])
def test_a_declared_intensity_takes_any_label(label):
    assert grid_figure(label, 0) == GridFigure(label, 0, "declared", "declared")


@pytest.mark.parametrize(
    ("zone", "region"),
    [
        ("Europe/Zurich", "CH"),
        (":/usr/share/zoneinfo/Europe/Oslo", "NO"),
        ("Asia/Calcutta", "IN"),
        ("US/Pacific", "US"),
        ("Africa/Windhoek", "NA"),
    ],
)
def test_without_a_place_the_time_zones_country_is_inferred(monkeypatch, zone, region):
    monkeypatch.setenv("TZ", zone)
    assert local_figure() == GridFigure(region, grid_figure(region).g_per_kwh, "inferred", "inferred")


@pytest.mark.parametrize("zone", ["UTC", "Etc/UTC", "CET", "EST5EDT", "Etc/GMT+3", "Antarctica/Troll", "No/Where"])
def test_a_time_zone_that_names_no_grid_gives_the_world_average(monkeypatch, zone):
    monkeypatch.setenv("TZ", zone)
    assert local_figure() == WORLD
