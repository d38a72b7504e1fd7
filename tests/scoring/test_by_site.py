"""The compact mappings by site behave as dictionaries do."""

import math
import pickle
from random import Random

import pytest

from fedgauge.model.values import MAX_ROUND
from fedgauge.scoring.incidents.by_site import BySite
from fedgauge.scoring.incidents.tracks import Run, SiteTracks, Track


def a_track(random):
    seeds = tuple(random.random() for _ in range(random.randrange(3)))
    run = random.choice([None, Run("a change", 1, (0.5,))])
    return Track(random.randrange(MAX_ROUND), random.random(), -0.0, math.inf, MAX_ROUND, run, seeds)


@pytest.mark.parametrize(("kind", "a_value"), [(BySite, lambda random: random.randrange(3)), (SiteTracks, a_track)])
@pytest.mark.parametrize("seed", range(5))
def test_mappings_and_copies_that_share_their_places_each_equal_a_dictionary(kind, a_value, seed):
    random, places = Random(seed), {}
    pairs = [(kind(places), {}), (kind(places), {})]
    for _ in range(400):
        (mapping, plain), key, action = random.choice(pairs), f"client/{random.randrange(40)}", random.random()
        if action < 0.6:
            mapping[key] = plain[key] = a_value(random)
        elif action < 0.97:
            assert mapping.pop(key, "none") == plain.pop(key, "none")
        else:
            pairs.append((mapping.copy(), plain.copy()))
        assert (key in mapping, mapping.get(key), len(mapping)) == (key in plain, plain.get(key), len(plain))
    for mapping, plain in pickle.loads(pickle.dumps(pairs)):
        assert list(mapping.items()) == sorted(plain.items())
        with pytest.raises(KeyError):
            del mapping["client/unknown"]
