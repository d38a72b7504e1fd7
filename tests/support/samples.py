"""Samples of everything that a release stores. To add this one's: `PYTHONPATH=tests python -m support.samples NAME`.

A sample is a zip file. `data/` is a data folder, `cluster.json` has the same run as Kafka and InfluxDB hold it, and
`sample.json` says what was sent and what was shown.
"""

import base64
import json
import os
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from random import Random
from urllib.parse import urlencode

from confluent_kafka import OFFSET_BEGINNING, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from influxdb_client.client.write.point import Point

from fedgauge.collectors.delivery.spool import SPOOL_SCHEMA
from fedgauge.hardware_refs.stored_table import TABLE_VERSION
from fedgauge.infra.alerting.alerts import ALERTS_SCHEMA
from fedgauge.infra.influx.client import Influx
from fedgauge.infra.kafka import topics as kafka_topics
from fedgauge.infra.stack.local import LocalStack
from fedgauge.model.rows import SERIES_VERSION
from fedgauge.model.values import WIRE_VERSION
from fedgauge.scoring.profile import PROFILE_VERSION
from fedgauge.settings import load_settings
from fedgauge.stream_processor.state import STATE_VERSION
from fedgauge.transports.folder import LOG_SCHEMA
from support.batches import Run, energy, event, grid
from support.deployment import deployed, settings_from
from support.environment import ROOT, eventually, free_port, http, python, run, run_json
from support.rescoring import rich_run

SAMPLES = ROOT / "tests" / "formats"
VERSIONS = {
    "wire": WIRE_VERSION,
    "spool": SPOOL_SCHEMA.version,
    "log": LOG_SCHEMA.version,
    "series": SERIES_VERSION,
    "state": STATE_VERSION,
    "alerts": ALERTS_SCHEMA.version,
    "hardware": TABLE_VERSION,
    "profile": PROFILE_VERSION,
}
OFFLINE_ROUND = """
from fedgauge import Collector
with Collector("offline", node="hospital-a", location="CH") as client:
    client.sent(round={round}, bytes=1000)
"""
_PROFILE = 'format = 1\nextends = "default"\n\n[pillars.sustainability]\nweight = 2\n'
_MEASUREMENTS = "round site region site_total region_total score variant federation rejected"


def cluster_variables(stack, name):
    """Kafka's state names its topic, so a sample comes back under the prefix that it had."""
    servers, name = stack.status(), f"sample_{name.replace('.', '_')}"
    addresses = {"FEDGAUGE_URL": servers["kafka"].url, "FEDGAUGE_INFLUX_URL": servers["influxdb"].url}
    return addresses | {"FEDGAUGE_TOPIC_PREFIX": name, "FEDGAUGE_INFLUX_DATABASE": name}


def _text(raw):
    return None if raw is None else base64.b64encode(raw).decode()


def _raw(text):
    return None if text is None else base64.b64decode(text)


def _dump_cluster(env):
    settings, topics, lines = settings_from(env), {}, []
    with kafka_topics.consumer(settings, "sample") as client:
        names = [name for name in client.list_topics(timeout=30).topics if settings.topic("events") in name]
        for name in names:
            found = kafka_topics.partitions(client, name)
            client.assign([TopicPartition(name, one.partition, OFFSET_BEGINNING) for one in found])
            records = [
                (one.partition(), _text(one.key()), _text(one.value()), {k: _text(v) for k, v in one.headers() or ()})
                for one in iter(lambda: client.poll(5), None)
            ]
            topics[name] = {"partitions": len(found), "records": records}
    for measurement in _MEASUREMENTS.split():
        query = {"db": settings.influx_database, "epoch": "ns", "q": f'SELECT * FROM "{measurement}" GROUP BY *'}
        for series in http(f"{settings.influx_url}/query?{urlencode(query)}")[1]["results"][0]["series"]:
            tags = series.get("tags", {})
            for stamp, *values in series["values"]:
                # JSON gives a whole float as an integer.
                fields = {
                    name: float(value) if type(value) is int and name not in ("v", "written") else value
                    for name, value in zip(series["columns"][1:], values, strict=True)
                }
                point = {"measurement": measurement, "tags": tags, "fields": fields, "time": stamp}
                lines.append(Point.from_dict(point).to_line_protocol())
    return {"topics": topics, "lines": lines}


def restore_cluster(dump, env):
    """With the processor's offsets at the end, so that only its stored state can know what has been counted."""
    settings, ends = settings_from(env), {}
    with closing(Influx(settings)) as influx:
        influx.create_database()
        influx.write(line.encode() for line in dump["lines"])
    kafka_topics.create_topics(settings)
    admin, producer = (kind({"bootstrap.servers": settings.brokers}) for kind in (AdminClient, Producer))
    for name, topic in dump["topics"].items():
        if name != settings.topic("events"):
            admin.create_topics([NewTopic(name, topic["partitions"], config={"cleanup.policy": "compact"})])[
                name
            ].result()
        for partition, key, value, headers in topic["records"]:
            producer.produce(name, _raw(value), _raw(key), partition, headers={k: _raw(v) for k, v in headers.items()})
            if name == settings.topic("events"):
                ends[partition] = ends.get(partition, 0) + 1
    assert producer.flush(60) == 0
    with kafka_topics.consumer(settings, kafka_topics.PROCESSOR_GROUP) as client:
        offsets = [TopicPartition(settings.topic("events"), *end) for end in ends.items()]
        client.commit(offsets=offsets, asynchronous=False)


def _fill(deployment, batches):
    deployment.feed([*batches, b"not a batch"])
    run("rescore", "mnist", "--move", "all=10", "--save", "clean", env=deployment.env)


def _make(name, folder, stack):
    batches, open_round = rich_run(Random(3), most_rounds=8), Run()
    for number in range(20, 75):  # enough for a site's selections to take more than one key of the state
        open_round.add("server", event("round_start", number, selected=["client-0"]), stream="open")
    open_round.add("client-0", event("dataset", 80, counts={"a": 3, "z": 9}, key_id="shared"), stream="open-0")
    open_round.add("server", event("round_start", 80, selected=["client-0", "slow"]), stream="open")
    open_round.add("client-0", grid(80, 709, "ZA"), energy(80, 1.0), stream="open-0")
    # A gap in a stream, and a round that is still waiting for a site.
    sent, held_back = [*batches[:5], *batches[6:], *open_round.batches], [batches[5], Run().add("slow", energy(80))]

    os.environ["FEDGAUGE_DATA_DIR"] = str(folder / "data")
    (folder / "ours.toml").write_text(_PROFILE)
    with deployed({"FEDGAUGE_BUDGET_G": "1"}, folder) as embedded:
        _fill(embedded, sent)
        eventually(lambda: any(one["name"].endswith("spent") for one in http(f"{embedded.url}/v1/alerts")[1]))
        alert = next(one for one in http(f"{embedded.url}/v1/alerts")[1] if one["name"].endswith("spent"))
    with tempfile.TemporaryDirectory() as scratch, deployed(cluster_variables(stack, name), Path(scratch)) as cluster:
        _fill(cluster, sent)
        (Path(scratch) / "cpus.csv").write_text("cpuName,cpuMark,TDP\nSample X-1000,9000,10\n")
        run("hardware", "import", Path(scratch) / "cpus.csv")
        (folder / "cluster.json").write_text(json.dumps(_dump_cluster(cluster.env)))
    python(OFFLINE_ROUND.format(round=1), {"FEDGAUGE_URL": f"http://127.0.0.1:{free_port()}"})

    shown = {
        name: {key: report[key] for key in ("rounds", "clients", "dropouts", "energy_kwh", "emissions_g", "telemetry")}
        for name in ("mnist", "mnist@clean")
        for report in [run_json("report", name)]
    }
    about = {"versions": VERSIONS, "sent": sent, "held_back": held_back, "shown": shown, "alert": alert}
    (folder / "sample.json").write_text(json.dumps(about))
    for cache in ("hosts", "turns"):
        shutil.rmtree(folder / "data" / cache, ignore_errors=True)
    for log in folder.glob("*.log"):
        log.unlink()
    shutil.make_archive(SAMPLES / name, "zip", folder)


if __name__ == "__main__":
    if (SAMPLES / f"{sys.argv[1]}.zip").exists():
        sys.exit("That sample exists, and a sample never changes.")
    os.environ["PATH"] += os.pathsep + str(ROOT / ".tools" / "bin")
    with tempfile.TemporaryDirectory() as content, tempfile.TemporaryDirectory() as servers:
        local = LocalStack(Path(servers))
        local.up(load_settings(), print)
        try:
            _make(sys.argv[1], Path(content), local)
        finally:
            local.down()
