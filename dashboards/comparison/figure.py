"""A comparison as a figure for a paper: accuracy against emissions, and both by round."""

import io
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedgauge.amounts import GRAMS
from fedgauge.dashboards.comparison.summary import unit_for
from fedgauge.errors import InputError
from fedgauge.files import check_replaceable
from fedgauge.scoring.results.comparison import Comparison
from fedgauge.scoring.results.groups import figures, label
from fedgauge.text import printable

_MAKER = "fedgauge compare"
# By suffix: the metadata that marks a file as ours. Without a date, the same runs give the same file.
_METADATA: dict[str, dict[str, Any]] = {
    ".pdf": {"Creator": _MAKER, "CreationDate": None},
    ".svg": {"Creator": _MAKER, "Date": None},
    ".png": {"Software": _MAKER},
}
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "0.92",
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": _MAKER,
    "text.usetex": False,
    "text.parse_math": False,  # a name with two dollar signs stays a name
}
# Okabe and Ito's colours, which colour-blind readers can tell apart. Dashes and markers do that in grey print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES, _MARKERS = ("-", "--", "-.", ":"), "os^Dv"
_WIDTH_INCHES, _PANEL_INCHES, _LEGEND_ROW_INCHES = 7.0, 2.1, 0.17
_LABEL_CHARS, _LEGEND_CHARS = 60, 110


class Line(NamedTuple):
    """A group's mean and standard deviation of `accuracy` and `cumulative_g`, by round."""

    name: str
    mean: pd.DataFrame
    std: pd.DataFrame


def check_figure_file(path: Path) -> None:
    """Raise InputError unless a figure can be saved under this name, without destroying another file."""
    if path.suffix.lower() not in _METADATA:
        raise InputError(f"{path}: a plot's name ends in {', '.join(_METADATA)}.")
    check_replaceable(path, "a fedgauge plot", lambda file: _MAKER.encode() in file.read())


def save_figure(compared: Comparison, path: Path) -> list[str]:
    """Draw the figure into a file, and return the warnings about it. Raises InputError."""
    check_figure_file(path)
    drawn, suffix, content = lines(compared), path.suffix.lower(), io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        draw(drawn).savefig(content, format=suffix[1:], dpi=300, metadata=_METADATA[suffix])
    try:
        path.write_bytes(content.getvalue())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    return [
        f"The plot has no {what} for {', '.join(lacking)}."
        for column, what in (("accuracy", "accuracy"), ("cumulative_g", "emissions"))
        if (lacking := [line.name for line in drawn if line.mean[column].isna().all()])
    ]


def lines(compared: Comparison) -> list[Line]:
    """A line for each group, or else for each run."""
    document, curves = compared
    entries = {entry["federation"]: entry for entry in document["federations"]}
    members = [(label(group["tags"]), group["federations"]) for group in document["groups"]]
    return [
        _line(name, [_usable(curves[run], entries[run]) for run in runs])
        for name, runs in members or [(name, [name]) for name in entries]
    ]


def draw(drawn: Sequence[Line]) -> Figure:
    """The figure, as wide as a two-column page. If no run has an accuracy, it shows only the emissions."""
    names = [printable(line.name, _LABEL_CHARS) for line in drawn]
    columns = max(1, min(len(names), _LEGEND_CHARS // (max(map(len, names)) + 8)))
    height = _PANEL_INCHES + _LEGEND_ROW_INCHES * -(-len(names) // columns)
    figure = Figure((_WIDTH_INCHES, height), layout="constrained")
    unit, size = unit_for((g for line in drawn for g in line.mean["cumulative_g"].nlargest(1).dropna()), GRAMS)
    titles = {"round": "Round", "accuracy": "Accuracy (%)", "cumulative_g": f"Emissions so far ({unit} CO₂e)"}
    scale = pd.Series({"accuracy": 100, "cumulative_g": 1 / size})
    panels = [("cumulative_g", "accuracy"), ("round", "accuracy"), ("round", "cumulative_g")]
    panels = panels if any(line.mean["accuracy"].notna().any() for line in drawn) else panels[-1:]
    for axes, (x, y) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        for line, colour, dashes, marker in zip(drawn, cycle(_COLOURS), cycle(_DASHES), cycle(_MARKERS)):
            _plot(axes, Line(line.name, line.mean * scale, line.std * scale), x, y, (colour, dashes, marker))
        axes.set(xlabel=titles[x], ylabel=titles[y], xlim=(0, None), axisbelow=True)
        if x == "round":
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.set_ylim(bottom=0)
    # The names are set afterwards, since a legend leaves out any that begins with an underscore.
    legend = figure.legend(axes.lines, [""] * len(names), loc="outside upper center", ncols=columns, frameon=False)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)
    return figure


def _usable(curve: pd.DataFrame, entry: dict[str, Any]) -> pd.DataFrame:
    """A curve by round, without stray rounds, and without the zeros of a run that nobody measured."""
    curve = curve[curve["round"] <= entry["last_round"]].set_index("round")
    return curve if figures(entry)["emissions_g"] is not None else curve.assign(cumulative_g=float("nan"))


def _line(name: str, curves: Sequence[pd.DataFrame]) -> Line:
    """The mean has only the rounds that all the runs have, so that it does not jump where one of them ends."""
    accuracy, grams, tested = (
        pd.concat([curve[column] for curve in curves], axis=1).sort_index()
        for column in ("accuracy", "cumulative_g", "accuracy_by")
    )
    runs = {"accuracy": accuracy[tested.notna().any(axis=1)], "cumulative_g": grams}
    mean = pd.DataFrame({column: own.mean(axis=1, skipna=False) for column, own in runs.items()})
    return Line(name, mean, pd.DataFrame({column: own.std(axis=1, skipna=False) for column, own in runs.items()}))


def _plot(axes: Axes, line: Line, x: str, y: str, style: tuple[str, str, str]) -> None:
    colour, dashes, marker = style
    mean = line.mean.assign(round=line.mean.index).dropna(subset=[x, y])
    spread = line.std[y].reindex(mean.index)
    axes.plot(mean[x], mean[y], color=colour, linestyle=dashes, marker=marker, markevery=max(1, len(mean) // 6))
    if spread.notna().any():
        axes.fill_between(mean[x], mean[y] - spread, mean[y] + spread, color=colour, alpha=0.18, linewidth=0)
