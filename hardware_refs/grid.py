"""From a place, as a user writes it, to the carbon intensity of its grid."""

from dataclasses import dataclass
from functools import cache

from fedgauge.errors import SettingsError, suggestion
from fedgauge.events import NAME_RULE, is_name
from fedgauge.hardware_refs.codecarbon_data import country_g_per_kwh
from fedgauge.units import WORLD_G_PER_KWH, WORLD_REGION


@dataclass(frozen=True, slots=True)
class GridFigure:
    region: str
    g_per_kwh: float
    source: str
    place_source: str | None


def grid_figure(location: str | None, g_per_kwh: float | None = None) -> GridFigure:
    """Raises SettingsError for a place without a figure, which must never pass as the world average."""
    if location is None:
        if g_per_kwh is None:
            return GridFigure(WORLD_REGION, WORLD_G_PER_KWH, "fallback", None)
        return GridFigure("unnamed", g_per_kwh, "declared", None)

    place = location.strip()
    two_letters, three_letters = _countries().get(place.casefold(), (place, ""))
    if g_per_kwh is not None:
        if not is_name(two_letters):
            raise SettingsError(f"location: a place name is {NAME_RULE} (got {location!r}).")
        return GridFigure(two_letters, g_per_kwh, "declared", "declared")
    if three_letters in country_g_per_kwh():
        return GridFigure(two_letters, country_g_per_kwh()[three_letters], "table", "declared")
    if three_letters:
        raise SettingsError(f"location: there is no grid figure for {location!r}. State g_per_kwh beside it.")
    hint = suggestion(place, (name.title() for name in _countries() if len(name) > 3))
    raise SettingsError(
        f"location: {location!r} is not a country name or code.{hint} For any other place, state g_per_kwh too."
    )


@cache
def _countries() -> dict[str, tuple[str, str]]:
    import pycountry

    return {
        spelling.casefold(): (country.alpha_2, country.alpha_3)
        for country in pycountry.countries
        for field in ("alpha_2", "alpha_3", "name", "common_name", "official_name")
        if (spelling := dict(country).get(field))
    }
