"""Pairs of really trained federations that differ in one thing, and the order in which each profile puts them.

.venv/bin/python benchmarks/pairs.py [SEEDS]

It prints a table in Markdown. A score or an accuracy is the mean over the seeds, and a gap is the smallest.
"""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

from fedgauge import Collector
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.settings import load_settings

PROFILES = ("default", "default-v1")
_SEEDS = 5
_ROUNDS, _LEARNING_RATE, _CLIPPING_NORM, _SAMPLING_RATE, _DELTA = 8, 0.5, 1.0, 0.25, 1e-5
_EXTRA_FEATURES = 1000


@dataclass(frozen=True)
class Run:
    """One federation that trains softmax regression on scikit-learn's handwritten digits.

    Unless a field asks for more, its nodes report only their work, bytes, labels, model and test results.
    """

    sites: int = 8
    held_out: float = 0.2
    steps: int = 10
    failing: int = 0  # this many sites drop out of each round
    fail_silently: bool = False  # they neither train nor say so, where otherwise their training raises
    factors: tuple[float, ...] = ()  # by which the first sites multiply their updates
    flipping: int = 0  # this many sites train on wrong labels
    rule: str = "mean"
    checks_updates: bool = False  # the server calls `updates`, and states its rule
    epsilon: float | None = None  # only declared
    site_noise: float | None = None  # the multiplier of DP-SGD
    server_noise: float | None = None
    private_features: float | None = None  # the size of random features, by which a model can memorise its rows
    sends_predictions: bool = False
    # A meter that counts the work keeps the machine's load out of the scores. With None, CPU time is measured.
    joules_per_row: float | None = 5e-6
    location: str = "CH"
    seed: int = 0


class Pair(NamedTuple):
    """Two runs, of which anyone would put `better` first. `gap` is the least by which `score` should."""

    better: Run
    worse: Run
    gap: float | None
    score: str = "trust"


_CLEAN, _CHECKED = Run(), Run(checks_updates=True)
_POISONED = Run(factors=(-10,))
_SEEN_POISONED = replace(_POISONED, checks_updates=True)
_HEAVY = Run(joules_per_row=5.0)
_DISCREET = Run(sites=4, held_out=0.5, private_features=0.0, sends_predictions=True)
_LEAKING = replace(_DISCREET, private_features=0.25)
# A gap of 0 asks only for the right order.
PAIRS = {
    "half drop out, silently": Pair(_CLEAN, Run(failing=4, fail_silently=True), 0.02),
    "half drop out, by raising": Pair(_CLEAN, Run(failing=4), 0.02),
    "every client fails": Pair(_CLEAN, Run(failing=8), 0.1),
    "epsilon 2 and 100,000, declared": Pair(Run(epsilon=2), Run(epsilon=100_000), 0.02),
    "epsilon 2 and 100,000, by DP-SGD": Pair(Run(site_noise=4.65), Run(site_noise=0.02), 0.02),
    # Eight sites are too few for this noise, which leaves no model. So neither run is plainly the better.
    "epsilon 2 and 100,000, by the server's noise": Pair(Run(server_noise=5.64), Run(server_noise=0.0064), None),
    "clean and poisoned": Pair(_CLEAN, _POISONED, 0.05),
    "clean and poisoned, updates checked": Pair(_CHECKED, _SEEN_POISONED, 0.05),
    "clean and mildly poisoned, updates checked": Pair(_CHECKED, replace(_CHECKED, factors=(-3,)), 0.05),
    "clean and 2 sites flipping labels": Pair(_CLEAN, Run(flipping=2), 0.0),
    "clean and 4 sites flipping labels": Pair(_CLEAN, Run(flipping=4), 0.05),
    "clean and 4 sites flipping labels, updates checked": Pair(_CHECKED, replace(_CHECKED, flipping=4), 0.05),
    "median and poisoned": Pair(replace(_POISONED, rule="median"), _POISONED, 0.05),
    "median and poisoned, updates checked": Pair(replace(_SEEN_POISONED, rule="median"), _SEEN_POISONED, 0.05),
    "Krum and poisoned": Pair(replace(_POISONED, rule="krum"), _POISONED, 0.05),
    "Krum and poisoned, updates checked": Pair(replace(_SEEN_POISONED, rule="krum"), _SEEN_POISONED, 0.05),
    "median and mean, no attack": Pair(replace(_CHECKED, rule="median"), _CHECKED, 0.0),
    "Krum and mean, no attack": Pair(replace(_CHECKED, rule="krum"), _CHECKED, 0.0),
    "clean and a free rider, updates checked": Pair(_CHECKED, replace(_CHECKED, factors=(0,)), 0.0),
    "100 times the energy": Pair(_CLEAN, Run(joules_per_row=5e-4), 0.05, "sustainability"),
    "100 times a large model's energy": Pair(_HEAVY, Run(joules_per_row=500.0), 0.05, "sustainability"),
    "100 times the steps, by CPU time": Pair(
        Run(joules_per_row=None), Run(joules_per_row=None, steps=1000), None, "sustainability"
    ),
    "Switzerland and Poland": Pair(_CLEAN, Run(location="PL"), 0.0, "sustainability"),
    "hiding and leaking membership": Pair(_DISCREET, _LEAKING, 0.0),
    "hiding and leaking membership, privacy": Pair(_DISCREET, _LEAKING, 0.0, "privacy"),
}


class _Site:
    """One client's rows, and its training."""

    def __init__(self, run: Run, number: int, inputs: np.ndarray, labels: np.ndarray) -> None:
        self._run, self._random = run, np.random.default_rng([run.seed, number])
        tested = round(run.held_out * len(labels))
        self.test_inputs, self.inputs = np.split(inputs, [tested])
        self.test_labels, self.labels = np.split(labels, [tested])
        self._targets = np.eye(10, dtype=np.float32)[9 - self.labels if number < run.flipping else self.labels]
        self._factor = run.factors[number] if number < len(run.factors) else 1
        self._rows_done = 0

    def joules(self) -> float:
        return self._rows_done * (self._run.joules_per_row or 0)

    def train(self, sent: np.ndarray) -> np.ndarray:
        model = sent
        for _ in range(self._run.steps):
            errors = _probabilities(model, self.inputs) - self._targets
            slope = self._noisy_slope(errors) if self._run.site_noise else self.inputs.T @ errors / len(errors)
            model = model - _LEARNING_RATE * slope
            self._rows_done += len(errors)
        return (sent + self._factor * (model - sent)).astype(np.float32)

    def _noisy_slope(self, errors: np.ndarray) -> np.ndarray:
        """DP-SGD's gradient: of a Poisson sample of the rows, each clipped, with Gaussian noise on their sum."""
        norms = np.linalg.norm(self.inputs, axis=1) * np.linalg.norm(errors, axis=1)
        kept = (self._random.random(len(norms)) < _SAMPLING_RATE) / np.maximum(1, norms / _CLIPPING_NORM)
        total = self.inputs.T @ (errors * kept[:, None])
        noise = self._random.normal(0, self._run.site_noise * _CLIPPING_NORM, total.shape)
        return (total + noise) / (_SAMPLING_RATE * len(norms))


class _CrashError(Exception):
    """A client's training has failed."""


@cache
def _digits() -> tuple[np.ndarray, np.ndarray]:
    pixels, labels = load_digits(return_X_y=True)
    return np.column_stack([pixels / 16, np.ones(len(pixels))]), labels


def _sites(run: Run, random: np.random.Generator) -> list[_Site]:
    inputs, labels = _digits()
    shards = np.array_split(random.permutation(len(labels)), run.sites)
    if run.private_features is not None:
        inputs = np.hstack([inputs, run.private_features * random.normal(size=(len(labels), _EXTRA_FEATURES))])
    return [_Site(run, number, inputs[rows].astype(np.float32), labels[rows]) for number, rows in enumerate(shards)]


def _probabilities(model: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    odds = np.exp((logits := inputs @ model) - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def _aggregate(run: Run, sent: np.ndarray, replies: np.ndarray, random: np.random.Generator) -> np.ndarray:
    if run.rule == "median":
        return np.median(replies, axis=0)
    if run.rule == "krum":  # for one bad update
        distances = np.sort(np.square(replies[:, None] - replies).sum(axis=(2, 3)))
        return replies[distances[:, 1 : len(replies) - 2].sum(axis=1).argmin()]
    if run.server_noise:
        updates = replies - sent
        updates /= np.maximum(1, np.linalg.norm(updates, axis=(1, 2), keepdims=True) / _CLIPPING_NORM)
        noise = random.normal(0, run.server_noise * _CLIPPING_NORM, sent.shape)
        return (sent + (updates.sum(axis=0) + noise) / len(replies)).astype(np.float32)
    return replies.mean(axis=0)


def _declare(run: Run, server: Collector, clients: Sequence[Collector]) -> None:
    server.configure(rounds=_ROUNDS, dp_epsilon=run.epsilon)
    if run.checks_updates:
        server.configure(robust_rule=run.rule, robust_setting=1 if run.rule == "krum" else None)
    if run.server_noise:
        server.configure(dp_noise_multiplier=run.server_noise, dp_delta=_DELTA)
    for client in clients if run.site_noise else ():
        client.configure(dp_noise_multiplier=run.site_noise, dp_delta=_DELTA, dp_sampling_rate=_SAMPLING_RATE)


def _test(run: Run, round: int, model: np.ndarray, site: _Site, client: Collector) -> None:
    guesses = _probabilities(model, site.test_inputs)
    right = np.maximum(guesses[np.arange(len(guesses)), site.test_labels], 1e-12)
    client.evaluated(round, accuracy=(guesses.argmax(axis=1) == site.test_labels).mean(), loss=-np.log(right).mean())
    if run.sends_predictions and round == _ROUNDS:
        client.predictions(round, site.test_labels, guesses)
        client.predictions(round, site.labels, _probabilities(model, site.inputs), split="train")


def train(run: Run, folder: Path) -> float:
    """Train a run, with its events going to a data folder. Gives the final accuracy on all the held-out rows."""
    random = np.random.default_rng(run.seed)
    sites = _sites(run, random)
    model = np.zeros((sites[0].inputs.shape[1], 10), np.float32)
    # Arrays this small gain nothing from threads, which on a busy machine spin and waste CPU time.
    with threadpool_limits(1), ExitStack() as stack:

        def node(meter: Any, **named: Any) -> Collector:
            meter = "cpu_time" if run.joules_per_row is None else meter
            return stack.enter_context(
                Collector("pair", location=run.location, meter=meter, data_dir=folder, url="", **named)
            )

        server = node(lambda: 0.0, role="server")
        clients = [node(site.joules, node=number) for number, site in enumerate(sites)]
        _declare(run, server, clients)
        server.model([model])
        for site, client in zip(sites, clients, strict=True):
            client.dataset(site.labels)
        for round in range(1, _ROUNDS + 1):
            server.start_round(round, selected=range(run.sites))
            server.sent(round, run.sites * model.nbytes)
            failing, replies = set(random.permutation(run.sites)[: run.failing].tolist()), {}
            for number, (site, client) in enumerate(zip(sites, clients, strict=True)):
                if number in failing and run.fail_silently:
                    continue
                with suppress(_CrashError):
                    with client.training(round, samples=len(site.labels), local_steps=run.steps):
                        reply = site.train(model)
                        if number in failing:
                            raise _CrashError
                    client.sent(round, reply.nbytes)
                    replies[number] = reply
            if run.checks_updates:
                server.updates(round, [model], {number: [reply] for number, reply in replies.items()})
            with server.aggregation(round):
                model = _aggregate(run, model, np.stack(list(replies.values())), random) if replies else model
            for number in replies:
                _test(run, round, model, sites[number], clients[number])
            server.end_round(round)
    return float(np.concatenate([(one.test_inputs @ model).argmax(axis=1) == one.test_labels for one in sites]).mean())


class Outcome(NamedTuple):
    """A run's final accuracy, and its report under each profile."""

    accuracy: float
    reports: dict[str, dict[str, Any]]

    def score(self, name: str, profile: str = "default") -> float:
        """Trust, or a pillar's score. One without any evidence counts as 0."""
        report = self.reports[profile]
        return (report["trust_score"] if name == "trust" else report["pillars"][name]["score"]) or 0.0


class Trials:
    """Trains each run once, in a data folder of its own, and scores it with the embedded pipeline."""

    def __init__(self, folder: Path, profiles: Sequence[str] = PROFILES) -> None:
        self._folder, self._profiles = folder, profiles
        self._outcomes: dict[Run, Outcome] = {}
        (folder / "hosts").mkdir(exist_ok=True)

    def outcome(self, run: Run) -> Outcome:
        """The outcome of a run."""
        if run not in self._outcomes:
            folder = Path(tempfile.mkdtemp(dir=self._folder))
            (folder / "hosts").symlink_to(self._folder / "hosts")  # so that the processor is detected only once
            self._outcomes[run] = Outcome(train(run, folder), dict(self._reports(folder)))
        return self._outcomes[run]

    def of(self, pair: Pair, seed: int) -> tuple[Outcome, Outcome]:
        """The outcomes of a pair's better run and its worse one."""
        return self.outcome(replace(pair.better, seed=seed)), self.outcome(replace(pair.worse, seed=seed))

    def _reports(self, folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
        for profile in self._profiles:
            with closing(open_pipeline(load_settings(data_dir=folder, url="", profile=profile))) as pipeline:
                pipeline.catch_up(scores=False)
                yield profile, Scoreboard(pipeline.series, pipeline.scorer).report("pair")


def _outcomes(seeds: int) -> dict[str, list[tuple[Outcome, Outcome]]]:
    with tempfile.TemporaryDirectory() as folder:
        trials = Trials(Path(folder))
        return {name: [trials.of(pair, seed) for seed in range(seeds)] for name, pair in PAIRS.items()}


def _least_gap(outcomes: list[tuple[Outcome, Outcome]], score: str, profile: str) -> float:
    return min(better.score(score, profile) - worse.score(score, profile) for better, worse in outcomes)


def measure() -> list[dict]:
    """Train every pair with several seeds, and return the smallest gap under each profile."""
    from rig import figure

    return [
        figure(
            f"{name}: {profile}",
            _least_gap(outcomes, PAIRS[name].score, profile),
            PAIRS[name].score,
            least=PAIRS[name].gap if profile == "default" else None,
        )
        for name, outcomes in _outcomes(_SEEDS).items()
        for profile in PROFILES
    ]


def table(seeds: int) -> Iterator[str]:
    """The lines of a table with each pair's accuracies, scores, gaps and target."""
    yield "| Pair | Accuracy | Score | " + "".join(f"`{profile}` | Gap | " for profile in PROFILES) + "Target |"
    yield "| --- " * (4 + 2 * len(PROFILES)) + "|"
    for name, outcomes in _outcomes(seeds).items():
        pair, sides = PAIRS[name], list(zip(*outcomes, strict=True))
        cells = [name, ", ".join(f"{mean(one.accuracy for one in side):.2f}" for side in sides), pair.score]
        for profile in PROFILES:
            cells.append(", ".join(f"{mean(one.score(pair.score, profile) for one in side):.3f}" for side in sides))
            cells.append(f"{_least_gap(outcomes, pair.score, profile):+.3f}")
        is_met = _least_gap(outcomes, pair.score, "default") > (pair.gap or 0)
        cells.append("" if pair.gap is None else f"{pair.gap:g}, {'met' if is_met else 'MISSED'}")
        yield f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(*table(int(sys.argv[1]) if sys.argv[1:] else _SEEDS), sep="\n")
