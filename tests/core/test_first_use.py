"""pydantic's `defer_build` is not thread-safe: of two threads that use a model first, one can fail."""

from support.batches import Run, payload
from support.environment import python

UNBUILT = """
import gc, importlib, pathlib, pkgutil, pydantic, fedgauge

for found in pkgutil.walk_packages(fedgauge.__path__, "fedgauge."):
    if "pydantic" in pathlib.Path(found.module_finder.find_spec(found.name).origin).read_text():
        importlib.import_module(found.name)
for one in gc.get_objects():
    if type(one) is pydantic.TypeAdapter:
        print(one.pydantic_complete, "an adapter")
    elif type(one) is type(pydantic.BaseModel) and one.__module__.startswith("fedgauge."):
        print(one.__pydantic_complete__, one.__name__)
"""

# Each trial is a fork of a process that has parsed nothing.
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


def test_every_model_is_built_when_it_is_imported():
    found = set(python(UNBUILT).stdout.splitlines())
    assert {"True Batch", "True Settings", "True Note", "True an adapter"} <= found
    assert [line for line in found if not line.startswith("True")] == []


def test_threads_that_parse_the_first_batches_at_once_all_get_them_whole():
    assert python(f"PAYLOAD = {payload(Run().round(1)[0])!r}{TRIALS}").stdout.split() == ["0"] * 3
