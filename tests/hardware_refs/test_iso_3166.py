"""pycountry's tables, read as files."""

import pycountry
import pytest

from fedgauge.hardware_refs import iso_3166
from fedgauge.hardware_refs.places import countries, fold, listed_place


@pytest.mark.parametrize("are_files_found", [True, False])
def test_the_rows_are_those_of_the_package_wherever_it_keeps_them(monkeypatch, are_files_found):
    if not are_files_found:
        monkeypatch.setattr(iso_3166, "find_spec", lambda name: None)
    assert iso_3166.country_rows.__wrapped__() == [dict(country) for country in pycountry.countries]
    areas = [(row["code"], row["name"]) for row in iso_3166.subdivision_rows()]
    assert areas == [(area.code, area.name) for area in pycountry.subdivisions]


def test_a_code_gives_the_place_that_the_index_of_all_names_has():
    codes = [code for country in pycountry.countries for code in (country.alpha_2, country.alpha_3.lower())]
    assert [listed_place(code) for code in codes] == [countries()[fold(code)] for code in codes]
