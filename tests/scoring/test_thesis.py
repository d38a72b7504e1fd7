import json
from pathlib import Path

import pytest

from fedgauge.scoring.factsheet import read_factsheet
from fedgauge.scoring.profile_files import load_profile
from fedgauge.scoring.report import factsheet_report
from support.environment import reference
from support.thesis import assert_matches, case


def report_of(name, profile):
    sheet = case(name)["factsheet"]
    path = reference(sheet) if isinstance(sheet, str) else Path("sheet.json")
    if not isinstance(sheet, str):
        path.write_text(json.dumps(sheet))
    return factsheet_report(name, read_factsheet(path, "declared")[0], load_profile(profile))


def test_all_94_published_figures_come_out():
    names = ["zero", "one", "two", "three", "four", "a", "b"]
    assert sum(assert_matches(report_of(name, "thesis"), case(name)) for name in names) == 94


@pytest.mark.parametrize("name", ["zero", "one", "two", "three", "four"])
def test_the_default_profile_gives_the_same_sustainability_on_cpus(name):
    assert assert_matches(report_of(name, "default"), case(name)) == 14
