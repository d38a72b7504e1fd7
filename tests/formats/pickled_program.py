"""A user's program that pickles collectors, and one that loads and uses them. Both run on any release.

To add a release's sample, run both with that release's Python, each in an empty folder:

    python pickled_program.py dump FOLDER
    python pickled_program.py use FOLDER > FOLDER/events.json
"""

import json
import os
import pickle
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import fedgauge

SERIES = "time,value\n2000-01-01T00:00Z,321\n2080-01-01T00:00Z,321\n"
# These differ from run to run, or from machine to machine.
VARYING = {"at", "seconds", "stream", "machine"}


class Plug:
    """A meter function with a state of its own."""

    joules = 0.0

    def __call__(self):
        return self.joules


class Named(fedgauge.Collector):
    """A user's subclass, with an attribute of its own."""


def through_flower(mod, node, work):
    """Has the mod handle a stand-in for Flower's message, and gives the site's collector to `work`."""
    note = json.dumps({"v": 1, "federation": "flower", "node": node * 16, "round": 2, "phase": "training"})
    content = SimpleNamespace(config_records={"config": {"fedgauge": note}}, metric_records={})
    reply = SimpleNamespace(has_content=lambda: False)
    mod(SimpleNamespace(content=content), SimpleNamespace(run_config={}), lambda *_: (work(mod.collector), reply)[1])


def dump(folder):
    def save(name, thing, collector=None, plug=None):
        if collector:
            # Settings hold absolute paths, and a sample must name no machine's.
            publisher = collector._publisher
            paths = {name: Path(value.name) for name, value in publisher.settings if isinstance(value, Path)}
            publisher.settings = publisher.settings.model_copy(update=paths)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps((thing, plug)))

    def collector(name, kind=fedgauge.Collector, **settings):
        plug = Plug()
        made = kind(name, node="a", meter=plug, **settings)
        made.sent(3, 1)
        if name == "moved":
            made.move("ZA")
        if kind is Named:
            made.hospital = "St Mary's"
        with made.training(3):
            save(name, made, made, plug)
        made.flush()

    collector("client", show_name=True, location="PL", pue=1.5)
    collector("server", role="server", location="own grid", g_per_kwh=77)
    collector("moved", role="peer")
    collector("series", grid_series="grid.csv")
    collector("subclass", Named)
    os.environ["FEDGAUGE_MARK_PER_WATT"] = '{"epyc 9654": 333}'
    collector("rated")
    del os.environ["FEDGAUGE_MARK_PER_WATT"]

    sys.modules["flwr"] = SimpleNamespace(__version__="1.42.0")
    for name, node in (("relayed", "a"), ("direct", "b")):
        mod = fedgauge.FlowerMod(relay=name == "relayed")
        through_flower(mod, node, lambda site, name=name: save(f"site-{name}", site, site))
        save(f"mod-{name}", mod)


def use(folder):
    def work(collector, plug=None):
        collector.configure(rounds=9, dp_epsilon=2.5)
        collector.dataset([0, 1, 1])
        collector.start_round(4, selected=["a", "b"])
        with collector.training(4, samples=3):
            if plug:
                plug.joules += 3.6e6
        collector.sent(4, 1000)
        collector.evaluated(4, accuracy=0.5)
        collector.describe(purpose=getattr(collector, "hospital", "none"))
        collector.close()

    for path in sorted(folder.glob("*.pickle")):
        thing, plug = pickle.loads(path.read_bytes())
        if isinstance(thing, fedgauge.Collector):
            work(thing, plug)
        else:
            sites = []
            through_flower(thing, "1" if "relayed" in path.name else "2", sites.append)
            work(*sites)

    sent = {}
    for path in sorted([Path("data/log.db"), *Path("data/relay").glob("*.db")]):
        table = "log" if path.name == "log.db" else "batches"
        with closing(sqlite3.connect(path)) as database:
            for (payload,) in database.execute(f"SELECT payload FROM {table} ORDER BY rowid"):
                batch = json.loads(payload, object_hook=comparable)
                sent.setdefault(f"{path.parts[1]} {batch['federation']} {batch['node']}", []).append(batch)
    lines = [f"{json.dumps(name)}: [\n" + ",\n".join(map(json.dumps, sent[name])) + "\n]" for name in sorted(sent)]
    print("{\n" + ",\n".join(lines) + "\n}")


def comparable(fields):
    if "kwh" in fields:
        fields["kwh"] = round(fields["kwh"], 6) if fields["method"] == "own_meter" else None
    if "processors" in fields:
        fields["processors"] = [one for one in fields["processors"] if one["kind"] == "cpu"]
    return {name: value for name, value in fields.items() if name not in VARYING}


if __name__ == "__main__":
    os.environ.update(
        FEDGAUGE_DATA_DIR="data",
        FEDGAUGE_KEY="a key that every site has",
        FEDGAUGE_LOCATION="CH",
        FEDGAUGE_CPU="AMD EPYC 9654 96-Core Processor",
        FEDGAUGE_METER="cpu_time",
        FEDGAUGE_FLUSH_SECONDS="60",
    )
    Path("grid.csv").write_text(SERIES)
    {"dump": dump, "use": use}[sys.argv[1]](Path(sys.argv[2]))
