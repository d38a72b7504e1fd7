"""The tables of fields and phases agree with the collector and the profiles.

Each test is one step of adding a metric, and a step that is left out fails under the name of what is missing.
"""

import inspect
import re
from random import Random

import pytest

from fedgauge import Collector
from fedgauge.model.events import Invalid, parse_batch
from fedgauge.model.facts import CONFIG_PATHS
from fedgauge.model.fields import EMISSION_FIELDS, FIELDS, QUANTITIES
from fedgauge.model.phases import COMPUTE_PHASES, PHASES
from fedgauge.model.quantities import ProbeMean
from fedgauge.model.values import Amount, Count, Number, Positive, Share, ShortText, Text
from fedgauge.scoring.evidence import factsheet
from support.batches import Run, energy, event, grid, payload, transfer
from support.environment import ROOT
from support.evidenced import evidenced_run
from support.logged import events
from support.memory import DEFAULT, V1, Memory, metrics
from support.rescoring import rich_run

# The collector's methods whose arguments are quantities, by the event that they send.
METHODS = {"config": ["configure", "describe"], "evaluation": ["evaluated"]}
ARGUMENTS = {
    (kind, name): method
    for kind, methods in METHODS.items()
    for method in methods
    for name in inspect.signature(getattr(Collector, method)).parameters
    if name not in ("self", "round", "tags")  # tags label a run, and are no evidence
}
# Sent by an adapter or an importer, which has tests of its own.
NOT_ARGUMENTS = {"dp_clipping_norm", "avg_entropy", "class_imbalance"}
EXAMPLES = {
    Amount: 2.5,
    Count: 7,
    Number: -1.5,
    Positive: 7,
    Share: 0.25,
    ShortText: "x",
    Text: "Some text.",
    bool: True,
}
SCORED = {path for metric in DEFAULT.metrics.values() for path in metric.inputs} | {DEFAULT.requires}


def each(quantities):
    return pytest.mark.parametrize("quantity", list(quantities), ids=lambda quantity: quantity.name)


def sheet_of(memory):
    snapshot = memory.scorer.latest("mnist", memory)
    return factsheet(snapshot, snapshot.cumulative, DEFAULT)


def sent(quantity):
    """An event with an example of the quantity, as the wire format has it."""
    value = EXAMPLES[quantity.kind]
    if isinstance(quantity, ProbeMean):
        return event("probe", 1, probe=quantity.name, value=value)
    return event(quantity.event, 1, **{quantity.key: value})


@pytest.mark.parametrize(("kind", "name"), ARGUMENTS)
def test_a_collectors_argument_has_a_row_in_the_table_of_fields(kind, name):
    assert (kind, name) in {(one.event, one.key) for one in QUANTITIES}, f"Add {name} to fedgauge/model/fields.py."


@each(one for one in QUANTITIES if one.event in METHODS and one.key not in NOT_ARGUMENTS)
def test_the_collector_sends_a_quantity(quantity, data_dir):
    method = ARGUMENTS.get((quantity.event, quantity.key))
    assert method, f"Give one of Collector's {METHODS[quantity.event]} the argument {quantity.key}."
    round = {} if method == "describe" else {"round": 1}
    example = "median" if quantity.key == "robust_rule" else EXAMPLES[quantity.kind]
    with Collector("mnist", location="CH") as collector:
        getattr(collector, method)(**round, **{quantity.key: example})

    values = [one.get(quantity.key) for one in events(data_dir, quantity.event)]
    assert values == [example], f"Collector.{method} does not pass {quantity.key} on."


@each(one for one in QUANTITIES if any(one in field.readers for field in FIELDS.values()))
def test_a_quantity_that_is_sent_reaches_its_field(quantity):
    run = Run()
    batch = run.add("server" if quantity.sender == "server" else "client-0", sent(quantity))
    assert not isinstance(parse_batch(payload(batch)), Invalid)
    sheet = sheet_of(Memory().feed(run.batches))

    paths = [path for path, field in FIELDS.items() if quantity in field.readers]
    assert {path: sheet[path].value for path in paths} == dict.fromkeys(paths, EXAMPLES[quantity.kind])


@pytest.mark.parametrize("path", [path for path, field in FIELDS.items() if field.call])
def test_a_field_that_users_are_asked_for_has_a_metric(path):
    assert path in SCORED, f"Add a metric for {path} to scoring/profiles/default.toml, or give the field call=None."


@pytest.mark.parametrize("key", DEFAULT.metrics, ids=".".join)
def test_a_metric_has_a_call_that_supplies_it(key):
    metric = DEFAULT.metrics[key]
    needed = metric.inputs[:1] if metric.operation == "gpu_equivalent" else metric.inputs
    assert [path for path in needed if not FIELDS[path].call] == []


def test_no_two_quantities_are_stored_under_one_name():
    names = [quantity.name for quantity in QUANTITIES]
    assert sorted(names) == sorted(set(names))


def test_quantities_that_share_an_events_field_agree_on_its_kind():
    kinds = {(one.event, one.key): one.kind for one in QUANTITIES}
    assert [one.name for one in QUANTITIES if one.kind != kinds[one.event, one.key]] == []


def test_the_first_default_scores_declared_figures_on_classes_until_counts_arrive():
    run, memory = Run(), Memory(V1)
    report = memory.feed([run.add("server", event("config", 1, avg_entropy=0.75, class_imbalance=0.125))]).report()
    found = metrics(report)
    assert [(found[name]["score"], found[name]["source"]) for name in ("entropy", "class_imbalance")] == [
        (0.75, "declared"),
        (0.875, "declared"),
    ]

    found = metrics(memory.feed([run.add("client-0", event("dataset", 1, counts={"a": 5, "b": 5}))]).report())
    assert [(found[name]["score"], found[name]["source"]) for name in ("entropy", "class_imbalance")] == [
        (1, "measured"),
        (1, "measured"),
    ]


def test_the_released_fields_of_a_config_event_keep_their_order():
    """An import names its stream by a digest of its events, so another order would count an old import twice."""
    released = [
        *("overview", "purpose", "background", "provenance", "preprocessing", "clients", "selection_rate", "selector"),
        *("algorithm", "model_type", "personalization", "differential_privacy", "dp_epsilon", "rounds"),
        *("learning_rate", "local_steps", "model_parameters"),
    ]
    assert [key for key in CONFIG_PATHS if key in released] == released


@pytest.mark.parametrize("phase", COMPUTE_PHASES)
def test_the_collector_measures_a_compute_phase(phase, data_dir):
    with Collector("mnist", location="CH", watts=10) as collector, getattr(collector, phase)(1):
        pass
    assert {one["phase"] for one in events(data_dir, "energy")} == {phase}


@pytest.mark.parametrize("phase", PHASES)
def test_a_phase_is_priced_and_shown(phase):
    run = Run()
    used = energy(1, 2.24, phase) if phase in COMPUTE_PHASES else transfer(1, 10**10, phase)
    memory = Memory().feed([run.add("client-0", grid(1, 100.0), used)])

    assert memory.report()["emissions_g"] == pytest.approx(dict.fromkeys(PHASES, 0) | {phase: 224, "total": 224})
    path, grams_per_unit = EMISSION_FIELDS[phase]
    assert sheet_of(memory)[path].value == pytest.approx(224 / grams_per_unit)


def test_the_storage_page_lists_every_key_of_the_sums():
    listed = re.findall(r"`(\S+)`", (ROOT / "docs/storage.md").read_text().partition("## Sums")[2])
    names = "|".join(key for key in listed if "." not in key and key not in ("<name>", "<side>"))
    placeholders = {"<name>": f"({names})", "<side>": "(client|server)", "<phase>": f"({'|'.join(PHASES)})"}
    pattern = "|".join(listed).replace("<source>", r"\w+")
    for placeholder, choices in placeholders.items():
        pattern = pattern.replace(placeholder, choices)

    peers = [Run("mnist").add("a", energy(1), event("finish", 1), role="peer")]
    runs = [peers, evidenced_run(Random(0)), *(rich_run(Random(seed)) for seed in range(3))]
    keys = {key for run in runs for row in Memory().feed(run).rounds() for key in row.sums}
    assert {key for key in keys if not re.fullmatch(pattern, key)} == set()
