"""Who reaches the HTTP service. tests/infra/test_http.py has the tokens' everyday use."""

import json
from contextlib import closing
from http.client import HTTPConnection

import psutil
import pytest

from fedgauge.errors import SettingsError, UnavailableError
from fedgauge.infra.http.access import Access
from fedgauge.settings import load_settings
from fedgauge.transports.http import Service
from support.batches import Run, lines, payload
from support.environment import http, service
from support.mock_server import answering

READ, MNIST, CIFAR, ANY = (f"canary token for {use}" for use in ("reading", "mnist", "cifar", "any"))
TOKENS = {"read_token": READ, "write_tokens": {"mnist": MNIST, "cifar": CIFAR, "*": ANY}}
READING = [
    *("/v1/federations", "/v1/alerts", "/v1/rejected", "/metrics"),
    *(f"/v1/federations/mnist/{part}" for part in ("report", "rounds", "trend", "forecast", "incidents", "sites")),
    *("/v1/overview", "/v1/scope", "/v1/federations/mnist/statement"),
]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    env = {"FEDGAUGE_READ_TOKEN": READ, "FEDGAUGE_WRITE_TOKENS": json.dumps(TOKENS["write_tokens"])}
    with service("up", "--port", 0, env=env | {"FEDGAUGE_DATA_DIR": str(folder)}, log=folder / "log") as up:
        assert http(f"{up.url}/v1/batches", lines(Run().round(1)), MNIST)[0] == 200
        yield up.url


def status_under(name, url, route, body=None, **headers):
    """The request goes to `url`, whatever name its Host header gives."""
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", route, body, {"Host": name, **headers})
        return connection.getresponse().status


def test_by_default_the_service_listens_on_loopback(unguarded):
    sockets = psutil.Process(unguarded.pid).net_connections("inet")
    assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "192.0.2.1", "hub.example", "localhost.example"])
def test_any_other_address_needs_both_kinds_of_token(host):
    for too_few in ({}, {"read_token": READ}, {"write_tokens": {"mnist": MNIST}}):
        with pytest.raises(SettingsError, match="needs tokens"):
            Access(load_settings(**too_few), host)
    assert not Access(load_settings(**TOKENS), host).is_local


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        ({"read_token": "short"}, "at least 16 characters"),
        ({"write_tokens": {"mnist": ""}}, "at least 16 characters"),
        ({"read_token": READ, "write_tokens": {"mnist": READ}}, "a token of its own"),
    ],
)
def test_a_weak_or_shared_token_is_refused(tokens, expected):
    with pytest.raises(SettingsError, match=expected):
        load_settings(**tokens)


def test_only_the_read_token_reads(guarded):
    for route in READING:
        tokens = (None, MNIST, ANY, READ[:-1], READ + "x", READ)
        assert [http(guarded + route, token=token)[0] for token in tokens] == [401] * 5 + [200], route


def test_a_write_token_reaches_no_other_federation_not_even_its_dead_letters(guarded):
    theirs = Run("cifar").round(1)[0]
    named_twice = payload(theirs).replace(b"{", b'{"federation": "mnist", ', 1)
    for body in (payload(theirs), payload(theirs | {"seq": 0}), payload(theirs)[:70], named_twice):
        assert http(f"{guarded}/v1/batches", body, MNIST)[0] == 403
    assert http(f"{guarded}/v1/federations/cifar/report", token=READ)[0] == 404
    assert [http(f"{guarded}/v1/batches", payload(theirs), token)[0] for token in (READ, CIFAR, ANY)] == [401, 200, 200]


def test_without_tokens_only_the_names_of_loopback_are_answered(unguarded):
    batch = lines(Run().round(1))
    for name in ("localhost:8750", "LOCALHOST.", "127.0.0.1:1", "[::1]:8750", "tunnel.localhost"):
        assert status_under(name, unguarded.url, "/v1/batches", batch) == 200, name
        assert status_under(name, unguarded.url, "/v1/federations") == 200, name
    for name in ("page.example:8750", "localhost.example", "127.0.0.1.example", "notlocalhost", ""):
        assert status_under(name, unguarded.url, "/v1/batches", batch) == 403, name
        assert {status_under(name, unguarded.url, route) for route in READING} == {403}, name


def test_with_a_token_any_name_will_do(guarded):
    assert status_under("hub.example", guarded, "/v1/federations", Authorization=f"Bearer {READ}") == 200


def test_a_token_never_follows_a_redirect():
    with (
        answering(200, b"{}") as (elsewhere, followed),
        answering(302, headers=[("Location", elsewhere)]) as (url, _),
        pytest.raises(UnavailableError, match="answered 302"),
    ):
        Service(load_settings(url=url, token=READ)).request("/v1/federations")
    assert followed == []
