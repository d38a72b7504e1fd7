"""Past a limit a sender is refused, by the limit's name. Nobody else is, and nothing of its own is lost."""

import asyncio
import gzip
import json
import select
import threading
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from fastapi import FastAPI, Request

from fedgauge import Collector
from fedgauge.infra.http import ingest
from fedgauge.infra.http.ingest import Ingest
from fedgauge.infra.http.limits import Limits
from fedgauge.infra.http.rates import Rate
from fedgauge.settings import load_settings
from fedgauge.transports import open_transport
from fedgauge.transports.http import TooLargeError
from fedgauge.transports.transport import Record
from support.batches import Run, energy, lines, payload
from support.environment import eventually, http, run, run_json, service
from support.mock_server import answering, serving


def post(url, body, source="127.0.0.1", **headers):
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=60, source_address=(source, 0))) as connection:
        connection.request("POST", "/v1/batches", body, {"Connection": "close", **headers})
        reply = connection.getresponse()
        return SimpleNamespace(status=reply.status, retry_after=reply.getheader("Retry-After"), **json.load(reply))


def one(federation):
    return lines([Run(federation).add("a", energy(1))])


def padded(federation, count, size=100_000):
    run = Run(federation)
    return b"".join(payload(run.add("a", energy(1, 1.0))).ljust(size - 1) + b"\n" for _ in range(count))


def counted(url, federation, batches):
    def totals():
        status, report = http(f"{url}/v1/federations/{federation}/report")
        return status == 200 and report["telemetry"]["batches"] == batches and report

    return eventually(totals)


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    """Its buckets hold 10 requests, 10,000 bytes and 10 invalid lines."""
    folder = tmp_path_factory.mktemp("strict")
    rates = ["--max-requests-per-second", 1, "--max-megabytes-per-second", 0.001, "--max-invalid-lines-per-second", 1]
    with service("up", "--port", 0, *rates, env={"FEDGAUGE_DATA_DIR": str(folder)}, log=folder / "log") as up:
        yield up.url


def test_past_the_rate_of_requests_one_sender_is_refused_and_no_other(strict, federation):
    refusal = eventually(lambda: (reply := post(strict, one(federation))).status != 200 and reply)
    assert (refusal.status, refusal.retry_after) == (429, "1")
    assert "1 requests a second (--max-requests-per-second)" in refusal.detail
    assert post(strict, one(federation + "-other")).status == 200
    assert post(strict, one(federation), source="127.0.0.2").status == 200


@pytest.mark.parametrize(("coding", "encode"), [("identity", bytes), ("gzip", gzip.compress)])
def test_past_the_rate_of_bytes_a_large_body_gets_its_refusal_and_is_not_stored(strict, federation, coding, encode):
    headers = {"Content-Encoding": coding}
    assert post(strict, encode(padded(federation, 3)), **headers).status == 200
    refusal = post(strict, encode(padded(federation, 150)), **headers)
    assert (refusal.status, "0.001 MB a second" in refusal.detail) == (429, True)
    assert 200 < int(refusal.retry_after) <= 290
    assert post(strict, encode(padded(federation + "-other", 3)), **headers).status == 200
    assert counted(strict, federation, 3)["energy_kwh"]["total"] == 3


def test_past_the_rate_of_invalid_lines_only_bodies_with_such_lines_are_refused(strict, federation):
    assert post(strict, one(federation) + b"?\n" * 500).status == 200
    refusal = post(strict, one(federation) + b"?\n")
    assert (refusal.status, "1 invalid lines a second" in refusal.detail) == (429, True)
    assert post(strict, one(federation)).status == 200
    assert post(strict, one(federation + "-other") + b"?\n").status == 200


def test_a_token_cannot_use_up_the_rate_of_a_federation_by_naming_it(tmp_path):
    tokens = {"ours": "a token of our own", "theirs": "a token of their own"}
    env = {"FEDGAUGE_WRITE_TOKENS": json.dumps(tokens)}
    with service("up", "--port", 0, "--max-requests-per-second", 0.01, env=env, log=tmp_path / "log") as up:
        names = ["ours", "invented", "ours"]
        assert [http(f"{up.url}/v1/batches", one(name), tokens["theirs"])[0] for name in names] == [403, 429, 429]
        assert http(f"{up.url}/v1/batches", one("ours"), tokens["ours"])[0] == 200


def test_a_sender_may_have_only_so_many_bytes_under_way(unguarded, federation):
    part, address = padded(federation, 130), unguarded.url.removeprefix("http://")
    with ExitStack() as stack:
        uploads = [stack.enter_context(closing(HTTPConnection(address, timeout=60))) for _ in range(5)]
        for upload in uploads:
            upload.request("POST", "/v1/batches", part, {"Content-Length": "16000000"})
        answered, _, _ = select.select([upload.sock for upload in uploads], [], [], 60)
        (refusal,) = [upload.getresponse() for upload in uploads if upload.sock in answered]
        assert (refusal.status, b"64,000,000 bytes of bodies under way" in refusal.read()) == (429, True)
        assert post(unguarded.url, padded(federation + "-other", 130)).status == 200
    eventually(lambda: post(unguarded.url, part).status == 200)


def test_a_bucket_refills_at_its_rate_and_a_full_one_is_forgotten():
    clock = SimpleNamespace(now=0.0)
    rate = Rate(2, lambda: clock.now)
    rate.charge("a", 20)
    assert rate.wait("a") == 0
    rate.charge("a", 6)
    assert (rate.wait("a"), rate.wait("b")) == (3, 0)
    clock.now = 1000
    rate.charge("a", 26)
    assert rate.wait("a") == 3
    for sender in range(10_000):
        clock.now += 0.1
        rate.charge(sender, 1)
    assert len(rate) <= 1025


@contextmanager
def route(send):
    """The route alone, with `send` for its log. Gives a function that posts a body."""
    app, batches = FastAPI(), Ingest(SimpleNamespace(send=send), Limits())

    @app.post("/")
    async def take(request: Request):
        return await batches.take(request, {"*"})

    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
    yield lambda body: client.post("/", content=body)


@pytest.mark.parametrize(("invalid", "status", "stored"), [(1000, 422, 1000), (1001, 413, 0), (100_000, 413, 0)])
def test_a_body_is_checked_no_further_than_its_limit_of_invalid_lines(monkeypatch, invalid, status, stored):
    parsed, records, parse = [], [], ingest.parse_batch
    monkeypatch.setattr(ingest, "parse_batch", lambda line: parsed.append(line) or parse(line))
    with route(records.extend) as send:
        reply = asyncio.run(send(b'{"v": 1}\n' * invalid))
    assert (reply.status_code, len(records), len(parsed)) == (status, stored, min(invalid, 1001))
    assert ("over 1,000 invalid lines. The first is line 1 (" in reply.text) == (status == 413)


def test_large_bodies_take_turns_by_federation_and_a_small_one_waits_for_none():
    stored, is_stuck, may_go_on = [], threading.Event(), threading.Event()

    def store(records):
        if records[0].federation == "first":
            is_stuck.set()
            may_go_on.wait(60)
        stored.extend(record.federation for record in records)

    async def scene(send):
        large = [asyncio.create_task(send(padded("first", 100))) for _ in range(3)]
        await asyncio.to_thread(is_stuck.wait, 60)
        large.append(asyncio.create_task(send(padded("second", 8))))
        assert ((await send(one("small"))).status_code, stored) == (200, ["small"])
        may_go_on.set()
        await asyncio.gather(*large)

    with route(store) as send:
        asyncio.run(scene(send))
    assert (stored.count("first"), stored.count("second")) == (300, 8)
    assert "second" not in stored[60:]


def test_lines_keep_their_numbers_and_order_across_slices():
    run, records = Run(), []
    wanted = [b"?" if number % 700 == 0 else payload(run.add("a", energy(1))) for number in range(1, 3001)]
    with route(records.extend) as send:
        receipt = asyncio.run(send(b"\r\n".join(wanted))).json()
    assert [record.payload for record in records] == wanted
    assert [rejected["line"] for rejected in receipt["rejected"]] == [700, 1400, 2100, 2800]


@pytest.mark.full
def test_an_import_with_more_invalid_lines_than_a_body_or_the_rate_allows_loses_none(tmp_path):
    run = Run()
    Path("run.jsonl").write_bytes(b"".join(lines([run.add("a", energy(1, 1.0))]) + b"?\n" * 300 for _ in range(8)))
    with service("up", "--port", 0, "--max-invalid-lines-per-second", 250, log=tmp_path / "log") as up:
        done = run_json("import", "run.jsonl", "--keep-going", env={"FEDGAUGE_URL": up.url})
        assert (done["batches"], done["rejected"]) == (8, 2400)
        assert counted(up.url, "mnist", 8)["energy_kwh"]["total"] == 8
    assert "invalid lines a second" in (tmp_path / "log").read_text()


@pytest.mark.full
def test_an_import_that_never_tries_again_is_slowed_and_not_refused(tmp_path):
    headers = {"Content-Type": "application/x-ndjson"}
    with service("up", "--port", 0, "--max-megabytes-per-second", 0.37, log=tmp_path / "log") as up:
        pieces = [padded("mnist", 21), padded("mnist", 21), one("mnist")]
        assert [post(up.url, piece, **headers).status for piece in pieces] == [200] * 3


def receipt(request):
    return 200, json.dumps({"stored": len(request.body.splitlines())}).encode(), ()


def test_a_proxy_that_takes_only_small_bodies_gets_each_batch_once_and_in_order():
    records = [Record("mnist", b"%03d" % number) for number in range(100)]
    with serving(lambda one: (413, b"<html>", ()) if len(one.body) > 40 else receipt(one)) as (url, requests):
        open_transport(load_settings(url=url)).send(records)
        with pytest.raises(TooLargeError, match="answered 413"):
            open_transport(load_settings(url=url)).send([Record("mnist", b"x" * 50)])
    assert b"".join(one.body for one in requests if one.status == 200).split() == [one.payload for one in records]


def test_a_command_that_is_told_to_wait_for_hours_ends_with_the_services_words():
    Path("run.jsonl").write_bytes(one("mnist"))
    with answering(429, b'{"detail": "Too much."}', [("Retry-After", "9" * 5000)]) as (url, _):
        assert "answered 429: Too much." in run("import", "run.jsonl", env={"FEDGAUGE_URL": url}, expect=1).stderr


def test_a_collector_keeps_what_is_refused_and_another_federation_does_not_wait_for_it(monkeypatch):
    monkeypatch.setenv("FEDGAUGE_FLUSH_SECONDS", "60")
    refusing = {"flood": ("Retry-After", "100")}

    def respond(request):
        federation = json.loads(request.body.splitlines()[0])["federation"]
        return (429, b"", [refusing[federation]]) if federation in refusing else receipt(request)

    with serving(respond) as (url, requests):
        options = {"url": url, "node": "a", "location": "CH"}
        with Collector("flood", **options) as flood, Collector("calm", **options) as calm:
            for collector in (flood, calm):
                collector.sent(1, 1000)
            assert (flood.flush(), calm.flush()) == (False, True)

            # A wait that is shorter than flush_seconds is sat out.
            refusing["flood"], refused = ("Retry-After", "1"), len(requests)
            threading.Thread(target=lambda: eventually(lambda: len(requests) > refused) and refusing.clear()).start()
            assert flood.flush()
    taken = [json.loads(line) for one in requests if one.status == 200 for line in one.body.splitlines()]
    sizes = [(batch["federation"], one["bytes"]) for batch in taken for one in batch["events"] if "bytes" in one]
    assert sorted(sizes) == [("calm", 1000), ("flood", 1000)]
