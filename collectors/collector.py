"""The object that goes into a training job.

A framework may start a process for each message, so what only some calls need is imported by those calls.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict
from numbers import Integral
from typing import Any, Literal, Self, cast, get_args

from fedgauge.collectors import arguments
from fedgauge.collectors.arguments import Fields, number
from fedgauge.collectors.notices import doubt
from fedgauge.collectors.publisher import Publisher
from fedgauge.collectors.recorder import Recorder
from fedgauge.errors import SettingsError
from fedgauge.hardware_refs.grid import WORLD, grid_figure
from fedgauge.model.values import MAX_G_PER_KWH, NAME_RULE, Role, is_name
from fedgauge.settings import load_settings


class Collector:
    """Measures one node of a federation, and publishes what it finds.

    Wrong settings raise SettingsError here. After that no method raises: trouble goes to the ``fedgauge``
    logger, and to the run's report if it touches a figure, and training goes on. Events are written to a local
    spool and sent by a background thread, so only `flush` and `close` wait for the network, and for a limited time.

    An argument that is left out comes from its FEDGAUGE_* variable, or else from fedgauge.toml.

    Args:
        federation: The name of this training run. Every node gives the same one.
        role: "client", "server", or "peer" in a federation without a server.
        first_round: The number that your loop gives its first round: 1, or 0. Every method takes rounds as you count
            them. Reports always count from 1.
        node: This site's name, by default the host's. It leaves the machine only as a keyed hash.
        show_name: Send `node` in the clear too, so that reports can show it.
        location: A country, state or cloud region, by name or code. With `g_per_kwh`, any name.
            Without one, the country of the system's time zone.
        g_per_kwh: The grid's intensity, instead of the location's yearly average.
        grid_series: A CSV file of the grid's intensity over time.
        meter: "auto", "rapl", "codecarbon" or "cpu_time"; or a function that gives at once the joules that
            the whole machine has used so far.
        watts: The whole machine's draw while it works, instead of a meter.
        pue: The data centre's power usage effectiveness, which multiplies compute energy.
        idle_watts: The machine's draw while nobody works on it, before `pue`. Without it, it is measured between
            spans where a meter allows. It and the next four count only towards idle and embodied carbon.
        machine: A name for the machine, which sites that share it have in common. It is sent only as a keyed hash.
        machine_share: The part of the machine that is reserved for the run, GPUs aside: above 0, and up to 1.
        embodied_kg: The kilograms of CO2e that making the machine emitted, GPUs included.
        lifespan_years: The years of use over which that is spread.
        cpu: A processor to score instead of the detected one. Energy is still the real machine's.
        url: "http(s)://..." or "kafka://host:port". Without one, events go to the data folder.
        data_dir: The data folder, which also holds the spool.
        key: The secret behind the hashes. Share it among the nodes, so that the server's selections
            can be matched with their clients.
    """

    _recorder: Recorder
    _first_round = 1  # for a pickle of an earlier release, and for `collector_for`

    def __init__(
        self,
        federation: str,
        *,
        role: Literal["client", "server", "peer"] = "client",
        first_round: Literal[0, 1] = 1,
        node: str | int | None = None,
        show_name: bool | None = None,
        location: str | None = None,
        g_per_kwh: float | None = None,
        grid_series: str | os.PathLike[str] | None = None,
        meter: Literal["auto", "rapl", "codecarbon", "cpu_time"] | Callable[[], float] | None = None,
        watts: float | None = None,
        pue: float | None = None,
        idle_watts: float | None = None,
        machine: str | None = None,
        machine_share: float | None = None,
        embodied_kg: float | None = None,
        lifespan_years: float | None = None,
        cpu: str | None = None,
        url: str | None = None,
        data_dir: str | os.PathLike[str] | None = None,
        key: str | None = None,
    ) -> None:
        if not is_name(federation):
            raise SettingsError(f"federation: a name is {NAME_RULE} (got {federation!r}).")
        if role not in get_args(Role):
            raise SettingsError(f"role: write 'client', 'server' or 'peer' (got {role!r}).")
        if isinstance(first_round, bool) or not isinstance(first_round, Integral) or first_round not in (0, 1):
            raise SettingsError(
                f"first_round: write 0 if your loop counts rounds from 0, or else 1 (got {first_round!r}). "
                "A run that is resumed needs none: go on with its own round numbers."
            )
        settings = load_settings(
            node=None if node is None else str(node),
            show_name=show_name,
            location=location,
            g_per_kwh=g_per_kwh,
            grid_series=grid_series,
            meter=None if callable(meter) else meter,
            watts=watts,
            pue=pue,
            idle_watts=idle_watts,
            machine=machine,
            machine_share=machine_share,
            embodied_kg=embodied_kg,
            lifespan_years=lifespan_years,
            cpu=cpu,
            url=url,
            data_dir=data_dir,
            key=key,
        )
        self._first_round = int(first_round)
        publisher = Publisher(federation, role, settings, first_round=self._first_round)
        self._recorder = Recorder(publisher, meter if callable(meter) else None)

    def training(
        self, round: int, *, samples: int | None = None, local_steps: int | None = None
    ) -> AbstractContextManager[None]:
        """Measure local training. If the block raises, the site is a dropout."""
        round = self._stored(round)
        counts: Fields = {}
        with self._recorder.contained("training", round):
            counts = arguments.counts(samples=samples, local_steps=local_steps)
        return self._recorder.span("training", round, counts)

    def aggregation(self, round: int) -> AbstractContextManager[None]:
        """Measure the merging of updates."""
        return self._recorder.span("aggregation", self._stored(round), {})

    def evaluation(self, round: int) -> AbstractContextManager[None]:
        """Measure the testing of a model. The untrained one's, in the round before the first, counts in the first."""
        return self._recorder.span("evaluation", _tested_in(self._stored(round))[0], {})

    def sent(self, round: int, bytes: int) -> None:
        """Report payload bytes that this node sent. A server reports the sum over all receivers."""
        round = self._stored(round)
        with self._recorder.contained("sent", round):
            self._publisher.transfer(self._recorder.see_round(round, is_work=True), number(bytes))

    def configure(
        self,
        *,
        round: int | None = None,
        rounds: int | None = None,
        clients: int | None = None,
        selection_rate: float | None = None,
        selector: str | None = None,
        algorithm: str | None = None,
        local_steps: int | None = None,
        learning_rate: float | None = None,
        personalization: bool | None = None,
        differential_privacy: bool | None = None,
        dp_epsilon: float | None = None,
        model_type: str | None = None,
        model_parameters: int | None = None,
        classes: int | None = None,
        secure_aggregation: bool | None = None,
        dp_noise_multiplier: float | None = None,
        dp_delta: float | None = None,
        dp_sampling_rate: float | None = None,
        dp_steps: float | None = None,
        robust_rule: str | None = None,
        robust_setting: float | None = None,
        tags: Mapping[str, str | float] | None = None,
    ) -> None:
        """Declare the plan, from `round` on, by default the current one.

        Under the profile `default`, what is observed wins over what is declared. Giving `dp_epsilon`, or a noise
        multiplier above 0, declares differential privacy. Of all declarations, the least private stands.

        Args:
            dp_noise_multiplier: The Gaussian noise's standard deviation over the clipping norm. From the server it is
                one noisy release a round. From a client it is DP-SGD, with one for each of the round's `local_steps`.
            dp_delta: The delta at which epsilon is stated.
            dp_sampling_rate: The chance of being in a noisy step. Give it only for Poisson sampling.
            dp_steps: The noisy steps in each round.
            robust_rule: How updates are combined: "mean", "median", "trimmed_mean", "krum" or "bulyan". It counts
                only in the rounds whose updates `updates` has checked.
            robust_setting: The share trimmed from each end, or for Krum and Bulyan the number of bad updates.
            tags: Labels for the whole run, such as its strategy and seed, by which `compare` groups runs. They are
                sent as they are, and add to earlier ones.
        """
        round = None if round is None else self._stored(round)
        with self._recorder.contained("configure", round):
            plan = arguments.quantities(
                "config",
                rounds=rounds,
                clients=clients,
                selection_rate=selection_rate,
                selector=selector,
                algorithm=algorithm,
                local_steps=local_steps,
                learning_rate=learning_rate,
                personalization=personalization,
                differential_privacy=differential_privacy,
                dp_epsilon=dp_epsilon,
                model_type=model_type,
                model_parameters=model_parameters,
                classes=classes,
                secure_aggregation=secure_aggregation,
                dp_noise_multiplier=dp_noise_multiplier,
                dp_delta=dp_delta,
                dp_sampling_rate=dp_sampling_rate,
                dp_steps=dp_steps,
                robust_rule=robust_rule,
                robust_setting=robust_setting,
            )
            if "dp_noise_multiplier" in plan:
                plan.setdefault("differential_privacy", plan["dp_noise_multiplier"] > 0)
            if "dp_epsilon" in plan:
                plan.setdefault("differential_privacy", True)
            plan |= arguments.tags(tags)
            self._publisher.publish(self._recorder.round_or_latest(round), {"type": "config"} | plan)

    def describe(
        self,
        *,
        overview: str | None = None,
        purpose: str | None = None,
        background: str | None = None,
        provenance: str | None = None,
        preprocessing: str | None = None,
    ) -> None:
        """Describe the project and its data. The text is sent as it is, up to 2,000 characters of each."""
        with self._recorder.contained("describe"):
            description = arguments.quantities(
                "config",
                overview=overview,
                purpose=purpose,
                background=background,
                provenance=provenance,
                preprocessing=preprocessing,
            )
            self._publisher.publish(self._recorder.round_or_latest(None), {"type": "config"} | description)

    def model(self, model: object, *, round: int | None = None) -> None:
        """Report the kind and size of a scikit-learn model, a PyTorch module or state dict, or numpy arrays."""
        round = None if round is None else self._stored(round)
        with self._recorder.contained("model", round):
            from fedgauge.collectors.models import describe_model

            self._publisher.publish(
                self._recorder.round_or_latest(round), {"type": "model"} | asdict(describe_model(model))
            )

    def dataset(self, labels: object, *, round: int | None = None) -> None:
        """On a client: report samples per class, from the labels or a mapping of label to count.

        Only the counts are sent, under keyed hashes. Call it again when the data change.
        """
        round = None if round is None else self._stored(round)
        with self._recorder.contained("dataset", round):
            self._publisher.dataset(self._recorder.round_or_latest(round), arguments.class_counts(labels))

    def evaluated(
        self,
        round: int,
        *,
        accuracy: float | None = None,
        loss: float | None = None,
        local_accuracy: float | None = None,
    ) -> None:
        """Report how the model did on this node's test data. `accuracy` is from 0 to 1.

        `local_accuracy` is that of the site's own model on the same rows.
        The round before the first is for the untrained model: 0, or -1 with `first_round=0`.
        A result that is NaN or out of range withdraws this node's earlier one.
        """
        round = self._stored(round)
        with self._recorder.contained("evaluated", round):
            result = arguments.quantities("evaluation", accuracy=accuracy, loss=loss, local_accuracy=local_accuracy)
            round, marks = _tested_in(round)
            self._publisher.publish(self._recorder.see_round(round), {"type": "evaluation"} | result | marks)

    def predictions(
        self,
        round: int,
        labels: object,
        probabilities: object,
        groups: object = None,
        split: Literal["test", "train"] = "test",
    ) -> None:
        """On a client: report a classifier's predictions, for balanced accuracy, calibration and group fairness.

        Only counts and sums are sent, and classes and groups of under 10 rows are withheld. With both splits of one
        round, it also measures membership inference. The round before the first is for the untrained model.

        Args:
            round: The round whose model made the predictions.
            labels: Each sample's class: a column index, a one-hot row, or a name.
            probabilities: A row for each sample that sums to 1, or with two classes the positive one's probability.
            groups: Each sample's group, such as a sex or an age band. Only those of the test split are used.
            split: "test" for held-out rows, or "train" for rows that the model was trained on.
        """
        round = self._stored(round)
        with self._recorder.contained("predictions", round):
            if self._publisher.role == "server":
                doubt("predictions was called on the server, where it sends nothing. Call it on the clients.")
            elif events := self._recorder.reduction().events(number(round), labels, probabilities, groups, split):
                round, marks = _tested_in(round)
                self._publisher.publish(self._recorder.see_round(round), *(event | marks for event in events))

    def probe(self, round: int, model: object, inputs: object) -> None:
        """Measure a classifier's robustness (CLEVER) and feature importance (SHAP) around some of its inputs.

        Needs the `probes` extra. It works on a copy, in a process of its own, takes seconds, and counts as evaluation.
        Two numbers are sent, or the reason why there is none.
        """
        round = self._stored(round)
        with self._recorder.contained("probe", round):
            from fedgauge.collectors.probes.run import run_probes

            with self._recorder.span("evaluation", _tested_in(round)[0], {}):
                results = run_probes(model, inputs)
            round, marks = _tested_in(round)
            self._publisher.publish(
                self._recorder.see_round(round), *({"type": "probe"} | asdict(one) | marks for one in results)
            )

    def start_round(self, round: int, *, selected: Iterable[str | int] = ()) -> None:
        """On the server: open a round. `selected` holds the clients' `node` names."""
        round = self._stored(round)
        with self._recorder.contained("start_round", round):
            self._publisher.with_nodes(
                self._recorder.see_round(round, is_work=True), "round_start", "selected", selected
            )

    def updates(
        self,
        round: int,
        before: object,
        replies: Mapping[Any, object],
        *,
        local_steps: Mapping[Any, float] | None = None,
    ) -> None:
        """On the server: flag the updates that are broken, idle, copied, scaled or opposed. Only the flags are sent.

        `before` is the model that was sent, and `replies` the model that each client returned, by its `node` name.
        Call it once a round, before aggregation changes either. `local_steps`, by node, excuses unequal norms.
        """
        round = self._stored(round)
        with self._recorder.contained("updates", round):
            from fedgauge.collectors.updates.sketches import SentModel

            sent, steps = SentModel(before), local_steps if isinstance(local_steps, Mapping) else {}
            found = {node: sent.update(reply, arguments.positive(steps.get(node))) for node, reply in replies.items()}
            self._recorder.check_updates(round, found)

    def end_round(self, round: int, *, failed: Iterable[str | int] = ()) -> None:
        """On the server: close a round. `failed` names the clients whose update did not arrive."""
        round = self._stored(round)
        with self._recorder.contained("end_round", round):
            self._publisher.with_nodes(self._recorder.see_round(round, is_work=True), "round_end", "failed", failed)

    def move(self, location: str | None = None, *, g_per_kwh: float | None = None) -> None:
        """Price all further work at another grid's fixed figure. An unknown place becomes the world average."""
        with self._recorder.contained("move"):
            self._recorder.cut_spans()
            before = self._publisher.grid.yearly
            self._publisher.move(WORLD)
            intensity = number(g_per_kwh)
            if g_per_kwh is not None and (intensity is None or not 0 <= intensity <= MAX_G_PER_KWH):
                raise SettingsError(f"g_per_kwh must be from 0 to {MAX_G_PER_KWH} (got {g_per_kwh!r}).")
            if location is None and before.place_source is not None:
                location = before.region
            self._publisher.move(grid_figure(location, intensity))

    def status(self) -> dict[str, Any]:
        """The last known totals and budget, at once, so that a loop can stop when `budget_spent` is true.

        The federation's totals are read in the background from the first call on, and what this process has published
        since is added. A figure without evidence is None.

        Returns:
            covers: "federation", or "process" while only this process's own figures are known.
            emissions_g, energy_kwh: Computing and communication so far, as in the report.
            round: The highest round so far, as this collector counts.
            budget_g, remaining_g: The carbon budget, and what the federation has left of it.
            budget_spent: Whether the emissions have passed the budget. None if that is unknown, or there is none.
            age_seconds: How old the figures of other processes are.
            reason: Why the federation's totals are missing, or could not be read again.
        """
        return self._recorder.status()

    def flush(self, seconds: float | None = None) -> bool:
        """Wait, at most `seconds`, for events to be delivered, and say whether they all were."""
        return self._recorder.flush(seconds)

    def close(self) -> None:
        """Flush, and give back threads and files. A server first marks the run as finished, and a peer its own part."""
        self._recorder.close(finished=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._recorder.close(finished=error_type is None)

    def __copy__(self) -> Self:
        """There is one node, however often a model that refers to its collector is copied."""
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_recorder" not in state:
            self._recorder = Recorder.from_flat_state(state)
        vars(self).update(state)

    @property
    def _publisher(self) -> Publisher:
        return self._recorder.publisher

    def _stored(self, round: int) -> int:
        """A caller's round as it is stored, counted from 1. What is no number stays as it is, to be rejected."""
        if self._first_round == 1 or (plain := number(round)) is None:
            return round
        return cast(int, plain + 1)


def _tested_in(round: int) -> tuple[int, Fields]:
    """The round that a test is stored in, and the mark of one that came before any training."""
    return (1, {"initial": True}) if number(round) == 0 else (round, {})


def recorder_of(collector: Collector) -> Recorder:
    """The recorder behind a collector, for adapters. It is a function so that Collector gains no public attribute.

    Raises SettingsError for a collector that counts from 0, which would move the adapter's rounds.
    """
    if collector._first_round != 1:
        raise SettingsError("first_round: leave it out for a framework, whose rounds the adapter numbers itself.")
    return collector._recorder


def collector_for(recorder: Recorder) -> Collector:
    """A Collector over a recorder, for adapters. Like the recorder, it counts rounds from 1."""
    collector = Collector.__new__(Collector)
    collector._recorder = recorder
    return collector
