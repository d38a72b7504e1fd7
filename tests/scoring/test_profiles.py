from pathlib import Path

import pytest

from fedgauge.errors import FedgaugeError
from fedgauge.scoring.engine import score
from fedgauge.scoring.factsheet import parse_assignments
from fedgauge.scoring.profile_files import load_profile
from support.batches import Run
from support.memory import DEFAULT, V1, Memory

GRID = "[pillars.sustainability.notions.energy_source.metrics.carbon_intensity_clients]\n"
SHEET = parse_assignments(["avg_carbon_intensity_clients=795", "avg_carbon_intensity_server=20", "learning_rate=0.25"])


def mine(text, extends="default"):
    Path("mine.toml").write_text(f'extends = "{extends}"\n' + text)
    return load_profile("mine.toml")


def energy_source(profile):
    return score(SHEET, profile).notions["sustainability", "energy_source"].value


def test_a_few_lines_change_a_weight_a_scale_or_the_mean():
    assert energy_source(V1) == 0.5
    assert energy_source(mine(GRID + "weight = 1.5", "default-v1")) == 0.25
    assert energy_source(mine(GRID + "scale = [0, 1590]", "default-v1")) == 0.75
    assert energy_source(mine('[pillars.sustainability.notions.energy_source]\nmean = "geometric"', "default-v1")) == 0


def test_metrics_can_be_added_and_removed():
    profile = mine(
        'remove = ["privacy", "sustainability.energy_source.carbon_intensity_clients"]\n'
        "[pillars.sustainability.notions.energy_source.metrics.pace]\n"
        'inputs = ["learning_rate"]\ntype = "true_score"\nweight = 0.5',
        "default-v1",
    )
    assert "privacy" not in profile.pillars
    assert energy_source(profile) == (1 + 0.25) / 2


def test_the_frozen_profiles_have_the_versions_of_the_first_release():
    versions = {name: load_profile(name).version for name in ("default-v1", "thesis", "thesis-v0.1")}
    assert versions == {"default-v1": "3a1d59c9438d", "thesis": "495faa2a5f07", "thesis-v0.1": "93f454c73880"}


def test_a_profile_that_was_written_for_the_first_default_fits_the_new_one():
    assert V1.metrics.keys() < DEFAULT.metrics.keys()
    assert energy_source(mine(GRID + "scale = [0, 1590]")) == 0.5
    assert energy_source(mine(GRID + "scale = [79.5, 7950]")) == pytest.approx(0.5)
    for key in V1.metrics:
        for change in (
            f'remove = ["{".".join(key[:2])}"]',
            "[pillars.{}.notions.{}.metrics.{}]\nweight = 2".format(*key),
        ):
            if key[0] != "accountability" or "remove" not in change:  # it has one notion
                assert 0 <= score(SHEET, mine(change)).trust.value <= 1


def test_the_version_follows_the_scoring_and_not_the_prose():
    assert mine(GRID + 'description = "ours"').version == DEFAULT.version != mine(GRID + "weight = 2").version


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GRID + "wieght = 2", "carbon_intensity_clients.wieght: not a key.*Did you mean 'weight'"),
        (GRID + "weight = -1", "carbon_intensity_clients.weight: .*greater than or equal to 0"),
        (GRID + "scale = [795, 20]", "`scale` must rise"),
        (GRID + 'type = "ranges"', "needs `edges`"),
        (GRID + 'inputs = ["client_nm"]', "Did you mean 'client_num'"),
        (GRID + 'inputs = ["overview"]', "cannot score"),
        ("[pillars.sustainabilty]\nweight = 2", "Did you mean 'sustainability'"),
        ('remove = ["fairness.selection_fairnes"]', "Did you mean 'selection_fairness'"),
        (GRID + "midpoint = 5", "`midpoint` must lie between"),
        ("".join(f"pillars.{name}.weight = 0\n" for name in DEFAULT.pillars), "no metric counts"),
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
