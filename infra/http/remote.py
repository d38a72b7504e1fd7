"""The scoreboard of a service somewhere else, over HTTP."""

from itertools import count
from typing import Any
from urllib.parse import quote, urlencode

from fedgauge.errors import InputError, UnknownFederationError
from fedgauge.infra.http.node_hashes import node_hasher
from fedgauge.scoring.factsheet import FactSheet
from fedgauge.scoring.report import Report
from fedgauge.settings import Settings
from fedgauge.transports.http import Service

TABLE_ROWS_PER_PAGE = 50_000
_NO_SUCH_ROUTE = {"detail": "Not Found"}


class RemoteScoreboard:
    """A scoreboard with the methods of the local one, which asks the service at `url` for each answer."""

    def __init__(self, settings: Settings) -> None:
        self._service, self._settings = Service(settings), settings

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

    def statement(
        self,
        federation: str,
        *,
        site: str | None = None,
        network_model: str | None = None,
        accuracy: float | None = None,
    ) -> dict[str, Any]:
        """The carbon statement of a federation or of one site. With a site's token it is always that site's."""

        def ask(site: str | None) -> tuple[int, Any]:
            options = {"site": site, "network_model": network_model, "accuracy": accuracy}
            query = urlencode({name: value for name, value in options.items() if value is not None})
            return self._service.request(f"/v1/federations/{_escaped(federation)}/statement?{query}")

        # A node's own name is tried as its hash first: the service may lack the key, and then need not learn the name.
        hashed = hasher(site) if site and (hasher := node_hasher(federation, self._settings)) else None
        status, document = ask(hashed or site)
        if hashed and status in (400, 403):
            status, document = ask(site)
        self._check_route(status, document, "statements")
        return dict(self._reply(status, document))

    def table(self, federation: str, of: str) -> dict[str, list[Any]]:
        """A federation's whole table of `rounds`, `sites` or its `curve`, as a list of values for each column."""
        columns: dict[str, list[Any]] = {}
        for offset in count(0, TABLE_ROWS_PER_PAGE):
            page = self._get(f"/table?of={of}&offset={offset}&limit={TABLE_ROWS_PER_PAGE}", federation, "tables")
            for name, values in page.items():
                columns.setdefault(name, []).extend(values)
            if max(map(len, page.values()), default=0) < TABLE_ROWS_PER_PAGE:
                break
        return columns

    def incidents(self, federation: str) -> list[dict[str, Any]]:
        """A federation's incidents, the ended ones too."""
        return list(self._get("/incidents", federation))

    def accept(self, federation: str, incident: str) -> dict[str, Any]:
        """Take a standing incident as the new normal, which needs a write token, and return the receipt."""
        route = f"/v1/federations/{_escaped(federation)}/incidents/{_escaped(incident)}/accept"
        return dict(self._reply(*self._service.request(route, b"")))

    def rounds(self, federation: str, first: int, limit: int) -> list[dict[str, Any]]:
        """The stored scores of up to `limit` rounds, from round `first` on."""
        return list(self._get(f"/rounds?first={first}&limit={limit}", federation))

    def trend(self, federation: str) -> dict[str, Any]:
        """The points of a federation's charts."""
        return dict(self._get("/trend", federation))

    def rejected(self, limit: int) -> list[dict[str, Any]]:
        """The newest dead letters."""
        return list(self._get(f"/v1/rejected?limit={limit}"))

    def _get(self, route: str, federation: str | None = None, new_route: str | None = None) -> Any:
        prefix = "" if federation is None else f"/v1/federations/{_escaped(federation)}"
        status, document = self._service.request(prefix + route)
        if new_route:
            self._check_route(status, document, new_route)
        if status == 404 and federation is not None:
            raise UnknownFederationError(federation, (row["federation"] for row in self.federations()))
        return self._reply(status, document)

    def _check_route(self, status: int, document: Any, what: str) -> None:
        """Raise InputError if the reply is that of a service which is older than the route."""
        if (status, document) == (404, _NO_SUCH_ROUTE):
            raise InputError(
                f"{self._service.url} has no route for {what}. Upgrade fedgauge there, "
                "or run this command on that machine, without FEDGAUGE_URL."
            )

    def _reply(self, status: int, document: Any) -> Any:
        if status == 200:
            return document
        refusal = self._service.refusal(status, document)
        raise InputError(str(refusal)) if status < 500 else refusal


def _escaped(name: str) -> str:
    # Dots are escaped too, or a proxy would read a federation named ".." as a step up the path.
    return quote(name, safe="").replace(".", "%2E")
