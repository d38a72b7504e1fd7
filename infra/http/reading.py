"""The HTTP routes that read. None of them writes."""

import gzip
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi.responses import JSONResponse
from prometheus_client.exposition import gzip_accepted

from fedgauge.dashboards import prometheus
from fedgauge.infra.http.readers import Admitted
from fedgauge.infra.http.scopes import Reach, open_to
from fedgauge.model.values import MAX_ROUND
from fedgauge.scoring.factsheet import parse_assignments
from fedgauge.scoring.listing import Listing
from fedgauge.scoring.overview import overview
from fedgauge.scoring.site_table import sites_csv

ROUNDS_PER_PAGE = 10_000


def _federation(federation: str, name: str | None = None) -> str:
    # A browser takes a federation named "." or ".." for a step in the path, however it is escaped.
    return name if name is not None and federation == "-" else federation


def _listing(
    search: Annotated[str, Query(max_length=200)] = "",
    sort: str | None = None,
    offset: Annotated[int, Query(ge=0)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> Listing:
    return Listing(search, sort, offset, limit)


Federation = Annotated[str, Depends(_federation)]
Listed = Annotated[Listing, Depends(_listing)]
Round = Annotated[int, Query(ge=1, le=MAX_ROUND)]


def memory_routes(troubles: Callable[[], dict[str, str]]) -> APIRouter:
    """The routes that are polled, and so never wait for batches to be counted.

    Those that the page asks first answer from memory, and so can say that a store is slow or away.
    """
    routes = APIRouter()

    @routes.get("/v1/scope")
    @open_to(Reach.SITE)
    async def scope(reader: Admitted) -> JSONResponse:
        return JSONResponse(asdict(reader.scope))

    @routes.get("/v1/overview")
    @open_to(Reach.FEDERATION)
    def all_federations(
        reader: Admitted, listing: Listed, federation: Annotated[list[str] | None, Query()] = None
    ) -> JSONResponse:
        latest = reader.latest(federation)
        # The causes are those of /healthz, which anyone may read.
        service = reader.freshness(latest.at) | {"causes": troubles()}
        return JSONResponse(overview(latest.federations, latest.alerts, listing) | {"service": service})

    @routes.get("/v1/federations/{federation:path}/totals")
    @open_to(Reach.FEDERATION)
    def totals(reader: Admitted, federation: Federation) -> JSONResponse:
        return JSONResponse(reader.totals(federation))

    return routes


def reading_routes() -> APIRouter:
    """The routes that read the stores."""
    routes = APIRouter()

    @routes.get("/v1/federations")
    @open_to(Reach.FEDERATION)
    def federations(reader: Admitted) -> JSONResponse:
        return JSONResponse(reader.federations())

    @routes.get("/v1/federations/{federation:path}/report")
    @open_to(Reach.FEDERATION)
    def report(
        reader: Admitted,
        federation: Federation,
        assignments: Annotated[list[str] | None, Query(alias="set")] = None,
        between: Annotated[str | None, Query(pattern=r"^[0-9]{1,9},[0-9]{1,9}$")] = None,
    ) -> JSONResponse:
        first, _, last = (between or "").partition(",")
        rounds = (int(first), int(last)) if between else None
        return JSONResponse(reader.scoreboard.report(federation, parse_assignments(assignments or []), rounds))

    @routes.get("/v1/federations/{federation:path}/incidents")
    @open_to(Reach.FEDERATION)
    def incidents(reader: Admitted, federation: Federation) -> JSONResponse:
        return JSONResponse(reader.scoreboard.incidents(federation))

    @routes.get("/v1/federations/{federation:path}/rounds")
    @open_to(Reach.FEDERATION)
    def rounds(
        reader: Admitted,
        federation: Federation,
        first: Round = 1,
        limit: Annotated[int, Query(ge=1, le=ROUNDS_PER_PAGE)] = ROUNDS_PER_PAGE,
    ) -> JSONResponse:
        page = reader.scoreboard.rounds(federation, first, limit + 1)
        more = {"Link": f'<?first={page[limit]["round"]}&limit={limit}>; rel="next"'} if len(page) > limit else {}
        return JSONResponse(page[:limit], headers=more)

    @routes.get("/v1/federations/{federation:path}/trend")
    @open_to(Reach.FEDERATION)
    def trend(
        reader: Admitted,
        federation: Federation,
        first: Round = 1,
        last: Annotated[int | None, Query(ge=1, le=MAX_ROUND)] = None,
    ) -> JSONResponse:
        return JSONResponse(reader.scoreboard.trend(federation, first, last))

    @routes.get("/v1/federations/{federation:path}/sites")
    @open_to(Reach.FEDERATION)
    def sites(
        reader: Admitted,
        federation: Federation,
        listing: Listed,
        region: str | None = None,
        incident: str | None = None,
        dropped_out: bool = False,
        form: Annotated[Literal["json", "csv"], Query(alias="format")] = "json",
    ) -> Response:
        listing = replace(listing, offset=0, limit=None) if form == "csv" else listing
        page = reader.scoreboard.sites(federation, listing, region=region, incident=incident, dropped_out=dropped_out)
        if form == "json":
            return JSONResponse(page)
        # Without the byte order mark, Excel reads names in the machine's own code page.
        saved = {"Content-Disposition": 'attachment; filename="sites.csv"'}
        return Response(sites_csv(page["sites"]).encode("utf-8-sig"), headers=saved, media_type="text/csv")

    @routes.get("/v1/federations/{federation:path}/forecast")
    @open_to(Reach.FEDERATION)
    def forecast(reader: Admitted, federation: Federation) -> JSONResponse:
        return JSONResponse(asdict(reader.forecast(federation)))

    @routes.get("/v1/alerts")
    @open_to(Reach.FEDERATION)
    def alerts(reader: Admitted) -> JSONResponse:
        return JSONResponse(reader.alerts())

    @routes.get("/v1/rejected")
    @open_to(Reach.FEDERATION)
    def rejected(reader: Admitted, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> JSONResponse:
        return JSONResponse(reader.scoreboard.rejected(limit))

    @routes.get("/metrics")
    @open_to(Reach.FEDERATION)
    def metrics(reader: Admitted, accept_encoding: Annotated[str, Header()] = "") -> Response:
        body = reader.metrics()
        headers = {"Vary": "Accept-Encoding"}
        if gzip_accepted(accept_encoding):
            body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=1), "gzip"
        return Response(body, headers=headers, media_type=prometheus.CONTENT_TYPE)

    return routes
