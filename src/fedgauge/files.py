"""Making folders and files: private to their owner, whole or not at all, and never over someone's work."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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
    # Not `tempfile`, which would bring shutil and three compression libraries into every training process.
    draft = path.parent.absolute() / f"tmp{secrets.token_hex(8)}.new"
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with suppress(OSError):  # it has been renamed, or could not be made
            draft.unlink()
