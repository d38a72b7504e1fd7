"""How long the views of a long run take to load in Chromium, against those of a short one.

.venv/bin/python benchmarks/views.py [ROUNDS]
"""

import shutil
import sys
import time
from collections.abc import Callable
from itertools import islice
from statistics import median

from playwright.sync_api import Browser, sync_playwright
from rescoring import records
from rig import FEDGAUGE, Deployment, deployment, figure, servers, show

from fedgauge.infra.stack.local import LocalStack

_SHORT = 1000
_REPEATS = 9
_ZOOMED = 140
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
# The time from the start of the navigation to the first frame in which the charts have their points.
_DRAWN = """new Promise((done) => {
  const look = () => charts ? done([performance.now(), charts.scores.data[0].at(-1)]) : requestAnimationFrame(look);
  requestAnimationFrame(look);
})"""


def _load_ms(browser: Browser, address: str, last_round: int) -> float:
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(address)
        milliseconds, drawn_up_to = page.evaluate(_DRAWN)
    if drawn_up_to != last_round:
        raise AssertionError(f"{address} ends at round {drawn_up_to}.")
    return milliseconds


def _routes_ms(deployed: Deployment, name: str) -> float:
    began = time.perf_counter()
    for route in ("report", "trend", "sites"):
        deployed.get(f"{name}/{route}")
    return 1000 * (time.perf_counter() - began)


def _compare(view: str, load: Callable[[int], float], rounds: int, most: float | None = 2) -> list[dict]:
    short, long = map(median, zip(*((load(_SHORT), load(rounds)) for _ in range(_REPEATS)), strict=True))
    return [
        figure(f"{view}: {_SHORT:,} rounds", short, "ms"),
        figure(f"{view}: {rounds:,} rounds over that", long / short, "ratio", most=most),
    ]


def _views(store: str, stack: LocalStack | None, rounds: int) -> list[dict]:
    with deployment(stack) as deployed, sync_playwright() as playwright:
        deployed.serve("up")
        for count in (_SHORT, rounds):
            waiting = records(count, str(count))
            while piece := list(islice(waiting, 30_000)):
                deployed.produce([(str(count), record.payload) for record in piece])
        deployed.wait(lambda: deployed.pipeline.settled(scores=True), step=2)
        for count in (_SHORT, rounds):
            deployed.get(f"{count}/incidents")  # which the service is still looking for, after a backlog
            if deployed.start(*FEDGAUGE, "report", count, "--html", f"{count}.html", url=deployed.url).wait():
                raise RuntimeError((deployed.folder / "log").read_text()[-3000:])

        with playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET) as browser:

            def whole(count: int) -> float:
                return _load_ms(browser, f"{deployed.url}/#{count}", count)

            def zoomed(count: int) -> float:
                last = count // 2
                return _load_ms(browser, f"{deployed.url}/#{count}?first={last - _ZOOMED + 1}&last={last}", last)

            def saved(count: int) -> float:
                return _load_ms(browser, (deployed.folder / f"{count}.html").as_uri(), count)

            return [
                *_compare(f"{store}: the page", whole, rounds),
                *_compare(f"{store}: {_ZOOMED} rounds of it", zoomed, rounds),
                *_compare(f"{store}: the saved report", saved, rounds),
                *_compare(f"{store}: the page's routes alone", lambda n: _routes_ms(deployed, str(n)), rounds, None),
            ]


def measure(rounds: int = 100_000) -> list[dict]:
    """Measure the views over the embedded store and over InfluxDB, and return the figures."""
    embedded = _views("embedded", None, rounds)
    with servers() as stack:
        return embedded + _views("InfluxDB", stack, rounds)


if __name__ == "__main__":
    show(measure(*map(int, sys.argv[1:2])))
