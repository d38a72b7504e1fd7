"""A backup: a folder with the data folder's lasting files, on the cluster a copy of the log, and their checksums."""

import hashlib
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from pydantic import ValidationError

from fedgauge.errors import FormatError, InputError, UnavailableError
from fedgauge.extras import require_extra
from fedgauge.files import private_folder
from fedgauge.infra.backups import data_folder
from fedgauge.model.codec import decode, encode
from fedgauge.settings import Settings

_MANIFEST, _CLUSTER = "backup.json", "cluster.db"
_VERSION = 1

Mode = Literal["embedded", "cluster"]


@dataclass(frozen=True, slots=True)
class Manifest:
    """What a backup holds: all that was acknowledged before `started_at`. `files` has each path's SHA-256."""

    mode: Mode
    started_at: datetime
    files: dict[str, str]
    v: int = _VERSION


@dataclass(frozen=True, slots=True)
class _Versioned:
    v: int


def back_up(settings: Settings, destination: Path) -> Manifest:
    """Write a backup into a new folder, which appears whole or not at all. The services may go on meanwhile."""
    mode, started_at = _mode(settings), datetime.now(UTC)
    if os.path.lexists(destination):
        raise InputError(f"{destination} exists. Name a new folder: a backup never replaces anything.")
    if not destination.parent.is_dir():
        raise InputError(f"There is no folder {destination.parent}.")
    with _draft(destination.parent, "No backup was made") as draft:
        # Spools before the log, so that a batch on its way from one to the other is in at least one copy.
        data_folder.copy_small_files(settings.data_dir, draft)
        if mode == "embedded":
            data_folder.copy_log_and_series(settings.data_dir, draft)
        else:
            from fedgauge.infra.backups.cluster import copy_cluster

            copy_cluster(settings, draft / _CLUSTER)
        files = sorted(path for path in draft.rglob("*") if path.is_file())
        manifest = Manifest(mode, started_at, {path.relative_to(draft).as_posix(): _checksum(path) for path in files})
        (draft / _MANIFEST).write_bytes(encode(manifest))
        _seal(draft)
        draft.rename(destination)
    return manifest


def restore(settings: Settings, backup: Path) -> Manifest:
    """Check a backup, and put it into a deployment that has no data of its own. It replaces nothing."""
    mode, manifest = _mode(settings), _checked(backup)
    if manifest.mode != mode:
        advice = "Unset FEDGAUGE_URL" if mode == "cluster" else "Set FEDGAUGE_URL and FEDGAUGE_INFLUX_URL"
        raise InputError(f"{backup} is a backup in {manifest.mode} mode, and goes back only into that. {advice}.")
    data_folder.require_unused(settings.data_dir)
    with _draft(private_folder(settings.data_dir), "The backup was not restored") as draft:
        for name in manifest.files.keys() - {_CLUSTER}:
            shutil.copyfile(backup / name, private_folder((draft / name).parent) / Path(name).name)
        _seal(draft)
        if mode == "cluster":
            from fedgauge.infra.backups.cluster import restore_cluster

            restore_cluster(settings, backup / _CLUSTER)
        data_folder.require_unused(settings.data_dir)  # a collector may have started meanwhile
        for path in sorted(draft.iterdir()):
            path.rename(settings.data_dir / path.name)
    return manifest


def _mode(settings: Settings) -> Mode:
    if settings.destination == "http":
        raise InputError(f"This uses the stores themselves. Run it where {settings.url} runs, without FEDGAUGE_URL.")
    if settings.destination == "kafka":
        require_extra("cluster")
        return "cluster"
    return "embedded"


def _checked(backup: Path) -> Manifest:
    """A backup's manifest, once each file has been found as it was written."""
    try:
        document = (backup / _MANIFEST).read_bytes()
        if (version := decode(_Versioned, document).v) != _VERSION:
            raise FormatError(str(backup), version, _VERSION)
        manifest = decode(Manifest, document)
    except (OSError, ValidationError):
        raise InputError(f"{backup} is not a backup: it has no readable {_MANIFEST}.") from None
    for name, checksum in manifest.files.items():
        if not (name == _CLUSTER or data_folder.is_kept(name)):
            raise InputError(f"{backup} lists {name!r}, which is no file of a data folder. Nothing was restored.")
        if not (backup / name).is_file() or _checksum(backup / name) != checksum:
            raise InputError(f"{backup / name} is missing, or has changed since the backup. Nothing was restored.")
    return manifest


@contextmanager
def _draft(parent: Path, otherwise: str) -> Iterator[Path]:
    """A private folder from which files can be renamed into `parent`. What is left in it is removed."""
    try:
        with TemporaryDirectory(prefix=".fedgauge-draft-", dir=parent) as scratch:
            yield private_folder(Path(scratch) / "files")
    except (OSError, sqlite3.Error) as error:
        raise UnavailableError(f"{otherwise} in {parent}: {error}.") from error


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _seal(folder: Path) -> None:
    """Put each file on the disk itself, for its owner alone."""
    for path in filter(Path.is_file, folder.rglob("*")):
        path.chmod(0o600)
        with path.open("rb+") as file:
            os.fsync(file.fileno())
