"""How soon incidents are found, how rarely one is false, and what watching costs. See docs/incidents.md."""

import gc
import math
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import chain
from random import Random
from statistics import median

from load import Federation
from rig import FEDGAUGE, cpu_seconds, deployment, figure, servers, show
from simulated import AT_ONE_SITE, FAULTS, Simulation

from fedgauge.infra.stack.local import LocalStack
from fedgauge.model.events import parse_batch
from fedgauge.model.readings import Reading
from fedgauge.model.rows import PackedRow, RoundRow
from fedgauge.pieces import in_pieces
from fedgauge.scoring.incidents.watch import Watch
from fedgauge.scoring.incidents.watcher import Watcher
from fedgauge.stream_processor.process import process
from fedgauge.text import counted

# The detectors were tuned on the seeds of "tuning", and have never been on these.
SEEDS = "held-out"
CASES_PER_FAULT = 100
QUIET_RUNS, QUIET_ROUNDS = 60, 1500
SMALL_FACTORS, CASES_PER_FACTOR = (1.5, 2.0, 2.5), 40
HIGH_NOISE = 0.5
SOON = 5
# For the CPU time: clients, turns that are a second or more apart, and the rounds that are sent at once in a turn.
LOADS = [(1, 30, 1), (30, 30, 1), (1000, 30, 1), (1, 5, 1000), (30, 5, 400), (1000, 5, 20)]

Rounds = list[tuple[RoundRow, list[bytes]]]


@dataclass(frozen=True)
class Outcome:
    """What the detectors made of one simulation. A delay counts the onset as 1, and is infinite for a miss."""

    simulation: Simulation
    quiet_rounds: int
    false_warnings: int
    turns: float = math.inf
    rounds: float = math.inf
    names_culprit: bool = False
    incidents: int = 0
    excess_g: float = 0.0


class _Store(dict):
    set = dict.__setitem__

    def delete(self, key: str) -> None:
        self.pop(key, None)


def stored(simulation: Simulation, most: int) -> Rounds:
    """The rounds that the real processor stores for a simulation, each with its sites' packed rows."""
    store, rows, sites = _Store(), {}, defaultdict(dict)
    for piece in in_pieces(chain.from_iterable(simulation.rounds(most)), lambda _: 1, 2000):
        arrivals = ((parse_batch(payload), 0, store) for payload in piece)
        for first in arrivals:
            for row in process(chain([first], arrivals), 2.24e-10):
                if isinstance(row, RoundRow):
                    rows[row.round] = row
                elif isinstance(row, PackedRow):
                    sites[row.round][row.key] = row.doc
    return [(rows[number], [doc for _, doc in sorted(sites[number].items())]) for number in sorted(rows)]


def outcome(simulation: Simulation, rounds: Rounds) -> Outcome:
    """Watch a simulation's rounds one by one."""
    watch, quiet, false, found = Watch(), 0, set(), {}
    for row, docs in rounds:
        watch.look_at(row, [Reading.unpack(doc) for doc in docs])
        warnings = [one for one in watch.ledger.incidents() if one.severity != "info"]
        if row.round < simulation.onset:
            quiet, false = quiet + 1, false | {one.id for one in warnings}
            continue
        warnings = [one for one in warnings if one.id not in false]
        if not found and (right := [one for one in warnings if one.kind.family == FAULTS[simulation.fault]]):
            found = {
                "turns": sum(turn <= row.round for turn in simulation.turns),
                "rounds": row.round - simulation.onset + 1,
                "names_culprit": right[0].sites[:1] == (f"client/{simulation.culprit}",),
            }
    if found:
        found |= {"incidents": len(warnings), "excess_g": sum(one.excess_g for one in warnings)}
    return Outcome(simulation, quiet, len(false), **found)


def cases(seeds: str, group: str) -> Iterator[tuple]:
    """The arguments of each `Simulation` in a group."""
    if group == "quiet":
        yield from ((f"{seeds}/quiet/{number}",) for number in range(QUIET_RUNS))
    elif group == "large":
        for fault in FAULTS:
            for number in range(CASES_PER_FAULT):
                seed = f"{seeds}/{fault}/{number}"
                yield seed, fault, max(3.0, Random(seed + "/factor").uniform(0, 9))
    else:
        factor, noise = (3.0, HIGH_NOISE) if group == "noisy" else (float(group), None)
        for fault in ("site energy", "energy", "traffic", "site grid")[: 2 if noise else 4]:
            yield from ((f"{seeds}/{group}/{fault}/{one}", fault, factor, noise) for one in range(CASES_PER_FACTOR))


def _run(arguments: tuple) -> Outcome:
    simulation = Simulation(*arguments)
    return outcome(simulation, stored(simulation, QUIET_ROUNDS))


def _percent(name: str, holds: list[bool], **target: float) -> dict:
    return figure(f"{name} ({len(holds):,} cases)", 100 * sum(holds) / len(holds), "%", **target)


def detection(groups: dict[str, list[Outcome]]) -> list[dict]:
    """The figures on what was found, and what was not there to find."""
    large, everything = groups["large"], [*groups["large"], *groups["quiet"]]
    single = [one for one in large if one.simulation.fault in AT_ONE_SITE]
    found = [one for one in large if one.incidents]
    # On a real grid, what a site would have emitted had it stayed is not its earlier level.
    priced = [one for one in found if one.simulation.excess_g and not one.simulation.has_real_grids]
    errors = [abs(one.excess_g / one.simulation.excess_g - 1) for one in priced if abs(one.simulation.excess_g) > 1e-6]
    quiet_rounds, false = sum(one.quiet_rounds for one in everything), sum(one.false_warnings for one in everything)
    figures = [
        _percent("threefold or more: found within 5 rounds that show it", [o.turns <= SOON for o in large], least=99),
        _percent("the same, counting rounds without the faulty site", [one.rounds <= SOON for one in large]),
        _percent("single sites: the right one is named first", [one.names_culprit for one in single], least=95),
        _percent("found: as exactly one incident", [one.incidents == 1 for one in found]),
        figure(f"median error of the excess grams ({len(errors):,} cases)", 100 * median(errors), "%"),
        figure(f"false warnings: {false} in {quiet_rounds:,} rounds", 5000 * false / quiet_rounds, "in 5,000", most=1),
    ]
    for fault in dict.fromkeys(one.simulation.fault for one in large):
        figures.append(_percent(fault, [one.turns <= SOON for one in large if one.simulation.fault == fault]))
    for group in sorted(groups.keys() - {"large", "quiet"}):
        name = f"threefold energy, noise of {HIGH_NOISE}" if group == "noisy" else f"{group} times"
        figures.append(_percent(f"{name}: found within 5", [one.turns <= SOON for one in groups[group]]))
        figures.append(_percent(f"{name}: found within 10", [one.turns <= 10 for one in groups[group]]))
    return figures


def _cost(kind: str, stack: LocalStack | None, clients: int, turns: int, rounds_a_turn: int) -> dict:
    """What watching adds to the rest of the services' CPU time, by doing the same watching here after each turn."""
    federation, watcher, watching = Federation("watched", clients), Watcher(), 0.0
    with deployment(stack) as deployed:
        series, services = deployed.pipeline.series, [deployed.start(*FEDGAUGE, "process"), deployed.serve("serve")]

        def feed(run: Federation, count: int) -> None:
            deployed.produce([(run.name, payload) for payload in run.next_rounds(count)])
            deployed.wait(lambda: any(not row.open for row in series.scores(run.name, "default", run.rounds)))

        feed(Federation("warm-up", 1), 20)
        before = sum(map(cpu_seconds, services))
        for _ in range(turns):
            next_turn_at = time.monotonic() + 1
            feed(federation, rounds_a_turn)
            (totals,) = (row for row in series.federations() if row.federation == federation.name)
            start = time.process_time()
            watcher.changed(federation.name, federation.rounds - rounds_a_turn + 1)
            if watcher.record(totals, series).round != federation.rounds:
                raise RuntimeError("Not every round was watched.")
            watching += time.process_time() - start
            time.sleep(max(0, next_turn_at - time.monotonic()))
        deployed.get(f"{federation.name}/incidents")  # so that the service has watched it all too
        total = sum(map(cpu_seconds, services)) - before
        deployed.check(federation)
    how = "live" if rounds_a_turn == 1 else "from a backlog"
    name = f"{kind}, {counted(clients, 'client')}, {how}: CPU time that watching adds"
    return figure(name, 100 * watching / (total - watching), "%", most=15)


def costs() -> list[dict]:
    """The figures on CPU time."""
    gc.set_threshold(300_000, 1, 10)  # as in the services
    with servers() as stack:
        kinds = (("embedded", None), ("cluster", stack))
        return [_cost(kind, stores, *load) for kind, stores in kinds for load in LOADS]


def measure(seeds: str = SEEDS) -> list[dict]:
    """Run the services and every simulation, and return the figures."""
    cost_figures = costs()  # while this process's memory is as small as a service's
    with ProcessPoolExecutor() as pool:
        names = ("large", "quiet", "noisy", *map(str, SMALL_FACTORS))
        groups = {group: list(pool.map(_run, cases(seeds, group))) for group in names}
    return detection(groups) + cost_figures


if __name__ == "__main__":
    show(measure(*sys.argv[1:]))
