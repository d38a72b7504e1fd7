"""The route of the carbon statement, which is the only data that a site's token reads."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Response

from fedgauge.dashboards.statement.formats import format_named
from fedgauge.infra.http.node_hashes import node_hasher
from fedgauge.infra.http.readers import Admitted, Reader
from fedgauge.infra.http.reading import Federation
from fedgauge.infra.http.scopes import Reach, open_to
from fedgauge.scoring.footprint.sites import UnknownSiteError, find_site
from fedgauge.settings import Settings

# The HTML keeps its own styles, and can neither run nor load anything.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'"
_HEADERS = {"Content-Security-Policy": f"{_POLICY}; frame-ancestors 'none'", "X-Content-Type-Options": "nosniff"}


def statement_route(settings: Settings) -> APIRouter:
    """The route that gives a federation's or a site's statement, in any of its formats."""
    routes = APIRouter()

    @routes.get("/v1/federations/{federation:path}/statement")
    @open_to(Reach.SITE)
    def statement(
        reader: Admitted,
        federation: Federation,
        site: str | None = None,
        form: Annotated[str, Query(alias="format")] = "json",
        network_model: str | None = None,
        accuracy: Annotated[float | None, Query(allow_inf_nan=False)] = None,
    ) -> Response:
        reach = reader.scope.reach
        # With the service's key, a federation's token could try names until one matched a site's hash.
        pseudonym = None if reach is Reach.FEDERATION else node_hasher(federation, settings)
        # An empty `site` is an unknown one. A script's unset variable must not hand a partner the whole statement.
        site = _own_site(reader, federation, site or None, pseudonym) if reach is Reach.SITE else site
        chosen = format_named(form or "json")
        try:
            document = reader.scoreboard.statement(
                federation, site=site, network_model=network_model or None, accuracy=accuracy, pseudonym=pseudonym
            )
        except UnknownSiteError:
            if reach is not Reach.SITE:
                raise
            # That error lists the other sites.
            raise HTTPException(404, _no_such_site(site, federation)) from None
        named = {"Content-Disposition": f'inline; filename="statement{chosen.suffix}"'}
        return Response(chosen.render(document), headers=_HEADERS | named, media_type=chosen.media_type)

    return routes


def _own_site(reader: Reader, federation: str, asked: str | None, pseudonym: Callable[[str], str] | None) -> str | None:
    """The site of a site's token. Anything else that was asked for is refused, whether or not it exists."""
    own, refusal = reader.scope.site, HTTPException(403, reader.scope.refusal)
    if federation != reader.scope.federation:
        raise refusal
    if own is not None and asked is not None and asked != own:
        try:
            # It may be another name of the same site. Only that site is searched, so no other bears on the answer.
            find_site(asked, [find_site(own, reader.series.parts(federation, "site"), pseudonym)], pseudonym)
        except UnknownSiteError:
            raise refusal from None
    return own


def _no_such_site(site: str | None, federation: str) -> str:
    return (
        f"This token is for the site {site!r}, and no single site of {federation!r} has reported under that name. "
        "If the site has reported, the service's operator should give its `role/hash` in read_tokens."
    )
