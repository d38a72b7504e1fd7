"""A process that ends inside a span keeps what it had used, and ends as it would have without a collector."""

import signal
import subprocess
import sys

import pytest

from support.environment import python, run_json

# Each meter reading is exact: 1 kWh has been used when the signal comes.
START = """
import ctypes, os, signal, sys, threading, time
from fedgauge import Collector
joules = [0.0]
client = Collector("mnist", location="CH", meter=lambda: joules[0])
def terminate(number=signal.SIGTERM):
    joules[0] += 3.6e6
    os.kill(os.getpid(), number)
"""


def kwh_and_dropouts():
    report = run_json("report", "mnist")
    return pytest.approx(report["energy_kwh"]["training"]), report["dropouts"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_that_kills_still_does_and_the_slice_is_kept(number):
    code = f"{START}with client.training(1):\n try: terminate({number}); print('on')\n finally: print('unwound')"
    assert python(code, expect=-number).stdout == ""
    assert kwh_and_dropouts() == (1, 1)


def test_it_kills_a_process_whose_main_thread_never_leaves_a_call_into_c():
    code = f"""{START}
libc, mutex = ctypes.CDLL(None), ctypes.create_string_buffer(64)
libc.pthread_mutex_lock(mutex)
with client.training(1):
    threading.Timer(0.2, terminate).start()
    libc.pthread_mutex_lock(mutex)
"""
    python(code, expect=-signal.SIGTERM)
    assert kwh_and_dropouts() == (1, 1)


@pytest.mark.parametrize(
    ("handler", "status", "dropouts"),
    [
        ("lambda *_: sys.exit(3)", 3, 1),
        ("lambda *_: os._exit(4)", 4, 0),
        ("lambda *_: (client.close(), os._exit(5))", 5, 0),
        ("lambda n, _: (signal.signal(n, signal.SIG_DFL), os.kill(os.getpid(), n))", -15, 0),
        ("lambda *_: None", 0, 0),
        ("signal.SIG_IGN", 0, 0),
    ],
)
def test_the_programs_own_handler_decides_how_it_ends(handler, status, dropouts):
    code = f"""{START}
signal.signal(signal.SIGTERM, own := {handler})
with client.training(1):
    terminate()
assert signal.getsignal(signal.SIGTERM) is own
"""
    python(code, expect=status)
    assert kwh_and_dropouts() == (1, dropouts)


def test_a_library_that_handles_the_signal_inside_a_span_sees_the_default_and_is_left_in_charge():
    python(f"""{START}
with client.training(1):
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    before = signal.signal(signal.SIGTERM, lambda *_: signal.signal(signal.SIGTERM, before))
    assert before is signal.SIG_DFL
    terminate()
    with client.evaluation(1):
        time.sleep(0.6)  # the watch looks twice
    signal.signal(signal.SIGTERM, print)
assert (signal.getsignal(signal.SIGTERM), signal.set_wakeup_fd(-1)) == (print, -1)
""")
    assert kwh_and_dropouts() == (1, 0)


def test_a_handler_that_was_set_in_c_and_an_event_loops_socket_are_left_alone():
    ended = python(f"""{START}
import asyncio, faulthandler
faulthandler.register(signal.SIGTERM)
async def main():
    hung_up = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hung_up.set)
    with client.training(1):
        terminate()
        os.kill(os.getpid(), signal.SIGHUP)
        await hung_up.wait()
asyncio.run(main())
""")
    assert "most recent call first" in ended.stderr
    assert kwh_and_dropouts() == (1, 0)


def test_a_child_that_is_terminated_as_it_starts_dies_alone():
    python(f"""{START}
import multiprocessing
with client.training(1):
    joules[0] += 3.6e6
    for _ in range(20):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
        child.start()
        child.terminate()
        child.join()
        assert child.exitcode == -signal.SIGTERM
    time.sleep(0.6)  # the watch looks twice
""")
    assert kwh_and_dropouts() == (1, 0)


def test_an_exit_keeps_the_span_that_another_thread_has_open():
    python(f"""{START}
inside = threading.Event()
def train():
    with client.training(1):
        joules[0] += 3.6e6
        inside.set()
        time.sleep(600)
threading.Thread(target=train, daemon=True).start()
inside.wait()
""")
    assert kwh_and_dropouts() == (1, 0)


def test_a_signal_from_outside_at_any_instant_kills_and_loses_no_span_that_ended():
    code = f"""{START}
while True:
    with client.training(1):
        joules[0] += 3.6e6
    os.write(1, b".")
"""
    ended = 0
    for spans in (1, 3, 10, 30):
        with subprocess.Popen([sys.executable, "-P", "-c", code], stdout=subprocess.PIPE) as child:
            ended += len(child.stdout.read(spans))
            child.terminate()
            ended += len(child.stdout.read())
        assert child.returncode == -signal.SIGTERM
    assert ended <= round(run_json("report", "mnist")["energy_kwh"]["training"]) <= ended + 4
