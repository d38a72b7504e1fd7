"""The kinds of panel that our dashboards use, over InfluxQL."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from grafana_foundation_sdk.builders import bargauge, common, dashboard, stat, table, timeseries
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.runtime import UnknownDataquery
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model

DATASOURCE_UID = "fedgauge-influxdb"
FOLDER_UID = FOLDER_TITLE = "fedgauge"
DATASOURCE = options.DataSourceRef(type_val="influxdb", uid=DATASOURCE_UID)

# From the lowest value up: where each colour begins.
Steps = Sequence[tuple[float | None, str]]
NEUTRAL: Steps = [(None, "blue")]


class Query(Builder[Dataquery]):
    """A builder for a query with any fields, since the SDK has none for InfluxQL."""

    def __init__(self, **fields: Any) -> None:
        self._fields = fields

    def build(self) -> Dataquery:
        """The query, as the SDK's panels take it."""
        return UnknownDataquery(self._fields)


def influxql(query: str, ref_id: str = "A", alias: str | None = None, form: str = "time_series") -> Query:
    """A raw InfluxQL query on our data source."""
    named = {"alias": alias} if alias else {}
    return Query(refId=ref_id, datasource=DATASOURCE.to_json(), query=query, rawQuery=True, resultFormat=form, **named)


def document(builder: Builder[Any]) -> dict[str, Any]:
    """What an SDK builder builds, as plain JSON values."""
    return dict(json.loads(JSONEncoder().encode(builder.build())))


@dataclass(frozen=True, slots=True)
class PanelSpec:
    """What a panel shows, whatever its kind. `queries` maps each series' name to its InfluxQL."""

    title: str
    description: str
    unit: str
    queries: dict[str, str]
    steps: Steps = tuple(NEUTRAL)
    width: int = 12


def stat_panel(spec: PanelSpec) -> Any:
    """A panel with each query's latest value as a large number."""
    return _common(stat.Panel(), spec).height(4).reduce_options(_last()).graph_mode(options.BigValueGraphMode.NONE)


def bars_panel(spec: PanelSpec) -> Any:
    """A panel with each query's latest value as a horizontal bar."""
    return (
        _common(bargauge.Panel(), spec).height(9).reduce_options(_last()).orientation(options.VizOrientation.HORIZONTAL)
    )


def lines_panel(spec: PanelSpec, *, stacked: bool = False) -> Any:
    """A time series panel, with any thresholds as dashed lines."""
    panel = (
        _common(timeseries.Panel(), spec)
        .height(9)
        .color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
        .legend(common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
    )
    if len(spec.steps) > 1:
        panel.thresholds_style(common.GraphThresholdsStyleConfig().mode(options.GraphThresholdsStyleMode.DASHED))
    if stacked:
        panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL)).fill_opacity(50)
    return panel


def table_panel(spec: PanelSpec) -> Any:
    """A table panel, sorted by its first query's column, largest first."""
    no_time = model.DataTransformerConfig(id_val="organize", options={"excludeByName": {"Time": True}})
    largest_first = common.TableSortByFieldState().display_name(next(iter(spec.queries))).desc(True)
    return _common(table.Panel(), spec, "table").height(9).with_transformation(no_time).sort_by([largest_first])


def _last() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def _common(panel: Any, spec: PanelSpec, form: str = "time_series") -> Any:
    steps = [model.Threshold(value=value, color=colour) for value, colour in spec.steps]
    panel.title(spec.title).description(spec.description).datasource(DATASOURCE).span(spec.width)
    panel.unit(spec.unit).min(0).no_value("no evidence")
    panel.thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
    if spec.unit == "none":  # a score, which is -1 once it has lost its evidence
        withdrawn = {"-1": model.ValueMappingResult(text="no evidence", color="text")}
        panel.max(1).decimals(2).mappings([model.ValueMap(options=withdrawn)])
    for index, (name, query) in enumerate(spec.queries.items()):
        panel.with_target(influxql(query, chr(ord("A") + index), name if form == "time_series" else None, form))
    return panel
