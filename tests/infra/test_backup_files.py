"""What `backup` and `restore` keep and refuse. tests/faults/test_backups.py has them on a running deployment."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from fedgauge.errors import FedgaugeError, FormatError, InputError, UnavailableError
from fedgauge.infra.backups import data_folder
from fedgauge.infra.backups.backup import back_up, restore
from fedgauge.infra.kafka import topics
from fedgauge.infra.kafka.deletions import Deletions
from fedgauge.infra.kafka.topics import partition_of
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.model.deletion import Deletion
from fedgauge.settings import load_settings
from fedgauge.transports.transport import Record
from support.batches import Run, payload
from support.deployment import settings_from, stores
from support.memory import Memory

BACKUP, RESTORED = Path("backup"), Path("restored")


@pytest.fixture
def deployment():
    with stores({"FEDGAUGE_LOG_RETENTION_DAYS": "1e-12"}) as made:
        made.send(Run().round(1))
        yield made


def test_both_files_are_of_one_instant_whatever_is_counted_and_pruned_during_the_copy(deployment, monkeypatch):
    run, save = Run(), data_folder._save
    run.round(1)
    deployment.pipeline.catch_up(scores=True)
    deployment.send(run.round(2))

    def save_amid_work(snapshot, target):
        save(snapshot, target)
        deployment.send(run.round(len(run.batches)))
        deployment.pipeline.catch_up(scores=True)

    monkeypatch.setattr(data_folder, "_save", save_amid_work)
    back_up(load_settings(), BACKUP)
    assert payload(run.batches[3]) not in list(deployment.pipeline.payloads("mnist"))
    restore(settings := load_settings(data_dir=RESTORED), BACKUP)
    with closing(open_pipeline(settings)) as pipeline:
        pipeline.catch_up(scores=True)
        assert list(pipeline.series.rounds("mnist")) == list(Memory().feed(run.batches[:6]).rounds())


def test_a_backup_is_private_and_has_a_damaged_spool_but_no_cache_or_lock(deployment, data_dir):
    (spool := data_dir / "spool").mkdir(exist_ok=True)
    for name in ("0a.db", "0a.label", "0a.lock"):
        (spool / name).write_bytes(b"not a database" * 100)
    files = back_up(load_settings(), BACKUP).files
    assert set(files) == {"log.db", "series.db", "spool/0a.db", "spool/0a.label"}
    assert (BACKUP / "spool/0a.db").read_bytes() == (spool / "0a.db").read_bytes()
    assert not any(path.stat().st_mode & 0o077 for path in (BACKUP, *BACKUP.rglob("*")))


def test_a_backup_that_fails_leaves_nothing(deployment, monkeypatch):
    def full(snapshot, target):
        target.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(data_folder, "_save", full)
    Path("backups").mkdir()
    with pytest.raises(UnavailableError, match=r"No backup was made.*No space"):
        back_up(load_settings(), Path("backups/one"))
    assert list(Path("backups").iterdir()) == []


@pytest.mark.parametrize(
    ("settings", "destination", "said"),
    [
        ({}, "data", "exists"),
        ({}, "no/such", "no folder"),
        ({"data_dir": "mistyped"}, "backup", "no event log"),
        ({"url": "http://127.0.0.1:1"}, "backup", "without FEDGAUGE_URL"),
    ],
)
def test_backup_refuses(deployment, settings, destination, said):
    with pytest.raises(InputError, match=said):
        back_up(load_settings(**settings), Path(destination))
    assert not BACKUP.exists()


def edit_manifest(**changes):
    path = BACKUP / "backup.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda: (BACKUP / "log.db").write_bytes((BACKUP / "log.db").read_bytes()[:-1]), "has changed"),
        (lambda: (BACKUP / "series.db").unlink(), "is missing"),
        (lambda: shutil.rmtree(BACKUP), "not a backup"),
        (lambda: edit_manifest(files={"spool/../../x": ""}), "no file of a data folder"),
        (lambda: edit_manifest(mode="cluster"), "cluster mode"),
        (lambda: edit_manifest(v=2), "version"),
    ],
)
def test_restore_refuses_a_backup_that_is_not_whole_or_not_for_it(deployment, damage, said):
    back_up(load_settings(), BACKUP)
    damage()
    with pytest.raises((InputError, FormatError), match=said):
        restore(load_settings(data_dir=RESTORED), BACKUP)
    assert not RESTORED.exists()


@pytest.mark.parametrize("name", ["log.db", "series.db-wal", "key"])
def test_restore_replaces_nothing(deployment, name):
    back_up(load_settings(), BACKUP)
    RESTORED.mkdir()
    (RESTORED / name).write_text("mine")
    with pytest.raises(InputError, match=f"already has {name}"):
        restore(load_settings(data_dir=RESTORED), BACKUP)
    assert {path.name: path.read_text() for path in RESTORED.iterdir()} == {name: "mine"}


def test_a_cluster_that_has_dropped_old_events_is_not_backed_up(cluster_env):
    with stores(env := cluster_env()) as cluster:
        cluster.send(Run().round(1))
    settings = settings_from(env)
    admin = AdminClient({"bootstrap.servers": settings.brokers})
    (done,) = admin.delete_records([TopicPartition(settings.topic("events"), partition_of(b"mnist", 8), 1)]).values()
    done.result()
    with pytest.raises(FedgaugeError, match="lost its oldest records"):
        back_up(settings, BACKUP)
    assert not BACKUP.exists()


def test_a_broker_that_stalls_during_the_copy_leaves_no_backup_and_that_is_said(stack, cluster_env, monkeypatch):
    with stores(env := cluster_env()) as cluster:
        cluster.send(Run().round(1))
    broker, messages = psutil.Process(stack.status()["kafka"].pid), topics.messages

    def stalled(settings, client, place, offsets, *_):
        broker.suspend()
        try:
            yield from messages(settings, client, place, offsets, 1)
        finally:
            broker.resume()

    monkeypatch.setattr(topics, "messages", stalled)
    with pytest.raises(UnavailableError, match=r"^No backup was made: Kafka at .* stopped answering"):
        back_up(settings_from(env), BACKUP)
    assert not BACKUP.exists()


def test_a_restored_log_keeps_early_arrivals_and_vouches_only_for_true_deletions(cluster_env):
    true, forged = Deletion("gone", "1", 1.0), Deletion("mnist", "2", 1.0)
    old, (first, keyless, early) = cluster_env(), Run().round(1)
    with stores(old) as cluster:
        Deletions(settings := settings_from(old)).ask_for(true)
        cluster.send([first])
        cluster.pipeline.log.send([Record(one.federation, one.payload()) for one in (true, true, forged)])
    (producer := Producer({"bootstrap.servers": settings.brokers})).produce(settings.topic("events"), payload(keyless))
    producer.flush()
    back_up(settings, BACKUP)

    with stores(env := cluster_env() | {"FEDGAUGE_DATA_DIR": "one"}) as cluster:
        cluster.send([early])
        restore(settings_from(env), BACKUP)
        assert set(cluster.pipeline.payloads("mnist")) == {*map(payload, (first, keyless, early)), forged.payload()}
    deletions = Deletions(settings_from(env)).read()
    assert (deletions.times(), deletions.was_asked_for(forged)) == ({"gone": 1.0}, False)

    with stores(env := cluster_env() | {"FEDGAUGE_DATA_DIR": "two"}) as cluster:
        cluster.send(Run("gone").round(1))
        with pytest.raises(InputError, match="a deletion in the backup would remove"):
            restore(settings_from(env), BACKUP)
        assert list(cluster.pipeline.payloads("mnist")) == []
