"""Rows and state are stored as pydantic stores them, which is how earlier releases write and read them."""

import json
import math
from dataclasses import dataclass
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from fedgauge.model.codec import decode, decode_plain, encode, encode_plain
from fedgauge.model.events import parse_batch
from fedgauge.model.exact import ONE, packed, rounded, unpacked
from fedgauge.model.layouts import Layout, add_figures
from fedgauge.model.packed_sums import changed
from fedgauge.model.rows import PackedRow, RejectedRow
from fedgauge.model.values import Scalar
from fedgauge.stream_processor import state
from fedgauge.stream_processor.process import process
from fedgauge.stream_processor.records import RoundState
from support.batches import payload
from support.evidenced import evidenced_run
from support.memory import Memory


@dataclass
class Values:
    whole: int = 0
    real: float | None = 0.0
    fact: Scalar = 0


def typed(document):
    """JSON as a value that tells 1 from 1.0 and from true."""
    return repr(json.loads(document))


def assert_stored_alike(value, adapter):
    ours, theirs = encode(value), adapter.dump_json(value, by_alias=True)
    assert typed(ours) == typed(theirs)
    assert repr(decode(type(value), theirs)) == repr(adapter.validate_json(ours)) == repr(value)


@pytest.mark.parametrize("seed", range(4))
def test_every_row_and_state_of_a_run_is_stored_alike(monkeypatch, seed):
    values = []
    monkeypatch.setattr(state, "encode", lambda value: values.append(value) or encode(value))
    batches, store = evidenced_run(Random(seed)), state.MemoryStore()
    records = [*map(payload, batches[:3] + batches[5:]), b"\xff"]
    rows = process([(parse_batch(record), 1.5e9, store) for record in records], 1e-10)
    monkeypatch.undo()
    values += [row for row in rows if not isinstance(row, PackedRow)]
    values += Memory().feed(batches).scored.values()
    adapters = {kind: TypeAdapter(kind) for kind in set(map(type, values))}
    assert {"SiteState", "RoundState", "Entry", "PartRow", "RoundRow", "ScoreRow", "RejectedRow"} <= {
        kind.__name__ for kind in adapters
    }
    for value in values:
        assert_stored_alike(value, adapters[type(value)])


WHOLE = st.integers(-(2**600), 2**600) | st.sampled_from([2**63, 2**64 - 1, 2**64, -(2**63) - 1, 10**19, 10**20])
REAL = st.floats(allow_nan=False, allow_infinity=False)
VALUES = TypeAdapter(Values)


@settings(derandomize=True, max_examples=300)
@given(WHOLE, REAL, WHOLE | REAL | st.booleans() | st.text())
def test_numbers_of_any_size_read_back_exactly(whole, real, fact):
    assert_stored_alike(Values(whole, real, fact), VALUES)
    assert repr(decode_plain(encode_plain((whole, real, fact)))) == repr([whole, real, fact])


def test_what_only_pydantic_can_read_or_write_is_left_to_it():
    assert decode(Values, '{"real": Infinity, "whole": 2.0}') == Values(2, math.inf)
    assert decode_plain("[Infinity]") == [math.inf]
    assert encode(Values(real=math.inf)) == VALUES.dump_json(Values(real=math.inf))
    assert decode(Values, encode(Values(real=np.float64(0.1)))).real == 0.1
    assert encode_plain([np.float64(0.1)]) == b"[0.1]"


def test_aliases_packed_sums_and_bytes_keep_their_stored_form():
    stored = json.loads(encode(RoundState(1, 2, dropouts_listed=True, sums={"a": -255})))
    assert (stored["roll_called"], stored["sums"]) == (True, ["a", "-ff "])
    assert json.loads(encode(RejectedRow(None, "d", "r", b"\xff\xff\xfe", 1)))["payload"] == "___-"


@pytest.mark.parametrize("document", [b"", b"{", b'{"whole": "a"}', b'{"fact": "\xff"}', b"[]"])
def test_a_damaged_document_raises_pydantics_error(document):
    with pytest.raises(ValidationError):
        decode(Values, document)


AMOUNTS = st.integers(-2, 2).map(ONE.__mul__) | st.integers(0, 2**130)
LAYOUTS = [Layout({"n": ONE}, ("b", "a")), Layout({}, ("c",)), Layout({"n": ONE, "m": 3}, ("a", "d"))]
FIGURES = st.fixed_dictionaries(
    {}, optional={one: st.lists(st.tuples(*[AMOUNTS] * len(one.keys)), min_size=1, max_size=3) for one in LAYOUTS}
)


@settings(derandomize=True, max_examples=200)
@given(st.dictionaries(st.sampled_from("abcnz"), AMOUNTS.filter(bool)), FIGURES, FIGURES)
def test_packed_sums_change_as_a_dictionary_of_them_does(sums, added, removed):
    stored, as_floats = changed(packed(sums), added, removed)
    add_figures(sums, added)
    add_figures(sums, removed, -1)
    assert (unpacked(stored), list(as_floats.items())) == (sums, list(rounded(sums).items()))
