"""Talking to a fedgauge service over HTTP."""

import json
from collections.abc import Sequence
from typing import Any

from fedgauge.errors import UnavailableError
from fedgauge.settings import Settings
from fedgauge.transports.tls import explained
from fedgauge.transports.transport import Record
from fedgauge.transports.web import Client, UnreachableError

_TIMEOUT_SECONDS = 30
_MAX_REPLY_BYTES = 200_000_000


class Service:
    """A client of the fedgauge service at `url`, which sends the token and reads JSON replies."""

    def __init__(self, settings: Settings) -> None:
        self.url = settings.url or ""
        self._headers = {"Authorization": f"Bearer {settings.token.get_secret_value()}"} if settings.token else {}
        self._settings = settings
        self._client = Client(timeout_seconds=_TIMEOUT_SECONDS, max_bytes=_MAX_REPLY_BYTES, ca_file=settings.ca_file)

    def request(self, route: str, body: bytes | None = None) -> tuple[int, Any]:
        """GET a route, or POST batches to it, and return the status and JSON of any reply. Raises UnavailableError."""
        headers = self._headers | ({} if body is None else {"Content-Type": "application/x-ndjson"})
        try:
            status, content = self._client.request(self.url + route, body, headers)
        except UnreachableError as error:
            cause = self._settings.quoted(explained(error.reason))
            raise UnavailableError(f"Cannot reach {self.url}: {cause}.") from None
        try:
            return status, json.loads(content)
        except (ValueError, RecursionError):
            raise UnavailableError(f"{self.url} answered {status}, and not as a fedgauge service.") from None

    def refusal(self, status: int, document: Any) -> UnavailableError:
        """The error for an unwanted reply, quoting the service's explanation without any secret."""
        detail = document.get("detail") if isinstance(document, dict) else None
        said = self._settings.quoted(detail or "not a fedgauge reply.")
        return UnavailableError(f"{self.url} answered {status}: {said}")


class HttpTransport:
    """Delivers batches to a fedgauge service, one per line of a POST."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def send(self, records: Sequence[Record]) -> None:
        body = b"".join(record.payload + b"\n" for record in records)
        status, receipt = self._service.request("/v1/batches", body)
        # A proxy's login page also says 200. Only a receipt for every line lets the spool forget them;
        # rejected lines are kept in the service's dead-letter store.
        if not isinstance(receipt, dict) or receipt.get("stored") != len(records):
            raise self._service.refusal(status, receipt)

    def close(self) -> None:
        """Does nothing, since each request has a connection of its own."""
