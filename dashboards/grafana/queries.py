"""The dashboards' InfluxQL. A run is read by its rounds and never by the dashboard's time range.

A query names its columns as the panel shows them. The variables that it uses are defined in variables.py.
"""

from collections.abc import Mapping
from typing import Literal

# Each column's name in a panel, and its field or expression.
Columns = Mapping[str, str]

ROUND = "Round"
# A chart has about this many rounds, and the most extreme one of each thousand.
ROUNDS_DRAWN = 500
SITES_LISTED = 20
REGIONS_DRAWN = 1000

# Without both bounds, some versions of InfluxDB leave out old points or those from a fast clock.
ANY_TIME = "time >= 0 AND time < '2262-01-01T00:00:00Z'"
# As an escaped regular expression, a name cannot end the query.
RUN = f'"federation" =~ /^${{federation:regex}}$/ AND {ANY_TIME}'
PROFILE = '"profile" =~ /^${profile:regex}$/'
SCORES = f'"score" WHERE {RUN} AND {PROFILE}'
WITH_VARIANTS = f'"score" WHERE {RUN} AND ({PROFILE} OR "profile" =~ /^@/)'

# The leading zero makes a number of an empty variable, and the encoding keeps typed text from being read as InfluxQL.
_FIRST, _LAST, _REACHED = "0${first:percentencode}", "0${last:percentencode}", "0${reached:percentencode}"
CHOSEN_ROUNDS = f'"round" >= {_FIRST} AND "round" <= {_REACHED} AND ({_LAST} = 0 OR "round" <= {_LAST})'
# Multiples of the golden ratio spread evenly, and fall in step with no cycle, such as a test in every tenth round.
_SPREAD = f'"round" * 0.6180339887498949 % 1 * 0${{rounds:percentencode}} < {ROUNDS_DRAWN}'
_SAMPLED = f'({_SPREAD} OR "round" = {_FIRST} OR "round" = {_LAST} OR "round" = {_REACHED})'


def fields(names: Mapping[str, str]) -> Columns:
    """Stored fields as columns."""
    return {name: f'"{field}"' for name, field in names.items()}


def optional(names: Mapping[str, str]) -> Columns:
    """Fields that hold -1 for no value, as columns that are null there: InfluxQL has no IF, but no such root either."""
    return {name: f'"{field}" + 0 * sqrt("{field}")' for name, field in names.items()}


def select(columns: Columns, source: str, group_by: str = "") -> str:
    """A query for some columns. `source` is a measurement with its conditions."""
    listed = ", ".join(f'{expression} AS "{name}"' for name, expression in columns.items())
    return f"SELECT {listed} FROM {source}" + (f" GROUP BY {group_by}" if group_by else "")


def latest(columns: Columns, source: str = SCORES, group_by: str = "") -> str:
    """The highest round, whose scores are those of the run as it stands, also if it is a stray."""
    return select({"_round": 'max("round")', **columns}, source, group_by)


def last_written(columns: Columns, source: str, group_by: str = "") -> str:
    """A point that is overwritten as it changes. A replay of the log may have left an older one beside it."""
    return select({"_written": 'max("written")', **columns}, source, group_by)


def by_round(columns: Columns, source: str, group_by: str = "") -> str:
    """The chosen rounds: all of them if they are few, and otherwise an even sample with the first and the last."""
    return select({ROUND: '"round"', **columns}, f"{source} AND {CHOSEN_ROUNDS} AND {_SAMPLED}", group_by)


def extremes(pick: Literal["min", "max"], field: str, columns: Columns, source: str, group_by: str = "") -> str:
    """The chosen round in each block with a field's lowest or highest value, which a sample may miss."""
    chosen = f'{source} AND {CHOSEN_ROUNDS} AND "{field}" >= 0'
    groups = ", ".join(filter(None, ['"block"', group_by]))
    return select({"_extreme": f'{pick}("{field}")', ROUND: '"round"', **columns}, chosen, groups)


def over_time(field: str, name: str, source: str) -> str:
    """A field's highest value in each interval of the dashboard's time range. `source` ends in WHERE or AND."""
    return select({name: f'max("{field}")'}, f"{source} $timeFilter", "time($__interval) fill(none)")
