"""The settings that a function gives each site of a process, with the test as the framework."""

import pickle
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from fedgauge.collectors.frameworks.site import Sites
from fedgauge.collectors.frameworks.site_settings import SettingsFunction
from fedgauge.collectors.relay.formats import Note
from support.logged import events, logged, report


@pytest.fixture(autouse=True)
def shared_settings(monkeypatch):
    monkeypatch.setenv("FEDGAUGE_LOCATION", "CH")
    monkeypatch.setenv("FEDGAUGE_FLUSH_SECONDS", "60")


def work(*functions, sites=None, round=1, during=lambda: None, **request):
    """One task for each function's site, all at the same time."""
    sites, open_sites = sites or Sites(relay=False), []
    with ExitStack() as tasks:
        for at, function in enumerate(functions):
            note = Note(federation="mnist", node=f"{at:016x}", round=round, phase="training")
            function = function if isinstance(function, SettingsFunction) else SettingsFunction(function)
            open_sites.append(sites.of(note, function.request(None)._replace(**request)))
            tasks.enter_context(open_sites[-1].task(note, with_start_up=False))
        during()
    for site in open_sites:
        site.collector.close()


def giving(**settings):
    return lambda context: settings


def only_site(data_dir):
    (site,) = report(data_dir)["sites"]
    return site


@pytest.mark.parametrize(
    ("function", "cause", "region"),
    [
        (lambda context: {}["St Mary's"], "raised KeyError", "CH"),
        (lambda context: sys.exit("St Mary's"), "raised SystemExit", "CH"),
        (lambda: {"location": "PL"}, "raised TypeError", "CH"),
        (lambda context: None, "gave NoneType and not a dict", "CH"),
        (giving(location="St Mary's"), "`location` that cannot be used", "CH"),
        (giving(watts=-1, location="PL"), "`watts` that cannot be used", "PL"),
        (giving(watts=float("nan"), location="PL"), "`watts` that cannot be used", "PL"),
        (giving(meter=lambda: "St Mary's", location="PL"), "`meter` that cannot be used", "PL"),
        (giving(grid_series="St Mary's.csv", location="PL"), "`grid_series` that cannot be used", "PL"),
        (giving(location="lab", g_per_kwh=5, wats=7), "`wats`, which is not a setting", "lab"),
        (giving(St_Marys={"location": "PL"}), "a key that is not a setting", "CH"),
        (lambda context: {3: {"location": "PL"}}, "a key that is not a setting", "CH"),
        (giving(node="St Mary's", show_name="perhaps"), "`show_name` that cannot be used", "CH"),
    ],
)
def test_a_wrong_function_leaves_the_rest_measured_and_a_caveat_without_its_values(function, cause, region, data_dir):
    work(function)
    assert (only_site(data_dir)["region"], only_site(data_dir)["completed"]) == (region, 1)
    assert len([one for one in report(data_dir)["warnings"] if "`sites`" in one and cause in one]) == 1
    assert len(events(data_dir, "caveat")) == 1
    assert not any(b"Mary" in batch for batch in logged(data_dir))


class Fragile:
    def __call__(self, context):
        return {"location": "PL"}

    def __reduce__(self):
        return int, ("no number",)


def test_a_function_that_cannot_be_unpickled_becomes_a_caveat(data_dir):
    work(pickle.loads(pickle.dumps(SettingsFunction(Fragile()))))
    assert "could not be unpickled" in events(data_dir, "caveat")[0]["text"]


@pytest.mark.parametrize(("machines", "shares"), [((None, None), 2), (("a", "b"), 2), (("a", "a"), 1)])
def test_sites_share_their_watts_only_if_they_name_one_machine(machines, shares, data_dir, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("fedgauge.collectors.meters.machine.constant_draw", lambda watts: lambda: watts * now[0])
    work(*(giving(watts=7, machine=name) for name in machines), during=lambda: now.insert(0, 3600.0))
    assert report(data_dir)["energy_kwh"]["training"] == pytest.approx(shares * 0.007)


def test_a_sites_own_meter_is_read(data_dir):
    joules = [0.0]
    work(giving(meter=lambda: joules[0], pue=1.5), during=lambda: joules.insert(0, 3.6e6))
    assert report(data_dir)["energy_kwh"]["training"] == pytest.approx(1.5)


def test_only_a_simulated_machine_without_a_name_has_no_id(data_dir, monkeypatch):
    monkeypatch.setenv("FEDGAUGE_MACHINE", "host")
    functions = [giving(location="PL"), giving(), giving(embodied_kg=50), giving(watts=7, machine="pi")]
    work(*functions, is_simulated=True)
    work(*functions, round=2)
    ids = [
        [event["machine"].get("id") for event in events(data_dir, "hardware") if event["round"] == r] for r in (1, 2)
    ]
    (named, unnamed, host, same_host), deployed = ids  # the tasks end in reverse
    assert (unnamed, same_host, len({named, host, None})) == (None, host, 3)
    assert len(set(deployed) - {None}) == 3


@pytest.mark.parametrize(
    ("zone", "own", "expected"),
    [
        (None, {"watts": 7}, "series"),
        (None, {"location": "CH"}, "series"),
        (None, {"location": "PL"}, "table"),
        (None, {"g_per_kwh": 5}, "declared"),
        ("CH", {"location": "PL"}, "table"),
        ("PL", {"location": "PL"}, "series"),
    ],
)
def test_a_shared_series_prices_only_the_sites_whose_place_it_covers(zone, own, expected, data_dir, monkeypatch):
    hours = (time.strftime("%Y-%m-%dT%H:00:00Z", time.gmtime(time.time() + 3600 * at)) for at in range(-2, 3))
    zones = [f",{name}" for name in {zone, "CH"}] if zone else [""]
    rows = [f"{hour},123{name}" for hour in hours for name in zones]
    Path("grid.csv").write_text("\n".join(["datetime,g_per_kwh" + (",zone" if zone else ""), *rows]))
    monkeypatch.setenv("FEDGAUGE_GRID_SERIES", "grid.csv")
    work(giving(**own))
    assert ([event["source"] for event in events(data_dir, "grid")], events(data_dir, "caveat")) == ([expected], [])


@pytest.mark.parametrize(
    ("own", "is_simulated", "shown"),
    [
        ({}, True, None),
        ({"node": "warsaw"}, True, None),
        ({"node": 3, "show_name": True}, True, "3"),
        ({"show_name": True}, True, "partition-5"),
        ({"show_name": True}, False, "from-the-environment"),
    ],
)
def test_a_name_leaves_only_if_the_site_opts_in(own, is_simulated, shown, data_dir, monkeypatch):
    monkeypatch.setenv("FEDGAUGE_NODE", "from-the-environment")
    work(giving(**own), default_name="partition-5", is_simulated=is_simulated)
    assert only_site(data_dir)["name"] == shown


def test_settings_that_change_hold_from_that_message_on(data_dir):
    sites = Sites(relay=False)
    for round, place in enumerate(["PL", "PL", "FR"], 1):
        work(giving(location=place), sites=sites, round=round)
    assert [event["region"] for event in events(data_dir, "grid")] == ["PL", "PL", "FR"]
