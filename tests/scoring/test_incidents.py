"""What makes an incident, what it says, and when it ends."""

import math

import pytest

from support.batches import energy, event, grid
from support.troubled import Troubled, outline

DIRTY = {"g_per_kwh": 700, "region": "ZA"}
ALL = list("abcd")


def test_an_incident_says_what_changed_where_since_when_and_at_what_cost():
    run = Troubled().rounds(20).rounds(10, b={"kwh": 6})
    assert run.incidents() == [
        {
            "id": "cost-21",
            "name": "energy_rose",
            "severity": "warning",
            "first_round": 21,
            "first_at": "2026-03-01T10:21:00Z",
            "last_round": None,
            "accepted": False,
            "sites": ["b"],
            "summary": "In round 21 (2026-03-01T10:21:00Z), energy of computing per round at b rose from 1 kWh to "
            "6 kWh. That has emitted 5 kg beyond the earlier level.",
            "excess_g": pytest.approx(10 * 5 * 100),
        }
    ]
    assert run.memory.report()["incidents"] == run.incidents()


@pytest.mark.parametrize(
    ("change", "name", "sites", "grams_per_round"),
    [
        ({"everyone": {"kwh": 3}}, "energy_rose", ALL, 4 * 200),
        ({"a": {"kwh": 3}, "c": {"kwh": 9}}, "energy_rose", ["c", "a"], 1000),
        ({"everyone": {"bytes": 9000}}, "traffic_rose", ALL, 4 * 8000 * 2.24e-10 * 100),
        ({"d": {"bytes": 10**9}}, "traffic_rose", ["d"], 22.4),
        ({"c": DIRTY}, "grid_dirtier", ["c"], 600),
        ({"c": {"g_per_kwh": 300}}, "grid_dirtier", ["c"], 200),
        ({"everyone": DIRTY}, "grid_dirtier", ALL, 4 * 600),
        ({"c": DIRTY | {"kwh": 3}}, "grid_dirtier", ["c"], 2000),
        # Neither half is large, but together they are threefold.
        ({"c": {"g_per_kwh": 175, "region": "ES", "kwh": 1.75}}, "emissions_rose", ["c"], 206.25),
        ({"a": None, "b": None}, "dropouts_rose", ["a", "b"], 0),
        ({"d": {"failed": True}}, "dropouts_rose", ["d"], 0),
        ({"everyone": {"accuracy": 0.47}}, "accuracy_fell", ALL, 0),
        ({"b": {"accuracy": 0.1, "loss": 2.3}}, "accuracy_fell", ["b"], 0),
        ({"b": {"loss": 0.9}}, "loss_rose", ["b"], 0),
        ({"b": {"loss": None, "unusable": ["loss"]}}, "loss_rose", ["b"], 0),
    ],
)
def test_one_cause_makes_one_warning_within_five_rounds_which_ends_on_recovery(change, name, sites, grams_per_round):
    run = Troubled()
    run.own = {site: {"accuracy": 0.9, "loss": 0.3} for site in ALL}
    assert run.rounds(30).incidents() == []

    (incident,) = run.rounds(5, **change).incidents()
    assert outline([incident]) == [(name, 31, None, sites)]
    assert incident["severity"] == "warning"
    assert incident["excess_g"] == pytest.approx(5 * grams_per_round, rel=1e-4)

    (ended,) = run.rounds(15, **change).rounds(10).incidents()
    assert outline([ended]) == [(name, 31, 50, sites)]
    assert (ended["id"], ended["excess_g"]) == (incident["id"], pytest.approx(20 * grams_per_round, rel=1e-4))


def test_the_baseline_never_drifts_to_hide_a_lasting_change():
    run = Troubled("ab", noise=0.1).rounds(20).rounds(600, a={"kwh": 3})
    (incident,) = run.incidents()
    assert outline([incident]) == [("energy_rose", 21, None, ["a"])]
    assert incident["excess_g"] == pytest.approx(600 * 200, rel=0.05)


@pytest.mark.parametrize("measure", ["kwh", "g_per_kwh"])
def test_a_slow_creep_is_found_too(measure):
    creeping = {"kwh": lambda round: 1.01**round, "g_per_kwh": lambda round: 100 * 1.01**round}[measure]
    (incident,) = Troubled("ab").rounds(200, a={measure: creeping}).warnings()
    assert (incident["sites"], incident["last_round"]) == (["a"], None)


def test_a_change_right_after_the_first_three_rounds_is_found():
    run = Troubled("a").rounds(3, selects=False).rounds(6, selects=False, a={"kwh": 3})
    assert outline(run.incidents()) == [("energy_rose", 4, None, ["a"])]


def test_a_heavier_round_every_so_often_does_not_hide_a_change():
    run = Troubled().rounds(60, everyone={"kwh": lambda round: 1 if round % 5 else 3})
    run.rounds(5, everyone={"kwh": lambda round: 1 if round % 5 else 3}, a={"kwh": 3})
    assert [(one["name"], one["sites"]) for one in run.incidents()] == [("energy_rose", ["a"])]


def test_an_evaluation_every_few_rounds_is_watched_apart_from_training():
    run = Troubled()
    run.own = {site: {"evaluation_kwh": lambda round: 0 if round % 3 else 4} for site in ALL}
    (training,) = run.rounds(30).rounds(3, a={"kwh": 3}).incidents()
    assert (training["sites"], training["excess_g"]) == (["a"], pytest.approx(600))
    _, evaluation = run.rounds(9).rounds(9, b={"evaluation_kwh": lambda round: 0 if round % 3 else 20}).incidents()
    assert "energy of an evaluation at b rose from 4 kWh to 20 kWh" in evaluation["summary"]
    assert evaluation["excess_g"] == pytest.approx(3 * 1600)


def test_two_causes_make_two_incidents():
    run = Troubled().rounds(20).rounds(20, a={"kwh": 4}).rounds(10, a={"kwh": 4}, b={"kwh": 5}, c=None)
    assert outline(run.incidents()) == [
        ("energy_rose", 21, None, ["a"]),
        ("energy_rose", 41, None, ["b"]),
        ("dropouts_rose", 41, None, ["c"]),
    ]
    assert [one["excess_g"] for one in run.incidents()] == pytest.approx([30 * 300, 10 * 400, 0])


def test_a_rise_at_sites_that_take_turns_is_one_incident_found_before_any_has_had_three_turns():
    run = Troubled([f"site-{number}" for number in range(60)], noise=0.1, per_round=6)
    run.own = {site: {"kwh": run.random.lognormvariate(0, 1)} for site in run.sites}
    assert run.rounds(60).warnings() == []
    run.own = {site: {"kwh": 3 * own["kwh"]} for site, own in run.own.items()}
    (early,) = run.rounds(4).warnings()
    assert (early["name"], early["first_round"], bool(early["sites"])) == ("energy_rose", 61, True)
    (late,) = run.rounds(80).warnings()
    assert (late["id"], late["last_round"], len(late["sites"]) > 40) == (early["id"], None, True)
    assert run.accept(late["id"]).rounds(80).warnings() == [run.warnings()[0]]
    assert run.warnings()[0]["accepted"]


def test_a_heavy_new_site_is_named_though_it_has_no_earlier_level():
    run = Troubled().rounds(20)
    run.sites.append("big")
    (incident,) = run.rounds(10, big={"kwh": 20}).incidents()
    assert outline([incident]) == [("energy_rose", 21, None, ["big"])]
    assert incident["excess_g"] == pytest.approx(10 * 20 * 100)


def test_selecting_many_more_sites_is_an_incident():
    run = Troubled([f"site-{number}" for number in range(20)], per_round=4).rounds(40)
    run.per_round = 16
    (incident,) = run.rounds(5).incidents()
    assert "the number of sites in a round rose from 4 to 16" in incident["summary"]
    assert incident["excess_g"] == pytest.approx(5 * 12 * 100)


def test_when_the_clean_sites_drop_out_the_dirtier_mean_grid_is_part_of_that_incident():
    run = Troubled()
    run.own = {"a": {"g_per_kwh": 20, "kwh": 5}, "b": {"g_per_kwh": 20, "kwh": 5}, "c": DIRTY, "d": DIRTY}
    (incident,) = run.rounds(20).rounds(10, a=None, b=None).incidents()
    assert (outline([incident]), incident["excess_g"]) == ([("dropouts_rose", 21, None, ["a", "b"])], 0)
    assert "weighted by energy, rose from 133.3 g/kWh to 700 g/kWh" in incident["summary"]


def test_a_site_that_stops_is_missed_without_a_server_too():
    run = Troubled().rounds(20, selects=False).rounds(6, selects=False, c=None)
    assert outline(run.incidents()) == [("dropouts_rose", 21, None, ["c"])]


def test_clients_that_fail_from_the_first_round_are_not_taken_as_normal():
    (incident,) = Troubled().rounds(5, everyone={"failed": True}).incidents()
    assert outline([incident]) == [("dropouts_rose", 1, None, ALL)]


def test_a_change_ends_when_its_site_has_left():
    run = Troubled().rounds(20).rounds(10, a={"kwh": 4})
    run.sites.remove("a")
    assert outline(run.rounds(30).incidents()) == [("energy_rose", 21, 30, ["a"])]


def test_the_servers_own_results_are_watched():
    learning = [("evaluation", {"accuracy": lambda round: 0.9 - 0.8 * math.exp(-round / 4)})]
    run = Troubled("a").rounds(20, server=learning).rounds(5, server=[("evaluation", {"accuracy": 0.47})])
    (incident,) = run.incidents()
    assert "the server's accuracy fell from 89% to 47%" in incident["summary"]


@pytest.mark.parametrize("name", ["differential_privacy", "secure_aggregation"])
def test_a_protection_that_is_switched_off_is_critical_at_once_and_until_it_is_back(name):
    on, off = ([("config", {name: is_on})] for is_on in (True, False))
    run = Troubled().rounds(1, server=on).rounds(9).rounds(1, server=off)
    assert [(one["severity"], one["first_round"]) for one in run.incidents()] == [("critical", 11)]
    assert f"{name.replace('_', ' ')} was switched off" in run.incidents()[0]["summary"]
    assert outline(run.rounds(100).incidents()) == [("protection_off", 11, None, [])]
    assert outline(run.rounds(1, server=on).incidents()) == [("protection_off", 11, 111, [])]


def test_the_site_that_switches_a_protection_off_is_named_and_one_that_never_had_it_is_not():
    run = Troubled()
    run.own = {site: {"differential_privacy": site != "d"} for site in ALL}
    assert outline(run.rounds(5).rounds(2, b={"differential_privacy": False}).incidents()) == [
        ("protection_off", 6, None, ["b"])
    ]


@pytest.mark.parametrize(("setting", "weaker"), [("dp_epsilon", 1e6), ("dp_noise_multiplier", 1e-9)])
def test_much_weaker_differential_privacy_is_a_warning_and_an_epsilon_that_adds_up_is_not(setting, weaker):
    run = Troubled("a").rounds(20, server=[("config", {"dp_epsilon": math.sqrt, "dp_noise_multiplier": 1.1})])
    assert run.incidents() == []
    run.rounds(1, server=[("config", {setting: weaker})])
    assert outline(run.incidents()) == [("protection_weakened", 21, None, [])]


def flags(**by_site):
    return [("updates", {"flags": {site: by_site.get(site, []) for site in ALL}})]


def test_flags_that_persist_name_their_sites_and_passing_ones_do_not():
    run = Troubled().rounds(2, server=flags(a=["scaled"])).rounds(5, server=flags())
    run.rounds(5, server=flags(b=["scaled", "opposed"], c=["idle"]))
    assert outline(run.incidents()) == [("unusual_updates", 8, None, ["b"]), ("unusual_updates", 8, None, ["c"])]
    assert "the updates of b began to be unusual (scaled, opposed)" in run.incidents()[0]["summary"]
    assert [one["last_round"] for one in run.rounds(3, server=flags(c=["idle"])).incidents()] == [12, None]


def test_the_harm_that_follows_unusual_updates_is_part_of_their_incident_and_blames_nobody_else():
    run = Troubled().rounds(20, everyone={"accuracy": 0.9}, server=flags())
    run.rounds(2, everyone={"accuracy": 0.4}, server=flags())
    (incident,) = run.rounds(5, everyone={"accuracy": 0.4}, server=flags(b=["opposed"])).incidents()
    assert outline([incident]) == [("unusual_updates", 21, None, ["b"])]
    assert "fell from 90% to 40%" in incident["summary"]


def test_a_spent_budget_stays_on_record_after_the_run():
    run = Troubled(budget_of={"mnist": 1000}.get).rounds(4).rounds(1, server=[("finish", {})])
    (incident,) = run.incidents()
    assert (outline([incident]), incident["severity"]) == ([("budget_spent", 3, None, [])], "critical")
    assert incident["excess_g"] == pytest.approx(1000)


@pytest.mark.parametrize(
    ("change", "worse"),
    [
        ({"a": {"kwh": 4}}, {"a": {"kwh": 16}}),
        ({"everyone": {"bytes": 4000}}, {"everyone": {"bytes": 16_000}}),
        ({"a": {"g_per_kwh": 300}}, {"a": {"g_per_kwh": 900}}),
        ({"everyone": {"accuracy": 0.6}}, {"everyone": {"accuracy": 0.2}}),
        ({"a": None, "b": None}, {"a": None, "b": None, "c": None}),
        ({"server": flags(a=["idle"])}, {"server": flags(a=["broken"])}),
    ],
)
def test_an_accepted_change_is_the_new_normal_and_a_further_one_is_found(change, worse):
    run = Troubled()
    run.own = {site: {"accuracy": 0.9} for site in ALL}
    (incident,) = run.rounds(30).rounds(10, **change).incidents()
    (accepted,) = run.accept(incident["id"]).rounds(40, **change).incidents()
    assert accepted == incident | {"last_round": 40, "accepted": True}
    assert [(one["first_round"], one["last_round"]) for one in run.rounds(8, **worse).warnings()] == [
        (31, 40),
        (81, None),
    ]


def test_what_is_small_or_for_the_better_is_advice():
    run = Troubled()
    run.own = {"d": {"kwh": 0.001}}
    run.rounds(20).rounds(10, d={"kwh": 0.004}).rounds(10).rounds(10, b={"g_per_kwh": 150, "region": "ES"})
    run.rounds(10).rounds(40, c={"kwh": 0.2})
    assert outline(run.incidents()) == [
        ("energy_rose", 21, 30, ["d"]),
        ("grid_dirtier", 41, 50, ["b"]),
        ("energy_fell", 61, 80, ["c"]),
    ]
    assert run.warnings() == []


def test_a_stray_round_and_the_open_one_are_left_out():
    run = Troubled("ab").rounds(20).rounds(2, a={"kwh": 5})
    for number in (23, 90_000):
        run.run.add("a", grid(number, 100), energy(number, 5.0))
    assert run.incidents() == []
    run.run.add("server", event("round_end", 23))
    assert outline(run.incidents()) == [("energy_rose", 21, None, ["a"])]


def test_a_site_that_shows_its_name_is_called_by_it():
    run = Troubled().rounds(10).rounds(5, a=DIRTY)
    run.run.add("a", grid(15, **DIRTY), name="St. Mary's")
    (incident,) = run.incidents()
    assert incident["sites"] == ["St. Mary's"]
    assert "grid intensity at St. Mary's rose from 100 g/kWh to 700 g/kWh (CH to ZA)" in incident["summary"]
