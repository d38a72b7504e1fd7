"""The health check reads only what has changed, in slices, and one federation's trouble is no other's."""

import logging
import math
from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from fedgauge.alert_settings import AlertSettings
from fedgauge.errors import UnavailableError
from fedgauge.scoring.alerts import latest, study
from fedgauge.scoring.alerts.health import HealthCheck
from fedgauge.scoring.scoreboard import Scoreboard
from support.batches import Run, event
from support.memory import Memory
from support.troubled import Troubled


class Counted:
    """A store that counts the reads of each federation, under None those of all, and raises what is in `errors`."""

    def __init__(self, series):
        self._series, self.reads, self.errors = series, Counter(), {}

    def __getattr__(self, method):
        def counted(*arguments):
            name = arguments[0] if arguments and method != "last_scores" else None
            self.reads[name] += method != "federation_versions"
            if error := self.errors.get((name, method)) or self.errors.get("all"):
                raise error
            return getattr(self._series, method)(*arguments)

        return counted

    def read(self):
        reads, self.reads = +self.reads, Counter()
        return set(reads)


def checking(memory, **settings):
    series = Counted(memory)
    check = HealthCheck(series, "default", AlertSettings(**settings), memory.scorer.watcher)
    memory.scorer.on_scored(check.scored)
    return series, check


def changes(check, now):
    check.changed.clear()
    check.of_all(now)
    return set(check.changed)


def figures(health):
    return repr((health.totals, health.last, health.forecast, sorted(health.signals.items()), health.incidents))


def test_only_federations_that_change_or_are_due_are_read_or_assessed():
    busy, ended = Run("busy"), Run("ended")
    memory = Memory().feed([*busy.round(1), *Run("idle").round(1), *ended.round(1)], received_at=100)
    memory.feed([ended.add("server", event("finish", 1))], received_at=100)
    series, check = checking(memory)
    assert changes(check, 101) == {"busy", "idle", "ended"}
    assert changes(check, 102) == set()
    series.read()
    assert (changes(check, 103), series.read()) == (set(), set())

    memory.feed(busy.round(2), received_at=500)
    assert (changes(check, 501), changes(check, 502), series.read()) == ({"busy"}, set(), {"busy"})
    assert [changes(check, now) for now in (999, 1000, 1001, 1002)] == [set(), {"idle"}, {"idle"}, set()]
    assert series.read() == set()
    assert check.of_all(5000)[2].signals["federation_silent"].value == 4900


def test_scores_that_come_late_or_without_a_batch_are_found():
    runs = [Run(f"run-{number}") for number in range(5)]
    memory = Memory().feed([batch for run in runs for batch in run.round(1)])
    series, check = checking(memory)
    check.of_all(1)

    memory.feed(runs[4].round(2))
    held_back = memory.scored.pop(("run-4", "default", 2))
    assert [check.of_all(now)[4].last.round for now in range(2, 6)] == [1] * 4
    memory.write_scores([held_back])
    check.scored("run-4")
    assert check.of_all(6)[4].last.round == 2

    memory.write_scores([replace(memory.last_score("run-2"), planned_rounds=9)])  # by another process
    for now in range(7, 12):
        series.read()
        check.rows.doubt_next()
        found = check.of_all(now)
        assert len(series.read()) == 1
    assert found[2].last.planned_rounds == 9


@pytest.mark.parametrize("seed", range(4))
def test_a_check_that_follows_changes_agrees_with_one_that_reads_everything(seed, monkeypatch):
    monkeypatch.setattr(latest, "MANY", seed % 2)
    random, memory, now = Random(seed), Memory(), 0
    runs, numbers = [Run(name) for name in "abc"], Counter()
    _, check = checking(memory, budget_g=5)
    for _ in range(30):
        run, now = random.choice(runs), now + random.choice([16, 500, 4000])
        match random.choice(["round", "round", "round", "gap", "repeat", "finish", "nothing"]):
            case "round" | "gap" as kind:
                numbers[run] += 1
                batches = [*run.round(numbers[run]), run.add("server", event("round_end", numbers[run]))]
                memory.feed(batches[kind == "gap" :], now)
            case "repeat":
                memory.feed(run.batches[-1:], now)
            case "finish":
                memory.feed([run.add("server", event("finish", numbers[run] or 1))], now)
        now += random.choice([0, 1000])
        anew = HealthCheck(memory, "default", AlertSettings(budget_g=5), memory.scorer.watcher)
        assert list(map(figures, check.of_all(now))) == list(map(figures, anew.of_all(now)))


def test_a_federation_with_much_to_read_holds_up_no_other_and_its_signals_are_unknown_meanwhile(monkeypatch):
    monkeypatch.setattr(study, "SCORES_PER_SLICE", 2)
    monkeypatch.setattr(study, "SITES_PER_SLICE", 2)
    troubled = Troubled().rounds(20).rounds(6, a={"g_per_kwh": 700.0})
    troubled.incidents()
    memory = troubled.memory.feed(Run("small").round(1, 0))
    _, check = checking(memory)
    check.look(1, scan=True)
    turns = 0
    while check.health["small"].unknown:
        check.work(1, 1e-9, 1e-9)
        turns += 1
    assert turns <= 4
    assert {"grid_dirtier", "trust_low"} <= check.health["mnist"].unknown
    assert not check.health["mnist"].unknown & check.health["mnist"].signals.keys()

    check.work(1, math.inf, math.inf)
    before = check.health["mnist"]
    assert (before.unknown, before.signals["grid_dirtier"].value) == (frozenset(), 1)

    troubled.rounds(1, a={"g_per_kwh": 700.0}).incidents()
    check.look(2, scan=True)
    check.work(2, 1e-9, 1e-9)
    meanwhile = check.health["mnist"]
    assert check.turns
    assert (meanwhile.last.round, meanwhile.incidents, meanwhile.unknown) == (27, before.incidents, frozenset())


def test_the_sites_are_never_read_as_one_list():
    memory = Memory().feed(Run().round(1))
    series, check = checking(memory)
    series.errors["mnist", "parts"] = AssertionError()
    assert not check.of_all(1)[0].has_failed


@pytest.mark.parametrize("method", ["last_score", "scores", "each_part"])
@pytest.mark.parametrize("error", [ZeroDivisionError("a fault"), UnavailableError("a damaged row")], ids=repr)
def test_an_error_in_one_federation_is_logged_once_shown_and_tried_again(method, error, caplog):
    bad, good = Run("bad"), Run("good")
    memory = Memory().feed([*bad.round(1), *good.round(1)])
    series, check = checking(memory)
    check.of_all(0)
    series.errors["bad", method] = error
    for now in range(2, 6):
        memory.feed([*bad.round(now), *good.round(now)])
        failed, other = check.of_all(now)
        assert (failed.has_failed, "trust_low" in failed.unknown) == (True, True)
        assert (other.has_failed, other.last.round, other.unknown) == (False, now, frozenset())
    (record,) = (one for one in caplog.records if one.levelno == logging.ERROR)
    assert "'bad'" in record.getMessage()

    series.errors.clear()
    assert not check.of_all(400)[0].has_failed


def test_a_store_that_is_away_is_no_federations_failure_and_loses_no_change():
    run = Run()
    memory = Memory().feed(run.round(1))
    series, check = checking(memory)
    check.of_all(0)
    memory.feed(run.round(2))
    series.errors["all"] = UnavailableError("away")
    with pytest.raises(UnavailableError):
        check.look(1, scan=False)
    series.errors.clear()
    check.look(2, scan=False)
    assert (check.health["mnist"].has_failed, check.health["mnist"].last.round) == (False, 2)


def test_a_forecast_reads_its_own_federation_alone_and_agrees_with_the_alerts():
    run = Run()
    run.add("server", event("config", 1, rounds=50))
    memory = Memory(window=2).feed(Run("other").round(1))
    for number in range(1, 9):
        if number <= 4:
            run.round(number)
        else:
            run.add("server", event("evaluation", number, accuracy=0.5))
        memory.feed(run.batches)
        series, expected = Counted(memory), checking(memory, budget_g=7)[1].of_all(0)[0].forecast
        assert Scoreboard(series, memory.scorer).forecast("mnist", 7) == expected
        assert series.read() == {"mnist"}
    assert expected.forecast_g > expected.emitted_g
