"""Talking to a fedgauge service over HTTP."""

import json
from collections.abc import Sequence
from functools import cached_property
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.request import HTTPRedirectHandler, HTTPSHandler, OpenerDirector, Request, build_opener

from fedgauge.errors import UnavailableError
from fedgauge.settings import Settings
from fedgauge.transports.tls import explained, trust
from fedgauge.transports.transport import Record

_TIMEOUT_SECONDS = 30
_MAX_REPLY_BYTES = 200_000_000


class NoRedirects(HTTPRedirectHandler):
    """A redirect would carry the token to a host that nobody configured, and turn a POST into a GET."""

    def redirect_request(self, *arguments: Any, **named: Any) -> None:
        return None


class Service:
    def __init__(self, settings: Settings) -> None:
        self.url = settings.url or ""
        self._headers = {"Authorization": f"Bearer {settings.token.get_secret_value()}"} if settings.token else {}
        self._settings = settings

    @cached_property
    def _opener(self) -> OpenerDirector:
        """Made on the sender's thread, where a failure only makes the events wait."""
        return build_opener(
            NoRedirects, HTTPSHandler(context=trust(self._settings) if self._settings.ca_file else None)
        )

    def request(self, route: str, body: bytes | None = None) -> tuple[int, Any]:
        """The status and JSON of the reply, whatever the status. Raises UnavailableError without them."""
        headers = self._headers | ({} if body is None else {"Content-Type": "application/x-ndjson"})
        try:
            try:
                reply = self._opener.open(Request(self.url + route, body, headers), timeout=_TIMEOUT_SECONDS)
            except HTTPError as refusal:
                reply = refusal
            with reply:
                status, content = reply.status, reply.read(_MAX_REPLY_BYTES)
        except (OSError, HTTPException) as error:
            cause = explained(error.reason if isinstance(error, URLError) else error)
            raise UnavailableError(f"Cannot reach {self.url}: {self._settings.quoted(cause)}.") from None
        try:
            return status, json.loads(content)
        except (ValueError, RecursionError):
            raise UnavailableError(f"{self.url} answered {status}, and not as a fedgauge service.") from None

    def refusal(self, status: int, document: Any) -> UnavailableError:
        detail = document.get("detail") if isinstance(document, dict) else None
        said = self._settings.quoted(detail or "not a fedgauge reply.")
        return UnavailableError(f"{self.url} answered {status}: {said}")


class HttpTransport:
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
        """Each request has a connection of its own."""
