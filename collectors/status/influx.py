"""A federation's totals from InfluxDB, by the plain fields that docs/storage.md lists.

It does not use influxdb-client, which a training node need not have.
"""

import json
import time
from base64 import b64encode
from typing import Any
from urllib.parse import urlencode

from fedgauge.collectors.status.totals import Totals
from fedgauge.errors import UnavailableError
from fedgauge.settings import Settings
from fedgauge.transports.web import Client

_ITS_OWN = """"federation" = $federation AND time >= 0 AND time < '2262-01-01T00:00:00Z'"""
_QUERIES = (
    f'SELECT sum("total_kwh"), sum("total_g") FROM "region_total" WHERE {_ITS_OWN}',
    f'SELECT last("round") FROM "round" WHERE {_ITS_OWN}',
    # Rounds with odd dates are kept in a week of 1970, so they may be later than the last.
    f"""SELECT last("round") FROM "round" WHERE {_ITS_OWN} AND time >= '1970-01-05' AND time < '1970-01-12'""",
    'SELECT last("age_seconds") FROM "pipeline"',
)


class InfluxSource:
    """The totals that the processor has written to InfluxDB."""

    def __init__(self, federation: str, settings: Settings) -> None:
        self._settings = settings
        self._client = Client(timeout_seconds=30, max_bytes=1_000_000, ca_file=settings.ca_file)
        query = {"db": settings.influx_database, "epoch": "ms", "q": ";".join(_QUERIES)}
        self._url = f"{settings.influx_url}/query?" + urlencode(
            query | {"params": json.dumps({"federation": federation})}
        )
        self._headers = {"Accept": "application/json"}
        if settings.influx_password:
            login = f"{settings.influx_user}:{settings.influx_password.get_secret_value()}"
            self._headers["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
        elif settings.influx_token:
            self._headers["Authorization"] = f"Token {settings.influx_token.get_secret_value()}"

    def read(self) -> Totals:
        status, content = self._client.request(self._url, headers=self._headers)
        try:
            sums, *latest, heartbeat = map(_only_row, json.loads(content)["results"])
            _, kwh, grams = sums or (0, 0, 0)
            # Only the scoring service measures how far behind the processor is.
            lag = max(0.0, time.time() - heartbeat[0] / 1000) + heartbeat[1] if heartbeat else None
            return Totals(float(kwh), float(grams), max(int(one[1]) if one else 0 for one in latest), lag)
        except (ValueError, LookupError, TypeError):
            said = self._settings.quoted(content.decode(errors="replace"))
            raise UnavailableError(f"InfluxDB at {self._settings.influx_url} answered {status}: {said}") from None


def _only_row(result: dict[str, Any]) -> Any:
    if "error" in result:  # a failed query comes back inside a 200
        raise ValueError
    return result["series"][0]["values"][0] if "series" in result else None
