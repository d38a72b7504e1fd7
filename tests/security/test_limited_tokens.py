"""Every route against a federation's token and a site's. tests/dashboards/test_page_statement.py has the page."""

from contextlib import closing, contextmanager
from urllib.parse import quote, urlencode

import pytest
from fastapi.routing import APIRoute, iter_route_contexts
from fastapi.testclient import TestClient

from fedgauge.collectors.identity import Pseudonyms
from fedgauge.errors import InputError, UnknownFederationError
from fedgauge.infra.alerting.monitor import Monitor
from fedgauge.infra.http.access import Access
from fedgauge.infra.http.api import create_app
from fedgauge.infra.http.one_federation import only
from fedgauge.infra.http.remote import RemoteScoreboard
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.settings import load_settings
from fedgauge.transports.transport import Record
from support.batches import Run, energy, lines, payload
from support.environment import http, run, run_json
from support.limited import (
    ABSENT_SITE,
    ALL,
    FEDERATION,
    LIMITED,
    LOOKALIKE,
    LOOKALIKES,
    NEAR,
    NEIGHBOURS,
    OF_OTHER_FEDERATIONS,
    OF_OTHER_SITES,
    OURS,
    OWN,
    OWN_NAME,
    SITE,
    VARIANT,
    federation,
    found_in,
    limited_service,
)
from support.reports import command

PARTS = ("report", "incidents", "rounds", "trend", "sites", "forecast", "statement", "table")
LISTS = ("/v1/federations", "/v1/overview", "/v1/alerts", "/v1/rejected", "/metrics")
WITHOUT_DATA = ("/", "/healthz", "/v1/scope")
WRITING = ("/v1/batches", "/v1/federations/{federation}/incidents/{incident}/accept")
FORMATS = ("json", "markdown", "html", "model-card")
ONLY_THE_SITE = {"detail": f"This token reads only the statement of the site {OWN_NAME!r} in the federation 'wards'."}


@pytest.fixture(scope="module", params=["embedded", pytest.param("cluster", marks=pytest.mark.full)])
def url(request, tmp_path_factory):
    servers = request.getfixturevalue("cluster_env")() if request.param == "cluster" else {}
    with limited_service(tmp_path_factory.mktemp("limited"), servers) as address:
        yield address


def about(name, part, **options):
    return f"/v1/federations/{quote(name, safe='')}/{part}?{urlencode(options)}"


def both_ways(name, part):
    return about(name, part), about("-", part) + urlencode({"name": name})


@contextmanager
def application(batches=(), **settings):
    """The routes in this process, with no background loop. Yields a client and the pipeline."""
    settings = load_settings(**{"read_token": ALL, "read_tokens": LIMITED} | settings)
    with closing(open_pipeline(settings)) as pipeline:
        pipeline.prepare()
        pipeline.log.send([Record(batch["federation"], payload(batch)) for batch in batches])
        pipeline.catch_up(scores=True)
        monitor, access = Monitor(pipeline, settings), Access(settings, "127.0.0.1")
        monitor.consumer_lag = monitor.freshness.waiting_batches = 77
        app = create_app(pipeline.log, pipeline, settings, monitor, access, dict, lambda _: None)
        with TestClient(app, base_url="http://localhost") as client:
            yield client, pipeline


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_this_file_knows_every_route():
    with application() as (client, _):
        routes = list(iter_route_contexts(client.app.routes))
    known = [*WITHOUT_DATA, *LISTS, *WRITING, *(f"/v1/federations/{{federation}}/{part}" for part in PARTS)]
    known.append("/v1/federations/{federation}/totals")  # tests/collectors/test_status.py tries each token on it
    assert sorted(route.path_format for route in routes) == sorted(known)
    # A mount, or a plain Starlette route, would not pass the application's check of tokens.
    assert all(isinstance(route.original_route, APIRoute) for route in routes)


def test_a_route_that_is_added_later_is_closed_to_limited_tokens():
    with application() as (client, _):
        client.app.get("/v1/new")(lambda: "everything")
        replies = [client.get("/v1/new", headers=bearer(token)) for token in ("none", SITE, FEDERATION, ALL)]
    assert [reply.status_code for reply in replies] == [401, 403, 403, 200]
    assert replies[2].json() == {"detail": "This token reads only the federation 'wards'."}


def test_each_token_is_told_its_scope(url):
    assert [http(f"{url}/v1/scope", token=token)[1] for token in (ALL, FEDERATION, SITE)] == [
        {"federation": None, "site": None},
        {"federation": OURS, "site": None},
        {"federation": OURS, "site": OWN_NAME},
    ]


@pytest.mark.parametrize("route", LISTS)
def test_a_federations_token_finds_its_own_in_each_list_and_no_other(url, route):
    assert {NEAR, LOOKALIKE} <= set(found_in(http(url + route, token=ALL), OF_OTHER_FEDERATIONS))
    status, said = http(url + route, token=FEDERATION)
    assert (status, found_in(said, [OURS, *OF_OTHER_FEDERATIONS])) == (200, [OURS])


def test_the_overview_counts_and_finds_no_other_federation(url):
    whole = http(f"{url}/v1/overview", token=FEDERATION)[1]
    assert (whole["matching"], sum(whole["states"].values())) == (1, 1)
    for query in (f"federation={NEAR}", f"federation={quote(LOOKALIKE)}", f"search={NEAR}", "offset=1"):
        assert http(f"{url}/v1/overview?{query}", token=ALL)[1]["federations"] != []
        assert http(f"{url}/v1/overview?{query}", token=FEDERATION)[1]["federations"] == []


def test_the_backlog_of_all_federations_is_withheld():
    def backlog(token):
        service = client.get("/v1/overview", headers=bearer(token)).json()["service"]
        metrics = client.get("/metrics", headers=bearer(token)).text
        return service["waiting_batches"], "\nfedgauge_backlog_records 77" in metrics

    with application() as (client, _):
        assert (backlog(ALL), backlog(FEDERATION)) == ((77, True), (None, False))


@pytest.mark.parametrize("part", PARTS)
def test_a_federations_token_reads_its_own_and_its_variants_as_the_read_token_does(url, part):
    assert http(url + about(OURS, part), token=FEDERATION)[0] == 200
    for route in (*both_ways(OURS, part), *both_ways(VARIANT, part)):
        said = http(url + route, token=FEDERATION)
        assert said == http(url + route, token=ALL)
        assert found_in(said, OF_OTHER_FEDERATIONS) == []


@pytest.mark.parametrize("part", PARTS)
def test_another_federation_looks_exactly_like_one_that_does_not_exist(url, part):
    names = (NEAR, LOOKALIKE, f"{NEAR}@green", NEAR[:-1], f"{LOOKALIKE}s", "dockside")
    routes = [route for name in names for route in both_ways(name, part)]
    assert [http(url + route, token=ALL)[0] for route in routes[:4]] == [200] * 4
    with application(federation(OURS, [OWN])) as (alone, _):
        command("rescore", OURS, "--move", "all=10", "--save", "green")
        for route in routes:
            without_them = alone.get(route, headers=bearer(ALL))
            assert http(url + route, token=FEDERATION) == (404, without_them.json()), route


def test_the_token_of_a_federation_named_like_a_variant_reads_nothing_of_the_one_before_the_at_sign(url):
    assert http(url + about(LOOKALIKE, "report"), token=LOOKALIKES)[1]["federation"] == LOOKALIKE
    assert {http(url + about(name, part), token=LOOKALIKES)[0] for name in (OURS, VARIANT) for part in PARTS} == {404}
    said = [http(url + route, token=LOOKALIKES) for route in (*LISTS, about(f"{OURS}@gren", "report"))]
    assert found_in(said, [LOOKALIKE, VARIANT, NEAR, OWN[0], NEIGHBOURS[-1][0]]) == [LOOKALIKE]


def test_the_dead_letters_of_others_do_not_crowd_out_a_federations_own():
    ours, theirs = Run(OURS), Run(NEAR)
    with application([ours.add("a", energy(1, "lots")) for _ in range(3)]) as (client, pipeline):
        letters = [theirs.add("b", energy(1, "lots")) for _ in range(300)]
        pipeline.log.send([Record(NEAR, payload(letter)) for letter in letters])
        pipeline.catch_up(scores=True)
        everything = client.get("/v1/rejected?limit=1000", headers=bearer(ALL)).json()
        own = [letter for letter in everything if letter["federation"] == OURS]
        assert (len(own), everything[:3] == own) == (3, False)
        for limit in (2, 100):
            assert client.get(f"/v1/rejected?limit={limit}", headers=bearer(FEDERATION)).json() == own[:limit]


def test_a_limited_store_refuses_to_read_another_federation_or_to_write():
    with application([*Run(OURS).round(1), *Run(NEAR).round(1)]) as (_, pipeline):
        series = only(OURS, pipeline.series)
        assert series.parts(OURS, "site") == pipeline.series.parts(OURS, "site") != []
        for refused in (lambda: series.parts(NEAR, "site"), lambda: series.write_scores([])):
            with pytest.raises(UnknownFederationError):
                refused()


def test_no_limited_token_writes(url):
    for token in (FEDERATION, SITE):
        assert http(f"{url}/v1/batches", lines(Run(OURS).round(9)), token)[0] == 401
        assert http(f"{url}/v1/federations/{OURS}/incidents/budget-1/accept", b"", token)[0] == 401


def test_without_write_tokens_accepting_tells_only_of_what_may_be_read():
    def status(name, token):
        return client.post(f"/v1/federations/{name}/incidents/none-1/accept", headers=bearer(token)).status_code

    with application([*Run(OURS).round(1), *Run(NEAR).round(1)]) as (client, _):
        assert [status(OURS, token) for token in ("none", SITE, FEDERATION, ALL)] == [401, 403, 400, 400]
        assert [status(NEAR, token) for token in ("none", SITE, FEDERATION, ALL)] == [401, 403, 404, 400]


def test_a_sites_token_is_refused_everything_else_with_one_message(url):
    routes = [route for name in (OURS, VARIANT, NEAR, "nowhere") for part in PARTS for route in both_ways(name, part)]
    routes += [*LISTS, about(OURS, "rounds", limit="many"), about(NEAR, "statement", site=OWN_NAME)]
    others = (*NEIGHBOURS[0][:2], f"client/{NEIGHBOURS[1][0]}", "server", "Bergklinic", "nobody")
    routes += [about(OURS, "statement", site=site) for site in others]
    for route in set(routes) - set(both_ways(OURS, "statement")):
        assert http(url + route, token=SITE) == (403, ONLY_THE_SITE), route
    for route in WITHOUT_DATA:
        status, said = http(url + route, token=SITE)
        assert (status, found_in(said, OF_OTHER_SITES)) == (200, [])


@pytest.mark.parametrize("form", FORMATS)
def test_a_sites_token_gets_its_own_copy_by_any_of_its_names_or_none(url, form):
    own = http(url + about(OURS, "statement", site=OWN[0], format=form), token=ALL)
    assert own != http(url + about(OURS, "statement", format=form), token=ALL)
    assert (own[0], found_in(own, OF_OTHER_SITES)) == (200, [])
    for site in ({}, *({"site": name} for name in ("", OWN_NAME, OWN[0], f"client/{OWN[0]}"))):
        assert http(url + about(OURS, "statement", format=form, **site), token=SITE) == own


def test_no_error_names_another_site_to_a_sites_token(url):
    assert "Bergklinik" in http(url + about(OURS, "statement", site="Bergklinic"), token=FEDERATION)[1]["detail"]
    status, said = http(url + about(OURS, "statement"), token=ABSENT_SITE)
    assert (status, found_in(said, [OWN[0], "Anna", *OF_OTHER_SITES])) == (404, [])
    assert "This token is for the site 'Bergklinic'" in said["detail"]
    assert http(url + about(OURS, "statement", site="Bergklinik"), token=ABSENT_SITE)[0] == 403
    for wrong in ({"format": "pdf"}, {"network_model": "pigeon"}, {"accuracy": "high"}, {"accuracy": 7}):
        status, said = http(url + about(OURS, "statement", **wrong), token=SITE)
        assert (status in (400, 422), found_in(said, OF_OTHER_SITES)) == (True, []), wrong


def test_a_site_that_takes_anothers_shown_name_gets_no_statement_into_its_token():
    with application(federation(OURS, [OWN, (NEIGHBOURS[0][0], OWN_NAME, "Neighbourland")])) as (client, _):
        reply = client.get(about(OURS, "statement"), headers=bearer(SITE))
    assert (reply.status_code, found_in(reply.text, OF_OTHER_SITES)) == (404, [])


def test_the_service_hashes_a_nodes_name_but_not_for_a_federations_token():
    key = "a key that all sites share"
    hashed = Pseudonyms(OURS, load_settings(key=key)).node("ward-7")
    tokens = [LIMITED[0], {"token": SITE, "federation": OURS, "site": "ward-7"}]
    with application(federation(OURS, [(hashed, None, "CH"), *NEIGHBOURS]), key=key, read_tokens=tokens) as (client, _):
        asked = about(OURS, "statement", site="ward-7")
        by_all, by_site, by_federation = (client.get(asked, headers=bearer(one)) for one in (ALL, SITE, FEDERATION))
    assert by_all.json()["site"]["node"] == by_site.json()["site"]["node"] == hashed
    assert (by_federation.status_code, "No site named 'ward-7'" in by_federation.text) == (400, True)


def test_the_commands_work_with_either_token(url):
    as_site, as_federation = ({"FEDGAUGE_URL": url, "FEDGAUGE_TOKEN": token} for token in (SITE, FEDERATION))
    assert run_json("statement", OURS, env=as_site)["site"]["node"] == OWN[0]
    assert "reads only the statement" in run("statement", OURS, "--site", "Bergklinik", env=as_site, expect=2).stderr
    assert found_in(run("list", env=as_federation).stdout, [OURS, *OF_OTHER_FEDERATIONS]) == [OURS]


def test_a_remote_scoreboard_reads_with_either_token_and_says_what_it_may_not(url):
    as_site, as_federation = (RemoteScoreboard(load_settings(url=url, token=token)) for token in (SITE, FEDERATION))
    assert as_site.statement(OURS) == as_federation.statement(OURS, site=OWN_NAME) != as_federation.statement(OURS)
    assert as_site.statement(OURS)["site"]["name"] == OWN_NAME
    for refused in (lambda: as_site.report(OURS), as_site.federations, lambda: as_site.statement(OURS, site="b")):
        with pytest.raises(InputError, match="This token reads only the statement of the site"):
            refused()
    for unknown in (as_federation.report, as_federation.statement):
        with pytest.raises(InputError, match=r"No federation is named 'wardens'. Did you mean 'wards'\?"):
            unknown(NEAR)
