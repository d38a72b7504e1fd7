"""What stragglers, late events and restarts cost in long runs. See docs/performance.md."""

import time
from collections.abc import Callable
from contextlib import suppress
from statistics import median

from load import Federation
from rig import FEDGAUGE, Deployment, cpu_seconds, deployment, figure, servers, show

from fedgauge.infra.stack.local import LocalStack

SHORT, LONG, LONGEST = 1_000, 10_000, 100_000
STRAGGLING_ROUNDS, BEHIND = 20, 100
TURNS = 3
_ROUNDS_PER_PIECE = 5_000


def measure() -> list[dict]:
    """Measure all three, embedded and on the cluster, and return the figures."""
    with servers() as stack:
        return _figures("embedded", None) + _figures("cluster", stack)


class _Services:
    """The processor and the scoring service."""

    def __init__(self, deployed: Deployment) -> None:
        self._deployed = deployed
        self._processor, self._service = deployed.start(*FEDGAUGE, "process"), deployed.serve("serve")

    def grow(self, federation: Federation, rounds: int) -> None:
        """Bring a run to so many rounds, all scored and with their incidents found."""
        while federation.rounds < rounds:
            self._send(federation, federation.next_rounds(min(_ROUNDS_PER_PIECE, rounds - federation.rounds)))
        self._wait_until_scored(federation)

    def cost(self, federation: Federation, payloads: list[bytes]) -> float:
        """Both services' CPU time, from sending some batches until the scores and incidents have taken them in."""
        start = self._cpu_seconds()
        self._send(federation, payloads)
        self._wait_until_scored(federation)
        return self._cpu_seconds() - start

    def first_report(self, federation: Federation) -> tuple[float, float]:
        """Kill and restart the service. Returns the seconds until it gives a report, and those of the request."""
        self._deployed.kill(self._service)
        start = time.perf_counter()
        self._service = self._deployed.serve("serve")
        self._deployed.wait(self._answers, 0.02)
        asked = time.perf_counter()
        if self._deployed.get(f"{federation.name}/report")["rounds"] != federation.rounds:
            raise RuntimeError("The first report lacks rounds.")
        return time.perf_counter() - start, time.perf_counter() - asked

    def _send(self, federation: Federation, payloads: list[bytes]) -> None:
        self._deployed.produce([(federation.name, payload) for payload in payloads])

    def _wait_until_scored(self, federation: Federation) -> None:
        series = self._deployed.pipeline.series

        def is_scored() -> bool:
            # From the store, since asking the service would add to its work.
            last = series.last_score(federation.name, "default")
            kwh = last and sum(last.cumulative.energy_kwh[phase] for phase in ("training", "aggregation"))
            return last is not None and not last.open and abs(kwh - federation.kwh) < 1e-9 * federation.kwh

        self._deployed.wait(is_scored, 0.02)
        self._deployed.get(f"{federation.name}/incidents")

    def _answers(self) -> bool:
        with suppress(OSError):
            return bool(self._deployed.ask("scope"))
        return False

    def _cpu_seconds(self) -> float:
        return cpu_seconds(self._processor) + cpu_seconds(self._service)


def _figures(kind: str, stack: LocalStack | None) -> list[dict]:
    short, long = Federation("short", 1), Federation("long", 1)
    with deployment(stack) as deployed:
        services = _Services(deployed)
        services.grow(short, SHORT)
        services.grow(long, LONG)

        straggling = {short: 0.0, long: 0.0}
        for _ in range(STRAGGLING_ROUNDS):
            for run in straggling:
                straggling[run] += services.cost(run, [*run.next_round(), *run.late(run.rounds - BEHIND)])

        def read() -> None:
            for _ in deployed.pipeline.series.rounds(long.name):
                pass

        late, reading = zip(*((services.cost(long, long.late(1)), _own_cpu(read)) for _ in range(TURNS)), strict=True)

        services.grow(long, LONGEST)
        time.sleep(12)  # for the service to cache the incidents, as it has long since in a run of weeks
        turns = [[services.first_report(run) for run in (short, long)] for _ in range(TURNS)]
        deployed.check(long)

    figures = [
        figure(f"{kind}: a round with a straggler, at {rounds:,} rounds", seconds / STRAGGLING_ROUNDS, "CPU-s")
        for rounds, seconds in zip((SHORT, LONG), straggling.values(), strict=True)
    ]
    figures += [
        figure(f"{kind}: the same, long / short", straggling[long] / straggling[short], "times", most=1.5),
        figure(f"{kind}: a late event for round 1 of {LONG:,}", median(late), "CPU-s"),
        figure(f"{kind}: reading those rounds", median(reading), "CPU-s"),
        figure(f"{kind}: late event / reading", median(late) / median(reading), "times", most=5),
    ]
    for index, what in enumerate(("from the start of the service", "the request alone")):
        few, many = (median(turn[run][index] for turn in turns) for run in range(2))
        figures += [
            figure(f"{kind}: first report of {SHORT:,} rounds, {what}", few, "s"),
            figure(f"{kind}: first report of {LONGEST:,} rounds, {what}", many, "s"),
            figure(f"{kind}: first report, long / short, {what}", many / few, "times", most=2),
        ]
    return figures


def _own_cpu(work: Callable[[], None]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


if __name__ == "__main__":
    show(measure())
