"""A federation's totals from a fedgauge service."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from pydantic import ConfigDict, TypeAdapter, ValidationError

from fedgauge.collectors.status.totals import Totals
from fedgauge.errors import UnavailableError
from fedgauge.settings import Settings
from fedgauge.transports.http import Service

_TOTALS = TypeAdapter(Totals, config=ConfigDict(allow_inf_nan=False))
_NO_RIGHT = "Set status_token to a token that may read the whole federation, as a write token may not."


class ServiceSource:
    """The totals that a service gives."""

    def __init__(self, federation: str, settings: Settings) -> None:
        own = {"url": settings.status_url or settings.url, "token": settings.status_token or settings.token}
        self._service, self._query = Service(settings.model_copy(update=own)), urlencode({"name": federation})

    def read(self) -> Totals:
        status, document = self._service.request(f"/v1/federations/-/totals?{self._query}")
        if status == 200:
            return self._totals(document)
        if status == 404:
            raise UnavailableError(
                f"{self._service.url} gives no totals: its release is too old, or the token is for another federation."
            )
        if status in (401, 403):
            raise UnavailableError(f"{self._service.url} answered {status}. {_NO_RIGHT}")
        raise self._service.refusal(status, document)

    def _totals(self, document: Any) -> Totals:
        # A proxy may answer 200 with JSON of its own, which must not pass for a run without emissions.
        if isinstance(document, dict) and "budget_spent" in document:
            known = {name: value for name in Totals._fields if (value := document.get(name)) is not None}
            with suppress(ValidationError):
                return _TOTALS.validate_python(known)
        raise UnavailableError(f"{self._service.url} answered, and not as a fedgauge service.")
