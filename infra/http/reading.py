"""The HTTP routes that read. None of them writes."""

import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response
from fastapi.responses import JSONResponse

from fedgauge.dashboards import prometheus
from fedgauge.infra.alerting.monitor import Monitor
from fedgauge.model.values import MAX_ROUND
from fedgauge.scoring.alerts.signals import Forecast
from fedgauge.scoring.factsheet import parse_assignments
from fedgauge.scoring.listing import Listing
from fedgauge.scoring.overview import overview
from fedgauge.scoring.scoreboard import Scoreboard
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


def overview_route(monitor: Monitor, troubles: Callable[[], dict[str, str]]) -> APIRouter:
    """The route that the page polls. It answers from memory, and so can say that a store is slow or away."""
    routes = APIRouter()

    @routes.get("/v1/overview")
    def all_federations(listing: Listed, federation: Annotated[list[str] | None, Query()] = None) -> JSONResponse:
        latest, freshness = monitor.latest(), monitor.freshness
        chosen = [one for one in latest.federations if federation is None or one.totals.federation in federation]
        service = {
            "started_at": freshness.started_at,
            "age_seconds": max(time.time() - latest.at, monitor.age_seconds()),
            "has_caught_up": freshness.current_at is not None,
            "waiting_batches": freshness.waiting_batches,
            "causes": troubles(),
        }
        return JSONResponse(overview(chosen, latest.alerts, listing) | {"service": service})

    return routes


def reading_routes(scoreboard: Scoreboard, monitor: Monitor) -> APIRouter:
    """The routes that read the stores."""
    routes = APIRouter()

    @routes.get("/v1/federations")
    def federations() -> JSONResponse:
        return JSONResponse(scoreboard.federations())

    @routes.get("/v1/federations/{federation:path}/report")
    def report(
        federation: Federation,
        assignments: Annotated[list[str] | None, Query(alias="set")] = None,
        between: Annotated[str | None, Query(pattern=r"^[0-9]{1,9},[0-9]{1,9}$")] = None,
    ) -> JSONResponse:
        first, _, last = (between or "").partition(",")
        rounds = (int(first), int(last)) if between else None
        return JSONResponse(scoreboard.report(federation, parse_assignments(assignments or []), rounds))

    @routes.get("/v1/federations/{federation:path}/incidents")
    def incidents(federation: Federation) -> JSONResponse:
        return JSONResponse(scoreboard.incidents(federation))

    @routes.get("/v1/federations/{federation:path}/rounds")
    def rounds(
        federation: Federation,
        first: Round = 1,
        limit: Annotated[int, Query(ge=1, le=ROUNDS_PER_PAGE)] = ROUNDS_PER_PAGE,
    ) -> JSONResponse:
        page = scoreboard.rounds(federation, first, limit + 1)
        more = {"Link": f'<?first={page[limit]["round"]}&limit={limit}>; rel="next"'} if len(page) > limit else {}
        return JSONResponse(page[:limit], headers=more)

    @routes.get("/v1/federations/{federation:path}/trend")
    def trend(
        federation: Federation, first: Round = 1, last: Annotated[int | None, Query(ge=1, le=MAX_ROUND)] = None
    ) -> JSONResponse:
        return JSONResponse(scoreboard.trend(federation, first, last))

    @routes.get("/v1/federations/{federation:path}/sites")
    def sites(
        federation: Federation,
        listing: Listed,
        region: str | None = None,
        incident: str | None = None,
        dropped_out: bool = False,
        form: Annotated[Literal["json", "csv"], Query(alias="format")] = "json",
    ) -> Response:
        listing = replace(listing, offset=0, limit=None) if form == "csv" else listing
        page = scoreboard.sites(federation, listing, region=region, incident=incident, dropped_out=dropped_out)
        if form == "json":
            return JSONResponse(page)
        # Without the byte order mark, Excel reads names in the machine's own code page.
        saved = {"Content-Disposition": 'attachment; filename="sites.csv"'}
        return Response(sites_csv(page["sites"]).encode("utf-8-sig"), headers=saved, media_type="text/csv")

    @routes.get("/v1/federations/{federation:path}/forecast")
    def forecast(federation: Federation) -> JSONResponse:
        scoreboard.totals(federation)
        ahead = next((one.forecast for one in monitor.health() if one.totals.federation == federation), None)
        return JSONResponse(asdict(ahead or Forecast(0.0, None, None)))

    @routes.get("/v1/alerts")
    def alerts() -> JSONResponse:
        return JSONResponse(monitor.alerts())

    @routes.get("/v1/rejected")
    def rejected(limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> JSONResponse:
        return JSONResponse(scoreboard.rejected(limit))

    @routes.get("/metrics")
    def metrics() -> Response:
        text = prometheus.exposition(monitor.health(), monitor.consumer_lag, monitor.age_seconds())
        return Response(text, media_type=prometheus.CONTENT_TYPE)

    return routes
