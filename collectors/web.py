"""Fetching from an address that the user chose."""

from collections.abc import Mapping
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from fedgauge.errors import UnavailableError

_TIMEOUT_SECONDS = 20
_MAX_BYTES = 10_000_000


class NoRedirects(HTTPRedirectHandler):
    """A redirect would carry the token to a host that nobody configured, and turn a POST into a GET."""

    def redirect_request(self, *arguments: Any, **named: Any) -> None:
        return None


def get(url: str, headers: Mapping[str, str] | None = None) -> tuple[int, bytes]:
    """The reply's status and body, whatever the status. Raises UnavailableError without them."""
    request = Request(url, headers={"User-Agent": "fedgauge", **(headers or {})})
    try:
        try:
            reply = build_opener(NoRedirects).open(request, timeout=_TIMEOUT_SECONDS)
        except HTTPError as refusal:
            reply = refusal
        with reply:
            return reply.status, reply.read(_MAX_BYTES)
    except (OSError, HTTPException) as error:
        raise UnavailableError(f"Cannot reach {urlsplit(url).netloc}: {getattr(error, 'reason', error)}.") from error
