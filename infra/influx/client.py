"""InfluxDB's /write and /query routes, which versions 1, 2 and 3 all serve."""

import json
from collections.abc import Iterable
from typing import Any

from influxdb_client.client.influxdb_client import InfluxDBClient
from influxdb_client.client.write.point import Point
from influxdb_client.rest import ApiException
from pydantic_core import from_json
from urllib3.exceptions import HTTPError, SSLError

from fedgauge.errors import SettingsError, UnavailableError
from fedgauge.pieces import in_pieces
from fedgauge.settings import Settings
from fedgauge.transports.tls import explained

_TIMEOUT_SECONDS = 30
_BYTES_PER_WRITE = 4_000_000  # the server refuses a body over 25 MB


class Influx:
    """A connection to one InfluxDB database. influxdb-client only carries it: its own calls need version 2."""

    def __init__(self, settings: Settings) -> None:
        if settings.influx_url is None:
            raise SettingsError(
                "FEDGAUGE_URL names Kafka, so the series are in InfluxDB: set FEDGAUGE_INFLUX_URL too. "
                "`fedgauge stack status` prints both for a local stack."
            )
        self._url, self._database = settings.influx_url, settings.influx_database
        token = settings.influx_token.get_secret_value() if settings.influx_token else ""
        if settings.influx_password:
            token = f"{settings.influx_user}:{settings.influx_password.get_secret_value()}"
        self._client = InfluxDBClient(
            self._url,
            token=token,
            auth_basic=bool(settings.influx_password),
            org="-",
            timeout=_TIMEOUT_SECONDS * 1000,
            ssl_ca_cert=settings.ca_file and str(settings.ca_file),
        )
        self._quoted = settings.quoted

    def create_database(self) -> None:
        """Create the database if it is missing."""
        # Version 2 lists its buckets here, and has no CREATE DATABASE.
        if not self.has_database():
            self.query(f'CREATE DATABASE "{self._database}"')

    def has_database(self) -> bool:
        """Whether the database exists."""
        return [self._database] in self.query("SHOW DATABASES")

    def keeps_for_ever(self) -> bool:
        """Whether the database's default retention policy has no limit."""
        policies = self.query(f'SHOW RETENTION POLICIES ON "{self._database}"')
        # A row is the name, the duration, and last, whether it is the default.
        return all(row[1] == "0s" for row in policies if row[-1] is True)

    def write(self, points: Iterable[Point | bytes]) -> None:
        """Store points. One that is given as bytes is a line of line protocol."""
        encoded = (point if isinstance(point, bytes) else point.to_line_protocol().encode() for point in points)
        for lines in in_pieces(encoded, len, _BYTES_PER_WRITE):
            self._post("/write", {"precision": "ns"}, "text/plain; charset=utf-8", body=b"\n".join(lines))

    def query(self, influxql: str, **parameters: str | int) -> list[list[Any]]:
        """The rows of every series in the result. Users' text goes in `parameters`, never in the query."""
        form = [("q", influxql), ("params", json.dumps(parameters))]
        # Unchunked, version 1 marks every result over 10,000 rows as partial, whether or not it has cut it short.
        options = {"epoch": "ns", "chunked": "true"}
        reply = self._post("/query", options, "application/x-www-form-urlencoded", post_params=form)
        try:
            *earlier, last = [result for chunk in reply.splitlines() for result in from_json(chunk)["results"]]
        except (ValueError, KeyError, TypeError):
            raise UnavailableError(f"{self._url} did not answer as InfluxDB does.") from None
        # A failed query comes back inside a 200.
        if error := last.get("error"):
            hint = " `fedgauge process` creates it." if "database not found" in error else ""
            raise UnavailableError(f"InfluxDB at {self._url} refused a query: {self._quoted(error)}.{hint}")
        if last.get("partial") or any(one.get("partial") for one in last.get("series", [])):
            raise UnavailableError(f"InfluxDB at {self._url} cut a result short.")
        series = [one for result in (*earlier, last) for one in result.get("series", [])]
        return [row for one in series for row in one.get("values", [])]

    def close(self) -> None:
        """Close the connection."""
        self._client.close()

    def _post(self, route: str, query: dict[str, str], content_type: str, **content: Any) -> bytes:
        try:
            reply = self._client.api_client.call_api(
                route,
                "POST",
                query_params=[("db", self._database), *query.items()],
                header_params={"Content-Type": content_type, "Accept": "application/json"},
                _preload_content=False,
                _return_http_data_only=True,
                **content,
            )
            return bytes(reply.data)
        except ApiException as error:
            if isinstance(failure := error.__context__, SSLError):
                raise UnavailableError(f"Cannot reach InfluxDB at {self._url}: {explained(failure.args[0])}.") from None
            body = error.body.decode(errors="replace") if isinstance(error.body, bytes) else error.body
            said = self._quoted(body or error.reason)
            hint = " Check influx_token, or influx_user and influx_password." if error.status in (401, 403) else ""
            raise UnavailableError(f"InfluxDB at {self._url} answered {error.status}: {said}{hint}") from None
        except (HTTPError, OSError) as error:
            raise UnavailableError(f"Cannot reach InfluxDB at {self._url}: {type(error).__name__}.") from error
