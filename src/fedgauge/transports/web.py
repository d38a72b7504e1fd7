"""The one HTTP client, for a fedgauge service, a grid service, a download or a webhook.

It is Python's own. Importing urllib3 would add a tenth to the start of every collector that sends over HTTP.
"""

from collections.abc import Mapping
from functools import cached_property
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, OpenerDirector, Request, build_opener

from fedgauge.errors import UnavailableError
from fedgauge.transports.tls import trust


class UnreachableError(UnavailableError):
    """A request got no reply. `reason` is the socket's or TLS's own error, and names no path or password."""

    reason: object


class Reply(NamedTuple):
    """A server's reply. `retry_after` is that header's text, or empty."""

    status: int
    content: bytes
    retry_after: str


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any, **named: Any) -> None:
        return None


class Client:
    """An HTTP client that gives each request a connection of its own, so that none is shared with a forked child.

    It never follows a redirect, which would carry a token to a host that nobody configured, and never retries.
    It follows the proxy variables, reads no .netrc, and trusts the authorities in `ca_file` or else the system's.
    A reply is cut off after `max_bytes`.
    """

    def __init__(self, *, timeout_seconds: float, max_bytes: int, ca_file: Path | None = None) -> None:
        self._timeout_seconds, self._max_bytes, self._ca_file = timeout_seconds, max_bytes, ca_file

    def request(
        self, url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> tuple[int, bytes]:
        """GET, or POST if there is a body, and return the status and body of any reply. Raises UnreachableError."""
        reply = self.exchange(url, body, headers)
        return reply.status, reply.content

    def exchange(self, url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> Reply:
        """As `request`, for a caller that also needs to know when to try again."""
        request = Request(url, body, {"User-Agent": "fedgauge", **(headers or {})})
        try:
            try:
                reply = self._opener.open(request, timeout=self._timeout_seconds)
            except HTTPError as refusal:
                reply = refusal
            with reply:
                return Reply(reply.status, reply.read(self._max_bytes), reply.headers.get("Retry-After", ""))
        except (OSError, HTTPException) as error:
            reason = error.reason if isinstance(error, URLError) else error
            failure = UnreachableError(f"Cannot reach {urlsplit(url).netloc}: {reason}.")
            failure.reason = reason
            raise failure from None

    @cached_property
    def _opener(self) -> OpenerDirector:
        # Made by the first request, where an unreadable `ca_file` only makes a collector's events wait.
        return build_opener(_NoRedirects, HTTPSHandler(context=trust(self._ca_file) if self._ca_file else None))


def download_client() -> Client:
    """A client for the tables and grid figures that third parties publish."""
    return Client(timeout_seconds=20, max_bytes=10_000_000)
