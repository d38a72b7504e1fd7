from support.batches import Run, payload
from support.environment import python

# Schemas are built on first use, so each trial is a fork of a process that has used none.
TRIALS = """
import os, sys, threading, time
from fedgauge.model.events import Batch, parse_batch

def trial():
    sys.setswitchinterval(1e-4)
    parsed = []
    threads = [threading.Thread(target=lambda: parsed.append(parse_batch(PAYLOAD))) for _ in range(4)]
    for thread in threads:
        thread.start()
        time.sleep(0.002)
    for thread in threads:
        thread.join()
    return [type(one) for one in parsed] == [Batch] * 4

for _ in range(3):
    if not os.fork():
        os._exit(not trial())
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_threads_that_parse_the_first_batches_at_once_all_get_them_whole():
    assert python(f"PAYLOAD = {payload(Run().round(1)[0])!r}{TRIALS}").stdout.split() == ["0"] * 3
