"""InfluxDB's /write and /query routes, which versions 1, 2 and 3 all serve."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from influxdb_client.client.influxdb_client import InfluxDBClient
from influxdb_client.rest import ApiException
from pydantic_core import from_json
from urllib3.exceptions import HTTPError, SSLError

from fedgauge.errors import SettingsError, UnavailableError
from fedgauge.pieces import in_pieces
from fedgauge.settings import Settings
from fedgauge.transports.tls import explained

# Without an upper bound, some versions leave out points from the future, where a fast clock puts them.
ANY_TIME = "time >= 0 AND time < '2262-01-01T00:00:00Z'"
BYTES_PER_WRITE = 4_000_000  # the server refuses a body over 25 MB
_TIMEOUT_SECONDS = 30

TOO_LARGE = "the request is too large"
_TAG_LIMIT = "a tag has reached max-values-per-tag"
_SERIES_LIMIT = "the database has reached max-series-per-database"
# In our own words, since the server's may name another federation. Only these are refusals: a proxy answers 400 too.
_CAUSES = {
    "max-values-per-tag": _TAG_LIMIT,
    "max-series-per-database": _SERIES_LIMIT,
    "field type conflict": "a field already has another type",
    "beyond retention policy": "their time is beyond the retention policy",
    "outside retention policy": "their time is beyond the retention policy",
    "unable to parse": "it cannot parse them",
    "partial write": "they break one of its limits",
}


class RefusedError(UnavailableError):
    """InfluxDB is there, but will not take some of the lines. It says that it has `dropped` at least so many."""

    def __init__(self, message: str, cause: str, dropped: int) -> None:
        super().__init__(message)
        self.cause, self.dropped = cause, dropped

    @property
    def is_full(self) -> bool:
        """Whether it has no room for another series."""
        return self.cause in (_TAG_LIMIT, _SERIES_LIMIT)


class Table(NamedTuple):
    """Some of a statement's result: rows of one measurement, and of one group if it has a GROUP BY."""

    measurement: str
    tags: dict[str, str]
    rows: list[list[Any]]


def rows_of(tables: Iterable[Table]) -> list[list[Any]]:
    """The rows of several tables together."""
    return [row for table in tables for row in table.rows]


class Connection:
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

    def store(self, lines: Iterable[bytes]) -> None:
        """Store lines of line protocol. Raises RefusedError at the first request of which any is refused."""
        for piece in in_pieces(lines, len, BYTES_PER_WRITE):
            self._post("/write", {"precision": "ns"}, "text/plain; charset=utf-8", body=b"\n".join(piece))

    def query(self, influxql: str, **parameters: str | int) -> list[list[Any]]:
        """The rows of every series in the result. Users' text goes in `parameters`, never in the query."""
        return rows_of(self.tables([influxql], **parameters)[0])

    def tables(self, statements: Sequence[str], **parameters: str | int) -> list[list[Table]]:
        """The result of each of several statements, which run in order in one request."""
        if not statements:
            return []
        form = [("q", ";".join(statements)), ("params", json.dumps(parameters))]
        # Unchunked, version 1 marks every result over 10,000 rows as partial, whether or not it has cut it short.
        options = {"epoch": "ns", "chunked": "true"}
        reply = self._post("/query", options, "application/x-www-form-urlencoded", post_params=form)
        try:
            results = [result for chunk in reply.splitlines() for result in from_json(chunk)["results"]]
            last = results[-1]
        except (ValueError, LookupError, TypeError):
            raise UnavailableError(f"{self._url} did not answer as InfluxDB does.") from None
        found: list[list[Table]] = [[] for _ in statements]
        for result in results:
            # A failed query comes back inside a 200.
            if error := result.get("error"):
                hint = " `fedgauge process` creates it." if "database not found" in error else ""
                raise UnavailableError(f"InfluxDB at {self._url} refused a query: {self._quoted(error)}.{hint}")
            found[min(result.get("statement_id", 0), len(found) - 1)] += (
                Table(one.get("name", ""), one.get("tags", {}), one.get("values", []))
                for one in result.get("series", [])
            )
        if last.get("partial") or any(one.get("partial") for one in last.get("series", [])):
            raise UnavailableError(f"InfluxDB at {self._url} cut a result short.")
        return found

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
            if refusal := _refusal(error.status, body or "") if route == "/write" else None:
                raise RefusedError(f"InfluxDB at {self._url} refused to store rows: {refusal[0]}.", *refusal) from None
            said = self._quoted(body or error.reason)
            hint = " Check influx_token, or influx_user and influx_password." if error.status in (401, 403) else ""
            raise UnavailableError(f"InfluxDB at {self._url} answered {error.status}: {said}{hint}") from None
        except (HTTPError, OSError) as error:
            raise UnavailableError(f"Cannot reach InfluxDB at {self._url}: {type(error).__name__}.") from error


def _refusal(status: int, said: str) -> tuple[str, int] | None:
    """The cause and the count of dropped lines, if a write failed for what it holds and so would fail again."""
    if status == 413:
        return TOO_LARGE, 0
    cause = next((ours for theirs, ours in _CAUSES.items() if theirs in said), None)
    if cause is None or status not in (400, 422):
        return None
    counts = re.findall(r"dropped=(\d+)", said)
    return cause, int(counts[-1]) if counts else 0
