import bz2
import codecs
import gzip
import json
import lzma
import zlib
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from support.batches import Run, energy, lines, payload
from support.environment import http, run, service
from support.memory import Memory

READ, WRITE = "a token for reading", "a token for writing"


def post(deployment, body, coding=None):
    return http(f"{deployment.url}/v1/batches", body, headers={"Content-Encoding": coding} if coding else {})


def test_what_is_acknowledged_survives_a_kill_and_is_readable_at_once(tmp_path):
    run = Run()
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        assert post(up, lines(run.round(1))) == (200, {"stored": 3, "accepted": 3, "rejected": []})
        up.kill()
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        assert post(up, lines(run.round(2)))[0] == 200
        assert http(f"{up.url}/v1/federations/mnist/report")[1]["rounds"] == 2
        assert http(f"{up.url}/healthz") == (200, {"status": "ok", "waiting": []})
    assert up.returncode == 0


def test_invalid_lines_are_named_and_the_others_count(embedded, federation):
    run = Run(federation)
    good, bad = run.add("a", energy(1, 1.0)), run.add("a", energy(1, "lots"))

    status, receipt = post(embedded, codecs.BOM_UTF8 + payload(good) + b"\r\n\r\n" + payload(bad))
    assert (status, receipt["accepted"], receipt["rejected"][0]["line"]) == (200, 1, 3)
    assert post(embedded, b"hello")[0] == 422
    assert post(embedded, b"\n")[0] == 400
    embedded.settle()
    assert embedded.get(federation, "report")["energy_kwh"]["total"] == 1


def test_a_line_over_the_limit_is_refused_with_its_request(embedded, federation):
    status, reply = post(embedded, lines(Run(federation).round(1)) + b"x" * 900_001)
    assert (status, reply["detail"][:6]) == (413, "Line 4")
    assert http(f"{embedded.url}/v1/federations/{federation}/report")[0] == 404


@pytest.mark.parametrize(
    ("coding", "encode"),
    [
        ("gzip", gzip.compress),
        ("X-GZip", gzip.compress),
        ("identity, gzip", lambda body: gzip.compress(body[:99]) + gzip.compress(body[99:])),
        ("identity", bytes),
    ],
)
def test_a_gzip_body_counts_like_a_plain_one(embedded, federation, coding, encode):
    batches = Run(federation).round(1)
    assert post(embedded, encode(lines(batches)), coding) == (200, {"stored": 3, "accepted": 3, "rejected": []})
    embedded.settle()
    assert embedded.get(federation, "report") == Memory().feed(batches).report(federation)


@pytest.mark.parametrize(
    ("coding", "encode", "status"),
    [
        *((None, library.compress, 415) for library in (gzip, zlib, bz2, lzma)),
        ("deflate", zlib.compress, 415),
        ("br", bytes, 415),
        ("gzip, gzip", lambda body: gzip.compress(gzip.compress(body)), 415),
        ("gzip", lambda body: gzip.compress(gzip.compress(body)), 415),
        ("gzip", bytes, 400),
        ("gzip", lambda body: gzip.compress(body)[:-4], 400),
        ("gzip", lambda body: gzip.compress(body)[:10] + b"\xff" * 50, 400),
        ("gzip", lambda body: gzip.compress(body) + b"more", 400),
        ("gzip", lambda body: gzip.compress(body) + gzip.compress(b" " * 10**7) * 1000, 413),
        ("gzip", lambda body: gzip.compress(body + b"\n" * 100_000), 413),
    ],
)
def test_a_body_that_cannot_be_decoded_within_the_limits_stores_nothing(embedded, federation, coding, encode, status):
    end = embedded.pipeline.log.end()
    answer, reply = post(embedded, encode(lines(Run(federation).round(1))), coding)
    assert (answer, embedded.pipeline.log.end()) == (status, end)
    assert "Nothing was stored" in reply["detail"]


def test_rounds_come_in_pages_and_a_report_takes_overrides(embedded, federation):
    run = Run(federation)
    embedded.feed([batch for number in (1, 2, 3) for batch in run.round(number)])

    with urlopen(f"{embedded.url}/v1/federations/{federation}/rounds?limit=2") as reply:
        assert (len(json.load(reply)), reply.headers["Link"]) == (2, '<?first=3&limit=2>; rel="next"')
    dirty = embedded.get(federation, "report?set=avg_carbon_intensity_clients=795")
    assert dirty["trust_score"] < embedded.get(federation, "report")["trust_score"]
    assert http(f"{embedded.url}/v1/federations/{federation}/report?set=nonsense=1")[0] == 400


def test_tokens_are_per_federation_and_reading_has_its_own(tmp_path):
    env = {"FEDGAUGE_READ_TOKEN": READ, "FEDGAUGE_WRITE_TOKENS": json.dumps({"mnist": WRITE})}
    with service("up", "--port", 0, env=env, log=tmp_path / "log") as up:
        ours, theirs = lines(Run("mnist").round(1)), lines(Run("cifar").round(1))
        attempts = [(ours, None), (ours, READ), (ours + theirs, WRITE), (ours, WRITE)]
        assert [http(f"{up.url}/v1/batches", *attempt)[0] for attempt in attempts] == [401, 401, 403, 200]
        for route in ("/v1/federations", "/v1/federations/mnist/report", "/v1/rejected", "/metrics"):
            assert [http(up.url + route, token=token)[0] for token in (None, WRITE, READ)] == [401, 401, 200]
        assert [row["federation"] for row in http(f"{up.url}/v1/federations", token=READ)[1]] == ["mnist"]
        assert "read token" in run("list", env={"FEDGAUGE_URL": up.url}, expect=2).stderr
        assert "mnist" in run("list", env={"FEDGAUGE_URL": up.url, "FEDGAUGE_TOKEN": READ}).stdout


def test_a_web_page_cannot_post_batches(embedded, federation):
    request = Request(f"{embedded.url}/v1/batches", lines(Run(federation).round(1)), {"Origin": "http://127.0.0.1:1"})
    with pytest.raises(HTTPError, match="403"):
        urlopen(request)


def test_listening_beyond_loopback_needs_tokens():
    assert "FEDGAUGE_READ_TOKEN" in run("up", "--host", "0.0.0.0", "--port", 0, expect=2).stderr


def test_a_port_in_use_is_named(embedded):
    assert "--port" in run("up", "--port", embedded.url.rpartition(":")[2], expect=2).stderr
