"""Telling by their content what the given files and folders are."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fedgauge.collectors.importers import codecarbon_rows, federatedscope_files
from fedgauge.collectors.importers.doubts import Doubt, Warn
from fedgauge.collectors.importers.federatedscope_files import CONFIG, EMISSIONS, FACTSHEET, RESULTS, STATISTICS
from fedgauge.collectors.importers.federatedscope_output import Folder
from fedgauge.errors import InputError
from fedgauge.hardware_refs.tabular import find_header
from fedgauge.text import open_text

_HEAD_CHARS = 64_000
LOOKED_AT = (".jsonl", ".csv", ".tsv", ".bak")
_NOT_THE_RUNS = "Other tables in a run's folder were not read with it. Name a file to import it."
_UNKNOWN = "A table in the folder was not read: it has neither CodeCarbon's columns nor FederatedTrust's."


@dataclass(slots=True)
class Sources:
    """The files and folders to import, by kind."""

    batches: list[Path] = field(default_factory=list)
    codecarbon: list[Path] = field(default_factory=list)
    folders: list[Folder] = field(default_factory=list)


def recognise(paths: Sequence[Path], warn: Warn) -> Sources:
    """Sort files and folders by kind. Any file of a FederatedScope run stands for its folder. Raises InputError."""
    sources = Sources()
    runs: dict[Path, Folder] = {}
    for path in paths:
        if path.is_dir():
            files = [file for file in sorted(path.iterdir()) if file.suffix.lower() in LOOKED_AT and file.is_file()]
        else:
            files = [path]
        folder = path if path.is_dir() else path.parent
        if (path.is_dir() or path.name in (CONFIG, FACTSHEET, STATISTICS, *RESULTS)) and _is_run(folder):
            emissions = folder / EMISSIONS
            own = emissions if emissions.is_file() and _kind(emissions) != "codecarbon" else None
            runs.setdefault(own.resolve() if own else folder.resolve(), Folder(folder, own))
            if files == [path]:
                continue
            for file in files:
                if file != own:
                    warn(Doubt(_NOT_THE_RUNS, file))
            continue
        for file in files:
            match _kind(file):
                case "batches":
                    sources.batches.append(file)
                case "codecarbon":
                    sources.codecarbon.append(file)
                case "federatedtrust":
                    runs.setdefault(file.resolve(), Folder(folder, file))
                case None if file == path:
                    raise InputError(
                        f"{file}: neither batches, one per line, nor a table with CodeCarbon's columns timestamp, "
                        "duration, emissions and energy_consumed, nor FederatedTrust's emissions.csv."
                    )
                case None:
                    warn(Doubt(_UNKNOWN, detail=f"{file} is not read."))
    sources.folders = list(runs.values())
    return sources


def _head(path: Path) -> str:
    with open_text(path, errors="replace") as file:
        return file.read(_HEAD_CHARS)


def _kind(path: Path) -> Literal["batches", "codecarbon", "federatedtrust"] | None:
    head = _head(path)
    if head.lstrip().startswith("{"):
        return "batches"
    if find_header(path, head, federatedscope_files.is_header):
        return "federatedtrust"
    if find_header(path, head, codecarbon_rows.is_header):
        return "codecarbon"
    # Its first line may be the bad one, and the reader of batches says what is wrong with it.
    return "batches" if path.suffix == ".jsonl" or re.search(r'^\{.*"events"', head, re.MULTILINE) else None


def _is_run(folder: Path) -> bool:
    if any((folder / name).is_file() for name in RESULTS):
        return True
    if (folder / EMISSIONS).is_file() and _kind(folder / EMISSIONS) == "federatedtrust":
        return True
    # A run without results is one too, so that the error can say what it lacks.
    has_config = (folder / CONFIG).is_file() and re.search(r"^federate:", _head(folder / CONFIG), re.MULTILINE)
    others = any(file.suffix.lower() in LOOKED_AT for file in folder.iterdir())
    return bool(has_config or (folder / FACTSHEET).is_file()) and not others
