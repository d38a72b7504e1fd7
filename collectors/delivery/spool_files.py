"""The files of one spool. All begin with the same stem, which stands for a federation and a destination.

STEM.db         the queue; after damage, STEM.2.db and so on, of which the highest is in use
STEM.label      whose queue it is, which a damaged or empty queue cannot say
STEM.lock       held by whoever is sending
STEM.ID.unsaved as many bytes long as a process has batches that are in its memory alone
STEM.finished   a run of this name has ended
"""

import json
import os
import platform
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from fedgauge.files import private_folder
from fedgauge.settings import Settings
from fedgauge.text import digest

if TYPE_CHECKING:
    from filelock import BaseFileLock

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def try_lock(path: Path) -> "BaseFileLock | None":
    """Take a lock between processes, or return None if it is held. Raises OSError if the file cannot be made.

    The lock ends with its holder however that dies, and a forked child does not keep it alive.
    """
    from filelock import FileLock, Timeout  # a client that relays its events never needs it

    lock = FileLock(path, timeout=0, mode=0o600, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        return None
    return lock


def destination_id(settings: Settings) -> str:
    """A short hash of where batches go. Stored files are found by it, so it must not change."""
    return digest(f"{settings.url} {settings.topic_prefix}")[:8]


class SpoolMetadata(NamedTuple):
    """Whose spool it is. `local` is true if its batches are bound for the data folder."""

    federation: str
    local: bool


class SpoolFiles:
    """The paths of one spool's files, which this module's docstring lists."""

    def __init__(self, first_queue: Path) -> None:
        self.folder, self._stem = first_queue.parent, first_queue.stem
        self.lock, self.finished = self.named("lock"), self.named("finished")

    @classmethod
    def of(cls, data_dir: Path, federation: str) -> "SpoolFiles":
        """The files of a federation's spool for the data folder itself."""
        return cls(data_dir / "spool" / f"{digest(federation)}.db")

    def named(self, ending: str) -> Path:
        """The path of the file with this ending."""
        return self.folder / f"{self._stem}.{ending}"

    def matching(self, ending: str) -> list[re.Match[str]]:
        """The files whose ending fits a regular expression."""
        try:
            names = [name for name in os.listdir(self.folder) if name.startswith(self._stem)]  # noqa: PTH208
        except OSError:
            return []
        return [found for name in names if (found := re.fullmatch(ending, name[len(self._stem) + 1 :]))]

    def queue(self, generation: int) -> Path:
        """The path of a queue. The first generation is 1, and each repair starts another."""
        return self.named("db" if generation == 1 else f"{generation}.db")

    def latest_generation(self) -> int:
        """The generation of the queue that is in use."""
        return max((int(found[1]) for found in self.matching(r"([0-9]+)\.db")), default=1)

    def metadata(self) -> SpoolMetadata | None:
        """The stored metadata, or None if it is missing or damaged."""
        with suppress(OSError, ValueError, TypeError):
            return SpoolMetadata(**json.loads(self.named("label").read_bytes()))
        return None

    def origin(self, metadata: SpoolMetadata) -> str:
        """Write the metadata, and return what tells this spool from every copy of it.

        Copies that went on with one stream would use the same numbers, and all but one would be dropped as
        repeats. A copied disk boots anew, a container has its own host name or mount, and no way of copying
        a file keeps the time of its inode's last change.
        """
        path, boot = self.named("label"), ""
        with suppress(OSError):
            boot = _BOOT_ID.read_text()
        try:
            if self.metadata() != metadata:
                private_folder(self.folder)
                path.touch(mode=0o600)
                path.write_text(json.dumps(metadata._asdict()))
            status = path.stat()
        except OSError:
            return secrets.token_hex(8)
        marks = (boot, platform.node(), status.st_dev, status.st_ino, status.st_ctime_ns)
        return digest(repr(marks))

    def abandoned(self) -> Iterator[tuple[str, int]]:
        """Yield the id and number of each UnsavedCount whose process has ended, and then remove its files."""
        for found in self.matching(r"([0-9a-f]+)\.unsaved"):
            path, lock_path = self.named(found[0]), self.named(f"{found[1]}.lock")
            if lock := try_lock(lock_path):
                try:
                    with suppress(FileNotFoundError):
                        if count := path.stat().st_size:
                            yield found[1], count
                        path.unlink()
                finally:
                    lock.release()
                lock_path.unlink(missing_ok=True)


class UnsavedCount:
    """The number of batches that would be lost with this process, kept where another process can find it.

    It is stored as a file's length, which even a full disk can change.
    """

    def __init__(self, files: SpoolFiles) -> None:
        self._files, self._id = files, ""
        self._lock: BaseFileLock | None = None

    def set(self, count: int) -> None:
        """Store the number. It does nothing where not even an empty file can be made."""
        with suppress(OSError):
            if count and not self._lock:
                private_folder(self._files.folder)
                self._id = secrets.token_hex(8)
                self._lock = try_lock(self._files.named(f"{self._id}.lock"))
            path = self._files.named(f"{self._id}.unsaved")
            if count:
                path.touch(mode=0o600)
                os.truncate(path, count)
            elif self._lock:
                path.unlink(missing_ok=True)
                lock, self._lock = self._lock, None
                lock.release()
                self._files.named(f"{self._id}.lock").unlink()
