"""The yearly carbon intensity of a place's grid, with the origin of the figure and of the place."""

from dataclasses import dataclass, field

from fedgauge.errors import SettingsError
from fedgauge.hardware_refs.places import find_place, listed_place, spellings
from fedgauge.hardware_refs.time_zones import system_zone, zone_country
from fedgauge.model.units import UNNAMED_REGION, WORLD_G_PER_KWH, WORLD_REGION
from fedgauge.model.values import NAME_RULE, is_name


@dataclass(frozen=True, slots=True)
class GridFigure:
    """A grid intensity, with its region and its sources.

    `basis` says what a series or service counts. `note` says what was assumed. That of a declared place names
    nothing smaller than `region`.
    """

    region: str
    g_per_kwh: float
    source: str
    place_source: str | None
    basis: str | None = None
    note: str | None = field(default=None, compare=False)


WORLD = GridFigure(WORLD_REGION, WORLD_G_PER_KWH, "fallback", None)
_NAMESAKES = dict.fromkeys(("georgia", "géorgie"), "Georgia is taken as the country. For the US state, write US-GA.")
_NAMESAKES |= dict.fromkeys(
    ("congo", "kongo"), "Congo is taken as the Republic of the Congo. For the Democratic Republic, write CD."
)


def grid_figure(location: str | None, g_per_kwh: float | None = None) -> GridFigure:
    """The intensity for a declared place or figure, or the world average if there is neither.

    Raises SettingsError for a place without a figure, which must never pass as the world average.
    """
    if location is None:
        return WORLD if g_per_kwh is None else GridFigure(UNNAMED_REGION, g_per_kwh, "declared", None)
    if g_per_kwh is not None:
        return GridFigure(_region_name(location), g_per_kwh, "declared", "declared")

    place = find_place(location)
    if place is None:
        raise SettingsError(
            f"location: {location!r} is not a country, state or cloud region.{_hint(location)} "
            "For any other place, state g_per_kwh too."
        )
    if place.g_per_kwh is None:
        raise SettingsError(f"location: there is no grid figure for {location!r}. State g_per_kwh beside it.")
    note = _NAMESAKES.get(location.strip().casefold())
    if place.grid != place.region:
        note = f"{place.name} has no figure of its own, so {place.grid}'s is used."
    elif place.stands_in:
        note = f"The place in {place.name} has no figure of its own, so {place.grid}'s is used."
    return GridFigure(place.region, place.g_per_kwh, "table", "declared", note=note)


def inferred_figure(country: str | None, clue: str) -> GridFigure | None:
    """The figure of a country that was guessed from `clue`, if it has one."""
    place = listed_place(country) if country else None
    if place is None or place.g_per_kwh is None:
        return None
    note = f"No place is declared, so {place.name} is inferred from {clue}."
    return GridFigure(place.region, place.g_per_kwh, "inferred", "inferred", note=note)


def local_figure() -> GridFigure:
    """The intensity for a machine that declares nothing: that of its time zone's country, or the world average."""
    zone = system_zone()
    return inferred_figure(zone_country(zone), f"the time zone {zone}") or WORLD


def _hint(location: str) -> str:
    from difflib import get_close_matches

    # A town is far from every known name, and the nearest one would mislead.
    names = {name.casefold(): name for name in spellings()}
    if near := get_close_matches(location.partition(",")[0].casefold(), names, n=1, cutoff=0.8):
        return f" Did you mean {names[near[0]]!r}?"
    return " Write a town with its own state or country, as in 'Austin, TX'."


def _region_name(location: str) -> str:
    """Beside a stated figure, a place is the user's own label, which only a code or an ISO name replaces."""
    try:
        place = listed_place(location)
    except SettingsError:
        place = None
    name = place.region if place else location.strip()
    if not is_name(name):
        raise SettingsError(f"location: a place name is {NAME_RULE} (got {location!r}).")
    return name
