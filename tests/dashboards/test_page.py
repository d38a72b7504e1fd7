"""The live page, with small federations. test_page_at_size.py has the large ones."""

import re
import signal
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from support.batches import Run, energy, event, grid, hardware, lines
from support.environment import http, lasting_port, run, service
from support.large import troubled_run
from support.pages import assert_accessible, assert_fits_and_is_accessible
from support.reports import NAME, SITE
from support.troubled import Troubled

READ, WRITE = "a token for reading", "a token for writing"


def trained(federation, rounds, g_per_kwh):
    first = len(federation.batches)
    for number in rounds:
        federation.round(number, g_per_kwh=g_per_kwh)
        odd = hardware(number, {"kind": "cpu", "name": SITE})
        federation.add("odd", grid(number, g_per_kwh, SITE), odd, energy(number), name=SITE)
    return lines(federation.batches[first:])


def assert_names_are_text(page):
    assert page.inner_text("#heading h1") == NAME
    assert page.inner_text("#sites").count(SITE) == 4  # as a site, its place, its hardware and a region
    assert page.locator("img, #sites b").count() == 0


def test_the_page_shows_a_federation_live(tab, tmp_path):
    page, federation = tab.page, Run(NAME)
    federation.add("server", event("config", 1, rounds=100))
    with service("up", "--port", 0, env={"FEDGAUGE_BUDGET_G": "500"}, log=tmp_path / "log") as up:
        page.goto(up.url)
        page.get_by_text("No federations yet").wait_for()
        assert_fits_and_is_accessible(page)

        http(f"{up.url}/v1/batches", lines(federation.batches) + trained(federation, range(1, 21), 33))
        page.get_by_role("link", name=NAME).click()
        page.get_by_text("In round 20 of 100").wait_for()
        page.get_by_text("No alerts").wait_for()
        assert_names_are_text(page)
        report = http(f"{up.url}/v1/federations/{quote(NAME, safe='')}/report")[1]
        assert page.inner_text(".figure >> nth=0") == f"{report['trust_score']:.2f}"
        assert "of 500 g · forecast 67.8 g" in page.inner_text(".tile >> nth=2")
        page.locator("summary", has_text="sustainability").press("Enter")

        http(f"{up.url}/v1/batches", trained(federation, range(21, 32), 709))
        page.get_by_text("In round 31 of 100").wait_for()
        page.locator(".alert.firing", has_text="mostly in energy source").wait_for()
        assert page.evaluate("[document.activeElement.tagName, document.activeElement.parentElement.open]") == [
            "SUMMARY",
            True,
        ]
        assert page.evaluate("charts.scores.data[0].length") == 31
        assert page.evaluate("charts.emissions.data[2].at(-1)") is None  # the open round is not yet a fall
        assert_fits_and_is_accessible(page)
    page.get_by_text("There is no connection to the service. The figures are").wait_for()
    assert all(url.startswith(up.url) for url in tab.requests)


def test_both_pages_show_caveats_strays_and_what_was_not_measured(tab, tmp_path):
    page, federation = tab.page, Run()
    for number in range(1, 6):
        federation.add("a", grid(number), energy(number))
    federation.add("a", event("caveat", 2, text=SITE), event("evaluation", 5000, accuracy=0.5))
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        http(f"{up.url}/v1/batches", lines(federation.batches))
        run("report", "mnist", "--html", "saved.html")
        page.goto(up.url)
        page.get_by_text("with caveats").wait_for()
        for address in (f"{up.url}/#mnist", (tmp_path / "saved.html").as_uri()):
            page.goto(address)
            page.get_by_text(f"At a, first in round 2: {SITE}").wait_for()
            page.get_by_text("Stray events name round 5000").wait_for()
            rows = page.locator("#phases tr", has_text="not measured").all_inner_texts()
            assert [row.split()[0] for row in rows] == ["aggregation", "evaluation", "uplink", "downlink"]
            rounds, computing, uplink, _ = page.evaluate("charts.emissions.data")
            assert (rounds, computing[0] > 0, uplink) == ([1, 2, 3, 4, 5], True, [None] * 5)


def test_the_page_and_a_saved_report_list_the_incidents(tab, tmp_path):
    page, federation = tab.page, Troubled().rounds(20).rounds(10, a={"kwh": 5}).rounds(10).rounds(5, b=None)
    federation.run.add("a", grid(45, 100), name=SITE)

    def rows():
        return [" ".join(row.split()) for row in page.locator("#incidents tbody tr").all_inner_texts()]

    with service("up", "--port", 0, log=tmp_path / "log") as up:
        http(f"{up.url}/v1/batches", lines(federation.run.batches))
        page.goto(f"{up.url}/#mnist")
        page.locator("#incidents").get_by_text("standing").wait_for()
        standing, ended = live = rows()
    assert standing.startswith("dropouts rose dropouts-41 warning standing since 41")
    assert ended.startswith("energy rose cost-21 warning 21 to 30 ended")
    assert (f"per round at {SITE} rose from 1 kWh to 5 kWh" in ended, ended.endswith("4 kg")) == (True, True)

    run("report", "mnist", "--html", "report.html")
    page.goto(Path("report.html").absolute().as_uri())
    assert rows() == live


def test_the_page_asks_for_the_read_token_and_signs_out(tab, tmp_path):
    page = tab.page
    with service("up", "--port", 0, env={"FEDGAUGE_READ_TOKEN": READ}, log=tmp_path / "log") as up:
        page.goto(up.url)
        for token, expected in (("a wrong one", "not accepted"), (READ, "No federations yet")):
            page.locator("input[type=password]:focus").wait_for()
            assert_accessible(page)
            page.keyboard.type(token)
            page.keyboard.press("Enter")
            page.get_by_text(expected).wait_for()
        page.get_by_role("button", name="Sign out").press("Enter")
        page.get_by_label("Read token").wait_for()
        assert page.evaluate("sessionStorage.length") == 0


def test_an_incident_is_accepted_on_the_page_with_the_write_token(tab, tmp_path):
    page, tokens = tab.page, {"FEDGAUGE_WRITE_TOKENS": f'{{"..": "{WRITE}"}}'}
    with service("up", "--port", 0, env=tokens, log=tmp_path / "log") as up:
        http(f"{up.url}/v1/batches", lines(troubled_run("..")), WRITE)
        page.goto(up.url)
        page.get_by_role("link", name="..").press("Enter")
        page.locator("#alerts a", has_text="energy rose").press("Enter")
        page.get_by_role("button", name="Accept as the new normal").press("Enter")
        page.keyboard.press("Enter")  # on Cancel
        assert not any("accept" in url for url in tab.requests)

        page.get_by_role("button", name="Accept as the new normal").press("Enter")
        page.get_by_role("button", name="Accept", exact=True).press("Enter")
        for refusal, token in (("needs the federation's write token", "a wrong one"), ("not accepted", WRITE)):
            page.get_by_text(refusal).wait_for()
            assert_accessible(page)
            page.keyboard.type(token)
            page.keyboard.press("Enter")
        page.locator("#chosen", has_text="31 to 40 accepted").wait_for()
        page.get_by_text("No alerts").wait_for()
        assert page.evaluate("[sessionStorage.length, document.querySelector('[name=token]').value]") == [0, ""]


def test_a_stalled_service_is_not_live_and_the_page_says_how_old_the_figures_are(tab, tmp_path):
    page = tab.page
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        http(f"{up.url}/v1/batches", lines(Run().round(1)))
        page.goto(f"{up.url}/#mnist")
        page.get_by_text("In round 1").wait_for()
        page.get_by_text("live", exact=True).wait_for()
        up.send_signal(signal.SIGSTOP)
        try:
            page.get_by_text(re.compile(r"The service does not answer. The figures are \d+ seconds old")).wait_for()
            assert page.inner_text("#connection") == "Not live"
            assert_fits_and_is_accessible(page)
        finally:
            up.send_signal(signal.SIGCONT)
        page.get_by_text("live", exact=True).wait_for()

        page.route("**/v1/**", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
        page.get_by_text("The service, or a proxy before it, answered 502. The figures are").wait_for()


def test_a_service_whose_batches_wait_is_not_live(tab, tmp_path):
    page, federation = tab.page, Run()
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        http(f"{up.url}/v1/batches", lines(federation.round(1)))
        page.goto(f"{up.url}/#mnist")
        page.get_by_text("In round 1").wait_for()
        page.get_by_text("live", exact=True).wait_for()
        with closing(sqlite3.connect(tmp_path / "data" / "series.db")) as writer:
            writer.execute("BEGIN IMMEDIATE")  # which holds the processor up
            http(f"{up.url}/v1/batches", lines(federation.round(2)))
            page.get_by_text(re.compile(r"wait to be counted: 3. The figures are \d+ seconds old")).wait_for()
        page.get_by_text("In round 2").wait_for()
        page.get_by_text("live", exact=True).wait_for()


def test_an_open_page_shows_the_budget_of_a_restarted_service(tab, tmp_path):
    port = lasting_port()
    for budget in (500, 70):
        with service("up", "--port", port, env={"FEDGAUGE_BUDGET_G": str(budget)}, log=tmp_path / "log") as up:
            if budget == 500:
                http(f"{up.url}/v1/batches", lines(Run().round(1)))
                tab.page.goto(f"{up.url}/#mnist")
            tab.page.locator("#tiles", has_text=f"of {budget} g").wait_for()


def test_a_federation_of_which_nothing_was_counted_has_a_page(tab, tmp_path):
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        assert http(f"{up.url}/v1/batches", lines([Run().add("a", energy(1, "lots"))]))[0] == 422
        tab.page.goto(up.url)
        tab.page.get_by_role("link", name="mnist").click()
        tab.page.locator("#sites", has_text="0 sites").wait_for()
        tab.page.get_by_text("live", exact=True).wait_for()
        assert "1 batch" in tab.page.inner_text("#alerts")


def test_an_unknown_name_is_waited_for_and_an_unknown_variant_is_not(tab, tmp_path):
    page = tab.page
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        page.goto(f"{up.url}/#mnist@nope")
        page.get_by_text("Waiting for mnist@nope").wait_for()
        http(f"{up.url}/v1/batches", lines(Run().round(1)))
        page.get_by_text("mnist has no saved rescoring of that name").wait_for()
        page.goto(f"{up.url}/#mnist?first=9&last=x&sort=nothing&offset=-1&incident=none")
        page.locator("#sites", has_text="3 sites").wait_for()
        assert page.locator("#sites tbody tr", has_text="server").inner_text().count("server") == 1
