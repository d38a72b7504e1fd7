"""A report says when a new run has taken a used name, and not when a run was restarted, resumed or late."""

import json
from datetime import timedelta
from random import Random

import pytest

from fedgauge import Collector
from fedgauge.scoring.scoreboard import Scoreboard
from support.batches import START, Run, energy, event
from support.environment import run, run_json
from support.memory import Memory


class Script:
    """Batches that are dated in the order in which they are made."""

    def __init__(self):
        self.run, self._second = Run(), 0

    def say(self, node, one, **header):
        self._second += 1
        self.run.add(node, one | {"at": (START + timedelta(seconds=self._second)).isoformat()}, **header)
        return self

    def train(self, node, *rounds, **header):
        for number in rounds:
            self.say(node, energy(number), **header)
        return self

    def rounds(self, *numbers, clients="ab", server="starts"):
        for number in numbers:
            if server == "starts":
                self.say("server", event("round_start", number))
            for node in clients:
                self.train(node, number)
            if server:
                self.say("server", energy(number, phase="aggregation"))
        return self

    def finish(self, round, node="server", **fields):
        return self.say(node, event("finish", round), **fields)


def twice(*rounds, **how):
    return Script().rounds(*rounds, **how).rounds(*rounds, **how)


NEW_RUNS = {
    "finished": lambda: Script().rounds(1, 2, 3).finish(3).rounds(1, 2, 3).finish(3),
    "killed": lambda: twice(1, 2, 3),
    "only just begun again": lambda: Script().rounds(1, 2, 3).say("server", event("round_start", 1)),
    "of one round": lambda: Script().rounds(1).finish(1).rounds(1),
    "counted in hundreds": lambda: twice(100, 200),
    "a server that only aggregates": lambda: twice(1, 2, server="aggregates", clients=""),
    "clients with new names": lambda: Script().rounds(1, 2).rounds(1, 2, clients="cd"),
    "only clients": lambda: twice(1, 2, server=None),
    "one client": lambda: twice(1, 2, server=None, clients="a"),
    "one client that finishes its one round": lambda: Script().train("a", 1).finish(1, "a").train("a", 1),
    "one round, and a server that only closes": lambda: Script().train("a", 1).finish(1).train("a", 1),
    "other clients in round 1": lambda: (
        Script().train("a", 1).rounds(2, clients="bc", server=None).rounds(1, clients="bc", server=None)
    ),
    "a server in the first only": lambda: Script().rounds(1, 2).rounds(1, 2, server=None),
    "a server in the second only": lambda: Script().rounds(1, 2, server=None).rounds(1, 2),
    "peers": lambda: Script().train("p", 1, 2, 1, role="peer"),
}
ONE_RUN = {
    "plain": lambda: Script().rounds(1, 2, 3).finish(3),
    "restarted in round 1": lambda: Script().rounds(1, 1, 2),
    "restarted in round 3": lambda: Script().rounds(1, 2, 3, 3, 4),
    "resumed from a checkpoint": lambda: Script().rounds(1, 2, 3, 4, 5, 2, 3, 4, 5, 6),
    "clients resumed from a checkpoint": lambda: Script().rounds(1, 2, 3, 4, 2, 3, server=None),
    "resumed from where a site joined": lambda: Script().train("a", 1, 2).rounds(3, 4, 3, 4, server=None),
    "resumed from before the first measured round": lambda: Script().rounds(50, 51, 48, 49, server=None),
    "finished and continued": lambda: Script().rounds(1, 2).finish(2).rounds(3, 4).finish(4),
    "finished and continued from its last round": lambda: Script().rounds(1, 2).finish(2).rounds(2, 3),
    "a late site": lambda: Script().rounds(1, 2, 3).finish(3).train("late", 1, 2, 3),
    "late sites without a server": lambda: Script().train("a", 1, 2).rounds(1, 2, clients="bc", server=None),
    "a straggler's long span": lambda: Script().train("slow", 1).rounds(1).finish(1).train("slow", 1),
    "a straggler's update is aggregated": lambda: Script().rounds(1, 2).say("server", energy(1, phase="aggregation")),
    "a client counts from 1 again": lambda: Script().rounds(1, 2).train("a", 1).rounds(3),
    "round 1 is evaluated last": lambda: Script().train("a", 1, 2).say("a", energy(1, phase="evaluation")),
    "several spans": lambda: Script().train("a", 1, 1, 1, 2, 2),
    "a server closes after stating the plan": lambda: Script().train("a", 1).finish(1).train("a", 1, 2),
    "sites finish one by one": lambda: Script().train("a", 1).train("b", 1).finish(1, "a").train("b", 1),
    "imported": lambda: Script().train("a", 1, 2, 1, stream="import/a"),
}


def reruns(document):
    return [warning for warning in document if warning.startswith("This name holds more than one run")]


@pytest.mark.parametrize("case", [*NEW_RUNS, *ONE_RUN])
def test_only_a_new_run_is_flagged_whatever_the_order_of_arrival(case):
    batches, random = (NEW_RUNS | ONE_RUN)[case]().run.batches, Random(case)
    found = reruns(Memory().feed(batches).report()["warnings"])
    assert len(found) == (case in NEW_RUNS)
    for untidy in (batches[::-1], random.sample(batches * 2, 2 * len(batches))):
        assert reruns(Memory().feed_in_pieces(random, untidy).report()["warnings"]) == found


def test_the_statement_and_a_sites_copy_have_the_warning():
    memory = Memory().feed(twice(1, 2, server=None).run.batches)
    board = Scoreboard(memory, memory.scorer)
    (warning,) = reruns(board.report("mnist")["warnings"])
    assert reruns(board.statement("mnist")["caveats"]) == [warning]
    assert len(reruns(board.statement("mnist", site="a")["caveats"])) == 1


def test_a_first_run_that_an_earlier_release_stored_is_known_by_its_servers_rounds():
    script = Script().rounds(1, 2, clients="")
    memory, first = Memory().feed(script.run.batches), len(script.run.batches)
    totals = json.loads(memory.stores["mnist"]["federation"])
    del totals["server"]
    memory.stores["mnist"]["federation"] = json.dumps(totals).encode()
    assert len(reruns(memory.feed(script.rounds(1).run.batches[first:]).report()["warnings"])) == 1


def test_a_script_that_is_run_twice_is_told_how_to_separate_the_runs():
    def script():
        for number in (1, 2):
            with (
                Collector("my run", node="a", watts=10, location="CH") as for_one_message,
                for_one_message.training(number),
            ):
                pass

    script()
    assert reruns(run_json("report", "my run")["warnings"]) == []
    script()
    (warning,) = reruns(run_json("report", "my run")["warnings"])
    assert "a name of its own" in warning
    assert "`fedgauge delete 'my run'`" in warning
    assert reruns(run_json("rescore", "my run", "--move", "CH=PL")["warnings"]) == [warning]

    run("delete", "my run", "--yes")
    script()
    assert reruns(run_json("report", "my run")["warnings"]) == []
