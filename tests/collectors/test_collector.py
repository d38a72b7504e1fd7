import json
import platform
import random
import socket
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from fedgauge import Collector, SettingsError
from fedgauge.collectors.delivery.spool import Spool
from fedgauge.collectors.meters.ledger import Ledger
from fedgauge.model.events import Invalid, parse_batch
from support.environment import eventually, free_port, python, run_json
from support.logged import events, logged, report
from support.memory import metrics

KEY = "a key that every site has"


def work(seconds=0.02):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def test_a_round_is_measured_priced_and_labelled(data_dir):
    with (
        Collector("mnist", role="server", location="CH") as server,
        Collector("mnist", node="a", location="ZA", g_per_kwh=700, cpu="Intel Core i7-1250U") as client,
    ):
        server.configure(rounds=50, clients=4, model_parameters=1234)
        server.start_round(1, selected=["a", "b"])
        server.sent(round=1, bytes=2000)
        with client.training(round=1, samples=np.int64(106), local_steps=2):
            work()
        client.sent(round=np.int32(1), bytes=1000)
        with server.aggregation(round=1):
            work()
        server.end_round(1)

    result = report(data_dir)
    assert result["energy_kwh"]["training"] > 0 < result["energy_kwh"]["aggregation"]
    assert result["emissions_g"]["training"] == pytest.approx(700 * result["energy_kwh"]["training"])
    assert result["bytes"] == {"uplink": 1000, "downlink": 2000}
    assert (result["finished"], result["dropouts"], result["site_count"]) == (True, 1, 3)
    found = {name: (metric["value"], metric["source"]) for name, metric in metrics(result).items()}
    # It is the grams over the measured energy, so its last bit depends on the reading.
    assert found["carbon_intensity_clients"] == (pytest.approx(700, rel=1e-15, abs=0), "declared")
    assert found["carbon_intensity_server"][1] == "table"
    assert found["avg_power_performance_clients"] == (1447, "table")
    assert found["avg_dataset_size"] == (106, "measured")
    assert found["avg_model_size"] == (1234, "declared")
    assert {site["region"]: site["hardware_source"] for site in result["sites"] if site["region"]} == {
        "ZA": "declared",
        "CH": "detected",
    }


def test_no_name_or_path_leaves_the_machine(data_dir):
    with Collector("mnist", node="hospital-a", location="CH") as named, Collector("mnist", role="server") as server:
        server.start_round(1, selected=["hospital-a"])
        with named.training(round="a/secret/path"), Collector("mnist").training(round=1):
            pass

    wire = b"".join(logged(data_dir)).decode()
    assert '"selected":["' in wire
    for secret in ("hospital", "secret", f'"{platform.node()}"', str(data_dir), (data_dir / "key").read_text().strip()):
        assert secret not in wire


def test_a_site_may_show_its_name(data_dir):
    with Collector("mnist", node='St. "Anna"', show_name=True) as client:
        client.sent(1, 1)
    assert report(data_dir)["sites"][0]["name"] == 'St. "Anna"'


def test_hashes_agree_only_under_one_key_and_federation(tmp_path):
    def node_id(folder, federation="mnist", key=None):
        with Collector(federation, node="a", data_dir=tmp_path / folder, key=key) as client:
            client.sent(1, 1)
        return json.loads(logged(tmp_path / folder)[-1])["node"]

    assert node_id("here", key=KEY) == node_id("there", key=KEY) != node_id("here", "cifar", KEY)
    assert node_id("here") == node_id("here") != node_id("there")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"location": "Swizerland"}, "Did you mean 'Switzerland'"),
        ({"role": "aggregator"}, "'client', 'server' or 'peer'"),
        ({"url": "broker:9092"}, "kafka://host:port"),
        ({"g_per_kwh": -3}, "g_per_kwh: "),
        ({"key": "short"}, "at least 16 characters"),
        ({"show_name": True}, "needs a node name"),
        ({"federation": "a\\b"}, "no backslash"),
    ],
)
def test_wrong_settings_fail_at_construction_with_the_fix(arguments, expected):
    with pytest.raises(SettingsError, match=expected):
        Collector(**{"federation": "mnist"} | arguments)


def test_the_training_codes_own_error_passes_through_and_makes_a_dropout(data_dir):
    error = KeyError("patient 17")

    def train():
        with Collector("mnist", node="a") as client, client.training(round=1):
            work()
            raise error

    with pytest.raises(KeyError) as caught:
        train()
    assert caught.value is error
    assert report(data_dir)["dropouts"] == 1
    assert report(data_dir)["energy_kwh"]["training"] > 0
    assert b"patient" not in b"".join(logged(data_dir))


def test_a_server_that_crashes_has_not_finished(data_dir):
    def serve():
        with Collector("mnist", role="server") as server:
            server.start_round(1)
            raise RuntimeError

    with pytest.raises(RuntimeError):
        serve()
    assert not report(data_dir)["finished"]


@pytest.mark.parametrize("bad", [None, "three", -1, 1.5, float("nan"), object(), [1, 2], np.ones(3), 10**400])
def test_no_argument_makes_a_method_raise(data_dir, bad):
    ran = []
    with Collector("mnist", role="server") as server:
        with server.training(bad, samples=bad, local_steps=bad), server.aggregation(bad), server.evaluation(bad):
            ran.append(True)
        server.sent(bad, bad)
        server.configure(rounds=bad, selection_rate=bad)
        server.start_round(bad, selected=bad)
        server.end_round(bad, failed=bad)
        server.move(bad, g_per_kwh=bad)
        server.describe(overview=bad)
        server.model(bad)
        server.dataset(bad, round=bad)
        server.evaluated(bad, accuracy=bad, loss=bad)
        server.probe(bad, bad, bad)
        server.flush(bad)

    assert ran
    assert report(data_dir)["energy_kwh"]["total"] == 0
    assert report(data_dir)["telemetry"]["rejected_batches"] >= 4


def test_round_zero_is_explained_and_shows_in_the_report(data_dir, caplog):
    with Collector("mnist", location="CH") as client:
        for number in range(2):
            with client.training(round=number):
                work()

    assert "Rounds count from 1" in caplog.text
    assert any("1 batch rejected" in warning for warning in report(data_dir)["warnings"])


@pytest.mark.parametrize("size", [-1, 1.5, None, 10**16])
def test_an_unusable_number_of_bytes_is_explained(size, caplog):
    Collector("mnist").sent(1, size)
    assert "a batch will not be counted: events.1.bytes" in caplog.text


def test_a_bad_count_does_not_cost_the_span_its_energy(data_dir, caplog):
    with Collector("mnist") as client, client.training(round=1, samples=-5):
        work()
    assert report(data_dir)["energy_kwh"]["training"] > 0
    assert "samples must be a whole number" in caplog.text


def test_a_broken_meter_does_not_reach_the_training_code(monkeypatch, caplog):
    monkeypatch.setattr(Ledger, "poll", lambda self: 1 / 0)
    with Collector("mnist") as client, client.training(round=1):
        result = 42
    assert result == 42
    assert "training goes on" in caplog.text


def test_random_state_is_left_alone():
    random.seed(1)
    np.random.seed(1)
    before = random.getstate(), np.random.get_state()[1].tolist()
    with Collector("mnist", url=f"http://127.0.0.1:{free_port()}") as client:
        with client.training(round=1):
            pass
        assert not client.flush()
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


def test_training_goes_on_while_the_destination_hangs(data_dir, monkeypatch):
    monkeypatch.setenv("FEDGAUGE_FLUSH_SECONDS", "0")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        with Collector("mnist", url=f"http://127.0.0.1:{silent.getsockname()[1]}") as client:
            client.sent(1, 1)
            held, _ = silent.accept()
            for number in range(2, 21):
                with client.training(round=number):
                    pass
        # The first request is still unanswered, so nothing above can have waited for it.
        assert held.recv(4) == b"POST"
        assert [spool.waiting() for spool in Spool.all_remote(data_dir, "mnist")] == [20]
        held.close()


def test_a_long_span_is_visible_while_it_runs(data_dir, monkeypatch):
    monkeypatch.setenv("FEDGAUGE_SLICE_SECONDS", "0.02")
    with Collector("mnist") as client, client.training(round=1, samples=9, local_steps=2):
        eventually(lambda: len(events(data_dir, "energy")) >= 3)

    slices = events(data_dir, "energy")
    assert [piece.get("local_steps") for piece in slices] == [2] + [None] * (len(slices) - 1)


def test_a_span_with_short_slices_does_not_wait_for_one_with_long_ones(data_dir, monkeypatch):
    slow = Collector("mnist", node="slow")
    monkeypatch.setenv("FEDGAUGE_SLICE_SECONDS", "0.02")
    with slow.training(round=1), Collector("mnist", node="quick").training(round=2):
        eventually(lambda: len(events(data_dir, "energy")) >= 3)
        assert {piece["round"] for piece in events(data_dir, "energy")} == {2}


def test_a_move_during_a_span_prices_each_part_where_it_ran(data_dir):
    with Collector("mnist", location="CH") as client, client.training(round=1):
        work()
        client.move("ZA")
        work()
    assert [region["energy_kwh"]["training"] > 0 for region in report(data_dir)["regions"].values()] == [True, True]


def test_a_move_to_an_unknown_place_does_not_keep_the_old_grid(data_dir, caplog):
    with Collector("mnist", location="CH") as client:
        client.move("Atlantis")
        client.sent(1, 1000)
    assert report(data_dir)["intensity_sources"] == {"fallback": 1}
    assert "Atlantis" in caplog.text


def test_a_large_selection_is_spread_over_batches(data_dir):
    with Collector("mnist", role="server") as server:
        server.start_round(1, selected=range(5001))
    assert [len(event["selected"]) for event in events(data_dir, "round_start")] == [5000, 1]


def test_many_collectors_share_one_sender(data_dir):
    before = threading.active_count()
    clients = [Collector("mnist", node=number) for number in range(100)]
    for client in clients:
        client.sent(1, 1)
    assert threading.active_count() <= before + 2  # one records, and one sends
    assert clients[0].flush(60)
    assert report(data_dir)["clients"] == 100


def test_without_a_writable_spool_events_are_sent_from_memory(data_dir, caplog):
    (data_dir / "spool").write_text("in the way")
    with Collector("mnist") as client:
        client.sent(1, 5)
        client.sent(1, 6)
    assert report(data_dir)["bytes"]["uplink"] == 11
    assert "Events wait in memory" in caplog.text


def test_without_any_data_folder_training_still_runs(tmp_path):
    Path("file").touch()
    with Collector("mnist", data_dir=tmp_path / "file" / "data") as client, client.training(round=1):
        result = 42
    assert (result, client.flush()) == (42, False)


def test_a_stream_outlives_its_process_and_needs_no_close(data_dir):
    for _ in range(2):
        python("from fedgauge import Collector; Collector('mnist', node='a').sent(1, 5)")

    batches = [json.loads(batch) for batch in logged(data_dir)]
    assert [batch["seq"] for batch in batches] == [1, 2]
    assert batches[0]["stream"] == batches[1]["stream"]


def test_what_a_killed_process_had_spooled_is_in_the_report():
    python(
        "import os; from fedgauge import Collector; from fedgauge.collectors.delivery.outbox import Outbox\n"
        "Outbox.wake = lambda self: 0\n"
        "Collector('mnist').sent(1, 5); os.kill(os.getpid(), 9)",
        expect=-9,
    )
    assert run_json("report", "mnist")["bytes"]["uplink"] == 5


def test_forked_children_report_beside_their_parent(data_dir):
    python("""
import os, sys
from fedgauge import Collector
with Collector("mnist", node="a") as client:
    with client.training(round=1, local_steps=1):
        for _ in range(4):
            if os.fork() == 0:
                for _ in range(25):
                    client.sent(1, 1)
                sys.exit()
            client.sent(1, 1000)
        assert [os.wait()[1] for _ in range(4)] == [0] * 4
""")
    result = run_json("report", "mnist")
    assert (result["bytes"]["uplink"], result["telemetry"]["missing_batches"], result["dropouts"]) == (4100, 0, 0)
    assert len(events(data_dir, "energy")) == 1


def test_a_training_process_imports_nothing_heavy():
    loaded = python(
        "import sys; from fedgauge import Collector\n"
        f"with Collector('mnist', location='CH', key={KEY!r}) as c, c.training(round=1):\n"
        "    c.configure(rounds=1); c.dataset([0, 1]); c.sent(1, 5); c.evaluated(1, loss=2); c.end_round(1)\n"
        "print(*sys.modules)"
    ).stdout.split()
    assert "fedgauge.collectors.delivery.spool" in loaded
    assert not {"pandas", "numpy", "fastapi", "kafka", "codecarbon", "rich", "sklearn", "asyncio"} & set(loaded)
    assert not {"fedgauge.model.events", "urllib.request"} & set(loaded)


@pytest.mark.parametrize("size", [-1, 0, 0.5, 10**15, 10**15 + 1, None])
@pytest.mark.parametrize("round", [0, 1, 1.5, 50_000_001])
def test_the_log_warns_of_exactly_the_batches_that_the_processor_rejects(data_dir, caplog, round, size):
    """The collector validates only a batch that it has doubts about."""
    with Collector("mnist", location="CH") as client:
        client.sent(round, size)
        client.dataset({"a": size}, round=round)
        client.model([SimpleNamespace(shape=[size])], round=round)
        client.configure(round=round, rounds=size, selection_rate=size, dp_epsilon=size, selector=size)
        client.evaluated(round, accuracy=size, loss=size)
        client.start_round(round, selected=[size])
        client.end_round(round, failed=[size])
        assert client.flush(60)
    rejected = [payload for payload in logged(data_dir) if isinstance(parse_batch(payload), Invalid)]
    assert caplog.text.count("a batch will not be counted") == len(rejected)
    assert bool(rejected) == (round != 1 or size not in (0, 10**15))
