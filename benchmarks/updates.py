"""The check of updates: its time and memory beside a plain average, and its flags in real training.

.venv/bin/python benchmarks/updates.py [cost | flags]

`cost` needs 5 GB of memory.
"""

import itertools
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from contextlib import closing
from statistics import median

import numpy as np
from digit_federations import BATCHES, SPLITS, Federation, Model, persistent, replaying, scaling
from rig import figure, show

from fedgauge import Collector
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.settings import load_settings

_REPEATS = 7
_HONEST_ROUNDS, _FAULTY_ROUNDS = 300, 20
# The guards' thresholds were chosen on seeds below this one.
_FIRST_SEED = 2000


def _average(replies: dict[int, Model]) -> Model:
    """The quickest plain average: unweighted, and added up in place."""
    first, *others = replies.values()
    total = [layer.copy() for layer in first]
    for reply in others:
        for into, layer in zip(total, reply, strict=True):
            into += layer
    for into in total:
        into /= len(replies)
    return total


def _seconds(work: Callable[[], object]) -> tuple[float, float]:
    """By the clock, and of CPU time."""
    clock, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - clock, time.process_time() - cpu


def _cost(sites: int, sizes: list[int], *, has_target: bool = True) -> list[dict]:
    random, rounds = np.random.default_rng(0), itertools.count(1)
    before = [random.standard_normal(size, np.float32) for size in sizes]
    replies = {
        site: [layer + 0.01 * random.random(len(layer), np.float32) for layer in before] for site in range(sites)
    }
    replies[0] = [layer.copy() for layer in before]
    replies[1][-1][-1] = np.nan
    with tempfile.TemporaryDirectory() as folder:
        with Collector("bench", role="server", location="CH", data_dir=folder, url="") as server:

            def check() -> None:
                server.updates(next(rounds), before, replies)

            tracemalloc.start()
            check()
            check()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            turns = [(*_seconds(check), *_seconds(lambda: _average(replies))) for _ in range(_REPEATS)]
        # A figure counts only if the work was done.
        with closing(open_pipeline(load_settings(data_dir=folder, url=""))) as pipeline:
            pipeline.catch_up(scores=False)
            last = pipeline.series.site_rounds("bench", _REPEATS + 2, _REPEATS + 2)
            flags = sorted(work.remarks.update_flags for work in last if work.remarks)
    if flags != [[]] * (sites - 2) + [["broken"], ["idle"]]:
        raise AssertionError("The stored flags are not those of the updates.")
    clock, cpu, plain_clock, plain_cpu = map(median, zip(*turns, strict=True))
    name = f"{sites:,} sites, {sum(sizes):,} parameters in {len(sizes)} arrays"
    return [
        figure(f"{name}: time over a plain average's", clock / plain_clock, "ratio", most=2 if has_target else None),
        figure(f"{name}: the same in CPU time", cpu / plain_cpu, "ratio"),
        figure(f"{name}: one check", clock, "s"),
        figure(f"{name}: extra memory", peak / 1e6, "MB", most=200 if has_target else None),
    ]


def cost() -> list[dict]:
    """Time and memory for a large model, in two layouts, and for a large federation."""
    layered = [199_500, 500] * 50
    return _cost(100, [10_000_000]) + _cost(100, layered) + _cost(5000, [100_000], has_target=False)


def flags() -> list[dict]:
    """How often honest federations get lasting flags, and how often a faulty site gets them."""
    sizes = [(4, None), (5, None), (10, None), (20, 6)]
    plans = itertools.product(SPLITS, sizes, BATCHES, (0.02, 0.5))
    federations = [
        Federation(split, sites, batches, rate, seed % 3 == 0, selected, 0.02 * (seed % 7 == 0), seed)
        for seed, (split, (sites, selected), batches, rate) in enumerate(plans, _FIRST_SEED)
    ]
    honest = [federation.flags(_HONEST_ROUNDS) for federation in federations]
    checks = [flags for found in honest for site in found.values() for flags in site]
    figures = [
        figure(
            f"honest federations with a lasting flag, of {len(honest)}",
            sum(bool(persistent(one)) for one in honest),
            "",
        ),
        figure(f"honest updates with a flag, of {len(checks):,}", sum(map(bool, checks)), ""),
    ]
    faults = {
        "no update": lambda: scaling(0),
        "replay": replaying,
        "-10 times": lambda: scaling(-10),
        "-1 times": lambda: scaling(-1),
    }
    for name, make in faults.items():
        for group, splits in {"alike": SPLITS[:2], "skewed": SPLITS[2:]}.items():
            chosen = [one for one in federations if one.split in splits and not one.selected]
            named = [persistent(one.flags(_FAULTY_ROUNDS, make())) for one in chosen]
            title = f"{name}, {len(chosen)} federations with {group} classes"
            figures.append(figure(f"{title}: the site is named", sum(0 in sites for sites in named), ""))
            figures.append(figure(f"{title}: another is named", sum(bool(sites - {0}) for sites in named), ""))
    return figures


def measure() -> list[dict]:
    """Measure the cost and the flags, and return the figures."""
    return cost() + flags()


if __name__ == "__main__":
    show({"cost": cost, "flags": flags}[sys.argv[1]]() if sys.argv[1:] else measure())
