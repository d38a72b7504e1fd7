"""Talking to a fedgauge service over HTTP."""

import json
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fedgauge.errors import UnavailableError
from fedgauge.settings import Settings
from fedgauge.transports.tls import explained
from fedgauge.transports.transport import Record, TooFastError
from fedgauge.transports.web import Client, Reply, UnreachableError

_TIMEOUT_SECONDS = 30
_MAX_REPLY_BYTES = 200_000_000
# How long a send waits in all for a service that keeps answering 429 to the same request.
_PATIENCE_SECONDS = 600
# Within the service's limit on a body's invalid lines, whatever the lines are.
_LINES_AFTER_A_413 = 500

_log = logging.getLogger("fedgauge")


class TooLargeError(UnavailableError):
    """The service, or a proxy in front of it, refused a request for its size."""


class Service:
    """A client of the fedgauge service at `url`, which sends the token and reads JSON replies."""

    def __init__(self, settings: Settings) -> None:
        self.url = settings.url or ""
        self._headers = {"Authorization": f"Bearer {settings.token.get_secret_value()}"} if settings.token else {}
        self._settings = settings
        self._client = Client(timeout_seconds=_TIMEOUT_SECONDS, max_bytes=_MAX_REPLY_BYTES, ca_file=settings.ca_file)

    def request(self, route: str, body: bytes | None = None) -> tuple[int, Any]:
        """GET a route, or POST batches to it, and return the status and JSON of the reply.

        Raises UnavailableError if there is none; for a 429 that is a TooFastError, and for a 413 a TooLargeError.
        """
        headers = self._headers | ({} if body is None else {"Content-Type": "application/x-ndjson"})
        try:
            reply = self._client.exchange(self.url + route, body, headers)
        except UnreachableError as error:
            cause = self._settings.quoted(explained(error.reason))
            raise UnavailableError(f"Cannot reach {self.url}: {cause}.") from None
        if reply.status in (413, 429):
            raise self._past_a_limit(reply)
        try:
            return reply.status, json.loads(reply.content)
        except (ValueError, RecursionError):
            raise UnavailableError(f"{self.url} answered {reply.status}, and not as a fedgauge service.") from None

    def refusal(self, status: int, document: Any) -> UnavailableError:
        """The error for an unwanted reply, quoting the service's explanation without any secret."""
        detail = document.get("detail") if isinstance(document, dict) else None
        said = self._settings.quoted(detail or "not a fedgauge reply.")
        return UnavailableError(f"{self.url} answered {status}: {said}")

    def _past_a_limit(self, reply: Reply) -> UnavailableError:
        document = None
        with suppress(ValueError, RecursionError):  # a proxy has limits too, and answers in its own way
            document = json.loads(reply.content)
        message = str(self.refusal(reply.status, document))
        if reply.status == 413:
            return TooLargeError(message)
        return TooFastError(message, max(1, int(reply.retry_after[:9])) if reply.retry_after.isdecimal() else 1)


class HttpTransport:
    """Delivers batches to a fedgauge service, one per line of a POST.

    After a 413 it sends them in smaller requests. After a 429 it waits as it is told to, if it `waits`, and otherwise
    raises TooFastError.
    """

    def __init__(self, service: Service, *, waits: bool = True) -> None:
        self._service, self._waits, self._has_warned = service, waits, False

    def send(self, records: Sequence[Record]) -> None:
        sent, at_once = 0, len(records)
        while piece := records[sent : sent + at_once]:
            try:
                # Once a part is through, starting over would use up the rate on that part each time.
                self._post_in_turn(piece, _PATIENCE_SECONDS if self._waits or sent else 0)
                sent += len(piece)
            except TooLargeError:
                if len(piece) == 1:
                    raise
                at_once = min((len(piece) + 1) // 2, _LINES_AFTER_A_413)

    def _post_in_turn(self, records: Sequence[Record], patience: float) -> None:
        while True:
            try:
                return self._post(records)
            except TooFastError as error:
                if (patience := patience - error.seconds) < 0:
                    raise
                if not self._has_warned:
                    self._has_warned = True
                    _log.warning("fedgauge: %s Sending goes on at that rate.", error)
                time.sleep(error.seconds)

    def _post(self, records: Sequence[Record]) -> None:
        body = b"".join(record.payload + b"\n" for record in records)
        status, receipt = self._service.request("/v1/batches", body)
        # A proxy's login page also says 200. Only a receipt for every line lets the spool forget them;
        # rejected lines are kept in the service's dead-letter store.
        if not isinstance(receipt, dict) or receipt.get("stored") != len(records):
            raise self._service.refusal(status, receipt)

    def close(self) -> None:
        """Does nothing, since each request has a connection of its own."""
