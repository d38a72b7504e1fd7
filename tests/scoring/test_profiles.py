from pathlib import Path

import pytest

from fedgauge.errors import FedgaugeError
from fedgauge.scoring.engine import score
from fedgauge.scoring.factsheet import parse_assignments
from fedgauge.scoring.profile_files import load_profile
from support.batches import Run
from support.memory import DEFAULT, Memory

GRID = "[pillars.sustainability.notions.energy_source.metrics.carbon_intensity_clients]\n"
SHEET = parse_assignments(["avg_carbon_intensity_clients=795", "avg_carbon_intensity_server=20", "learning_rate=0.25"])


def mine(text):
    Path("mine.toml").write_text('extends = "default"\n' + text)
    return load_profile("mine.toml")


def energy_source(profile):
    return score(SHEET, profile).notions["sustainability", "energy_source"].value


def test_a_few_lines_change_a_weight_a_scale_or_the_mean():
    assert energy_source(DEFAULT) == 0.5
    assert energy_source(mine(GRID + "weight = 1.5")) == 0.25
    assert energy_source(mine(GRID + "scale = [0, 1590]")) == 0.75
    assert energy_source(mine('[pillars.sustainability.notions.energy_source]\nmean = "geometric"')) == 0


def test_metrics_can_be_added_and_removed():
    profile = mine(
        'remove = ["privacy", "sustainability.energy_source.carbon_intensity_clients"]\n'
        "[pillars.sustainability.notions.energy_source.metrics.pace]\n"
        'inputs = ["learning_rate"]\ntype = "true_score"\nweight = 0.5'
    )
    assert "privacy" not in profile.pillars
    assert energy_source(profile) == (1 + 0.25) / 2


def test_the_version_follows_the_scoring_and_not_the_prose():
    assert mine(GRID + 'description = "ours"').version == DEFAULT.version != mine(GRID + "weight = 2").version


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GRID + "wieght = 2", "carbon_intensity_clients.wieght: not a key.*Did you mean 'weight'"),
        (GRID + "weight = -1", "carbon_intensity_clients.weight: .*greater than 0"),
        (GRID + "scale = [795, 20]", "`scale` must rise"),
        (GRID + 'type = "ranges"', "needs `edges`"),
        (GRID + 'inputs = ["client_nm"]', "Did you mean 'client_num'"),
        (GRID + 'inputs = ["overview"]', "cannot score"),
        ("[pillars.sustainabilty]\nweight = 2", "Did you mean 'sustainability'"),
        ('remove = ["fairness.selection_fairnes"]', "Did you mean 'selection_fairness'"),
        ('name = "thesis"', "built-in profile"),
        ("format = 2", "format version 2"),
        ("weight = ", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(text, expected):
    with pytest.raises(FedgaugeError, match=r"(?s)mine\.toml.*" + expected):
        mine(text)


def test_a_profile_that_extends_itself_is_refused():
    Path("loop.toml").write_text('extends = "loop.toml"')
    with pytest.raises(FedgaugeError, match="circle"):
        load_profile("loop.toml")


def test_stored_scores_are_outdated_by_another_version_or_window():
    memory = Memory(mine("")).feed(Run().round(1))
    assert memory.scorer.outdated() == {}
    memory.scorer.window_rounds = 5
    assert memory.scorer.outdated() == {"mnist": 1}
    memory.scorer.window_rounds, memory.scorer.profile = 10, mine(GRID + "weight = 2")
    assert memory.scorer.outdated() == {"mnist": 1}
