"""The scoreboard of a service somewhere else, over HTTP."""

from typing import Any
from urllib.parse import quote, urlencode

from fedgauge.errors import InputError, UnknownFederationError
from fedgauge.scoring.factsheet import FactSheet
from fedgauge.scoring.report import Report
from fedgauge.settings import Settings
from fedgauge.transports.http import Service


class RemoteScoreboard:
    """A scoreboard with the methods of the local one, which asks the service at `url` for each answer."""

    def __init__(self, settings: Settings) -> None:
        self._service = Service(settings)

    def federations(self) -> list[dict[str, Any]]:
        """Every federation's headline figures."""
        return list(self._get("/v1/federations"))

    def report(
        self, federation: str, overrides: FactSheet | None = None, between: tuple[int, int] | None = None
    ) -> Report:
        """A federation's report, with the service's profile."""
        assignments = [("set", f"{path}={evidence.value}") for path, evidence in (overrides or {}).items()]
        assignments += [("between", f"{between[0]},{between[1]}")] if between else []
        return dict(self._get(f"/report?{urlencode(assignments)}", federation))

    def rounds(self, federation: str, first: int, limit: int) -> list[dict[str, Any]]:
        """The stored scores of up to `limit` rounds, from round `first` on."""
        return list(self._get(f"/rounds?first={first}&limit={limit}", federation))

    def trend(self, federation: str) -> dict[str, Any]:
        """The points of a federation's charts."""
        return dict(self._get("/trend", federation))

    def rejected(self, limit: int) -> list[dict[str, Any]]:
        """The newest dead letters."""
        return list(self._get(f"/v1/rejected?limit={limit}"))

    def _get(self, route: str, federation: str | None = None) -> Any:
        # Dots are escaped too, or a proxy would read a federation named ".." as a step up the path.
        prefix = "" if federation is None else "/v1/federations/" + quote(federation, safe="").replace(".", "%2E")
        status, document = self._service.request(prefix + route)
        if status == 200:
            return document
        if status == 404 and federation is not None:
            raise UnknownFederationError(federation, (row["federation"] for row in self.federations()))
        refusal = self._service.refusal(status, document)
        raise InputError(str(refusal)) if status < 500 else refusal
