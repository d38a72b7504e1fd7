"""The results of stored runs, for Python: from the data folder, from a service over HTTP, or from the cluster.

Each function takes `url` and `data_dir`, which like all else come from the settings when they are left out. It raises
FedgaugeError. A function that returns figures without their report issues the report's caveats as warnings, and keeps
them in the DataFrame's `attrs["warnings"]`.
"""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import pandas as pd

from fedgauge.errors import InputError
from fedgauge.infra.http.remote import RemoteScoreboard
from fedgauge.infra.pipeline import open_for_reading
from fedgauge.scoring.factsheet import parse_accuracy
from fedgauge.scoring.report import Report
from fedgauge.scoring.results.comparison import comparison
from fedgauge.scoring.results.differences import all_warnings
from fedgauge.scoring.results.frames import comparison_frame, federations_frame
from fedgauge.scoring.results.tables import Results, StoredResults, as_frame
from fedgauge.settings import load_settings

File = str | PathLike[str]


@contextmanager
def open_results(
    url: str | None = None, data_dir: File | None = None, profile: File | None = None, *, scores: bool = False
) -> Iterator[Results]:
    """Open the results that the settings name. Embedded, it first counts what is outstanding, and may score it."""
    settings = load_settings(url=url, data_dir=data_dir, profile=None if profile is None else str(profile))
    if settings.destination == "http":
        if profile is not None:
            raise InputError(f"{settings.url} scores with its own profile. Run this where it runs, without a `url`.")
        yield RemoteScoreboard(settings)
        return
    if data_dir is not None and settings.destination == "folder" and not settings.data_dir.is_dir():
        raise InputError(f"data_dir: there is no folder {settings.data_dir}.")
    with open_for_reading(settings) as pipeline:
        pipeline.catch_up(scores=scores)
        yield StoredResults(pipeline.series, pipeline.scorer)


def federations(*, url: str | None = None, data_dir: File | None = None) -> pd.DataFrame:
    """The stored runs, as `fedgauge list` shows them: a row for each, with a column for each tag."""
    with open_results(url, data_dir, scores=True) as results:
        return federations_frame(results.federations())


def report(
    federation: str, *, profile: File | None = None, url: str | None = None, data_dir: File | None = None
) -> Report:
    """A run's report, as the dictionary that `fedgauge report --json` prints. docs/api.md lists its keys."""
    with open_results(url, data_dir, profile) as results:
        return results.report(_name(federation))


def rounds(
    federation: str, *, profile: File | None = None, url: str | None = None, data_dir: File | None = None
) -> pd.DataFrame:
    """A row for each round of a run: the columns of `rescore`, with accuracy, loss, and the bytes each way.

    Accuracy and loss are NaN in a round without a test.
    """
    with open_results(url, data_dir, profile) as results:
        return _warned(as_frame(results.table(_name(federation), "rounds")), _caveats(results, federation))


def sites(federation: str, *, url: str | None = None, data_dir: File | None = None) -> pd.DataFrame:
    """A row for each node of a run, the server included: its place, hardware, energy, emissions and bytes.

    The node that emitted most comes first.
    """
    with open_results(url, data_dir) as results:
        frame = as_frame(results.table(_name(federation), "sites"))
        frame = frame.sort_values("total_g", ascending=False, kind="stable", ignore_index=True)
        return _warned(frame, _caveats(results, federation))


def compare(
    names: str | Iterable[str],
    by: str | Iterable[str] | None = None,
    *,
    accuracy: float | str | None = None,
    plot: File | None = None,
    profile: File | None = None,
    url: str | None = None,
    data_dir: File | None = None,
) -> pd.DataFrame:
    """Runs side by side: a row for each, or with `by`, for each group of them. docs/sweeps.md lists the columns.

    Args:
        names: Runs, saved variants, or patterns such as "sweep-*".
        by: The tag, or the tags, to group by. Each figure then has its mean, standard deviation and count.
        accuracy: The target of `to_accuracy_g`, such as 0.9. By default, the highest that all runs have reached.
            It is kept in `attrs["accuracy"]`.
        plot: A .pdf, .svg or .png file, in which to draw accuracy against emissions, and both by round.
    """
    target = None if accuracy is None else parse_accuracy("accuracy", str(accuracy))
    with open_results(url, data_dir, profile) as results:
        compared = comparison(results, _names(names), target, _names(by))
    notes = all_warnings(compared.document)
    if plot is not None:
        from fedgauge.dashboards.comparison.figure import save_figure

        notes += save_figure(compared, Path(plot).expanduser())
    frame = comparison_frame(compared.document)
    frame.attrs["accuracy"] = compared.document["accuracy"]
    return _warned(frame, notes)


def _name(given: object) -> str:
    if not isinstance(given, str):
        raise InputError(f"A run or a tag is named by a string (got {type(given).__name__}).")
    return given


def _names(given: str | Iterable[str] | None) -> list[str]:
    if given is None:
        return []
    return [_name(one) for one in (given if isinstance(given, Iterable) and not isinstance(given, str) else [given])]


def _caveats(results: Results, federation: str) -> list[str]:
    return [f"{federation}: {warning}" for warning in results.report(federation)["warnings"]]


def _warned(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    for note in notes:
        warnings.warn(note, stacklevel=3)
    frame.attrs["warnings"] = notes
    return frame
