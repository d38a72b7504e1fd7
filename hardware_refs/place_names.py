"""The names of places that ISO 3166 does not list: pycountry's translations, and airportsdata's towns and regions."""

import gettext
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import pycountry

from fedgauge.hardware_refs.places import Place, countries, fold, subdivisions

# The translations have only these countries' formal names.
_SHORT_NAMES = {fold("Россия"): "ru", fold("한국"): "kr", fold("ประเทศไทย"): "th"}
# These translations of countries are better known as towns elsewhere.
_FALSE_FRIENDS = {"columbia", "guadalupe", "salvador"}
# Any language may name a country. Among 5,000 areas, the rarer ones would give many a word a meaning by chance.
_AREA_LANGUAGES = ("en", "de", "es", "fr", "it", "ja", "nl", "pl", "ro", "ru", "sv", "uk", "zh_CN")
# Words for a kind of area, which people add or leave out.
_KIND = re.compile(
    r"\b(state|provinc\w+|region\w*|[ck]anton\w*|county|city|prefecture|department|voivodeship|oblast|kraj"
    r"|lan|freistaat|comunidad|community|greater|of|de)\b|[省市県]$"
)
_SMALL_KIND = re.compile(r"\b(county|city)\b")
# Shorter translations are abbreviations, which would be taken for codes.
_ABBREVIATION = re.compile(r"[a-z ]{0,3}")


def named_countries(name: str) -> list[Place]:
    """The countries that have this code, or this name in any language."""
    key = fold(name)
    if country := countries().get(_SHORT_NAMES.get(key, key)):
        return [country]
    return _translated_countries().get(key, [])


def named_areas(name: str, country: str | None = None) -> list[Place]:
    """The subdivisions that have this name, in one country or in any. ISO's own names win over translations."""
    key = fold(name)
    listed = subdivisions().get(key, []) + (subdivisions().get(fold(f"{country}-{key}"), []) if country else [])
    found = [area for area in listed if country in (None, area.country)] or _translated_areas(country).get(
        _bare(key), []
    )
    # Kansas City is not Kansas, and Washington County is not Washington.
    return [area for area in found if area.grid != area.region or not _SMALL_KIND.search(key) or area in listed]


def countries_around(region: str) -> list[Place]:
    """The countries that stand in for a region of which only the English name is known, such as Tuscany."""
    codes = sorted({country for country, area in _towns()[""] if area and fold(area) == fold(region)})
    return [countries()[code.lower()]._replace(stands_in=True) for code in codes if code.lower() in countries()]


def has_town(place: Place, town: str) -> bool:
    """Whether a town is known to lie in a place. Only the towns with an airfield are known."""
    areas = [area for country, area in _towns().get(fold(town), ()) if country == place.country]
    return bool(areas) if place.region == place.country else any(place in named_areas(a, place.country) for a in areas)


def _bare(key: str) -> str:
    return " ".join(_KIND.sub(" ", key).split())


@cache
def _catalogues(domain: str) -> list[gettext.NullTranslations]:
    folder = Path(pycountry.LOCALES_DIR)
    languages = _AREA_LANGUAGES if domain == "iso3166-2" else [path.name for path in folder.iterdir()]
    return [gettext.translation(domain, folder, [language], fallback=True) for language in languages]


def _translations(domain: str, name: str) -> set[str]:
    return {name, *(catalogue.gettext(name) for catalogue in _catalogues(domain))}


@cache
def _translated_countries() -> dict[str, list[Place]]:
    found = defaultdict(list)
    for country in pycountry.countries:
        names = (name for field, name in dict(country).items() if field.endswith("name"))
        for key in {fold(each) for name in names for each in _translations("iso3166-1", name)} - _FALSE_FRIENDS:
            if not _ABBREVIATION.fullmatch(key):
                found[key].append(countries()[country.alpha_2.lower()])
    return found


@cache
def _translated_areas(country: str | None) -> dict[str, list[Place]]:
    listed: Any = pycountry.subdivisions
    found = defaultdict(list)
    # A region comes before a smaller area of the same name.
    for area in sorted(listed, key=lambda area: (bool(area.parent_code), area.code)):
        if country in (None, area.country_code):
            place = next(place for place in subdivisions()[fold(area.code)] if place.region == area.code)
            for key in set(_area_keys(area.name)):
                found[key].append(place)
    return found


def _area_keys(name: str) -> Iterator[str]:
    """ISO writes "Catalunya [Cataluña]", "Madrid, Comunidad de" and "Stockholms län [SE-01]"."""
    for translation in _translations("iso3166-2", name):
        for spelling in re.split(r"[\[;/]", re.sub(r" ?\b[A-Z]{2}-\w+\]", "", translation)):
            key = fold(spelling.partition(",")[0])
            for bare in {_bare(key), _bare(re.sub("s lan$", "", key))}:
                if not _ABBREVIATION.fullmatch(bare):
                    yield bare


@cache
def _towns() -> dict[str, set[tuple[str, str]]]:
    """Each town's countries and regions. The empty name has them all."""
    import airportsdata

    found = defaultdict(set)
    for airport in airportsdata.load().values():
        town = fold(airport["city"])
        for key in ("", town, re.sub(" (am|an der|im|upon|sur) .*", "", town)):
            found[key].add((airport["country"], airport["subd"]))
    return found
