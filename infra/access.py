"""Who may read, and who may write to which federation."""

import hmac
import ipaddress

from pydantic import SecretStr

from fedgauge.errors import SettingsError
from fedgauge.settings import Settings

ANY_FEDERATION = "*"


class Access:
    """With no tokens set, everything is allowed, and the service may listen on loopback only."""

    def __init__(self, settings: Settings, host: str) -> None:
        self._read, self._write = settings.read_token, settings.write_tokens
        if not _is_loopback(host) and not (self._read and self._write):
            raise SettingsError(
                f"Listening on {host} needs tokens of at least 16 characters: set FEDGAUGE_READ_TOKEN, and "
                'FEDGAUGE_WRITE_TOKENS=\'{"<federation>": "<token>"}\'.'
            )

    def may_read(self, authorization: str) -> bool:
        return self._read is None or _presents(authorization, self._read)

    def writable(self, authorization: str) -> set[str]:
        """The federations that the header's token is for."""
        if not self._write:
            return {ANY_FEDERATION}
        return {federation for federation, token in self._write.items() if _presents(authorization, token)}


def _presents(authorization: str, token: SecretStr) -> bool:
    scheme, _, presented = authorization.partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(presented.encode(), token.get_secret_value().encode())


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
