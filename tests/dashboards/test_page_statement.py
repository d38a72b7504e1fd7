"""The footprint and the statement on the page, without a token and with each kind of limited one."""

import json
from pathlib import Path
from urllib.parse import quote

import pytest

from support.batches import Run, energy, event, grid, lines
from support.environment import http, service
from support.large import troubled_run
from support.limited import (
    ABSENT_SITE,
    ALL,
    FEDERATION,
    LIMITED,
    LOOKALIKE,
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
from support.pages import PHONE, assert_fits_and_is_accessible
from support.reports import NAME, command, open_saved, rows, store, terms, text

HAS_ITS_STYLES = "getComputedStyle(document.querySelector('table')).borderCollapse === 'collapse'"
RUNS_A_SCRIPT = """() => {
    document.body.append(Object.assign(document.createElement("script"), { text: "window.hasRun = true" }));
    return Boolean(window.hasRun);
}"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with limited_service(tmp_path_factory.mktemp("limited")) as address:
        yield address


def sign_in(page, address, token):
    """Returns a list that gains every reply from then on."""
    page.goto(address)
    page.get_by_label("Read token").fill(token)
    replies = []
    page.on("response", lambda reply: reply.url.startswith("http") and replies.append(reply))
    page.keyboard.press("Enter")
    return replies


def as_answered(replies, token):
    """What the service says to the page's requests. Chromium does not keep every body."""
    return [http(address, token=token) for address in {reply.url for reply in list(replies)}]


def opened(page, link):
    """The text of the tab that a link opens, which must have its styles and be unable to run a script."""
    with page.context.expect_page() as new:
        page.get_by_role("link", name=link, exact=True).click()
    new.value.locator("h1").wait_for()
    assert (new.value.evaluate(HAS_ITS_STYLES), new.value.evaluate(RUNS_A_SCRIPT)) == (True, False)
    assert new.value.locator("img, b:has-text('Anna')").count() == 0
    return new.value.inner_text("body")


def saved(page, link):
    with page.expect_download() as download:
        page.get_by_role("link", name=link, exact=True).click()
    return download.value.suggested_filename, Path(download.value.path()).read_text()


def test_without_a_token_the_links_open_the_federations_statement_and_each_sites(tab, tmp_path):
    page = tab.page
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        http(f"{up.url}/v1/batches", lines([*federation(NAME, [OWN, *NEIGHBOURS]), Run("idle").add("a", grid(1))]))
        page.goto(f"{up.url}/#{quote(NAME, safe='')}")
        page.locator("#sites", has_text="Bergklinik").wait_for()
        assert NAME in opened(page, "Open to print")
        assert found_in(opened(page, OWN_NAME), [OWN_NAME, *OF_OTHER_SITES]) == [OWN_NAME]
        assert json.loads(saved(page, "JSON")[1])["federation"] == NAME
        assert_fits_and_is_accessible(page)

        page.goto(f"{up.url}/#idle")
        page.get_by_text("no energy or traffic has been reported").wait_for()
        assert page.locator("a.statement").count() == 0


def test_a_federations_token_has_the_usual_page_and_every_format_and_sees_no_other(tab, url):
    page, statement = tab.page, f"{url}/v1/federations/{OURS}/statement"
    replies = sign_in(page, url, FEDERATION)
    page.locator("#federations").get_by_role("link", name=OURS).wait_for()
    assert len(rows(page, "#federations")) == 1
    page.get_by_role("link", name=OURS).click()
    page.get_by_text("live", exact=True).wait_for()
    page.locator("#alerts", has_text="budget spent").wait_for()

    assert OURS in opened(page, "Open to print")
    assert found_in(opened(page, "Bergklinik"), ["Bergklinik", OWN[0], "Anna", NEIGHBOURS[1][0]]) == ["Bergklinik"]
    for link, form, end in (("Markdown", "markdown", ".md"), ("Model card", "model-card", "-model-card.md")):
        assert saved(page, link) == (f"wards-statement{end}", http(f"{statement}?format={form}", token=ALL)[1])

    page.get_by_role("link", name="green").click()
    page.locator("h1", has_text=VARIANT).wait_for()
    assert (page.locator("a.statement").count(), page.locator("#footprint").is_hidden()) == (0, True)
    assert found_in([page.content(), as_answered(replies, FEDERATION)], OF_OTHER_FEDERATIONS) == []
    assert {reply.status for reply in replies} == {200}
    assert found_in([tab.requests, page.content(), [one.url for one in page.context.pages]], ["canary"]) == []

    for name, expected in ((NEAR, f"Waiting for {NEAR}"), (LOOKALIKE, f"There is no {LOOKALIKE}")):
        page.goto(f"{url}/#{name}")
        page.get_by_text(expected).wait_for()


def test_a_federations_token_accepts_an_incident_where_no_write_token_is_set(tab, tmp_path):
    page = tab.page
    with service("up", "--port", 0, env={"FEDGAUGE_READ_TOKENS": json.dumps(LIMITED)}, log=tmp_path / "log") as up:
        http(f"{up.url}/v1/batches", lines(troubled_run(OURS)))
        sign_in(page, f"{up.url}/#{OURS}", FEDERATION)
        page.locator("#alerts a", has_text="energy rose").click()
        page.get_by_role("button", name="Accept as the new normal").click()
        page.get_by_role("button", name="Accept", exact=True).click()
        page.locator("#chosen", has_text="31 to 40 accepted").wait_for()


def test_a_statement_that_cannot_be_had_leaves_no_empty_tab_and_says_why(tab, url):
    page = tab.page
    sign_in(page, f"{url}/#{OURS}", FEDERATION)
    page.route("**/statement?*", lambda route: route.fulfill(status=503, json={"detail": "The store is away."}))
    with page.context.expect_page() as new:
        page.get_by_role("link", name="Open to print").click()
    page.get_by_text("No statement. The store is away.").wait_for()
    if not new.value.is_closed():
        new.value.wait_for_event("close")


@pytest.mark.parametrize("fragment", ["", f"#{NEAR}"])
def test_a_sites_token_shows_its_statement_and_no_error_whatever_the_address(tab, url, fragment):
    page = tab.page
    replies = sign_in(page, f"{url}/{fragment}", SITE)
    document = page.frame_locator("#own-statement")
    document.locator("h1").wait_for()
    page.get_by_text("Fetched").wait_for()
    shown = document.locator("body").inner_text()
    assert (OWN_NAME in shown, "A meter in CH is old." in shown) == (True, True)
    assert shown == opened(page, "Open to print")
    assert json.loads(saved(page, "JSON")[1])["site"]["node"] == OWN[0]
    assert (page.frames[1].evaluate(HAS_ITS_STYLES), page.frames[1].evaluate(RUNS_A_SCRIPT)) == (True, False)

    assert {reply.status for reply in replies} == {200}
    assert (page.locator(".alert:visible").count(), page.get_by_text("All federations").is_hidden()) == (0, True)
    assert found_in([page.content(), as_answered(replies, SITE)], OF_OTHER_SITES) == []
    page.set_viewport_size(PHONE)
    page.wait_for_function("() => frames[0].document.documentElement.scrollHeight <= frames[0].innerHeight")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

    page.get_by_role("button", name="Sign out").click()
    page.get_by_label("Read token").wait_for()
    assert OWN[0] not in page.content()


def test_the_token_of_a_site_that_has_not_reported_waits_and_names_no_other(tab, url):
    sign_in(tab.page, url, ABSENT_SITE)
    tab.page.get_by_text("No statement of Bergklinic yet").wait_for()
    assert found_in(tab.page.content(), [OWN[0], *OF_OTHER_SITES]) == []
    assert_fits_and_is_accessible(tab.page)


def test_the_page_and_a_saved_report_show_the_footprint_and_the_assumption_behind_it(tab, url):
    page = tab.page
    report = http(f"{url}/v1/federations/{OURS}/report", token=ALL)[1]
    store(federation(OURS, [OWN, *NEIGHBOURS]))

    def shown():
        page.locator("#footprint table").wait_for()
        return rows(page, "#footprint"), text(page, "#assumption")

    sign_in(page, f"{url}/#{OURS}", FEDERATION)
    parts, assumption = live = shown()
    assert assumption == report["dominant_assumption"]["summary"]
    assert [part[0] for part in parts] == ["computing", "communication", "idle", "embodied", "total"]
    # 68.76 MB at each of 100, 200 and 300 g/kWh, at 0.224 kWh per GB.
    low, high = (report["footprint"]["communication_g"][end] for end in ("low", "high"))
    assert parts[1] == ["communication", "9.241 g", f"{1000 * low:.4g} mg to {high:.4g} g"]

    open_saved(page, OURS)
    assert shown() == live
    assert "making of the hardware" not in terms(page.locator("#method"))["Left out"]


def test_a_part_without_evidence_is_not_measured_and_a_variant_has_no_footprint(tab):
    page, run = tab.page, Run()
    store([run.add("a", grid(1), energy(1), event("round_end", 1))])
    reasons = command("report", "mnist")["footprint"]["reasons"]
    open_saved(page, "mnist")
    assert rows(page, "#footprint")[1] == ["communication", "not measured", ""]
    assert f"communication: {reasons['communication']}" in text(page, "#footprint")
    assert page.locator("#assumption").is_hidden()

    command("rescore", "mnist", "--move", "all=50", "--save", "x")
    open_saved(page, "mnist@x")
    assert page.locator("#footprint").is_hidden()
    assert "The making of the hardware" in terms(page.locator("#method"))["Left out"]
