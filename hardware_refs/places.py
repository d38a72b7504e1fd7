"""From a place, as a user writes it, to its code and its yearly grid intensity."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from fedgauge.errors import SettingsError
from fedgauge.hardware_refs import codecarbon_data, iso_3166
from fedgauge.hardware_refs.cloud_regions import CLOUD_PLACES

# Names in everyday use that ISO 3166 does not list.
_ALIASES = {
    "GB": ("UK", "Great Britain", "Britain"),
    "RU": ("Russia",),
    "TR": ("Turkey",),
    "KR": ("Korea", "Republic of Korea"),
    "CI": ("Ivory Coast",),
    "CD": ("Democratic Republic of the Congo", "DR Congo", "DRC"),
    "NL": ("Holland",),
    "AE": ("UAE",),
    "CV": ("Cape Verde",),
    "SZ": ("Swaziland",),
    "MO": ("Macau",),
    "BN": ("Brunei",),
    "PS": ("Palestine",),
    "TL": ("East Timor",),
    "MM": ("Burma",),
}
_WORD = re.compile(r"[^\W_]+")
_PROVIDERS = {"aws": "aws", "amazon": "aws", "gcp": "gcp", "google": "gcp", "azure": "azure"}


class Place(NamedTuple):
    """A country, subdivision or cloud region, with its yearly grid intensity.

    `grid` is the code of the area that `g_per_kwh` describes, which may be wider than `region`. `stands_in` is set
    where the user named something smaller than `region`, such as a town.
    """

    region: str
    name: str
    country: str
    grid: str
    g_per_kwh: float | None
    stands_in: bool = False


# Kosovo has no ISO code and no row in CodeCarbon's table. The figure is the FederatedTrust thesis's.
_KOSOVO = Place("XK", "Kosovo", "XK", "XK", 769.0)


def find_place(text: str) -> Place | None:
    """Look a place up, however it is written. Raises SettingsError for a name that is ambiguous."""
    if place := listed_place(text):
        return place
    # Imported here, so that a collector with a code or an English name loads no translations.
    from fedgauge.hardware_refs.written_places import written_place

    return written_place(text)


def listed_place(text: str) -> Place | None:
    """Look a place up by its code or its name in ISO 3166. Raises SettingsError for a name that is ambiguous.

    A country wins over a state of the same name or code.
    """
    if place := _country_by_code(text) or countries().get(fold(text)) or _cloud_region(text):
        return place
    return only_place(text, subdivisions().get(fold(text), []) or list(_within_country(text)))


def only_place(text: str, found: list[Place]) -> Place | None:
    """The place that `text` means, of those that have this name. Raises SettingsError if that cannot be told."""
    # "Florida" is also in Uruguay, where nobody would name it to get the country's figure.
    found = [place for place in found if place.grid == place.region] or found
    if len({place.country for place in found}) > 1:
        codes = " or ".join(sorted({place.region for place in found}))
        raise SettingsError(f"location: {text!r} is in more than one country. Write {codes}.")
    return found[0] if found else None


def spellings() -> Iterator[str]:
    """The names of known places, as suggestions for a misspelt one."""
    yield from (place.name for place in countries().values())
    yield from (name for names in _ALIASES.values() for name in names)
    yield from (place.name for places in subdivisions().values() for place in places if place.grid == place.region)
    yield from (region.partition(":")[2] for region in CLOUD_PLACES)
    yield from codecarbon_data.google_cloud_regions()


def fold(text: str) -> str:
    """A name without case, accents or punctuation."""
    letters = text.casefold()
    if letters.isascii() and letters.isalnum():
        return letters
    if not letters.isascii():
        letters = "".join(c for c in unicodedata.normalize("NFKD", letters) if not unicodedata.combining(c))
    return " ".join(_WORD.findall(letters.replace(".", "").replace("&", " and "))).removeprefix("the ")


def _within_country(text: str) -> Iterator[Place]:
    """Reads "Georgia, USA", "TX, US" and "Canada/Ontario"."""
    parts = [fold(part) for part in re.split(r"[,/:]", text)]
    for inner, outer in (parts, parts[::-1]) if len(parts) == 2 else ():
        if country := countries().get(outer):
            named = subdivisions().get(inner, []) + subdivisions().get(fold(f"{country.region}-{inner}"), [])
            yield from (place for place in named if place.country == country.region)


def _cloud_region(text: str) -> Place | None:
    first, *rest = re.split(r"[\s:/_-]+", text.strip().lower(), maxsplit=1)
    provider = _PROVIDERS.get(first) if rest else None
    written = rest[0] if provider else text.strip().lower()
    # A zone, such as us-east-1a or europe-west4-b, lies in its region.
    region = re.sub(r"(?<=\d)-?[a-f]$", "", written.replace(" ", ""))
    for name in (f"{each}:{region}" for each in ([provider] if provider else ("aws", "azure", "gcp"))):
        if name in CLOUD_PLACES and (around := listed_place(CLOUD_PLACES[name])):
            return around._replace(region=name, name=name)
        if name.startswith("gcp:") and region in codecarbon_data.google_cloud_regions():
            country, g_per_kwh = codecarbon_data.google_cloud_regions()[region]
            return Place(name, name, countries()[country.lower()].region, name, g_per_kwh)
    return None


def _country(row: dict[str, str]) -> Place:
    code, g_per_kwh = row["alpha_2"], codecarbon_data.country_g_per_kwh().get(row["alpha_3"])
    return Place(code, row.get("common_name", row["name"]), code, code, g_per_kwh)


@lru_cache(maxsize=256)
def _country_by_code(text: str) -> Place | None:
    """The usual case, which needs no index of all the names."""
    code = text.upper() if text.isascii() else None
    return next((_country(row) for row in iso_3166.country_rows() if code in (row["alpha_2"], row["alpha_3"])), None)


@cache
def countries() -> dict[str, Place]:
    """The countries, by their folded codes and English names."""
    found = dict.fromkeys(("xk", "xkx", "kosovo"), _KOSOVO)
    for row in iso_3166.country_rows():
        place = _country(row)
        code = place.region
        names = (code, row["alpha_3"], row["name"], place.name, row.get("official_name", code))
        found |= {fold(name): place for name in (*names, *_ALIASES.get(code, ()))}
    return found


@cache
def subdivisions() -> dict[str, list[Place]]:
    """The states, provinces and bidding zones, by their folded codes and ISO names."""
    figures = codecarbon_data.subdivision_g_per_kwh()
    names = {code: code[3:] for code in figures} | {row["code"]: row["name"] for row in iso_3166.subdivision_rows()}
    found: dict[str, list[Place]] = {}
    for code, name in names.items():
        # ISO gives "Wales [Cymru GB-CYM]", and "Guangdong Sheng" for Guangdong province.
        short = re.sub(r" \[.*| (Sheng|Shi|(\w+zu |Uygur )?Zizhiqu)$", "", name)
        place = countries()[code[:2].lower()]._replace(region=code, name=short)
        if code in figures:
            place = place._replace(grid=code, g_per_kwh=figures[code])
        for spelling in {fold(code), fold(name), fold(short)}:
            found.setdefault(spelling, []).append(place)
    return found
