"""The scoring service's memory with 100,000 clients. See docs/performance.md."""

from concurrent.futures import ThreadPoolExecutor

from load import Federation
from rig import FEDGAUGE, deployment, figure, servers, show

from fedgauge.infra.stack.local import LocalStack

CLIENTS, ROUNDS = 100_000, 2
_MOST_MB = 250


def measure() -> list[dict]:
    """Measure the peak resident memory, embedded and on the cluster, and return the figures."""
    with servers() as stack:
        return _figures("embedded", None) + _figures("cluster", stack)


def _figures(kind: str, stack: LocalStack | None) -> list[dict]:
    federation, peak = Federation("wide", CLIENTS), 0.0
    with deployment(stack) as deployed:
        deployed.start(*FEDGAUGE, "process")
        service = deployed.serve("serve")

        def look() -> float:
            nonlocal peak
            peak = max(peak, service.memory_info().rss / 2**20)
            return peak

        def is_scored() -> bool:
            last = deployed.pipeline.series.last_score(federation.name, "default")
            return bool(look()) and last is not None and (last.round, last.open) == (federation.rounds, False)

        for _ in range(ROUNDS):
            deployed.produce([(federation.name, payload) for payload in federation.next_round()])
            deployed.wait(is_scored)
        scored = peak
        with ThreadPoolExecutor(1) as thread:
            incidents = thread.submit(deployed.get, f"{federation.name}/incidents")
            deployed.wait(lambda: look() and incidents.done(), 0.05)
            incidents.result()
        deployed.check(federation)
    return [
        figure(f"{kind}: until the last round is scored", scored, "MB", most=_MOST_MB),
        figure(f"{kind}: until its incidents are found too", peak, "MB", most=_MOST_MB),
    ]


if __name__ == "__main__":
    show(measure())
