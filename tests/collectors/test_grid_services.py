"""The services' documented replies and reported quirks, on local mocks. Every value is invented."""

import threading
import time
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from fedgauge import Collector, SettingsError
from fedgauge.collectors.site_grid.feeds import Feed
from fedgauge.collectors.site_grid.services import SERVICE_URLS, electricity_maps, great_britain
from fedgauge.errors import UnavailableError
from fedgauge.hardware_refs.grid import grid_figure
from support.environment import eventually, free_port, python, run_json
from support.logged import events, report
from support.web import mock_server

TEN = datetime(2025, 3, 1, 10, tzinfo=UTC).timestamp()


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def point(value=312, at="2025-03-01T10:00:00.000Z", **fields):
    usual = {"zone": "DE", "carbonIntensity": value, "datetime": at, "updatedAt": at, "createdAt": at}
    return usual | {"emissionFactorType": "lifecycle", "isEstimated": False, "estimationMethod": None} | fields


def half_hour(start="10:00", end="10:30", **intensity):
    return {"from": f"2025-03-01T{start}Z", "to": f"2025-03-01T{end}Z", "intensity": intensity | {"index": "low"}}


@pytest.mark.parametrize(("estimated", "basis"), [(False, "lifecycle"), (True, "lifecycle, estimated")])
def test_electricity_maps_is_asked_for_one_zone_and_not_for_the_callers(estimated, basis):
    with mock_server(lambda _: (200, point(isEstimated=estimated))) as server:
        (period,) = electricity_maps(server.url + "/v4", "DE", "secret")
    ((path, headers),) = server.requests
    assert (period.start, period.g_per_kwh, period.basis) == (TEN, 312, basis)
    assert (urlsplit(path).path, headers["auth-token"]) == ("/v4/carbon-intensity/latest", "secret")
    assert parse_qs(urlsplit(path).query).items() >= {"zone": ["DE"], "disableCallerLookup": ["true"]}.items()


def test_a_null_latest_value_is_made_up_from_the_history():
    history = {"zone": "DE", "history": [point(0, "2025-03-01T09:00:00.000Z"), point(None)]}
    with mock_server(lambda path: (200, history if "history" in path else point(None))) as server:
        assert [(p.start, p.g_per_kwh) for p in electricity_maps(server.url, "DE", "t")] == [(TEN - 3600, 0)]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ((200, point(zone="FR")), "answered for 'FR', and not for DE"),
        ((200, point(None)), "no value for DE"),
        ((200, point(-1)), "no value for DE"),
        ((200, b"<html>Sign in</html>"), "in a form that this release does not know"),
        ((200, []), "in a form that this release does not know"),
        ((400, {"status": "error", "message": "Bad zone"}), "400: Bad zone"),
        ((404, {"status": "error", "message": "No data"}), "404: No data"),
        ((401, {"error": "Invalid token"}), "401: Invalid token.*over its limit"),
        ((429, b""), "429"),
        ((302, b"", {"Location": "/elsewhere"}), "302"),
    ],
)
def test_electricity_maps_failures_say_why(reply, expected):
    with mock_server(lambda _: reply) as server, pytest.raises(UnavailableError, match=expected):
        electricity_maps(server.url, "DE", "t")
    assert not any("elsewhere" in path for path, _ in server.requests)


def test_gb_gives_the_actual_or_else_a_marked_forecast_and_a_repeated_half_hour_once():
    data = [
        half_hour("09:00", "09:30", forecast=1, actual=10),
        half_hour("09:00", "09:30", forecast=2, actual=20),
        half_hour("09:00", "09:30", forecast=3, actual=None),
        half_hour("09:30", "10:00", forecast=30, actual=None),
        half_hour(forecast=40),
        half_hour("10:30", "11:00", forecast=None, actual=None),
    ]
    with mock_server(lambda _: (200, {"data": data})) as server:
        periods = great_britain(server.url, None, TEN + 7)
    assert server.requests[0][0] == "/intensity/2025-03-01T09:00Z/2025-03-01T13:00Z"
    assert [period[2:] for period in periods] == [(20, "direct"), (30, "direct, forecast"), (40, "direct, forecast")]


@pytest.mark.parametrize(
    ("zone", "route", "wrap"), [("13", "regionid/13", dict), ("RG10", "postcode/RG10", lambda r: [r])]
)
def test_gb_regions_are_nested_deeper(zone, route, wrap):
    region = {"regionid": 13, "shortname": "London", "data": [half_hour(forecast=99) | {"generationmix": []}]}
    with mock_server(lambda _: (200, {"data": wrap(region)})) as server:
        assert great_britain(server.url, zone, TEN) == [(TEN, TEN + 1800, 99, "direct, forecast")]
    assert server.requests[0][0] == f"/regional/intensity/2025-03-01T09:00Z/2025-03-01T13:00Z/{route}"


def test_a_gb_range_is_split_at_new_year():
    with mock_server(lambda _: (200, {"data": [half_hour(actual=1)]})) as server:
        great_britain(server.url, None, datetime(2025, 12, 31, 23, tzinfo=UTC).timestamp())
    assert [path for path, _ in server.requests] == [
        "/intensity/2025-12-31T22:00Z/2026-01-01T00:00Z",
        "/intensity/2026-01-01T00:01Z/2026-01-01T02:00Z",
    ]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ((200, {}), "without a value"),
        ((200, None), "without a value"),
        ((400, {"error": {"code": "400 Bad Request", "message": "No postcode match"}}), "400: No postcode match"),
        ((500, {"error": {"code": "500 Internal Server Error", "message": "Down"}}), "500: Down"),
    ],
)
def test_gb_failures_say_why(reply, expected):
    with mock_server(lambda _: reply) as server, pytest.raises(UnavailableError, match=expected):
        great_britain(server.url, None, TEN)


def test_a_feed_asks_only_when_due_and_keeps_its_last_answer_through_an_outage():
    now, answers = [1e6], [1, UnavailableError("Down."), 2]

    def fetch():
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    def after(seconds):
        now[0] += seconds
        feed = Feed(Path("feed.json"), fetch, 900, lambda: now[0])  # as a new process would
        feed.refresh()
        feed.wait(60)
        return feed.answer, feed.trouble

    assert [after(s) for s in (0, 899, 2, 299, 2)] == [(1, None), (1, None), (1, "Down."), (1, "Down."), (2, None)]


def test_a_request_that_hangs_holds_up_one_process_and_not_the_next():
    released, asked = threading.Event(), []
    feeds = []
    for _ in range(2):
        feeds.append(Feed(Path("feed.json"), lambda: asked.append(1) or released.wait(60), 900))
        feeds[-1].refresh()
        feeds[-1].wait(1)
    assert (len(asked), "in time" in feeds[1].trouble) == (1, True)
    released.set()
    assert eventually(lambda: feeds[0].answer)


@pytest.fixture
def use_service(monkeypatch):
    def use(url, service="electricitymaps", **more):
        for name, value in ({"service": service, "url": url, "token": "secret"} | more).items():
            monkeypatch.setenv(f"FEDGAUGE_GRID_{name.upper()}", value)

    return use


@pytest.mark.parametrize("version", ["/v3", "/v4"])
def test_electricity_maps_is_asked_at_version_4_or_at_the_users_own_address(use_service, version):
    assert urlsplit(SERVICE_URLS["electricitymaps"]).path == "/v4"
    with mock_server(lambda _: (200, point(at=iso(time.time() - 60)))) as server:
        use_service(server.url + version)
        assert run_json("grid", "lookup", "DE")["g_per_kwh"] == 312
    assert urlsplit(server.requests[0][0]).path == f"{version}/carbon-intensity/latest"


def test_short_lived_processes_share_one_answer(data_dir, use_service):
    with mock_server(lambda _: (200, point(at=iso(time.time() - 3000)))) as server:
        use_service(server.url)
        for _ in range(3):
            python("from fedgauge import Collector\nwith Collector('mnist', location='DE') as c: c.sent(1, 9)")
    assert len(server.requests) == 1
    last = events(data_dir, "grid")[-1]
    assert (last["region"], last["g_per_kwh"], last["source"], last["basis"]) == ("DE", 312, "service", "lifecycle")
    assert "secret" not in "".join(file.read_text() for file in (data_dir / "feeds").iterdir())


def test_training_does_not_wait_for_a_service_that_hangs(data_dir, use_service):
    released = threading.Event()
    with mock_server(lambda _: released.wait(60) and (200, point(at=iso(time.time() - 60)))) as server:
        use_service(server.url)
        client = Collector("mnist", location="DE")
        with client.training(round=1):
            pass
        released.set()
        client.flush(60)
        client.sent(1, 9)
        client.close()
    assert [grid["source"] for grid in events(data_dir, "grid")] == ["table", "service"]


@pytest.mark.parametrize("fault", ["down", "stale"])
def test_a_failing_service_falls_back_to_the_yearly_figure_under_its_own_label(data_dir, use_service, caplog, fault):
    with mock_server(lambda _: (200, point())) as server:
        use_service(server.url if fault == "stale" else f"http://127.0.0.1:{free_port()}")
        with Collector("mnist", location="DE") as client:
            client.flush(60)
            client.sent(1, 9)
    assert report(data_dir)["intensity_sources"] == {"table": 1}
    assert f"{grid_figure('DE').g_per_kwh:g} g/kWh stands in" in caplog.text


def test_only_the_outward_part_of_a_postcode_is_sent(use_service):
    data = [{"from": iso(time.time() - 60), "to": iso(time.time() + 1800), "intensity": {"forecast": 77}}]
    with mock_server(lambda _: (200, {"data": {"data": data}})) as server:
        use_service(server.url, "gb", zone="rg10 9ny")
        figure = run_json("grid", "lookup")
    assert (figure["region"], figure["g_per_kwh"], figure["source"]) == ("GB", 77, "service")
    assert server.requests[0][0].endswith("/postcode/RG10")
    assert "auth-token" not in server.requests[0][1]


@pytest.mark.parametrize(
    ("settings", "location", "expected"),
    [
        ({"token": ""}, "DE", "needs grid_token"),
        ({}, "US-CA", "needs grid_zone"),
        ({"service": "gb"}, "FR", "Great Britain only"),
        ({"service": "gb", "zone": "London"}, "GB", "a region from 1 to 17"),
        ({"service": "watttime"}, "DE", "FEDGAUGE_GRID_SERVICE"),
    ],
)
def test_a_service_that_cannot_work_is_refused_at_construction(use_service, settings, location, expected):
    use_service(f"http://127.0.0.1:{free_port()}", **settings)
    with pytest.raises(SettingsError, match=expected):
        Collector("mnist", location=location)


@pytest.mark.parametrize(
    ("location", "status", "requests", "region"), [("ip", 200, 1, "ZA"), ("ip", 500, 1, "CH"), (None, 200, 0, "CH")]
)
def test_location_by_ip_is_opt_in_and_keeps_only_the_country(data_dir, monkeypatch, location, status, requests, region):
    monkeypatch.setenv("TZ", "Europe/Zurich")
    with mock_server(lambda _: (status, {"ip": "192.0.2.7", "country_code": "ZA", "latitude": "-26.2"})) as server:
        monkeypatch.setenv("FEDGAUGE_IP_LOCATION_URL", server.url)
        with Collector("mnist", location=location) as client:
            client.flush(60)
            client.sent(1, 9)
    (grid,) = events(data_dir, "grid")
    assert (len(server.requests), grid["region"], grid["source"]) == (requests, region, "inferred")
    assert not any(b"192.0.2.7" in file.read_bytes() for file in data_dir.rglob("*") if file.is_file())
