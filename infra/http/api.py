"""The HTTP application, which docs/api.md describes: who may call what, and the routes that write."""

from collections.abc import Callable
from typing import Any

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse

from fedgauge.dashboards.page.build import page
from fedgauge.errors import FedgaugeError, InputError, UnknownFederationError
from fedgauge.infra import operating
from fedgauge.infra.alerting.monitor import Monitor
from fedgauge.infra.http.access import ANY_FEDERATION, Access
from fedgauge.infra.http.ingest import Ingest
from fedgauge.infra.http.limits import DEFAULT_LIMITS, Limits
from fedgauge.infra.http.readers import Reader
from fedgauge.infra.http.reading import Federation, memory_routes, reading_routes
from fedgauge.infra.http.scopes import Reach, Scope, open_to, reach_needed
from fedgauge.infra.http.statement_route import statement_route
from fedgauge.infra.http.table_route import table_route
from fedgauge.infra.pipeline import Pipeline
from fedgauge.settings import Settings
from fedgauge.transports.transport import Transport

# FastAPI's own documentation pages load their scripts from another host.
_NO_DOCUMENTATION: dict[str, Any] = {"docs_url": None, "redoc_url": None, "openapi_url": None}
_NO_TELEMETRY: dict[str, Any] = {
    "telemetry": {"auto_configure": False, "tracing": False, "metrics": False, "logs": False}
}


def create_app(
    log: Transport,
    pipeline: Pipeline,
    settings: Settings,
    monitor: Monitor,
    access: Access,
    troubles: Callable[[], dict[str, str]],
    before_reading: Callable[[str | None], object],
    limits: Limits = DEFAULT_LIMITS,
) -> FastAPI:
    """Build the FastAPI application: ingest, the reading routes, the page and the health check.

    `troubles` gives each failing part with its cause, without waiting. `before_reading` runs before each route that
    reads data, with the federation that it names, so that it can wait for batches that were just posted.
    """

    async def admit(request: Request) -> None:  # async, for the sake of /healthz
        if needed := reach_needed(request.scope["endpoint"]):
            request.state.reader = Reader(_readable_by(access, request, needed), pipeline, monitor)

    # Every route passes `admit`, also one that is added later.
    app = FastAPI(title="fedgauge", dependencies=[Depends(admit)], **_NO_DOCUMENTATION, **_NO_TELEMETRY)

    @app.exception_handler(FedgaugeError)
    def explain(request: Request, error: FedgaugeError) -> JSONResponse:
        status = 404 if isinstance(error, UnknownFederationError) else 400 if isinstance(error, InputError) else 503
        return JSONResponse({"detail": str(error)}, status)

    @app.get("/")
    @open_to(Reach.NOTHING)
    def live_page() -> HTMLResponse:
        # It holds no data, and asks for a token itself.
        return HTMLResponse(page(None), headers={"X-Frame-Options": "DENY"})

    @app.get("/healthz")
    @open_to(Reach.NOTHING)
    async def health() -> JSONResponse:  # async, so that it needs none of the threads that a hung server holds
        if causes := troubles():
            return JSONResponse({"status": "waiting", "waiting": list(causes), "causes": causes}, 503)
        return JSONResponse({"status": "ok", "waiting": []})

    def writable_by(request: Request) -> set[str]:
        _check_host(access, request, writing=True)
        if not (writable := access.writable(request.headers.get("authorization", ""))):
            raise _unauthorised("write")
        return writable

    batches = Ingest(log, limits)

    @app.post("/v1/batches")
    @open_to(Reach.NOTHING)
    async def ingest(request: Request) -> JSONResponse:
        # Without tokens, any web page that the user has open could post to loopback.
        if "origin" in request.headers:
            raise HTTPException(403, "No batches are taken from a browser.")
        return await batches.take(request, writable_by(request))

    @app.post("/v1/federations/{federation:path}/incidents/{incident}/accept")
    @open_to(Reach.NOTHING)
    def accept(request: Request, federation: Federation, incident: str) -> JSONResponse:
        if _is_from_another_site(request):
            raise HTTPException(403, "Of all web pages, only the service's own may accept an incident.")
        if writable_by(request).isdisjoint((federation, ANY_FEDERATION)):
            raise HTTPException(403, f"The token is not for {federation!r}.")
        # Its answers tell of a federation. With no write token to hold it back, a limited token must not get others'.
        is_limited = access.has_limited_tokens and access.anyone_may_write
        scope = _readable_by(access, request, Reach.FEDERATION) if is_limited else Scope()
        before_reading(federation)
        try:
            return JSONResponse(
                operating.accept(log, Reader(scope, pipeline, monitor).scoreboard, federation, incident)
            )
        except UnknownFederationError:  # which names the others, and this token may not read
            raise HTTPException(404, f"There is no federation named {federation!r}.") from None

    def wait_for_batches(request: Request) -> None:
        named = request.path_params.get("federation")
        before_reading(request.query_params.get("name", named) if named == "-" else named)

    app.include_router(memory_routes(troubles))
    for routes in (reading_routes(), statement_route(settings), table_route(pipeline.scorer)):
        app.include_router(routes, dependencies=[Depends(wait_for_batches)])
    return app


def _readable_by(access: Access, request: Request, needed: Reach) -> Scope:
    _check_host(access, request, writing=False)
    scope = access.readable(request.headers.get("authorization", ""))
    if scope is None:
        raise _unauthorised("read")
    if scope.reach < needed:
        raise HTTPException(403, scope.refusal)
    return scope


def _is_from_another_site(request: Request) -> bool:
    """Whether a browser sent this for another site's page. It sends Sec-Fetch-Site only to loopback and over HTTPS."""
    headers = request.headers
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] != "same-origin"
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")


def _check_host(access: Access, request: Request, *, writing: bool) -> None:
    if access.is_rebound(request.headers.get("host", "localhost"), writing=writing):
        setting = "FEDGAUGE_WRITE_TOKENS" if writing else "FEDGAUGE_READ_TOKEN"
        raise HTTPException(403, f"Use the address localhost or 127.0.0.1. Any other name needs {setting} to be set.")


def _unauthorised(kind: str) -> HTTPException:
    detail = f"This needs a {kind} token, as FEDGAUGE_TOKEN or `Authorization: Bearer <token>`."
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
