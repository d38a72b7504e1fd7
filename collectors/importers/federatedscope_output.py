"""A FederatedScope or FederatedTrust output folder, and what has been read from it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fedgauge.collectors.importers import federatedscope_files as files
from fedgauge.collectors.importers.doubts import Doubt, Warn
from fedgauge.collectors.importers.federatedscope_files import EnergyRow, Gap
from fedgauge.collectors.importers.federatedscope_plan import Stated
from fedgauge.collectors.importers.federatedscope_results import Result, Results
from fedgauge.collectors.importers.federatedscope_rounds import in_rounds
from fedgauge.collectors.importers.parts import Document
from fedgauge.model.values import LARGEST

_UNMETERED = (
    f"There is no {files.EMISSIONS} of FederatedTrust's, so the run has no energy or emissions: they were not measured."
)


@dataclass(frozen=True, slots=True)
class Folder:
    """A run's output folder. `emissions` is FederatedTrust's file, under whatever name."""

    path: Path
    emissions: Path | None

    def file(self, *names: str) -> Path | None:
        """The first of these files that the folder has."""
        return next((self.path / name for name in names if (self.path / name).is_file()), None)


@dataclass(frozen=True, slots=True)
class Output:
    """What has been read from a run's folder. `lines` are those of emissions.csv."""

    folder: Folder
    config: Document
    sheet: Stated
    statistics: Document
    results: Results
    lines: list[EnergyRow | Gap]

    @property
    def trainings(self) -> list[Result]:
        """The results of clients' training, in the order of the file."""
        return [one for one in self.results.whole if one.client is not None and "train_total" in one.figures]

    @property
    def has_gaps(self) -> bool:
        """Whether rows of emissions.csv may be lost."""
        return any(isinstance(line, Gap) for line in self.lines)

    def rows(self, warn: Warn) -> list[EnergyRow]:
        """A row for each piece of work, with its round."""
        return in_rounds(self.lines, self.trainings) if self.folder.emissions else _unmetered(self.trainings, warn)


def _unmetered(trainings: Sequence[Result], warn: Warn) -> list[EnergyRow]:
    warn(Doubt(_UNMETERED))
    rows, places = [], Counter[int]()
    for result in sorted(trainings, key=lambda result: result.state):
        places[result.state] += 1
        size = int(total) if 0 <= (total := result.figures["train_total"]) <= LARGEST else None
        place = places[result.state]
        rows.append(EnergyRow(result.origin, "client", "training", samples=size, round=result.state + 1, place=place))
    return rows
