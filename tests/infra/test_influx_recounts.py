"""A run whose state the processor has lost is reported as such, and one that was counted again in full is not."""

import time

import pytest

from fedgauge.infra.influx.series import InfluxSeries
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.scoring.scorer import Scorer
from support.batches import Run, energy
from support.grafana import database
from support.influx import Mirrored
from support.memory import DEFAULT

LOST = "The processor has lost its state of this run"


@pytest.fixture
def series(cluster_env):
    with database(cluster_env()) as influx:
        yield InfluxSeries(influx)


def work(run, rounds, sites="ab"):
    return [run.add(site, energy(n, second=10 * place)) for n in rounds for place, site in enumerate(sites)]


def count(series, batches, began_seconds_ago):
    """As a processor does that begins with no state."""
    return Mirrored(series).feed(batches, time.time() - began_seconds_ago)


def board(series):
    return Scoreboard(series, Scorer(series, DEFAULT, 10))


def is_warned_of(series, name="mnist"):
    return any(warning.startswith(LOST) for warning in board(series).report(name)["warnings"])


@pytest.mark.parametrize(
    ("before", "after"),
    [(range(1, 5), range(5, 6)), (range(1, 5), range(5, 20)), (range(1, 2), range(1, 2))],
    ids=["at once", "when the new count has outgrown the old", "within the only round"],
)
def test_a_lost_state_is_reported_although_new_streams_leave_no_gap(series, before, after):
    count(series, [*work(Run(), before), *work(Run("other"), before)], 600)
    assert not is_warned_of(series)

    count(series, [batch | {"stream": "restarted"} for batch in work(Run(), after, "a")], 60)
    assert series.federation("mnist").missing_batches == 0
    assert (is_warned_of(series), is_warned_of(series, "other")) == (True, False)
    statement = board(series).statement("mnist")
    assert (statement["is_complete"], statement["caveats"][0].startswith(LOST)) == (False, True)


@pytest.mark.parametrize("order", [1, -1], ids=["in order", "backwards"])
def test_a_run_that_is_counted_again_is_reported_only_until_that_is_done(series, order):
    batches = work(Run(), range(1, 5))
    count(series, batches, 600)
    *most, last = batches[::order]

    processor = count(series, most, 60)
    assert is_warned_of(series)
    processor.feed([last])
    assert (len(series.federation_points("mnist")), is_warned_of(series)) == (2, False)
