import pytest

from fedgauge.errors import InputError
from fedgauge.scoring.listing import Listing
from fedgauge.scoring.scoreboard import Scoreboard
from support.batches import Run, energy, event, grid
from support.memory import Memory


def sites(run, listing=None, **chosen):
    memory = Memory().feed(run.batches)
    return Scoreboard(memory, memory.scorer).sites("mnist", listing or Listing(), **chosen)


def named(run):
    report = Memory().feed(run.batches).report()
    return report["dropouts"], {site["node"]: site["dropouts"] for site in report["dropouts_by_site"]}


def play(run, number, selected, trained, **end):
    run.add("server", event("round_start", number, selected=list(selected)))
    for node in trained:
        run.add(node, grid(number), energy(number))
    if end:
        run.add("server", event("round_end", number, **end))
    return run


def test_silent_and_failed_sites_are_named_but_not_those_that_an_open_round_waits_for():
    run = play(Run(), 1, "abcd", "abc", failed=["b"])
    play(run, 2, "abcd", "abc", failed=[])
    play(run, 3, "abcde", "a")
    assert named(run) == (3, {"d": 2, "b": 1})
    assert [site["node"] for site in sites(run, Listing(sort="-dropouts"), dropped_out=True)["sites"]] == ["d", "b"]


def test_a_site_without_a_collector_is_no_dropout_where_the_server_lists_the_failures():
    assert named(play(Run(), 1, "abc", "", failed=["b"], complete=True)) == (1, {"b": 1})


def test_nobody_is_blamed_where_the_server_and_the_sites_use_other_names():
    assert named(play(Run(), 1, "abc", "xy", failed=[])) == (1, {})


def test_a_site_that_moved_leaves_its_emissions_in_the_region_where_it_made_them():
    run = Run()
    run.add("a", grid(1, 600, "PL"), energy(1, 1.0))
    run.add("a", grid(2, 30, "CH"), energy(2, 1.0))
    assert sites(run)["regions"] == [
        {"region": "PL", "sites": 0, "energy_kwh": 1, "emissions_g": 600},
        {"region": "CH", "sites": 1, "energy_kwh": 1, "emissions_g": 30},
    ]


@pytest.mark.parametrize(
    ("listing", "nodes", "matching"),
    [
        (Listing(), ["Site-10", "site-2", "other"], 3),
        (Listing(sort="site"), ["other", "site-2", "Site-10"], 3),
        (Listing(sort="-region"), ["site-2", "Site-10", "other"], 3),
        (Listing(sort="region"), ["Site-10", "site-2", "other"], 3),
        (Listing("SITE", offset=1), ["site-2"], 2),
        (Listing(" pl  site"), ["site-2"], 1),
        (Listing(offset=7), [], 3),
    ],
)
def test_any_page_and_its_remainder_make_the_total(listing, nodes, matching):
    run = Run()
    run.add("site-2", grid(1, 100, "PL"), energy(1, 2.0))
    run.add("Site-10", grid(1, 100, "CH"), energy(1, 10.0))
    run.add("server", event("round_start", 1, selected=["other"]))
    page = sites(run, listing)
    clients = [site["node"] for site in page["sites"] if site["role"] == "client"]

    assert (clients, page["total"]["emissions_g"]) == (nodes, 1200)
    assert sum(site["emissions_g"]["total"] for site in page["sites"]) + page["remainder"]["emissions_g"] == 1200
    assert page["matching"] == matching


def test_an_unknown_column_or_incident_is_named():
    run = play(Run(), 1, "a", "a")
    with pytest.raises(InputError, match="sort: '-size' is none of site, region"):
        sites(run, Listing(sort="-size"))
    with pytest.raises(InputError, match="has no incident 'cost-9'"):
        sites(run, incident="cost-9")
