"""Places as people write them: `Deutschland`, `Bavaria`, `Munich, Germany` and `Austin, TX`."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from fedgauge.errors import SettingsError
from fedgauge.hardware_refs.place_names import countries_around, has_town, named_areas, named_countries
from fedgauge.hardware_refs.places import Place, countries, fold, only_place, subdivisions

# Where an address ends in a state's code, and leaves the country out.
_POSTAL_COUNTRIES = ("US", "CA", "AU")
_POSTCODE = re.compile(r"(?<!\S)\d{4,6}(?:-\d{4})?\b")
# A space separates only before a code, as in "Washington D.C.": New England is not in England.
_SEPARATOR = re.compile(r"[,/()]|(?<=[a-z]) (?=(?:[A-Z]\.?){2,3}$)")


def written_place(text: str) -> Place | None:
    """The place that a name or an address means, or the smallest known one around it.

    Raises SettingsError for one that is ambiguous.
    """
    parts = [part.strip() for part in _SEPARATOR.split(_POSTCODE.sub("", text).strip()) if fold(part)]
    if len(parts) == 1:
        return only_place(text, named_countries(parts[0]) or named_areas(parts[0]) or countries_around(parts[0]))
    if not parts:
        return None
    # "Germany, Munich" starts with its country, but "Lebanon, NH" does not.
    if not (fold(parts[-1]) in countries() or _states(parts[-1])) and named_countries(parts[0]):
        parts.reverse()
    return _address(text, parts[:-1], parts[-1])


def _address(text: str, inner: Sequence[str], outer: str) -> Place | None:
    """`DE` is Germany or Delaware, and `BE` Belgium or Bern. What lies inside decides, or else nothing does."""
    fitting = usual = named_countries(outer) + _states(outer) or named_areas(outer) or countries_around(outer)
    rare = [area for area in _coded(outer) if area not in usual]
    if rare or len(usual) > 1:
        fitting = _holding(usual, inner) or _holding(rare, inner) or usual
    if len({place.grid for place in fitting}) > 1:
        choices = " or ".join(f"{place.region} for {place.name}" for place in fitting)
        raise SettingsError(f"location: in {text!r}, {outer!r} may be more than one place. Write {choices}.")
    return _narrowed(fitting[0], inner) if fitting else None


def _coded(code: str) -> list[Place]:
    """The areas of any country that have this as the second half of their code."""
    key, prefixes = fold(code), sorted({country.region.lower() for country in countries().values()})
    return [area for prefix in prefixes for area in subdivisions().get(f"{prefix} {key}", []) if key.isalpha()]


def _states(name: str) -> list[Place]:
    """The states and provinces that an address may end in, by this name or code."""
    named = [area for area in subdivisions().get(fold(name), []) if area.grid == area.region]
    return named + [area for area in _coded(name) if area.country in _POSTAL_COUNTRIES]


def _holding(places: Sequence[Place], parts: Sequence[str]) -> list[Place]:
    return [place for place in places if any(_holds(place, part) for part in parts)]


def _holds(place: Place, part: str) -> bool:
    areas = named_areas(part, place.country) if len(part) > 3 or place.region == place.country else []
    return any(place.region in (area.region, area.country) for area in areas) or has_town(place, part)


def _narrowed(place: Place, inner: Sequence[str]) -> Place | None:
    """The smallest known area of an address. None if its parts contradict each other."""
    *towns, last = inner
    if place.region == place.country:
        areas = named_areas(last, place.country)
        if len({area.grid for area in areas}) == 1:
            return areas[0]._replace(stands_in=bool(towns))
        if _is_mistake(last, place):
            return None
    return place._replace(stands_in=True)


def _is_mistake(part: str, country: Place) -> bool:
    """Whether a part names some other country's region, or misspells a state whose figure would then be missed."""
    key = fold(part)
    if any(area.grid == area.region for area in subdivisions().get(key, [])):
        return True
    if has_town(country, part):
        return False
    states = [
        name
        for name, areas in subdivisions().items()
        if any(area.country == country.region and area.grid == area.region for area in areas)
    ]
    return bool(named_areas(part) or (len(key) > 3 and key in countries()) or get_close_matches(key, states, 1, 0.85))
