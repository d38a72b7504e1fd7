"""Flower's own strategies, mods and apps, joined by direct calls. test_flower.py runs this in Flower's environment."""

import copy
import os
import pickle
import random
from contextlib import suppress
from types import SimpleNamespace

os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}

import flwr
import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import LocalDpMod, fixedclipping_mod
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server import strategy as legacy_strategies
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import strategy as strategies
from flwr.serverapp.strategy import FedAvg

import fedgauge
from fedgauge.scoring.profile_files import load_profile
from support.logged import events, logged, report
from support.memory import Memory, metrics

NODES = [2**64 - site for site in range(1, 8)]


@pytest.fixture(scope="session")
def hosts(tmp_path_factory):
    return tmp_path_factory.mktemp("hosts")


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch, hosts):
    (tmp_path / "hosts").symlink_to(hosts)
    monkeypatch.setenv("FEDGAUGE_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("FEDGAUGE_LOCATION", "CH")
    monkeypatch.setenv("FEDGAUGE_FLUSH_SECONDS", "60")
    monkeypatch.chdir(tmp_path)
    with suppress(ImportError):  # older releases need no identity to make a message
        from flwr.supercore.task_identity import TaskIdentity

        TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    return tmp_path


class Grid:
    def __init__(self, app):
        self.app = app

    def get_node_ids(self):
        return NODES

    def send_and_receive(self, messages, timeout):
        return [self.deliver(copy.deepcopy(message)) for message in messages]

    def deliver(self, message):
        try:
            return self.app(message, Context(1, message.metadata.dst_node_id, {}, RecordDict(), {"local-epochs": 4}))
        except ZeroDivisionError as error:
            return Message(Error(2, str(error)), reply_to=message)


def client_app(*mods, also=lambda message: None):
    app = ClientApp(mods=list(mods))

    @app.train()
    def train(message, context):
        also(message)
        step = np.random.default_rng(context.node_id).normal(size=(3, 4))
        arrays = ArrayRecord([message.content["arrays"].to_numpy_ndarrays()[0] + step])
        results = MetricRecord({"num-examples": 10, "train_loss": 9.0, "accuracy": 1.0})
        return Message(RecordDict({"arrays": arrays, "metrics": results}), reply_to=message)

    @app.evaluate()
    def evaluate(message, context):
        results = MetricRecord({"num-examples": 99, "eval_acc": 0.75, "eval_loss": 0.5})
        return Message(RecordDict({"metrics": results}), reply_to=message)

    return app


def train(strategy, app, **options):
    random.seed(0)
    np.random.seed(0)
    result = strategy.start(Grid(app), ArrayRecord([np.ones((3, 4))]), num_rounds=2, **options)
    return result.arrays.to_numpy_ndarrays()[0].tobytes(), random.random(), np.random.random()


def gauged(strategy):
    return fedgauge.flower_strategy(strategy, "mnist")


def report_under(profile, data_dir):
    return Memory(load_profile(profile)).feed(logged(data_dir)).report()


def values(data_dir, profile="default"):
    return {name: metric["value"] for name, metric in metrics(report_under(profile, data_dir)).items()}


def configuration(data_dir, profile="default"):
    return report_under(profile, data_dir)["factsheet"]["configuration"]


@pytest.mark.parametrize(
    "name",
    ["FedAvg", "FedAvgM", "FedAdam", "FedYogi", "FedAdagrad", "FedProx", "FedMedian", "FedTrimmedAvg", "MultiKrum"],
)
def test_a_strategy_trains_as_without_fedgauge_and_is_described(name, data_dir):
    kind = getattr(strategies, name)
    plain = train(kind(fraction_train=0.6), client_app())
    assert train(gauged(kind(fraction_train=0.6)), client_app(fedgauge.FlowerMod())) == plain
    expected = {"algorithm": name, "client_selector": "random", "number_of_clients": 7, "avg_model_size": 12}
    expected |= {"avg_dataset_size": 10, "local_training_rounds": 4, "performance": 0.75}
    expected |= {"client_selection_rate": 4 / 7, "differential_privacy": None}
    assert expected.items() <= values(data_dir, "default-v1").items()
    assert (expected | {"participation": 1.0}).items() <= values(data_dir).items()
    assert report(data_dir)["dropouts"] == 0


@pytest.mark.parametrize("order", [1, -1])
def test_central_privacy_is_read_and_its_mod_works_in_either_order(order, data_dir):
    def private():
        return strategies.DifferentialPrivacyClientSideFixedClipping(strategies.FedProx(), 0.5, 2.0, 7)

    plain = train(private(), client_app(fixedclipping_mod))
    assert train(gauged(private()), client_app(*[fedgauge.FlowerMod(), fixedclipping_mod][::order])) == plain
    assert report(data_dir)["dp_settings"] == {"noise_multiplier": 0.5, "clipping_norm": 2.0}
    assert (values(data_dir)["differential_privacy"], values(data_dir)["algorithm"]) == (True, "FedProx")


def test_a_wrapper_that_adds_no_noise_is_not_privacy(data_dir):
    train(gauged(strategies.DifferentialPrivacyServerSideFixedClipping(FedAvg(), 0.0, 2.0, 7)), client_app())
    assert values(data_dir)["differential_privacy"] is False


def test_an_accountants_epsilon_is_declared_and_the_noise_is_accounted(data_dir):
    accounting = pytest.importorskip("flwr.supercore.privacy_accounting", reason="this Flower has no accountant")

    class Accounted(strategies.DifferentialPrivacyServerSideFixedClipping):
        epsilons = iter([1.5, 2.25])

        def privacy_spent(self):
            return accounting.PrivacySpent(next(self.epsilons), 1e-5, 1, "rdp")

    train(gauged(Accounted(FedAvg(), 1.0, 2.0, 7)), client_app())
    assert configuration(data_dir, "default-v1")["dp_epsilon"] == 2.25
    # The noise that really ran spends more than this accountant says.
    assert configuration(data_dir)["dp_epsilon"] == pytest.approx(6.573, abs=1e-3)
    assert stated(data_dir, "dp_delta") == [(1, 1e-5)]


def test_local_privacy_adds_up_over_the_rounds(data_dir):
    train(gauged(FedAvg(fraction_evaluate=0)), client_app(fedgauge.FlowerMod(), LocalDpMod(1.0, 1.0, 0.5, 1e-5)))
    assert configuration(data_dir)["dp_epsilon"] == configuration(data_dir, "default-v1")["dp_epsilon"] == 1.0
    assert (set(stated(data_dir, "dp_delta")), caveats(data_dir)) == ({(1, 1e-5), (2, 2e-5)}, "")


def test_clients_without_the_mod_are_unheard_and_not_dropouts(data_dir):
    assert train(gauged(FedAvg()), client_app()) == train(FedAvg(), client_app())
    assert report(data_dir)["dropouts"] == 0
    assert any("7 sites that never reported" in warning for warning in report(data_dir)["warnings"])


def test_the_mod_alone_changes_nothing_and_says_what_is_lacking(caplog):
    assert train(FedAvg(), client_app(fedgauge.FlowerMod())) == train(FedAvg(), client_app())
    assert "flower_strategy" in caplog.text


def test_clients_that_publish_directly_are_the_sites_that_the_server_selected(data_dir):
    train(gauged(FedAvg()), client_app(fedgauge.FlowerMod(relay=False)))
    clients = [site for site in report(data_dir)["sites"] if site["role"] == "client"]
    assert [(site["selected"], site["completed"]) for site in clients] == [(2, 2)] * 7
    assert not (data_dir / "relay").exists()


def test_values_on_which_flowers_own_count_raises_are_counted(data_dir):
    config = ConfigRecord({"tag": "", "layers": []})
    train(gauged(FedAvg(fraction_evaluate=0)), client_app(fedgauge.FlowerMod()), train_config=config)
    one = ArrayRecord([np.ones((3, 4))]).count_bytes() + len("tag" + "layers" + "server-round") + 8
    assert report(data_dir)["bytes"]["downlink"] == 2 * 7 * one
    assert "fedgauge" not in config


class Custom(FedAvg):
    def start(self, grid, initial_arrays, **options):
        self.calls = 0
        return super().start(grid, initial_arrays, **options)

    def configure_train(self, server_round, arrays, config, grid):
        self.calls += 1
        return super().configure_train(server_round, arrays, config, grid)[:3]

    def configure_evaluate(self, server_round, arrays, config, grid):
        messages = self.configure_train(server_round, arrays, config, grid)
        return [Message(one.content, one.metadata.dst_node_id, "evaluate") for one in messages]


def test_a_strategy_that_calls_itself_is_counted_once(data_dir):
    strategy = gauged(gauged(Custom()))
    train(strategy, client_app(fedgauge.FlowerMod()), evaluate_fn=lambda round, _: MetricRecord({"loss": round}))
    assert [len(event["selected"]) for event in events(data_dir, "round_start")] == [3, 3]
    assert [event["loss"] for event in events(data_dir, "evaluation") if "accuracy" not in event] == [1, 2]
    assert (strategy.calls, values(data_dir)["client_selector"]) == (4, None)


def test_a_copy_or_a_checkpoint_is_the_plain_strategy():
    strategy = gauged(Custom(fraction_train=0.5))
    for twin in (copy.deepcopy(strategy), pickle.loads(pickle.dumps(strategy))):
        assert (type(twin), twin.fraction_train) == (Custom, 0.5)


def test_both_sides_can_add_evidence_through_their_collectors(data_dir):
    mod, server = fedgauge.FlowerMod(), fedgauge.Collector("mnist", role="server", location="SE")
    strategy = fedgauge.flower_strategy(FedAvg(), server)
    server.configure(algorithm="Ditto")
    train(strategy, client_app(mod, also=lambda message: mod.collector.dataset([0, 1])))
    assert (values(data_dir)["algorithm"], values(data_dir)["entropy"]) == ("Ditto", 1.0)
    assert report(data_dir)["clients"] == 7
    assert mod.collector is pickle.loads(pickle.dumps(mod)).collector is None


def test_a_failed_evaluation_is_no_dropout(data_dir):
    def failing(message, context, call_next):
        return 1 / 0 if message.metadata.message_type == "evaluate" else call_next(message, context)

    train(gauged(FedAvg()), client_app(fedgauge.FlowerMod(), failing))
    assert report(data_dir)["dropouts"] == 0


def test_a_servers_error_passes_through_and_the_run_is_not_finished(data_dir):
    with pytest.raises(ZeroDivisionError):
        train(gauged(FedAvg(train_metrics_aggr_fn=lambda *_: 1 / 0)), client_app(fedgauge.FlowerMod()))
    assert (report(data_dir)["rounds"], report(data_dir)["finished"]) == (1, False)


def flagged(data_dir):
    """For each round, the number of checked sites and the flags of the unusual ones."""
    rounds = [event["flags"].values() for event in events(data_dir, "updates")]
    return [(len(flags), sorted(filter(None, flags))) for flags in rounds]


def step_of(node, round):
    """The first node's update is far too large, and the second's next to nothing: Flower's clipping fails on 0."""
    factor = {NODES[0]: 20, NODES[1]: 0.001}.get(node, 1)
    return factor * np.random.default_rng([node, round]).normal(0, 0.01, (30, 4))


def unusual_app():
    app = ClientApp(mods=[fedgauge.FlowerMod()])

    @app.train()
    def train(message, context):
        step = step_of(context.node_id, message.content["config"]["server-round"])
        arrays = ArrayRecord([message.content["arrays"].to_numpy_ndarrays()[0] + step])
        return Message(RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 10})}), reply_to=message)

    return app


class Personal(FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        messages = list(super().configure_train(server_round, arrays, config, grid))
        for at, message in enumerate(messages):
            message.content = RecordDict({**message.content, "arrays": ArrayRecord([np.full((30, 4), float(at))])})
        return messages


@pytest.mark.parametrize(
    "make",
    [
        lambda: FedAvg(fraction_evaluate=0),
        lambda: Personal(fraction_evaluate=0),
        lambda: strategies.DifferentialPrivacyServerSideFixedClipping(FedAvg(fraction_evaluate=0), 0.1, 0.05, 7),
    ],
    ids=["one model", "a model for each site", "clipped on the server"],
)
def test_updates_are_checked_against_what_was_sent_before_the_strategy_changes_them(make, data_dir):
    gauged(make()).start(Grid(unusual_app()), ArrayRecord([np.ones((30, 4))]), num_rounds=2)
    assert flagged(data_dir) == [(7, [["idle"], ["scaled"]])] * 2
    assert events(data_dir, "caveat") == []


class LegacySite(NumPyClient):
    def __init__(self, node):
        self.node = node

    def fit(self, parameters, config):
        return [parameters[0] + step_of(self.node, config["round"])], 10, {}


class LastingGrid(Grid):
    """Keeps each node's state between messages, as secure aggregation needs."""

    run = SimpleNamespace(run_id=1)

    def __init__(self, app):
        self.app, self.contexts = app, {node: Context(1, node, {}, RecordDict(), {}) for node in NODES}

    def send_and_receive(self, messages, timeout=None):
        return [self.app(copy.deepcopy(one), self.contexts[one.metadata.dst_node_id]) for one in messages]


@pytest.mark.parametrize("secure_rounds", [(), (1, 2), (1,), (2,)])
def test_legacy_updates_are_checked_unless_secure_aggregation_hides_them(secure_rounds, data_dir):
    def masking(message, context, call_next):
        is_secure = any(name.startswith("secaggplus") for name in message.content)
        return secaggplus_mod(message, context, call_next) if is_secure else call_next(message, context)

    def fit(grid, context):
        is_secure = context.state.config_records["config"]["current_round"] in secure_rounds
        (SecAggPlusWorkflow(3, 2) if is_secure else DefaultWorkflow().fit_workflow)(grid, context)

    train_legacy(legacy_strategies.FedAvg, masking, workflow=fit)
    assert flagged(data_dir) == [(7, [["idle"], ["scaled"]])] * (2 - len(secure_rounds))
    expected = {(): [], (1, 2): [(1, True)], (1,): [(1, True), (2, False)], (2,): [(2, True)]}
    assert stated(data_dir, "secure_aggregation") == expected[secure_rounds]
    assert (values(data_dir)["secure_aggregation"] or 0) == len(secure_rounds) / 2


def stated(data_dir, *names):
    """The round and the values of each declaration that has any of these."""
    declarations = (one for one in events(data_dir, "config") if set(names) & set(one))
    return [(one["round"], *map(one.get, names)) for one in declarations]


def rules(data_dir):
    return stated(data_dir, "robust_rule", "robust_setting")


def caveats(data_dir):
    return " ".join(event["text"] for event in events(data_dir, "caveat"))


def train_legacy(kind, *mods, wrap=lambda strategy: strategy, workflow=None, **settings):
    server = fedgauge.Collector("mnist", role="server")
    strategy = kind(
        fraction_evaluate=0,
        min_available_clients=7,
        min_fit_clients=7,
        initial_parameters=ndarrays_to_parameters([np.ones((30, 4))]),
        on_fit_config_fn=lambda round: {"round": round},
        **settings,
    )
    app = ClientApp(lambda context: LegacySite(context.node_id).to_client(), mods=[fedgauge.FlowerMod(), *mods])
    strategy = fedgauge.flower_strategy(wrap(strategy), server)
    context = LegacyContext(Context(1, 0, {}, RecordDict(), {}), ServerConfig(num_rounds=2), strategy)
    DefaultWorkflow(workflow)(LastingGrid(app), context)
    server.close()


def private(strategy, clients=7):
    return strategies.DifferentialPrivacyServerSideFixedClipping(strategy, 1.0, 2.0, clients)


@pytest.mark.parametrize(
    ("name", "settings", "rule"),
    [
        *((name, {}, ("mean", None)) for name in ("FedAvg", "FedProx", "FedAvgM", "FedAdam", "FedYogi", "FedAdagrad")),
        ("FedMedian", {}, ("median", None)),
        ("FedTrimmedAvg", {"beta": 0.3}, ("trimmed_mean", 0.3)),
        ("Krum", {"num_malicious_nodes": 2}, ("krum", 2)),
        ("Krum", {"num_malicious_nodes": 3}, ("krum", 0)),
        ("MultiKrum", {"num_malicious_nodes": 2, "num_nodes_to_select": 5}, ("krum", 2)),
        ("MultiKrum", {"num_malicious_nodes": 2, "num_nodes_to_select": 6}, ("krum", 1)),
        ("MultiKrum", {"num_malicious_nodes": 2, "num_nodes_to_select": 9}, ("krum", 0)),
        ("Bulyan", {"num_malicious_nodes": 1}, ("bulyan", 1)),
        ("Bulyan", {"num_malicious_nodes": 1, "selection_rule": lambda replies, bad, kept: replies[:kept]}, None),
    ],
)
def test_a_stock_strategy_states_its_rule_once(name, settings, rule, data_dir):
    train(gauged(getattr(strategies, name)(**settings)), client_app())
    assert (rules(data_dir), caveats(data_dir)) == ([(1, *rule)] if rule else [], "")


@pytest.mark.parametrize(
    ("name", "settings", "rule"),
    [
        ("FedAvg", {}, ("mean", None)),
        ("FedAdam", {}, ("mean", None)),
        ("FedMedian", {}, ("median", None)),
        ("FedTrimmedAvg", {"beta": 0.3}, ("trimmed_mean", 0.3)),
        ("Krum", {"num_malicious_clients": 2}, ("krum", 2)),
        ("Krum", {"num_malicious_clients": 2, "num_clients_to_keep": 6}, ("krum", 1)),
        ("Bulyan", {"num_malicious_clients": 1, "to_keep": 0}, ("bulyan", 1)),
    ],
)
def test_a_legacy_strategy_states_its_rule_once(name, settings, rule, data_dir):
    train_legacy(getattr(legacy_strategies, name), **settings)
    assert (rules(data_dir), caveats(data_dir)) == ([(1, *rule)], "")


class Logging(strategies.FedMedian):
    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies=list(reversed(replies)))
        pickle.dumps(self)  # a checkpoint
        return arrays, metrics


class Delegating(FedAvg):
    def __init__(self, strategy):
        super().__init__()
        self.strategy = strategy

    def aggregate_train(self, server_round, replies):
        return self.strategy.aggregate_train(server_round, replies)


class Averaging(strategies.FedMedian):
    def aggregate_train(self, server_round, replies):
        return FedAvg.aggregate_train(self, server_round, replies)


class Discarding(strategies.FedMedian):
    def aggregate_train(self, server_round, replies):
        first = copy.deepcopy(replies[0].content["arrays"])
        return first, super().aggregate_train(server_round, replies)[1]


class Choosy(strategies.FedMedian):
    """From the second round on, it takes the median of only two replies."""

    def aggregate_train(self, server_round, replies):
        return super().aggregate_train(server_round, replies[: 2 if server_round > 1 else None])


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (Logging, {1: "median"}),
        (lambda: private(strategies.FedMedian()), {1: "median"}),
        (lambda: private(Logging()), {1: "median"}),
        (lambda: Delegating(Logging()), {1: "median"}),
        (Averaging, {}),
        (Discarding, {}),
        (lambda: Delegating(Discarding()), {}),
        (Choosy, {1: "median", 2: "mean"}),
        (lambda: type("FedMedian", (FedAvg,), {})(), {1: "mean"}),
    ],
)
def test_a_rule_counts_only_while_flowers_method_makes_the_model_from_all_replies(make, expected, data_dir):
    assert train(gauged(make()), client_app()) == train(make(), client_app())
    assert dict(stated(data_dir, "robust_rule")) == expected


def test_a_legacy_override_that_only_calls_flowers_method_keeps_its_rule(data_dir):
    class Saving(legacy_strategies.Krum):
        def aggregate_fit(self, server_round, results, failures):
            return super().aggregate_fit(server_round, results, failures)

    train_legacy(Saving, num_malicious_clients=2)
    assert rules(data_dir) == [(1, "krum", 2)]


@pytest.mark.parametrize(
    ("make", "bad"),
    [(FedAvg, 0), (Logging, 3), (strategies.FedTrimmedAvg, 1), (lambda: strategies.Krum(num_malicious_nodes=2), 2)],
)
def test_the_report_gives_the_share_of_bad_updates_that_the_rule_withstands(make, bad, data_dir):
    train(gauged(make()), client_app(fedgauge.FlowerMod()))
    assert values(data_dir)["robust_aggregation"] == pytest.approx(bad / 7)


def test_a_copy_of_a_wrapper_holds_the_plain_inner_strategy():
    assert type(pickle.loads(pickle.dumps(gauged(gauged(private(Logging()))))).strategy) is Logging


def test_a_robust_rule_is_the_mean_under_secure_aggregation(data_dir):
    train_legacy(legacy_strategies.FedMedian, secaggplus_mod, workflow=SecAggPlusWorkflow(3, 2))
    assert (rules(data_dir), stated(data_dir, "secure_aggregation")) == ([(1, "mean", None)], [(1, True)])


def weighing(heaviest):
    def mod(message, context, call_next):
        reply = call_next(message, context)
        reply.content["metrics"]["num-examples"] = heaviest if context.node_id == NODES[0] else 1000
        return reply

    return mod


@pytest.mark.parametrize(
    ("make", "mods", "releases", "caveat"),
    [
        (lambda: private(FedAvg()), [], None, ""),
        (lambda: private(strategies.FedAvgM()), [], None, ""),
        (lambda: private(FedAvg()), [weighing(1001)], None, ""),
        (lambda: private(FedAvg(), clients=5), [], None, ""),
        # A site with half of the weight has 3.5 times the influence that the noise is scaled for.
        (lambda: private(FedAvg()), [weighing(6000)], 12.25, "less than its multiplier says"),
        (lambda: private(FedAvg(), clients=14), [], 4, "less than its multiplier says"),
        (lambda: private(strategies.FedMedian()), [], 49, "less than its multiplier says"),
        (lambda: private(strategies.FedAdam()), [], 10**6, "not known to be one"),
        (lambda: private(Discarding()), [], 10**6, "not known to be one"),
        (
            lambda: strategies.DifferentialPrivacyClientSideFixedClipping(FedAvg(), 1, 1, 7),
            [fixedclipping_mod],
            None,
            "",
        ),
        (lambda: strategies.DifferentialPrivacyClientSideFixedClipping(FedAvg(), 1, 1, 7), [], 10**6, "clipping mod"),
    ],
)
def test_noise_that_protects_less_than_it_says_counts_as_more_releases(make, mods, releases, caveat, data_dir):
    train(gauged(make()), client_app(*mods))
    assert stated(data_dir, "dp_steps") == ([(1, releases)] if releases else [])
    assert caveat in caveats(data_dir) if caveat else not caveats(data_dir)
    assert (stated(data_dir, "dp_noise_multiplier"), stated(data_dir, "dp_epsilon")) == ([(1, 1.0)], [])


def test_twice_the_noise_over_half_the_expected_replies_spends_the_same(data_dir):
    train(gauged(strategies.DifferentialPrivacyServerSideFixedClipping(FedAvg(), 2.0, 2.0, 14)), client_app())
    assert configuration(data_dir)["dp_epsilon"] == pytest.approx(6.573, abs=1e-3)  # of two releases at 1


def test_adaptive_clipping_is_accounted_at_the_multiplier_that_was_asked_for(data_dir):
    # Three quarters of the budget go to the count of clipped updates, which doubles the noise on the model.
    options = {"clipped_count_stddev": 3**-0.5, "clip_norm_lr": 1e-9}
    train(gauged(strategies.DifferentialPrivacyServerSideAdaptiveClipping(FedAvg(), 1.0, 7, **options)), client_app())
    assert report(data_dir)["dp_settings"]["noise_multiplier"] == pytest.approx(2)
    assert stated(data_dir, "dp_steps") == [(1, 4)]


@pytest.mark.parametrize(
    ("wrapper", "is_secure", "releases"),
    [
        ("DifferentialPrivacyServerSideFixedClipping", False, 4),
        ("DifferentialPrivacyServerSideFixedClipping", True, (2 * 14) ** 2),
        ("DPFedAvgFixed", False, 2),
    ],
)
def test_legacy_noise_for_twice_as_many_replies_counts_as_more_releases(wrapper, is_secure, releases, data_dir):
    def wrap(strategy):
        norm = {"clip_norm" if wrapper == "DPFedAvgFixed" else "clipping_norm": 9.0}
        return getattr(legacy_strategies, wrapper)(strategy, noise_multiplier=0.1, num_sampled_clients=14, **norm)

    mods, workflow = ([secaggplus_mod], SecAggPlusWorkflow(3, 2)) if is_secure else ([], None)
    train_legacy(legacy_strategies.FedAvg, *mods, wrap=wrap, workflow=workflow)
    assert stated(data_dir, "dp_steps") == [(1, releases)]


def test_local_noise_that_is_scaled_for_less_than_the_clipping_norm_is_doubted(data_dir):
    train(gauged(FedAvg(fraction_evaluate=0)), client_app(fedgauge.FlowerMod(), LocalDpMod(1.0, 0.01, 0.5, 1e-5)))
    assert "too weak for its epsilon" in caveats(data_dir)


@pytest.mark.parametrize("name", ["local_accuracy", "local-acc"])
def test_a_reply_gives_the_accuracy_of_the_sites_own_model(name, data_dir):
    def own_model(message, context, call_next):
        reply = call_next(message, context)
        if message.metadata.message_type == "evaluate":
            reply.content["metrics"][name] = 0.5
        return reply

    train(gauged(FedAvg()), client_app(fedgauge.FlowerMod(), own_model))
    assert [(one["accuracy"], one["local_accuracy"]) for one in events(data_dir, "evaluation")] == [(0.75, 0.5)] * 14
    assert values(data_dir)["site_benefit"] == 1.0


def test_wrong_arguments_and_settings_fail_at_once(monkeypatch):
    with pytest.raises(fedgauge.SettingsError, match="give a Flower strategy"):
        gauged(FedAvg)
    with pytest.raises(fedgauge.SettingsError, match="role='server'"):
        fedgauge.flower_strategy(FedAvg(), fedgauge.Collector("mnist"))
    monkeypatch.setenv("FEDGAUGE_LOCATION", "Atlantis")
    with pytest.raises(fedgauge.SettingsError, match="Atlantis"):
        fedgauge.FlowerMod()
    monkeypatch.setattr(flwr, "__version__", "1.9.0")
    with pytest.raises(fedgauge.SettingsError, match=r"Flower 1\.9\.0 is installed"):
        gauged(FedAvg())
