"""What happens around each method of a Flower strategy. A hook's `proceed` is the strategy's own method."""

import atexit
import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

from fedgauge.collectors.frameworks import flower_records as records
from fedgauge.collectors.frameworks.conventions import amount_of_training, named, results
from fedgauge.collectors.frameworks.coordinator import Coordinator, Task
from fedgauge.collectors.frameworks.flower_plan import aggregates_securely, layers, samples_at_random
from fedgauge.collectors.frameworks.flower_privacy import Release, clipping_norm, state_privacy, state_shortfall
from fedgauge.collectors.frameworks.flower_rule import rule_of
from fedgauge.collectors.frameworks.flower_watch import AggregationWatch
from fedgauge.collectors.notices import contained
from fedgauge.collectors.relay.formats import KEY

Proceed = Callable[..., Any]

_CALL = "Flower strategy"


class Hooks:
    """The base of the hooks that run around a Flower strategy's methods. `METHODS` names those methods."""

    METHODS: ClassVar[tuple[str, ...]]
    AGGREGATION: ClassVar[str]

    def __init__(self, strategy: Any, coordinator: Coordinator) -> None:
        self._strategy, self._coordinator, self._server = strategy, coordinator, coordinator.collector
        self.watch = AggregationWatch(strategy, self.AGGREGATION)
        self.broken = False  # a method of the strategy has raised
        self._has_run = False

    def _finish(self) -> None:
        atexit.unregister(self._finish)
        self._has_run = False
        # A round that is cut short by the server's own end has no dropouts.
        self._coordinator.close(finished=not self.broken and not self._coordinator.is_waiting)

    def _begin(
        self, round: int, nodes: Sequence[Any], configs: Iterable[Mapping[str, Any]], model: Mapping[str, Any]
    ) -> None:
        if not self._has_run:
            # Only `start` has an end that a strategy can see. Any other run ends with its process.
            atexit.register(self._finish)
            self._has_run = True
        self._coordinator.select(round, nodes)
        self._coordinator.state(round, **named(configs, "learning_rate"))
        if model:
            self._server.model(model, round=round)

    def _aggregate(self, round: int, replies: Iterable[Any], aggregate: Callable[[], Any]) -> Any:
        good, clipped_at, longest = [], None, 0.0
        with contained(_CALL):
            # Read now, because the round's end and the strategy change them.
            good, clipped_at = records.good_replies(replies), clipping_norm(self._strategy)
            longest = self._coordinator.longest_update
        self._coordinator.end_round()
        with self._server.aggregation(round):
            aggregated = aggregate()
        with contained(_CALL):
            state_privacy(self._coordinator, round, self._strategy)
        rule, is_hidden = None, aggregates_securely()
        with contained(_CALL):
            if (steps := self.watch.take_steps()) and good:
                rule = rule_of(steps[-1], good, is_hidden=is_hidden)
        with contained(_CALL):
            if good:
                self._coordinator.state_rule(round, *(rule[:2] if rule else (None, None)))
            if good and aggregated[0] is not None:
                release = Release(len(good), rule.influence if rule else None, is_hidden, longest, clipped_at)
                state_shortfall(self._coordinator, round, self._strategy, release)
        return aggregated

    def _evaluate(self, round: Any, evaluate: Callable[[], Any], read: Callable[[Any], list[Any]]) -> Any:
        """Flower also tests the untrained model, as round 0. That energy goes to round 1, and the result nowhere."""
        with self._server.evaluation(round or 1):
            outcome = evaluate()
        with contained(_CALL):
            if round and outcome is not None and (found := results(read(outcome), of_evaluation=True)):
                self._server.evaluated(round, **found)
        return outcome


class MessageHooks(Hooks):
    """The hooks for a strategy of Flower's Message API."""

    METHODS = ("start", "configure_train", "aggregate_train", "configure_evaluate", "aggregate_evaluate")
    AGGREGATION = "aggregate_train"

    def start(self, proceed: Proceed, /, *given: Any, **named: Any) -> Any:
        """Run the federation, measure the server's own evaluation, and publish the run's end."""
        self.broken = False
        with contained(_CALL):
            call = inspect.signature(proceed).bind(*given, **named)
            call.apply_defaults()
            self._coordinator.state(1, rounds=call.arguments.get("num_rounds") or None)
            # An override that passes on **kwargs has it among those.
            holder = call.arguments if "evaluate_fn" in call.arguments else call.kwargs
            if evaluate := holder.get("evaluate_fn"):
                holder["evaluate_fn"] = lambda *args, **kwargs: self._evaluate(
                    args[0] if args else kwargs.get("server_round"),
                    lambda: evaluate(*args, **kwargs),
                    lambda one: [one],
                )
                given, named = call.args, call.kwargs if holder is call.arguments else holder
        try:
            return proceed(*given, **named)
        except BaseException:
            self.broken = True
            raise
        finally:
            self._finish()

    def configure_train(self, proceed: Proceed, server_round: int, arrays: Any, config: Any, grid: Any) -> Any:
        """Publish the round's selection and plan, and add a note to each message."""
        counting = _CountingGrid(grid)
        messages = list(proceed(server_round, arrays, config, counting))
        with contained(_CALL):
            nodes = [message.metadata.dst_node_id for message in messages]
            configs = messages[0].content.config_records.values() if messages else ()
            self._begin(server_round, nodes, configs, records.shapes(arrays))
            self._coordinator.count_clients(server_round, counting.connected)
            if samples_at_random(self._strategy, "configure_train"):
                self._coordinator.state(server_round, selector="random")
            for node, message in zip(nodes, messages, strict=True):
                self._coordinator.sent_model(node, records.model_in(message.content, self._model_name))
        return self._send(server_round, "training", messages)

    def configure_evaluate(self, proceed: Proceed, server_round: int, arrays: Any, config: Any, grid: Any) -> Any:
        """Count the messages' bytes, and add a note to each."""
        return self._send(server_round, "evaluation", list(proceed(server_round, arrays, config, grid)))

    def aggregate_train(self, proceed: Proceed, server_round: int, replies: Iterable[Any]) -> Any:
        """Publish what the replies carry, check their updates, end the round, and measure the aggregation."""
        cleaned = self._receive(server_round, "training", replies)
        with contained(_CALL):
            for reply in (reply for reply in cleaned if reply.has_content()):
                model = records.model_in(reply.content, self._model_name)
                steps = amount_of_training(records.scalars(reply.content))
                self._coordinator.returned_model(reply.metadata.src_node_id, server_round, model, steps)
        return self._aggregate(server_round, cleaned, lambda: proceed(server_round, cleaned))

    def aggregate_evaluate(self, proceed: Proceed, server_round: int, replies: Iterable[Any]) -> Any:
        """Publish what the replies carry, and measure their aggregation as evaluation."""
        cleaned = self._receive(server_round, "evaluation", replies)
        with self._server.evaluation(server_round):
            return proceed(server_round, cleaned)

    @property
    def _model_name(self) -> str:
        return str(getattr(layers(self._strategy)[-1], "arrayrecord_key", "arrays"))

    def _send(self, round: int, task: Task, messages: list[Any]) -> list[Any]:
        with contained(_CALL):
            if messages:
                self._server.sent(round, sum(records.payload_bytes(message.content) for message in messages))
            for message in messages:
                note = self._coordinator.note(message.metadata.dst_node_id, round, task)
                message.content = records.carrying(message.content, note)
        return messages

    def _receive(self, round: int, task: Task, replies: Iterable[Any]) -> list[Any]:
        """An error is never read: its text may hold a client's data, and a lost node's names another sender."""
        replies = list(replies)
        for reply in replies:
            with contained(_CALL):
                if reply.has_content():
                    if task == "training":
                        self._coordinator.delivered(reply.metadata.src_node_id, round)
                    self._coordinator.receive(reply.metadata.src_node_id, records.take_carried(reply.content))
        return replies


class _CountingGrid:
    """Learns how many nodes there are from the strategy's own question, with no request of ours."""

    def __init__(self, grid: Any) -> None:
        self._grid = grid
        self.connected = 0

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._grid)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_grid"), name)

    def get_node_ids(self) -> list[int]:
        nodes = list(self._grid.get_node_ids())
        self.connected = len(nodes)
        return nodes


class LegacyHooks(Hooks):
    """The hooks for a strategy of Flower's legacy API."""

    METHODS = ("configure_fit", "aggregate_fit", "configure_evaluate", "aggregate_evaluate", "evaluate")
    AGGREGATION = "aggregate_fit"

    def configure_fit(self, proceed: Proceed, server_round: int, parameters: Any, client_manager: Any) -> Any:
        """Publish the round's selection and plan, and add a note to each instruction."""
        pairs = proceed(server_round, parameters, client_manager)
        with contained(_CALL):
            configs = [instruction.config for _, instruction in pairs[:1]]
            nodes = [proxy.cid for proxy, _ in pairs]
            self._begin(server_round, nodes, configs, records.legacy_shapes(parameters.tensors))
            # Its methods would ask the SuperLink.
            self._coordinator.count_clients(server_round, len(getattr(client_manager, "clients", ())))
            is_stock = type(client_manager).__module__.startswith("flwr.")
            if is_stock and samples_at_random(self._strategy, "configure_fit"):
                self._coordinator.state(server_round, selector="random")
            for proxy, instruction in pairs:
                self._coordinator.sent_model(proxy.cid, instruction.parameters)
        return self._send(server_round, "training", pairs)

    def configure_evaluate(self, proceed: Proceed, server_round: int, parameters: Any, client_manager: Any) -> Any:
        """Count the instructions' bytes, and add a note to each."""
        return self._send(server_round, "evaluation", proceed(server_round, parameters, client_manager))

    def aggregate_fit(self, proceed: Proceed, server_round: int, results: Any, failures: Any) -> Any:
        """Publish what the replies carry, check their updates, end the round, and measure the aggregation."""
        with contained(_CALL):
            for proxy, _ in results:
                self._coordinator.delivered(proxy.cid, server_round)
        self._receive(results, failures)
        with contained(_CALL):
            if aggregates_securely():  # each result then holds the average
                self._coordinator.returned_hidden(server_round)
            else:
                for proxy, reply in results:
                    steps = amount_of_training([{"num_examples": reply.num_examples}, reply.metrics])
                    self._coordinator.returned_model(proxy.cid, server_round, reply.parameters, steps)
        return self._aggregate(server_round, results, lambda: proceed(server_round, results, failures))

    def aggregate_evaluate(self, proceed: Proceed, server_round: int, results: Any, failures: Any) -> Any:
        """Publish what the replies carry, and measure their aggregation as evaluation."""
        self._receive(results, failures)
        with self._server.evaluation(server_round):
            return proceed(server_round, results, failures)

    def evaluate(self, proceed: Proceed, server_round: int, parameters: Any) -> Any:
        """Measure the server's own evaluation, and publish its result."""
        return self._evaluate(
            server_round, lambda: proceed(server_round, parameters), lambda pair: [{"loss": pair[0]}, pair[1]]
        )

    def _send(self, round: int, task: Task, pairs: Any) -> Any:
        with contained(_CALL):
            # An iterator that we had read would reach Flower empty.
            if isinstance(pairs, Sequence) and pairs:
                self._server.sent(round, sum(records.legacy_payload_bytes(instruction) for _, instruction in pairs))
                notes = [{KEY: self._coordinator.note(proxy.cid, round, task)} for proxy, _ in pairs]
                return [
                    (proxy, dataclasses.replace(instruction, config={**instruction.config, **note}))
                    for (proxy, instruction), note in zip(pairs, notes, strict=True)
                ]
        return pairs

    def _receive(self, results: Any, failures: Any) -> None:
        """A reply whose status is not OK is among the failures, and still carries events."""
        with contained(_CALL):
            for proxy, reply in (*results, *(one for one in failures if isinstance(one, tuple))):
                self._coordinator.receive(proxy.cid, reply.metrics.pop(KEY, None))
