"""Runs with known waiting, and a statement's sum done again by a reader who has only its factors."""

import math
import re

import pytest
from markdown_it import MarkdownIt

from fedgauge.scoring.scoreboard import Scoreboard
from support.batches import Run, energy, event, grid, hardware, transfer
from support.memory import Memory

PARTS = ("computing", "communication", "idle", "embodied")
SCENARIOS = ("low", "value", "high")
XEON = {"kind": "cpu", "name": "Intel(R) Xeon(R) Gold 6330 CPU @ 2.00GHz"}
HOUR = 3600


def work(number, seconds, watts=100, *, end=None, processors=(XEON,), g_per_kwh=400, region="DE", machine=None, **more):
    """The events of a span that ends `end` seconds into its round, by default when it would have begun with it."""
    end = seconds if end is None else end
    equipment = event("hardware", number, end, processors=list(processors)) | ({"machine": machine} if machine else {})
    span = energy(number, watts * seconds / 3.6e6, second=end, seconds=seconds, **more)
    return equipment, grid(number, g_per_kwh, region), span


def hospitals(federation="mnist", rounds=6, names=("bern", "lagos", "oslo")):
    """Three sites on three grids and a server. The second site is slow, and accuracy is flat from round 4."""
    run = Run(federation)
    gpus = {"kind": "gpu", "name": "NVIDIA A100", "count": 2}
    for number in range(1, rounds + 1):
        run.add("server", event("round_start", number, selected=["c0", "c1", "c2"]))
        metered = {"id": "m0", "idle_watts": 80 + number, "idle_source": "measured"}
        own = {"id": "m2", "embodied_kg": 968, "lifespan_years": 5}
        spans = [
            work(number, 10, 600, processors=(XEON, gpus), g_per_kwh=33, region="CH", machine=metered, samples=500),
            (hardware(number), *work(number, 50, 30, g_per_kwh=520, region="NG", method="cpu_time", samples=80)[1:]),
            work(number, 12, 300, g_per_kwh=28, region="NO", machine=own, method="declared", samples=420),
        ]
        for index, (name, events) in enumerate(zip(names, spans, strict=True)):
            run.add(f"c{index}", *events, transfer(number, 10**6), name=name)
        run.add(
            "server",
            *work(number, 1, 200, end=52, phase="aggregation"),
            transfer(number, 3 * 10**6, "downlink"),
            event("evaluation", number, 53, accuracy=min(0.9, 0.5 + number / 10)),
            event("round_end", number, 55),
        )
    run.add("server", event("finish", rounds, 56))
    return run


def statement_of(run, federation="mnist", **options):
    memory = run if isinstance(run, Memory) else Memory().feed(run.batches if isinstance(run, Run) else run)
    return Scoreboard(memory, memory.scorer).statement(federation, **options)


def close(expected, rel=1e-9):
    return None if expected is None else pytest.approx(expected, rel=rel, abs=0)


def totals(footprint):
    """Each part's grams in each scenario, with 0 for a part that was not measured."""
    return {(part, one): (footprint[f"{part}_g"] or {}).get(one, 0) for part in (*PARTS, "total") for one in SCENARIOS}


def redone(factors, terms):
    """The same from factors by their labels, and from terms as (part, the labels to multiply, those to divide by)."""
    sums = dict.fromkeys(((part, one) for part in (*PARTS, "total") for one in SCENARIOS), 0)
    for part, above, below in terms:
        for one in SCENARIOS:
            grams = math.prod(factors[name][one] for name in above) / math.prod(factors[name][one] for name in below)
            sums[part, one] += grams
            sums["total", one] += grams
    return sums


def redone_from_json(footprint):
    factors = {factor["name"]: factor for factor in footprint["factors"]}
    return redone(factors, [(term["part"], term["multiply"], term["divide"]) for term in footprint["terms"]])


def redone_from_tables(rows):
    """From the cells of a printed statement's tables."""
    factors = {r[0]: dict(zip(SCENARIOS, map(float, r[2:5]), strict=True)) for r in rows if re.fullmatch(r"F\d+", r[0])}
    formulas = [(row[0], *row[2].partition("/")[::2]) for row in rows if row[0] in PARTS]
    return redone(factors, [(part, *(re.findall(r"F\d+", side) for side in sides)) for part, *sides in formulas])


def rendered(markdown):
    """Markdown as a code host shows it, raw HTML allowed."""
    return MarkdownIt("commonmark", {"html": True}).enable(["table", "strikethrough"]).render(markdown)
