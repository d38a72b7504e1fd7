"""The flags on updates, through `Collector.updates`."""

import itertools
import pickle
import runpy
import warnings

import numpy as np
import pytest

from fedgauge import Collector
from fedgauge.collectors.collector import recorder_of
from fedgauge.collectors.updates import flags as flagging
from fedgauge.collectors.updates.angles import cosines_with_the_others
from fedgauge.collectors.updates.sketches import SentModel
from fedgauge.model.values import MAX_NODES_PER_EVENT
from support.environment import ROOT, python
from support.logged import events, logged, report
from support.memory import Memory

digits = runpy.run_path(str(ROOT / "benchmarks/digit_federations.py"))
Federation, persistent = digits["Federation"], digits["persistent"]

# A ResourceWarning comes whenever the garbage collector runs, and may be about an object of any earlier test.
pytestmark = pytest.mark.filterwarnings("error", "default::ResourceWarning")

SIZES = pytest.mark.parametrize("size", [300, 300_000])


@pytest.fixture
def check(data_dir):
    """Checks the next round, and gives the flags of the unusual sites by name."""
    rounds = itertools.count(1)
    with Collector("mnist", role="server", location="CH") as server:

        def check(before, replies, **options):
            round = next(rounds)
            server.updates(round, before, replies, **options)
            assert server.flush()
            names = {recorder_of(server).publisher.pseudonyms.node(name): name for name in replies}
            sent = [event["flags"] for event in events(data_dir, "updates") if event["round"] == round]
            flags = {names[node]: found for part in sent for node, found in part.items()}
            check.checked = set(flags)
            return {name: found for name, found in flags.items() if found}

        check.server = server
        yield check


@pytest.fixture
def random():
    return np.random.default_rng(13)


def usual(random, size, sites="abcdef"):
    """A model, and updates that have a cosine of 0.8 with each other."""
    before, shared = random.standard_normal((2, size), np.float32)
    return before, {site: 0.01 * shared + 0.005 * random.standard_normal(size, np.float32) for site in sites}


def added(before, updates):
    return {site: before + update for site, update in updates.items()}


def caveats(data_dir):
    return " ".join(event["text"] for event in events(data_dir, "caveat"))


def test_the_known_answer(check):
    axes = np.eye(6)
    updates = {site: axes[0] + 0.5 * axes[site] for site in range(1, 6)} | {6: -10 * axes[0]}
    found = [SentModel(np.zeros(6)).update(update) for update in updates.values()]
    norms = np.array([update.norm for update in found])
    cosines = cosines_with_the_others(np.stack([update.direction for update in found]), norms)
    assert cosines == pytest.approx([0.8944] * 5 + [-1], abs=1e-4)
    assert norms[5] / np.median(norms) == pytest.approx(8.944, abs=1e-3)

    flags = [check(np.full(6, round), added(round, updates)) for round in range(4)]
    assert flags == [{6: ["scaled"]}] * 2 + [{6: ["scaled", "opposed"]}] * 2
    assert check.checked == set(updates)


@pytest.mark.parametrize("sites", [3, 4, 5, 8, 11])
def test_the_median_of_the_others_is_numpys(random, sites):
    updates = random.integers(-2, 4, (sites, 700)).astype(float)  # with many ties
    norms = np.linalg.norm(updates, axis=1)
    medians = [np.median(np.delete(updates, site, axis=0), axis=0) for site in range(sites)]
    expected = [
        own @ other / np.linalg.norm(own) / np.linalg.norm(other) for own, other in zip(updates, medians, strict=True)
    ]
    assert cosines_with_the_others(updates / norms[:, None], norms) == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["dense", "sparse", "shifted", "one column"])
def test_a_large_updates_sketch_keeps_its_norm_and_cosines(random, kind):
    one, other = random.standard_normal((2, 600, 1024), np.float32)
    if kind == "shifted":
        one, other = one + 1, other + 1
    else:
        kept = {"dense": True, "sparse": random.random(one.shape) < 1e-4, "one column": np.arange(1024) == 7}[kind]
        one, other = one * kept, (one + other) * kept
    first, second = (SentModel(np.zeros_like(one)).update(update) for update in (one, other))
    assert first.norm == pytest.approx(np.linalg.norm(one.astype(float)), rel=0.03)
    cosine = np.vdot(one, other) / np.linalg.norm(one) / np.linalg.norm(other)
    assert first.direction @ second.direction == pytest.approx(cosine, abs=0.06)


@pytest.mark.parametrize("scale", [1e-2, 3e-5, 1e-5, 1e-6])
def test_a_tiny_update_of_a_large_model_is_not_lost_in_rounding(random, scale):
    before, step = random.standard_normal((2, 300_000), np.float32)
    reply = before + np.float32(scale) * step
    update, exact = SentModel(before).update(reply), SentModel(0 * before).update(reply - before)
    assert update.norm == pytest.approx(np.linalg.norm(reply - before), rel=0.03)
    assert update.direction @ exact.direction > 0.9998


@SIZES
@pytest.mark.parametrize(
    ("factor", "flags"),
    [(0, ["idle"]), (0.009, ["idle"]), (0.012, None), (4.5, None), (5.5, ["scaled"]), (1e30, ["scaled"])],
)
def test_a_norm_far_from_the_median_is_flagged(check, random, size, factor, flags):
    before, updates = usual(random, size)
    updates["c"] *= factor
    assert check(before, added(before, updates)) == ({"c": flags} if flags else {})


def test_an_update_too_large_to_square_is_scaled_and_not_broken(check, random):
    before, updates = usual(random, 300)
    assert check(before, added(before, updates) | {"c": np.full(300, 1e300)}) == {"c": ["scaled"]}


def test_a_majority_of_idle_sites_does_not_make_the_others_scaled(check, random):
    before, updates = usual(random, 300)
    assert check(before, added(before, updates) | dict.fromkeys("abcd", before)) == {site: ["idle"] for site in "abcd"}


def test_local_steps_excuse_a_norm_and_never_condemn_one(check, random):
    before, updates = usual(random, 300)
    replies = added(before, updates | {"a": 10 * updates["a"], "b": 10 * updates["b"]})
    steps = dict.fromkeys(updates, 20) | {"a": 200, "c": 1}
    assert check(before, replies, local_steps=steps) == {"b": ["scaled"]}
    assert check(before, replies, local_steps=steps | {"d": "many"}) == {"a": ["scaled"], "b": ["scaled"]}


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("at", [0, 171_717, -1])
def test_one_value_that_is_not_finite_is_found_anywhere(check, random, value, at):
    before, updates = usual(random, 300_000)
    updates["e"][at] = value
    assert check(before, added(before, updates)) == {"e": ["broken"]}


def test_under_four_sites_only_broken_is_flagged(check, random):
    before, updates = usual(random, 300, "abc")
    assert check(before, added(before, updates | {"b": 0, "c": 100 * updates["c"]})) == {}
    assert check.checked == set("abc")
    assert check(before, {"a": before * np.nan}) == {"a": ["broken"]}


def test_once_a_nan_has_spoilt_the_model_only_its_source_is_flagged(check, random, data_dir):
    before, updates = usual(random, 300)
    updates["b"][5] = np.nan
    for _ in range(4):
        replies = added(before, updates)
        assert check(before, replies) == {"b": ["broken"]}
        before = np.mean(list(replies.values()), axis=0)
    assert check.checked == {"b"}
    assert "the model that was sent has values that are not finite" in caveats(data_dir)


def test_an_infinite_mask_in_the_model_is_no_fault(check, random):
    before, updates = usual(random, 300)
    mask = np.array([0, -np.inf, np.finfo(np.float32).min], np.float32)
    replies = {site: [reply, mask] for site, reply in added(before, updates | {"a": 0, "b": np.nan}).items()}
    assert check([before, mask], replies) == {"a": ["idle"], "b": ["broken"]}


@SIZES
@pytest.mark.parametrize(
    ("factor", "noise", "is_copy"), [(1, 0, True), (2, 0, True), (1, 0.03, True), (1, 0.07, False)]
)
def test_a_copy_and_its_original_are_both_flagged(check, random, size, factor, noise, is_copy):
    before, updates = usual(random, size)
    updates["f"] = factor * updates["b"] * (1 + noise * random.standard_normal(size, np.float32))
    assert check(before, added(before, updates)) == ({"b": ["copied"], "f": ["copied"]} if is_copy else {})


def test_sites_that_all_train_on_the_same_data_are_all_copies(check, random):
    before, updates = usual(random, 300)
    assert check(before, dict.fromkeys("abcd", before + updates["a"])) == {site: ["copied"] for site in "abcd"}


def test_updates_that_are_all_alike_are_no_copies(check, random):
    before, updates = usual(random, 300, "a")
    alike = {site: updates["a"] * (1 + 0.001 * random.standard_normal(300)) for site in "abcdef"}
    assert check(before, added(before, alike)) == {}


@SIZES
@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_replay_of_a_sites_own_update_is_flagged_until_it_stops(check, random, size, noise):
    found, first = [], None
    for round in range(6):
        before, updates = usual(random, size)
        first = updates["d"] if first is None else first
        if round < 5:
            updates["d"] = first * (1 + noise * random.standard_normal(size, np.float32))
        found.append(check(before, added(before, updates)))
    assert found == [{}, *[{"d": ["copied"]}] * 4, {}]


@SIZES
def test_opposed_takes_three_checks_running_whatever_the_rounds_between(check, random, size):
    found = []
    for sign in (-1, -1, 1, -1, None, -1, None, -1, -1, 1):
        before, updates = usual(random, size)
        own = updates.pop("a")
        found.append(check(before, added(before, updates | ({"a": sign * own} if sign else {}))))
    assert found == [{}] * 7 + [{"a": ["opposed"]}] * 2 + [{}]


def test_a_small_head_on_frozen_layers_is_judged_by_the_head(check, random):
    frozen = random.standard_normal(500_000, np.float32)
    for _ in range(3):
        head, updates = usual(random, 40)
        replies = added(head, updates | {"a": -updates["a"], "b": 0})
        found = check([frozen, head], {site: [frozen, reply] for site, reply in replies.items()})
    assert found == {"a": ["opposed"], "b": ["idle"]}


def test_large_counters_do_not_make_the_updates_look_like_rounding(check, random):
    before, updates = usual(random, 300)
    replies = added(before, {site: update / 100 for site, update in updates.items()} | {"a": 0})
    replies = {site: [reply, np.full(50, 9010)] for site, reply in replies.items()}
    assert check([before, np.full(50, 9000.0)], replies) == {"a": ["idle"]}


def test_a_model_that_has_converged_to_its_rounding_gives_no_flags(check, random):
    before = random.standard_normal(300, np.float32)
    nudged = np.where(np.arange(300) < 3, np.nextafter(before, np.float32(9)), before)
    assert check(before, {"a": before, "b": nudged, "c": nudged, "d": np.nextafter(before, np.float32(9))}) == {}
    assert check(before, dict.fromkeys("abcd", before)) == {}
    assert check.checked == set("abcd")


def test_thousands_of_sites_are_all_listed_and_a_near_copy_among_them_is_found(check, random, data_dir):
    before, updates = usual(random, 64, range(MAX_NODES_PER_EVENT + 200))
    updates[4000] = updates[17] * (1 + 0.01 * random.standard_normal(64))
    assert check(before, added(before, updates)) == {17: ["copied"], 4000: ["copied"]}
    assert [len(event["flags"]) for event in events(data_dir, "updates")] == [MAX_NODES_PER_EVENT, 200]


def test_what_is_remembered_stops_growing_however_many_sites_pass(random, monkeypatch):
    monkeypatch.setattr(flagging, "_MOST_DIRECTIONS_KEPT", 20)
    monkeypatch.setattr(flagging, "_MOST_SUSPECTS_KEPT", 10)
    history, sizes = flagging.UpdateHistory(), []
    for round in range(100, 160):
        before, updates = usual(random, 50)
        replies = added(before, updates | {"a": np.nan})
        history.flag(round, {f"{site}{round}": SentModel(before).update(reply) for site, reply in replies.items()})
        sizes.append(len(pickle.dumps(history)))
    assert sizes[0] < sizes[20] == pytest.approx(sizes[-1], rel=0.01)


@pytest.mark.parametrize(
    "federation",
    [
        Federation("even", 5, "one full", 0.02),
        Federation("even", 4, "ten full", 0.5),
        Federation("by class", 5, "ten full", 0.5),
        Federation("very skewed", 5, "an epoch", 0.02, hidden_layer=True),
        Federation("unequal", 10, "three small", 0.02, hidden_layer=True),
        Federation("skewed", 20, "an epoch", 0.5, selected=6),
        Federation("skewed", 5, "an epoch", 0.1, noise=0.05),
    ],
    ids=lambda one: f"{one.split}, {one.batches}",
)
def test_honest_training_gets_no_lasting_flag(federation):
    found = federation.flags(200)
    assert sum(map(len, found.values())) == 200 * (federation.selected or federation.sites)
    assert persistent(found) == set()


@pytest.mark.parametrize(("factor", "flag"), [(-10, "scaled"), (-1, "opposed"), (0, "idle"), (None, "copied")])
def test_a_faulty_site_in_real_training_is_the_only_one_with_lasting_flags(factor, flag):
    fault = digits["replaying"]() if factor is None else digits["scaling"](factor)
    found = Federation("even", 6, "an epoch", 0.1, hidden_layer=True).flags(30, fault)
    assert persistent(found) == {0}
    assert all(flag in flags for flags in found[0][2:])


def test_honest_sites_are_no_replays_once_a_poisoned_update_has_saturated_the_model():
    assert persistent(Federation("even", 5, "an epoch", 0.5, seed=1013).flags(40, digits["scaling"](-10))) == {0}


def test_flags_are_stored_with_the_sites_that_were_selected(check, random, data_dir):
    before, updates = usual(random, 300, [1, 2, "c", "d"])
    check.server.start_round(1, selected=["1", 2, "c", "d"])
    check(before, added(before, updates | {1: 0}))
    (start,) = events(data_dir, "round_start")
    stored = {one.node: one.remarks for one in Memory().feed(logged(data_dir)).site_rounds("mnist", 1, 1)}
    assert [stored[node].update_flags for node in start["selected"]] == [["idle"], [], [], []]
    assert report(data_dir)["telemetry"]["rejected_batches"] == 0


def test_nothing_but_hashes_and_flags_is_sent_or_pickled(check, random, data_dir):
    before, updates = usual(random, 3000, ["st-anna", "b", "c", "d"])
    size = len(pickle.dumps(check.server))
    check(before, added(before, updates))
    (event,) = events(data_dir, "updates")
    assert (set(event), list(event["flags"].values())) == ({"type", "at", "round", "flags"}, [[]] * 4)
    assert b"anna" not in b"".join(logged(data_dir))
    assert len(pickle.dumps(check.server)) < size + 100


def test_the_arrays_the_random_state_and_numpys_settings_are_left_alone(check, random):
    before, updates = usual(random, 300_000)
    replies = added(before, updates | {"a": np.inf, "b": 1e30, "c": 0})
    for array in (before, *replies.values()):
        array.flags.writeable = False
    state = pickle.dumps(np.random.get_state())
    with np.errstate(all="raise"), warnings.catch_warnings(action="error"):
        assert check(before, replies) == {"a": ["broken"], "b": ["scaled"], "c": ["idle"]}
        assert set(np.geterr().values()) == {"raise"}
    assert pickle.dumps(np.random.get_state()) == state


@pytest.mark.parametrize(
    ("before", "replies"), [(None, {"a": [1.0]}), ("model", {"a": [1.0]}), ([], {}), ([1.0], [[1.0]]), ([1.0], None)]
)
def test_unusable_arguments_raise_nothing_and_show_in_the_report(data_dir, before, replies):
    with Collector("mnist", role="server") as server:
        server.updates(1, before, replies)
    assert "updates failed with" in caveats(data_dir)
    assert events(data_dir, "updates") == []


def test_a_collector_that_checks_no_update_loads_none_of_the_code():
    python(
        "import sys, fedgauge\n"
        "fedgauge.Collector('mnist', role='server').start_round(1)\n"
        "import fedgauge.collectors.frameworks.coordinator\n"
        "assert 'fedgauge.collectors.updates' not in sys.modules"
    )
