from enum import Enum
from random import Random

import numpy as np
import pytest

import fedgauge
from fedgauge import Collector
from support.batches import Run, event
from support.environment import run
from support.memory import Memory


class Strategy(Enum):
    PROX = "FedProx"


def report_after(*tags):
    with Collector("f", role="server", location="CH") as server:
        for one in tags:
            server.configure(rounds=3, tags=one)
    return fedgauge.report("f")


def test_tags_become_text_as_the_user_would_write_them():
    given = {"seed": np.int64(3), "lr": np.float32(0.1), "big": 2**63 + 1, "dp": np.bool_(True), "mu": None}
    report = report_after(given | {"strategy": Strategy.PROX, 7: " a\\b ", "alpha": np.array(0.5)})
    assert report["tags"] == {
        "seed": "3",
        "lr": "0.1",
        "big": "9223372036854775809",
        "dp": "True",
        "strategy": "FedProx",
        "7": "a\\b",
        "alpha": "0.5",
    }
    assert not [warning for warning in report["warnings"] if "tag" in warning]


def test_later_tags_add_to_the_earlier_ones_and_replace_their_own():
    assert report_after({"a": 1, "b": 1}, {"b": 0, "c": 2}, None)["tags"] == {"a": "1", "b": "0", "c": "2"}


def test_the_printed_report_shows_them_as_text():
    report_after({"strategy": "[red]FedProx", "seed": 3})
    assert run("report", "f").stdout.splitlines()[1].rstrip() == "Tags: seed=3, strategy=[red]FedProx"


@pytest.mark.parametrize(
    ("given", "kept", "said"),
    [
        ({"a": 1, "path": object()}, {"a": "1"}, "a tag was left out"),
        ({"a": 1, "long": "x" * 129}, {"a": "1"}, "1 to 128 characters"),
        ({"a": 1, "": 2}, {"a": "1"}, "a tag was left out"),
        (["FedProx"], {}, "tags must be a mapping"),
        ({f"t{n:02}": n for n in range(40)}, {f"t{n:02}": str(n) for n in range(32)}, "keeps 32 tags"),
    ],
)
def test_a_bad_tag_is_named_and_costs_nothing_else(given, kept, said):
    report = report_after(given)
    assert (report["tags"], report["factsheet"]["configuration"]["total_round_num"]) == (kept, 3)
    assert [warning for warning in report["warnings"] if said in warning]


@pytest.mark.parametrize("seed", range(5))
def test_the_tags_are_the_same_in_any_order_of_arrival(seed):
    random, made, latest = Random(seed), Run(), {}
    for second in range(30):
        tags = {f"t{random.randrange(50):02}": str(second) for _ in range(4)}
        made.add(f"node-{second % 3}", event("config", 1, second, tags=tags))
        latest |= tags
    batches = made.batches * 2
    random.shuffle(batches)
    assert len(latest) > 32
    assert Memory().feed(batches).report()["tags"] == dict(sorted(latest.items())[:32])
