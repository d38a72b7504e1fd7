import json
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from support.batches import Run, energy, event, grid, hardware, lines
from support.browser import chromium
from support.environment import http, run, run_json, service
from support.troubled import Troubled

NAME = """<img src=x onerror="alert(1)"> it's a/b"""
SITE = """</script><b>"St. Anna's"</b>"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def tab(browser):
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        seen = SimpleNamespace(page=context.new_page(), faults=[], requests=[])
        seen.page.set_default_timeout(60_000)
        seen.page.on("pageerror", lambda error: seen.faults.append(error))
        seen.page.on("dialog", lambda dialog: seen.faults.append(dialog.message))
        seen.page.on("request", lambda request: seen.requests.append(request.url))
        yield seen
    assert seen.faults == []


def trained(federation, rounds, g_per_kwh):
    first = len(federation.batches)
    for number in rounds:
        federation.round(number, g_per_kwh=g_per_kwh)
        odd = hardware(number, {"kind": "cpu", "name": SITE})
        federation.add("odd", grid(number, g_per_kwh, SITE), odd, energy(number), name=SITE)
    return lines(federation.batches[first:])


def assert_names_are_text(page):
    assert page.inner_text("h1") == NAME
    assert page.inner_text("#sites").count(SITE) == 3
    assert page.locator("img, #sites b").count() == 0


def test_the_page_shows_a_federation_live(tab, tmp_path):
    page, federation = tab.page, Run(NAME)
    federation.add("server", event("config", 1, rounds=100))
    with service("up", "--port", 0, env={"FEDGAUGE_BUDGET_G": "500"}, log=tmp_path / "log") as up:
        page.goto(up.url)
        page.get_by_text("No federations yet").wait_for()

        http(f"{up.url}/v1/batches", lines(federation.batches) + trained(federation, range(1, 21), 33))
        page.get_by_text("In round 20 of 100").wait_for()
        page.get_by_text("No alerts").wait_for()
        assert_names_are_text(page)
        report = http(f"{up.url}/v1/federations/{quote(NAME, safe='')}/report")[1]
        assert page.inner_text(".figure >> nth=0") == f"{report['window']['trust_score']:.2f}"
        assert "of 500 g · forecast 67.8 g" in page.inner_text(".tile >> nth=2")
        assert page.locator("summary").count() == 7
        metric = page.locator(".metric", has_text="carbon intensity clients")
        assert not metric.is_visible()
        page.click("summary:has-text('sustainability')")
        assert "33, declared" in metric.inner_text()

        http(f"{up.url}/v1/batches", trained(federation, range(21, 32), 709))
        page.get_by_text("In round 31 of 100").wait_for()
        page.locator(".alert.firing", has_text="sustainability dropped").wait_for()
        assert metric.is_visible()
        assert page.evaluate("charts.scores.data[0].length") == 31
        assert page.evaluate("charts.emissions.data[2].at(-1)") is None  # the open round is not yet a fall

        http(f"{up.url}/v1/batches", lines(Run("second").round(1)))
        page.click("nav a:has-text('second')")
        page.locator("h1", has_text="second").wait_for()
        page.click("nav a:has-text('onerror')")
        page.locator("h1", has_text="onerror").wait_for()
    page.get_by_text("Not live").wait_for()
    assert all(url.startswith(up.url) for url in tab.requests)


def test_a_saved_rescoring_is_shown_beside_its_original(tab, tmp_path):
    page = tab.page
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        http(f"{up.url}/v1/batches", trained(Run(NAME), range(1, 9), 709))
        page.goto(up.url)
        page.get_by_text("In round 8").wait_for()
        saved = run_json("rescore", NAME, "--move", "all=33", "--rounds", "3-6", "--save", "clean")

        page.click("#variants a:has-text('clean')")
        page.locator("h1", has_text="@clean").wait_for()
        assert "--move all=33" in page.inner_text("#variants")
        assert page.inner_text(".figure >> nth=0") == f"{saved['window']['trust_score']:.2f}"
        rounds, after, before = page.evaluate("charts.emissions.data")
        assert (rounds, after[:2]) == (list(range(1, 9)), [None, None])
        assert after[2:6] == pytest.approx([grams * 33 / 709 for grams in before[2:6]])

        page.click("#variants a:has-text('original')")
        page.get_by_text("In round 8").wait_for()
        assert (page.locator(".uplot").count(), page.evaluate("charts.emissions.data.length")) == (2, 4)


def test_the_page_fits_a_phone_and_follows_the_colour_scheme(tab, tmp_path):
    page, backgrounds = tab.page, set()
    page.set_viewport_size({"width": 360, "height": 740})
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        http(f"{up.url}/v1/batches", trained(Run(NAME), range(1, 4), 709))
        page.goto(up.url)
        page.click("summary:has-text('sustainability')")
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert len(backgrounds) == 2


def test_the_page_asks_for_the_read_token(tab, tmp_path):
    with service("up", "--port", 0, env={"FEDGAUGE_READ_TOKEN": "a token for reading"}, log=tmp_path / "log") as up:
        tab.page.goto(up.url)
        for token, expected in (("a wrong one", "not accepted"), ("a token for reading", "No federations yet")):
            tab.page.get_by_label("Read token").fill(token)
            tab.page.keyboard.press("Enter")
            tab.page.get_by_text(expected).wait_for()


def test_a_saved_report_stands_alone(tab):
    Path("run.jsonl").write_bytes(trained(Run(NAME), range(1, 13), 33))
    run("import", "run.jsonl")
    file = Path(run_json("report", NAME, "--html", "--set", "client_num=5000")["file"]).absolute()

    tab.page.goto(file.as_uri())
    assert_names_are_text(tab.page)
    assert "5,000, override" in tab.page.locator(".metric", has_text="number of clients").inner_text()
    report = run_json("report", NAME, "--set", "client_num=5000")
    assert json.loads(tab.page.text_content("#snapshot"))["report"] == report
    assert tab.page.evaluate("charts.scores.data[2].at(-1)") == report["trust_score"]
    assert (file.parent, tab.requests) == (Path.cwd(), [file.as_uri()])


def test_both_pages_show_caveats_strays_and_what_was_not_measured(tab, tmp_path):
    page, federation = tab.page, Run()
    for number in range(1, 6):
        federation.add("a", grid(number), energy(number))
    federation.add("a", event("caveat", 2, text=SITE), event("evaluation", 5000, accuracy=0.5))
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        http(f"{up.url}/v1/batches", lines(federation.batches))
        run("report", "mnist", "--html", "saved.html")
        for address in (up.url, (tmp_path / "saved.html").as_uri()):
            page.goto(address)
            page.get_by_text(f"At a, first in round 2: {SITE}").wait_for()
            page.get_by_text("Stray events name round 5000").wait_for()
            rows = page.locator("tr", has_text="not measured").all_inner_texts()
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
        page.goto(up.url)
        page.locator("#incidents").get_by_text("standing").wait_for()
        standing, ended = live = rows()
    assert standing.startswith("dropouts rose dropouts-41 warning standing since 41")
    assert ended.startswith("energy rose cost-21 warning 21 to 30 ended")
    assert (f"per round at {SITE} rose from 1 kWh to 5 kWh" in ended, ended.endswith("4 kg")) == (True, True)

    run("report", "mnist", "--html", "report.html")
    page.goto(Path("report.html").absolute().as_uri())
    assert rows() == live
