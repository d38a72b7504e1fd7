from dataclasses import replace

from fedgauge.scoring.alerts.latest import LatestScores
from support.batches import Run
from support.memory import Memory


class Counting(Memory):
    reads = 0

    def last_score(self, *names):
        self.reads += 1
        return super().last_score(*names)


def test_idle_federations_are_read_in_turn_and_a_busy_one_until_it_is_scored():
    busy = Run("run-119")
    memory = Counting().feed([*(one for n in range(119) for one in Run(f"run-{n:03}").round(1, 0)), *busy.round(1)])
    latest = LatestScores(memory, "default")

    def look(now, scored_at):
        memory.reads = 0
        return latest.of(memory.federations(), now, scored_at)

    for now in (1, 2, 3):
        look(now, now - 0.5)
        assert memory.reads == 120
    look(4, 3.5)
    assert memory.reads == 50

    memory.feed(busy.round(2))
    held_back = memory.scored.pop(("run-119", "default", 2))
    assert [look(now, 4.5)[-1].round for now in range(5, 12)] == [1] * 7
    memory.write_scores([held_back])
    assert look(12, 11.5)[-1].round == 2

    memory.write_scores([replace(memory.last_score("run-060"), planned_rounds=9)])  # without a batch
    assert [look(now, now - 0.5)[60].planned_rounds for now in (13, 14, 15)][-1] == 9
