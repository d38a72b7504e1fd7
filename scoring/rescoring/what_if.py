"""What the user asks to be different, checked and with its files read before any round is."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fedgauge.errors import InputError, SettingsError
from fedgauge.hardware_refs.grid import grid_figure
from fedgauge.hardware_refs.intensity import IntensitySeries
from fedgauge.hardware_refs.intensity_files import read_named_series
from fedgauge.hardware_refs.passmark import read_table
from fedgauge.hardware_refs.processors import Catalogue, Efficiency
from fedgauge.hardware_refs.stored_table import stored_rows
from fedgauge.model.rows import PartRow, UsedProcessor
from fedgauge.model.units import KWH_PER_BYTE
from fedgauge.model.values import MAX_G_PER_KWH
from fedgauge.scoring.factsheet import FactSheet
from fedgauge.scoring.footprint import network
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.rescoring.changes import Change, Exchange, Move, PerByte, Reprice, Rerate, Swap, exchange
from fedgauge.scoring.rescoring.targets import Targets
from fedgauge.settings import Settings

Pairs = Iterable[tuple[str, str]]

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_MAX_MARK_PER_WATT = 1e6
_MAX_KWH_PER_BYTE = 1e-6


@dataclass(slots=True)
class WhatIf:
    """All the changes of one rescoring. `profile` is the one to score with afterwards, without `values`."""

    profile: Profile
    values: FactSheet = field(default_factory=dict)
    kwh_per_byte: float | None = None
    network_model: str | None = None
    notes: list[str] = field(default_factory=list)
    _moves: list[tuple[str, str, str | None, float]] = field(default_factory=list)
    _series: list[tuple[str, str, IntensitySeries]] = field(default_factory=list)
    _table: tuple[str, Catalogue] | None = None
    _swap: tuple[str, dict[str, Exchange], bool] | None = None

    def __post_init__(self) -> None:
        if self.network_model is not None:
            if self.kwh_per_byte is not None:
                raise InputError("--network-model and --kwh-per-byte both set the energy per byte. Give one of them.")
            self.network_model, self.kwh_per_byte, _ = network.network_model(self.network_model)
        if self.kwh_per_byte is not None and not 0 <= self.kwh_per_byte <= _MAX_KWH_PER_BYTE:
            allowed = f"from 0 to {_MAX_KWH_PER_BYTE:g}, such as {KWH_PER_BYTE:g}"
            raise InputError(f"--kwh-per-byte is {allowed} (got {self.kwh_per_byte:g}).")

    def move(self, moves: Pairs) -> None:
        """Add moves: each from the sites that a name fits, to a place or to a number of g/kWh."""
        for origin, goal in moves:
            option = f"--move {origin}={goal}"
            if _NUMBER.fullmatch(goal):
                if not 0 <= float(goal) <= MAX_G_PER_KWH:
                    raise InputError(f"{option}: an intensity is from 0 to {MAX_G_PER_KWH:,} g/kWh.")
                self._moves.append((option, origin, None, float(goal)))
                continue
            try:
                figure = grid_figure(goal)
            except SettingsError as error:
                cause = re.sub(r"^location: | (For any other place|State g_per_kwh).*", "", str(error))
                raise InputError(f"{option}: {cause} A number after the = is taken as g/kWh.") from None
            self.notes += [f"{option}: {figure.note}"] if figure.note else []
            self._moves.append((option, origin, figure.region, figure.g_per_kwh))

    def price_by(
        self, files: Iterable[tuple[str | None, Path]], columns: Mapping[str | None, str] | None = None
    ) -> None:
        """Add grid series, as `read_named_series` takes them."""
        for name, path, series in read_named_series(files, columns or {}, self.notes.append):
            self._series.append((f"--grid-series {name}={path.name}", name, series))

    def rate(self, tables: Sequence[Path], swaps: Pairs, settings: Settings, *, scale_energy: bool) -> None:
        """Add hardware tables, and exchanges of one processor for another."""
        rows = [row for path in tables for row in read_table(path)]
        if tables:
            self._table = " ".join(f"--hardware-table {path.name}" for path in tables), Catalogue(rows)
        if not (swaps := list(swaps)):
            if scale_energy:
                raise InputError("--scale-energy goes with --hardware.")
            return
        catalogue = Catalogue([*stored_rows(settings.data_dir), *rows], settings.mark_per_watt)
        exchanges = {old: _exchange(old, new, catalogue) for old, new in swaps}
        option = " ".join(f"--hardware {old}={new}" for old, new in swaps)
        if len(exchanges) < len(swaps):
            raise InputError(f"{option}: a processor is named twice.")
        self._swap = option + " --scale-energy" * scale_energy, exchanges, scale_energy

    def changes(self, sites: Sequence[PartRow], pseudonym: Callable[[str], str]) -> list[Change]:
        """The changes for one federation, in order. Series come after moves, so one can price the new place."""
        moved = Targets([move[1] for move in self._moves], sites, pseudonym)
        priced = Targets([name for _, name, _ in self._series], sites, pseudonym)
        changes: list[Change] = [
            *(Move(option, name, moved, i, region, g) for i, (option, name, region, g) in enumerate(self._moves)),
            *(
                Reprice(option, name, priced, index, series)
                for index, (option, name, series) in enumerate(self._series)
            ),
        ]
        if self.kwh_per_byte is not None:
            named = self.network_model and f"--network-model {self.network_model}"
            changes.append(PerByte(named or f"--kwh-per-byte {self.kwh_per_byte:g}", self.kwh_per_byte))
        if self._table:
            changes.append(Rerate(*self._table))
        if self._swap:
            changes.append(Swap(*self._swap))
        return changes


def _exchange(old: str, new: str, catalogue: Catalogue) -> Exchange:
    option = f"--hardware {old}={new}"
    if _NUMBER.fullmatch(new):
        if not 0 < float(new) <= _MAX_MARK_PER_WATT:
            raise InputError(f"{option}: a rating is above 0, and at most {_MAX_MARK_PER_WATT:,.0f} marks per watt.")
        return exchange(old, None, lambda _: Efficiency(None, float(new), "override"))

    def rate(processor: UsedProcessor) -> Efficiency:
        found = catalogue.efficiency(processor.kind, new)
        if not found.mark_per_watt:
            raise InputError(
                f"{option}: there is no figure for a {processor.kind.upper()} named {new!r}. "
                "Add --hardware-table, or write its marks per watt after the =."
            )
        return found

    return exchange(old, new, rate)
