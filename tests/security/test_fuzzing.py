"""Damaged input to each decoder gives a result or an error of ours, and never anything else.

The cases are seeded. FUZZ_CASES sets how many each decoder gets.
"""

import gzip
import json
import os
import re
from pathlib import Path
from random import Random

import pytest

from fedgauge.cli.import_job import _stated
from fedgauge.collectors.importers.batch_files import read_batches
from fedgauge.collectors.importers.codecarbon import RunOptions, import_codecarbon
from fedgauge.collectors.importers.doubts import warnings, with_caveats
from fedgauge.collectors.importers.federatedscope import import_federatedscope
from fedgauge.collectors.importers.log_summary import LogSummary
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
NUMBER = re.compile(rb"(?:(?<=,)|(?<=[:=] )|(?<=\":))-?\d[\d.]*(e-\d+)?(?=[,}\n])")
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
        tokens = [found.span() for found in TOKEN.finditer(data)] or [(0, 0)]
        (start, end), (other, other_end) = random.choice(tokens), random.choice(tokens)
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
    """A line that is left out, and named, counts as refused."""
    doubts = []
    sources, warn = recognise([path], doubts.append), doubts.append
    records = [record for record, _ in read_batches(sources.batches, "f", keep_invalid=False)]
    if sources.codecarbon:
        records += import_codecarbon(sources.codecarbon, "f", RunOptions(), lambda _: LogSummary(), warn)["f"]
    for folder in sources.folders:
        records += import_federatedscope(folder, "f", None, _stated, lambda _: LogSummary(), warn)[1]
    counts([record.payload for record in with_caveats("f", records, doubts, LogSummary())])
    if named := [doubt for doubt in doubts if doubt.mark]:
        raise InputError(" ".join(warnings(named)))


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
# What a refusal names, where that is not the file. For a batch, it is a field, a key in one, or the JSON itself.
ORIGINS = dict.fromkeys(("batch", "parcel"), r"^(Invalid JSON|[\w.]+(\S*\.\[key\])?): ")
ORIGINS |= {"packed": "packed|eval_results", "profile.toml": r"profile\.toml|^The profile '"}
# These count as missing unless they are numbers: the sample of clients, and the results' figures that are not read.
OPTIONAL_NUMBERS = {
    "config.yaml": ["2", "-1.0"],
    "eval_results.raw": ["2.5", "0.75"],
}


@pytest.fixture
def sample(name, monkeypatch):
    """The decoder's undamaged input, which it has just read."""
    monkeypatch.delenv("FEDGAUGE_DATA_DIR")
    if name in federatedscope_run.FILES or name == "packed":
        for other, content in federatedscope_run.FILES.items():
            Path(other).write_text(content)
    content = DECODERS[name][0]
    content = content if isinstance(content, bytes) else content.encode()
    assert refusal(name, content) is None
    return content


def refusal(name, data):
    """The decoder's message, or None if it reads the data."""
    Path(name).write_bytes(data)
    try:
        DECODERS[name][1](Path(name))
    except InputError as error:
        return str(error)
    except Exception as error:
        error.add_note(f"The input: {data!r:.3000}")
        raise
    return None


@pytest.mark.parametrize("name", DECODERS)
def test_damaged_input_is_read_or_refused(name, sample):
    random = Random(name)
    messages = [refusal(name, damaged(random, sample)) for _ in range(CASES)]
    refusals = [message for message in messages if message is not None]
    # Some damage is harmless, such as another name for a project. That is up to 42% of the cases.
    assert len(refusals) >= CASES / 2
    origin = ORIGINS.get(name, re.escape(name))
    assert [message for message in refusals if not re.search(origin, message)] == []


@pytest.mark.parametrize("name", [name for name in DECODERS if name != "packed"])
def test_a_word_in_place_of_a_number_is_refused(name, sample):
    numbers = list(NUMBER.finditer(sample))
    read = [n for n in numbers if refusal(name, sample[: n.start()] + b'"many"' + sample[n.end() :]) is None]
    assert len(numbers) > len(read)
    assert [n[0].decode() for n in read] == OPTIONAL_NUMBERS.get(name, [])


@pytest.mark.parametrize("name", ["~no-such-user/a", "a" * 300, "a\0"])
def test_a_path_that_cannot_exist_is_bad_input(name):
    with pytest.raises(InputError, match="neither a file nor"):
        load_profile(name)
    with pytest.raises(InputError, match=r"^ca_file: "):
        load_settings(ca_file=name)
