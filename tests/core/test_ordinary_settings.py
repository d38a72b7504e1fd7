"""Ordinary settings are validated without pydantic, and with the same result."""

import math
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import get_args

import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedgauge import addresses
from fedgauge.model.limits import Limits
from fedgauge.secret_text import SecretStr
from fedgauge.settings import Settings
from fedgauge.settings_base import ordinary_values
from fedgauge.settings_schema import MODELS

FIELDS = Settings.model_fields
TOKEN, OTHER_TOKEN = "a token of 16 ch", "another token, as long"
ODD = [
    *(None, True, False, 0, 1, 2, -1, 0.0, -0.0, 0.5, 2.0, 2**53 + 1, 10**400, math.inf, math.nan, Decimal("0.5")),
    *(np.float32(0.5), np.float64(0.5), np.int64(1), np.True_, np.str_("auto"), b"auto", object()),
    *(
        "",
        " ",
        "1",
        "01",
        " 1",
        "1\n",
        "+1",
        "-0",
        "1.",
        ".5",
        "1.0",
        "1_0",
        "1e-7",
        "1E2",
        "1e99",
        "nan",
        "inf",
        "\u0661",
    ),
    *("true", "TRUE", "Off", "y", "maybe", "auto", "Auto", "gb", "PLAIN", "a:b", "a\n", "Zürich", "a\ud800", "a\0"),
    *("~", "~/a", "~no-such-user/a", "a/../b", Path("a"), PurePosixPath("a")),
    *("http://host:1/", "http://host:0", "https://host/a?b", "kafka://a:1,b:2/", "kafka://a"),
    *(TOKEN, "é" * 15, "é" * 16, SecretStr(TOKEN), pydantic.SecretStr(TOKEN)),
    *([], ["a"], [1], ("a",), {}, {"a": 1}, {"a": "1"}, {"a": 0}, {"a": True}, {1: 1}, {"a": TOKEN}, {"a": "short"}),
    [{"token": TOKEN, "federation": "f"}],
]


def shown(value):
    """Everything that tells two values apart: 1 from 1.0, 0.0 from -0.0, and one secret from another."""
    if isinstance(value, dict):
        return [(shown(key), shown(item)) for key, item in value.items()]
    if isinstance(value, list):
        return tuple(map(shown, value))
    return type(value), repr(value.get_secret_value() if isinstance(value, SecretStr) else value)


def outcome(validate, values):
    try:
        return shown(vars(validate(**values)))
    except pydantic.ValidationError:
        return "refused"


def assert_as_pydantic(values):
    assert outcome(Settings, values) == outcome(MODELS[Settings], values), values


def near_the_limits(annotation):
    if not isinstance(annotation, Limits):
        return [value for part in get_args(annotation) for value in near_the_limits(part)]
    values = []
    for name, limit in annotation.constraints.items():
        if name.endswith("length"):
            values += [char * (limit + step) for char in "a😀" for step in (-1, 0, 1)]
        elif name != "pattern":
            numbers = [limit, limit - 1, limit + 1, math.nextafter(limit, -math.inf), math.nextafter(limit, math.inf)]
            values += [*numbers, *map(repr, numbers)]
    return values


def test_the_defaults_are_those_that_pydantic_gives():
    assert shown(ordinary_values(FIELDS, {})) == outcome(MODELS[Settings], {})


def test_every_setting_takes_and_refuses_what_pydantic_does():
    for name, setting in FIELDS.items():
        edges = near_the_limits(setting.annotation)
        for value in (*ODD, *edges, *({"a": edge} for edge in edges), "a" * 32, "a" * 33, "a" * 64, "a" * 65):
            # Only what the quick path accepts can differ, since it leaves the rest to pydantic.
            if ordinary_values({name: setting}, {name: value}) is not None:
                assert_as_pydantic({name: value})


VALUES = st.one_of(
    st.sampled_from(ODD),
    st.floats(0, 10) | st.floats(0, 10).map(repr) | st.integers(0, 20) | st.floats(),
    st.from_regex(r"\A[0-9]{1,3}(\.[0-9]{0,22})?([eE]-?[0-9])?\Z"),
    st.text(st.characters(), max_size=20),
)
DEPENDENT = [name for name in FIELDS if name.endswith(("_user", "_password", "_token", "_tokens"))]
CREDENTIALS = st.sampled_from(["", TOKEN, OTHER_TOKEN, {"a": TOKEN}, {"a": OTHER_TOKEN}])


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.dictionaries(st.sampled_from([*FIELDS, "self", "unknown"]), VALUES, max_size=2)
    | st.dictionaries(st.sampled_from(["budget_g", "pue", "watts", "window_rounds"]), VALUES, max_size=1)
    | st.dictionaries(st.sampled_from(DEPENDENT), CREDENTIALS, max_size=3)
)
def test_any_settings_together_are_taken_and_refused_as_by_pydantic(values):
    assert_as_pydantic(values)


@pytest.mark.parametrize(
    "values",
    [
        {"url": "https://hub.example:8750/fedgauge/", "token": TOKEN, "key": TOKEN, "location": "Zürich, CH"},
        {"url": "kafka://a:9092", "kafka_user": "site", "kafka_password": "secret", "kafka_tls": "false"},
        {"node": "clinic", "show_name": True, "watts": 300, "pue": 1.2, "meter": "rapl", "data_dir": Path("data")},
        {"flush_seconds": "60", "g_per_kwh": "33.5", "kwh_per_byte": "1e-10", "window_rounds": "5", "data_dir": "~/a"},
        {"budgets_g": {"f": 100}, "alerts_off": ["a"], "read_token": TOKEN, "write_tokens": {"f": OTHER_TOKEN}},
    ],
)
def test_what_a_site_usually_sets_is_ordinary(values):
    assert shown(ordinary_values(FIELDS, values)) == outcome(MODELS[Settings], values) != "refused"


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.from_regex(addresses._ORDINARY, fullmatch=True)
    | st.builds("http://{}:{}{}".format, st.text("a0._-%", max_size=4), st.integers(65534, 65537), st.text("/.?a"))
)
def test_an_address_is_judged_as_the_parser_judges_it(text):
    assert addresses.is_web_address(text) == addresses._parses(text, may_have_query=False)


def test_settings_cannot_be_changed_in_place():
    first = Settings()
    with pytest.raises(AttributeError, match="frozen"):
        first.node = "a"
    assert first.model_copy(update={"node": "a"}) == Settings(node="a") != first == Settings()
