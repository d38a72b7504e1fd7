"""The kinds of panel that our dashboards use, over InfluxQL."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from grafana_foundation_sdk.builders import bargauge, common, dashboard, stat, table, timeseries, trend
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.runtime import UnknownDataquery
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model

from fedgauge.dashboards.grafana.queries import ROUND

DATASOURCE_UID = "fedgauge-influxdb"
FOLDER_UID = FOLDER_TITLE = "fedgauge"
DATASOURCE = options.DataSourceRef(type_val="influxdb", uid=DATASOURCE_UID)
NEUTRAL = "text"

# Grafana's options for a field, by their ids.
Format = Mapping[str, Any]
# The columns that a query needs and a reader does not.
_HIDDEN_COLUMNS = "/^(Time|block|_.*)$/"


class Query(Builder[Dataquery]):
    """A builder for a query with any fields, since the SDK has none for InfluxQL."""

    def __init__(self, **fields: Any) -> None:
        self._fields = fields

    def build(self) -> Dataquery:
        """The query, as the SDK's panels take it."""
        return UnknownDataquery(self._fields)


def influxql(query: str, ref_id: str = "A", form: str = "time_series") -> Query:
    """A raw InfluxQL query on our data source. A time series has the name of its column."""
    fields = {"refId": ref_id, "datasource": DATASOURCE.to_json(), "query": query, "rawQuery": True}
    return Query(**fields, resultFormat=form, **({"alias": "$col"} if form == "time_series" else {}))


def document(builder: Builder[Any]) -> dict[str, Any]:
    """What an SDK builder builds, as plain JSON values."""
    return dict(json.loads(JSONEncoder().encode(builder.build())))


def number(unit: str, *steps: tuple[float, str], base: str = NEUTRAL, absent: str = "no evidence") -> Format:
    """The format of a figure. `steps` say where each colour begins, and no value is `absent`, in the `base` colour."""
    limits = [{"value": value, "color": colour} for value, colour in [(None, base), *steps]]
    return {"unit": unit, "min": 0, "noValue": absent, "thresholds": {"mode": "absolute", "steps": limits}}


def score(*steps: tuple[float, str], base: str = NEUTRAL, absent: str = "no evidence") -> Format:
    """The format of a score, from 0 to 1."""
    return {**number("none", *steps, base=base, absent=absent), "max": 1, "decimals": 2}


def worded(form: Format, words: Mapping[str, tuple[str, str]]) -> Format:
    """A format in which some values have a text and a colour of their own."""
    own = {value: {"text": text, "color": colour} for value, (text, colour) in words.items()}
    return {**form, "mappings": [{"type": "value", "options": own}]}


def coloured_words(colours: Mapping[str, str]) -> Format:
    """The format of a table's column of words, some of which have a colour."""
    words = {word: (word, colour) for word, colour in colours.items()}
    return worded({"custom.cellOptions": {"type": "color-text"}}, words)


GRAMS = number("massg")
COUNT = number("locale", absent="unknown")
UPPER_END = score(base="#8e8e8e", absent="not stated")
# Or Grafana would read a name such as 007 as a number.
TEXT: Format = {"unit": "string", "thresholds": COUNT["thresholds"]}
SEVERITY_COLOURS = {"critical": "red", "warning": "orange"}


@dataclass(frozen=True, slots=True)
class PanelSpec:
    """What a panel shows, whatever its kind. `form` is the format of its values, unless `columns` has another."""

    title: str
    description: str
    queries: Sequence[str]
    form: Format
    width: int = 12
    columns: Mapping[str, Format] | None = None


def stat_panel(spec: PanelSpec) -> Any:
    """A panel with each column of one row as a large number."""
    panel = _values(stat.Panel(), spec).height(4).graph_mode(options.BigValueGraphMode.NONE)
    return panel.reduce_options(common.ReduceDataOptions().calcs(["last"]))


def bars_panel(spec: PanelSpec) -> Any:
    """A panel with each column of one row as a horizontal bar."""
    panel = _values(bargauge.Panel(), spec).height(12).orientation(options.VizOrientation.HORIZONTAL)
    return panel.reduce_options(common.ReduceDataOptions().calcs(["last"]))


def rounds_panel(spec: PanelSpec, *, stacked: bool = False, split: tuple[str, str] | None = None) -> Any:
    """A chart of all its queries' rows against the round. `split` names a tag, and the column to draw for each."""
    panel = _lines(_common(trend.Panel(), spec, "table"), spec)
    steps = [_without_hidden(), _transformation("merge"), _sorted(ROUND)]
    x_field, form = ROUND, dict(spec.form)
    if split:
        tag, column = split
        steps.append(
            _transformation("groupingToMatrix", rowField=ROUND, columnField=tag, valueField=column, emptyValue="null")
        )
        # Each new column inherits the name that the data source gave the old one.
        x_field, form["displayName"] = f"{ROUND}\\{tag}", "${__field.name}"
        panel.span_nulls(True)
    if stacked:
        panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL)).fill_opacity(50)
    # As defaults, the unit and the range of the values would be those of the x axis too.
    values = model.MatcherConfig("byNames", options={"mode": "exclude", "names": [x_field]})
    panel.with_override(values, _properties(form))
    panel.override_by_name(x_field, _properties({"unit": "locale", "decimals": 0, "custom.axisLabel": ROUND}))
    return panel.x_field(x_field).transformations(steps)


def time_panel(spec: PanelSpec) -> Any:
    """A chart against the dashboard's time range."""
    panel = _lines(_common(timeseries.Panel(), spec, "time_series"), spec)
    return panel.override_by_field_type("number", _properties(spec.form))


def table_panel(spec: PanelSpec, order: Sequence[str], height: int = 9) -> Any:
    """A table, in the `order` of some columns. A minus sign before a name puts the highest first."""
    # Grafana sorts by one column at a time, and keeps the order of equal rows.
    steps = [*map(_sorted, reversed(order)), _without_hidden()]
    return _values(table.Panel(), spec).height(height).transformations(steps)


def _values(panel: Any, spec: PanelSpec) -> Any:
    """A panel that writes its values out. Its defaults also decide how it looks without any rows."""
    _common(panel, spec, "table").transformations([_without_hidden()])
    panel.build().field_config = {"defaults": spec.form, "overrides": _overrides(spec.columns or {})}
    return panel


def _overrides(columns: Mapping[str, Format]) -> list[dict[str, Any]]:
    return [
        {"matcher": model.MatcherConfig("byName", options=name), "properties": _properties(form)}
        for name, form in columns.items()
    ]


def _lines(panel: Any, spec: PanelSpec) -> Any:
    panel.height(12).color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.PALETTE_CLASSIC))
    panel.legend(common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM))
    panel.tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
    if len(spec.form["thresholds"]["steps"]) > 1:
        panel.thresholds_style(common.GraphThresholdsStyleConfig().mode(options.GraphThresholdsStyleMode.DASHED))
    return panel


def _common(panel: Any, spec: PanelSpec, form: str) -> Any:
    panel.title(spec.title).description(spec.description).datasource(DATASOURCE).span(spec.width)
    return panel.targets([influxql(query, chr(ord("A") + index), form) for index, query in enumerate(spec.queries)])


def _properties(form: Format) -> list[model.DynamicConfigValue]:
    return [model.DynamicConfigValue(name, value) for name, value in form.items()]


def _transformation(name: str, **settings: object) -> model.DataTransformerConfig:
    return model.DataTransformerConfig(id_val=name, options=settings)


def _sorted(column: str) -> model.DataTransformerConfig:
    return _transformation("sortBy", sort=[{"field": column.removeprefix("-"), "desc": column.startswith("-")}])


def _without_hidden() -> model.DataTransformerConfig:
    return _transformation("filterFieldsByName", exclude={"pattern": _HIDDEN_COLUMNS})
