"""The one HTTP client, for a fedgauge service, a grid service, a download or a webhook."""

import logging
import ssl
from base64 import b64encode
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote_to_bytes, urlsplit

from fedgauge.errors import UnavailableError
from fedgauge.transports.tls import trust

if TYPE_CHECKING:
    from urllib3 import PoolManager

# These log a request's path, which for a webhook is a secret. The training code's own requests are still logged.
_LOGGERS_OF_PATHS = ("urllib3.connection", "urllib3.connectionpool")
_IN_REQUEST = ContextVar("fedgauge_in_request", default=False)


class UnreachableError(UnavailableError):
    """A request got no reply. `reason` is the socket's or TLS's own error, and names no path or password."""

    reason: BaseException


class Client:
    """Makes HTTP requests, each on a connection of its own, so that none is shared with a forked child.

    It never follows a redirect, which would carry a token to a host that nobody configured, and never retries.
    It follows the proxy variables, reads no .netrc, and trusts the authorities in `ca_file` or else the system's.
    A reply is cut off after `max_bytes`.
    """

    def __init__(self, *, timeout_seconds: float, max_bytes: int, ca_file: Path | None = None) -> None:
        # Now, and not on the thread that sends: a fork during an import leaves the child unable to finish it.
        import urllib.request  # noqa: F401

        import urllib3  # noqa: F401

        self._timeout_seconds, self._max_bytes, self._ca_file = timeout_seconds, max_bytes, ca_file
        self._context: ssl.SSLContext | None = None
        for name in _LOGGERS_OF_PATHS:
            logging.getLogger(name).addFilter(_is_from_elsewhere)

    def request(
        self, url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> tuple[int, bytes]:
        """GET, or POST if there is a body, and return the status and body of any reply. Raises UnreachableError."""
        from urllib3.exceptions import HTTPError

        token = _IN_REQUEST.set(True)
        try:
            with (
                self._pools(url) as pools,
                pools.urlopen(
                    "GET" if body is None else "POST",
                    url,
                    body=body,
                    headers={"User-Agent": "fedgauge", "Connection": "close", **(headers or {})},
                    timeout=self._timeout_seconds,
                    redirect=False,
                    retries=False,
                    preload_content=False,
                ) as reply,
            ):
                return reply.status, reply.read(self._max_bytes, decode_content=False)
        except (HTTPError, OSError) as error:
            reason = _root_cause(error)
            failure = UnreachableError(f"Cannot reach {urlsplit(url).netloc}: {reason}.")
            failure.reason = reason
            raise failure from None
        finally:
            _IN_REQUEST.reset(token)

    def _pools(self, url: str) -> "PoolManager":
        from urllib.request import getproxies, proxy_bypass

        from urllib3 import PoolManager, ProxyManager

        target = urlsplit(url)
        tls = self._trusted() if target.scheme == "https" else None
        if not (proxy := getproxies().get(target.scheme)) or proxy_bypass(target.netloc):
            return PoolManager(ssl_context=tls)
        # The login is split off first, so that no error of urllib3's can quote it.
        login, _, host = proxy.split("://", 1)[-1].rpartition("@")
        headers = {"Proxy-Authorization": f"Basic {b64encode(unquote_to_bytes(login)).decode()}"} if login else {}
        # As in Python's own client, a tunnel to an https address is opened in plain HTTP, whatever the proxy's scheme.
        if not tls and proxy.startswith("https://"):
            return ProxyManager(f"https://{host}", proxy_headers=headers, proxy_ssl_context=self._trusted())
        return ProxyManager(f"http://{host}", proxy_headers=headers, ssl_context=tls)

    def _trusted(self) -> ssl.SSLContext:
        self._context = self._context or trust(self._ca_file)
        return self._context


def _is_from_elsewhere(record: logging.LogRecord) -> bool:
    return not _IN_REQUEST.get()


def _root_cause(error: BaseException) -> BaseException:
    """The error beneath urllib3's wrappers, whose own text may quote the address."""
    from urllib3.exceptions import HTTPError

    if not isinstance(error, HTTPError):
        return error
    inner = next((one for one in (*error.args, error.__cause__) if isinstance(one, BaseException)), None)
    return _root_cause(inner) if inner else OSError(type(error).__name__)


def download_client() -> Client:
    """A client for the tables and grid figures that third parties publish."""
    return Client(timeout_seconds=20, max_bytes=10_000_000)
