"""Making folders and files: private to their owner, whole or not at all, and never over someone's work."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fedgauge.errors import InputError


def private_folder(path: Path) -> Path:
    """Create a folder, and any missing parents, for the owner alone."""
    if not path.is_dir():
        private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def check_replaceable(path: Path, kind: str, is_of_kind: Callable[[BinaryIO], bool]) -> None:
    """Raise InputError if writing to `path` would destroy a file that is not of the kind about to be written."""
    try:
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                if not is_of_kind(file):
                    raise InputError(f"{path} exists, and is not {kind}. Remove it, or write somewhere else.")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write a file that replaces `path` once the block has ended and the bytes are on the disk.

    A reader sees the old file or the new one, never a part. If the block raises, `path` stays as it was.
    """
    descriptor, draft = tempfile.mkstemp(suffix=".new", dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
