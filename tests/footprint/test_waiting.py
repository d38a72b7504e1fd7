"""Idle carbon and stragglers. Every machine here works at 100 W on a grid of 400 g/kWh, unless it says otherwise."""

import pytest

from support.batches import Run, event
from support.statements import HOUR, close, statement_of, work

G_PER_WATT_HOUR = 0.4
SERVER_G_PER_HOUR = 1e6 / 35_040


def machine(name, idle_watts=50):
    return {"id": name, "idle_watts": idle_watts, "idle_source": "measured"}


def served(run, seconds, number=1, **end):
    run.add("server", event("round_start", number), event("round_end", number, seconds, **end))
    return run


def hours(found):
    """The machine-hours that were idle at 50 W, and those that were reserved."""
    return found["idle_g"]["value"] / 50 / G_PER_WATT_HOUR, found["embodied_g"]["value"] / SERVER_G_PER_HOUR


def blamed(found):
    return {one["site"]: (one["rounds"], one["delay_seconds"], one["idle_g"]) for one in found["stragglers"]}


def test_sites_that_say_nothing_of_their_machines_wait_for_the_slowest_at_an_estimate():
    run = Run()
    for number in (1, 2):
        for node, seconds in (("a", HOUR), ("b", HOUR), ("slow", 4 * HOUR)):
            run.add(node, *work(number, seconds))
    found, at_full_power = statement_of(run), 12 * 100 * G_PER_WATT_HOUR
    assert found["idle_g"] == close({"low": 0.1 * 0.8 * 480, "value": 0.21 * at_full_power, "high": 0.5 * 1.2 * 480})
    assert blamed(found) == {"slow": close((2, 6 * HOUR, 0.21 * at_full_power))}
    assert found["embodied_g"]["value"] == close(24 * SERVER_G_PER_HOUR)
    assert any("not measured at 2 of 3 sites" in line for line in found["not_measured"])


def test_a_known_machine_waits_until_the_server_ends_the_round_whatever_its_clock_says():
    run = Run()
    run.add("a", *work(1, HOUR, end=9 * HOUR, machine=machine("a")))
    run.add("b", *work(1, HOUR, end=-5 * HOUR, machine=machine("b")))
    found = statement_of(served(run, 3 * HOUR))
    assert hours(found) == close((4, 6))
    assert found["idle_g"]["high"] == close(found["idle_g"]["value"] * 1.1 * 1.2)
    assert found["stragglers"] == []


def test_the_pause_before_a_restarted_round_is_no_wait():
    run = Run()
    run.add("server", event("round_start", 1, -24 * HOUR))
    run.add("a", *work(1, HOUR, machine=machine("a")))
    assert hours(statement_of(served(run, 2 * HOUR))) == close((1, 2))


def test_a_power_that_is_measured_later_prices_the_earlier_waits_too():
    run = Run()
    for number, stated in ((1, {"id": "a"}), (2, machine("a"))):
        run.add("a", *work(number, HOUR, machine=stated))
        run.add("slow", *work(number, 3 * HOUR))
    found = statement_of(run)
    assert hours(found)[0] == close(4)
    assert found["stragglers_idle_g"] == close(found["idle_g"]["value"])


@pytest.mark.parametrize("sharing", [1, 2, 8])
def test_a_shared_machine_waits_once(sharing):
    run = Run()
    for index in range(sharing):
        run.add(f"c{index}", *work(1, HOUR, 100 / sharing, machine=machine("shared")))
    run.add("slow", *work(1, 4 * HOUR, machine=machine("own")))
    found = statement_of(served(run, 4 * HOUR))
    assert hours(found) == close((3, 8))
    assert hours(statement_of(run, site="c0")) == close((3 / sharing, 4 / sharing))


def test_the_estimate_for_a_shared_machine_is_a_share_of_all_its_power():
    run = Run()
    for index in range(4):
        run.add(f"c{index}", *work(1, HOUR, 25, machine={"id": "shared"}))
    assert statement_of(served(run, 2 * HOUR))["idle_g"]["value"] == close(21 * G_PER_WATT_HOUR)


@pytest.mark.parametrize("stated", [machine("one"), None], ids=["known", "unknown"])
def test_a_simulation_that_trains_and_then_tests_its_clients_in_turn_never_waits(stated):
    run = Run()
    for index in range(10):
        run.add(f"c{index}", *work(1, 350, end=350 * (index + 1), machine=stated))
        run.add(f"c{index}", *work(1, 10, end=3500 + 10 * (index + 1), machine=stated, phase="evaluation"))
    found = statement_of(served(run, HOUR))
    assert (hours(found), found["stragglers"]) == (close((0, 1)), [])


def test_nobody_waits_for_a_dropout_and_a_site_that_only_tests_waits_for_nobody():
    run = Run()
    run.add("a", *work(1, HOUR, machine=machine("a")))
    run.add("lost", *work(1, 9 * HOUR, machine=machine("lost")))
    run.add("tester", *work(1, HOUR / 2, machine=machine("tester"), phase="evaluation"))
    found = statement_of(served(run, 2 * HOUR, failed=["lost"]))
    assert (hours(found), found["stragglers"]) == (close((1, 2 + 9 + 0.5)), [])


def test_the_server_waits_and_is_never_a_straggler():
    run = Run()
    for node, seconds in (("a", 1), ("b", 1), ("slow", 4)):
        run.add(node, *work(1, seconds * HOUR, machine=machine(node)))
    run.add("server", *work(1, 3 * HOUR, machine=machine("server"), phase="aggregation"))
    found = statement_of(run)
    assert hours(found)[0] == close(3 + 3 + 1)
    assert blamed(found) == {"slow": close((1, HOUR, 3 * 50 * G_PER_WATT_HOUR))}


def test_stragglers_share_the_time_in_which_both_still_work():
    run = Run()
    for node, seconds in (("a", 1), ("b", 1), ("c", 1), ("slow", 3), ("slower", 4)):
        run.add(node, *work(1, seconds * HOUR, machine=machine(node)), name=node.upper())
    found = statement_of(run)
    # Three machines wait two hours for both, and then four wait one hour for the last.
    assert list(blamed(found).items()) == [("SLOWER", close((1, 2 * HOUR, 7 * 20))), ("SLOW", close((1, HOUR, 3 * 20)))]
    assert found["stragglers_idle_g"] == found["idle_g"]["value"] == close(200)
    assert blamed(statement_of(run, site="SLOW")).keys() == {"SLOW"}
    assert statement_of(run, site="A")["stragglers"] == []


def test_a_straggler_on_a_shared_machine_is_named_though_that_machine_never_stands_idle():
    run = Run()
    for node, seconds in (("a", 1), ("b", 1), ("slow", 4)):
        run.add(node, *work(1, seconds * HOUR, machine=machine("shared")))
    found = statement_of(run)
    assert (hours(found), blamed(found)) == (close((0, 4)), {"slow": (1, 3 * HOUR, 0)})
    run.add("server", *work(1, 1, machine=machine("server"), phase="aggregation"))
    assert blamed(statement_of(run)) == {"slow": close((1, 3 * HOUR, 3 * 50 * G_PER_WATT_HOUR))}


def test_a_later_span_without_an_idle_power_withdraws_none():
    run = Run()
    run.add("a", *work(1, HOUR, machine=machine("a")))
    run.add("a", *work(1, HOUR, end=3 * HOUR, machine={"id": "a"}, phase="evaluation"))
    assert hours(statement_of(served(run, 3 * HOUR))) == close((1, 3))
