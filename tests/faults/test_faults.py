"""The short form of the fault trials, and proof that their verifier can fail."""

import json
from copy import deepcopy
from random import Random

import pytest
from faults.harness import trial
from faults.system import served
from faults.verifier import collected, discrepancies

from fedgauge.scoring.scoreboard import Scoreboard
from support.batches import Run, grid, transfer
from support.memory import Memory
from support.random_runs import random_run


@pytest.mark.full
def test_every_round_is_exact_after_each_fault_embedded(tmp_path):
    assert trial("embedded", seed=1, minutes=0.4, folder=tmp_path) == []


def test_every_round_is_exact_after_each_fault_on_the_cluster(cluster_installed, tmp_path):
    assert trial("cluster", seed=1, minutes=0, folder=tmp_path) == []


def served_from(batches):
    memory = Memory().feed(batches)
    board = Scoreboard(memory, memory.scorer)

    def get(what):
        first = int(what.partition("=")[2] or 1)
        return json.loads(json.dumps(board.report("mnist") if what == "report" else board.rounds("mnist", first, 5)))

    return served(memory, get, "mnist")


SENT = random_run(Random(3))
WORK = [batch for batch in SENT if any(event["type"] == "energy" for event in batch["events"])]


def test_the_verifier_passes_a_true_run():
    assert discrepancies(SENT, served_from(SENT)) == []


@pytest.mark.parametrize("batch", Random(0).sample(WORK, 5))
def test_the_verifier_sees_one_batch_lost_or_counted_twice(batch):
    number = batch["events"][0]["round"]
    for counted in ([other for other in SENT if other is not batch], [*SENT, batch | {"stream": "again", "seq": 1}]):
        found = discrepancies(SENT, served_from(counted))
        assert any(problem.startswith(f"site {batch['node']} in round {number},") for problem in found)
        assert any(problem.startswith("batches:") for problem in found)


@pytest.mark.parametrize("part", ["site", "region", "rounds"])
def test_the_verifier_sees_one_stale_or_repeated_row_under_true_totals(part):
    true, stale = served_from(SENT), served_from([batch for batch in SENT if batch is not WORK[0]])
    assert discrepancies(SENT, true | {part: stale[part]})
    repeated = deepcopy(true)
    repeated[part] += true[part]
    assert discrepancies(SENT, repeated)


def test_a_call_that_was_cut_short_may_count_or_not_but_one_that_returned_must():
    journal = "calling 1 11\nreturned 1 11\ncalling 2 22\ncalling 3 33\nreturned 3 33\n"

    def problems(rounds):
        run = Run()
        seen = served_from([run.add("hashed", grid(n, 120.0), transfer(n, 11 * n)) for n in rounds])
        return discrepancies(collected(journal, 120.0, seen), seen)

    assert problems([1, 2, 3]) == problems([1, 3]) == []
    assert problems([1, 2])
    assert problems([1, 2, 2, 3])
