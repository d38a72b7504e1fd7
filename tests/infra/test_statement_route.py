"""The statement over HTTP. tests/security/test_limited_tokens.py has who may read it."""

import json
from urllib.parse import quote
from urllib.request import urlopen

import pytest

from fedgauge.collectors.identity import Pseudonyms
from fedgauge.dashboards.statement.formats import FORMATS
from fedgauge.errors import InputError
from fedgauge.infra.http.remote import RemoteScoreboard
from fedgauge.settings import load_settings
from support.batches import Run, event, lines
from support.environment import eventually, http, run_json, service
from support.limited import NEIGHBOURS, federation
from support.mock_server import answering
from support.reports import NAME

KEY = "a key that only the site has"


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    folder = tmp_path_factory.mktemp("statements")
    hashed = Pseudonyms(NAME, load_settings(key=KEY)).node("ward-7")
    batches = [*federation(NAME, [(hashed, None, "CH"), *NEIGHBOURS]), Run("idle").add("a", event("config", 1))]
    with service("up", "--port", 0, env={"FEDGAUGE_DATA_DIR": str(folder)}, log=folder / "log") as up:
        http(f"{up.url}/v1/batches", lines(batches))
        eventually(lambda: [row["last_round"] for row in http(f"{up.url}/v1/federations")[1]] == [3, 1])
        up.folder, up.hashed, up.route = folder, hashed, f"{up.url}/v1/federations/{quote(NAME, safe='')}/statement"
        yield up


def test_the_route_gives_what_the_command_gives_from_the_folder(up):
    options = ["--network-model", "mobile", "--accuracy", 0.5]
    local = run_json("statement", NAME, *options, env={"FEDGAUGE_DATA_DIR": str(up.folder)})
    remote = RemoteScoreboard(load_settings(url=up.url))
    assert remote.statement(NAME, network_model="mobile", accuracy=0.5) == local
    assert local not in (remote.statement(NAME, accuracy=0.5), remote.statement(NAME, network_model="mobile"))


@pytest.mark.parametrize(
    ("form", "media_type"),
    [
        ("json", "application/json"),
        ("html", "text/html"),
        ("markdown", "text/markdown"),
        ("model-card", "text/markdown"),
    ],
)
def test_each_format_has_its_media_type_and_may_run_nothing(up, form, media_type):
    with urlopen(f"{up.route}?format={form}", timeout=60) as reply:
        assert reply.read().decode() == FORMATS[form].render(http(up.route)[1])
        assert reply.headers.get_content_type() == media_type
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'; style-src 'unsafe-inline';")
        assert reply.headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.parametrize(
    ("query", "choice"),
    [("format=pdf", "model-card"), ("network_model=pigeon", "mobile"), ("site=nobody", "Bergklinik")],
)
def test_a_wrong_parameter_is_answered_with_the_choices(up, query, choice):
    status, said = http(f"{up.route}?{query}")
    assert (status, choice in said["detail"]) == (400, True)


def test_an_accuracy_that_is_no_number_and_a_run_without_energy_are_refused(up):
    assert {http(f"{up.route}?accuracy={wrong}")[0] for wrong in ("nan", "inf", "high")} <= {400, 422}
    with pytest.raises(InputError, match="energy"):
        RemoteScoreboard(load_settings(url=up.url)).statement("idle")


def test_a_site_finds_itself_by_its_own_name_though_the_service_has_no_key(up):
    assert http(f"{up.route}?site=ward-7")[0] == 400
    assert not (up.folder / "key").exists()
    remote = RemoteScoreboard(load_settings(url=up.url, key=KEY))
    assert remote.statement(NAME, site="ward-7")["site"]["node"] == up.hashed
    assert remote.statement(NAME, site="Bergklinik")["site"]["name"] == "Bergklinik"
    with pytest.raises(InputError, match="No site named 'ward-8'"):
        remote.statement(NAME, site="ward-8")
    with pytest.raises(InputError, match="No site named '' has reported"):
        remote.statement(NAME, site="")


def test_an_older_service_is_told_from_an_unknown_federation(up):
    with pytest.raises(InputError, match=r"No federation is named 'idel'. Did you mean 'idle'\?"):
        RemoteScoreboard(load_settings(url=up.url)).statement("idel")
    with (
        answering(404, json.dumps(http(f"{up.url}/v1/federations/idle/no-such-route")[1]).encode()) as (older, _),
        pytest.raises(InputError, match=r"has no route for statements\. Upgrade"),
    ):
        RemoteScoreboard(load_settings(url=older)).statement("idle")
