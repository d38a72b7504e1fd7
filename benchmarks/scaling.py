"""Ten times the rounds, ten times the clients, and two processors against one. See docs/performance.md."""

import time
from statistics import median

import psutil
from load import Federation
from rig import FEDGAUGE, Deployment, cpu_seconds, deployment, figure, servers, show

from fedgauge.infra.stack.local import LocalStack

FEW, MANY = 10_000, 100_000
ROUNDS_OF_MANY_CLIENTS = 2
FEDERATIONS, THEIR_CLIENTS, THEIR_ROUNDS = 32, 100, 25
_ROUNDS_PER_PIECE = 2_000
_MOST_COST = 1.5
# Anything kept per round would show as several times this. Caches that are still filling explain a little.
_MOST_MEMORY = 1.2
_MB = 1024 * 1024


def measure() -> list[dict]:
    """Measure the cost of more rounds, clients and processors, and return the figures."""
    with servers() as stack:
        figures = []
        for kind, stores in (("embedded", None), ("cluster", stack)):
            figures += _rounds(kind, stores) + _clients(kind, stores)
        return figures + _processors(stack)


class _Services:
    """The processor and the scoring service, started and warm. Their work is counted from here on."""

    def __init__(self, deployed: Deployment) -> None:
        self._deployed = deployed
        self._processes = {
            "processor": deployed.start(*FEDGAUGE, "process"),
            "scoring service": deployed.serve("serve"),
        }
        self._events = 0
        self._peak_mb = dict.fromkeys(self._processes, 0.0)
        self.feed(Federation("warm-up", 1), 20)
        self._events, self._start = 0, self._cpu_seconds()

    def feed(self, federation: Federation, rounds: int) -> None:
        before = federation.events
        self._deployed.produce([(federation.name, payload) for payload in federation.next_rounds(rounds)])
        self._events += federation.events - before

        def is_scored() -> bool:
            for name, process in self._processes.items():
                self._peak_mb[name] = max(self._peak_mb[name], process.memory_info().rss / _MB)
            # From the store, since asking the service would add to its work.
            last = self._deployed.pipeline.series.last_score(federation.name, "default")
            return last is not None and (last.round, last.open) == (federation.rounds, False)

        self._deployed.wait(is_scored)

    def figures(self, most_memory: float | None) -> dict[tuple, float]:
        """The services' costs so far, keyed by name, unit and the most that they may grow."""
        spent = {name: seconds - self._start[name] for name, seconds in self._cpu_seconds().items()}
        return {
            ("processor's CPU per event", "µs", _MOST_COST): 1e6 * spent["processor"] / self._events,
            ("both services' CPU per event", "µs", _MOST_COST): 1e6 * sum(spent.values()) / self._events,
            **{(f"{name}'s memory", "MB", most_memory): mb for name, mb in self._peak_mb.items()},
        }

    def _cpu_seconds(self) -> dict[str, float]:
        return {name: cpu_seconds(process) for name, process in self._processes.items()}


def _rounds(kind: str, stack: LocalStack | None) -> list[dict]:
    federation, found = Federation("long", 1), {}
    with deployment(stack) as deployed:
        services = _Services(deployed)
        for length in (FEW, MANY):
            while federation.rounds < length:
                services.feed(federation, min(_ROUNDS_PER_PIECE, length - federation.rounds))
            found[length] = services.figures(_MOST_MEMORY)
            for route in ("report", "trend"):
                found[length][f"{route} route", "ms", None] = _milliseconds(deployed, f"{federation.name}/{route}")
        deployed.check(federation)
    return _compared(kind, "rounds", found)


def _clients(kind: str, stack: LocalStack | None) -> list[dict]:
    found = {}
    for clients in (FEW, MANY):
        federation = Federation("wide", clients)
        with deployment(stack) as deployed:
            services = _Services(deployed)
            for _ in range(ROUNDS_OF_MANY_CLIENTS):
                services.feed(federation, 1)
            found[clients] = services.figures(None)
            deployed.check(federation)
    return _compared(kind, "clients", found)


def _compared(kind: str, what: str, found: dict[int, dict[tuple, float]]) -> list[dict]:
    figures = []
    for key in found[FEW]:
        name, unit, most = key
        figures += [figure(f"{kind}, {size:,} {what}: {name}", found[size][key], unit) for size in found]
        ratio = found[MANY][key] / found[FEW][key]
        figures.append(figure(f"{kind}, ten times the {what}: {name}", ratio, "times", most=most))
    return figures


def _milliseconds(deployed: Deployment, route: str) -> float:
    def once() -> float:
        start = time.perf_counter()
        deployed.get(route)
        return 1000 * (time.perf_counter() - start)

    return median(once() for _ in range(5))


def _processors(stack: LocalStack) -> list[dict]:
    rates = {count: _events_per_second(stack, count) for count in (1, 2)}
    return [
        figure("one processor", rates[1], "events per second"),
        figure("two processors", rates[2], "events per second"),
        figure(f"two processors / one, on {psutil.cpu_count()} cores", rates[2] / rates[1], "times"),
    ]


def _events_per_second(stack: LocalStack, processors: int) -> float:
    """The throughput by the clock, from the first record being sent to the last being committed."""
    federations = [Federation(f"federation-{number}", THEIR_CLIENTS) for number in range(FEDERATIONS)]

    def rounds(count: int) -> list[tuple[str, bytes]]:
        return [(one.name, payload) for _ in range(count) for one in federations for payload in one.next_round()]

    with deployment(stack) as deployed:
        for number in range(processors):
            deployed.start(*FEDGAUGE, "process", data_dir=deployed.folder / str(number))
        deployed.wait_for_members(processors)
        deployed.produce(rounds(1))
        deployed.wait_for_commits()
        before = sum(one.events for one in federations)
        records = rounds(THEIR_ROUNDS)
        start = time.perf_counter()
        deployed.produce(records)
        deployed.wait_for_commits()
        seconds = time.perf_counter() - start
        for one in federations:
            deployed.check(one)
    return (sum(one.events for one in federations) - before) / seconds


if __name__ == "__main__":
    show(measure())
