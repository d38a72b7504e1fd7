"""The one route that answers a write token, so that a site's loop can stop when the federation's budget is spent."""

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import JSONResponse

from fedgauge.infra.http.access import ANY_FEDERATION, Access
from fedgauge.infra.http.readers import spending
from fedgauge.infra.http.reading import Federation
from fedgauge.infra.http.scopes import Reach, open_to
from fedgauge.model.series import Series
from fedgauge.settings import Settings


def budget_route(series: Series, settings: Settings, access: Access) -> APIRouter:
    """The route that gives a federation's budget and whether it is spent, and none of its figures."""
    routes = APIRouter()

    @routes.get("/v1/federations/{federation:path}/budget")
    @open_to(Reach.NOTHING)
    def budget(request: Request, federation: Federation) -> JSONResponse:
        # Where anyone may write, writing is no credential.
        writable = set() if access.anyone_may_write else access.writable(request.headers.get("authorization", ""))
        if writable.isdisjoint((federation, ANY_FEDERATION)):
            detail = "This needs the federation's write token. With a read token, ask for its `totals`."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        found = spending(series, federation, settings.budget_of(federation))
        return JSONResponse({name: found[name] for name in ("budget_g", "budget_spent")})

    return routes
