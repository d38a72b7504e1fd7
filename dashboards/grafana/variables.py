"""The dashboards' variables: the run, its profile, and the rounds that the charts show."""

from typing import Any

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model

from fedgauge.dashboards.grafana.panels import DATASOURCE
from fedgauge.dashboards.grafana.queries import CHOSEN_ROUNDS, RUN, SCORES
from fedgauge.scoring.profile import Profile


def run_picker() -> Any:
    """The list of all runs, however old."""
    return _picker("federation", "federation")


def profile_picker(profile: Profile, measurement: str) -> Any:
    """The list of the profiles in a measurement."""
    # A variant has scores alone, so the other panels would go on showing the original under its name.
    picker = _picker("profile", measurement, ' AND "profile" !~ /^@/')
    return picker.current(model.VariableOption(text=profile.name, value=profile.name))


def round_range() -> list[Any]:
    """Two boxes for the first and the last round, and the hidden figures that the charts' queries need."""
    highest = f'(SELECT max("round") AS "end" FROM {SCORES})'
    # Only the highest round knows whether it is a stray, and not if an earlier release scored it.
    reached = f'(SELECT max("round"), "reached" AS "end" FROM {SCORES})'
    return [
        _box("first", "From round", "1"),
        _box("last", "To round", ""),
        _hidden("reached", f'SELECT min("end") FROM {highest}, {reached}'),
        _hidden("rounds", f'SELECT count("round") FROM "round" WHERE {RUN} AND {CHOSEN_ROUNDS}'),
    ]


def _query(name: str, query: str) -> dashboard.QueryVariable:
    # A relative time range changes with every refresh of the dashboard.
    refresh = model.VariableRefresh.ON_TIME_RANGE_CHANGED
    return dashboard.QueryVariable(name).datasource(DATASOURCE).query(query).refresh(refresh)


def _picker(name: str, measurement: str, condition: str = "") -> dashboard.QueryVariable:
    # InfluxDB 3 looks at the last day only, unless it is given a time.
    query = f'SHOW TAG VALUES FROM "{measurement}" WITH KEY = "{name}" WHERE time >= 0{condition}'
    return _query(name, query).label(name.title())


def _hidden(name: str, query: str) -> dashboard.QueryVariable:
    variable = _query(name, query).hide(model.VariableHide.HIDE_VARIABLE)
    # A value from a saved address would outlast the round that it was true in. The builder has no method for this.
    variable.build().skip_url_sync = True
    return variable


def _box(name: str, label: str, value: str) -> dashboard.TextBoxVariable:
    current = model.VariableOption(text=value, value=value)
    return dashboard.TextBoxVariable(name).label(label).default_value(value).current(current)
