from http.client import HTTPException
from pathlib import Path

import pytest

from fedgauge import Collector
from fedgauge.cli import serving
from fedgauge.errors import InputError, SettingsError, UnavailableError
from fedgauge.infra.http.access import Access
from fedgauge.settings import load_settings
from fedgauge.transports.http import Service
from support.environment import http, run_json, service


@pytest.fixture(scope="module")
def url(tmp_path_factory, pem):
    folder, files = tmp_path_factory.mktemp("https"), ["--tls-cert", pem.cert, "--tls-key", pem.key]
    with service("up", "--port", 0, *files, env={"FEDGAUGE_DATA_DIR": str(folder)}, log=folder / "log") as up:
        yield up.url


def test_events_wait_for_a_trusted_certificate_and_then_count(url, pem, monkeypatch):
    assert url.startswith("https://")
    monkeypatch.setenv("FEDGAUGE_URL", url)
    with Collector("mnist", node="a") as client:
        client.sent(1, 100)
        assert not client.flush(60)

    trusting = {"FEDGAUGE_CA_FILE": pem.ca}
    assert run_json("send", "mnist", env=trusting) == {"batches": 1}
    assert run_json("report", "mnist", env=trusting)["bytes"]["uplink"] == 100


def test_a_client_checks_the_authority_and_the_name(url, pem):
    assert Service(load_settings(url=url, ca_file=pem.ca)).request("/healthz")[0] == 200
    for address, ca_file in ((url, None), (url, pem.stranger), (url.replace("127.0.0.1", "localhost"), pem.ca)):
        with pytest.raises(UnavailableError, match=r"certificate is not trusted .* set ca_file"):
            Service(load_settings(url=address, ca_file=ca_file)).request("/healthz")


def test_neither_side_falls_back_to_plain_http(url, unguarded):
    with pytest.raises((OSError, HTTPException)):
        http(f"{url.replace('https', 'http')}/healthz")
    with pytest.raises(UnavailableError, match="does not seem to speak TLS"):
        Service(load_settings(url=unguarded.url.replace("http", "https"))).request("/healthz")


def test_listening_beyond_loopback_without_a_certificate_is_warned_of(pem, monkeypatch, capsys):
    def refuse(host, port):
        raise InputError("A test listens on loopback only.")

    monkeypatch.setattr("fedgauge.infra.services.listen", refuse)
    monkeypatch.setenv("FEDGAUGE_READ_TOKEN", "r" * 16)
    monkeypatch.setenv("FEDGAUGE_WRITE_TOKENS", f'{{"mnist": "{"w" * 16}"}}')
    for host, certificate, warned in (("::", None, True), ("::", Path(pem.both), False), ("::1", None, False)):
        with pytest.raises(InputError, match="loopback only"):
            serving.up(host=host, tls_cert=certificate)
        assert ("unencrypted" in capsys.readouterr().err) == warned


def test_files_that_cannot_serve_are_named_before_listening(pem):
    def access(*files):
        return Access(load_settings(), "127.0.0.1", *(file and Path(file) for file in files))

    assert access(pem.both).tls
    for files in ((pem.cert,), (pem.stranger, pem.key), ("absent.pem", pem.key)):
        with pytest.raises(SettingsError, match="Cannot serve TLS from"):
            access(*files)
    with pytest.raises(SettingsError, match="--tls-key needs --tls-cert"):
        access(None, pem.key)
