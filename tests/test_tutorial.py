"""Follows docs/tutorial.md block by block, and compares what happens with what the page shows."""

import doctest
import json
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, suppress
from operator import itemgetter
from pathlib import Path

from fedgauge.infra.services import DEFAULT_PORT
from support.environment import ROOT, eventually, http, run, service

PAGE = (ROOT / "docs/tutorial.md").read_text()
ADDRESS = f"http://127.0.0.1:{DEFAULT_PORT}"
by_name = itemgetter("name")
DONE = "done with this line\n"


def matches(shown, printed):
    """`...` stands for any text, and the widths of columns do not matter."""
    return doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)


def comes_to_show(shown, read):
    """Batches are delivered and scored in the background, and a test is quicker than a reader."""
    with suppress(AssertionError):
        eventually(lambda: matches(shown, read()), seconds=30)
        return
    assert read() == shown


class Reader:
    """The two terminals of someone who follows the page."""

    def __init__(self, cleanup):
        self.cleanup, self.python, self.service = cleanup, None, None

    def enter(self, prompt, line, shown):
        words = shlex.split(line)
        if prompt == ">>>":
            assert self.evaluate(line) == shown
        elif words[0] == "python":
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            self.python = self.cleanup.enter_context(subprocess.Popen([sys.executable, "-u", *words[1:]], **pipes))
            assert self.evaluate("pass") == shown
        elif words == ["fedgauge", "up"]:
            # The page's port may be in use here.
            self.service = self.cleanup.enter_context(service("up", "--port", "0", log=Path("up.log")))
            assert matches(shown, Path("up.log").read_text().replace(self.service.url, ADDRESS))
        else:
            assert words[0] == "fedgauge"
            comes_to_show(shown, lambda: run(*words[1:]).stdout)

    def evaluate(self, line):
        """What the line prints at the Python prompt, errors included."""
        print(f"{line}\nprint(end={DONE!r})", file=self.python.stdin, flush=True)
        printed = ""
        while not printed.endswith(DONE):
            printed += (more := self.python.stdout.readline())
            assert more, printed
        return printed.removesuffix(DONE).replace(">>> ", "")

    def get(self, url):
        return http(url.replace(ADDRESS, self.service.url))[1]


def test_the_tutorial_does_what_it_shows(monkeypatch):
    monkeypatch.delenv("FEDGAUGE_DATA_DIR")
    with ExitStack() as cleanup:
        reader = Reader(cleanup)
        for before, language, text in re.findall(r"([^\n]*)\n\n```(\w+)\n(.*?)```", PAGE, re.DOTALL):
            match language:
                case "sh":  # fedgauge is installed already
                    subprocess.run(text.partition("pip install /path/to/fedgauge\n")[2], shell=True, check=True)
                    assert Path("fedgauge.toml").exists(), "or the test would write to the user's own data folder"
                case "python":
                    Path(re.findall("`(.*?)`", before)[-1]).write_text(text)
                case "console":
                    for step in re.findall(r"^(\$|>>>) (.*)\n((?:(?!\$ |>>> ).*\n)*)", text, re.MULTILINE):
                        reader.enter(*step)
                case "json":
                    url = re.findall("`(.*?)`", before)[-1]
                    # Which alert is the newest depends on when the service happened to look.
                    comes_to_show(text, lambda url=url: json.dumps(sorted(reader.get(url), key=by_name), indent=2))
                case _:
                    raise AssertionError(f"teach this test to run a block of {language}")

        # What the page says in words.
        eventually(lambda: [alert["state"] for alert in reader.get(f"{ADDRESS}/v1/alerts")] == ["resolved"] * 3)
        eventually(lambda: reader.get(f"{ADDRESS}/v1/federations/digits/report")["finished"])
    assert reader.python.returncode == 0
    assert Path("data/log.db").exists()
