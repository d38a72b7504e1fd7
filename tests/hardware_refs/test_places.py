import pytest

from fedgauge import SettingsError
from fedgauge.hardware_refs import codecarbon_data
from fedgauge.hardware_refs.cloud_regions import CLOUD_PLACES
from fedgauge.hardware_refs.grid import WORLD, GridFigure, grid_figure, local_figure
from support.environment import python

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


@pytest.mark.parametrize(
    ("region", "names"),
    [
        ("DE", "Deutschland Allemagne"),
        ("CH", "Schweiz Suisse Svizzera"),
        ("ES", "España espana"),
        ("AT", "Österreich"),
        ("JP", "日本"),
        ("KR", "한국 대한민국"),
        ("RU", "Россия"),
        ("IN", "भारत"),
        ("US-CA", "Kalifornien"),
    ],
)
def test_a_place_may_be_named_in_its_own_language_or_another(region, names):
    for name in names.split():
        assert (grid_figure(name), grid_figure(name).note) == (grid_figure(region), None)


@pytest.mark.parametrize(
    ("region", "grid", "spellings"),
    [
        ("SE-AB", "SE", ["Stockholm, SE", "stockholm county, SWE", "Stockholm", "Sverige/Stockholm"]),
        ("DE-BY", "DE", ["Bavaria", "Munich, Bavaria", "Munich, Bayern, Deutschland"]),
        ("CH-GE", "CH", ["Geneva", "Genf", "Canton of Geneva", "Geneva, GE"]),
        ("IT", "IT", ["Tuscany", "Frascati, Italy"]),
        ("DE", "DE", ["Munich, Germany", "Munich, DE", "Frankfurt, DE", "Germany, Garching", "Garching (Germany)"]),
        ("US-DE", "US-DE", ["Dover, DE"]),
        ("US-TX", "US-TX", ["Austin, TX", "Austin TX 78701", "Austin, Texas, USA", "Paris, TX"]),
        ("US-CA", "US-CA", ["San Francisco, CA", "Mountain View, California"]),
        ("CA", "CA", ["Toronto, CA"]),
        ("CA-ON", "CA-ON", ["London, ON", "Toronto, Ontario, Canada"]),
        ("US-GA", "US-GA", ["Atlanta, Georgia", "Atlanta, GA"]),
        ("US-DC", "US-DC", ["Washington, DC", "Washington D.C."]),
        ("US-NH", "US-NH", ["Lebanon, NH"]),
        ("US", "US", ["Austin, USA", "Portland, US", "Kansas City, US", "Washington County, US"]),
        ("AU-WA", "AU", ["Perth, WA"]),
        ("BR-RS", "BR", ["Porto Alegre, RS"]),
    ],
)
def test_a_town_or_region_gets_the_figure_of_the_area_around_it_and_says_so(region, grid, spellings):
    for place in spellings:
        figure = grid_figure(place)
        assert figure == GridFigure(region, grid_figure(grid).g_per_kwh, "table", "declared"), place
        assert figure.note.endswith(f"has no figure of its own, so {grid}'s is used.")


@pytest.mark.parametrize("place", ["Garching, Germany", "Garching, Bavaria", "Garching, TX"])
def test_a_town_is_in_neither_the_region_nor_the_note(place):
    assert "garching" not in repr(grid_figure(place)).lower()


@pytest.mark.parametrize("arguments", ["location='DE'", "location='Our lab', g_per_kwh=5"])
def test_a_code_or_a_label_loads_no_other_names(arguments):
    code = f"import sys, fedgauge; fedgauge.Collector('f', {arguments}).close(); print(*sys.modules)"
    assert set(python(code).stdout.split()).isdisjoint({"airportsdata", "fedgauge.hardware_refs.place_names"})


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
        ("Cambridge, MA", "Write MA for Morocco or US-MA for Massachusetts"),
        ("Berkeley, CA", "Write CA for Canada or US-CA for California"),
        ("Califronia, US", "Did you mean 'California'"),
        ("Bavaria, France", "not a country, state or cloud region"),
        ("Munich", r"region\. Write a town with its own state or country"),
        ("Kansas City", "Write a town with"),
        ("New England", "not a country, state or cloud region"),
        ("Columbia", "Did you mean 'Colombia'"),
        ("Atlantis", "not a country, state or cloud region"),
        ("Antarctica", "State g_per_kwh"),
    ],
)
def test_a_doubtful_place_is_refused_and_never_becomes_the_world_average(place, expected):
    with pytest.raises(SettingsError, match=expected):
        grid_figure(place)


@pytest.mark.parametrize("label", ["Our solar farm", "Punjab", "Lab 3, Germany", "Island"])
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
