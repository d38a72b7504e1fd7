"""FlowerMod's `sites`, with Flower's own classes joined by direct calls. test_flower.py runs this."""

import pickle
import threading
from pathlib import Path

# First, since it switches off Flower's telemetry. Its fixtures apply here too.
from frameworks.inside_flower import (  # noqa: F401
    NODES,
    Grid,
    caveats,
    client_app,
    data_dir,
    gauged,
    hosts,
    train,
    train_legacy,
)

# isort: split
import psutil
import pytest
from flwr.app import Context, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.server import strategy as legacy_strategies
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.serverapp.strategy import FedAvg

import fedgauge
from support.logged import events, report

# ruff: noqa: F811


def clients(data_dir):
    return [site for site in report(data_dir)["sites"] if site["role"] == "client"]


def unpickled_each_time(mod):
    """As `run_simulation` has it."""
    return lambda *arguments: pickle.loads(pickle.dumps(mod))(*arguments)


@pytest.fixture
def lasting_contexts(monkeypatch):
    contexts = {node: Context(1, node, {"partition-id": at}, RecordDict(), {}) for at, node in enumerate(NODES)}
    monkeypatch.setattr(Grid, "deliver", lambda grid, one: grid.app(one, contexts[one.metadata.dst_node_id]))
    return contexts


@pytest.mark.parametrize("relay", [True, False])
def test_a_lambda_survives_a_plain_pickle_and_places_each_site(relay, data_dir, lasting_contexts):
    places = ["PL", "DE", "FR", "SE", "ZA", "IN", "AU"]
    mod = fedgauge.FlowerMod(
        relay=relay, sites=lambda context: {"location": places[context.node_config["partition-id"]], "show_name": True}
    )
    assert train(gauged(FedAvg()), client_app(unpickled_each_time(mod))) == train(FedAvg(), client_app())
    found = {site["name"]: site["region"] for site in clients(data_dir)}
    assert found == {f"partition-{at}": place for at, place in enumerate(places)}
    assert [dict(context.state) for context in lasting_contexts.values()] == [{}] * 7


def test_a_function_that_cannot_be_pickled_stops_nothing(data_dir):
    lock = threading.Lock()
    mod = fedgauge.FlowerMod(sites=lambda context: lock and {"location": "PL"})
    assert train(gauged(FedAvg()), client_app(unpickled_each_time(mod))) == train(FedAvg(), client_app())
    assert {site["region"] for site in clients(data_dir)} == {"CH"}
    assert any("`sites` cannot be pickled" in warning for warning in report(data_dir)["warnings"])


def test_a_move_reaches_the_site_table_and_the_evaluation_from_another_process(data_dir, lasting_contexts):
    mod = fedgauge.FlowerMod(sites=lambda context: {"location": "PL"})

    def move(message):
        if message.content["config"]["server-round"] == 1:
            mod.collector.move("ZA", g_per_kwh=900)

    train(gauged(FedAvg()), client_app(unpickled_each_time(mod), also=move))
    for site in clients(data_dir):
        assert site["region"] == "ZA"
        assert site["emissions_g"]["evaluation"] == pytest.approx(900 * site["energy_kwh"]["evaluation"])
        assert site["emissions_g"]["uplink"] == pytest.approx(900 * site["energy_kwh"]["uplink"])


def test_a_process_keeps_no_file_open_for_the_sites_that_it_has_played(data_dir):
    mod = fedgauge.FlowerMod()
    train(gauged(FedAvg()), client_app(mod))
    assert len(list((data_dir / "relay").glob("*.db"))) == 7
    assert [one for one in psutil.Process().open_files() if Path(one.path).parent == data_dir / "relay"] == []


def test_the_key_exchange_is_relayed_with_the_next_training(data_dir, caplog):
    train_legacy(legacy_strategies.FedAvg, secaggplus_mod, workflow=SecAggPlusWorkflow(3, 2))
    rounds = [event["round"] for event in events(data_dir, "energy") if event["method"] == "key_exchange"]
    # Without an evaluation, nothing follows the last round's unmasking.
    assert sorted(rounds) == [1] * 14 + [2] * 7
    assert ("not measured" in caplog.text, caveats(data_dir).count("counted in part")) == (False, 1)


def test_sites_must_be_a_function():
    with pytest.raises(fedgauge.SettingsError, match=r"sites: give a function.*got a dict"):
        fedgauge.FlowerMod(sites={0: {"location": "PL"}})
