"""The setting `read_tokens`: what it accepts, and that its secrets stay secret."""

import json
import pickle
import traceback
from pathlib import Path

import pytest

from fedgauge import Collector
from fedgauge.errors import SettingsError
from fedgauge.infra.http.access import Access
from fedgauge.infra.http.scopes import Scope
from fedgauge.settings import load_settings
from support.environment import run

ONE, TWO = "canary token, the first", "canary token, the second"
ENTRIES = [{"token": ONE, "federation": "f"}, {"token": TWO, "federation": "f", "site": "clinic-a"}]


def scopes():
    access = Access(load_settings(), "127.0.0.1")
    return [access.readable(header) for header in (f"Bearer {ONE}", f"Bearer {TWO}", f"Bearer {ONE}x", "")]


def test_the_file_and_the_variable_give_the_same_tokens_and_close_anonymous_reading(monkeypatch):
    expected = [Scope("f"), Scope("f", "clinic-a"), None, None]
    assert scopes() == [Scope()] * 4
    with monkeypatch.context() as patch:
        patch.setenv("FEDGAUGE_READ_TOKENS", json.dumps(ENTRIES))
        assert scopes() == expected
    entries = f'{{ token = "{ONE}", federation = "f" }}, {{ token = "{TWO}", federation = "f", site = "clinic-a" }}'
    Path("fedgauge.toml").write_text(f"read_tokens = [{entries}]")
    assert scopes() == expected


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"token": TWO, "federation": "f", "sight": "a"}, "entry 2: give `token`, `federation`, optionally `site`"),
        ({"token": TWO, "federation": "f", "sites": "a"}, r"no other key. Did you mean 'site'\?"),
        ({"token": TWO, "federaton": "f"}, r"Did you mean 'federation'\?"),
        ({"token": TWO, "site": "a"}, "entry 2: give"),
        ({TWO: "f"}, "entry 2: give"),
        (TWO, "entry 2: give"),
        ({"token": TWO, "federation": "f", "site": ""}, "entry 2, site: write a name"),
        ({"token": TWO, "federation": "f", "site": None}, "entry 2, site: write a name"),
        ({"token": TWO, "federation": "f", "site": 3}, "entry 2, site: write a name in quotes"),
        ({"token": TWO, "federation": "*"}, "entry 2, federation: `.` is no wildcard"),
        ({"token": "canary", "federation": "f"}, "entry 2, token: .*at least 16 characters"),
        ({"token": f"{TWO}\n", "federation": "f"}, "printable ASCII"),
        ({"token": ONE, "federation": "g"}, "entry 2 is also that of an entry for something else"),
        ({"token": ONE, "federation": "f", "site": "a"}, "entry 2 is also that of an entry for something else"),
        ({"token": "canary that reads all", "federation": "f"}, "entry 2 is also the read token"),
        ({"token": "canary that may write", "federation": "f"}, "entry 2 is also a write token"),
    ],
)
def test_a_wrong_entry_is_named_without_its_token(monkeypatch, entry, expected):
    monkeypatch.setenv("FEDGAUGE_READ_TOKENS", json.dumps([ENTRIES[0], entry]))
    others = {"read_token": "canary that reads all", "write_tokens": {"f": "canary that may write"}}
    with pytest.raises(SettingsError, match=f"^FEDGAUGE_READ_TOKENS.*{expected}") as caught:
        load_settings(**others)
    assert "canary" not in "".join(traceback.format_exception(caught.value, limit=0))


@pytest.mark.parametrize("text", [ONE, json.dumps({"f": ONE}), json.dumps(ONE)])
def test_what_is_no_list_is_refused_unseen(monkeypatch, text):
    monkeypatch.setenv("FEDGAUGE_READ_TOKENS", text)
    with pytest.raises(SettingsError, match=r"^FEDGAUGE_READ_TOKENS") as caught:
        load_settings()
    assert "canary" not in str(caught.value)


def test_limited_tokens_count_for_listening_beyond_loopback_and_against_rebinding():
    with pytest.raises(SettingsError, match="needs tokens"):
        Access(load_settings(read_tokens=ENTRIES), "0.0.0.0")
    assert not Access(load_settings(read_tokens=ENTRIES, write_tokens={"f": "a token for writing"}), "0.0.0.0").is_local
    access = Access(load_settings(read_tokens=ENTRIES), "127.0.0.1")
    assert [access.is_rebound("hub.example", writing=writing) for writing in (False, True)] == [False, True]


def test_no_limited_token_is_quoted_printed_or_pickled(monkeypatch):
    monkeypatch.setenv("FEDGAUGE_READ_TOKENS", json.dumps(ENTRIES))
    settings, doctor = load_settings(), run("doctor")
    assert settings.quoted(f"no {ONE} or {TWO}") == "no *** or ***"
    assert "canary" not in f"{settings!r} {settings.model_dump_json()} {doctor.stdout} {doctor.stderr}"
    with Collector("f", location="CH") as client:
        pickled = pickle.dumps(client)
    assert b"canary" not in pickled
    assert b"clinic-a" not in pickled
    pickle.loads(pickled).close()
