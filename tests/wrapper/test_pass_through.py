"""A command under `fedgauge run` has the streams, terminal and signals that it would have alone."""

import os
import random
import select
import shlex
import signal
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE

import psutil
import pytest

from support.environment import FEDGAUGE, eventually, run_json

pytestmark = pytest.mark.full  # each needs a new interpreter, with streams and a session of its own

PATTERN = ("--round-pattern", r"Round (\d+)")
both_ways = pytest.mark.parametrize("options", [(), PATTERN], ids=["plain", "with a pattern"])


@pytest.fixture(autouse=True)
def located(monkeypatch):
    monkeypatch.setenv("FEDGAUGE_LOCATION", "CH")


def wrapped(options, code):
    return [*FEDGAUGE, "run", "f", *options, "--", sys.executable, "-S", "-c", code]


@contextmanager
def started(command, **arguments):
    """In a process group of its own, as a shell starts a job."""
    arguments = {"process_group": 0} | arguments
    with subprocess.Popen(command, bufsize=0, **arguments) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def read_until(descriptor, ending):
    found = b""
    while not found.endswith(ending):
        assert select.select([descriptor], [], [], 60)[0], found
        byte = os.read(descriptor, 1)
        assert byte, found
        found += byte
    return found


def line(process):
    return read_until(process.stdout.fileno(), b"\n").decode().strip()


@both_ways
def test_any_bytes_pass_in_and_out_on_their_own_streams(options):
    data = b"Round 1\r\n" + random.Random(1).randbytes(3_000_000)
    code = (
        "import sys; data = sys.stdin.buffer.read(); sys.stdout.buffer.write(data); sys.stderr.buffer.write(data[::-1])"
    )
    done = subprocess.run(wrapped(options, code), input=data, capture_output=True, timeout=120)
    assert (done.returncode, done.stdout == data, done.stderr == data[::-1]) == (0, True, True)


def test_two_streams_into_one_file_keep_their_order():
    code = "import os\nprint('Round 1')\nfor n in range(2000): os.write(1 + n % 2, b'%d\\n' % n)"
    with Path("log").open("w") as log:
        subprocess.run(wrapped(PATTERN, code), stdout=log, stderr=log, check=True, timeout=120)
    assert Path("log").read_text().splitlines() == ["Round 1", *map(str, range(2000))]


def test_without_a_pattern_the_command_inherits_just_what_it_would_alone():
    def ignore_and_block():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        os.close(0)

    env = {name: value for name, value in os.environ.items() if not name.startswith(("LC_", "LANG"))}
    code = (
        "import os; print([(n, os.path.realpath(f'/dev/fd/{n}')) for n in range(99) if os.path.exists(f'/dev/fd/{n}')])"
    )
    for command in (["grep", "^Sig[BIC]", "/proc/self/status"], ["env"], [sys.executable, "-c", code]):
        seen = []
        for before in ([], [*FEDGAUGE, "run", "f", "--"]):
            with Path("out").open("w") as out, Path("extra").open("w") as extra:
                streams = {"stdout": out, "stderr": subprocess.DEVNULL, "pass_fds": [extra.fileno()]}
                subprocess.run([*before, *command], env=env, preexec_fn=ignore_and_block, check=True, **streams)
            seen.append(Path("out").read_text())
        assert seen[0]
        assert seen[0] == seen[1]


@both_ways
def test_a_stream_that_the_command_closes_is_closed(options):
    code = "import os, sys; print('Round 1', flush=True); os.close(1); sys.stdin.read(); os._exit(5)"
    with started(wrapped(options, code), stdin=PIPE, stdout=PIPE) as process:
        assert line(process) == "Round 1"
        assert select.select([process.stdout], [], [], 60)[0]
        assert process.stdout.read() == b""
        process.stdin.close()
        assert process.wait(60) == 5


@both_ways
def test_a_reader_that_leaves_ends_the_command_by_sigpipe(options):
    with started([*FEDGAUGE, "run", "f", *options, "--", "yes", "Round 1"], stdout=PIPE) as process:
        assert line(process) == "Round 1"
        process.stdout.close()
        assert process.wait(60) == -signal.SIGPIPE


def test_a_slow_reader_gets_all_that_an_ended_command_wrote():
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    code = "print('Round 1', 'x' * 100_000); open('written', 'w')"
    with started(wrapped(PATTERN, code), stdout=writer) as process, os.fdopen(reader, "rb") as output:
        os.close(writer)
        eventually(Path("written").exists)
        assert len(output.read()) == 100_009
        assert process.wait(60) == 0


def test_output_that_cannot_be_written_is_reported():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            wrapped(PATTERN, "print('Round 1'); print('more')"), stdout=full, stderr=PIPE, timeout=120
        )
    assert (done.returncode, done.stderr.count(b"No space left on device")) == (0, 1)


def test_the_tee_of_a_process_substitution_is_no_part_of_the_command():
    command = shlex.join([*FEDGAUGE, "run", "f", "--", "echo", "hello"])
    done = subprocess.run(["bash", "-c", f"exec {command} > >(tee log)"], capture_output=True, timeout=120)
    assert (done.stdout, done.stderr) == (b"hello\n", b"")


# The highest signal is passed on last, so that its line shows that no other is still on its way.
LISTENER = """
import os, signal
watched = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2,
           signal.SIGWINCH, signal.SIGALRM, signal.SIGRTMAX}
signal.pthread_sigmask(signal.SIG_BLOCK, watched)
print("Round 1", os.getpid(), flush=True)
while True:
    try:
        print(signal.Signals(signal.sigwait(watched)).name, flush=True)
    except BrokenPipeError:
        break
"""


def wait_for_witness(pid):
    eventually(lambda: len(psutil.Process(pid).children()) == 2)


@both_ways
def test_each_signal_arrives_once_whether_sent_to_the_wrapper_or_to_its_group(options):
    with started(wrapped(options, LISTENER), stdout=PIPE) as process:
        line(process)
        wait_for_witness(process.pid)
        for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGWINCH", "SIGALRM"):
            for send in (os.killpg, os.kill):
                send(process.pid, signal.Signals[name])
                assert line(process) == name
                os.kill(process.pid, signal.SIGRTMAX)
                assert line(process) == "SIGRTMAX"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_kills_the_command_loses_no_energy(number):
    with started([*FEDGAUGE, "run", "f", "--", "sh", "-c", "echo up; exec sleep 600"], stdout=PIPE) as process:
        line(process)
        process.send_signal(number)
        assert process.wait(60) == -number
    assert run_json("report", "f")["emissions_g"]["training"] > 0


def test_kill_9_ends_the_command_too():
    with started(wrapped((), LISTENER), stdout=PIPE) as process:
        line(process)
        wait_for_witness(process.pid)
        children = psutil.Process(process.pid).children()
        process.kill()
        eventually(lambda: not any(map(is_alive, children)))


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != "zombie"
    return False


def test_a_command_that_is_stopped_alone_goes_on_with_its_output():
    with started(wrapped(PATTERN, LISTENER), stdout=PIPE) as process:
        command = psutil.Process(int(line(process).split()[-1]))
        command.suspend()
        eventually(lambda: command.status() == "stopped")
        command.resume()
        process.terminate()
        assert line(process) == "SIGTERM"


@contextmanager
def shell_on_a_terminal():
    keyboard, screen = os.openpty()
    termios.tcsetwinsize(screen, (30, 100))
    env = os.environ | {"PS1": "ready> ", "TERM": "dumb", "HISTFILE": os.devnull}
    command = ["bash", "--norc", "--noediting", "-i"]
    with started(command, env=env, process_group=None, preexec_fn=lambda: os.login_tty(screen)) as shell:
        os.close(screen)
        try:
            read_until(keyboard, b"ready> ")
            yield shell, keyboard
        finally:
            for left in psutil.Process(shell.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    left.kill()
            os.close(keyboard)


ON_A_TERMINAL = """
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGWINCH, signal.SIGRTMAX})
print("Round 1", [os.isatty(n) for n in range(3)], tuple(os.get_terminal_size(1)))
print("got", input())
while os.get_terminal_size(1) != (120, 40):
    signal.sigwait({signal.SIGWINCH})
print("resized")
print("first", signal.sigwait({signal.SIGINT}).name)
print("second", int(signal.sigwait({signal.SIGINT, signal.SIGRTMAX})))
print("got", input())
sys.exit(9)
"""


@both_ways
def test_on_a_terminal_typing_resizing_ctrl_c_and_ctrl_z_work_as_without_us(options):
    Path("job.py").write_text(ON_A_TERMINAL)
    with shell_on_a_terminal() as (shell, keyboard):
        os.write(
            keyboard, shlex.join([*FEDGAUGE, "run", "f", *options, "--", sys.executable, "job.py"]).encode() + b"\n"
        )
        read_until(keyboard, b"Round 1 [True, True, True] (100, 30)\r\n")
        (wrapper,) = psutil.Process(shell.pid).children()
        wait_for_witness(wrapper.pid)
        os.write(keyboard, b"hello\n")
        read_until(keyboard, b"got hello\r\n")
        termios.tcsetwinsize(keyboard, (40, 120))
        read_until(keyboard, b"resized\r\n")

        os.write(keyboard, b"\x03")
        read_until(keyboard, b"first SIGINT\r\n")
        wrapper.send_signal(signal.SIGRTMAX)
        assert read_until(keyboard, b"\r\n") == b"second %d\r\n" % signal.SIGRTMAX

        for _ in range(2):
            os.write(keyboard, b"\x1a")
            assert b"Stopped" in read_until(keyboard, b"ready> ")
            (command,) = [one for one in wrapper.children() if "job.py" in one.cmdline()]
            assert command.status() == "stopped"
            os.write(keyboard, b"fg; echo status $?\n")
            eventually(lambda: command.status() != "stopped")  # noqa: B023
        os.write(keyboard, b"again\n")
        read_until(keyboard, b"got again\r\n")
        read_until(keyboard, b"status 9\r\n")
