"""Ctrl-C at any instant loses nothing that was recorded, and leaves the collector as good as new."""

import json

import pytest

from support.environment import python
from support.logged import events, report

LOOP = """
import json, os, random, signal, sys
from fedgauge import Collector
from fedgauge.collectors.spans import open_spans

client, returned, kept = Collector("mnist", node="a", location="CH"), [], []
sizes = iter(range(1, 10**9))

def step():
    size = next(sizes)
    client.sent(1, size)
    returned.append(size)
    with client.training(1):
        pass
    if size % 5 == 0:
        client.flush(0.002)
    if size % 7 == 0:
        client.close()

def interrupted(error):
    # A notebook keeps the traceback, and with it every frame's locals.
    kept.append(error)

{interrupts}

for _ in range(200):
    client.sent(2, 10**9)
assert client.flush(60)
# Only a span whose block Python itself failed to leave, and only while the traceback lives, can be left open.
kept.clear()
assert (open_spans(), signal.getsignal(signal.SIGTERM), signal.set_wakeup_fd(-1)) == ([], signal.SIG_DFL, -1)
client.close()
print(json.dumps(returned))
"""
AT_RANDOM_INSTANTS = """
chance = random.Random({seed})
signal.signal(signal.SIGALRM, signal.default_int_handler)
while len(kept) < 150:
    try:
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 4e-3))
        while True:
            step()
    except KeyboardInterrupt as error:
        interrupted(error)
"""
# Python checks for signals on entering a function and after a call into C, which is where a profiler is told too.
AT_EVERY_INSTANT = """
def interrupt(frame, event, argument):
    global countdown
    if event in ("call", "c_return") and (countdown := countdown - 1) < 0:
        raise KeyboardInterrupt

for instant in range(10**6):
    countdown, sizes = instant, iter([35 * (instant + 1)])
    try:
        sys.setprofile(interrupt)
        step()
        sys.setprofile(None)
    except KeyboardInterrupt as error:
        interrupted(error)
    if countdown >= 0:
        break
assert len(kept) > 200
"""


@pytest.mark.parametrize(
    "interrupts",
    [AT_RANDOM_INSTANTS.format(seed=1), AT_RANDOM_INSTANTS.format(seed=2), AT_EVERY_INSTANT],
    ids=["random 1", "random 2", "every instant"],
)
def test_interrupts_lose_no_call_that_returned_and_no_later_one(data_dir, interrupts):
    ended = python(LOOP.format(interrupts=interrupts), env={"FEDGAUGE_FLUSH_SECONDS": "60"})
    python(
        "from fedgauge import Collector\nwith Collector('mnist', node='a') as c: [c.sent(3, 1000) for _ in range(100)]"
    )

    sent = {
        number: [one["bytes"] for one in events(data_dir, "transfer") if one["round"] == number] for number in (1, 2, 3)
    }
    assert set(json.loads(ended.stdout)) <= set(sent[1])
    assert (len(set(sent[1])), len(sent[2]), len(sent[3])) == (len(sent[1]), 200, 100)
    result = report(data_dir)
    assert (result["bytes"]["uplink"], result["telemetry"]["missing_batches"]) == (sum(map(sum, sent.values())), 0)
    assert "failed" not in ended.stderr


def test_a_signal_handler_may_use_the_collector_while_the_program_is_inside_it(data_dir):
    ended = python("""
import signal
from fedgauge import Collector
with Collector("mnist", location="CH") as client:
    handled, calls = [], 0
    def handle(*_):
        client.sent(1, 1000)
        handled.append(signal.setitimer(signal.ITIMER_REAL, 0.001 * (len(handled) < 99)))
    signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.001)
    while len(handled) < 100:
        client.sent(1, 1)
        calls += 1
    assert client.flush(60)
print(calls)
""")
    assert report(data_dir)["bytes"]["uplink"] == 100_000 + int(ended.stdout)


def test_a_meter_that_hangs_holds_up_training_once_and_loses_nothing(data_dir):
    ended = python("""
import threading
from fedgauge import Collector
from fedgauge.collectors import uninterrupted
uninterrupted.run_uninterrupted.__defaults__ = (1,)
answers = threading.Event()
answers.set()
client = Collector("mnist", location="CH", meter=lambda: answers.wait())
answers.clear()
for round in range(1, 21):
    with client.training(round):
        client.sent(round, 1)
answers.set()
while not client.flush(60):
    pass
""")
    assert ended.stderr.count("does not answer") == 1
    assert (report(data_dir)["bytes"]["uplink"], len(events(data_dir, "energy"))) == (20, 20)
