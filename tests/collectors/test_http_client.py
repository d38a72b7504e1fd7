"""The one HTTP client, against servers and proxies on loopback."""

import logging
import os
import socket
import ssl
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import trustme

from fedgauge.infra.http.remote import RemoteScoreboard
from fedgauge.settings import load_settings
from fedgauge.transports.web import Client, UnreachableError
from support.environment import python
from support.mock_server import answering


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def down():
    # Bound and not listening, so that nothing else can take the port.
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


def client(**options):
    return Client(**{"timeout_seconds": 30, "max_bytes": 1000} | options)


def head_of(connection):
    with connection.makefile("rb") as file:
        return b"".join(iter(lambda: file.readline().rstrip(b"\r\n"), b""))


@contextmanager
def https_once(authority, *, tunnelled=False):
    """Answers one request over TLS, after a CONNECT if `tunnelled`. Yields its address and the heads that it read."""
    context, heads = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    authority.issue_cert("127.0.0.1").configure_cert(context)

    def serve(listener):
        with listener.accept()[0] as plain:
            if tunnelled:
                heads.append(head_of(plain))
                plain.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with context.wrap_socket(plain, server_side=True) as secured:
                heads.append(head_of(secured))
                secured.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(30)
        pool.submit(serve, listener)
        yield f"127.0.0.1:{listener.getsockname()[1]}", heads


@pytest.mark.parametrize("status", [301, 307, 429, 503])
def test_any_reply_is_returned_after_one_request(status):
    with answering(status, b"said", [("Location", "/elsewhere"), ("Retry-After", "1")]) as (url, requests):
        assert client().request(url, b"sent") == (status, b"said")
    assert [(request.method, request.body) for request in requests] == [("POST", b"sent")]


def test_a_reply_is_cut_off_at_the_limit_and_never_unpacked():
    with answering(200, b"x" * 5000, [("Content-Encoding", "gzip")]) as (url, _):
        assert client().request(url) == (200, b"x" * 1000)


def test_a_server_that_never_answers_is_given_up_on():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(UnreachableError, match="timed out"):
        client(timeout_seconds=0.05).request(f"http://127.0.0.1:{silent.getsockname()[1]}")


def test_a_netrc_file_is_not_read(tmp_path, monkeypatch):
    Path(".netrc").touch(mode=0o600)
    Path(".netrc").write_text("machine 127.0.0.1 login me password hunter2\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    with answering(200) as (url, requests):
        client().request(url)
    assert "Authorization" not in requests[0].headers


def test_the_systems_authorities_count_unless_ca_file_replaces_them(authority, monkeypatch):
    authority.cert_pem.write_to_path("system.pem")
    trustme.CA().cert_pem.write_to_path("other.pem")
    monkeypatch.setenv("SSL_CERT_FILE", "system.pem")
    with https_once(authority) as (address, _):
        assert client().request(f"https://{address}") == (200, b"ok")
    with https_once(authority) as (address, _), pytest.raises(UnreachableError) as caught:
        client(ca_file=Path("other.pem")).request(f"https://{address}")
    assert isinstance(caught.value.reason, ssl.SSLCertVerificationError)


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_http_proxy_is_used_with_its_login_except_for_hosts_in_no_proxy(monkeypatch, scheme):
    with answering(200, b"proxy") as (proxy, requests), answering(200, b"direct") as (url, direct):
        monkeypatch.setenv("HTTP_PROXY", proxy.replace("http://", f"{scheme}me:p%40ss/word@"))
        assert client().request(f"{url}/a?b") == (200, b"proxy")
        monkeypatch.setenv("NO_PROXY", "localhost, 127.0.0.1")
        assert client().request(url) == (200, b"direct")
    assert requests[0].path == f"{url}/a?b"
    assert requests[0].headers["Proxy-Authorization"] == f"Basic {b64encode(b'me:p@ss/word').decode()}"
    assert "Proxy-Authorization" not in direct[0].headers


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_https_proxy_gets_a_tunnel_and_sees_no_token(authority, monkeypatch, down, scheme):
    authority.cert_pem.write_to_path("ca.pem")
    with https_once(authority, tunnelled=True) as (proxy, heads):
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://me:pass@{proxy}")
        reply = client(ca_file=Path("ca.pem")).request(f"https://{down}/a", headers={"Authorization": "token"})
    assert (reply, heads[0].startswith(f"CONNECT {down} ".encode())) == ((200, b"ok"), True)
    assert [(b"Proxy-Authorization" in head, b"token" in head) for head in heads] == [(True, False), (False, True)]


def test_an_http_address_is_reached_through_a_proxy_that_speaks_tls(authority, monkeypatch, down):
    authority.cert_pem.write_to_path("ca.pem")
    with https_once(authority) as (proxy, heads):
        monkeypatch.setenv("HTTP_PROXY", f"https://{proxy}")
        assert client(ca_file=Path("ca.pem")).request(f"http://{down}/a") == (200, b"ok")
    assert heads[0].startswith(f"GET http://{down}/a ".encode())


@pytest.mark.parametrize("proxy", ["", "http://me:hunter2@{down}", "http://me:hunter2@127.0.0.1:port"])
def test_a_failure_quotes_neither_the_path_nor_the_proxys_password(monkeypatch, caplog, down, proxy):
    monkeypatch.setenv("HTTP_PROXY", proxy.format(down=down))
    with caplog.at_level(logging.DEBUG), pytest.raises(UnreachableError, match=f"Cannot reach {down}: ") as caught:
        client().request(f"http://{down}/hunter2")
    assert "hunter2" not in f"{caught.value} {caught.value.reason!r} {caplog.text}"


def test_debug_logs_show_no_path_since_a_webhooks_is_a_secret(caplog):
    with caplog.at_level(logging.DEBUG), answering(200, headers=[("Not a header", "at all")]) as (url, _):
        client().request(f"{url}/hunter2")
    assert "hunter2" not in caplog.text


def test_a_federation_named_with_dots_stays_in_the_path():
    with answering(200, b"{}") as (url, requests):
        RemoteScoreboard(load_settings(url=url)).trend("..")
    assert requests[0].path == "/v1/federations/%2E%2E/trend"


def test_no_library_is_first_imported_by_the_sending_thread(down):
    """A fork in the middle of that import would leave the child a module that it can never finish."""
    code = f"""
import sys, threading
def watch(event, arguments):
    if event == "import" and threading.current_thread() is not threading.main_thread():
        print(arguments[0].partition(".")[0])
sys.addaudithook(watch)
from fedgauge import Collector
with Collector("mnist", url="http://{down}", location="CH") as client:
    client.sent(1, 1)
    assert not client.flush(60)
assert {{"filelock", "urllib.request"}} <= set(sys.modules)
"""
    assert not {"fedgauge", "filelock", "urllib"} & set(python(code).stdout.split())
