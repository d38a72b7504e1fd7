"""The intensity that prices a site's work at a given time. Only `wait_for_services` waits on the network."""

import platform
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from fedgauge.collectors.notices import doubt, warn_once
from fedgauge.collectors.site_grid.feeds import Feed, shared_feed
from fedgauge.errors import InputError, SettingsError
from fedgauge.hardware_refs.grid import WORLD, GridFigure, grid_figure, inferred_figure, local_figure
from fedgauge.hardware_refs.intensity import IntensitySeries, Period
from fedgauge.hardware_refs.places import Place, find_place, listed_place
from fedgauge.model.units import UNNAMED_REGION
from fedgauge.settings import Settings

BY_IP = "ip"
_SERVICE_SECONDS = 900
_IP_SECONDS = 86_400


class SiteGrid:
    """A site's grid intensity: its series where that has a value, else its service, else its yearly figure.

    `doubts` are the warnings about its series, which hold for every figure.
    """

    doubts: Sequence[str] = ()  # a pickle of an earlier release has none

    def __init__(
        self,
        yearly: GridFigure,
        series: IntensitySeries | None = None,
        service: Feed | None = None,
        ip: Feed | None = None,
        doubts: Sequence[str] = (),
    ) -> None:
        self.doubts = doubts
        self._yearly, self._series, self._service, self._ip = yearly, series, service, ip
        self._feeds = [feed for feed in (service, ip) if feed]
        self.varies = bool(series or service)

    @property
    def yearly(self) -> GridFigure:
        """The yearly figure of the site's place."""
        country = self._ip.answer if self._ip else None
        return (isinstance(country, str) and inferred_figure(country, "the IP address")) or self._yearly

    @property
    def has_unplaced_series(self) -> bool:
        """Whether it has a series that does not say which zone it describes."""
        return self._series is not None and not self._series.zone

    @property
    def asks_services(self) -> bool:
        """Whether it ever makes a request."""
        return bool(self._feeds)

    @property
    def troubles(self) -> list[str]:
        """Why each failing service failed when it was last asked."""
        return [feed.trouble for feed in self._feeds if feed.trouble]

    def announce(self) -> None:
        """Log what was assumed about the place and the series."""
        for text in self.doubts:
            warn_once(text, text)
        yearly = self.yearly
        if self._ip:
            return
        if yearly.note:
            warn_once(yearly.note, yearly.note)
        elif yearly is WORLD and not self.varies:
            warn_once("place", "no location is set, so emissions are priced at the world average.")

    def refresh(self) -> None:
        """Ask, in the background, each service whose answer is out of date."""
        for feed in self._feeds:
            feed.refresh()

    def wait_for_services(self, seconds: float) -> None:
        """Wait, at most `seconds`, for the requests that are under way."""
        deadline = time.monotonic() + seconds
        for feed in self._feeds:
            feed.wait(max(0.0, deadline - time.monotonic()))

    def over(self, start: float, end: float) -> GridFigure:
        """The mean intensity between two Unix times, with its source. It raises a doubt about what was assumed."""
        self.refresh()
        for text in self.doubts:
            doubt(text)
        yearly = self.yearly
        for source, series in (("series", self._series), ("service", self._served())):
            if series and (period := series.over(start, end)):
                region = UNNAMED_REGION if yearly is WORLD else yearly.region
                return GridFigure(region, float(period.g_per_kwh), source, yearly.place_source, period.basis)
        if self._series or (self._service and (self._service.answer or self._service.trouble)):
            stands_in = f"{yearly.g_per_kwh:g} g/kWh stands in, labelled {yearly.source}"
            doubt(f"the grid series or service has no value for some times, so {stands_in}.", " ".join(self.troubles))
        # The note on an inferred place names its clue, which stays on this machine.
        if yearly.note and yearly.place_source == "declared":
            doubt(yearly.note)
        return yearly

    def _served(self) -> IntensitySeries | None:
        if self._service and self._service.answer:
            with suppress(TypeError):  # a damaged cache
                return IntensitySeries(Period(*period) for period in self._service.answer)
        return None


def site_grid(settings: Settings) -> SiteGrid:
    """Make a site's grid from its settings, without starting a request. Raises SettingsError."""
    by_ip = (settings.location or "").strip().lower() == BY_IP
    location = None if by_ip else settings.location
    declared = location is not None or settings.g_per_kwh is not None
    yearly = grid_figure(location, settings.g_per_kwh) if declared else local_figure()
    place = None
    with suppress(SettingsError):  # with g_per_kwh, any label will do
        place = (find_place if settings.g_per_kwh is None else listed_place)(location) if location else None

    zone = settings.grid_zone or (place.grid if place else None)
    series, doubts = (
        _series(settings.grid_series, zone, settings.grid_column, place) if settings.grid_series else (None, ())
    )
    service = _service(settings, place) if settings.grid_service else None
    # The zone that the user's own source names is a better guide to the place than the time zone is.
    named = "GB" if settings.grid_service == "gb" else (series and series.zone) or (service and settings.grid_zone)
    if named and not declared and (country := inferred_figure(named[:2], f"the grid zone {named}")):
        yearly = country
    return SiteGrid(yearly, series, service, _ip(settings) if by_ip and not declared else None, doubts)


def _series(path: Path, zone: str | None, column: str | None, place: Place | None) -> tuple[IntensitySeries, list[str]]:
    try:
        series, doubts = _read_once(path, zone, column, path.exists() and path.stat().st_mtime_ns)
    except InputError as error:
        raise SettingsError(f"grid_series: {error}") from None
    if place and series.zone and not series.zone.startswith(place.country):
        raise SettingsError(f"grid_series: {path} describes {series.zone}, but location is {place.region}.")
    return series, doubts


@lru_cache(maxsize=8)
def _read_once(path: Path, zone: str | None, column: str | None, _stamp: object) -> tuple[IntensitySeries, list[str]]:
    from fedgauge.hardware_refs.intensity_files import read_series

    warnings: list[str] = []
    series = read_series(path, zone, warnings.append, column)
    return series, [warning.replace(str(path), path.name) for warning in warnings]  # no folder leaves the machine


def _service(settings: Settings, place: Place | None) -> Feed:
    from fedgauge.collectors.site_grid import services as grid_services

    url = settings.grid_url or grid_services.SERVICE_URLS[settings.grid_service or ""]
    token = settings.grid_token.get_secret_value() if settings.grid_token else ""
    fetch: Callable[[], list[Period]]
    if settings.grid_service == "gb":
        if place and (place.country != "GB" or place.region == "GB-NIR"):
            raise SettingsError(f"grid_service: 'gb' covers Great Britain only, but location is {place.region}.")
        area = _gb_area(settings.grid_zone)
        question, fetch = area, lambda: grid_services.great_britain(url, area, time.time())
    else:
        # The service's zones follow grids, so only a country or a bidding zone is sure to be one.
        is_zone = place and re.fullmatch(r"[A-Z]{2}|(SE|NO)-\1\d", place.region)
        zone = settings.grid_zone or (place.region if place and is_zone else None)
        if not zone or not token:
            needed = "grid_token" if zone else "grid_zone, such as DE or US-CAL-CISO, or a country as location"
            raise SettingsError(f"grid_service: Electricity Maps needs {needed}.")
        question, fetch = zone, lambda: grid_services.electricity_maps(url, zone, token)
    return shared_feed(settings.data_dir, (url, question, token), fetch, _SERVICE_SECONDS)


def _gb_area(zone: str | None) -> str | None:
    """A whole postcode is cut to its outward part, since the rest would name a street."""
    if zone is None or zone.upper() == "GB":
        return None
    found = re.fullmatch(r"(1[0-7]|[1-9])|([A-Z]{1,2}\d[A-Z\d]?)( ?\d[A-Z]{2})?", zone.strip().upper())
    if not found:
        raise SettingsError(f"grid_zone: for 'gb', write a region from 1 to 17 or a postcode like RG10 (got {zone!r}).")
    return found[1] or found[2]


def _ip(settings: Settings) -> Feed:
    from fedgauge.collectors.site_grid.services import country_by_ip

    url = settings.ip_location_url
    return shared_feed(settings.data_dir, (url, platform.node()), lambda: country_by_ip(url), _IP_SECONDS)
