"""The route of a federation's tables, from which Python makes its DataFrames."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from fastapi.responses import JSONResponse

from fedgauge.infra.http.readers import Admitted
from fedgauge.infra.http.reading import Federation
from fedgauge.infra.http.remote import TABLE_ROWS_PER_PAGE
from fedgauge.infra.http.scopes import Reach, open_to
from fedgauge.scoring.scorer import Scorer


def table_route(scorer: Scorer) -> APIRouter:
    """The route that gives a page of a federation's rounds, sites or learning curve, column by column."""
    routes = APIRouter()

    @routes.get("/v1/federations/{federation:path}/table")
    @open_to(Reach.FEDERATION)
    def table(
        reader: Admitted,
        federation: Federation,
        of: Literal["rounds", "sites", "curve"] = "rounds",
        offset: Annotated[int, Query(ge=0)] = 0,
        limit: Annotated[int, Query(ge=1, le=TABLE_ROWS_PER_PAGE)] = TABLE_ROWS_PER_PAGE,
    ) -> JSONResponse:
        # It brings pandas, which a service that is never asked for a table does without.
        from fedgauge.scoring.results.tables import StoredResults

        columns = StoredResults(reader.series, scorer).table(federation, of)
        return JSONResponse({name: values[offset : offset + limit] for name, values in columns.items()})

    return routes
