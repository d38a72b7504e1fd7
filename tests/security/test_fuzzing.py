"""Damaged input to each decoder gives a result or an error of ours, and never anything else.

The cases are seeded. FUZZ_CASES sets how many each decoder gets.
"""

import gzip
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

from fedgauge.cli.importing import _stated
from fedgauge.collectors.importers.batch_files import read_batches
from fedgauge.collectors.importers.codecarbon import Placement, import_codecarbon
from fedgauge.collectors.importers.federatedscope import import_federatedscope
from fedgauge.collectors.importers.history import History
from fedgauge.collectors.importers.recognition import recognise
from fedgauge.collectors.relay.formats import Note, Parcel, unpack
from fedgauge.collectors.relay.receiving import open_parcel
from fedgauge.errors import InputError
from fedgauge.hardware_refs.intensity_files import read_series
from fedgauge.hardware_refs.passmark import read_table
from fedgauge.model.events import Batch, parse_batch
from fedgauge.scoring.factsheet import read_factsheet
from fedgauge.scoring.profile_files import load_profile
from fedgauge.settings import load_settings
from support import federatedscope_run
from support.batches import Run, energy, grid, payload
from support.every_event import EVERY_EVENT
from support.memory import Memory

CASES = int(os.environ.get("FUZZ_CASES", "150"))
NODE = "0123456789abcdef"
TOKEN = re.compile(rb'"[^"\n]*"|[\w.+:-]+')
AWKWARD = [
    *b"0 -1 -0.0 1e-320 1e308 1e999 nan NaN inf .inf true null None [] {} [[1]] 0x10 1,5 1.000,5 *a &a << ~ %".split(),
    *rb'"" "\ud800" "\u0000" "a\\" "1e999" "nan" "/" {"a":1}'.split(),
    *b"2025-13-01 0001-01-01T00:00+23:59 9999-12-31T23:59:59".split(),
    *(
        b"",
        b'"',
        b"'",
        b"\n",
        b"\r",
        b"\x00",
        b"\xff",
        b"\xef\xbb\xbf",
        "٣²".encode(),
        b"9" * 400,
        b"9" * 5000,
        b"[" * 300,
    ),
]


def damaged(random, data):
    for _ in range(random.choice([1, 1, 1, 2, 4])):
        spans = [found.span() for found in TOKEN.finditer(data)] or [(0, 0)]
        (start, end), (other, other_end) = random.choice(spans), random.choice(spans)
        at, how = random.randrange(len(data) + 1), random.random()
        if how < 0.6:
            data = data[:start] + random.choice(AWKWARD) + data[end:]
        elif how < 0.75:
            data = data[:start] + data[other:other_end] + data[end:]
        elif how < 0.85:
            data = data[:at] + random.choice([random.randbytes(1), random.choice(AWKWARD)]) + data[at + 1 :]
        elif how < 0.95:
            data = data[:start] + data[other:]
        else:
            data = data[:at]
    return data


def counts(payloads):
    """What a decoder lets through must also pass the processor and the scorer, and give finite figures."""
    memory = Memory().feed(payloads)
    for row in memory.federations():
        json.dumps(memory.report(row.federation), allow_nan=False)


def as_batch(path):
    counts([path.read_bytes()])
    if not isinstance(parsed := parse_batch(path.read_bytes()), Batch):
        raise InputError(parsed.reason)


def as_parcel(path):
    opened = open_parcel(Parcel(batches=[path.read_text(errors="replace")]).model_dump_json(), "mnist", NODE, 1)
    (parsed,) = map(parse_batch, opened.payloads)
    assert parsed.federation == "mnist"
    if not isinstance(parsed, Batch):
        raise InputError(parsed.reason)
    assert parsed.node == NODE


def as_import(path):
    sources, warn = recognise([path], lambda _: None), lambda _: None
    records = [record for record, _ in read_batches(sources.batches, "f", keep_invalid=False)]
    if sources.codecarbon:
        records += import_codecarbon(sources.codecarbon, "f", Placement(), lambda _: History(), warn)["f"]
    for folder in sources.folders:
        records += import_federatedscope(folder, "f", None, _stated, lambda _: History(), warn)[1]
    counts([record.payload for record in records])


def as_packed(path):
    Path("eval_results.raw.gz").write_bytes(path.read_bytes())
    as_import(Path())


def as_factsheet(path):
    json.dumps(Memory().feed(Run().round(1)).report(overrides=read_factsheet(path, "declared")[0]), allow_nan=False)


def as_profile(path):
    json.dumps(Memory(load_profile(str(path))).feed(Run().round(1)).report(), allow_nan=False)


BATCH = payload(Run().add(NODE, grid(1), energy(1), stream=f"{NODE}.1"))
CODECARBON = """timestamp,project_name,run_id,duration,emissions,energy_consumed,country_iso_code,gpu_model,pue
2025-03-14T12:00:07,digits,a,10.5,0.004,0.1,SWE,1 x Tesla T4,1.0
2025-03-14T12:01:07,digits,a,70.5,0.008,0.2,SWE,1 x Tesla T4,1.0
2025-03-14T13:00:07,digits,,5.0,4e-05,0.001,CAN,,1.2
"""
PROFILE = """name = "ours"
extends = "default"
[pillars.sustainability]
weight = 2
[pillars.sustainability.notions.energy_source]
weight = 0.5
"""
SETTINGS = """url = "https://127.0.0.1:1/a"
data_dir = "~/a"
pue = 1.2
alerts_off = ["a"]
alert_webhook = "http://127.0.0.1:1/a"
write_tokens = {mnist = "0123456789abcdef"}
"""
NOTE = Note(federation="mnist", node=NODE, round=1, phase="training", received={"a": 1}).model_dump_json()
DECODERS = {
    "batch": (payload(Run().add("a", *EVERY_EVENT)), as_batch),
    "parcel": (BATCH, as_parcel),
    "note": (NOTE, lambda path: unpack(Note, path.read_text(errors="replace"))),
    "batches.jsonl": (BATCH + b"\n" + BATCH, as_import),
    "codecarbon.csv": (CODECARBON, as_import),
    **{name: (content, as_import) for name, content in federatedscope_run.FILES.items()},
    "packed": (gzip.compress(federatedscope_run.RESULTS.encode(), mtime=0), as_packed),
    "sheet.json": (json.dumps(federatedscope_run.FACTSHEET), as_factsheet),
    "profile.toml": (PROFILE, as_profile),
    "fedgauge.toml": (SETTINGS, lambda _: load_settings()),
    "marks.csv": ("cpuName,cpuMark,TDP\nSome CPU,9000,45\nOther CPU,1200,7.5\n", read_table),
    "grid.csv": ("time,g_per_kwh\n2025-03-01T10:00Z,30.5\n2025-03-01T11:00Z,41\n", read_series),
}


@pytest.mark.parametrize("name", DECODERS)
def test_damaged_input_is_read_or_refused(name, monkeypatch):
    monkeypatch.delenv("FEDGAUGE_DATA_DIR")
    sample, decode = DECODERS[name]
    sample, path = sample if isinstance(sample, bytes) else sample.encode(), Path(name)
    if name in federatedscope_run.FILES or name == "packed":
        for other, content in federatedscope_run.FILES.items():
            Path(other).write_text(content)
    path.write_bytes(sample)
    decode(path)

    random, read = Random(name), 0
    for _ in range(CASES):
        path.write_bytes(data := damaged(random, sample))
        try:
            with suppress(InputError):
                decode(path)
                read += 1
        except Exception as error:
            error.add_note(f"The input: {data!r:.3000}")
            raise
    assert read < CASES, "no damage was noticed"


@pytest.mark.parametrize("name", ["~no-such-user/a", "a" * 300, "a\0"])
def test_a_path_that_cannot_exist_is_bad_input(name):
    with pytest.raises(InputError, match="neither a file nor"):
        load_profile(name)
    with pytest.raises(InputError, match=r"^ca_file: "):
        load_settings(ca_file=name)
