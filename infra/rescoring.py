"""Rescoring from the configured store, for the command line and for Python."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TypeVar

import pandas as pd

from fedgauge.collectors.identity import Pseudonyms
from fedgauge.errors import InputError
from fedgauge.infra.pipeline import Pipeline, open_for_reading, reads_a_copy
from fedgauge.model.rows import FederationRow, ScoreRow
from fedgauge.scoring import variants
from fedgauge.scoring.factsheet import parse_assignments
from fedgauge.scoring.profile_files import load_profile
from fedgauge.scoring.rescoring.rescore import EVERY_ROUND, Rescored, Rescorer, check_rounds
from fedgauge.scoring.rescoring.what_if import WhatIf
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.settings import Settings, load_settings

_Value = TypeVar("_Value")

File = str | PathLike[str]
# Progress callback: (what is being done, done, total).
Progress = Callable[[str, int, int], object]


@contextmanager
def open_series(settings: Settings) -> Iterator[Pipeline]:
    """Open the configured pipeline for reading its series, which needs no Kafka."""
    if settings.destination == "http":
        raise InputError(
            f"This reads the stored series. Run it where {settings.url} runs, with that service's settings."
        )
    with open_for_reading(settings) as pipeline:
        pipeline.catch_up(scores=False)
        yield pipeline


def rescored(
    settings: Settings,
    federation: str | None,
    what_if: WhatIf,
    rounds: tuple[int, int] = EVERY_ROUND,
    save: str | None = None,
    progress: Progress = lambda *_: None,
) -> list[Rescored]:
    """Rescore one federation, or with None, all. A mistake in the changes is found before anything is saved."""
    if save is not None and reads_a_copy(settings):
        raise InputError(f"--save: {settings.data_dir} is read-only.")
    with open_series(settings) as pipeline:
        series, live = pipeline.series, pipeline.scorer.profile
        chosen = (
            series.federations() if federation is None else [Scoreboard(series, pipeline.scorer).totals(federation)]
        )
        if save is not None:
            for totals in chosen:
                variants.check_unused(series, totals.federation, save)

        def of(totals: FederationRow) -> Rescored | None:
            name = totals.federation
            return rescorer.rescore(totals, lambda node: Pseudonyms(name, settings).node(node), partial(progress, name))

        rescorer = Rescorer(series, live, settings.window_rounds, what_if, rounds)
        results = [result for totals in chosen if (result := of(totals))]
        if not results:
            within = "" if rounds == EVERY_ROUND else f" from {rounds[0]:,} to {rounds[1]:,}"
            raise InputError(f"{repr(federation) if federation else 'The store'} has no rounds{within}.")
        # Among several federations, a change need only fit one.
        for option, why in results[0].unused.items():
            if all(option in result.unused for result in results):
                raise InputError(f"{option}: {why}")
        if save is not None:
            for result in results:
                variants.save(series, save, result.report, _score_rows(result, save, progress))
        return results


def _score_rows(result: Rescored, name: str, progress: Progress) -> Iterator[Sequence[ScoreRow]]:
    federation, done = result.report["federation"], 0
    for piece in result.scored.rows(federation, variants.scores_name(name)):
        yield piece
        progress(f"saving {federation}@{name}", done := done + len(piece), len(result.scored))


def rescore(
    federation: str | None = None,
    *,
    profile: File | None = None,
    values: Mapping[str, object] | None = None,
    move: Mapping[str, str | float] | None = None,
    grid_series: Mapping[str, File] | File | None = None,
    grid_column: Mapping[str, str] | str | None = None,
    kwh_per_byte: float | None = None,
    network_model: str | None = None,
    hardware: Mapping[str, str | float] | None = None,
    hardware_table: Iterable[File] | File = (),
    scale_energy: bool = False,
    rounds: tuple[int, int] | None = None,
    save: str | None = None,
) -> pd.DataFrame:
    """Score every round of a stored federation again, or of all federations. Returns a row for each round.

    The arguments are the options of `fedgauge rescore`, which docs/rescoring.md describes; `values` is `--set`.
    `rounds` includes both ends. The store comes from the settings. The report's caveats are issued as warnings.
    Raises FedgaugeError.
    """
    settings = load_settings()
    what_if = WhatIf(
        load_profile(settings.profile if profile is None else str(profile)),
        parse_assignments(f"{path}={value}" for path, value in (values or {}).items()),
        kwh_per_byte,
        network_model,
    )
    what_if.move(_texts(move))
    files: dict[str | None, File] = _by_name(grid_series)
    what_if.price_by([(name, Path(file)) for name, file in files.items()], _by_name(grid_column))
    tables = [hardware_table] if isinstance(hardware_table, str | PathLike) else hardware_table
    what_if.rate([Path(file) for file in tables], _texts(hardware), settings, scale_energy=scale_energy)
    results = rescored(settings, federation, what_if, check_rounds(*rounds or EVERY_ROUND), save)
    for result in results:
        for warning in result.report["warnings"]:
            warnings.warn(f"{result.report['federation']}: {warning}", stacklevel=2)
    return pd.concat([result.frame for result in results], ignore_index=True)


def _by_name(given: Mapping[str, _Value] | _Value | None) -> dict[str | None, _Value]:
    """An option that is given for each name, or under None, once for all."""
    return dict(given.items()) if isinstance(given, Mapping) else {} if given is None else {None: given}


def _texts(pairs: Mapping[str, str | float] | None) -> list[tuple[str, str]]:
    return [(str(old), str(new)) for old, new in (pairs or {}).items()]
