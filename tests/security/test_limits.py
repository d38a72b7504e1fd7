"""Each limit of docs/security.md lets its last value through, and names itself to the next."""

import json
import tracemalloc
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from fedgauge import text
from fedgauge.collectors.importers.batch_files import read_batches
from fedgauge.errors import InputError
from fedgauge.model.events import Batch, Invalid, parse_batch
from support.batches import Run, energy, event, grid, hardware, lines, payload, transfer
from support.environment import http, python
from support.every_event import EVERY_EVENT, leaves, replaced
from support.memory import Memory, metrics


def batch(*events, **header):
    return payload(Run().add("a", *events) | header)


def selections(nodes):
    return batch(*(event("round_start", 1, selected=["a"] * min(5000, left)) for left in range(nodes, 0, -5000)))


LIMITS = {
    "bytes": (900_000, lambda n: batch().ljust(n), "over 900,000 bytes"),
    "events": (10_000, lambda n: batch(*[event("finish", 1)] * n), "at most 10000 items"),
    "nesting": (200, lambda n: batch(later="@").replace(b'"@"', b"[" * n + b"]" * n), "recursion limit"),
    "name": (128, lambda n: batch(node="é" * n), "at most 128 characters"),
    "description": (2000, lambda n: batch(event("config", 1, purpose="x" * n)), "at most 2000 characters"),
    "nodes in an event": (5000, lambda n: batch(event("round_end", 1, failed=["a"] * n)), "at most 5000 items"),
    "nodes in a batch": (50_000, selections, "over 50,000 nodes"),
    "classes": (10_000, lambda n: batch(event("dataset", 1, counts=dict.fromkeys(range(n), 1))), "at most 10000"),
    "processors": (32, lambda n: batch(hardware(1, *[{"kind": "cpu", "name": "x"}] * n)), "at most 32 items"),
    "round": (50_000_000, lambda n: batch(energy(1) | {"round": n}), "or equal to 50000000"),
    "kwh": (10**7, lambda n: batch(energy(1, n)), "or equal to 10000000"),
    "transfer": (10**15, lambda n: batch(transfer(1, n)), "or equal to 1000000000000000"),
    "intensity": (5000, lambda n: batch(grid(1, n)), "or equal to 5000"),
}


@pytest.mark.parametrize(("most", "make", "reason"), LIMITS.values(), ids=LIMITS)
def test_a_batch_at_a_limit_counts_and_one_beyond_it_is_refused(most, make, reason):
    assert isinstance(parse_batch(make(most)), Batch)
    assert reason in parse_batch(make(most + 1)).reason


@pytest.mark.parametrize("value", ["NaN", "Infinity", "-Infinity", "1e999", "1e16", "-1e16", "-1", "9" * 400, '"NaN"'])
def test_no_number_of_any_event_lets_an_absurd_value_into_a_sum(value):
    good = Run().round(1)
    whole, expected = Run().add("other", *EVERY_EVENT), list(Memory().feed(good).rounds())
    places = [
        path for path, leaf in leaves(whole) if type(leaf) in (int, float) and (path[-1], value) != ("loss", "-1")
    ]
    bad = [payload(replaced(whole, path, "@")).replace(b'"@"', value.encode()) for path in places]

    assert len(places) > 40
    assert [path for path, one in zip(places, bad, strict=True) if not isinstance(parse_batch(one), Invalid)] == []
    assert list(Memory().feed([*bad, *good]).rounds()) == expected


@pytest.mark.parametrize("second_round", [1, 2])
def test_classes_beyond_a_federations_limit_withdraw_their_evidence_and_say_why(second_round):
    def report(classes):
        run = Run()
        for node, round, names in (("a", 1, range(6000)), ("b", second_round, range(6000, classes))):
            run.add(node, energy(round), event("dataset", round, counts=dict.fromkeys(names, 1), key_id="k"))
        return Memory().feed(run.batches).report()

    within, beyond = report(10_000), report(10_001)
    assert (metrics(within)["class_imbalance"]["value"], metrics(beyond)["class_imbalance"]["value"]) == (0, None)
    assert "too many classes" in json.dumps(beyond["missing"])


def test_the_highest_values_that_pass_still_give_finite_figures():
    run = Run()
    for node in "abc":
        run.add(node, grid(1, 5000), *[energy(1, 1e7, samples=10**15), transfer(1, 10**15)] * 1000)
    report = json.loads(json.dumps(Memory().feed(run.batches).report(), allow_nan=False))
    assert (report["emissions_g"]["training"], report["bytes"]["uplink"]) == (3000 * 1e7 * 5000, 3000 * 10**15)


def test_a_batch_made_of_faults_is_refused_briefly_and_in_bounded_memory():
    """Pydantic's memory is not Python's, so this asks the system, in a process of its own."""
    many = [
        batch(*[1] * 290_000),
        batch(*[{"type": "energy"}] * 40_000),
        batch(hardware(1, *[{}] * 220_000)),
        batch(event("round_start", 1, selected=[1] * 290_000)),
        batch(event("dataset", 1, counts={f"{n:x}!": -1 for n in range(60_000)})),
        batch(event("dataset", 1, counts={"\x1b" * 100_000: 1})),
        b"[" * 900_000,
    ]
    assert max(map(len, many)) <= 900_000
    Path("many").write_bytes(lines(many))
    code = """
import json, re
from fedgauge.model.events import parse_batch
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1000
parse_batch(b"{}")
before = peak()
print(json.dumps([[parse_batch(line.strip()).reason for line in open("many", "rb")], peak() - before]))
"""
    reasons, megabytes = json.loads(python(code).stdout)
    assert [0 < len(reason) <= 600 and reason.isprintable() for reason in reasons] == [True] * len(many)
    assert megabytes < 150


def test_a_body_over_the_limit_is_refused_before_it_ends_and_nothing_is_stored(unguarded, federation):
    good = lines(Run(federation).round(1))
    with closing(HTTPConnection(unguarded.url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("POST", "/v1/batches", good.ljust(16_000_001), {"Content-Length": str(10**12)})
        reply = connection.getresponse()
        assert (reply.status, "over 16,000,000 bytes" in reply.read().decode()) == (413, True)
    status, refusal = http(f"{unguarded.url}/v1/batches", good + b"1\n" * 100_000)
    assert (status, "over 100,000 lines" in refusal["detail"]) == (413, True)
    assert http(f"{unguarded.url}/v1/federations/{federation}/report")[0] == 404
    assert http(f"{unguarded.url}/v1/batches", good.ljust(16_000_000))[0] == 200


def test_a_file_of_one_endless_line_is_not_read_whole():
    with Path("endless.jsonl").open("wb") as file:
        file.truncate(200_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="line 1: over 900,000 bytes"):
            list(read_batches([Path("endless.jsonl")], None, keep_invalid=True))
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("read", "form"), [(text.read_json, '{{"a": {}}}'), (text.read_toml, "a = {}")])
def test_a_document_that_is_too_deep_or_too_long_is_named(read, form, monkeypatch):
    def reading(value):
        Path("file").write_text(form.format(value))
        return read(Path("file"))

    assert reading("[" * 99 + "]" * 99)["a"]
    for depth in (100, 100_000):
        with pytest.raises(InputError, match="file: nested more than 100 levels"):
            reading("[" * depth + "]" * depth)
    with pytest.raises(InputError, match="file: a number has thousands of digits"):
        reading("9" * 5000)
    monkeypatch.setattr(text, "MAX_FILE_CHARS", 1000)
    with pytest.raises(InputError, match="file: over 1,000 characters"):
        reading(" " * 1000 + "1")
