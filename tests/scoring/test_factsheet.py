import json
from pathlib import Path

import pytest

from fedgauge.errors import InputError
from fedgauge.scoring.factsheet import parse_assignments, parse_value, read_factsheet


def read(text, encoding="utf-8"):
    Path("sheet.json").write_text(text, encoding=encoding)
    sheet, warnings = read_factsheet(Path("sheet.json"), "declared")
    return {path: evidence.value for path, evidence in sheet.items()}, warnings


@pytest.mark.parametrize(
    ("path", "raw", "expected"),
    [
        ("system/avg_model_size", "2.86M", 2_860_000),
        ("system/avg_upload_bytes", "64.5K", 64.5 * 1024),
        ("participants/client_num", " 10e6 ", 1e7),
        ("participants/sample_client_rate", "60%", 0.6),
        ("configuration/personalization", "False", False),
        ("configuration/personalization", 1, True),
        ("performance/test_acc_avg", 0, 0),
        ("performance/test_loss_avg", -0.5, -0.5),
        ("configuration/dp_epsilon", float("nan"), None),
        ("configuration/dp_epsilon", "None", None),
        ("project/purpose", "  ", None),
        ("data/preprocessing", [["ToTensor", {}]], [["ToTensor", {}]]),
    ],
)
def test_values_are_read_as_they_really_occur(path, raw, expected):
    assert parse_value(path, raw) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_may_have_blanks_nan_and_missing_sections(encoding):
    text = '{\r\n"participants": {"client_num": 10e6, "client_selector": ""}, "data": null,'
    text += ' "fairness": {"selection_cv": NaN}}'
    assert read(text, encoding) == ({"participants/client_num": 1e7}, [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"participants": {\n"client_num": 5,}}', r"sheet\.json, line 2, column \d+: not valid JSON"),
        ('{"participants": {"client_num": "1,234"}}', "participants/client_num must be a number.*'1,234'"),
        ('{"participants": {"client_num": -1}}', "cannot be negative"),
        ('{"participants": {"client_num": Infinity}}', "must be a number"),
        ('{"participants": {"client_num": true}}', "must be a number"),
        ('{"participants": {"client_num": 1, "client_num": 2}}', "given twice"),
        ('{"performance": {"test_acc_avg": 93}}', "share from 0 to 1"),
        ('{"configuration": {"personalization": "maybe"}}', "true or false"),
        ('{"participants": [1]}', "must be an object"),
        ('{"trust_score": 0.6}', "not a FactSheet"),
    ],
)
def test_a_mistake_is_named(text, expected):
    with pytest.raises(InputError, match=expected):
        read(text)


def test_a_misspelt_field_is_not_dropped_in_silence():
    _, (warning,) = read(json.dumps({"participants": {"clients_num": 5}}))
    assert "Did you mean 'participants/client_num'?" in warning


@pytest.mark.parametrize("path", ["participants/client_num", "participants.client_num", "client_num"])
def test_an_assignment_takes_any_form_of_the_path(path):
    assert parse_assignments([f"{path}=7"])["participants/client_num"].value == 7


@pytest.mark.parametrize(
    ("assignment", "expected"), [("client_nm=7", "Did you mean 'client_num'"), ("client_num", "PATH=VALUE")]
)
def test_a_wrong_assignment_is_named(assignment, expected):
    with pytest.raises(InputError, match=expected):
        parse_assignments([assignment])
