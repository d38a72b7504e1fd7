"""One stray event blinds nothing, and a run is finished only until it goes on."""

from random import Random

import pytest
from hypothesis import strategies as st

from fedgauge.alert_settings import AlertSettings
from fedgauge.scoring.alerts.health import HealthCheck
from fedgauge.scoring.scoreboard import Scoreboard
from support.batches import Run, energy, event, grid, lines, transfer
from support.environment import run, run_json
from support.memory import DEFAULT, V1, Memory, metrics
from support.properties import for_all
from support.random_runs import disordered
from support.rescoring import assert_close, assert_same_scores, rescore, rich_run, score_rows


def rounds(numbers, training=None, **place):
    training = training or Run()
    for number in numbers:
        training.round(number, **place)
        training.add("server", event("round_end", number, 50))
    return training


def during(number, one):
    """The event, as if it were sent in another round."""
    return one | {"at": event("finish", number, 30)["at"]}


def health(memory):
    return HealthCheck(memory, memory.scorer.profile.name, AlertSettings(), memory.scorer.watcher).of_all(0)[0]


STRAYS = {
    "evaluation": ("client-0", [event("evaluation", 5000, accuracy=0.01)]),
    "a near evaluation": ("client-0", [event("evaluation", 60, accuracy=0.01)]),
    "training": ("client-0", [grid(5000, 900.0), energy(5000, 1.0)]),
    "a closed round": ("server", [event("round_start", 400, selected=["client-0"]), event("round_end", 400)]),
    "a plan": ("server", [event("config", 50_000_000, rounds=50_000_000)]),
    "a client's finish": ("client-0", [event("finish", 1000)]),
    "a server's finish": ("server", [event("finish", 1000)]),
}


@pytest.mark.parametrize("sent_in", [20, 40, None], ids=["midway", "last", "dated as its round"])
@pytest.mark.parametrize("kind", STRAYS)
@pytest.mark.parametrize("profile", [DEFAULT, V1], ids=lambda profile: profile.name)
def test_a_stray_is_named_and_changes_no_score_window_or_alert(kind, sent_in, profile):
    training = rounds(range(31, 41), rounds(range(1, 31)), g_per_kwh=709.0, region="ZA")
    training.add("client-0", event("evaluation", 40, accuracy=0.9))
    clean, (node, events) = Memory(profile).feed(training.batches), STRAYS[kind]
    training.add(node, *(during(sent_in, one) if sent_in else one for one in events))
    memory = Memory(profile).feed(training.batches[-1:]).feed(training.batches[:-1])

    report, expected = memory.report(), clean.report()
    # Where the totals are scored, energy cannot be hidden in a stray round.
    if profile is DEFAULT and kind == "training":
        assert report["pillars"].pop("sustainability")["score"] < expected["pillars"].pop("sustainability")["score"]
    for key in ("window", "pillars", "rounds", "last_round", "finished", "round_open", "last_event_at"):
        assert report[key] == expected[key]
    (warning,) = set(report["warnings"]) - set(expected["warnings"])
    assert f"round {events[0]['round']}, far beyond round 40" in warning
    assert report["emissions_g"]["total"] == pytest.approx(
        expected["emissions_g"]["total"] + 900 * (kind == "training")
    )
    assert sum(site["emissions_g"]["total"] for site in report["sites"]) == pytest.approx(
        report["emissions_g"]["total"]
    )

    assert health(memory).signals == health(clean).signals
    assert health(memory).signals["sustainability_dropped"].value > 0.25
    (listed,) = Scoreboard(memory, memory.scorer).federations()
    assert (listed["last_round"], listed["emissions_g"]) == (40, report["emissions_g"]["total"])


@pytest.mark.parametrize(
    "numbers",
    [[1, 2, 3, 50], [1000, 2000, 3000], [1, 10, 100, 1000], [*range(1, 41), 5000, 5001], [1, 500, 1000], [7000]],
    ids=["a gap", "steps", "powers", "resumed", "steps after the first", "one"],
)
def test_rounds_that_a_run_really_skips_make_no_stray(numbers):
    report = Memory().feed(rounds(numbers).batches).report()
    assert (report["last_round"], report["rounds"], report["warnings"]) == (numbers[-1], len(numbers), [])


def test_a_site_that_counts_from_elsewhere_does_not_take_the_run_with_it():
    training = Run()
    for number in range(1, 21):
        rounds([number], training)
        training.add("lost", during(number, grid(5000 + number)), during(number, energy(5000 + number)))
    report = Memory().feed(training.batches).report()
    assert (report["last_round"], report["window"]["rounds"]) == (20, 10)
    assert "rounds 5001, 5002, 5003, 5004, 5005 and more" in report["warnings"][-1]


def test_work_far_below_the_run_is_named():
    training = rounds(range(5000, 5020))
    training.add("client-0", during(5010, grid(1)), during(5010, transfer(1)))
    report = Memory().feed(training.batches).report()
    assert (report["last_round"], report["rounds"]) == (5019, 21)
    assert "up to round 1, far below" in report["warnings"][-1]


def test_a_plan_for_a_far_round_holds_once_the_run_is_there():
    training = rounds(range(1, 4))
    training.add("server", event("config", 1, local_steps=2), during(1, event("config", 30, local_steps=9)))
    assert metrics(Memory(V1).feed(training.batches).report())["local_training_rounds"]["value"] == 2
    report = Memory(V1).feed(rounds(range(4, 31), training).batches).report()
    assert (metrics(report)["local_training_rounds"]["value"], report["warnings"]) == (9, [])


@for_all(st.integers(0, 2**32).map(Random))
def test_with_strays_any_order_and_rescoring_give_the_live_scores(random):
    extra = Run()
    for number in random.sample([40, 41, 300, 5000, 5001, 5002, 9000], random.randint(1, 4)):
        one = random.choice([event("evaluation", number, accuracy=0.5), energy(number), event("finish", number)])
        extra.add("stray", during(random.choice([3, number]), one))
    batches = rich_run(random) + extra.batches
    memory, untidy = Memory().feed(batches), Memory().feed_in_pieces(random, disordered(random, batches))
    assert (untidy.scored, untidy.report()) == (memory.scored, memory.report())

    result, report = rescore(memory, live=DEFAULT), memory.report()
    assert_same_scores(score_rows(result), list(memory.scores()))
    del report["variants"], report["incidents"], report["dropouts_by_site"], report["footprint"]
    assert_close({key: result.report[key] for key in report}, report)


FINISH = ("server", event("finish", 3, 55))
OR_LATER = ("server", event("config", 1, rounds=9), event("finish", 3, 55, or_later=True) | {"round": 1})


@pytest.mark.parametrize(
    ("batches", "finished"),
    [
        ([FINISH], True),
        ([FINISH, ("server", event("evaluation", 4, accuracy=0.5))], True),
        ([FINISH, ("client-0", during(9, energy(3)))], True),
        ([FINISH, ("client-0", during(9, energy(2)))], True),
        ([FINISH, ("client-0", energy(4))], False),
        ([FINISH, ("client-0", during(1, energy(4)))], False),
        ([FINISH, ("server", during(9, event("round_start", 2)))], False),
        ([FINISH, ("server", during(9, event("round_start", 2)), during(10, event("finish", 2)))], True),
        ([("client-0", during(3, event("finish", 8))), ("client-0", energy(4))], False),
        ([("client-0", during(9, event("finish", 2)))], False),
        ([("server", during(3, event("evaluation", 900, loss=1.0)), during(4, event("finish", 900)))], True),
        ([OR_LATER], True),
        ([OR_LATER, ("client-0", during(9, energy(3)))], True),
        ([OR_LATER, ("client-0", energy(4))], False),
    ],
    ids=[
        *("a finish", "a result after it", "a client's last slice", "a straggler", "a new round", "by a slow clock"),
        *("a restart", "the restart's finish", "a finish ahead", "a finish behind", "in the server's stray round"),
        *("by a server with no round", "and a last slice", "and a new round"),
    ],
)
def test_a_run_is_finished_until_another_round_starts(batches, finished):
    training = rounds(range(1, 4))
    for node, *events in batches:
        training.add(node, *events)
    memory = Memory().feed(training.batches)
    assert (memory.report()["finished"], memory.last_score().finished) == (finished, finished)
    assert bool(health(memory).signals) != finished


def test_work_in_the_first_round_reopens_a_run_whose_server_only_stated_the_plan():
    training = Run()
    training.add("server", event("config", 1, rounds=9), event("finish", 1, 1, or_later=True))
    assert Memory().feed(training.batches).report()["finished"]
    training.add("client-0", energy(1, second=30))
    assert not Memory().feed(training.batches).report()["finished"]


@pytest.mark.parametrize("number", [4, 5000])
def test_the_finish_command_ends_a_run_with_a_result_beyond_its_last_round(tmp_path, number):
    training = rounds(range(1, 4))
    training.add("server", event("evaluation", number, accuracy=0.5))
    (tmp_path / "run.jsonl").write_bytes(lines(training.batches))
    run("import", "run.jsonl")
    assert run("finish", "mnist").stdout == "Finished in round 3.\n"
    watched = run("watch", "mnist", "--json")
    assert ('"finished": true' in watched.stdout, "round 5000" in watched.stderr) == (True, False)
    assert [(row["finished"], row["rounds"]) for row in run_json("list")] == [(True, 3)]
