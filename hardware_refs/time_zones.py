"""The country of the system's time zone: a guess at the place that needs no network."""

import os
import warnings


def system_zone() -> str | None:
    """The name of the system's time zone, or None if it cannot be told."""
    if setting := os.environ.get("TZ"):
        return setting.removeprefix(":").rpartition("zoneinfo/")[2]
    try:
        from tzlocal import get_localzone_name

        with warnings.catch_warnings(action="ignore"):
            return get_localzone_name()
    except Exception:  # the system's time-zone files are missing, or contradict each other
        return None


def zone_country(zone: str | None) -> str | None:
    """The ISO code of a time zone's country. None for UTC, CET and other zones that name no place."""
    if not zone or "/" not in zone or zone.startswith("Etc/"):
        return None
    countries = {fields[2]: fields[0] for fields in _table("zone.tab") if not fields[0].startswith("#")}
    if zone in countries:
        return countries[zone]
    # An older name, such as Asia/Calcutta or US/Pacific.
    return next((countries.get(f[1]) for f in _table("tzdata.zi") if f[0] == "L" and f[2] == zone), None)


def _table(name: str) -> list[list[str]]:
    from importlib.resources import files  # a collector that is told its place never needs it

    lines = (files("tzdata") / "zoneinfo" / name).read_text(encoding="utf-8").splitlines()
    return [line.split() for line in lines if line]
