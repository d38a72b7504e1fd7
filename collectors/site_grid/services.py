"""Clients of the opt-in services. Each waits on the network, and raises UnavailableError on any failure."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlencode, urlsplit

from fedgauge.errors import UnavailableError
from fedgauge.hardware_refs.intensity import Period
from fedgauge.model.values import MAX_G_PER_KWH
from fedgauge.text import brief
from fedgauge.transports.web import download_client

SERVICE_URLS = {"electricitymaps": "https://api.electricitymaps.com/v4", "gb": "https://api.carbonintensity.org.uk"}

# The latest hour is published late, so its figure stands in for the next hour too.
_ELECTRICITY_MAPS_HOLD_SECONDS = 2 * 3600


def electricity_maps(url: str, zone: str, token: str) -> list[Period]:
    """Fetch a zone's latest intensities from Electricity Maps."""
    # Without the last option, a zone that the service does not know is answered for the caller's IP address.
    query = urlencode({"zone": zone, "emissionFactorType": "lifecycle", "disableCallerLookup": "true"})
    for route in ("latest", "history"):
        with _reply(f"{url}/carbon-intensity/{route}?{query}", {"auth-token": token}) as document:
            if document["zone"].upper() != zone.upper():
                raise UnavailableError(f"Electricity Maps answered for {brief(document['zone'])}, and not for {zone}.")
            periods = []
            for point in document.get("history", [document]):
                if _is_intensity(point.get("carbonIntensity")):
                    start = _seconds(point["datetime"])
                    basis = "direct" if point.get("emissionFactorType") == "direct" else "lifecycle"
                    basis += ", estimated" if point.get("isEstimated") else ""
                    periods.append(
                        Period(start, start + _ELECTRICITY_MAPS_HOLD_SECONDS, point["carbonIntensity"], basis)
                    )
            if periods:
                return periods
    raise UnavailableError(f"Electricity Maps has no value for {zone}.")


def great_britain(url: str, zone: str | None, now: float) -> list[Period]:
    """Fetch the half hours around `now` from the GB Carbon Intensity service.

    `zone` is a region's number or an outward postcode. The plain /intensity route is half an hour behind.
    """
    start, end = (datetime.fromtimestamp(now, UTC) + timedelta(hours=hours) for hours in (-1, 3))
    new_year = datetime(end.year, 1, 1, tzinfo=UTC)
    # The service ends a range at New Year, without saying so.
    ranges = [(start, new_year), (new_year + timedelta(minutes=1), end)] if start < new_year else [(start, end)]
    found: dict[float, Period] = {}
    for first, last in ranges:
        route = f"intensity/{first:%Y-%m-%dT%H:%MZ}/{max(first, last):%Y-%m-%dT%H:%MZ}"
        if zone:
            route = f"regional/{route}/{'regionid' if zone.isdigit() else 'postcode'}/{zone}"
        with _reply(f"{url}/{route}") as document:
            for period in _half_hours(document):
                # A half hour may come twice. The later one is kept, unless it is only a forecast.
                if period.start not in found or period.basis == "direct" or found[period.start].basis != "direct":
                    found[period.start] = period
    if not found:
        raise UnavailableError("The GB Carbon Intensity service answered without a value.")
    return list(found.values())


def _half_hours(node: Any) -> Iterator[Period]:
    """Regional replies nest theirs one level deeper, in an object or in a list."""
    if isinstance(node, list):
        for child in node:
            yield from _half_hours(child)
    elif node and "intensity" in node:
        for field, basis in (("actual", "direct"), ("forecast", "direct, forecast")):
            if _is_intensity((node["intensity"] or {}).get(field)):
                yield Period(_seconds(node["from"]), _seconds(node["to"]), node["intensity"][field], basis)
                break
    elif node:
        yield from _half_hours(node.get("data"))


def country_by_ip(url: str) -> str:
    """Fetch this machine's two-letter country code from GeoJS. The address and coordinates are dropped."""
    with _reply(url) as document:
        return str(document["country_code"][:2].upper())


@contextmanager
def _reply(url: str, headers: Mapping[str, str] | None = None) -> Iterator[Any]:
    host = urlsplit(url).netloc
    status, body = download_client().request(url, headers={"Accept": "application/json", **(headers or {})})
    if status != 200:
        hint = " The token is wrong, does not cover this zone, or is over its limit." if status == 401 else ""
        raise UnavailableError(f"{host} answered {status}{_complaint(body)}.{hint}")
    try:
        yield json.loads(body)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UnavailableError(f"{host} answered in a form that this release does not know.") from None


def _complaint(body: bytes) -> str:
    with suppress(ValueError, LookupError, AttributeError):
        document = json.loads(body)
        said = document.get("message") or document["error"]
        return f": {said['message'] if isinstance(said, dict) else said!s:.200}".rstrip(".")
    return ""


def _is_intensity(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= MAX_G_PER_KWH


def _seconds(text: str) -> float:
    time = datetime.fromisoformat(text)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
