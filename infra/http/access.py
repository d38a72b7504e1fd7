"""Access control for the HTTP service: tokens, the Host header, and TLS."""

import hmac
import ipaddress
import re
import ssl
from pathlib import Path
from typing import Any

from fedgauge.errors import SettingsError
from fedgauge.infra.http.scopes import Scope
from fedgauge.secret_text import SecretStr
from fedgauge.settings import Settings

ANY_FEDERATION = "*"


class Access:
    """Decides which requests may read and write, and holds the TLS options.

    With no tokens set, everything is allowed, and the service may listen on loopback only.
    """

    def __init__(self, settings: Settings, host: str, certificate: Path | None = None, key: Path | None = None) -> None:
        self.is_local = _is_loopback(host)
        self.tls = _tls_options(certificate, key)
        self.has_limited_tokens = bool(settings.read_tokens)
        self._read = [(one.token, Scope(one.federation, one.site)) for one in settings.read_tokens]
        self._read += [(settings.read_token, Scope())] if settings.read_token else []
        self._write = settings.write_tokens
        if not self.is_local and not (self._read and self._write):
            raise SettingsError(
                f"Listening on {host} needs tokens of at least 16 characters: set FEDGAUGE_READ_TOKEN or "
                'FEDGAUGE_READ_TOKENS, and FEDGAUGE_WRITE_TOKENS=\'{"<federation>": "<token>"}\'.'
            )

    def is_rebound(self, host_header: str, *, writing: bool) -> bool:
        """Whether a request may be DNS rebinding: it needs no token, and its Host is not a loopback name.

        A web page can point its own name at loopback, and the browser then lets it read the replies.
        """
        if self._write if writing else self._read:
            return False
        name = re.sub(r":\d*$", "", host_header).lower().removesuffix(".")
        return not (_is_loopback(name.strip("[]")) or name.endswith(".localhost"))

    @property
    def anyone_may_write(self) -> bool:
        """Whether no write token is set."""
        return not self._write

    def readable(self, authorization: str) -> Scope | None:
        """What this Authorization header may read, or None if nothing."""
        if not self._read:
            return Scope()
        return next((scope for token, scope in self._read if _presents(authorization, token)), None)

    def writable(self, authorization: str) -> set[str]:
        """The federations that this Authorization header may write to."""
        if not self._write:
            return {ANY_FEDERATION}
        return {federation for federation, token in self._write.items() if _presents(authorization, token)}


def _tls_options(certificate: Path | None, key: Path | None) -> dict[str, Any]:
    """Uvicorn's TLS options. The files are tried here, so that a wrong one stops the command before it listens."""
    if certificate is None:
        if key is not None:
            raise SettingsError("--tls-key needs --tls-cert.")
        return {}
    try:
        # With no password given, OpenSSL would ask on the terminal, and a service would hang there.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise SettingsError(
            f"Cannot serve TLS from {certificate}{f' and {key}' if key else ''}: {error.strerror}. "
            "--tls-cert is a PEM certificate chain, and --tls-key its key, without a password."
        ) from None
    return {"ssl_certfile": str(certificate), "ssl_keyfile": key and str(key)}


def _presents(authorization: str, token: SecretStr) -> bool:
    scheme, _, presented = authorization.partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(presented.encode(), token.get_secret_value().encode())


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
