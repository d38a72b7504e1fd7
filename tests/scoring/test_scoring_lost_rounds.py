"""Series that have lost rounds give wrong scores and a warning, and must not end the scoring service."""

from random import Random

import pytest

from support.evidenced import evidenced_run
from support.memory import Memory
from support.random_runs import random_run


@pytest.mark.parametrize("make", [evidenced_run, random_run])
@pytest.mark.parametrize("seed", range(6))
def test_a_run_that_goes_on_after_its_rows_were_dropped_is_scored(make, seed):
    random = Random(seed)
    batches = sorted(make(random), key=lambda batch: batch["events"][0]["round"])
    cut = random.randrange(len(batches))
    after = Memory()
    after.stores = Memory().feed(batches[:cut]).stores
    report = after.feed(batches[cut:]).report()
    assert report["telemetry"]["batches"] == len(batches)
    if cut and batches[0]["events"][0]["round"] < batches[cut]["events"][0]["round"]:
        assert report["warnings"][0].startswith("Rows are missing")
