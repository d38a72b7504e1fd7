import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgauge.model.events import Batch, Invalid, parse_batch
from support.batches import Run, energy, event, payload
from support.memory import Memory


def reason(**changes):
    parsed = parse_batch(payload(Run().add("a", energy(1)) | changes))
    assert isinstance(parsed, Invalid)
    return parsed.reason


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"kwh": -1}, "events.0.kwh: Input should be greater than or equal to 0 (got -1)"),
        ({"kwh": float("nan")}, "events.0.kwh: Input should be a finite number"),
        ({"kwh": 1e300}, "events.0.kwh: Input should be less than"),
        ({"kwh": True}, "events.0.kwh: Input should be a valid number"),
        ({"round": 0}, "events.0.round: Input should be greater than or equal to 1"),
        ({"phase": "trainng"}, "events.0.phase: Input should be 'training', 'aggregation' or 'evaluation'"),
        ({"at": "2026-03-01T10:00:00"}, "events.0.at: Input should have timezone info"),
        ({"type": 7}, "events.0: Input tag '7'"),
    ],
)
def test_a_bad_event_is_named_with_its_place_and_cause(change, expected):
    assert reason(events=[energy(1) | change]).startswith(expected)


def test_a_newer_wire_version_is_named():
    assert reason(v=2, role="oracle") == "v: wire version 2 is unknown; this release reads 1"


@pytest.mark.parametrize("name", ["", "a\\", "a\nb", "a\n", "a\tb", "x" * 129])
def test_a_name_that_a_store_would_alter_is_refused(name):
    assert reason(federation=name).startswith("federation: ")


def test_a_cut_off_record_still_names_its_federation():
    assert parse_batch(payload(Run().add("a", energy(1)))[:70]).federation == "mnist"


@given(st.binary() | st.just(b"[" * 100_000) | st.just(b" " * 1_000_000))
def test_no_bytes_make_the_parser_raise(data):
    assert parse_batch(data).reason


_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(), lambda inner: st.lists(inner, max_size=2)
)


@given(st.data())
def test_whatever_passes_validation_can_be_aggregated_and_scored(data):
    batch = copy.deepcopy(Run().round(1)[0])
    batch["events"] += [
        event("config", 1, rounds=5, clients=3, dp_epsilon=2.0, differential_privacy=True, algorithm="FedAvg"),
        event("model", 1, kind="CNN", parameters=9, trainable=9),
        event("dataset", 1, counts={"a": 1, "b": 0}, key_id="k"),
        event("evaluation", 1, accuracy=0.5, loss=1.0),
        event("probe", 1, probe="clever", value=1.0, reason=None),
        event("round_start", 1, selected=["a"]),
    ]
    target = data.draw(st.sampled_from([batch, *batch["events"]]))
    target[data.draw(st.sampled_from(sorted(target)))] = data.draw(_values)

    memory = Memory().feed([batch])
    assert len(memory.rejected(1)) == (0 if isinstance(parse_batch(payload(batch)), Batch) else 1)
    for row in memory.federations():
        json.dumps(memory.report(row.federation), allow_nan=False)
