"""Both ends of the relay, with the test as the framework that carries notes and parcels."""

import json
import pickle

import pytest

from fedgauge.collectors.collector import recorder_of
from fedgauge.collectors.delivery.outbox import Outbox
from fedgauge.collectors.delivery.spool import Spool
from fedgauge.collectors.frameworks.coordinator import Coordinator
from fedgauge.collectors.frameworks.site import Sites
from fedgauge.collectors.relay.formats import Note, Parcel, WorkerTime, unpack
from fedgauge.errors import InputError
from support.batches import energy, event
from support.environment import python, run_json
from support.logged import logged, report
from support.memory import Memory


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("FEDGAUGE_LOCATION", "CH")
    monkeypatch.setenv("FEDGAUGE_FLUSH_SECONDS", "60")
    return Coordinator("mnist")


def work(server, client, round, size=100):
    """One task in a new process, as far as the reply's parcel."""
    server.select(round, [client])
    note = unpack(Note, server.note(client, round, "training"))
    site = Sites(relay=True).of(note)
    with site.task(note, with_start_up=True):
        pass
    site.replied(note, size, {"samples": 7}, {})
    return site.parcel()


def reply(server, client, round, parcel):
    server.delivered(client, round)
    server.receive(client, parcel)


def closed(server, data_dir):
    server.end_round()
    server.collector.close()
    return report(data_dir)


def rounds_in(parcel):
    return {one["round"] for batch in json.loads(parcel)["batches"] for one in json.loads(batch)["events"]}


def test_a_lost_replys_events_come_with_the_next_and_count_once(server, data_dir):
    lost = work(server, "a", 1, size=1)
    second = work(server, "a", 2, size=10)
    reply(server, "a", 2, second)
    server.receive("a", lost)
    reply(server, "a", 3, work(server, "a", 3, size=100))
    found = closed(server, data_dir)
    assert rounds_in(second) == {1, 2}
    assert (found["bytes"]["uplink"], found["dropouts"], found["telemetry"]["missing_batches"]) == (111, 1, 0)
    first = next(Memory().feed(logged(data_dir)).rounds())
    assert found["wasted"]["energy_kwh"] == first.sums["training_kwh"] > 0


def test_what_is_acknowledged_is_not_sent_again(server):
    reply(server, "a", 1, work(server, "a", 1))
    assert rounds_in(work(server, "a", 2)) == {2}


def test_a_server_that_restarts_is_sent_it_again_and_counts_it_once(server, data_dir):
    reply(server, "a", 1, work(server, "a", 1))
    restarted = Coordinator("mnist")
    reply(restarted, "a", 2, parcel := work(restarted, "a", 2))
    assert rounds_in(parcel) == {1, 2}
    assert closed(restarted, data_dir)["bytes"]["uplink"] == 200


def test_a_backlog_too_long_for_one_parcel_arrives_over_several(server, data_dir, monkeypatch):
    monkeypatch.setattr("fedgauge.collectors.delivery.spool._BATCHES_PER_SEND", 10)
    for round in range(1, 5):
        work(server, "a", round)
    for round in range(5, 8):
        reply(server, "a", round, work(server, "a", round))
    assert closed(server, data_dir)["bytes"]["uplink"] == 700


def test_a_client_with_an_unwritable_spool_still_reports(server, data_dir):
    (data_dir / "relay").touch()
    for round in (1, 2):
        reply(server, "a", round, work(server, "a", round))
    found = closed(server, data_dir)
    assert (found["bytes"]["uplink"], found["clients"], found["telemetry"]["missing_batches"]) == (200, 1, 0)


def test_a_clients_damaged_spool_is_replaced_and_its_loss_reaches_the_server(server, data_dir):
    server.select(1, ["a"])
    node = unpack(Note, server.note("a", 1, "training")).node
    queue = Spool.for_relay(data_dir, "mnist", node).files.queue(1)
    queue.parent.mkdir()
    queue.write_bytes(b"?" * 9000)
    for round in (1, 2):
        reply(server, "a", round, parcel := work(server, "a", round))
    found = closed(server, data_dir)
    assert (found["bytes"]["uplink"], found["clients"], rounds_in(parcel)) == (200, 1, {2})
    assert (found["telemetry"]["missing_batches"], found["telemetry"]["rejected_batches"]) == (1, 0)


def test_what_a_full_server_drops_stays_with_the_client_and_comes_again(data_dir, monkeypatch):
    with monkeypatch.context() as full:
        full.setenv("FEDGAUGE_SPOOL_MAX_MB", "0.01")
        server = Coordinator("mnist")
    with monkeypatch.context() as offline:
        offline.setattr(Outbox, "wake", lambda self: 0)
        for round in range(1, 21):
            reply(server, "a", round, work(server, "a", round))
    assert server.collector.flush(60)
    assert report(data_dir)["telemetry"]["missing_batches"] > 0

    monkeypatch.setattr(recorder_of(server.collector).publisher.outbox._buffer.disk, "_max_bytes", 1e9)
    reply(server, "a", 21, work(server, "a", 21))
    assert server.collector.flush(60)
    assert report(data_dir)["bytes"]["uplink"] == 2100


def test_a_sites_collector_can_be_pickled_in_a_task(server, data_dir):
    server.select(1, ["a"])
    note = unpack(Note, server.note("a", 1, "training"))
    site = Sites(relay=True).of(note)
    with site.task(note, with_start_up=False):
        pickle.loads(pickle.dumps(site.collector)).sent(1, 5)
    reply(server, "a", 1, site.parcel())
    assert closed(server, data_dir)["bytes"]["uplink"] == 5


def test_events_that_no_reply_carried_can_be_sent_by_hand(server, data_dir):
    work(server, "a", 1)
    assert closed(server, data_dir)["bytes"]["uplink"] == 0
    assert run_json("send", "mnist")["batches"] > 0
    assert (report(data_dir)["bytes"]["uplink"], report(data_dir)["clients"]) == (100, 1)


def test_the_frameworks_name_for_a_client_is_never_published(server, data_dir):
    reply(server, "st-elsewhere", 1, work(server, "st-elsewhere", 1))
    assert closed(server, data_dir)["clients"] == 1
    assert not any(b"st-elsewhere" in batch for batch in logged(data_dir))


@pytest.mark.parametrize(
    "change",
    [
        lambda batch, other: batch | {"federation": "other"},
        lambda batch, other: batch | {"node": other["node"]},
        lambda batch, other: batch | {"stream": other["stream"]},
        lambda batch, other: batch | {"role": "server"},
        lambda batch, other: batch | {"events": [event("round_end", 1, failed=[other["node"]])]},
        lambda batch, other: batch | {"events": [energy(2)]},
        lambda batch, other: batch | {"events": [energy(1, kwh=float("nan"))]},
        lambda batch, other: batch | {"v": 2},
        lambda batch, other: batch | {"stream": [], "seq": {}},
        lambda batch, other: [batch],
    ],
)
def test_a_batch_that_is_not_the_clients_own_is_rejected_and_harms_nobody(server, data_dir, change):
    bad, good = json.loads(work(server, "a", 1)), work(server, "b", 1)
    mine, other = json.loads(bad["batches"][0]), json.loads(json.loads(good)["batches"][0])
    bad["batches"][0] = json.dumps(change(mine, other))
    reply(server, "a", 1, json.dumps(bad))
    reply(server, "b", 1, good)
    found = closed(server, data_dir)
    assert (found["rounds"], found["site_count"], found["dropouts"], found["bytes"]["uplink"]) == (1, 2, 0, 200)
    assert found["telemetry"]["rejected_batches"] == 1
    assert {json.loads(batch)["federation"] for batch in logged(data_dir)} == {"mnist"}
    assert unpack(Note, server.note("a", 1, "evaluation")).received


@pytest.mark.parametrize(
    "parcel",
    [
        7,
        b"\xff",
        "",
        "\ud800",
        '{"v": 2}',
        '{"batches": [1]}',
        '{"batches": ["{"]}',
        f'{{"batches": ["{"[" * 10**5}"]}}',
    ],
    ids=range(8),
)
def test_a_damaged_parcel_is_one_rejected_record(server, data_dir, parcel):
    work(server, "a", 1)
    reply(server, "a", 1, parcel)
    found = closed(server, data_dir)
    assert (found["telemetry"]["rejected_batches"], found["dropouts"]) == (1, 0)


def test_version_one_of_the_note_stays_readable_and_a_later_one_is_named():
    note = {"v": 1, "federation": "f", "node": "0" * 16, "round": 3, "phase": "training", "received": {"s": 4}}
    assert unpack(Note, json.dumps(note | {"new": 1})).received == {"s": 4}
    with pytest.raises(InputError, match="Upgrade fedgauge"):
        unpack(Note, json.dumps(note | {"v": 2}))


@pytest.mark.parametrize(("size", "is_stated"), [(1000, True), (100_000, False)])
def test_the_report_says_once_what_the_relay_adds_if_that_is_much(size, is_stated, server, data_dir):
    added = []
    for round in (1, 2):
        batches = json.loads(work(server, "a", round, size))["batches"]
        added.append(len(parcel := Parcel(batches=batches * 70).model_dump_json()))
        reply(server, "a", round, parcel)
    stated = [one for one in closed(server, data_dir)["warnings"] if "relay" in one]
    first = added[0]
    expected = f"Up to round 1, fedgauge's relay added {first / 1000:.0f} kB to the replies, or {first / 70_000:.0%}"
    assert [expected in one for one in stated] == [True] * is_stated


def test_the_report_gives_a_simulations_own_cpu_time_after_a_round_and_again_if_it_has_doubled(server, data_dir):
    for round, times in enumerate([[("x", 4), ("y", 2), ("x", 3)], [("x", 9)], [("y", 5)]], 1):
        server.select(round, ["a"])
        server.note("a", round, "training")
        for name, seconds in times:
            worker = WorkerTime(id=name, in_tasks=round, outside=seconds)
            reply(server, "a", round, Parcel(batches=[], worker=worker).model_dump_json())
    server.end_round()
    server.close(finished=True)
    first, last = (one for one in report(data_dir)["warnings"] if "Ray" in one)
    assert (
        "round 1, the simulation's 2 Ray actors used 6.0 CPU-seconds to start and between messages, beside 2.0" in first
    )
    assert "round 3, the simulation's 2 Ray actors used 14.0 CPU-seconds" in last


def test_a_client_that_changes_machines_has_each_ones_batches_acknowledged(server, tmp_path, monkeypatch):
    for round in range(1, 5):
        monkeypatch.setenv("FEDGAUGE_DATA_DIR", str(tmp_path / f"machine-{round % 2}"))
        reply(server, "a", round, parcel := work(server, "a", round))
        assert rounds_in(parcel) == {round}


def test_a_relaying_client_imports_nothing_heavy_and_starts_no_sender(server):
    code = f"""
import sys, threading
from fedgauge.collectors.frameworks.flower_mod import Note, Sites, unpack
note = unpack(Note, {server.note("a", 1, "training")!r})
with Sites(relay=True).of(note).task(note, with_start_up=True):
    print([thread.name for thread in threading.enumerate() if "sender" in thread.name])
print(sorted({{"codecarbon", "fastapi", "kafka", "numpy", "pandas", "sklearn", "urllib.request"}} & set(sys.modules)))
"""
    assert python(code, env={"FEDGAUGE_URL": "kafka://127.0.0.1:1"}).stdout == "[]\n[]\n"
