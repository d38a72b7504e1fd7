"""Calling a plain function on figures which, in rescoring, are columns of many rounds."""

from collections.abc import Callable
from typing import Any


def pointwise(function: Callable[..., float], *figures: Any) -> float:
    """The function of the figures. Unlike a direct call, it keeps rounds whose figures differ in one column."""
    for figure in figures:
        if hasattr(figure, "pointwise"):
            column: float = figure.pointwise(function, figures)
            return column
    return function(*figures)
