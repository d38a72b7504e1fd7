"""Fetching from an address that the user chose."""

from collections.abc import Mapping
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, build_opener

from fedgauge.errors import UnavailableError
from fedgauge.transports.http import NoRedirects

_TIMEOUT_SECONDS = 20
_MAX_BYTES = 10_000_000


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
