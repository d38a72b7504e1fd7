"""The live page over 2,000 federations, 1,500 sites and 20,000 rounds."""

import csv
import re
from pathlib import Path
from urllib.parse import quote

import pytest

from support import large
from support.batches import lines
from support.environment import eventually, http, service
from support.pages import PHONE, assert_fits_and_is_accessible

GRAMS = {"kg": 1e3, "g": 1, "mg": 1e-3}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("busy")
    # The runs' events are all posted at once, and the tests may take longer than the usual silence.
    env = {"FEDGAUGE_DATA_DIR": str(folder / "data"), "FEDGAUGE_ALERT_SILENT_SECONDS": "3600"}
    with service("up", "--port", 0, env=env, log=folder / "log") as up:
        assert http(f"{up.url}/v1/batches", lines(large.busy_service()))[1]["rejected"] == []

        def has_read_everything():
            """The long runs take turns with the others, so their scores and incidents may come last."""
            overview = http(f"{up.url}/v1/overview")[1]
            states = [overview["states"][state] for state in ("warning", "running", "finished")]
            return states == [1, 1, large.FEDERATIONS - 2] and overview["service"]["age_seconds"] < 5

        eventually(has_read_everything, 600)
        yield up.url


def column(page, table, index=0):
    return page.locator(f"{table} tr > td:nth-child({index + 1})").all_inner_texts()


def first_is(page, table, text):
    page.locator(f"{table} tbody tr:first-child td:first-child").get_by_text(text, exact=True).wait_for()


def grams(text):
    number, unit = text.split()
    return float(number) * GRAMS[unit]


def legend(page, chart="emission"):
    return page.locator(f"#{chart}-chart .u-value").all_inner_texts()


def shows_rounds(page, first, last):
    # A function that the page's own policy lets run, which `wait_for_function` is not.
    eventually(
        lambda: page.evaluate("charts && [charts.scores.scales.x.min, charts.scores.scales.x.max]") == [first, last]
    )


def test_the_overview_puts_the_incident_first_and_is_searched_sorted_and_paged_by_keyboard(tab, url):
    page = tab.page
    page.goto(url)
    page.get_by_text("1 to 50 of 2,000 federations").wait_for()
    assert column(page, "#federations")[:3] == [large.MARKUP, "long", "wide"]
    assert [state.split() for state in column(page, "#federations", 1)[:3]] == [
        ["warning", "energy", "rose"],
        ["running"],
        ["finished"],
    ]
    assert page.locator("img").count() == 0
    assert_fits_and_is_accessible(page)

    page.get_by_label("Search federations").press_sequentially("SWEEP-19")
    page.get_by_text("1 to 50 of 107 federations").wait_for()
    page.get_by_role("link", name="CO₂e").press("Enter")
    first_is(page, "#federations", "sweep-1995")
    page.keyboard.press("Enter")  # the heading has kept the focus
    first_is(page, "#federations", "sweep-19")
    page.get_by_role("link", name="Next").press("Enter")
    first_is(page, "#federations", "sweep-1939")
    page.get_by_role("link", name="sweep-1939").press("Enter")
    page.locator("#tiles", has_text="194 g").wait_for()

    page.go_back()
    page.get_by_text("51 to 100 of 107 federations").wait_for()
    for _ in range(4):
        page.go_back()
    page.get_by_text("1 to 50 of 2,000 federations").wait_for()
    assert page.input_value("#overview input") == ""
    assert all(request.startswith(url) for request in tab.requests)


def test_zooming_gives_single_rounds_with_their_times_and_back_undoes_it(tab, url):
    page = tab.page
    page.goto(f"{url}/#long")
    page.get_by_text("the mean of up to 50 rounds").wait_for()
    assert legend(page)[0] == "19,950 to 19,999"
    assert_fits_and_is_accessible(page)

    box = page.locator("#emission-chart .u-over").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.595, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.61, box["y"] + 50, steps=3)
    page.mouse.up()
    page.wait_for_url(re.compile(r"#long\?first=\d+&last=\d+$"))
    first, last = map(int, re.findall(r"=(\d+)", page.url))
    shows_rounds(page, first, last)
    rounds, computing, *_ = page.evaluate("charts.emissions.data")
    assert (first < large.HOT_ROUNDS[0], last > large.HOT_ROUNDS[-1]) == (True, True)
    assert rounds == list(range(first, last + 1))
    assert computing == pytest.approx([100 * large.round_kwh(number) for number in rounds])

    page.mouse.move(0, 0)
    page.get_by_label("From round").fill("12000")
    page.get_by_label("To round").fill("12001")
    page.keyboard.press("Enter")
    shows_rounds(page, 12_000, 12_001)
    assert legend(page)[:2] == ["12,001, 2026-03-09 18:01:00 UTC", "2.06 g"]
    page.locator("#emission-chart").press("ArrowLeft")
    assert legend(page)[:2] == ["12,000, 2026-03-09 18:00:00 UTC", "102 mg"]
    page.reload()
    shows_rounds(page, 12_000, 12_001)
    page.go_back()
    shows_rounds(page, first, last)
    page.get_by_role("link", name="All rounds").press("Enter")
    shows_rounds(page, 1, large.ROUNDS)


def test_the_legend_gives_an_open_round_no_other_rounds_values(tab, url):
    page = tab.page
    page.goto(f"{url}/#long?first=19990")
    shows_rounds(page, 19_990, 20_000)
    assert legend(page)[:2] == ["19,999, 2026-03-15 07:19:00 UTC", "100 mg"]
    page.locator("#emission-chart").press("End")
    assert legend(page)[:2] == ["20,000, 2026-03-15 07:20:00 UTC, still open", "\N{EN DASH}"]


def test_an_incidents_mark_leads_to_its_rounds_and_its_sites(tab, url):
    page = tab.page
    page.goto(f"{url}/#long")
    mark, chart = page.locator("#emission-chart .marks a"), page.locator("#emission-chart .u-over")
    mark.wait_for()
    box, at = chart.bounding_box(), mark.bounding_box()
    assert (at["x"] + at["width"] / 2 - box["x"]) / box["width"] == pytest.approx(0.6, abs=0.005)
    mark.click()
    shows_rounds(page, 11_991, 12_110)
    assert page.get_by_role("button", name="Accept as the new normal").count() == 0  # it has ended

    page.goto(f"{url}/#{quote(large.MARKUP, safe='')}")
    page.locator("#incidents a", has_text="energy rose").and_(page.locator("[href*=cost-31]")).press("Enter")
    shows_rounds(page, 21, 40)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.id") == "site-card"
    assert column(page, "#sites > .scroll") == ["c client", "3 other sites", "All sites"]
    assert column(page, "#sites > .scroll", 1) == ["8 kg", "12 kg", "20 kg"]
    assert_fits_and_is_accessible(page)


def test_sites_are_searched_sorted_and_paged_and_always_add_up(tab, url):
    page, table = tab.page, "#sites > .scroll"

    def assert_adds_up(others):
        *parts, total = map(grams, [cell for cell in column(page, table, 1) if cell != "not measured"])
        assert (column(page, table)[-2], total) == (others, 1605)
        assert sum(parts) == pytest.approx(total, rel=1e-3)  # four digits are shown

    page.goto(f"{url}/#wide")
    first_is(page, table, "site-1499")
    assert_adds_up("1,475 other sites")
    named = "7 dropouts: site-7 (2), site-70 (1), site-700 (1), site-1007 (1), site-1070 (1), site-1400 (1)."
    assert page.inner_text(".dropouts").startswith(named)
    assert list(zip(column(page, ".regions"), column(page, ".regions", 4), strict=True)) == [
        (region, "500") for region in ("PL", "DE", "CH")
    ]
    assert_fits_and_is_accessible(page)
    page.set_viewport_size(PHONE)
    cell = page.locator(f"{table} tbody td").nth(1).bounding_box()
    assert cell["x"] + cell["width"] < PHONE["width"]

    page.get_by_role("link", name="List these sites").press("Enter")
    first_is(page, table, "site-7")
    assert sorted(column(page, table)[:-2]) == sorted(large.DROPPING)
    page.get_by_role("link", name="DE", exact=True).press("Enter")
    page.get_by_text("1 to 25 of 500 sites").wait_for()
    page.get_by_role("link", name="Site", exact=True).press("Enter")
    first_is(page, table, "site-1")
    page.get_by_role("link", name="Next").press("Enter")
    first_is(page, table, "site-76")
    assert_adds_up("1,475 other sites")
    page.get_by_label("Search sites").press_sequentially("site-149")
    first_is(page, table, "site-1492")
    assert column(page, table) == ["site-1492", "site-1495", "site-1498", "1,497 other sites", "All sites"]


def test_the_csv_has_every_chosen_site_with_its_name_as_text(tab, url):
    page = tab.page
    page.goto(f"{url}/#wide?region=CH")
    page.get_by_text("1 to 25 of 500 sites").wait_for()
    with page.expect_download() as saving:
        page.get_by_role("button", name="Save as CSV").press("Enter")
    with Path(saving.value.path()).open(encoding="utf-8-sig", newline="") as file:
        rows = {row["site"]: row for row in csv.DictReader(file)}

    assert (saving.value.suggested_filename, len(rows)) == ("wide-sites.csv", 500)
    assert float(rows[f"'{large.FORMULA}"]["training_g"]) == pytest.approx(4 * large.site_kwh(42) * 30)
    page.get_by_label("Search sites").fill("zürich")
    first_is(page, "#sites > .scroll", large.FORMULA)
