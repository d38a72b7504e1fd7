"""A program written against a release still runs, and prints the same figures digit for digit.

Each file in figures/ was made by one release. It has `runs.jsonl`; `data/`, the folder after that was imported; and
`printed.json`, which user_program.py then printed. The profile that was then `default` is asked for as
`default-v1`. In the `moving` runs, sites use several grids in one round.
"""

import json
import shutil
from pathlib import Path

import pytest

from support.environment import python, run
from support.rescoring import assert_close, leaves

HERE = Path(__file__).parent
# The options with which rescoring prices each site's round again, or adds its regions up again.
REPRICING = ("--move", "--kwh-per-byte", "--scale-energy", "--grid-series", "--rounds")
# A drop from 0.715 to 0.534, which the first release measured against a baseline that had drifted to 0.612.
_DROP = 'fedgauge_alert_signal{alert="sustainability_dropped",federation="settled"}'
CORRECTED = {("figures", "/metrics", _DROP): "0.18048671070304745"}


@pytest.fixture(params=sorted((HERE / "figures").glob("*.zip")), ids=lambda path: path.stem)
def released(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path)
    printed = by_path(Path("printed.json").read_text())
    return printed | {path: value for path, value in CORRECTED.items() if path in printed}


def by_path(text):
    return dict(leaves(json.loads(text, parse_constant=str)))  # NaN as text, so that it equals itself


def printed():
    return by_path(
        python((HERE / "user_program.py").read_text(), {"FEDGAUGE_PROFILE": "default-v1"}).stdout.replace(
            "default-v1", "default"
        )
    )


def is_repriced(path):
    return any(option in path[1] for option in REPRICING)


def is_split_by_grid(path):
    """The first release estimated these from rounded sums. The live path's own code gives them now."""
    return is_repriced(path) and ("moving" in path[1] or "intensity_sources" in path)


def assert_same_digits(now, then, paths):
    assert paths
    assert {path: (now[path], then[path]) for path in paths if repr(now[path]) != repr(then[path])} == {}


def test_its_data_folder_gives_the_same_figures(released):
    now = printed()
    assert_same_digits(now, released, [path for path in released if not is_split_by_grid(path)])
    assert_close({path: now[path] for path in released}, released)


def test_its_batches_give_the_same_figures(released, data_dir):
    for database in data_dir.glob("*.db*"):
        database.unlink()
    run("import", "runs.jsonl")
    now = printed()

    assert_same_digits(now, released, [path for path in released if not is_split_by_grid(path)])
    # Which source priced how much of a moving site's energy was a guess, and is now known.
    kept = [
        path for path in released if not ("moving" in path[1] and is_repriced(path) and "intensity_sources" in path)
    ]
    assert_close([now[path] for path in kept], [released[path] for path in kept])
